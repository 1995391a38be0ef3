#include "server/host/env_file.h"

#include "common/envs.h"
#include "common/text_file.h"
#include "server/base/small_file.h"

#include <stdio.h>

#define FILE_MAX_BYTES (16 * KIB)

/*
 * The SDKs expect HTTP/2, where streams share a connection. Here each takes its own, so their
 * limits (the first is Python's, the rest JavaScript's) are lifted and the server's decide.
 */
#define CONNECTION_SETTINGS                                                                        \
    "export E2B_HTTP_VERSION=1.1\n"                                                                \
    "export E2B_MAX_CONNECTIONS=65535\n"                                                           \
    "export E2B_API_CONNECTIONS=65535\n"                                                           \
    "export E2B_API_INFLIGHT_REQUESTS=0\n"                                                         \
    "export E2B_ENVD_RPC_CONNECTIONS=65535\n"                                                      \
    "export E2B_ENVD_RPC_INFLIGHT_REQUESTS=0\n"

/*
 * Adds the host (%s) to a list, which starts as a copy of the other one if it is empty. The work
 * is left to /bin/sh so that fish can source it too, and "true &&" makes a reader of dotenv files
 * skip the line instead of taking it for a value.
 */
#define BYPASS_PROXY(name, other, is_enough)                                                       \
    "true && export " name "=\"$(export no_proxy NO_PROXY; /bin/sh -c 'list=${" name ":-$" other   \
    "}; case ,$list, in " is_enough ") echo \"$list\";; *) echo \"${list:+$list,}$0\";; esac' "    \
    "%s)\"\n"

/*
 * curl and Python read no_proxy first, and know "*" only when it stands alone. The Python SDK reads
 * NO_PROXY first, and does not apply "*" to an address.
 */
#define LOWER_CASE_BYPASS BYPASS_PROXY("no_proxy", "NO_PROXY", "*,$0,*|\",*,\"")
#define UPPER_CASE_BYPASS BYPASS_PROXY("NO_PROXY", "no_proxy", "*,$0,*")
#define PROXY_SETTINGS                                                                             \
    "# A proxy would see the key, so go around it.\n" LOWER_CASE_BYPASS UPPER_CASE_BYPASS

static bool recall_key(const struct state_dir *state, const struct keys *keys,
                       char secret[KEY_SECRET_BYTES])
{
    AUTO_CLOSE int fd = openat(state->fd, STATE_STOPPED_ENV_FILE, SMALL_FILE_OPEN_FLAGS);
    AUTO(small_file_done) struct small_file file = { 0 };
    struct error ignored;
    return fd >= 0 && small_file_read(&file, fd, FILE_MAX_BYTES, &ignored) == 0 &&
           text_file_tidy(file.bytes, file.size, &ignored) == 0 &&
           envs_find_export(file.bytes, "E2B_API_KEY", secret, KEY_SECRET_BYTES) &&
           keys_find(keys, secret);
}

static int make_key(struct keys *keys, char secret[KEY_SECRET_BYTES], struct error *err)
{
    char name[KEY_NAME_BYTES] = "default";
    for (unsigned number = 2; keys_find_name(keys, name); number++)
        snprintf(name, sizeof name, "default-%u", number);
    return keys_add(keys, name, (struct key){ 0 }, secret, err);
}

int env_file_prepare(const struct state_dir *state, struct keys *keys, const char *url,
                     const char *host, const char *domain, struct error *err)
{
    char secret[KEY_SECRET_BYTES], text[FILE_MAX_BYTES];
    if (!recall_key(state, keys, secret) && make_key(keys, secret, err) < 0)
        return error_result(err);

    int size = snprintf(text, sizeof text,
                        "export E2B_API_URL=%s\n"
                        "export E2B_SANDBOX_URL=%s\n"
                        "export E2B_VOLUME_API_URL=%s\n"
                        "export E2B_API_KEY=%s\n"
                        "export E2B_DOMAIN=%s\n" CONNECTION_SETTINGS PROXY_SETTINGS,
                        url, url, url, secret, domain, host, host);
    int result = state_dir_replace_file(state->fd, STATE_STOPPED_ENV_FILE, text, (size_t)size, err);
    explicit_bzero(secret, sizeof secret);
    explicit_bzero(text, sizeof text);
    return result;
}
