#include "sandbox/init/saves/kernel_copies.h"

#include "common/clock.h"
#include "sandbox/init/saves/notes.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>

/* How long a kernel has to settle and make a copy, before its standby is asked instead. */
#define PATIENCE_SECONDS 3.0
#define RETRY_SECONDS 0.01
#define SOON_SECONDS 0.00001
#define FAILURES_MAX 4

struct kernel_copy {
    struct kernel_copies *all; /* NULL if this place is free */
    char context_id[CONTEXT_ID_BYTES];
    struct standby *standby; /* from when it has been asked for */
    bool is_of_checkpoint;
    pid_t source;
    uint32_t last_cell; /* the context's, when it was asked for */
    double asked_at;
    int hold_fd; /* the kernel goes on when this closes */
    bool has_raised_limit;
    struct rlimit own_limit;
    unsigned failures;
    char refusal[CHECKPOINT_FAILURE_BYTES]; /* why the kernel itself gave no copy */
};

struct kernel_copies {
    struct contexts *contexts;
    struct kernel_copies_plan plan;
    double began_at;
    ev_timer timer;
    struct kernel_copy items[CONTEXTS_MAX];
};

static void step_in(struct kernel_copies *copies, double seconds)
{
    copies->timer.repeat = seconds;
    ev_timer_again(copies->contexts->kernels.init->loop, &copies->timer);
}

/* The copy inherits the right to the spare processes (SAVE_PIDS), and its source gives it back. */
static void raise_limit(struct kernel_copy *copy)
{
    if (prlimit(copy->source, RLIMIT_NPROC, NULL, &copy->own_limit) < 0)
        return;
    const struct rlimit raised = { copy->own_limit.rlim_max, copy->own_limit.rlim_max };
    copy->has_raised_limit = prlimit(copy->source, RLIMIT_NPROC, &raised, NULL) == 0;
}

static void restore_limit(struct kernel_copy *copy)
{
    if (copy->has_raised_limit)
        prlimit(copy->source, RLIMIT_NPROC, &copy->own_limit, NULL);
    copy->has_raised_limit = false;
}

static void drop(struct kernel_copy *copy)
{
    restore_limit(copy);
    standby_free(take_pointer(&copy->standby));
    close_fd(&copy->hold_fd);
}

static void note_failure(struct kernel_copy *copy, const char *why)
{
    if (!copy->is_of_checkpoint)
        snprintf(copy->refusal, sizeof copy->refusal, "%.*s", (int)sizeof copy->refusal - 1, why);
    copy->failures++;
    drop(copy);
}

static void on_answer(void *owner, const struct error *err)
{
    struct kernel_copy *copy = owner;
    restore_limit(copy);
    if (err)
        note_failure(copy, err->message);
    step_in(copy->all, SOON_SECONDS);
}

static int ask_kernel(struct kernel_copy *copy, struct context *context, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "create a pipe");
    AUTO_CLOSE int theirs = ends[0];
    copy->hold_fd = ends[1];
    return standby_request_and_hold(&context->kernel, context->last_cell, theirs, on_answer, copy,
                                    &copy->standby, err);
}

static void ask(struct kernel_copy *copy, struct context *context, bool is_of_checkpoint)
{
    const struct standby *checkpoint = context->checkpoints.current;
    copy->is_of_checkpoint = is_of_checkpoint;
    copy->source = is_of_checkpoint ? checkpoint->pid : context->kernel.pid;
    copy->last_cell = context->last_cell;
    copy->asked_at = monotonic_seconds();
    raise_limit(copy);
    struct error err;
    if ((is_of_checkpoint ? standby_request_copy(checkpoint, on_answer, copy, &copy->standby, &err)
                          : ask_kernel(copy, context, &err)) < 0)
        note_failure(copy, err.message);
}

/* It is about to have newer variables, or a newer checkpoint. */
static bool is_unsettled(const struct context *context)
{
    return kernel_process_is_dying(&context->kernel) || context->kernel_state == KERNEL_RESUMING ||
           (context->running &&
            (context->checkpoints.pending || context->stop_reason != STOP_NONE));
}

