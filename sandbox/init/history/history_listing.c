#include "sandbox/init/history/history_listing.h"

#include "common/json.h"
#include "sandbox/init/history/notebook.h"

/* A notebook's cell is written whole, and may be megabytes. */
#define NOTEBOOKS_AT_ONCE_MAX 4

struct listing {
    struct executions *history;
    struct job_stream *stream;
    char *context_id;               /* or NULL */
    uint64_t next_index, end_index; /* the executions themselves may be forgotten meanwhile */
    bool is_notebook, needs_comma;
};

static void listing_free(void *job)
{
    struct listing *listing = job;
    listing->history->notebook_count -= listing->is_notebook;
    free(listing->context_id);
    free(listing);
}

static int write_item(struct listing *listing, const struct execution *execution,
                      struct buffer *out)
{
    if (listing->needs_comma && buffer_append(out, ",", 1) < 0)
        return -ENOMEM;
    listing->needs_comma = true;
    if (listing->is_notebook)
        return notebook_add_cell(out, execution);
    AUTO_JSON json_t *record = execution_describe(execution);
    return json_append(out, record);
}

static void send_more(void *job)
{
    struct listing *listing = job;
    struct channel *channel = listing->stream->channel;
    const struct executions *history = listing->history;
    for (const struct execution *execution =
             executions_first_shown(history, listing->next_index, listing->context_id);
         execution && execution->index < listing->end_index;
         execution = executions_next_shown(history, execution, listing->context_id)) {
        if (channel_is_congested(channel))
            return;
        AUTO_BUFFER struct buffer text = { 0 };
        if (write_item(listing, execution, &text) < 0) {
            struct error err;
            job_stream_fail(listing->stream, error_format(&err, ENOMEM, "no memory for the reply"));
            listing_free(listing);
            return;
        }
        channel_send_data(channel, buffer_data(&text), buffer_size(&text));
        listing->next_index = execution->index + 1;
    }
    const char *ending = listing->is_notebook ? NOTEBOOK_END : "]";
    channel_send_data(channel, ending, strlen(ending));
    job_stream_finish(listing->stream);
    listing_free(listing);
}

static int start(struct listing plan, const char *context_id, const char *opening,
                 size_t opening_size, struct error *err)
{
    static const struct job_stream_ops ops = { .on_drain = send_more, .on_close = listing_free };
    AUTO_FREE char *own_id = context_id ? strdup(context_id) : NULL;
    struct listing *listing = own_id || !context_id ? malloc(sizeof *listing) : NULL;
    if (!listing)
        return error_errno(err, "list the cells");
    *listing = plan;
    listing->context_id = take_pointer(&own_id);
    listing->end_index = plan.history->next_index;
    plan.history->notebook_count += plan.is_notebook;
    uint64_t dropped_count = executions_count_dropped(plan.history);
    channel_send(plan.stream->channel, MESSAGE_ACCEPTED, &dropped_count,
                 plan.is_notebook ? 0 : sizeof dropped_count);
    channel_send_data(plan.stream->channel, opening, opening_size);
    job_stream_attach(plan.stream, &ops, listing);
    send_more(listing);
    return 0;
}

int history_send_records(struct executions *history, struct job_stream *stream,
                         const char *context_id, size_t limit, struct error *err)
{
    uint64_t first = limit > 0 ? executions_index_of_newest(history, limit, context_id) : 0;
    return start((struct listing){ .history = history, .stream = stream, .next_index = first },
                 context_id, "[", 1, err);
}

int history_send_notebook(struct executions *history, struct job_stream *stream,
                          const char *context_id, const char *language, struct error *err)
{
    if (history->notebook_count >= NOTEBOOKS_AT_ONCE_MAX)
        return error_set(err, EAGAIN, "the sandbox is at its limit of %d notebooks at once",
                         NOTEBOOKS_AT_ONCE_MAX);
    AUTO_BUFFER struct buffer opening = { 0 };
    int cell_count = notebook_begin(&opening, language, executions_count_dropped(history));
    if (cell_count < 0)
        return error_set(err, ENOMEM, "no memory for the notebook");
    const struct listing plan = {
        .history = history, .stream = stream, .is_notebook = true, .needs_comma = cell_count > 0
    };
    return start(plan, context_id, buffer_data(&opening), buffer_size(&opening), err);
}
