#include "sandbox/egress/policy.h"

#include <stdio.h>

#define HTTP_PORT 80
#define HTTPS_PORT 443

static bool parse_endpoint(json_t *json, struct endpoint *out)
{
    const char *address;
    int port;
    if (json_unpack(json, "{ss si}", "address", &address, "addressPort", &port) < 0)
        return false;
    out->port = (uint16_t)port;
    return address_parse(address, &out->address);
}

static int parse_services(const json_t *array, struct policy *policy, struct error *err)
{
    size_t count = json_array_size(array);
    if (count > 0 && !(policy->services = calloc(count, sizeof *policy->services)))
        return error_errno(err, "keep the services");
    for (; policy->service_count < count; policy->service_count++) {
        json_t *json = json_array_get(array, policy->service_count);
        struct service *service = &policy->services[policy->service_count];
        const char *name;
        int port;
        if (json_unpack(json, "{ss si}", "name", &name, "port", &port) < 0 ||
            !parse_endpoint(json, &service->endpoint))
            return error_set(err, EPROTO, "a service is malformed");
        snprintf(service->name, sizeof service->name, "%s", name);
        service->port = (uint16_t)port;
        service->uses_proxy = json_is_true(json_object_get(json, "usesProxy"));
    }
    return 0;
}

static int parse_proxy(json_t *json, struct policy *policy, struct error *err)
{
    const char *authorization = json_string_value(json_object_get(json, "authorization"));
    policy->has_proxy = json != NULL;
    if (json && !parse_endpoint(json, &policy->proxy))
        return error_set(err, EPROTO, "the proxy is malformed");
    if (authorization && !(policy->proxy_authorization = strdup(authorization)))
        return error_errno(err, "keep the proxy's credentials");
    return 0;
}

int policy_parse(const json_t *json, struct policy *out, struct error *err)
{
    *out = (struct policy){ 0 };
    const json_t *ceilings = json_object_get(json, "ceilings");
    if (!json_is_array(ceilings) || json_array_size(ceilings) > POLICY_CEILINGS_MAX)
        return error_set(err, EPROTO, "the policy is malformed");
    while (out->ceiling_count < json_array_size(ceilings)) {
        size_t index = out->ceiling_count++;
        if (rule_list_parse(json_array_get(ceilings, index), &out->ceilings[index], err) < 0)
            return error_result(err);
    }
    if (rule_list_parse(json_object_get(json, "allowOut"), &out->allow, err) < 0)
        return error_wrap(err, "allowOut");
    if (rule_list_parse(json_object_get(json, "denyOut"), &out->deny, err) < 0)
        return error_wrap(err, "denyOut");
    if (parse_services(json_object_get(json, "services"), out, err) < 0 ||
        transforms_parse(json_object_get(json, "transforms"), &out->transforms, err) < 0)
        return error_result(err);
    return parse_proxy(json_object_get(json, "proxy"), out, err);
}

void policy_done(struct policy *policy)
{
    for (size_t i = 0; i < policy->ceiling_count; i++)
        rule_list_done(&policy->ceilings[i]);
    rule_list_done(&policy->allow);
    rule_list_done(&policy->deny);
    transforms_done(&policy->transforms);
    free(policy->services);
    free(policy->proxy_authorization);
    *policy = (struct policy){ 0 };
}

bool port_is_web(uint16_t port)
{
    return port == HTTP_PORT || port == HTTPS_PORT;
}

const struct service *policy_find_service(const struct policy *policy, const char *name,
                                          uint16_t port)
{
    for (size_t i = 0; name && i < policy->service_count; i++)
        if (streq(policy->services[i].name, name) &&
            (port == PORT_ANY || policy->services[i].port == port))
            return &policy->services[i];
    return NULL;
}

/* A rule with no port matches if any_port does. One with a port matches PORT_ANY if named_port
 * does. */
static bool list_matches(const struct rule_list *list, const struct target *target, bool any_port,
                         bool named_port)
{
    for (size_t i = 0; i < list->count; i++) {
        const struct rule *rule = &list->items[i];
        bool port_fits =
            rule->port ? rule->port == target->port || (named_port && target->port == PORT_ANY)
                       : any_port;
        if (port_fits && rule_matches_host(rule, target->name, target->address))
            return true;
    }
    return false;
}

static bool denies_a_name(const struct policy *policy, uint16_t port)
{
    for (size_t i = 0; i < policy->deny.count; i++) {
        const struct rule *rule = &policy->deny.items[i];
        if (rule_is_about_names(rule) && (rule->port == PORT_ANY || rule->port == port))
            return true;
    }
    return false;
}

const char *policy_refusal(const struct policy *policy, const struct target *target)
{
    bool is_service = policy_find_service(policy, target->name, target->port);
    if (!is_service && policy_find_service(policy, target->name, PORT_ANY))
        return "the service is not offered on that port";

    /* Open ports are those that a rule with no port covers: the web's, and the operator's. */
    bool port_is_usual = target->port == PORT_ANY || port_is_web(target->port) || is_service;
    bool port_is_open = port_is_usual;
    for (size_t i = 0; i < policy->ceiling_count; i++) {
        if (policy->ceilings[i].count == 0)
            return "this server gives sandboxes no network";
        if (!list_matches(&policy->ceilings[i], target, port_is_usual, true))
            return "it is not on the server's allow-list";
        port_is_open = true;
    }
    if (list_matches(&policy->allow, target, port_is_open, true))
        return NULL;
    if (list_matches(&policy->deny, target, true, false))
        return "the sandbox's network rules do not allow it";
    if (!target->name && denies_a_name(policy, target->port))
        return "some names are denied, and a bare address could be one of theirs";
    return port_is_open ? NULL : "no rule names that port";
}

bool policy_restricts_names(const struct policy *policy)
{
    for (size_t i = 0; i < policy->deny.count; i++)
        if (policy->deny.items[i].kind != RULE_RANGE)
            return true;
    return policy->ceiling_count > 0;
}

static bool allows_nothing(const struct policy *policy)
{
    for (size_t i = 0; i < policy->ceiling_count; i++)
        if (policy->ceilings[i].count == 0)
            return true;
    return policy->allow.count == 0 &&
           list_matches(&policy->deny, &(struct target){ 0 }, true, false);
}

static int add_port(uint16_t port, uint16_t ports[POLICY_PORTS_MAX], int count)
{
    for (int i = 0; i < count; i++)
        if (ports[i] == port)
            return count;
    if (port == PORT_ANY || count < 0)
        return count;
    if (count == POLICY_PORTS_MAX)
        return -E2BIG;
    ports[count] = port;
    return count + 1;
}

static int add_rule_ports(const struct rule_list *list, uint16_t ports[POLICY_PORTS_MAX], int count)
{
    for (size_t i = 0; i < list->count; i++)
        count = add_port(list->items[i].port, ports, count);
    return count;
}

int policy_list_ports(const struct policy *policy, uint16_t ports[POLICY_PORTS_MAX])
{
    if (allows_nothing(policy))
        return 0;
    int count = add_port(HTTPS_PORT, ports, add_port(HTTP_PORT, ports, 0));
    for (size_t i = 0; i < policy->service_count; i++)
        count = add_port(policy->services[i].port, ports, count);
    for (size_t i = 0; i < policy->ceiling_count; i++)
        count = add_rule_ports(&policy->ceilings[i], ports, count);
    return add_rule_ports(&policy->allow, ports, count);
}
