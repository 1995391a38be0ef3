#include "server/secrets/header_rules.h"

#include "common/json.h"
#include "sandbox/egress/authority.h"
#include "sandbox/egress/transform.h"

#include <ctype.h>
#include <stdio.h>

#define HIDDEN "${hutch.hidden}"
#define IDENTITY_START "${e2b.identity."
#define SEALED_ID "rules"    /* not the sandbox's, as its forks inherit them */
#define PLACEHOLDERS_MAX 100 /* each is decrypted whenever any secret of the key changes */
#define VALUE_MAX_BYTES (8 * KIB)
#define VALUES_MAX_BYTES (64 * KIB) /* of one sandbox, both as given and as filled */

/* Words that may stand before a placeholder in a value that is shown. */
static const char *const schemes[] = { "Bearer ", "Basic ", "Token " };

struct placeholder {
    const char *start, *end;
    char reference[SECRET_NAME_BYTES];
};

struct reading {
    bool offers_secrets;
    size_t value_bytes, placeholder_count;
    json_t *values, *shown; /* of the host that is being read */
};

static int out_of_memory(struct error *err)
{
    return error_set(err, ENOMEM, "no memory for the network rules");
}

/* Returns whether there is one. */
static int find_placeholder(const char *text, struct placeholder *out, struct error *err)
{
    if (!(out->start = strstr(text, PLACEHOLDER_START)))
        return false;
    const char *reference = out->start + strlen(PLACEHOLDER_START), *close = strchr(reference, '}');
    if (!close)
        return error_set(err, EINVAL, "a placeholder has no closing brace");
    out->end = close + 1;
    return secret_read_name(reference, (size_t)(close - reference), out->reference, err) ?: true;
}

static bool is_randomised(const char *value)
{
    return strcasestr(value, PLACEHOLDER_START RANDOM_REFERENCE_MARK);
}

static int check_value(const char *value, struct reading *reading, struct error *err)
{
    if (strstr(value, HIDDEN))
        return error_set(err, EINVAL,
                         HIDDEN " is what a sandbox's details show in place of a value. Give the "
                                "value itself");
    if (strstr(value, IDENTITY_START))
        return error_set(err, ENOSYS, "Hutch does not offer workload identity");
    struct placeholder placeholder = { .end = value };
    int result;
    while ((result = find_placeholder(placeholder.end, &placeholder, err)) > 0) {
        if (++reading->placeholder_count > PLACEHOLDERS_MAX)
            return error_set(err, EINVAL, "the values may have up to %d placeholders in all",
                             PLACEHOLDERS_MAX);
        if (!reading->offers_secrets)
            return error_set(err, ENOSYS,
                             "Hutch does not offer stored secrets in a cluster. Give the value "
                             "itself, which is kept just as secret");
    }
    return result;
}

static const char *show(const char *value)
{
    const char *rest = value;
    for (size_t i = 0; i < ARRAY_SIZE(schemes) && rest == value; i++)
        if (strncasecmp(value, schemes[i], strlen(schemes[i])) == 0)
            rest += strlen(schemes[i]);
    return skip_prefix(rest, PLACEHOLDER_START) && !strchr(rest, '}')[1] ? value : HIDDEN;
}

static char *copy_trimmed(const char *text)
{
    text += strspn(text, " \t");
    size_t size = strlen(text);
    while (size > 0 && strchr(" \t", text[size - 1]))
        size--;
    return strndup(text, size);
}

/* A later rule's header replaces an earlier one's. */
static void forget_header(json_t *headers, const char *name)
{
    const char *other;
    json_t *unused;
    void *next;
    json_object_foreach_safe(headers, next, other, unused) if (strcasecmp(other, name) == 0)
        json_object_del(headers, other);
}

/* No message quotes a value. */
static int read_header(const char *name, const json_t *json, struct reading *reading,
                       struct error *err)
{
    const char *text = json_plain_text(json);
    if (!text || strlen(text) > VALUE_MAX_BYTES || !transform_is_header_text(text, strlen(text)))
        return error_set(err, EINVAL,
                         "its value must be text of up to %zu bytes, with no line break or other "
                         "control character",
                         VALUE_MAX_BYTES);
    if ((reading->value_bytes += strlen(text)) > VALUES_MAX_BYTES)
        return error_set(err, EINVAL, "the values are over the limit of %zu KiB in all",
                         VALUES_MAX_BYTES / KIB);
    AUTO_FREE char *value = copy_trimmed(text);
    if (!value)
        return out_of_memory(err);
    if (check_value(value, reading, err) < 0)
        return error_result(err);
    forget_header(reading->values, name);
    forget_header(reading->shown, name);
    if (json_object_set_new(reading->values, name, json_string(value)) < 0 ||
        (!is_randomised(value) &&
         json_object_set_new(reading->shown, name, json_string(show(value))) < 0))
        return out_of_memory(err);
    if (json_object_size(reading->values) > TRANSFORM_HEADERS_MAX)
        return error_set(err, EINVAL, "a host may have up to %d headers", TRANSFORM_HEADERS_MAX);
    return 0;
}

