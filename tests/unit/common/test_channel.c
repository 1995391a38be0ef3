#include "common/channel.h"
#include "common/io.h"
#include "common/protocol.h"
#include "tests/unit/support.h"

#include <sys/socket.h>

#define FRAME_MAX_BYTES 16

enum callback {
    ON_NONE,
    ON_FRAME,
    ON_CLOSE,
    ON_DRAIN,
};

/* The linker sends realloc here. */
static bool is_out_of_memory;
void *real_realloc(void *memory, size_t size) __asm__("__real_realloc");
void *scarce_realloc(void *memory, size_t size) __asm__("__wrap_realloc");

void *scarce_realloc(void *memory, size_t size)
{
    return is_out_of_memory ? NULL : real_realloc(memory, size);
}

struct link {
    struct ev_loop *loop;
    struct channel *channel;
    int peer;
    struct buffer frames; /* those delivered, in their wire form */
    size_t frame_count, drain_count;
    int close_code;
    enum callback frees_in;
};

static void free_if_due(struct link *link, enum callback callback)
{
    ck_assert_msg(link->channel && !link->close_code, "a callback came after the last one");
    if (link->frees_in == callback)
        channel_free(take_pointer(&link->channel));
}

static void on_frame(void *owner, const struct frame *frame)
{
    struct link *link = owner;
    free_if_due(link, ON_FRAME); /* first, since the payload must outlast that */
    append_frame(&link->frames, frame->type, frame->payload, frame->size);
    link->frame_count++;
}

static void on_close(void *owner, int code)
{
    struct link *link = owner;
    free_if_due(link, ON_CLOSE);
    link->close_code = code;
}

static void on_drain(void *owner)
{
    struct link *link = owner;
    free_if_due(link, ON_DRAIN);
    link->drain_count++;
}

static void link_init(struct link *link)
{
    static const struct channel_ops ops = { on_frame, on_close, on_drain };
    int pair[2];
    assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    *link = (struct link){ .loop = ev_loop_new(0), .peer = pair[1] };
    link->channel = channel_new(link->loop, pair[0], FRAME_MAX_BYTES, &ops, link);
}

static void link_done(struct link *link)
{
    channel_free(link->channel);
    close_fd(&link->peer);
    buffer_done(&link->frames);
    ev_loop_destroy(link->loop);
}

#define LINK(name)                                                                                 \
    AUTO(link_done) struct link name;                                                              \
    link_init(&(name))

static void deliver(struct link *link, const void *data, size_t size)
{
    assert_ok(write_all(link->peer, data, size));
    ev_run(link->loop, EVRUN_NOWAIT);
}

TEST(frames_are_the_same_wherever_the_stream_is_split)
{
    AUTO_BUFFER struct buffer wire = { 0 };
    append_frame(&wire, 1, "abc", 3);
    append_frame(&wire, 2, NULL, 0);
    append_frame(&wire, UINT32_MAX, "0123456789abcdef", FRAME_MAX_BYTES);
    const char *data = buffer_data(&wire);
    size_t size = buffer_size(&wire);

    LINK(link);
    for (size_t first = 0; first <= size; first++) {
        for (size_t second = first; second <= size; second++) {
            deliver(&link, data, first);
            deliver(&link, data + first, second - first);
            deliver(&link, data + second, size - second);
            assert_holds(&link.frames, data, size);
            buffer_consume(&link.frames, size);
        }
    }
}

static const uint32_t oversizes[] = { FRAME_MAX_BYTES + 1, INT32_MAX, UINT32_MAX - 7, UINT32_MAX };

TEST_TABLE(an_oversized_header_closes_the_channel_at_once, oversizes)
{
    LINK(link);
    struct frame_header headers[] = { { 1, 0 }, { 2, oversizes[row] }, { 3, 0 } };
    deliver(&link, headers, sizeof headers);
    ck_assert_int_eq(link.close_code, EMSGSIZE);
    deliver(&link, headers, sizeof headers);
    ck_assert_uint_eq(link.frame_count, 1);
}

TEST(a_departed_peer_is_reported_after_its_last_whole_frame)
{
    LINK(link);
    struct frame_header headers[] = { { 1, 0 }, { 2, 5 } };
    assert_ok(write_all(link.peer, headers, sizeof headers));
    close_fd(&link.peer);
    channel_send(link.channel, 1, "unheard", 7);
    RUN_UNTIL(link.loop, link.close_code);
    ck_assert_int_eq(link.close_code, EPIPE);
    ck_assert_uint_eq(link.frame_count, 1);
}

