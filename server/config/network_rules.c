#include "server/config/network_rules.h"

#include "common/json.h"
#include "sandbox/egress/rule.h"
#include "server/config/port_settings.h"

#define EVERYTHING "0.0.0.0/0"

static bool is_known_field(const char *name)
{
    return streq(name, "allowOut") || streq(name, "denyOut") || port_settings_has_field(name) ||
           streq(name, "allow_internet_access") || streq(name, "rules");
}

static int check_fields(const json_t *network, struct error *err)
{
    if (network && !json_is_object(network))
        return error_set(err, EINVAL, "network must be an object");
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)network, name, value)
        if (!is_known_field(name) && !json_is_unset(value))
            return error_set(err, EINVAL, "network.%.100s: Hutch does not offer this", name);
    return 0;
}

/* allowOut only makes exceptions to denyOut. Whoever lists names alone expects an allow-list. */
static int check_names_restrict(const json_t *effective, struct error *err)
{
    AUTO(rule_list_done) struct rule_list allow = { 0 };
    AUTO(rule_list_done) struct rule_list deny = { 0 };
    if (rule_list_parse(json_object_get(effective, "allowOut"), &allow, err) < 0)
        return error_wrap(err, "allowOut");
    if (rule_list_parse(json_object_get(effective, "denyOut"), &deny, err) < 0)
        return error_wrap(err, "denyOut");
    for (size_t i = 0; i < deny.count; i++)
        if (deny.items[i].kind != RULE_RANGE)
            return 0;
    for (size_t i = 0; i < allow.count; i++)
        if (rule_is_about_names(&allow.items[i]) && allow.items[i].port == 0)
            return error_set(err, EINVAL,
                             "allowOut names a domain, but nothing else is denied: add " EVERYTHING
                             " (ALL_TRAFFIC) to denyOut");
    return 0;
}

int network_rules_read(const json_t *body, const json_t *network, json_t **out, struct error *err)
{
    bool unused;
    if (check_fields(network, err) < 0 ||
        json_get_bool(body, "allow_internet_access", &unused, err) < 0 ||
        json_get_bool(network, "allow_internet_access", &unused, err) < 0)
        return error_result(err);
    /* A list that is about to be overridden must be valid too. */
    AUTO(rule_list_done) struct rule_list deny = { 0 };
    if (rule_list_parse(json_get(network, "denyOut"), &deny, err) < 0)
        return error_wrap(err, "denyOut");

    json_t *access = json_get(network, "allow_internet_access");
    access = json_is_false(access) ? access : json_get(body, "allow_internet_access");
    AUTO_JSON json_t *rules =
        json_pack("{sO* sO* sO*}", "allowOut", json_get(network, "allowOut"), "denyOut",
                  json_get(network, "denyOut"), "allowInternetAccess", access);
    AUTO_JSON json_t *effective = rules ? network_rules_in_effect(rules) : NULL;
    if (!effective)
        return error_set(err, ENOMEM, "no memory for the network rules");
    if (check_names_restrict(effective, err) < 0)
        return error_result(err);
    *out = take_pointer(&rules);
    return 0;
}

json_t *network_rules_in_effect(const json_t *rules)
{
    json_t *allow = json_object_get(rules, "allowOut"), *deny = json_object_get(rules, "denyOut");
    bool is_empty_allow_list = allow && json_array_size(allow) == 0 && json_array_size(deny) == 0;
    if (is_empty_allow_list || json_is_false(json_object_get(rules, "allowInternetAccess")))
        return json_pack("{sO* s[s]}", "allowOut", allow, "denyOut", EVERYTHING);
    return json_pack("{sO* sO*}", "allowOut", allow, "denyOut", deny);
}

int network_rules_too_many_ports(struct error *err)
{
    return error_set(
        err, EINVAL,
        "over its life a sandbox's rules may name %d ports besides 80, 443 and the server's",
        RULE_PORTS_MAX);
}
