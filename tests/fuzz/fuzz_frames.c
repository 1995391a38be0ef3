/*
 * What init sends to the real server, in answer to a client's request. Whatever it is, the client's
 * connection must end, with at most one reply, and the server must let go of what it held.
 *
 * The input is a letter that picks the request, then a series of a kind, a length and that many
 * bytes. The kinds are the letters below. Any other sends the bytes without a frame's header.
 */
#include "common/io.h"
#include "common/protocol.h"
#include "server/api/jupyter/kernel.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/rig.h"

#include <signal.h>
#include <sys/socket.h>

#define INTERPRETER "E2b-Sandbox-Port: 49999\r\n"
#define WEBSOCKET                                                                                  \
    "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"                   \
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
#define TOOL_CALL                                                                                  \
    "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/call\",\"params\":{\"name\":\"bash\"}}"
#define RESOURCE_READ                                                                              \
    "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"resources/read\",\"params\":{\"uri\":\"hutch:///"  \
    "a\"}}"
#define PART(name) "Content-Disposition: form-data; name=file; filename=" name "\r\n\r\nx\r\n--b"

static const struct exchange {
    uint8_t letter;
    uint32_t last_frame; /* after which init speaks */
    const char *target, *headers;
    struct bytes body;
} exchanges[] = {
    { 'c', MESSAGE_END, "POST /execute", INTERPRETER, BYTES("{}") },
    { 'x', MESSAGE_CONTEXTS, "GET /contexts", INTERPRETER, BYTES("") },
    { 'd', MESSAGE_DOWNLOAD, "GET /files?path=a", "", BYTES("") },
    { 'r', MESSAGE_DOWNLOAD, "GET /files?path=a", "Range: bytes=1-2\r\n", BYTES("") },
    { 'z', MESSAGE_DOWNLOAD, "GET /files?path=a", "Accept-Encoding: gzip\r\n", BYTES("") },
    { 'u', MESSAGE_END, "POST /files?path=a", "", BYTES("xy") },
    { 'm', MESSAGE_END, "POST /files", "Content-Type: multipart/form-data; boundary=b\r\n",
      BYTES("--b\r\n" PART("a") "\r\n" PART("b") "--") },
    { 'p', MESSAGE_END, "POST /process.Process/Start", "Content-Type: application/connect+json\r\n",
      BYTES("\0\0\0\0\2{}") },
    { 's', MESSAGE_END, "POST /filesystem.Filesystem/Stat", "Content-Type: application/json\r\n",
      BYTES("{}") },
    { 'w', MESSAGE_DATA, "GET /", "E2b-Sandbox-Port: 80\r\n", BYTES("") },
    { 'j', MESSAGE_JUPYTER, "GET /api/kernels/%s/channels", WEBSOCKET, BYTES("") },
    { 'k', MESSAGE_CONTEXTS, "POST /api/kernels/%s/restart", "", BYTES("") },
    { 't', MESSAGE_END, "POST /mcp", NULL, BYTES(TOOL_CALL) },
    { 'b', MESSAGE_DOWNLOAD, "POST /mcp", NULL, BYTES(RESOURCE_READ) },
};

static const uint32_t frame_types[UINT8_MAX + 1] = {
    ['A'] = MESSAGE_ACCEPTED, ['D'] = MESSAGE_DATA,  ['E'] = MESSAGE_END,  ['F'] = MESSAGE_FAILED,
    ['I'] = MESSAGE_IMAGE,    ['R'] = MESSAGE_READY, ['L'] = MESSAGE_FILE, ['P'] = MESSAGE_PROGRESS,
};

static struct rig rig;
static struct played_init init;
static size_t idle_fd_count;

/* Before libFuzzer starts a thread, which would take the signal from the server's loop. */
__attribute__((constructor)) static void block_child_signal(void)
{
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child, NULL);
}

