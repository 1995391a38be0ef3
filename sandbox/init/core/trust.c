#include "sandbox/init/core/trust.h"

#include "common/io.h"
#include "common/json.h"
#include "sandbox/files/layout.h"
#include "sandbox/files/lookup.h"

#include <fcntl.h>
#include <stdio.h>

#define AUTHORITY_FILE "authority.pem"
#define BUNDLE_FILE "bundle.pem"
#define WGET_FILE "wgetrc"
#define APT_FILE "apt.conf"
#define DRAFT_FILE ".draft"
#define BUNDLE SANDBOX_TRUST_DIR "/" BUNDLE_FILE
/* The folder holds a mebibyte, and a bundle is there twice while it is replaced. */
#define SYSTEM_BUNDLE_MAX_BYTES (480 * KIB)

/* Where distributions keep theirs, and last our image's, for a pulled system that has none. */
static const char *const system_bundles[] = {
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
    (SANDBOX_OWN_SYSTEM_DIR "/etc/ssl/certs/ca-certificates.crt"),
};

static const struct {
    const char *name, *path;
} variables[] = {
    { "SSL_CERT_FILE", BUNDLE },
    { "REQUESTS_CA_BUNDLE", BUNDLE },
    { "CURL_CA_BUNDLE", BUNDLE },
    { "GIT_SSL_CAINFO", BUNDLE },
    { "PIP_CERT", BUNDLE },
    { "AWS_CA_BUNDLE", BUNDLE },
    { "HTTPLIB2_CA_CERTS", BUNDLE },
    { "CARGO_HTTP_CAINFO", BUNDLE },
    { "NODE_EXTRA_CA_CERTS", SANDBOX_TRUST_DIR "/" AUTHORITY_FILE },
    { "SYSTEM_WGETRC", SANDBOX_TRUST_DIR "/" WGET_FILE },
    { "APT_CONFIG", SANDBOX_TRUST_DIR "/" APT_FILE },
};

/* Appends nothing if it is not a regular file of a fitting size. */
static int read_system_bundle(const char *path, struct buffer *out, struct error *err)
{
    AUTO_LOOKUP struct lookup lookup = LOOKUP_EMPTY;
    struct stat status;
    if (lookup_status(path, LOOKUP_FOLLOW, &lookup, &status) < 0 || lookup.is_in_proc ||
        !S_ISREG(status.st_mode) || (size_t)status.st_size > SYSTEM_BUNDLE_MAX_BYTES)
        return 0;
    AUTO_CLOSE int fd = openat(lookup.folder_fd, lookup.name,
                               O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC);
    char *room = buffer_reserve(out, (size_t)status.st_size + 1);
    if (!room)
        return error_set(err, ENOMEM, "no memory for the sandbox's authorities");
    if (fd >= 0 && read_all(fd, room, (size_t)status.st_size) == 0)
        buffer_commit(out, (size_t)status.st_size);
    return 0;
}

/* A program may read it at any moment. */
static int replace_file(const struct trust *trust, const char *name, const char *text, size_t size,
                        struct error *err)
{
    AUTO_CLOSE int fd =
        openat(trust->folder_fd, DRAFT_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    if (fd < 0 || write_all(fd, text, size) < 0 ||
        renameat(trust->folder_fd, DRAFT_FILE, trust->folder_fd, name) < 0) {
        error_format_errno(err, "write " SANDBOX_TRUST_DIR "/%s", name);
        unlinkat(trust->folder_fd, DRAFT_FILE, 0);
        return error_result(err);
    }
    return 0;
}

int trust_refresh(struct trust *trust, struct error *err)
{
    const struct buffer *authority = &trust->authority;
    if (!trust->has_files && buffer_size(authority) == 0)
        return 0;
    AUTO_BUFFER struct buffer bundle = { 0 };
    for (size_t i = 0; i < ARRAY_SIZE(system_bundles) && buffer_size(&bundle) == 0; i++)
        if (read_system_bundle(system_bundles[i], &bundle, err) < 0)
            return error_result(err);
    if (buffer_append(&bundle, "\n", 1) < 0 ||
        buffer_append(&bundle, buffer_data(authority), buffer_size(authority)) < 0)
        return error_set(err, ENOMEM, "no memory for the sandbox's authorities");
    static const char wget_settings[] = "ca_certificate = " BUNDLE "\n";
    static const char apt_settings[] = "Acquire::https::CaInfo \"" BUNDLE "\";\n";
    if (replace_file(trust, WGET_FILE, wget_settings, strlen(wget_settings), err) < 0 ||
        replace_file(trust, APT_FILE, apt_settings, strlen(apt_settings), err) < 0 ||
        replace_file(trust, BUNDLE_FILE, buffer_data(&bundle), buffer_size(&bundle), err) < 0 ||
        replace_file(trust, AUTHORITY_FILE, buffer_data(authority), buffer_size(authority), err) <
            0)
        return error_result(err);
    trust->has_files = true;
    return 0;
}

int trust_set(struct trust *trust, const char *authority, size_t size, struct error *err)
{
    buffer_done(&trust->authority);
    if (buffer_append(&trust->authority, authority, size) < 0)
        return error_set(err, ENOMEM, "no memory for the sandbox's authority");
    return trust_refresh(trust, err);
}

/* Images often name their system's bundle, which ours includes. */
static bool is_ours_to_set(const json_t *own_value)
{
    const char *path = json_string_value(own_value);
    for (size_t i = 0; path && i < ARRAY_SIZE(system_bundles); i++)
        if (streq(path, system_bundles[i]))
            return true;
    return !path;
}

json_t *trust_make_envs(const struct trust *trust, const struct buffer *own_envs)
{
    AUTO_JSON json_t *envs = json_object();
    AUTO_JSON json_t *own = NULL;
    if (!trust->has_files)
        return take_pointer(&envs);
    if (json_parse_object(buffer_data(own_envs), buffer_size(own_envs), &own,
                          &(struct error){ 0 }) < 0)
        return NULL;
    for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
        if (is_ours_to_set(json_object_get(own, variables[i].name)) &&
            json_object_set_new(envs, variables[i].name, json_string(variables[i].path)) < 0)
            return NULL;
    return take_pointer(&envs);
}
