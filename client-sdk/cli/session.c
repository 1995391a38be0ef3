#include "session.h"

#include "common/json.h"
#include "print.h"
#include "signals.h"

static int collect_envs(struct session *session, hutch_error *err)
{
    const char *const *given = session->invocation->values[OPTION_ENV];
    size_t count = 0;
    while (given && given[count])
        count++;
    if (!(session->envs = calloc(count + 1, sizeof *session->envs)))
        return fail_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        bool has_value = strchr(given[i], '=');
        const char *value = has_value ? "" : getenv(given[i]);
        char *pair;
        if (!value)
            return fail(err, EUSAGE, "--env %s has no value, and no such variable is set",
                        given[i]);
        if (asprintf(&pair, "%s%s%s", given[i], has_value ? "" : "=", value) < 0)
            return fail_no_memory(err);
        session->envs[i] = pair;
    }
    return 0;
}

static int describe_extras(const struct invocation *invocation, char **out, hutch_error *err)
{
    AUTO_JSON json_t *mounts = json_array();
    for (const char *const *mount = invocation->values[OPTION_VOLUME]; mount && *mount; mount++) {
        const char *colon = strchr(*mount, ':');
        if (!colon || colon == *mount || colon[1] != '/')
            return fail(err, EUSAGE,
                        "--volume needs a name and an absolute path, as in data:/data, not \"%s\"",
                        *mount);
        if (json_array_append_new(mounts, json_pack("{ss% ss}", "name", *mount,
                                                    (size_t)(colon - *mount), "path", colon + 1)) <
            0)
            return fail(err, EUSAGE, "--volume is not valid UTF-8");
    }
    AUTO_JSON json_t *extras = json_pack(
        "{sO* so*}", "volumeMounts", json_array_size(mounts) > 0 ? mounts : NULL,
        "allow_internet_access", option_value(invocation, OPTION_NO_NETWORK) ? json_false() : NULL);
    return (*out = json_dumps(extras, JSON_COMPACT)) ? 0 : fail_no_memory(err);
}

/* Not to be cancelled: that would leave a sandbox whose id nobody knows. */
static int create(struct session *session, uint64_t seconds, hutch_error *err)
{
    const struct invocation *invocation = session->invocation;
    AUTO_FREE char *extras = NULL;
    int result = describe_extras(invocation, &extras, err);
    const hutch_sandbox_options options = {
        .size = sizeof options,
        .template_name = option_value(invocation, OPTION_TEMPLATE),
        .timeout_seconds = seconds,
        .envs = (const char *const *)session->envs,
        .metadata = invocation->values[OPTION_METADATA],
        .extra_json = extras,
    };
    return result ?: hutch_sandbox_create(invocation->client, &options, &session->sandbox, err);
}

int session_create_kept(struct session *session, const struct invocation *invocation,
                        hutch_error *err)
{
    uint64_t asked = invocation->numbers[OPTION_LIFETIME],
             seconds = asked ?: DEFAULT_LIFETIME_SECONDS;
    session->invocation = invocation;
    signals_catch();
    int result = collect_envs(session, err) ?: create(session, seconds, err);
    /* The server may allow less than our default. */
    if (result == -EINVAL && !asked)
        result = create(session, seconds = 0, err);
    if (result < 0)
        return result;
    session->kept_seconds = seconds;
    session->is_temporary = signals_pending();
    return session->is_temporary ? fail(err, ECANCELED, "interrupted") : 0;
}

static int attach(struct session *session, const char *id, hutch_error *err)
{
    static const enum option_id only_for_new[] = { OPTION_KEEP,     OPTION_TEMPLATE,
                                                   OPTION_LIFETIME, OPTION_METADATA,
                                                   OPTION_VOLUME,   OPTION_NO_NETWORK };
    for (size_t i = 0; i < ARRAY_SIZE(only_for_new); i++)
        if (option_value(session->invocation, only_for_new[i]))
            return fail(err, EUSAGE, "--%s is for a new sandbox, and cannot go with --sandbox",
                        option_specs[only_for_new[i]].name);
    return hutch_sandbox_connect(session->invocation->client, id, 0, &session->sandbox, err);
}

