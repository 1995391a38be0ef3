#include "tests/unit/scene.h"

#include "common/frame.h"
#include "common/io.h"
#include "common/packet.h"

#define TOOL_CALL                                                                                  \
    "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/call\",\"params\":{\"name\":\"bash\"}}"

const struct exchange cell = { "POST /execute", INTERPRETER, "{}", "", MESSAGE_END };
const struct exchange tool = { "POST /mcp", "", TOOL_CALL, "", MESSAGE_END };
const struct exchange download = { "GET /files?path=a", "", "", "", MESSAGE_DOWNLOAD };

static const void *payload_of(const struct step *step)
{
    static char zeros[PACKET_MAX_BYTES];
    return step->payload ? step->payload : zeros;
}

/* In one write, so that the server meets the later frames even if the first ends the sandbox. */
void play_frames(int *stream, const struct step script[SCRIPT_MAX_STEPS])
{
    AUTO_BUFFER struct buffer wire = { 0 };
    bool hangs_up = false;
    for (const struct step *step = script; step < script + SCRIPT_MAX_STEPS && step->type; step++) {
        struct frame_header lie = { step->type, step->claimed_size };
        if (step->type == HANG_UP)
            hangs_up = true;
        else if (step->claimed_size)
            append(&wire, &lie, sizeof lie);
        else
            append_frame(&wire, step->type, payload_of(step), step->size);
    }
    assert_ok(write_all(*stream, buffer_data(&wire), buffer_size(&wire)));
    if (hangs_up)
        close_fd(stream);
}

void play_packet(struct played_init *init, const struct step *step)
{
    if (step->type == HANG_UP)
        close_fd(&init->control);
    else
        assert_ok(packet_send(init->control, step->type, payload_of(step), step->size,
                              &(int){ STDERR_FILENO }, step->has_fd));
}

struct call_in_flight begin_call(const struct rig *rig, const struct played_init *init,
                                 const struct exchange *exchange)
{
    char headers[512];
    snprintf(headers, sizeof headers, "%s%s", exchange == &tool ? init->mcp_headers : init->headers,
             exchange->headers);
    int client =
        client_request(rig, exchange->target, headers, exchange->body, strlen(exchange->rest));
    return (struct call_in_flight){ exchange, client,
                                    init_await_stream(rig, init, exchange->last_frame) };
}

/* Whatever happened, the server must also have closed the stream. */
struct reply finish_call(const struct rig *rig, struct call_in_flight *call)
{
    assert_ok(write_all(call->client, call->exchange->rest, strlen(call->exchange->rest)));
    struct reply reply = client_await_reply(rig, &call->client);
    AUTO_BUFFER struct buffer unread = { 0 };
    RUN_UNTIL(rig->loop, call->stream < 0 || !receive_available(call->stream, &unread));
    close_fd(&call->stream);
    return reply;
}

void assert_reply(struct reply reply, int status, const char *part)
{
    ck_assert_msg(status == CUT ? !reply.is_whole : reply.is_whole && reply.status == status,
                  "the reply is a %s %d: %s", reply.is_whole ? "whole" : "cut", reply.status,
                  reply.body);
    if (status != CUT)
        assert_contains(reply.body, part);
}

void assert_serves(const struct rig *rig, const struct played_init *init)
{
    struct call_in_flight call = begin_call(rig, init, &download);
    play_frames(&call.stream, (struct step[SCRIPT_MAX_STEPS]){ DECLARE(2), DATA("ok"), END });
    assert_reply(finish_call(rig, &call), 200, "ok");
}

void assert_gone(const struct rig *rig, struct played_init *init)
{
    init_await_death(rig, init);
    int client = client_request(rig, "GET /health", init->headers, "", 0);
    assert_reply(client_await_reply(rig, &client), 502, "not found");
}

void scene_init(struct scene *scene)
{
    rig_init(&scene->rig, 0);
    rig_open_store(&scene->rig);
    scene->neighbour = init_create(&scene->rig);
    scene->neighbours_cell = begin_call(&scene->rig, &scene->neighbour, &cell);
    play_frames(&scene->neighbours_cell.stream,
                (struct step[SCRIPT_MAX_STEPS]){ BEGIN_CELL, DATA("before, ") });
    scene->fd_count = count_open_fds();
}

void scene_done(struct scene *scene)
{
    struct rig *rig = &scene->rig;
    RUN_UNTIL(rig->loop, count_open_fds() == scene->fd_count);
    RUN_UNTIL(rig->loop, rig->registry.store->used_bytes == 0 && rig_count_archives(rig) == 0);
    ck_assert_uint_eq(rig->registry.places_held, 1);
    ck_assert_uint_eq(rig->registry.supply.count, 1);

    play_frames(&scene->neighbours_cell.stream,
                (struct step[SCRIPT_MAX_STEPS]){ DATA("after"), END });
    assert_reply(finish_call(rig, &scene->neighbours_cell), 200, "before, after");
    assert_serves(rig, &scene->neighbour);

    /* The server has room for two, so this needs the place that the offender had. */
    struct played_init successor = init_create(rig);
    rig_done(rig);
    close_fd(&successor.control);
    close_fd(&scene->neighbour.control);
}
