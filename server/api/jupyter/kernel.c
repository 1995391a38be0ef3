#include "server/api/jupyter/kernel.h"

#include "common/json.h"
#include "common/text.h"

/* jupyter_server routes only ids of five parts, so four dashes divide the sandbox's digits. */
#define DASH_COUNT 4
#define PART_LENGTH (SANDBOX_ID_DIGITS / (DASH_COUNT + 1))
#define KERNEL_ID_BYTES (SANDBOX_ID_BYTES + DASH_COUNT)

const char *kernel_name(const struct sandbox *sandbox)
{
    const char *name = json_plain_text(json_get(sandbox->record.metadata, KERNEL_METADATA_KEY));
    char language[SPEC_LANGUAGE_BYTES];
    return name && spec_read_language(name, language) ? name : NULL;
}

void kernel_read_language(const struct sandbox *sandbox, char language[SPEC_LANGUAGE_BYTES])
{
    spec_read_language(kernel_name(sandbox), language);
}

int kernel_find(const struct registry *registry, const struct key *key, const char *id,
                size_t id_length, struct sandbox **out, struct error *err)
{
    char plain[SANDBOX_ID_BYTES + 1] =
        ""; /* one more, so that a longer id is not cut to a real one */
    for (size_t i = 0, length = 0; i < id_length && length < SANDBOX_ID_BYTES; i++)
        if (id[i] != '-')
            plain[length++] = id[i];
    struct sandbox *sandbox = sandbox_find(registry, plain);
    if (!sandbox || !streq(sandbox->record.owner, key->hash) || !kernel_name(sandbox)) {
        error_format(err, ENOENT, "Kernel does not exist: %.*s", (int)MIN(id_length, 100), id);
        return registry_explain_absence(registry, plain, err);
    }
    *out = sandbox;
    return 0;
}

static const char *format_id(const char *plain, char id[KERNEL_ID_BYTES])
{
    char *end = id;
    for (size_t left = strlen(plain); left > 0; left--) {
        if (left % PART_LENGTH == 0 && left / PART_LENGTH <= DASH_COUNT)
            *end++ = '-';
        *end++ = *plain++;
    }
    *end = '\0';
    return id;
}

/* An earlier server's is known only from how far it moved the deadline. */
static double find_last_activity(const struct sandbox *sandbox)
{
    const struct sandbox_record *record = &sandbox->record;
    double extended_at = MIN(record->ends_at - record->lifecycle.timeout_seconds, ev_time());
    return sandbox->kernel_used_at ?: MAX(record->started_at, extended_at);
}

json_t *kernel_describe(const struct sandbox *sandbox, struct kernel_use use)
{
    char id[KERNEL_ID_BYTES], time[TIMESTAMP_BYTES];
    return json_pack(
        "{ss ss ss ss sI}", "id", format_id(sandbox->record.id, id), "name", kernel_name(sandbox),
        "last_activity", format_timestamp(find_last_activity(sandbox), time), "execution_state",
        use.is_busy ? "busy" : "idle", "connections", (json_int_t)use.connection_count);
}

void kernel_note_activity(struct sandbox *sandbox)
{
    sandbox->kernel_used_at = ev_now(sandbox->registry->supply.loop);
    sandbox_keep_alive(sandbox);
}