static const enum callback callbacks[] = { ON_FRAME, ON_CLOSE, ON_DRAIN };

TEST_TABLE(a_callback_may_free_the_channel, callbacks)
{
    LINK(link);
    link.frees_in = callbacks[row];
    channel_send(link.channel, 1, NULL, 0);
    ev_run(link.loop, EVRUN_NOWAIT);
    if (link.channel) {
        assert_ok(frame_write(link.peer, 1, "one", 3));
        assert_ok(frame_write(link.peer, 1, "two", 3));
        close_fd(&link.peer);
    }
    RUN_UNTIL(link.loop, !link.channel);
    ck_assert_msg(!ev_run(link.loop, EVRUN_NOWAIT), "a watcher outlived the channel");
}

TEST(a_paused_channel_reads_only_when_told_to)
{
    LINK(link);
    struct frame_header header = { 1, 0 };
    channel_set_paused(link.channel, true);
    deliver(&link, &header, sizeof header);
    ck_assert_uint_eq(link.frame_count, 0);
    channel_read_remaining(link.channel);
    deliver(&link, &header, sizeof header);
    ck_assert_uint_eq(link.frame_count, 1);
    channel_set_paused(link.channel, false);
    RUN_UNTIL(link.loop, link.frame_count == 2);
}

TEST_ROWS(held_frames_leave_at_a_flush_or_once_they_are_many_or_in_time, 3)
{
    LINK(link);
    AUTO_BUFFER struct buffer bulk = { 0 }, expected = { 0 }, received = { 0 };
    channel_hold(link.channel, 3600);
    channel_send(link.channel, 1, "one", 3);
    append_frame(&expected, 1, "one", 3);
    ev_run(link.loop, EVRUN_NOWAIT);
    receive_available(link.peer, &received);
    ck_assert_uint_eq(buffer_size(&received), 0);

    if (row == 0) {
        channel_flush(link.channel);
    } else if (row == 1) {
        append_random(&bulk, NULL, 32 * KIB);
        channel_send(link.channel, 2, buffer_data(&bulk), buffer_size(&bulk));
        append_frame(&expected, 2, buffer_data(&bulk), buffer_size(&bulk));
    } else {
        channel_hold(link.channel, 0.001);
    }
    RUN_UNTIL(link.loop, receive_available(link.peer, &received) && link.drain_count > 0);
    assert_holds(&received, buffer_data(&expected), buffer_size(&expected));
}

TEST(a_slow_reader_congests_the_channel_and_loses_nothing)
{
    LINK(link);
    AUTO_BUFFER struct buffer data = { 0 }, expected = { 0 }, received = { 0 };
    append_random(&data, NULL, DATA_FRAME_MAX_BYTES + 1);
    for (int sent = 0; !channel_is_congested(link.channel); sent++) {
        ck_assert_int_lt(sent, 1000);
        link.drain_count = 0;
        channel_send_data(link.channel, buffer_data(&data), buffer_size(&data));
        append_frame(&expected, MESSAGE_DATA, buffer_data(&data), DATA_FRAME_MAX_BYTES);
        append_frame(&expected, MESSAGE_DATA, buffer_data(&data) + DATA_FRAME_MAX_BYTES, 1);
        ev_run(link.loop, EVRUN_NOWAIT);
    }
    ck_assert_uint_eq(link.drain_count, 0);

    RUN_UNTIL(link.loop, receive_available(link.peer, &received) && link.drain_count > 0);
    ck_assert(!channel_is_congested(link.channel));
    assert_holds(&received, buffer_data(&expected), buffer_size(&expected));
}

TEST(descriptors_that_cannot_be_copied_leave_the_channel_whole)
{
    LINK(link);
    const int fds[] = { link.peer, -1 };
    ck_assert_int_eq(channel_send_with_fds(link.channel, 1, "a", 1, fds, ARRAY_SIZE(fds)), -EBADF);
    channel_send(link.channel, 2, "b", 1);
    RUN_UNTIL(link.loop, link.drain_count > 0);

    AUTO_BUFFER struct buffer expected = { 0 };
    AUTO_BUFFER struct buffer received = { 0 };
    append_frame(&expected, 2, "b", 1);
    ck_assert(receive_available(link.peer, &received));
    assert_holds(&received, buffer_data(&expected), buffer_size(&expected));
}

/* Nothing, nearly what a socket takes, and far more. */
static const size_t backlogs[] = { 0, 200 * KIB, MIB };

