#include "sandbox/egress/names.h"

#include "sandbox/egress/dns_message.h"

#include <stdio.h>
#include <sys/socket.h>

#define NAMES_MAX 1024
#define QUESTIONS_MAX 64
/* 127.64.0.0/10, far from the loopback addresses that programs use. */
#define STAND_IN_BASE 0x7F400000U
#define STAND_IN_MASK 0x003FFFFFU

struct question {
    struct tenant *tenant; /* NULL if it has gone meanwhile */
    struct sockaddr_in asker;
    struct dns_query query;
    LIST_ENTRY(question) link;
};

static struct name *touch(struct tenant *tenant, struct name *name)
{
    if (name) {
        TAILQ_REMOVE(&tenant->names, name, link);
        TAILQ_INSERT_HEAD(&tenant->names, name, link);
    }
    return name;
}

const struct name *names_find(struct tenant *tenant, uint32_t stand_in)
{
    struct name *name = TAILQ_FIRST(&tenant->names);
    while (name && name->stand_in != stand_in)
        name = TAILQ_NEXT(name, link);
    return touch(tenant, name);
}

static void forget(struct tenant *tenant, struct name *name)
{
    TAILQ_REMOVE(&tenant->names, name, link);
    tenant->name_count--;
    free(name);
}

/*
 * From a hash (FNV-1a) rather than a counter, so that an address which a client remembers longer
 * than we do is unknown later, and not some other name's.
 */
static uint32_t choose_stand_in(struct tenant *tenant, const char *text)
{
    uint32_t hash = 2166136261U;
    for (; *text; text++)
        hash = (hash ^ (uint8_t)*text) * 16777619U;
    for (;; hash = hash * 16777619U + 1) {
        uint32_t candidate = STAND_IN_BASE | (hash >> 10 & STAND_IN_MASK);
        if ((candidate & 0xFF) != 0xFF && !names_find(tenant, candidate))
            return candidate;
    }
}

static struct name *find_or_add(struct tenant *tenant, const char *text)
{
    struct name *name = TAILQ_FIRST(&tenant->names);
    while (name && !streq(name->text, text))
        name = TAILQ_NEXT(name, link);
    if (name || !(name = malloc(sizeof *name)))
        return touch(tenant, name);

    if (tenant->name_count == NAMES_MAX)
        forget(tenant, TAILQ_LAST(&tenant->names, name_list));
    *name = (struct name){ .stand_in = choose_stand_in(tenant, text) };
    snprintf(name->text, sizeof name->text, "%s", text);
    TAILQ_INSERT_HEAD(&tenant->names, name, link);
    tenant->name_count++;
    return name;
}

static void answer(const struct question *question, enum dns_outcome outcome, uint32_t address)
{
    uint8_t message[DNS_MESSAGE_MAX_BYTES];
    size_t size = dns_make_answer(&question->query, outcome, address, message);
    sendto(question->tenant->dns.fd, message, size, MSG_DONTWAIT,
           (const struct sockaddr *)&question->asker, sizeof question->asker);
}

static void answer_with_stand_in(const struct question *question, const struct resolved *resolved)
{
    struct name *name = find_or_add(question->tenant, question->query.name);
    if (name)
        name->resolved = *resolved;
    tenant_log(question->tenant, "%s was allowed to be looked up", question->query.name);
    answer(question, name ? DNS_NO_ERROR : DNS_SERVER_FAILURE, name ? name->stand_in : 0);
}

/* Many company networks resolve outside names only at the proxy. It must not be sent its own. */
static bool is_left_to_proxy(const struct question *question)
{
    const char *last_label = strrchr(question->query.name, '.');
    return question->tenant->policy.has_proxy && last_label && !streq(last_label, ".localhost");
}

static void on_resolved(void *owner, const struct resolved *resolved)
{
    AUTO_FREE struct question *question = owner;
    struct tenant *tenant = question->tenant;
    if (!tenant)
        return;
    LIST_REMOVE(question, link);
    tenant->question_count--;

    /* The name keeps them all: each is checked again, with its port, when it is dialled. */
    struct resolved usable = *resolved;
    const char *name = question->query.name, *reason = tenant_sift(tenant, name, PORT_ANY, &usable);
    if (reason) {
        tenant_alert(tenant, "%s was blocked by the network policy after being resolved: %s", name,
                     reason);
        answer(question, DNS_NO_SUCH_NAME, 0);
    } else if (resolved->count > 0 || is_left_to_proxy(question)) {
        answer_with_stand_in(question, resolved);
    } else {
        tenant_log(tenant, "%s was allowed, but %s", name,
                   resolved->no_such_name ? "does not exist" : "the host's DNS gave no answer");
        answer(question, resolved->no_such_name ? DNS_NO_SUCH_NAME : DNS_SERVER_FAILURE, 0);
    }
}

static void look_up(const struct question *asked)
{
    struct tenant *tenant = asked->tenant;
    struct question *question =
        tenant->question_count < QUESTIONS_MAX ? malloc(sizeof *question) : NULL;
    if (!question) {
        tenant_alert(tenant, "a lookup failed: a sandbox may have %d under way at once",
                     QUESTIONS_MAX);
        answer(asked, DNS_SERVER_FAILURE, 0);
        return;
    }
    *question = *asked;
    LIST_INSERT_HEAD(&tenant->questions, question, link);
    tenant->question_count++;
    resolver_look_up(tenant->egress->resolver, question->query.name, on_resolved, question);
}

static bool is_reverse_lookup(const char *name)
{
    const char *last_label = strrchr(name, '.');
    return last_label && streq(last_label, ".arpa");
}

void names_serve_query(struct tenant *tenant)
{
    uint8_t message[DNS_MESSAGE_MAX_BYTES];
    struct question question = { .tenant = tenant };
    socklen_t asker_size = sizeof question.asker;
    ssize_t size = recvfrom(tenant->dns.fd, message, sizeof message, MSG_DONTWAIT,
                            (struct sockaddr *)&question.asker, &asker_size);
    if (size < 0 || !dns_parse_query(message, (size_t)size, &question.query))
        return;

    const char *name = question.query.name;
    if (!*name || is_reverse_lookup(name)) {
        answer(&question, DNS_NO_SUCH_NAME, 0);
        return;
    }
    /* Clients ask for A and AAAA together. One report will do, and stand-ins are IPv4 only. */
    const char *reason = policy_refusal(&tenant->policy, &(struct target){ .name = name });
    bool wants_address = question.query.type == DNS_TYPE_A;
    if (reason && wants_address)
        tenant_report_block(tenant, name, reason);
    if (reason || !wants_address)
        answer(&question, reason ? DNS_NO_SUCH_NAME : DNS_NO_ERROR, 0);
    else if (policy_find_service(&tenant->policy, name, PORT_ANY))
        answer_with_stand_in(&question, &(struct resolved){ 0 });
    else
        look_up(&question);
}

void names_done(struct tenant *tenant)
{
    while (!TAILQ_EMPTY(&tenant->names))
        forget(tenant, TAILQ_FIRST(&tenant->names));
    struct question *question;
    LIST_FOREACH (question, &tenant->questions, link)
        question->tenant = NULL;
}
