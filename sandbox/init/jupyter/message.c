#include "sandbox/init/jupyter/message.h"

#include "common/json.h"
#include "common/text.h"

#include <ev.h>
#include <stdio.h>

int jupyter_message_read(const char *data, size_t size, struct jupyter_message *out,
                         struct error *err)
{
    *out = (struct jupyter_message){ .channel = "shell" };
    if (json_parse_object(data, size, &out->root, err) < 0 ||
        json_get_text(out->root, "channel", &out->channel, err) < 0)
        return error_result(err);
    out->header = json_get(out->root, "header");
    if (!(out->type = json_plain_text(json_get(out->header, "msg_type"))))
        return error_set(err, EINVAL, "a message needs a header with a msg_type");
    size_t header_size = json_dumpb(out->header, NULL, 0, JSON_COMPACT | JSON_ENSURE_ASCII);
    if (header_size == 0 || header_size > JUPYTER_HEADER_MAX_BYTES)
        return error_set(err, EMSGSIZE, "a message's header is too long");
    /* A request then fails for the field that it lacks, and its sender hears of that. */
    if (!json_is_object(json_get(out->root, "content")) &&
        json_object_set_new(out->root, "content", json_object()) < 0)
        return error_set(err, ENOMEM, "no memory for a message");
    out->content = json_get(out->root, "content");
    return 0;
}

void jupyter_message_done(struct jupyter_message *message)
{
    json_decref(message->root);
    *message = (struct jupyter_message){ 0 };
}

void jupyter_make_id(char id[JUPYTER_ID_BYTES])
{
    uint64_t bits[2];
    arc4random_buf(bits, sizeof bits);
    snprintf(id, JUPYTER_ID_BYTES, "%016jx%016jx", (uintmax_t)bits[0], (uintmax_t)bits[1]);
}

int jupyter_message_begin(struct buffer *out, const struct jupyter_envelope *envelope)
{
    char id[JUPYTER_ID_BYTES], date[TIMESTAMP_BYTES];
    jupyter_make_id(id);
    /* clang-format off */
    AUTO_JSON json_t *message = json_pack("{s{ss ss ss ss ss ss} ss ss ss so s{} s[] sn}",
        "header",
            "msg_id", id,
            "msg_type", envelope->type,
            "username", "hutch",
            "session", envelope->session,
            "date", format_timestamp(ev_time(), date),
            "version", JUPYTER_PROTOCOL_VERSION,
        "msg_id", id,
        "msg_type", envelope->type,
        "channel", envelope->channel,
        "parent_header", envelope->parent ? json_incref(envelope->parent) : json_object(),
        "metadata",
        "buffers",
        "content");
    /* clang-format on */
    if (json_append(out, message) < 0)
        return -ENOMEM;
    out->end -= strlen("null}");
    return 0;
}

json_t *jupyter_make_failure(const char *name, const char *value)
{
    AUTO_JSON json_t *text = json_from_text(value);
    return json_pack("{ss ss sO s[o]}", "status", "error", "ename", name, "evalue", text,
                     "traceback", json_sprintf("%s: %s", name, json_string_value(text) ?: ""));
}
