#include "server/templates/pull.h"

#include "common/json.h"
#include "server/config/image_sources.h"

#define PASSWORD_MAX_BYTES (16 * KIB)

struct login {
    const char *username, *password;
};

static int read_login(const json_t *credentials, struct login *out, struct error *err)
{
    const char *type = json_plain_text(json_get(credentials, "type")) ?: "";
    if (streq(type, "aws"))
        return error_set(err, EINVAL,
                         "AWS keys are not taken. Use from_image, with the username AWS and the "
                         "password that `aws ecr get-login-password` prints");
    if (streq(type, "gcp"))
        *out = (struct login){ "_json_key",
                               json_plain_text(json_get(credentials, "serviceAccountJson")) };
    else if (streq(type, "registry"))
        *out = (struct login){ json_plain_text(json_get(credentials, "username")),
                               json_plain_text(json_get(credentials, "password")) };
    else
        return error_set(err, EINVAL, "type must be registry or gcp");
    if (!out->username || !out->password || !*out->username || strchr(out->username, ':') ||
        strlen(out->username) + strlen(out->password) > PASSWORD_MAX_BYTES)
        return error_set(err, EINVAL,
                         "it needs a username without a colon and a password, or "
                         "serviceAccountJson, of up to 16 KiB");
    return 0;
}

int pull_make_envs(const struct registry_options *options, const char *image,
                   const json_t *credentials, json_t **out, struct error *err)
{
    struct image_reference reference;
    struct login login = { 0 };
    bool is_plain;
    if (image_reference_parse(image, &reference, err) < 0 ||
        image_sources_check(options->image_sources, &reference, &is_plain, err) < 0)
        return error_result(err);
    if (credentials && read_login(credentials, &login, err) < 0)
        return error_wrap(err, "fromImageRegistry");
    /* clang-format off */
    *out = json_pack("{ss ss ss ss}",
        "HUTCH_PULL_IMAGE", reference.text,
        "HUTCH_PULL_PLAIN", is_plain ? "1" : "",
        "HUTCH_PULL_USERNAME", login.username ?: "",
        "HUTCH_PULL_PASSWORD", login.password ?: "");
    /* clang-format on */
    return *out ? 0 : error_set(err, ENOMEM, "no memory for the request");
}