/* Whether it is absent, or an object with no member but that one. */
static bool has_only(const json_t *object, const char *member)
{
    return !object || (json_is_object(object) &&
                       json_object_size(object) == (json_object_get(object, member) != NULL));
}

static int read_host_rules(const json_t *list, struct reading *reading, struct error *err)
{
    static const char shape[] = "expected a list such as [{\"transform\": {\"headers\": {...}}}]";
    if (!json_is_array(list))
        return error_set(err, EINVAL, shape);
    size_t index;
    const char *name;
    json_t *rule, *value;
    json_array_foreach (list, index, rule) {
        json_t *transform = json_get(rule, "transform"), *headers = json_get(transform, "headers");
        if (!has_only(rule, "transform") || !has_only(transform, "headers") ||
            (headers && !json_is_object(headers)))
            return error_set(err, EINVAL, shape);
        json_object_foreach (headers, name, value) {
            if (transform_check_name(name, err) < 0)
                return error_result(err);
            if (read_header(name, value, reading, err) < 0)
                return error_wrap(err, "%s", name);
        }
    }
    return 0;
}

static int check_host(const char *host, const json_t *earlier, struct error *err)
{
    struct rule rule, other;
    if (transform_parse_host(host, &rule, err) < 0)
        return error_result(err);
    const char *text;
    json_t *unused;
    json_object_foreach ((json_t *)earlier, text, unused)
        if (transform_parse_host(text, &other, err) == 0 && other.kind == rule.kind &&
            other.port == rule.port && streq(other.name, rule.name))
            return error_set(err, EINVAL, "that host is named twice");
    return 0;
}

