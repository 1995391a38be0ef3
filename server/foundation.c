#include "server/foundation.h"

#include "server/base/installed.h"
#include "server/base/small_file.h"
#include "server/sandboxes/host_memory.h"

#include <stdio.h>

#define PROGRAM_MAX_BYTES (64 * MIB)

_Static_assert(sizeof(struct foundation) <= FOUNDATION_MAX_BYTES, "the supervisor must hold it");

static const char *const fixed_setting_names[FIXED_SETTING_COUNT] = {
    "--state-dir", "--listen", "whether TLS is used", "--user",    "--uid-range",
    "--mode",      "--node",   "--allow-weak-limits", "--runtime", "--domain",
};

static int digest_settings(const struct options *options,
                           char out[FIXED_SETTING_COUNT][SECRET_HASH_BYTES], struct error *err)
{
    const struct host_options *host = &options->host;
    char runtime[PATH_MAX], uid_range[32], mode[16], domain[HOST_NAME_BYTES];
    struct state_dir state;
    if (state_dir_locate(&state, host->state_dir, err) < 0 ||
        installed_find_runtime(host->runtime_dir, runtime, err) < 0)
        return error_result(err);
    snprintf(uid_range, sizeof uid_range, "%u:%u", host->uid_range.first, host->uid_range.count);
    snprintf(mode, sizeof mode, "%d", host->mode);
    snprintf(domain, sizeof domain, "%s:%u", options->registry.domain.name,
             options->registry.domain.port);
    const char *const values[FIXED_SETTING_COUNT] = {
        state.path,
        options->listen.address,
        options->listen.tls_key ? "on" : "off",
        host->user ?: "",
        uid_range,
        mode,
        options->registry.node,
        host->allow_weak_limits ? "on" : "off",
        runtime,
        domain,
    };
    for (size_t i = 0; i < FIXED_SETTING_COUNT; i++)
        secret_hash(values[i], out[i]);
    return 0;
}

/* One that cannot be read counts as empty. */
static void digest_programs(char out[SECRET_HASH_BYTES])
{
    static const char *const names[] = { "hutch-keeper", SUPERVISOR_PROGRAM };
    char both[ARRAY_SIZE(names) * SECRET_HASH_BYTES];
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        char path[PATH_MAX];
        struct error ignored;
        AUTO(small_file_done) struct small_file file = { 0 };
        bool is_read = installed_find(names[i], path, &ignored) == 0 &&
                       small_file_load(&file, path, PROGRAM_MAX_BYTES, &ignored) == 0;
        secret_hash_bytes(file.bytes, is_read ? file.size : 0, both + i * SECRET_HASH_BYTES);
    }
    secret_hash_bytes(both, sizeof both, out);
}

int foundation_lay(const struct options *options, const struct host *host,
                   const struct listener *listener, char **argv, struct supervision *supervision,
                   struct error *err)
{
    struct foundation foundation = { .size = sizeof foundation,
                                     .claims = host_get_claims(host),
                                     .listener = *listener };
    if (digest_settings(options, foundation.fixed_settings, err) < 0)
        return error_result(err);
    digest_programs(foundation.lasting_programs);
    foundation.mb_available_at_start = host_memory_available_bytes(&host->cgroups) / MIB;

    int fds[1 + HOST_CLAIM_FDS_MAX] = { listener->fd };
    struct supervisor_request request = {
        .argv = argv,
        .fds = fds,
        .fd_count = 1 + host_list_claim_fds(&foundation.claims, fds + 1),
        .setup = { .keeper_fd = host->keeper.fd,
                   .state_fd = host->state.fd,
                   .log_format = options->log_format,
                   .log_level = options->log_level },
    };
    memcpy(request.setup.foundation, &foundation, sizeof foundation);
    return supervision_begin(supervision, &request, err);
}

int foundation_check(const struct foundation *foundation, const struct options *options,
                     struct error *err)
{
    char wanted[FIXED_SETTING_COUNT][SECRET_HASH_BYTES];
    if (foundation->size != sizeof *foundation)
        return error_set(err, EPROTO,
                         "it cannot read what the first server claimed. Stop the server and start "
                         "it again");
    if (digest_settings(options, wanted, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < FIXED_SETTING_COUNT; i++)
        if (!streq(wanted[i], foundation->fixed_settings[i]))
            return error_set(err, EINVAL, "a change of %s needs a stop and start",
                             fixed_setting_names[i]);
    return 0;
}

bool foundation_has_old_programs(const struct foundation *foundation)
{
    char installed[SECRET_HASH_BYTES];
    digest_programs(installed);
    return !streq(installed, foundation->lasting_programs);
}
