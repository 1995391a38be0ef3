#include "server/config/port_settings.h"

#include "common/json.h"

#include <stdio.h>

#define PUBLIC "allowPublicTraffic"
#define LOCALHOST "exposeLocalhostPorts"
#define MASK "maskRequestHost"
#define HTTPS "httpsPorts"
#define PORT_PLACEHOLDER "${PORT}"
#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-:[]"
#define HTTPS_PORTS_MAX 128

const char *const public_ports_names[] = { "asked", "default", "never", NULL };

bool port_settings_has_field(const char *name)
{
    return streq(name, PUBLIC) || streq(name, LOCALHOST) || streq(name, MASK) || streq(name, HTTPS);
}

/* A port has fewer digits than the placeholder has characters, so the result always fits. */
static bool fill_mask(const char *mask, uint16_t port, char out[MASKED_HOST_BYTES])
{
    if (strlen(mask) >= MASKED_HOST_BYTES)
        return false;
    char *end = out;
    for (const char *rest; *mask; mask = rest ?: mask + 1) {
        if ((rest = skip_prefix(mask, PORT_PLACEHOLDER)))
            end += snprintf(end, sizeof PORT_PLACEHOLDER, "%u", port);
        else
            *end++ = *mask;
    }
    *end = '\0';
    return !out[strspn(out, HOST_CHARACTERS)];
}

static int check_https_ports(const json_t *ports, struct error *err)
{
    if (ports && (!json_is_array(ports) || json_array_size(ports) > HTTPS_PORTS_MAX))
        return error_set(err, EINVAL, "network." HTTPS " must be a list of at most %d ports",
                         HTTPS_PORTS_MAX);
    size_t index;
    const json_t *item;
    json_array_foreach (ports, index, item) {
        json_int_t port = json_integer_value(item);
        if (port < 1 || port > UINT16_MAX || port == ENVD_PORT || port == INTERPRETER_PORT)
            return error_set(err, EINVAL,
                             "network." HTTPS " takes ports from 1 to 65535, except %d and %d",
                             ENVD_PORT, INTERPRETER_PORT);
    }
    return 0;
}

int port_settings_read(const json_t *network, enum public_ports policy, json_t **out,
                       struct error *err)
{
    bool is_public = policy == PUBLIC_PORTS_DEFAULT, exposes_localhost = true;
    const char *mask = "";
    char masked[MASKED_HOST_BYTES];
    json_t *https = json_get(network, HTTPS);
    if (json_get_bool(network, PUBLIC, &is_public, err) < 0 ||
        json_get_bool(network, LOCALHOST, &exposes_localhost, err) < 0 ||
        json_get_text(network, MASK, &mask, err) < 0 || check_https_ports(https, err) < 0)
        return error_result(err);
    if (!fill_mask(mask, UINT16_MAX, masked))
        return error_set(err, EINVAL,
                         "network." MASK
                         " must be a host name, such as localhost:" PORT_PLACEHOLDER);
    if (is_public && policy == PUBLIC_PORTS_NEVER)
        return error_set(err, EACCES,
                         "network." PUBLIC ": this server has no public ports (--public-ports)");
    *out = json_pack("{sb sb ss* sO*}", PUBLIC, is_public, LOCALHOST, exposes_localhost, MASK,
                     *mask ? mask : NULL, HTTPS, json_array_size(https) ? https : NULL);
    return *out ? 0 : error_set(err, ENOMEM, "no memory for the ports' settings");
}

json_t *port_settings_describe(const json_t *settings, enum public_ports policy)
{
    return json_pack("{sb sb sO* sO*}", PUBLIC, port_settings_are_public(settings, policy),
                     LOCALHOST, port_settings_expose_localhost(settings), MASK,
                     json_get(settings, MASK), HTTPS, json_get(settings, HTTPS));
}

int port_settings_check_unchanged(const json_t *settings, const json_t *network, struct error *err)
{
    AUTO_JSON json_t *present = port_settings_describe(settings, PUBLIC_PORTS_ASKED);
    if (!present)
        return error_set(err, ENOMEM, "no memory for the ports' settings");
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)network, name, value) {
        const json_t *old = json_get(present, name);
        if (port_settings_has_field(name) && !json_is_null(value) &&
            !(old ? json_equal(old, value) : json_is_unset(value)))
            return error_set(err, EINVAL, "%s can be set only when a sandbox is created", name);
    }
    return 0;
}

bool port_settings_are_public(const json_t *settings, enum public_ports policy)
{
    return policy != PUBLIC_PORTS_NEVER && json_is_true(json_get(settings, PUBLIC));
}

bool port_settings_expose_localhost(const json_t *settings)
{
    return !json_is_false(json_get(settings, LOCALHOST));
}

bool port_settings_use_tls(const json_t *settings, uint16_t port)
{
    size_t index;
    const json_t *item;
    json_array_foreach (json_get(settings, HTTPS), index, item)
        if (json_integer_value(item) == port)
            return true;
    return false;
}

const char *port_settings_mask_host(const json_t *settings, uint16_t port,
                                    char out[MASKED_HOST_BYTES])
{
    const char *mask = json_plain_text(json_get(settings, MASK));
    return mask && fill_mask(mask, port, out) ? out : NULL;
}