/* Cells come and go, and kernels die, while the other contexts are waited for. */
static bool is_outdated(const struct kernel_copy *copy, const struct context *context)
{
    if (!copy->is_of_checkpoint)
        return copy->source != context->kernel.pid;
    return copy->last_cell != context->last_cell || (!context->running && !*copy->refusal);
}

/* Returns whether the context has the best copy that it will get, which may be none. */
static bool advance(struct kernel_copy *copy, struct context *context)
{
    double now = monotonic_seconds(), elapsed = now - copy->all->began_at;
    double patience = MIN(PATIENCE_SECONDS, copy->all->plan.seconds / 2);
    bool is_patient = elapsed < patience;
    bool is_late = elapsed >= copy->all->plan.seconds;
    bool has_checkpoint = standby_is_alive(context->checkpoints.current);
    if (copy->standby && copy->standby->pid == 0) {
        bool has_waited = now - copy->asked_at >= patience;
        if (!is_late && !(has_waited && has_checkpoint && !copy->is_of_checkpoint))
            return false;
        note_failure(copy, "a background task kept the interpreter busy");
    } else if (copy->standby && !standby_is_alive(copy->standby)) {
        note_failure(copy, "the copy of the interpreter died");
    } else if (copy->standby) {
        if (!is_outdated(copy, context) || (copy->is_of_checkpoint && !is_patient))
            return true;
        drop(copy);
    }

    if (is_patient && is_unsettled(context))
        return false;
    /* A kernel that refused by dying has a successor, whose first act is to give a checkpoint. */
    bool expects_checkpoint = context->checkpoints.pending || is_unsettled(context);
    if (!is_late && *copy->refusal && !has_checkpoint && expects_checkpoint)
        return false;
    bool is_of_checkpoint = context->running || *copy->refusal;
    if (is_late || copy->failures >= FAILURES_MAX || (is_of_checkpoint && !has_checkpoint))
        return true;
    ask(copy, context, is_of_checkpoint);
    return false;
}

static struct kernel_copy *find(const struct kernel_copies *copies, const char *context_id)
{
    for (size_t i = 0; i < CONTEXTS_MAX; i++)
        if (copies->items[i].all && streq(copies->items[i].context_id, context_id))
            return (struct kernel_copy *)&copies->items[i];
    return NULL;
}

static struct kernel_copy *find_or_add(struct kernel_copies *copies, const char *context_id)
{
    struct kernel_copy *copy = find(copies, context_id);
    if (copy)
        return copy;
    for (copy = copies->items; copy->all;)
        copy++;
    *copy = (struct kernel_copy){ .all = copies, .hold_fd = -1 };
    snprintf(copy->context_id, sizeof copy->context_id, "%s", context_id);
    return copy;
}

static bool has_variables(const struct context *context)
{
    return context->last_cell > 0 && context->kernel.pid != 0;
}

static void forget_those_without_variables(struct kernel_copies *copies)
{
    for (struct kernel_copy *copy = copies->items; copy < copies->items + CONTEXTS_MAX; copy++) {
        struct context *context;
        if (copy->all && (contexts_find(copies->contexts, copy->context_id, &context,
                                        &(struct error){ 0 }) < 0 ||
                          !has_variables(context))) {
            drop(copy);
            copy->all = NULL;
        }
    }
}

static void on_timer(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct kernel_copies *copies = timer->data;
    step_in(copies, RETRY_SECONDS);
    forget_those_without_variables(copies);
    bool is_ready = true;
    struct context *context;
    TAILQ_FOREACH (context, &copies->contexts->all, link)
        if (copies->plan.wants_copies && context->kind->saves_variables && has_variables(context))
            is_ready &= advance(find_or_add(copies, context->id), context);
    if (!is_ready)
        return;
    ev_timer_stop(loop, timer);
    copies->plan.on_ready(copies->plan.owner);
}

