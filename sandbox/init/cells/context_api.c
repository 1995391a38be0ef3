#include "sandbox/init/cells/context_api.h"

#include "common/json.h"
#include "sandbox/files/paths.h"
#include "sandbox/init/cells/languages.h"
#include "sandbox/init/core/rpc.h"
#include "sandbox/init/history/history_listing.h"

#define FORK_TIMEOUT_SECONDS 30.0

struct fork_job {
    char source_id[CONTEXT_ID_BYTES];
    struct contexts *contexts;
    struct job_stream *stream;
    struct context_visitor visitor;
    const struct kernel_kind *kind;
    char *cwd;
    struct ending notice; /* what the original has yet to be told holds for its copy too */
    struct standby *standby;
    ev_timer timeout;
};

static json_t *describe(const struct context *context)
{
    return json_pack("{ss ss ss}", "id", context->id, "language", context->kind->name, "cwd",
                     context->cwd);
}

static int create(struct contexts *contexts, struct job_stream *stream, const json_t *body,
                  struct error *err)
{
    const char *given = SANDBOX_HOME;
    const struct kernel_kind *kind = NULL;
    char cwd[PATH_MAX];
    struct stat status;
    if (contexts_read_kind(contexts, body, &kind, err) < 0 ||
        json_get_text(body, "cwd", &given, err) < 0 ||
        path_absolute(given, strlen(given), cwd, err) < 0)
        return error_result(err);
    if (stat(cwd, &status) < 0 || !S_ISDIR(status.st_mode) || access(cwd, X_OK) < 0)
        return error_set(err, EINVAL, "cwd: %.500s is not a folder that can be entered", cwd);

    struct context *context;
    if (contexts_add(contexts, NULL, kind, cwd, &context, err) < 0)
        return error_result(err);
    if (context_start(context, err) < 0) {
        contexts_remove(contexts, context);
        return error_result(err);
    }
    return rpc_reply_json(stream, describe(context), err);
}

static int list(struct contexts *contexts, struct job_stream *stream, struct error *err)
{
    AUTO_JSON json_t *all = json_array();
    const struct context *context;
    TAILQ_FOREACH (context, &contexts->all, link)
        if (json_array_append_new(all, describe(context)) < 0)
            return error_set(err, ENOMEM, "no memory for the reply");
    return rpc_reply_json(stream, take_pointer(&all), err);
}

static int list_languages(struct contexts *contexts, struct job_stream *stream, struct error *err)
{
    json_t *all = NULL;
    return languages_list(&contexts->kernels, &all, err) < 0 ? error_result(err)
                                                             : rpc_reply_json(stream, all, err);
}

static void fork_job_free(void *owner)
{
    struct fork_job *job = owner;
    ev_timer_stop(job->stream->init->loop, &job->timeout);
    context_cancel_visit(&job->visitor);
    standby_free(job->standby);
    free(job->cwd);
    free(job);
}

static int adopt_copy(struct fork_job *job, struct error *err)
{
    struct context *branch;
    if (job->standby && !standby_is_alive(job->standby))
        return error_set(err, EIO, "the copy of the interpreter died");
    if (contexts_add(job->contexts, NULL, job->kind, job->cwd, &branch, err) < 0)
        return error_result(err);
    branch->notice = job->notice;
    if (job->standby)
        context_resume_branch(branch, take_pointer(&job->standby));
    struct incident_report report = context_make_incident(branch, INCIDENT_CONTEXT_FORKED);
    snprintf(report.original, sizeof report.original, "%s", job->source_id);
    init_report(branch->init, &report);
    return rpc_reply_json(job->stream, describe(branch), err);
}

static void finish_fork(void *owner, const struct error *failure)
{
    struct fork_job *job = owner;
    struct error err = failure ? *failure : (struct error){ 0 };
    if (failure || adopt_copy(job, &err) < 0) {
        /* Part of it comes from the kernel, whose codes must not pass for ours. */
        err.code = err.code == ENOENT || err.code == EAGAIN ? err.code : EIO;
        job_stream_fail(job->stream, error_prefix(&err, "the context could not be forked"));
    }
    fork_job_free(job);
}

static void on_fork_timeout(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct error err;
    finish_fork(timer->data,
                error_format(&err, EAGAIN, "its interpreter is busy with a background task"));
}

