#include "sandbox/init/jupyter/outbox.h"

#include "common/json.h"

#define LAG_MAX_BYTES (EVENT_MAX_BYTES + 8 * MIB)
#define UNCLAIMED_MAX_BYTES (4 * MIB)

struct letter {
    uint64_t recipient_id;
    uint64_t position; /* the outbox's total_bytes before it */
    size_t size;
    STAILQ_ENTRY(letter) link;
    char text[];
};

void outbox_init(struct outbox *outbox)
{
    *outbox = (struct outbox){ 0 };
    jupyter_make_id(outbox->session);
    STAILQ_INIT(&outbox->letters);
}

/* A client that has missed a message must not take the rest for the whole. */
static void cut_off(struct recipient *recipient, int code)
{
    recipient->is_failing = true;
    recipient->next = NULL;
    channel_fail(recipient->stream->channel, code);
}

static void send_state(const struct outbox *outbox, struct recipient *recipient)
{
    const char *state = outbox->is_busy ? "busy" : "idle";
    channel_send(recipient->stream->channel, MESSAGE_PROGRESS, state, strlen(state));
    recipient->knows_busy = outbox->is_busy;
}

static void send_piece(struct recipient *recipient)
{
    struct channel *channel = recipient->stream->channel;
    const struct letter *letter = recipient->next;
    if (letter->recipient_id == OUTBOX_EVERYONE || letter->recipient_id == recipient->id) {
        size_t size = MIN(letter->size - recipient->sent_bytes, DATA_FRAME_MAX_BYTES);
        channel_send_data(channel, letter->text + recipient->sent_bytes, size);
        if ((recipient->sent_bytes += size) < letter->size)
            return;
        channel_send(channel, MESSAGE_END, NULL, 0);
    }
    recipient->next = STAILQ_NEXT(letter, link);
    recipient->sent_bytes = 0;
}

static void send_due(const struct outbox *outbox, struct recipient *recipient)
{
    while (!recipient->is_failing && !channel_is_congested(recipient->stream->channel)) {
        if (recipient->sent_bytes == 0 && recipient->knows_busy != outbox->is_busy)
            send_state(outbox, recipient);
        if (!recipient->next)
            return;
        send_piece(recipient);
    }
}

void outbox_pump(struct outbox *outbox)
{
    uint64_t needed_from = outbox->total_bytes;
    if (LIST_EMPTY(&outbox->recipients))
        needed_from -= MIN(needed_from, UNCLAIMED_MAX_BYTES);
    struct recipient *recipient;
    LIST_FOREACH (recipient, &outbox->watches, link)
        send_due(outbox, recipient);
    LIST_FOREACH (recipient, &outbox->recipients, link) {
        send_due(outbox, recipient);
        const struct letter *next = recipient->next;
        if (next && outbox->total_bytes - next->position - next->size > LAG_MAX_BYTES)
            cut_off(recipient, ENOBUFS);
        else if (next)
            needed_from = MIN(needed_from, next->position);
    }
    for (struct letter *first;
         (first = STAILQ_FIRST(&outbox->letters)) && first->position < needed_from; free(first))
        STAILQ_REMOVE_HEAD(&outbox->letters, link);
}

void outbox_join(struct outbox *outbox, struct recipient *recipient, struct job_stream *stream,
                 bool is_watch)
{
    *recipient = (struct recipient){ .stream = stream, .id = ++outbox->last_id };
    if (!is_watch && LIST_EMPTY(&outbox->recipients))
        recipient->next = STAILQ_FIRST(&outbox->letters);
    if (is_watch)
        LIST_INSERT_HEAD(&outbox->watches, recipient, link);
    else
        LIST_INSERT_HEAD(&outbox->recipients, recipient, link);
    outbox->recipient_count++;
    send_state(outbox, recipient);
    outbox_pump(outbox);
}

void outbox_leave(struct outbox *outbox, struct recipient *recipient)
{
    LIST_REMOVE(recipient, link);
    outbox->recipient_count--;
    outbox_pump(outbox);
}

bool outbox_is_congested(const struct outbox *outbox)
{
    bool has_reader = false;
    const struct recipient *recipient;
    LIST_FOREACH (recipient, &outbox->recipients, link) {
        if (!recipient->is_failing && !recipient->next)
            return false;
        has_reader |= !recipient->is_failing;
    }
    return has_reader;
}

void outbox_set_busy(struct outbox *outbox, bool is_busy)
{
    if (outbox->is_busy == is_busy)
        return;
    outbox->is_busy = is_busy;
    outbox_pump(outbox);
}

static struct letter *write_letter(const struct jupyter_envelope *envelope,
                                   const struct buffer *content)
{
    AUTO_BUFFER struct buffer head = { 0 };
    if (!content || jupyter_message_begin(&head, envelope) < 0)
        return NULL;
    size_t size = buffer_size(&head) + buffer_size(content) + 1;
    struct letter *letter = malloc(sizeof *letter + size);
    if (!letter)
        return NULL;
    *letter = (struct letter){ .size = size };
    memcpy(letter->text, buffer_data(&head), buffer_size(&head));
    memcpy(letter->text + buffer_size(&head), buffer_data(content), buffer_size(content));
    letter->text[size - 1] = '}';
    return letter;
}

static void post(const struct asker *asker, uint64_t recipient_id, const char *channel,
                 const char *type, const struct buffer *content)
{
    struct outbox *outbox = asker->outbox;
    struct letter *letter = write_letter(
        &(struct jupyter_envelope){ outbox->session, channel, type, asker->header }, content);
    if (letter) {
        letter->recipient_id = recipient_id;
        letter->position = outbox->total_bytes;
        outbox->total_bytes += letter->size;
        STAILQ_INSERT_TAIL(&outbox->letters, letter, link);
    }
    struct recipient *recipient;
    LIST_FOREACH (recipient, &outbox->recipients, link) {
        if (!letter)
            cut_off(recipient, ENOMEM);
        else if (!recipient->next && !recipient->is_failing)
            recipient->next = letter;
    }
    outbox_pump(outbox);
}

void asker_publish_text(const struct asker *asker, const char *type, const struct buffer *content)
{
    post(asker, OUTBOX_EVERYONE, "iopub", type, content);
}

void asker_publish(const struct asker *asker, const char *type, json_t *content)
{
    AUTO_JSON json_t *owned = content;
    AUTO_BUFFER struct buffer text = { 0 };
    asker_publish_text(asker, type, json_append(&text, owned) < 0 ? NULL : &text);
}

void asker_reply(const struct asker *asker, const char *type, json_t *content)
{
    AUTO_JSON json_t *owned = content;
    AUTO_BUFFER struct buffer text = { 0 };
    /* A client that has reconnected still waits for it. */
    uint64_t recipient_id = OUTBOX_EVERYONE;
    const struct recipient *recipient;
    LIST_FOREACH (recipient, &asker->outbox->recipients, link)
        if (recipient->id == asker->recipient_id && !recipient->is_failing)
            recipient_id = recipient->id;
    post(asker, recipient_id, asker->channel, type, json_append(&text, owned) < 0 ? NULL : &text);
}

void asker_publish_status(const struct asker *asker, const char *state)
{
    asker_publish(asker, "status", json_pack("{ss}", "execution_state", state));
}
