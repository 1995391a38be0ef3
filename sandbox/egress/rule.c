#include "sandbox/egress/rule.h"

#include "common/json.h"
#include "common/text.h"

#include <ctype.h>
#include <stdio.h>

#define LABEL_MAX_BYTES 63

bool host_name_normalise(const char *text, size_t size, char out[HOST_NAME_BYTES])
{
    size -= size > 0 && text[size - 1] == '.';
    if (size >= HOST_NAME_BYTES)
        return false;
    size_t label_start = 0;
    for (size_t i = 0; i < size; i++) {
        unsigned char c = (unsigned char)text[i];
        bool is_letter = c < 0x80 && (isalnum(c) || c == '-' || c == '_');
        if (c == '.' ? i == label_start : !is_letter || i - label_start == LABEL_MAX_BYTES)
            return false;
        label_start = c == '.' ? i + 1 : label_start;
        out[i] = (char)tolower(c);
    }
    out[size] = '\0';
    /* Resolvers and proxies read "127.1" and "0x7f000001" as addresses. */
    return label_start < size && !isdigit((unsigned char)out[label_start]);
}

/* Cuts off ":PORT", and the brackets that an IPv6 address needs before one. Returns the host. */
static char *split_port(char *text, uint16_t *port)
{
    char *colon = strrchr(text, ':');
    bool bracketed = text[0] == '[' && colon && colon[-1] == ']';
    if (!colon || (!bracketed && strchr(text, ':') != colon))
        return text;
    uint64_t number;
    if (!parse_unsigned(colon + 1, UINT16_MAX, &number) || number == 0)
        return NULL;
    *port = (uint16_t)number;
    *(bracketed ? colon - 1 : colon) = '\0';
    return text + bracketed;
}

static bool parse_range(char *text, struct rule *rule)
{
    char *length = text;
    strsep(&length, "/");
    unsigned implied_bits = strchr(text, ':') ? 0 : ADDRESS_V4_PREFIX_BITS;
    uint64_t bits = 128 - implied_bits;
    if (!address_parse(text, &rule->base) || (length && !parse_unsigned(length, bits, &bits)))
        return false;
    rule->kind = implied_bits && bits == 0 ? RULE_EVERYTHING : RULE_RANGE;
    rule->prefix_bits = implied_bits + (unsigned)bits;
    return true;
}

static bool parse_host(char *host, struct rule *rule)
{
    if (streq(host, "*")) {
        rule->kind = RULE_EVERYTHING;
        return true;
    }
    const char *parent = skip_prefix(host, "*."), *name = parent ? parent : host;
    rule->kind = parent ? RULE_SUBDOMAINS : RULE_NAME;
    return host_name_normalise(name, strlen(name), rule->name) || parse_range(host, rule);
}

int rule_parse(const char *text, struct rule *out, struct error *err)
{
    char copy[2 * HOST_NAME_BYTES];
    struct rule rule = { 0 };
    bool fits = snprintf(copy, sizeof copy, "%s", text) < (int)sizeof copy;
    char *host = fits ? split_port(copy, &rule.port) : NULL;
    if (!host || !parse_host(host, &rule))
        return error_set(
            err, EINVAL,
            "'%.300s' is not an ASCII name, *.name, address or range, with an optional :PORT",
            text);
    *out = rule;
    return 0;
}

bool rule_is_about_names(const struct rule *rule)
{
    return rule->kind == RULE_NAME || rule->kind == RULE_SUBDOMAINS;
}

static bool is_subdomain(const char *name, const char *parent)
{
    size_t length = strlen(name), parent_length = strlen(parent);
    return length > parent_length && name[length - parent_length - 1] == '.' &&
           streq(name + length - parent_length, parent);
}

static bool range_holds(const struct rule *rule, struct address address)
{
    return address_is_v4(&address) == address_is_v4(&rule->base) &&
           address_in_range(&address, &rule->base, rule->prefix_bits);
}

bool rule_matches_host(const struct rule *rule, const char *name, const struct address *address)
{
    switch (rule->kind) {
    case RULE_EVERYTHING:
        return true;
    case RULE_NAME:
        return name && streq(name, rule->name);
    case RULE_SUBDOMAINS:
        return name && is_subdomain(name, rule->name);
    case RULE_RANGE:
        return address &&
               (range_holds(rule, *address) || range_holds(rule, address_without_nat64(address)));
    }
    return false;
}

int rule_list_parse(const json_t *array, struct rule_list *out, struct error *err)
{
    *out = (struct rule_list){ 0 };
    size_t count = json_array_size(array);
    if ((array && !json_is_array(array)) || count > RULES_MAX)
        return error_set(err, EINVAL, "expected a list of at most %d strings", RULES_MAX);
    if (count > 0 && !(out->items = calloc(count, sizeof *out->items)))
        return error_errno(err, "keep the rules");
    for (; out->count < count; out->count++) {
        const char *text = json_plain_text(json_array_get(array, out->count));
        if (!text)
            return error_set(err, EINVAL, "entry %zu is not a string", out->count + 1);
        if (rule_parse(text, &out->items[out->count], err) < 0)
            return error_result(err);
    }
    return 0;
}

void rule_list_done(struct rule_list *list)
{
    free(list->items);
    *list = (struct rule_list){ 0 };
}