static int read_host(const char *text, const json_t *list, struct reading *reading,
                     json_t *all_values, json_t *all_shown, struct error *err)
{
    AUTO_JSON json_t *values = reading->values = json_object();
    AUTO_JSON json_t *shown = reading->shown = json_object();
    AUTO_FREE char *host = strdup(text);
    if (!values || !shown || !host)
        return out_of_memory(err);
    if (check_host(host, all_values, err) < 0 || read_host_rules(list, reading, err) < 0)
        return error_result(err);
    for (char *c = host; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    if (json_object_set(all_values, host, values) < 0 ||
        json_object_set_new(all_shown, host,
                            json_pack("[{s{sO}}]", "transform", "headers", shown)) < 0)
        return out_of_memory(err);
    return 0;
}

int header_rules_add(const struct secrets *secrets, const char *owner, const json_t *given,
                     bool offers_secrets, json_t *rules, struct error *err)
{
    if (given && (!json_is_object(given) || json_object_size(given) > TRANSFORM_HOSTS_MAX))
        return error_set(err, EINVAL, "rules must be an object of up to %d hosts",
                         TRANSFORM_HOSTS_MAX);
    if (json_object_size(given) == 0)
        return 0;
    AUTO_JSON json_t *values = json_object();
    AUTO_JSON json_t *shown = json_object();
    struct reading reading = { .offers_secrets = offers_secrets };
    const char *host;
    json_t *list;
    json_object_foreach ((json_t *)given, host, list)
        if (read_host(host, list, &reading, values, shown, err) < 0)
            return error_wrap(err, "rules: %.260s", host);

    AUTO_FREE char *text = json_dumps(values, JSON_COMPACT);
    AUTO_JSON json_t *sealed = NULL;
    if (text && vault_seal(secrets->vault, owner, SEALED_ID, text, &sealed, err) < 0)
        return error_result(err);
    return json_object_set_new(rules, "headers",
                               json_pack("{sO sO}", "shown", shown, "sealed", sealed)) < 0
               ? out_of_memory(err)
               : 0;
}

json_t *header_rules_shown(const json_t *rules)
{
    return json_get(json_get(rules, "headers"), "shown");
}

struct filling {
    const struct secrets *secrets;
    const char *owner;
    size_t value_bytes;
};

static int add_text(struct filling *filling, struct buffer *out, const char *text, size_t size,
                    struct error *err)
{
    if ((filling->value_bytes += size) > VALUES_MAX_BYTES)
        return error_set(err, E2BIG, "with their secrets, the rules' values are over %zu KiB",
                         VALUES_MAX_BYTES / KIB);
    return buffer_append(out, text, size) < 0 ? out_of_memory(err) : 0;
}

/* In one pass, so a secret's own value is never searched for placeholders. */
static int fill_value(struct filling *filling, const char *text, struct buffer *out,
                      struct error *err)
{
    struct placeholder placeholder;
    for (; find_placeholder(text, &placeholder, err) > 0; text = placeholder.end) {
        AUTO_FREE char *value = NULL;
        if (add_text(filling, out, text, (size_t)(placeholder.start - text), err) < 0 ||
            secrets_resolve(filling->secrets, filling->owner, placeholder.reference, &value, err) <
                0 ||
            add_text(filling, out, value, strlen(value), err) < 0)
            return error_result(err);
    }
    return add_text(filling, out, text, strlen(text), err);
}

static json_t *fill_header(struct filling *filling, const char *name, const char *text)
{
    AUTO_BUFFER struct buffer value = { 0 };
    struct error err;
    int result = fill_value(filling, text, &value, &err);
    if (result == -ENOMEM)
        return NULL;
    return json_pack("{ss so ss*}", "name", name, result < 0 ? "fault" : "value",
                     result < 0 ? json_from_text(err.message)
                                : json_stringn(buffer_data(&value), buffer_size(&value)),
                     "ifSent", is_randomised(text) ? text : NULL);
}

static json_t *fill_headers(struct filling *filling, json_t *values)
{
    AUTO_JSON json_t *headers = json_array();
    const char *name;
    json_t *value;
    json_object_foreach (values, name, value)
        if (json_array_append_new(headers,
                                  fill_header(filling, name, json_plain_text(value) ?: "")) < 0)
            return NULL;
    return take_pointer(&headers);
}

static int derive_seed(const struct secrets *secrets, const char *sandbox_id,
                       char out[SECRET_HASH_BYTES], struct error *err)
{
    /* Every request is then refused, and a client should get far enough to read why. */
    static struct vault stand_in;
    if (!secrets->vault->has_key && !stand_in.has_key && vault_improvise(&stand_in, err) < 0)
        return error_result(err);
    return vault_derive(secrets->vault->has_key ? secrets->vault : &stand_in, "authority",
                        sandbox_id, out, err);
}

int header_rules_fill(const struct secrets *secrets, const char *owner, const char *sandbox_id,
                      const json_t *rules, json_t **out, struct error *err)
{
    AUTO_FREE char *text = NULL;
    struct error fault;
    int result = vault_unseal(secrets->vault, owner, SEALED_ID,
                              json_get(json_get(rules, "headers"), "sealed"), &text, &fault);
    AUTO_JSON json_t *values = text ? json_loads(text, 0, NULL) : NULL;
    if (result == -ENOMEM || (text && !values))
        return out_of_memory(err);

    struct filling filling = { .secrets = secrets, .owner = owner };
    AUTO_JSON json_t *hosts = json_array();
    const char *host;
    json_t *headers;
    json_object_foreach (values ?: header_rules_shown(rules), host, headers) {
        json_t *filled = values ? fill_headers(&filling, headers) : json_from_text(fault.message);
        if (json_array_append_new(hosts, json_pack("{ss so}", "host", host,
                                                   values ? "headers" : "fault", filled)) < 0)
            return out_of_memory(err);
    }
    char seed[SECRET_HASH_BYTES];
    if (derive_seed(secrets, sandbox_id, seed, err) < 0)
        return error_result(err);
    *out = json_pack("{ss sO}", "authority", seed, "hosts", hosts);
    return *out ? 0 : out_of_memory(err);
}

int header_rules_write_authority(const struct secrets *secrets, const char *sandbox_id,
                                 struct buffer *out, struct error *err)
{
    char seed[SECRET_HASH_BYTES];
    AUTO_AUTHORITY struct authority authority = { 0 };
    if (derive_seed(secrets, sandbox_id, seed, err) < 0 ||
        authority_init(&authority, seed, err) < 0)
        return error_result(err);
    return authority_write_pem(&authority, out, err);
}
