/* What a client sends after a WebSocket's handshake, to a server that echoes its messages. */
#include "common/io.h"
#include "common/text.h"
#include "server/http/http.h"
#include "server/http/listener.h"
#include "server/http/websocket.h"
#include "tests/fuzz/fuzz.h"

#include <netinet/in.h>
#include <sys/socket.h>

#define MESSAGE_MAX_BYTES 200
#define HANDSHAKE                                                                                  \
    "GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"           \
    "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"

static struct ev_loop *loop;
static struct http_server *server;
static struct sockaddr_in address;
static struct websocket *echo; /* NULL once it has closed */
static struct buffer message;

static bool has_room(UNUSED void *owner)
{
    return true;
}

static void on_text(UNUSED void *owner, const char *data, size_t size)
{
    append(&message, data, size);
    REQUIRE(echo && buffer_size(&message) <= MESSAGE_MAX_BYTES);
    websocket_send(echo, data, size, false);
}

static void on_message_end(UNUSED void *owner)
{
    size_t size = buffer_size(&message);
    REQUIRE(echo && utf8_valid_length(buffer_data(&message), size) == size);
    websocket_send(echo, "", 0, true);
    buffer_done(&message);
}

static void on_drain(UNUSED void *owner)
{
    REQUIRE(echo);
}

static void on_close(UNUSED void *owner)
{
    REQUIRE(take_pointer(&echo));
    buffer_done(&message);
}

static void on_body_end(void *request)
{
    static const struct websocket_ops ops = { has_room, on_text, on_message_end, on_drain,
                                              on_close };
    echo = websocket_accept(loop, request, MESSAGE_MAX_BYTES, &ops, NULL);
}

static void handle(UNUSED void *context, struct request *request)
{
    static const struct request_ops ops = { .on_body_end = on_body_end };
    REQUIRE(websocket_check(request, &(struct error){ 0 }) == 0);
    request_attach(request, &ops, request);
}

static void start_server(void)
{
    struct listener listener;
    struct error err;
    socklen_t size = sizeof address;
    loop = ev_loop_new(EVBACKEND_EPOLL);
    REQUIRE(listener_open(&listener, "127.0.0.1:0", &err) == 0);
    REQUIRE(getsockname(listener.fd, (struct sockaddr *)&address, &size) == 0);
    REQUIRE(http_server_new(loop, listener.fd, NULL, handle, NULL, &server, &err) == 0);
}

void fuzz_one(struct bytes input)
{
    if (!server)
        start_server();
    AUTO_BUFFER struct buffer reply = { 0 };
    AUTO_CLOSE int client = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(client >= 0 && connect(client, (struct sockaddr *)&address, sizeof address) == 0);
    /* A reset leaves no TIME_WAIT, of which there would be more than there are ports. */
    setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
    REQUIRE(write_all(client, HANDSHAKE, strlen(HANDSHAKE)) == 0);
    RUN_UNTIL(loop, receive_available(client, &reply) && buffer_size(&reply) > 0);
    REQUIRE(echo && skip_prefix(as_text(&reply), "HTTP/1.1 101 "));

    REQUIRE(write_all(client, input.data, input.size) == 0 && shutdown(client, SHUT_WR) == 0);
    RUN_UNTIL(loop, !receive_available(client, &reply));
    REQUIRE(!echo && !http_server_has_requests(server));
}