static void on_fork_turn(void *owner, struct context *source)
{
    struct fork_job *job = owner;
    struct error err;
    const struct checkpoint_request wanted = { .purpose = CHECKPOINT_TO_BRANCH };
    if (source)
        job->notice = source->notice;
    if (!source)
        finish_fork(job, error_format(&err, ENOENT, "it was removed or restarted meanwhile"));
    else if (source->kernel.pid == 0)
        finish_fork(job, NULL); /* it has no state, so a fresh context is its copy */
    else if (standby_request(&source->kernel, source->last_cell, wanted, finish_fork, job,
                             &job->standby, &err) < 0)
        finish_fork(job, &err);
    else
        ev_timer_start(source->init->loop, &job->timeout);
}

static int start_fork(struct contexts *contexts, struct job_stream *stream, struct context *source,
                      struct error *err)
{
    static const struct job_stream_ops ops = { .on_close = fork_job_free };
    if (!source->kind->has_checkpoints)
        return error_set(err, EINVAL, "a %s context cannot be forked", source->kind->name);
    AUTO_FREE char *cwd = strdup(source->cwd);
    struct fork_job *job = cwd ? malloc(sizeof *job) : NULL;
    if (!job)
        return error_errno(err, "fork the context");
    *job = (struct fork_job){ .contexts = contexts,
                              .stream = stream,
                              .visitor = { .on_turn = on_fork_turn, .owner = job },
                              .kind = source->kind,
                              .cwd = take_pointer(&cwd) };
    memcpy(job->source_id, source->id, sizeof job->source_id);
    ev_timer_init(&job->timeout, on_fork_timeout, FORK_TIMEOUT_SECONDS, 0);
    job->timeout.data = job;
    job_stream_attach(stream, &ops, job);
    context_visit(source, &job->visitor);
    return 0;
}

static int act_on(struct contexts *contexts, struct job_stream *stream, struct context *context,
                  const char *action, struct error *err)
{
    if (streq(action, "fork"))
        return start_fork(contexts, stream, context, err);
    AUTO_JSON json_t *answer = describe(context);
    if (streq(action, "interrupt")) {
        json_object_set_new(answer, "interrupted", json_boolean(context->running));
        context_interrupt(context, STOP_INTERRUPT_ASKED);
    } else if (streq(action, "remove")) {
        contexts_remove(contexts, context);
    } else if (streq(action, "restart") && contexts_restart(contexts, context, err) < 0) {
        return error_result(err);
    }
    return rpc_reply_json(stream, take_pointer(&answer), err);
}

/* A context that was removed still has its history. */
static int send_notebook(struct contexts *contexts, struct job_stream *stream, const char *id,
                         struct error *err)
{
    const struct execution *first = executions_first_shown(&contexts->history, 0, id);
    struct context *context = NULL;
    if (!first && contexts_find(contexts, id, &context, err) < 0)
        return error_result(err);
    return history_send_notebook(&contexts->history, stream, id,
                                 first ? first->language : context->kind->name, err);
}

/* A request without an id is for its language's default context, which is made if need be. */
static int find_named(struct contexts *contexts, const json_t *request, const char *id,
                      struct context **out, struct error *err)
{
    const struct kernel_kind *kind;
    if (json_get(request, "id"))
        return contexts_find(contexts, id, out, err);
    return contexts_read_kind(contexts, request, &kind, err) < 0
               ? error_result(err)
               : contexts_find_default(contexts, kind, out, err);
}

int context_api_start(struct contexts *contexts, struct job_stream *stream,
                      const struct frame *frame, struct error *err)
{
    AUTO_JSON json_t *request = NULL;
    const char *action = "", *id = "";
    if (json_parse_object(frame->payload, frame->size, &request, err) < 0 ||
        json_get_text(request, "action", &action, err) < 0 ||
        json_get_text(request, "id", &id, err) < 0)
        return error_result(err);
    if (streq(action, "create"))
        return create(contexts, stream, request, err);
    if (streq(action, "list"))
        return list(contexts, stream, err);
    if (streq(action, "languages"))
        return list_languages(contexts, stream, err);
    if (streq(action, "notebook"))
        return send_notebook(contexts, stream, id, err);
    struct context *context;
    return find_named(contexts, request, id, &context, err) < 0
               ? error_result(err)
               : act_on(contexts, stream, context, action, err);
}
