#include "sandbox/init/jupyter/replies.h"

#include "common/json.h"
#include "common/text.h"
#include "sandbox/init/jupyter/message.h"

#define HISTORY_REPLY_MAX_BYTES MIB

json_t *replies_kernel_info(const char *language, json_t *answer)
{
    /* clang-format off */
    json_t *info = json_pack("{ss ss ss s[] s{ss ss ss ss}}",
        "implementation", "hutch",
        "implementation_version", HUTCH_VERSION,
        "banner", "",
        "help_links",
        "language_info",
            "name", language,
            "version", "",
            "mimetype", "text/plain",
            "file_extension", ".txt");
    /* clang-format on */
    if (answer)
        info = json_merge(info, json_incref(answer));
    /* What the kernel could do by itself does not count, as init carries the messages. */
    return json_merge(info,
                      json_pack("{ss ss sb s[]}", "status", "ok", "protocol_version",
                                JUPYTER_PROTOCOL_VERSION, "debugger", false, "supported_features"));
}

static json_t *describe_input(const struct execution *execution, bool has_output)
{
    json_t *code = json_stringn(tape_data(&execution->code) ?: "", tape_size(&execution->code));
    return json_pack("[i I o]", 0, (json_int_t)execution->execution_count,
                     has_output ? json_pack("[on]", code) : code);
}

json_t *replies_history(const struct executions *history, const char *context_id,
                        const json_t *request)
{
    uint32_t count = HISTORY_MAX;
    struct error err;
    if (!streq(json_plain_text(json_get(request, "hist_access_type")) ?: "tail", "tail"))
        return jupyter_make_failure("NotImplementedError", "hist_access_type must be \"tail\"");
    if (json_get_unsigned(request, "n", &count, &err) < 0)
        return jupyter_make_failure("ValueError", err.message);
    AUTO_JSON json_t *inputs = json_array();
    size_t bytes = 0;
    const struct execution *execution;
    TAILQ_FOREACH_REVERSE (execution, &history->all, execution_list, link) {
        if (!executions_shows(history, execution, context_id) || execution->execution_count < 0)
            continue;
        if (json_array_size(inputs) == count ||
            (bytes += tape_size(&execution->code)) > HISTORY_REPLY_MAX_BYTES)
            break;
        if (json_array_insert_new(
                inputs, 0, describe_input(execution, json_is_true(json_get(request, "output")))) <
            0)
            return NULL;
    }
    return json_pack("{ss sO}", "status", "ok", "history", inputs);
}

int replies_read_question(const json_t *content, json_t **out, struct error *err)
{
    json_t *code = json_get(content, "code");
    if (!json_is_string(code) || json_string_length(code) > INQUIRY_CODE_MAX_BYTES)
        return error_set(err, EINVAL, "code must be a string of at most %zu bytes",
                         INQUIRY_CODE_MAX_BYTES);
    uint32_t length = 0;
    for (size_t i = 0; i < json_string_length(code); i++)
        length += !utf8_is_continuation(json_string_value(code)[i]);
    uint32_t cursor = length, detail = 0;
    if (json_get_unsigned(content, "cursor_pos", &cursor, err) < 0 ||
        json_get_unsigned(content, "detail_level", &detail, err) < 0)
        return error_result(err);
    *out = json_pack("{sO si si}", "code", code, "cursor_pos", (int)MIN(cursor, length),
                     "detail_level", detail > 0);
    return *out ? 0 : error_set(err, ENOMEM, "no memory for the request");
}

json_t *replies_no_answer(const char *inquiry_type, const json_t *question)
{
    json_t *cursor = json_get(question, "cursor_pos");
    if (streq(inquiry_type, "complete"))
        return json_pack("{ss s[] sO sO s{}}", "status", "ok", "matches", "cursor_start", cursor,
                         "cursor_end", cursor, "metadata");
    if (streq(inquiry_type, "inspect"))
        return json_pack("{ss sb s{} s{}}", "status", "ok", "found", false, "data", "metadata");
    return json_pack("{ss}", "status", "unknown");
}