TEST_TABLE(after_a_failure_the_peer_gets_the_earlier_frames_and_the_error, backlogs)
{
    LINK(link);
    AUTO_BUFFER struct buffer backlog = { 0 }, expected = { 0 }, received = { 0 };
    append_random(&backlog, NULL, backlogs[row]);
    channel_send(link.channel, 1, buffer_data(&backlog), buffer_size(&backlog));
    channel_fail(link.channel, ENOMEM);
    channel_send(link.channel, 2, "after", 5);
    ev_run(link.loop, EVRUN_NOWAIT);
    RUN_UNTIL(link.loop, link.close_code == ENOMEM || !receive_available(link.peer, &received));
    struct error err;
    channel_free_with_error(take_pointer(&link.channel), error_format(&err, EIO, "the cause"));

    append_frame(&expected, 1, buffer_data(&backlog), buffer_size(&backlog));
    append_frame(&expected, MESSAGE_FAILED, &err, error_wire_size(&err));
    ck_assert(!receive_available(link.peer, &received));
    assert_holds(&received, buffer_data(&expected), buffer_size(&expected));
    ck_assert_uint_eq(link.drain_count, 0);
}

/* Leaves a frame half sent, and then has no memory for the first read. */
static void starve_reader(struct link *link, struct buffer *sent)
{
    AUTO_BUFFER struct buffer backlog = { 0 };
    append_random(&backlog, NULL, MIB);
    append_frame(sent, 1, buffer_data(&backlog), buffer_size(&backlog));
    channel_send(link->channel, 1, buffer_data(&backlog), buffer_size(&backlog));
    ev_run(link->loop, EVRUN_NOWAIT);
    assert_ok(frame_write(link->peer, 2, NULL, 0));
    is_out_of_memory = true;
    ev_run(link->loop, EVRUN_NOWAIT);
    is_out_of_memory = false;
}

TEST(a_read_without_memory_cuts_no_frame_short)
{
    LINK(link);
    AUTO_BUFFER struct buffer expected = { 0 }, received = { 0 };
    starve_reader(&link, &expected);
    /* A peer that writes all it has before it reads. */
    static const char more[4 * KIB];
    for (size_t size = 0; size < MIB; size += sizeof more)
        RUN_UNTIL(link.loop, send(link.peer, more, sizeof more, MSG_DONTWAIT) > 0);
    RUN_UNTIL(link.loop, link.close_code == ENOMEM || !receive_available(link.peer, &received));
    struct error err;
    channel_free_with_error(take_pointer(&link.channel), error_format(&err, EIO, "the cause"));

    append_frame(&expected, MESSAGE_FAILED, &err, error_wire_size(&err));
    receive_available(link.peer, &received);
    assert_holds(&received, buffer_data(&expected), buffer_size(&expected));
    ck_assert_uint_eq(link.frame_count, 0);
}

TEST(a_failure_is_reported_if_the_peer_leaves_without_reading)
{
    LINK(link);
    AUTO_BUFFER struct buffer sent = { 0 };
    starve_reader(&link, &sent);
    close_fd(&link.peer);
    RUN_UNTIL(link.loop, link.close_code != 0);
    ck_assert_int_eq(link.close_code, ENOMEM);
}

TEST_ROWS(a_farewell_follows_a_whole_frame_even_if_the_socket_is_full, 8)
{
    static const struct channel_ops ops = { 0 };
    static const char payload[DATA_FRAME_MAX_BYTES];
    struct ev_loop *loop = ev_loop_new(0);
    int pair[2];
    assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    AUTO_CLOSE int peer = pair[1];
    struct channel *channel = channel_new(loop, pair[0], 0, &ops, NULL);
    while (!channel_is_congested(channel)) {
        channel_send(channel, MESSAGE_DATA, payload,
                     row ? random_below(sizeof payload) : sizeof payload);
        ev_run(loop, EVRUN_NOWAIT);
    }
    channel_free_with_farewell(channel, MESSAGE_CANCEL);

    AUTO_BUFFER struct buffer storage = { 0 };
    struct frame frame;
    do
        assert_ok(frame_read(peer, sizeof payload, &storage, &frame));
    while (frame.type == MESSAGE_DATA);
    ck_assert_uint_eq(frame.type, MESSAGE_CANCEL);
    ck_assert_int_eq(frame_read(peer, 0, &storage, &frame), -EPIPE);
    ev_loop_destroy(loop);
}
