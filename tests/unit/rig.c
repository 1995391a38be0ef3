#include "tests/unit/rig.h"

#include "common/frame.h"
#include "common/io.h"
#include "common/packet.h"
#include "common/protocol.h"
#include "server/api/e2b/routes.h"
#include "server/api/e2b/sandbox_routes.h"
#include "server/api/jupyter/routes.h"
#include "server/api/mcp/routes.h"
#include "server/api/ports/routes.h"
#include "server/http/listener.h"
#include "server/sandboxes/fleet.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define UNCLAIMED_MAX 8

struct template_process {
    struct ev_loop *loop;
};

struct spawn {
    struct spawn_request *request;
    pid_t pid;
};

/* Inits that the server has asked for and the test has yet to play, oldest first. */
static struct played_init unclaimed[UNCLAIMED_MAX];
static size_t unclaimed_count;

struct template_process *template_new(struct ev_loop *loop, UNUSED const struct template_view *view,
                                      UNUSED const struct template_settings *settings,
                                      UNUSED const struct template_ops *ops, UNUSED void *owner)
{
    static struct template_process tpl;
    tpl.loop = loop;
    return &tpl;
}

void template_free(UNUSED struct template_process *tpl)
{
    while (unclaimed_count > 0)
        close_fd(&unclaimed[--unclaimed_count].control);
}

void template_hurry(UNUSED struct template_process *tpl)
{
}

bool template_is_ready(UNUSED const struct template_process *tpl)
{
    return true;
}

const struct template_view *template_get_view(UNUSED const struct template_process *tpl)
{
    static const struct template_view view = { .build_hold_fd = -1 };
    return &view;
}

static void answer_spawn(UNUSED int events, void *data)
{
    AUTO_FREE struct spawn *spawn = data;
    spawn->request->on_answer(spawn->request->owner, spawn->pid, NULL);
}

int template_spawn(struct template_process *tpl, UNUSED const struct sandbox_spec *spec,
                   const int *fds, UNUSED size_t fd_count, struct spawn_request *request,
                   struct error *err)
{
    ck_assert_uint_lt(unclaimed_count, UNCLAIMED_MAX);
    AUTO_FREE struct spawn *spawn = malloc(sizeof *spawn);
    pid_t pid = spawn ? fork() : -1;
    if (pid < 0)
        return error_errno(err, "fork");
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close_range(0, ~0U, 0);
        for (;;)
            pause();
    }
    unclaimed[unclaimed_count++] =
        (struct played_init){ .pid = pid, .control = dup(fds[SPAWN_FD_CONTROL]) };
    *spawn = (struct spawn){ request, pid };
    ev_once(tpl->loop, -1, 0, 0, answer_spawn, take_pointer(&spawn));
    return 0;
}

/* On a slow machine the sampler would open a stream that the test does not expect. */
static void postpone_samples(struct ev_loop *loop, ev_prepare *watcher, UNUSED int events)
{
    const struct registry *registry = watcher->data;
    struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link) {
        if (!ev_is_active(&sandbox->sampler.timer) || sandbox->sampler.is_sampling)
            continue;
        sandbox->sampler.timer.repeat = 3600;
        ev_timer_again(loop, &sandbox->sampler.timer);
    }
}

void rig_init(struct rig *rig, uint32_t pool_size)
{
    static const struct route *const tables[] = { e2b_routes,  e2b_sandbox_routes, mcp_routes,
                                                  port_routes, jupyter_routes,     NULL };
    *rig = (struct rig){
        .loop = ev_default_loop(EVBACKEND_EPOLL | EVFLAG_SIGNALFD),
        .templates = { .items = { { .name = TEMPLATE_DEFAULT_NAME,
                                    .role = TEMPLATE_DEFAULT,
                                    .pool_size = pool_size } },
                       .count = 1 },
        .options = { .max_sandboxes = 2, .store_mb = 1, .max_lifetime_seconds = 3600 },
        .host.cgroups.version = CGROUP_NONE,
        .keys = { .items = &rig->key, .count = 1 },
        .router = { .registry = &rig->registry, .keys = &rig->keys, .tables = tables },
    };
    secret_hash(API_KEY, rig->key.hash);

    struct listener listener;
    struct error err;
    if (listener_open(&listener, "127.0.0.1:0", &err) < 0 ||
        fleet_start(&rig->registry, rig->loop, &rig->host, &rig->options, &rig->templates, &err) <
            0 ||
        http_server_new(rig->loop, listener.fd, NULL, router_handle, &rig->router, &rig->http,
                        &err) < 0)
        ck_abort_msg("%s", err.message);
    library_init(&rig->library, &rig->registry);
    ev_prepare_init(&rig->before_waiting, postpone_samples);
    rig->before_waiting.data = &rig->registry;
    ev_prepare_start(rig->loop, &rig->before_waiting);
    socklen_t size = sizeof rig->address;
    assert_ok(getsockname(listener.fd, (struct sockaddr *)&rig->address, &size));
}

