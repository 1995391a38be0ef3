#include "sandbox/init/files/removal.h"

#include "common/clock.h"
#include "sandbox/files/file_records.h"
#include "sandbox/files/paths.h"
#include "sandbox/init/core/helper.h"
#include "sandbox/init/core/rights.h"
#include "sandbox/init/core/rpc.h"
#include "sandbox/init/files/large_files.h"
#include "sandbox/init/files/tree_walk.h"

#include <fcntl.h>

#define TURN_SECONDS 0.005
#define LARGE_FILES_PER_TURN_MAX 16

struct removal {
    struct job_stream *stream;
    struct tree_walk walk;
    dev_t device;
    bool has_more;
    struct error failure; /* its code is 0 if there is none */
    int large_fds[LARGE_FILES_PER_TURN_MAX];
    size_t large_count;
    struct helper helper;
    ev_timer next_turn;
};

static void removal_free(void *job)
{
    struct removal *removal = job;
    ev_timer_stop(removal->stream->init->loop, &removal->next_turn);
    helper_done(&removal->helper);
    tree_walk_done(&removal->walk);
    free(removal);
}

/* Returns -1 and sets errno on failure. A folder that cannot be entered may still be empty. */
static int remove_entry(struct removal *removal)
{
    struct tree_walk *entry = &removal->walk;
    if ((errno = entry->failure))
        return -1;
    if (S_ISDIR(entry->status.st_mode)) {
        if (!entry->is_leaving && entry->status.st_dev == removal->device &&
            tree_walk_enter(entry, 0) == 0)
            return 0;
        return unlinkat(entry->folder_fd, entry->name, AT_REMOVEDIR);
    }
    AUTO_CLOSE int held = large_file_hold(entry->folder_fd, entry->name, &entry->status);
    if (unlinkat(entry->folder_fd, entry->name, 0) < 0)
        return -1;
    file_record_release(&entry->status);
    if (held >= 0)
        removal->large_fds[removal->large_count++] = take_fd(&held);
    return 0;
}

static int remove_some(struct removal *removal, struct error *err)
{
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    if (rights_act_as(&scope, &removal->stream->account, err) < 0)
        return error_result(err);
    double deadline = monotonic_seconds() + TURN_SECONDS;
    do {
        if (remove_entry(removal) < 0 && errno != ENOENT)
            return path_explain_refusal(error_format_errno(err, "remove %s", removal->walk.path));
        removal->has_more = tree_walk_next(&removal->walk);
    } while (removal->has_more && removal->large_count < LARGE_FILES_PER_TURN_MAX &&
             monotonic_seconds() < deadline);
    return 0;
}

static void end_turn(void *owner, UNUSED bool is_lost)
{
    struct removal *removal = owner;
    helper_done(&removal->helper);
    if (removal->has_more && !removal->failure.code) {
        ev_timer_start(removal->stream->init->loop, &removal->next_turn);
        return;
    }
    if (removal->failure.code)
        job_stream_fail(removal->stream, &removal->failure);
    else
        rpc_reply_empty(removal->stream);
    removal_free(removal);
}

static void take_turn(struct removal *removal)
{
    remove_some(removal, &removal->failure);
    if (removal->large_count == 0) {
        end_turn(removal, false);
        return;
    }
    helper_start(&removal->helper, removal->large_fds, removal->large_count);
    while (removal->large_count > 0)
        close_fd(&removal->large_fds[--removal->large_count]);
    helper_run_step(&removal->helper, true);
}

static void on_turn(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    take_turn(timer->data);
}

/* Linux would say so only once everything in it had gone. */
static bool is_mount(const struct tree_walk *top)
{
    struct statx status;
    return statx(top->folder_fd, top->name, AT_SYMLINK_NOFOLLOW, 0, &status) == 0 &&
           (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

static int find_top(struct removal *removal, const char *path, struct error *err)
{
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    if (rights_act_as(&scope, &removal->stream->account, err) < 0)
        return error_result(err);
    if (tree_walk_init(&removal->walk, path, 0) < 0 && (removal->walk.failure = errno) != ENOENT)
        return error_errno(err, "remove %s", path);
    if (!removal->walk.failure && is_mount(&removal->walk))
        removal->walk.failure = EBUSY;
    removal->device = removal->walk.status.st_dev;
    return 0;
}

int removal_start(struct job_stream *stream, const char *path, struct error *err)
{
    static const struct job_stream_ops job_ops = { .on_close = removal_free };
    static const struct helper_ops helper_ops = { .on_step_done = end_turn };
    struct removal *removal = malloc(sizeof *removal);
    if (!removal)
        return error_errno(err, "remove %s", path);
    *removal = (struct removal){ .stream = stream,
                                 .walk = TREE_WALK_EMPTY,
                                 .helper = {
                                     .init = stream->init, .ops = &helper_ops, .owner = removal } };
    ev_timer_init(&removal->next_turn, on_turn, 0, 0);
    removal->next_turn.data = removal;
    if (find_top(removal, path, err) < 0) {
        removal_free(removal);
        return error_result(err);
    }
    job_stream_attach(stream, &job_ops, removal);
    take_turn(removal);
    return 0;
}
