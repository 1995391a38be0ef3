#include "server/config/image_sources.h"

#include "common/text.h"

#include <stdio.h>

#define LOWER_AND_DIGITS "abcdefghijklmnopqrstuvwxyz0123456789"
#define TAG_CHARACTERS LOWER_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZ_.-"
#define NAME_MAX_LENGTH 255
#define TAG_MAX_LENGTH 128
#define DIGEST_PREFIX "@sha256:"
#define DIGEST_DIGITS 64
#define SOURCES_MAX 64
#define DOCKER_HUB "docker.io"
#define PLAIN_PREFIX "http://"
#define ANY "*"
#define NONE "none"

/* Words that begin and end with a letter or a digit, and may have those marks within. */
static bool is_words(const char *text, size_t length, char separator, const char *marks)
{
    for (size_t i = 0; i < length; i++) {
        bool is_edge =
            i == 0 || i + 1 == length || text[i - 1] == separator || text[i + 1] == separator;
        if (!strchr(LOWER_AND_DIGITS, text[i]) &&
            (is_edge || (text[i] != separator && !strchr(marks, text[i]))))
            return false;
    }
    return length > 0;
}

static bool is_host(const char *text, size_t length)
{
    size_t name_length = MIN(strcspn(text, ":"), length), port_length = length - name_length;
    return is_words(text, name_length, '.', "-") &&
           (port_length == 0 || (port_length >= 2 && port_length <= sizeof "65535" &&
                                 strspn(text + name_length + 1, "0123456789") == port_length - 1));
}

static bool is_path(const char *text, size_t length)
{
    return is_words(text, length, '/', "._-");
}

/* As Docker tells a registry from an account on its own. 0 if there is none. */
static size_t measure_host(const char *text)
{
    size_t length = strcspn(text, "/");
    return text[length] && (strcspn(text, ".:") < length || skip_prefix(text, "localhost/"))
               ? length
               : 0;
}

/* A digest overrides a tag. NULL if either is malformed. */
static const char *find_version(const char *rest)
{
    const char *digest = strchrnul(rest, '@'), *digits = skip_prefix(digest, DIGEST_PREFIX);
    size_t tag_length = *rest == ':' ? (size_t)(digest - rest) - 1 : 0;
    if (*rest == ':' && (tag_length == 0 || tag_length > TAG_MAX_LENGTH || strchr(".-", rest[1]) ||
                         strspn(rest + 1, TAG_CHARACTERS) != tag_length))
        return NULL;
    if (!*digest)
        return *rest ? rest : ":latest";
    return digits && strspn(digits, "0123456789abcdef") == DIGEST_DIGITS && !digits[DIGEST_DIGITS]
               ? digest
               : NULL;
}

int image_reference_parse(const char *text, struct image_reference *out, struct error *err)
{
    size_t host_length = measure_host(text);
    const char *path = host_length ? text + host_length + 1 : text;
    size_t path_length = strcspn(path, ":@");
    const char *version = find_version(path + path_length);
    if (!version || (host_length && !is_host(text, host_length)) || !is_path(path, path_length) ||
        host_length + path_length > NAME_MAX_LENGTH)
        return error_set(err, EINVAL,
                         "the image must be [REGISTRY/]NAME[:TAG][" DIGEST_PREFIX
                         "DIGEST], with its registry and name in lower case");
    bool is_on_hub = !host_length || skip_prefix(text, DOCKER_HUB "/") ||
                     skip_prefix(text, "index." DOCKER_HUB "/");
    out->host_length = is_on_hub ? strlen(DOCKER_HUB) : host_length;
    snprintf(out->text, sizeof out->text, "%.*s/%s%.*s%s", (int)out->host_length,
             is_on_hub ? DOCKER_HUB : text,
             is_on_hub && !memchr(path, '/', path_length) ? "library/" : "", (int)path_length, path,
             version);
    out->name_length = strlen(out->text) - strlen(version);
    return 0;
}

static bool is_source(const char *text)
{
    const char *host = skip_prefix(text, PLAIN_PREFIX) ?: text, *slash = strchrnul(host, '/');
    return streq(text, ANY) ||
           (is_host(host, (size_t)(slash - host)) && strcspn(host, ".:") < (size_t)(slash - host) &&
            (!*slash || is_path(slash + 1, strlen(slash + 1))));
}

int image_sources_add(json_t **sources, const char *text, struct error *err)
{
    bool is_none = streq(text, NONE);
    if (!is_none && !is_source(text))
        return error_set(err, EINVAL,
                         "expected [" PLAIN_PREFIX "]HOST[:PORT][/FOLDER] in lower case, '" ANY
                         "' or " NONE);
    if (json_array_size(*sources) == SOURCES_MAX)
        return error_set(err, EINVAL, "there can be at most %d", SOURCES_MAX);
    if ((!*sources && !(*sources = json_array())) ||
        (!is_none && json_array_append_new(*sources, json_string(text)) < 0))
        return error_set(err, ENOMEM, "no memory for the value");
    return 0;
}

const char *image_sources_get(const json_t *sources, size_t index)
{
    static const char *const defaults[] = { IMAGE_SOURCES_DEFAULT };
    if (sources)
        return json_string_value(json_array_get(sources, index));
    return index < ARRAY_SIZE(defaults) ? defaults[index] : NULL;
}

static bool covers(const char *source, const struct image_reference *reference)
{
    const char *rest = skip_prefix(reference->text, source);
    return streq(source, ANY) ||
           (rest && (*rest == '/' || rest == reference->text + reference->name_length));
}

int image_sources_check(const json_t *sources, const struct image_reference *reference,
                        bool *is_plain, struct error *err)
{
    const char *source;
    bool is_allowed = false;
    *is_plain = false;
    for (size_t i = 0; (source = image_sources_get(sources, i)); i++) {
        const char *plain = skip_prefix(source, PLAIN_PREFIX);
        if (covers(plain ?: source, reference)) {
            is_allowed = true;
            *is_plain |= plain != NULL;
        }
    }
    if (is_allowed)
        return 0;
    return error_set(err, EACCES,
                     "this server does not pull %.*s. Its operator can allow that with "
                     "--allow-registry %.*s",
                     (int)reference->name_length, reference->text, (int)reference->host_length,
                     reference->text);
}