int session_choose_account(const struct invocation *invocation, hutch_sandbox **sandbox,
                           hutch_error *err)
{
    const char *account = option_value(invocation, OPTION_USER);
    hutch_sandbox *first = *sandbox;
    int result = account ? hutch_sandbox_as(first, account, sandbox, err) : 0;
    if (*sandbox != first)
        hutch_sandbox_free(first);
    return result;
}

static int start_renewing(struct session *session, hutch_error *err)
{
    return renewer_start(&session->renewer, session->invocation, hutch_sandbox_id(session->sandbox),
                         err);
}

static int keep(struct session *session, hutch_error *err)
{
    int result = session_create_kept(session, session->invocation, err);
    if (result < 0)
        return result;
    const char *id = hutch_sandbox_id(session->sandbox);
    /* A short lifetime starts only when we are done. */
    renewer_renew_once(session->invocation->client, id);
    if (option_value(session->invocation, OPTION_JSON))
        print_sandbox_event("kept", id);
    else
        print_note("keeping sandbox %s", id);
    return 0;
}

int session_attach(struct session *session, const struct invocation *invocation, const char *id,
                   hutch_error *err)
{
    session->invocation = invocation;
    signals_catch();
    return collect_envs(session, err) ?: attach(session, id, err) ?: start_renewing(session, err);
}

int session_open(struct session *session, const struct invocation *invocation, hutch_error *err)
{
    const char *id = option_value(invocation, OPTION_SANDBOX);
    if (id)
        return session_attach(session, invocation, id, err);
    session->invocation = invocation;
    signals_catch();
    int result;
    if (option_value(invocation, OPTION_KEEP) || option_value(invocation, OPTION_DETACH)) {
        result = keep(session, err);
    } else if (option_value(invocation, OPTION_LIFETIME)) {
        result = fail(err, EUSAGE, "--lifetime goes with --keep; --timeout limits the code");
    } else {
        session->is_temporary = true;
        result = collect_envs(session, err) ?: create(session, 0, err);
    }
    return result < 0 ? result : start_renewing(session, err);
}

int session_announce(struct session *session, const char *key, json_t *name, hutch_error *err)
{
    const char *id = hutch_sandbox_id(session->sandbox);
    AUTO_JSON json_t *owned = name;
    AUTO_JSON json_t *handle = json_is_string(name)
                                   ? json_sprintf("%s:%s", id, json_string_value(name))
                                   : json_sprintf("%s:%jd", id, (intmax_t)json_integer_value(name));
    if (!owned || !handle)
        return fail_no_memory(err);
    if (option_value(session->invocation, OPTION_JSON))
        print_json(json_pack("{ss ss sO sO}", "type", "detached", "sandboxID", id, key, owned,
                             "handle", handle));
    else
        puts(json_string_value(handle));
    return 0;
}

static void release_sandbox(const struct session *session, bool was_renewed)
{
    hutch_client *client = session->invocation->client;
    const char *id = hutch_sandbox_id(session->sandbox);
    hutch_error err;
    int result = 0;
    if (session->is_temporary)
        result = hutch_sandbox_kill(client, id, &err);
    else if (session->kept_seconds && was_renewed)
        result = hutch_sandbox_set_timeout(client, id, session->kept_seconds, &err);
    if (result < 0 && result != -ENOENT)
        print_note("sandbox %s keeps its present deadline: %s", id, err.message);
}

void session_close(struct session *session)
{
    bool was_renewed = session->renewer.pid != 0;
    renewer_stop(&session->renewer);
    if (session->sandbox)
        release_sandbox(session, was_renewed);
    hutch_sandbox_free(session->sandbox);
    for (char **pair = session->envs; pair && *pair; pair++)
        free(*pair);
    free(session->envs);
    *session = (struct session){ 0 };
}