int kernel_copies_new(struct contexts *contexts, const struct kernel_copies_plan *plan,
                      struct kernel_copies **out, struct error *err)
{
    struct kernel_copies *copies = malloc(sizeof *copies);
    if (!copies)
        return error_errno(err, "copy the interpreters");
    contexts_rest(contexts); /* a paused sandbox could not, and a save may need the memory */
    *copies = (struct kernel_copies){ .contexts = contexts,
                                      .began_at = monotonic_seconds(),
                                      .plan = *plan };
    ev_init(&copies->timer, on_timer);
    copies->timer.data = copies;
    step_in(copies, SOON_SECONDS);
    *out = copies;
    return 0;
}

void kernel_copies_free(struct kernel_copies *copies)
{
    if (!copies)
        return;
    ev_timer_stop(copies->contexts->kernels.init->loop, &copies->timer);
    for (size_t i = 0; i < CONTEXTS_MAX; i++)
        if (copies->items[i].all)
            drop(&copies->items[i]);
    free(copies);
}

bool kernel_copies_note_lag(const struct kernel_copies *copies, const struct context *context,
                            json_t *notes)
{
    const char *context_id = context->id;
    const struct kernel_copy *copy = find(copies, context_id);
    if (copies->plan.wants_copies && !context->kind->saves_variables && has_variables(context))
        notes_add(notes, context_id,
                  "The variables were not carried: a %s context cannot save them.",
                  context->kind->name);
    if (!copy)
        return true;
    const char *why = *copy->refusal ? copy->refusal : "a cell was running";
    if (!copy->standby && context->kind->has_shell)
        notes_add(notes, context_id,
                  "The shell's variables, functions and working directory were not carried: %s.",
                  why);
    else if (!copy->standby)
        notes_add(notes, context_id, "The variables were not saved: %s, and %s.", why,
                  copies->contexts->kernels.has_recovery ? "no checkpoint could be copied"
                                                         : "hutch.recovery is off");
    else if (copy->is_of_checkpoint)
        notes_add(notes, context_id, "The variables are as they were after cell %u, as %s.",
                  copy->standby->last_cell, why);
    if (!copy->standby && *copy->refusal)
        notes_mark_failure(notes);
    return !copy->standby || copy->is_of_checkpoint;
}

bool kernel_copies_hold(const struct kernel_copies *copies, pid_t pid)
{
    for (size_t i = 0; i < CONTEXTS_MAX; i++)
        if (copies->items[i].source == pid && copies->items[i].hold_fd >= 0)
            return true;
    return false;
}

/* Even a mapping that it can only read. The system's own files never change. */
static bool has_shared_mapping(pid_t pid)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/maps", pid);
    FILE *maps = fopen(path, "re");
    if (!maps)
        return true;
    AUTO_FREE char *line = NULL;
    bool is_shared = false;
    for (size_t capacity = 0; !is_shared && getline(&line, &capacity, maps) > 0;) {
        const char *permissions = strchr(line, ' '), *file = strchr(line, '/');
        is_shared = permissions && strcspn(permissions, "s") == strlen(" rwx") &&
                    !(file && (skip_prefix(file, "/usr/") || skip_prefix(file, "/opt/hutch/")));
    }
    is_shared |= !feof(maps);
    fclose(maps);
    return is_shared;
}

bool kernel_copies_share_memory(const struct kernel_copies *copies)
{
    for (size_t i = 0; i < CONTEXTS_MAX; i++)
        if (copies->items[i].standby && has_shared_mapping(copies->items[i].standby->pid))
            return true;
    return false;
}

void kernel_copies_release_kernels(struct kernel_copies *copies)
{
    for (size_t i = 0; i < CONTEXTS_MAX; i++)
        if (copies->items[i].all)
            close_fd(&copies->items[i].hold_fd);
}

bool kernel_copies_remain(const struct kernel_copies *copies)
{
    for (size_t i = 0; i < CONTEXTS_MAX; i++)
        if (copies->items[i].standby)
            return true;
    return false;
}

struct standby *kernel_copies_take(struct kernel_copies *copies, const char *context_id)
{
    struct kernel_copy *copy = find(copies, context_id);
    return copy ? take_pointer(&copy->standby) : NULL;
}