static const struct exchange *pick_exchange(uint8_t letter)
{
    for (size_t i = 0; i < ARRAY_SIZE(exchanges); i++)
        if (exchanges[i].letter == letter)
            return &exchanges[i];
    return NULL;
}

static int send_request(const struct exchange *exchange)
{
    char headers[512], target[128];
    const char *id_at = strstr(exchange->target, "%s");
    const char *credentials = id_at               ? "X-API-Key: " API_KEY "\r\n"
                              : exchange->headers ? init.headers
                                                  : init.mcp_headers;
    snprintf(headers, sizeof headers, "%s%s", credentials, exchange->headers ?: "");
    if (id_at)
        snprintf(target, sizeof target, "%.*s%s%s", (int)(id_at - exchange->target),
                 exchange->target, init.id, id_at + strlen("%s"));
    int client =
        client_request(&rig, id_at ? target : exchange->target, headers, "", exchange->body.size);
    REQUIRE(write_all(client, exchange->body.data, exchange->body.size) == 0);
    /* A reset leaves no TIME_WAIT, of which there would be more than there are ports. */
    setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
    return client;
}

static void play(int stream, struct bytes script)
{
    AUTO_BUFFER struct buffer wire = { 0 };
    while (script.size > 0) {
        uint32_t type = frame_types[take_byte(&script)];
        struct bytes payload = take_bytes(&script, take_byte(&script));
        if (type)
            append_frame(&wire, type, payload.data, payload.size);
        else
            append(&wire, payload.data, payload.size);
    }
    REQUIRE(write_all(stream, buffer_data(&wire), buffer_size(&wire)) == 0);
    REQUIRE(shutdown(stream, SHUT_WR) == 0);
}

/* The headers of a sandbox's own server need not be ASCII. */
static void check_reply(struct buffer *reply, unsigned char last_character)
{
    const char *head = as_text(reply), *gap = strstr(head, "\r\n\r\n");
    if (buffer_size(reply) == 0)
        return;
    REQUIRE(gap && skip_prefix(head, "HTTP/1.1 "));
    for (const char *c = head; c < gap; c++)
        REQUIRE(((unsigned char)*c >= ' ' && (unsigned char)*c <= last_character) ||
                skip_prefix(c, "\r\n") || (*c == '\n' && c[-1] == '\r'));
    const char *length = strstr(head, "Content-Length:");
    if (length && length < gap)
        REQUIRE(buffer_size(reply) - (size_t)(gap + 4 - head) <=
                strtoull(strchr(length, ' '), NULL, 10));
}

void fuzz_one(struct bytes input)
{
    const struct exchange *exchange = pick_exchange(take_byte(&input));
    if (!exchange)
        return;
    if (!rig.loop) {
        rig_init(&rig, 0);
        idle_fd_count = count_open_fds();
    }
    if (!init.pid) {
        init = init_create(&rig);
        struct sandbox_record *record = &TAILQ_FIRST(&rig.registry.sandboxes)->record;
        json_decref(record->metadata);
        record->metadata = json_pack("{ss}", KERNEL_METADATA_KEY, "bash");
    }

    int client = send_request(exchange);
    int stream = init_await_stream(&rig, &init, exchange->last_frame);
    play(stream, input);
    AUTO_BUFFER struct buffer reply = { 0 }, unread = { 0 };
    RUN_UNTIL(rig.loop, !receive_available(stream, &unread));
    /* A WebSocket would wait for the client's half of the close. */
    if (exchange->letter == 'j')
        shutdown(client, SHUT_WR);
    RUN_UNTIL(rig.loop, !receive_available(client, &reply));
    close_fd(&client);
    close_fd(&stream);
    check_reply(&reply, exchange->letter == 'w' ? UINT8_MAX : '~');

    if (TAILQ_EMPTY(&rig.registry.sandboxes)) {
        init_await_death(&rig, &init);
        init.pid = 0;
        RUN_UNTIL(rig.loop, rig.registry.supply.count == 0 && count_open_fds() == idle_fd_count);
    }
}
