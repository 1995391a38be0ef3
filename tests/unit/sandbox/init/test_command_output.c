/* A command's tails, with the test as the command on one side and hutchd on the other. */
#include "sandbox/init/commands/command_output.h"
#include "tests/unit/support.h"

#include <fcntl.h>
#include <sys/socket.h>

static int listen_to(void *output, struct job_stream *stream, UNUSED const struct frame *frame,
                     struct error *err)
{
    return command_output_listen(output, &(struct rpc){ .stream = stream }, 1, err);
}

static void ignore(UNUSED void *owner)
{
}

/* Writes until the command would block, or has written a megabyte. */
static size_t write_freely(struct ev_loop *loop, int fd)
{
    static const char block[32 * KIB];
    size_t total = 0;
    for (ssize_t size; total < MIB && (size = write(fd, block, sizeof block)) > 0;) {
        total += (size_t)size;
        ev_run(loop, EVRUN_NOWAIT);
    }
    return total;
}

TEST_ROWS(a_command_waits_for_a_listener_that_was_cut_off_but_not_for_one_that_left, 2)
{
    bool was_cut = row;
    struct init init = { .loop = ev_loop_new(0) };
    struct output_tails tails = { .all = TAILQ_HEAD_INITIALIZER(tails.all) };
    struct command_fds fds = COMMAND_FDS_NONE;
    int ends[2], pair[2];
    assert_ok(pipe2(ends, O_NONBLOCK));
    fds.ours[STDOUT_FILENO] = ends[0];
    AUTO_CLOSE int command = ends[1];
    struct command_output output;
    command_output_init(&output, init.loop, &fds, &tails, ignore, NULL);

    assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    assert_ok(job_stream_open(&init, pair[0], -1, listen_to, &output));
    assert_ok(frame_write(pair[1], MESSAGE_RPC, NULL, 0));
    RUN_UNTIL(init.loop, !LIST_EMPTY(&output.listeners));
    if (!was_cut)
        assert_ok(frame_write(pair[1], MESSAGE_CANCEL, NULL, 0));
    close(pair[1]);
    RUN_UNTIL(init.loop, LIST_EMPTY(&output.listeners));

    ck_assert((write_freely(init.loop, command) < MIB) == was_cut);
    if (was_cut)
        ev_invoke(init.loop, &output.absence, EV_TIMER);
    ev_run(init.loop, EVRUN_NOWAIT);
    ck_assert_uint_eq(write_freely(init.loop, command), MIB);

    command_output_close(&output);
    command_output_end(&output, 0, NULL, false);
    command_output_done(&output);
    ev_loop_destroy(init.loop);
}

TEST(crowded_tails_give_way_ended_ones_first_and_keep_what_a_listener_needs)
{
    AUTO_BUFFER struct buffer written = { 0 };
    append_random(&written, NULL, 5 * MIB);
    struct output_tails tails = { .all = TAILQ_HEAD_INITIALIZER(tails.all) };
    struct output_tail all[10];
    for (size_t i = 0; i < ARRAY_SIZE(all); i++) {
        output_tail_init(&all[i], &tails);
        all[i].needed_from = i == 0 ? 3 * MIB : UINT64_MAX;
        for (size_t done = 0, size; done < buffer_size(&written); done += size) {
            size = random_below(64 * KIB);
            size = MIN(size, buffer_size(&written) - done);
            assert_ok(output_tail_add(&all[i], buffer_data(&written) + done, size));
            ck_assert_uint_le(tails.bytes, 16 * MIB);
        }
        all[i].has_ended = i == 5;
    }
    for (size_t i = 0; i < ARRAY_SIZE(all); i++) {
        size_t size = tape_size(&all[i].kept);
        ck_assert_uint_eq(size, i == 1 || i == 2 || i == 5 ? 32 * KIB : 2 * MIB);
        ck_assert_uint_eq(output_tail_end(&all[i]), buffer_size(&written));
        ck_assert(memcmp(tape_data(&all[i].kept), buffer_data(&written) + all[i].start, size) == 0);
        output_tail_done(&all[i]);
    }
    ck_assert_uint_eq(tails.bytes, 0);
}