void rig_open_store(struct rig *rig)
{
    snprintf(rig->data_path, sizeof rig->data_path, "/tmp/hutch-rig-XXXXXX");
    ck_assert_ptr_nonnull(mkdtemp(rig->data_path));
    assert_ok(rig->data_fd = open(rig->data_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    struct error err;
    AUTO(fleet_stock_done) struct fleet_stock stock;
    if (fleet_open_store(&rig->registry, rig->data_fd, &stock, &err) < 0 ||
        fleet_load(&rig->registry, &stock, &err) < 0)
        ck_abort_msg("%s", err.message);
}

size_t rig_count_archives(const struct rig *rig)
{
    AUTO_CLOSEDIR DIR *folder = open_directory_at(rig->data_fd, ".");
    size_t count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += skip_prefix(entry->d_name, ARCHIVE_PREFIX) != NULL;
    return count;
}

static void remove_store(struct rig *rig)
{
    AUTO_CLOSEDIR DIR *folder = open_directory_at(rig->data_fd, ".");
    for (const struct dirent *entry; (entry = readdir(folder));)
        unlinkat(rig->data_fd, entry->d_name, 0);
    assert_ok(rmdir(rig->data_path));
    close_fd(&rig->data_fd);
}

void rig_done(struct rig *rig)
{
    http_server_free(rig->http);
    fleet_end(&rig->registry);
    if (*rig->data_path)
        remove_store(rig);
    ck_assert_uint_eq(rig->registry.supply.count, 0);
    ev_loop_destroy(rig->loop);
}

int client_request(const struct rig *rig, const char *method_and_target, const char *headers,
                   const char *body, size_t unsent_bytes)
{
    int client = socket(AF_INET, SOCK_STREAM, 0);
    if (client < 0 ||
        connect(client, (const struct sockaddr *)&rig->address, sizeof rig->address) < 0 ||
        dprintf(client,
                "%s HTTP/1.1\r\nHost: localhost\r\n%sConnection: close\r\n"
                "Content-Length: %zu\r\n\r\n%s",
                method_and_target, headers, strlen(body) + unsent_bytes, body) < 0)
        ck_abort_msg("send a request: %s", strerror(errno));
    return client;
}

int client_request_control(const struct rig *rig, const char *method,
                           const struct played_init *init, const char *route)
{
    char target[128];
    snprintf(target, sizeof target, "%s /sandboxes%s%s%s", method, init ? "/" : "",
             init ? init->id : "", route);
    return client_request(rig, target, "X-API-Key: " API_KEY "\r\n", "{\"timeout\": 3600}", 0);
}

int client_request_sandbox(const struct rig *rig)
{
    return client_request_control(rig, "POST", NULL, "");
}

/* Returns whether the closing chunk was there. */
static bool join_chunks(const char *text, struct buffer *out)
{
    for (const char *data; (data = strstr(text, "\r\n"));) {
        size_t size = strtoul(text, NULL, 16);
        data += 2;
        if (size == 0 || strlen(data) < size + 2)
            return size == 0;
        append(out, data, size);
        text = data + size + 2;
    }
    return false;
}

struct reply client_await_reply(const struct rig *rig, int *client)
{
    AUTO_BUFFER struct buffer raw = { 0 }, body = { 0 };
    RUN_UNTIL(rig->loop, !receive_available(*client, &raw));
    close_fd(client);

    const char *head = as_text(&raw), *rest = strstr(head, "\r\n\r\n");
    if (!rest)
        return (struct reply){ 0 };
    rest += 4;
    struct reply reply = { .status = (int)strtol(head + strlen("HTTP/1.1 "), NULL, 10) };
    const char *length = strstr(head, "Content-Length:");
    if (length) {
        append_text(&body, rest);
        reply.is_whole = strtoull(strchr(length, ' '), NULL, 10) == strlen(rest);
    } else {
        reply.is_whole = reply.status == 204 || join_chunks(rest, &body);
    }
    snprintf(reply.body, sizeof reply.body, "%s", as_text(&body));
    return reply;
}

struct played_init init_await_spawn(const struct rig *rig)
{
    RUN_UNTIL(rig->loop, unclaimed_count > 0);
    struct played_init init = unclaimed[0];
    memmove(unclaimed, unclaimed + 1, --unclaimed_count * sizeof init);
    return init;
}

void init_start(const struct rig *rig, struct played_init *init, int *client)
{
    assert_ok(packet_send(init->control, MESSAGE_READY, NULL, 0, NULL, 0));
    AUTO_CLOSE int stream = init_await_stream(rig, init, MESSAGE_CONFIGURE);
    assert_ok(frame_write(stream, MESSAGE_ACCEPTED, NULL, 0));
    struct reply reply = client_await_reply(rig, client);
    ck_assert_msg(reply.status == 201, "%s", reply.body);

    AUTO_JSON json_t *json = json_loads(reply.body, 0, NULL);
    const char *id, *envd_token, *traffic_token;
    assert_ok(json_unpack(json, "{ss ss ss}", "sandboxID", &id, "envdAccessToken", &envd_token,
                          "trafficAccessToken", &traffic_token));
    snprintf(init->id, sizeof init->id, "%s", id);
    snprintf(init->mcp_headers, sizeof init->mcp_headers,
             "Authorization: Bearer " API_KEY "\r\nHutch-Sandbox-Id: %s\r\n", id);
    snprintf(init->headers, sizeof init->headers,
             "E2b-Sandbox-Id: %s\r\nX-Access-Token: %s\r\nE2B-Traffic-Access-Token: %s\r\n", id,
             envd_token, traffic_token);
}

struct played_init init_create(const struct rig *rig)
{
    int client = client_request_sandbox(rig);
    struct played_init init = init_await_spawn(rig);
    init_start(rig, &init, &client);
    return init;
}

static bool holds_frame(const struct buffer *wire, uint32_t type)
{
    struct frame_header header;
    for (size_t at = 0; at + sizeof header <= buffer_size(wire);
         at += sizeof header + header.size) {
        memcpy(&header, buffer_data(wire) + at, sizeof header);
        if (header.type == type)
            return at + sizeof header + header.size <= buffer_size(wire);
    }
    return false;
}

struct archive_sockets init_await_transfer(const struct rig *rig, const struct played_init *init,
                                           uint32_t type)
{
    bool has_archive = type == MESSAGE_SAVE || type == MESSAGE_RESTORE;
    AUTO_PACKET struct packet packet = { 0 };
    /* An init may ignore a demand for memory. */
    RUN_UNTIL(rig->loop,
              packet_receive(init->control, 2, &packet) == 0 && packet.type != MESSAGE_DEMAND);
    ck_assert(packet.type == MESSAGE_OPEN_STREAM && packet.fd_count == 1U + has_archive);
    AUTO_BUFFER struct buffer wire = { 0 };
    RUN_UNTIL(rig->loop, receive_available(packet.fds[0], &wire) && holds_frame(&wire, type));
    return (struct archive_sockets){ take_fd(&packet.fds[0]),
                                     has_archive ? take_fd(&packet.fds[1]) : -1 };
}

int init_await_stream(const struct rig *rig, const struct played_init *init, uint32_t type)
{
    AUTO_ARCHIVE_SOCKETS struct archive_sockets sockets = init_await_transfer(rig, init, type);
    return take_fd(&sockets.stream);
}

void init_await_death(const struct rig *rig, struct played_init *init)
{
    RUN_UNTIL(rig->loop, kill(init->pid, 0) < 0 && errno == ESRCH);
    AUTO_BUFFER struct buffer unread = { 0 };
    RUN_UNTIL(rig->loop, init->control < 0 || !receive_available(init->control, &unread));
    close_fd(&init->control);
}
