#include "sandbox/init/cells/contexts.h"

#include "common/json.h"
#include "sandbox/init/cells/languages.h"
#include "sandbox/init/cells/notices.h"
#include "sandbox/init/core/memory_watch.h"

#include <stdio.h>

void contexts_tell_running(const struct contexts *contexts, const char *line)
{
    const struct context *context;
    TAILQ_FOREACH (context, &contexts->all, link)
        if (context->running)
            events_add_note(&context->running->events, "%s.", line);
}

static void on_notice(void *owner, const char *line)
{
    contexts_tell_running(owner, line);
}

int contexts_init(struct contexts *contexts, struct init *init, const struct kernel_kinds *kinds,
                  struct error *err)
{
    *contexts = (struct contexts){ .kernels = { .init = init, .kinds = kinds } };
    TAILQ_INIT(&contexts->all);
    executions_init(&contexts->history, init->loop, &init->spec->limits);
    return notices_new(init->loop, on_notice, contexts, &contexts->notices, err);
}

void contexts_configure(struct contexts *contexts, const json_t *settings)
{
    contexts->kernels.has_recovery = json_is_true(json_object_get(settings, "recovery"));
    contexts->cell_timeout_seconds = json_number_value(json_object_get(settings, "cellTimeout"));
    contexts->detaches = json_is_true(json_object_get(settings, "detach"));
    contexts->history.is_off = json_is_false(json_object_get(settings, "history"));
    context_configure(TAILQ_FIRST(&contexts->all));
}

int contexts_add(struct contexts *contexts, const char *id, const struct kernel_kind *kind,
                 const char *cwd, struct context **out, struct error *err)
{
    if (contexts->count == CONTEXTS_MAX)
        return error_set(err, EAGAIN, "a sandbox may have %d contexts; remove one", CONTEXTS_MAX);
    char random_id[CONTEXT_ID_BYTES];
    snprintf(random_id, sizeof random_id, "%08x%08x", arc4random(), arc4random());
    if (context_new(&contexts->kernels, contexts->notices, id ? id : random_id, kind, cwd, out,
                    err) < 0)
        return error_result(err);
    TAILQ_INSERT_TAIL(&contexts->all, *out, link);
    contexts->count++;
    return 0;
}

void contexts_remove(struct contexts *contexts, struct context *context)
{
    TAILQ_REMOVE(&contexts->all, context, link);
    contexts->count--;
    context_free(context, ENDING_ABORTED, "The context was removed.");
}

int contexts_restart(struct contexts *contexts, struct context *context, struct error *err)
{
    struct context *fresh;
    if (context_new(&contexts->kernels, contexts->notices, context->id, context->kind, context->cwd,
                    &fresh, err) < 0)
        return error_result(err);
    TAILQ_INSERT_AFTER(&contexts->all, context, fresh, link);
    TAILQ_REMOVE(&contexts->all, context, link);
    context_free(context, "ContextRestarting",
                 "The context was restarted, and its variables are gone.");
    return 0;
}

int contexts_find(const struct contexts *contexts, const char *id, struct context **out,
                  struct error *err)
{
    struct context *context;
    TAILQ_FOREACH (context, &contexts->all, link) {
        if (streq(context->id, id)) {
            *out = context;
            return 0;
        }
    }
    return error_set(err, ENOENT, "the context '%.100s' was not found", id);
}

int contexts_find_default(struct contexts *contexts, const struct kernel_kind *kind,
                          struct context **out, struct error *err)
{
    const char *id = kind->name;
    return contexts_find(contexts, id, out, err) == 0
               ? 0
               : contexts_add(contexts, id, kind, SANDBOX_HOME, out, err);
}

int contexts_add_listed(struct contexts *contexts, struct error *err)
{
    const struct kernel_kinds *kinds = contexts->kernels.kinds;
    struct context *context;
    for (size_t i = 0; i < kinds->count; i++)
        if (kinds->items[i].is_listed_from_start &&
            contexts_find_default(contexts, &kinds->items[i], &context, err) < 0)
            return error_result(err);
    return 0;
}

int contexts_read_kind(struct contexts *contexts, const json_t *request,
                       const struct kernel_kind **out, struct error *err)
{
    const char *given = contexts->kernels.kinds->items->name;
    if (json_get_text(request, "language", &given, err) < 0)
        return error_result(err);
    /* A language that is in use needs no search of the disk. */
    const struct context *context;
    TAILQ_FOREACH (context, &contexts->all, link) {
        if (streq(context->kind->name, given)) {
            *out = context->kind;
            return 0;
        }
    }
    return languages_find(&contexts->kernels, given, out, err);
}

void contexts_rest(const struct contexts *contexts)
{
    struct context *context;
    TAILQ_FOREACH (context, &contexts->all, link)
        if (!context->running)
            checkpoints_rest(&context->checkpoints);
}

bool contexts_are_running(const struct contexts *contexts)
{
    const struct context *context;
    TAILQ_FOREACH (context, &contexts->all, link)
        if (context->running)
            return true;
    return false;
}

bool contexts_have_cells(const struct contexts *contexts)
{
    const struct context *context;
    TAILQ_FOREACH (context, &contexts->all, link)
        if (context->running || !TAILQ_EMPTY(&context->queue))
            return true;
    return false;
}

/* An adapter ends when this process does. */
static bool is_adapted_kernel(const struct context *context, pid_t pid)
{
    pid_t adapter = context->kind->is_adapter ? context->kernel.pid : 0;
    return adapter > 0 && getsid(pid) == adapter && process_parent(pid) == adapter;
}

struct process_role contexts_role_of(const struct contexts *contexts, pid_t pid)
{
    const struct standby *standby = standbys_find(&contexts->kernels, pid);
    struct process_role role = { .is_standby = standby,
                                 .was_started_by_exec = standby && !standby->is_fork };
    const struct context *context;
    TAILQ_FOREACH (context, &contexts->all, link) {
        if (context->kernel.pid == pid) {
            role.is_kernel = true;
            role.is_idle_kernel = !context->running;
            role.was_started_by_exec = !context->kernel.is_fork;
        } else if (is_adapted_kernel(context, pid)) {
            role.is_idle_kernel = !context->running;
        }
    }
    return role;
}

void contexts_report_memory_kill(const struct contexts *contexts, pid_t victim)
{
    pid_t session = victim == MEMORY_VICTIM_UNKNOWN ? victim : getsid(victim);
    struct context *context;
    TAILQ_FOREACH (context, &contexts->all, link) {
        if (context->kernel.pid == victim || context->kernel.pid == session) {
            context_report_memory_kill(context, context->kernel.pid == victim ||
                                                    is_adapted_kernel(context, victim));
            return;
        }
    }
    /* It was nobody's that we can tell, so it may have been any running cell's. */
    bool any_running = contexts_are_running(contexts);
    TAILQ_FOREACH (context, &contexts->all, link)
        if (context->running || !any_running)
            context_report_memory_kill(context, false);
}
