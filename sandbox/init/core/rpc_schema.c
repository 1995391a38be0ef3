#include "sandbox/init/core/rpc_schema.h"

#include "common/json.h"

#include <ctype.h>
#include <signal.h>

/* clang-format off */
static const struct rpc_enum_value signals[] = {
    { "SIGNAL_UNSPECIFIED", 0 }, { "SIGNAL_SIGKILL", SIGKILL }, { "SIGNAL_SIGTERM", SIGTERM }, { 0 },
};

#define MESSAGE(...) { __VA_ARGS__, { 0 } }
#define PLAIN(field) { .name = (field) }

static const struct rpc_field config[] = MESSAGE(PLAIN("cmd"), PLAIN("args"), PLAIN("envs"), PLAIN("cwd"));
static const struct rpc_field size[] = MESSAGE({ "cols", .is_number = true }, { "rows", .is_number = true });
static const struct rpc_field terminal[] = MESSAGE({ "size", .message = size });
static const struct rpc_field selector[] = MESSAGE(
    { "pid", .is_number = true, .is_choice = true },
    { "tag", .is_choice = true });
static const struct rpc_field input[] = MESSAGE({ "stdin", .is_choice = true }, { "pty", .is_choice = true });
static const struct rpc_field offsets[] = MESSAGE(PLAIN("stdout"), PLAIN("stderr"), PLAIN("pty"), PLAIN("last"));
static const struct rpc_field data_event[] = MESSAGE({ "input", .message = input });

const struct rpc_field rpc_empty_request[] = { { 0 } };
const struct rpc_field rpc_start_request[] = MESSAGE(
    { "process", .message = config }, { "pty", .message = terminal }, PLAIN("tag"), PLAIN("stdin"));
const struct rpc_field rpc_command_request[] = MESSAGE({ "process", .message = selector });
const struct rpc_field rpc_connect_request[] = MESSAGE(
    { "process", .message = selector }, { "from", .message = offsets });
const struct rpc_field rpc_input_request[] = MESSAGE(
    { "process", .message = selector }, { "input", .message = input });
const struct rpc_field rpc_input_event[] = MESSAGE(
    { "start",     .message = rpc_command_request, .is_choice = true },
    { "data",      .message = data_event,          .is_choice = true },
    { "keepalive", .message = rpc_empty_request,   .is_choice = true });
const struct rpc_field rpc_signal_request[] = MESSAGE(
    { "process", .message = selector }, { "signal", .values = signals });
const struct rpc_field rpc_update_request[] = MESSAGE(
    { "process", .message = selector }, { "pty", .message = terminal });

const struct rpc_field rpc_path_request[] = MESSAGE(PLAIN("path"));
const struct rpc_field rpc_move_request[] = MESSAGE(PLAIN("source"), PLAIN("destination"));
const struct rpc_field rpc_listing_request[] = MESSAGE(PLAIN("path"), { "depth", .is_number = true });
const struct rpc_field rpc_watch_request[] = MESSAGE(
    PLAIN("path"), PLAIN("recursive"),
    { "includeEntry",       .name_in_schema = "include_entry" },
    { "allowNetworkMounts", .name_in_schema = "allow_network_mounts" });
const struct rpc_field rpc_watcher_request[] = MESSAGE({ "watcherId", .name_in_schema = "watcher_id" });
/* clang-format on */

static int no_memory(struct error *err)
{
    return error_set(err, ENOMEM, "no memory for the call");
}

/* A number may be quoted, and may have a fraction or an exponent either way. */
static json_t *unquote(json_t *given)
{
    const char *text = json_plain_text(given);
    if (!text || !(isdigit((unsigned char)*text) || *text == '-') || strpbrk(text, " \t\r\n"))
        return json_incref(given);
    return json_loadb(text, strlen(text), JSON_DECODE_ANY, NULL) ?: json_incref(given);
}

static int read_number(const struct rpc_field *field, json_t *given, json_t **out,
                       struct error *err)
{
    const char *text = json_plain_text(given);
    for (const struct rpc_enum_value *value = field->values; text && value && value->name; value++)
        if (streq(text, value->name))
            return (*out = json_integer(value->number)) ? 0 : no_memory(err);

    AUTO_JSON json_t *plain = unquote(given);
    uint32_t number;
    if (field->values && json_is_string(plain))
        return error_set(err, EINVAL, "there is no %s '%.100s'", field->name, text ?: "");
    if (json_read_unsigned(plain, field->name, &number, err) < 0)
        return error_result(err);
    return (*out = json_integer(number)) ? 0 : no_memory(err);
}

/* Gives NULL if it is absent. chosen is the field of the oneof that was found earlier, if any. */
static int find_value(const struct rpc_field *field, const json_t *given, const char **chosen,
                      json_t **out, struct error *err)
{
    json_t *usual = json_get(given, field->name);
    json_t *other = field->name_in_schema ? json_get(given, field->name_in_schema) : NULL;
    *out = usual ?: other;
    if (!*out)
        return 0;
    if (usual && other)
        return error_set(err, EINVAL, "give %s or %s, not both", field->name,
                         field->name_in_schema);
    if (field->is_choice && *chosen)
        return error_set(err, EINVAL, "give %s or %s, not both", *chosen, field->name);
    if (field->is_choice)
        *chosen = field->name;
    return field->message && !json_is_object(*out)
               ? error_set(err, EINVAL, "%s must be an object", field->name)
               : 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): it goes only as deep as the tables above. */
static int read_message(const struct rpc_field *message, const json_t *given, json_t **out,
                        struct error *err)
{
    AUTO_JSON json_t *plain = json_object();
    const char *chosen = NULL;
    for (const struct rpc_field *field = message; field->name; field++) {
        json_t *value = NULL, *read = NULL;
        if (find_value(field, given, &chosen, &value, err) < 0)
            return error_result(err);
        if (!value)
            continue;
        if (field->message && read_message(field->message, value, &read, err) < 0)
            return error_result(err);
        if ((field->is_number || field->values) && read_number(field, value, &read, err) < 0)
            return error_result(err);
        if (json_object_set_new(plain, field->name, read ?: json_incref(value)) < 0)
            return no_memory(err);
    }
    *out = take_pointer(&plain);
    return *out ? 0 : no_memory(err);
}

int rpc_schema_parse(const struct rpc_field *message, const struct buffer *text, json_t **out,
                     struct error *err)
{
    AUTO_JSON json_t *given = NULL;
    if (json_parse_object(buffer_data(text), buffer_size(text), &given, err) < 0)
        return error_result(err);
    return read_message(message, given, out, err);
}
