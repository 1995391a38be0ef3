#include "sandbox/egress/names.h"

#include "common/protocol.h"
#include "sandbox/egress/dns_message.h"

#include <stdio.h>
#include <sys/socket.h>

#define NAMES_MAX 1024
#define SENT_NAMES_MAX 64
#define UNANSWERED_MAX 64
/* With those that were answered at a deadline, while a query of theirs goes on. */
#define LOOKUPS_MAX 512
#define FEW_LOOKUPS 8
#define QUESTIONS_MAX 512
/* A client asks again at once after a failure, and should not wait for a second deadline. */
#define REUSE_SECONDS 1.0
/* 127.64.0.0/10, far from the loopback addresses that programs use. */
#define STAND_IN_BASE 0x7F400000U
#define STAND_IN_MASK 0x003FFFFFU

struct question {
    struct sockaddr_in asker;
    struct dns_query query;
    SLIST_ENTRY(question) link;
};

/* All the questions about one name share it, so a client's A and AAAA have the same outcome. */
struct name_lookup {
    struct tenant *tenant; /* NULL if it has gone meanwhile */
    char name[HOST_NAME_BYTES];
    SLIST_HEAD(, question) questions;
    double answered_at; /* 0 until then */
    enum dns_outcome outcome;
    uint32_t stand_in;
    LIST_ENTRY(name_lookup) link;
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

_Static_assert(offsetof(struct name, link) <= sizeof(struct decision),
               "hutchd must take the frame");

void names_send_recent(struct tenant *tenant)
{
    const struct name *name = TAILQ_FIRST(&tenant->names);
    for (int count = 0; name && count < SENT_NAMES_MAX; count++, name = TAILQ_NEXT(name, link))
        channel_send(tenant->link, MESSAGE_NAME, name, offsetof(struct name, link));
    channel_flush(tenant->link);
}

bool names_receive(struct tenant *tenant, const struct frame *frame)
{
    struct name sent;
    if (frame->size != offsetof(struct name, link))
        return false;
    memcpy(&sent, frame->payload, frame->size);
    if (!memchr(sent.text, '\0', sizeof sent.text) || sent.resolved.count > RESOLVED_MAX)
        return false;
    struct name *name = names_find(tenant, sent.stand_in) ? NULL : find_or_add(tenant, sent.text);
    if (name && name->stand_in == sent.stand_in)
        name->resolved = sent.resolved;
    return true;
}

/* Stand-ins are IPv4 only, so AAAA gets no record. */
static void answer(const struct tenant *tenant, const struct question *question,
                   enum dns_outcome outcome, uint32_t stand_in)
{
    uint8_t message[DNS_MESSAGE_MAX_BYTES];
    size_t size = dns_make_answer(&question->query, outcome,
                                  question->query.type == DNS_TYPE_A ? stand_in : 0, message);
    sendto(tenant->dns.fd, message, size, MSG_DONTWAIT, (const struct sockaddr *)&question->asker,
           sizeof question->asker);
}

static enum dns_outcome give_stand_in(struct tenant *tenant, const char *text,
                                      const struct resolved *resolved, uint32_t *stand_in)
{
    struct name *name = find_or_add(tenant, text);
    if (!name)
        return DNS_SERVER_FAILURE;
    name->resolved = *resolved;
    *stand_in = name->stand_in;
    tenant_log(tenant, SUBJECT(DECISION_RESOLVED, text, 0), "%s was allowed to be looked up", text);
    return DNS_NO_ERROR;
}

/* Many company networks resolve outside names only at the proxy. It must not be sent its own. */
static bool is_left_to_proxy(const struct tenant *tenant, const char *name)
{
    const char *last_label = strrchr(name, '.');
    return tenant->policy.has_proxy && last_label && !streq(last_label, ".localhost");
}

static enum dns_outcome judge(struct tenant *tenant, const char *name,
                              const struct resolved *resolved, uint32_t *stand_in)
{
    /* The name keeps them all: each is checked again, with its port, when it is dialled. */
    struct resolved usable = *resolved;
    const char *reason = tenant_sift(tenant, name, PORT_ANY, &usable);
    if (reason) {
        tenant_alert(tenant, SUBJECT(DECISION_BLOCKED, name, 0),
                     "%s was blocked by the network policy after being resolved: %s", name, reason);
        return DNS_NO_SUCH_NAME;
    }
    if (resolved->count > 0 || is_left_to_proxy(tenant, name))
        return give_stand_in(tenant, name, resolved, stand_in);
    if (resolved->no_such_name) {
        tenant_log(tenant, SUBJECT(DECISION_FAILED, name, 0), "%s was allowed, but does not exist",
                   name);
        return DNS_NO_SUCH_NAME;
    }
    tenant_alert(tenant, SUBJECT(DECISION_FAILED, name, 0),
                 "%s was allowed, but the host's DNS gave no answer", name);
    return DNS_SERVER_FAILURE;
}

static void on_resolved(void *owner, const struct resolved *resolved)
{
    struct name_lookup *lookup = owner;
    struct tenant *tenant = lookup->tenant;
    if (tenant) {
        lookup->outcome = judge(tenant, lookup->name, resolved, &lookup->stand_in);
        lookup->answered_at = ev_now(tenant->egress->loop);
        tenant->unanswered_count--;
    }
    while (!SLIST_EMPTY(&lookup->questions)) {
        AUTO_FREE struct question *question = SLIST_FIRST(&lookup->questions);
        SLIST_REMOVE_HEAD(&lookup->questions, link);
        if (tenant) {
            answer(tenant, question, lookup->outcome, lookup->stand_in);
            tenant->question_count--;
        }
    }
}

static void on_lookup_end(void *owner)
{
    AUTO_FREE struct name_lookup *lookup = owner;
    if (lookup->tenant) {
        LIST_REMOVE(lookup, link);
        lookup->tenant->lookup_count--;
    }
}

static struct name_lookup *find_lookup(const struct tenant *tenant, const char *name)
{
    double oldest = ev_now(tenant->egress->loop) - REUSE_SECONDS;
    struct name_lookup *lookup;
    LIST_FOREACH (lookup, &tenant->lookups, link)
        if (streq(lookup->name, name) && (!lookup->answered_at || lookup->answered_at > oldest))
            break;
    return lookup;
}

/* The last half of the resolver's room is for sandboxes with few lookups, as with connections. */
static bool has_room_for_lookup(const struct tenant *tenant)
{
    size_t room = RESOLVER_LOOKUPS_MAX / (tenant->lookup_count < FEW_LOOKUPS ? 1 : 2);
    return tenant->unanswered_count < UNANSWERED_MAX && tenant->lookup_count < LOOKUPS_MAX &&
           resolver_count_lookups(tenant->egress->resolver) < room;
}

/* These two return false if there is no room. */
static bool join_lookup(struct name_lookup *lookup, const struct question *asked)
{
    struct tenant *tenant = lookup->tenant;
    if (lookup->answered_at) {
        answer(tenant, asked, lookup->outcome, lookup->stand_in);
        return true;
    }
    struct question *question =
        tenant->question_count < QUESTIONS_MAX ? malloc(sizeof *question) : NULL;
    if (!question)
        return false;
    *question = *asked;
    SLIST_INSERT_HEAD(&lookup->questions, question, link);
    tenant->question_count++;
    return true;
}

static bool start_lookup(struct tenant *tenant, const struct question *asked)
{
    static const struct lookup_ops ops = { .on_resolved = on_resolved, .on_end = on_lookup_end };
    AUTO_FREE struct name_lookup *lookup =
        has_room_for_lookup(tenant) ? calloc(1, sizeof *lookup) : NULL;
    if (!lookup)
        return false;
    lookup->tenant = tenant;
    snprintf(lookup->name, sizeof lookup->name, "%s", asked->query.name);
    if (!join_lookup(lookup, asked))
        return false;
    LIST_INSERT_HEAD(&tenant->lookups, lookup, link);
    tenant->lookup_count++;
    tenant->unanswered_count++;
    resolver_look_up(tenant->egress->resolver, asked->query.name, &ops, take_pointer(&lookup));
    return true;
}

static void look_up(struct tenant *tenant, const struct question *question)
{
    struct name_lookup *lookup = find_lookup(tenant, question->query.name);
    if (lookup ? join_lookup(lookup, question) : start_lookup(tenant, question))
        return;
    tenant_alert(
        tenant, SUBJECT(DECISION_FAILED, "", 0),
        "a lookup failed: a sandbox may have %d under way at once, or fewer if DNS is slow",
        UNANSWERED_MAX);
    answer(tenant, question, DNS_SERVER_FAILURE, 0);
}

static void answer_for_service(struct tenant *tenant, const struct question *question)
{
    uint32_t stand_in = 0;
    enum dns_outcome outcome = DNS_NO_ERROR;
    if (question->query.type == DNS_TYPE_A)
        outcome = give_stand_in(tenant, question->query.name, &(struct resolved){ 0 }, &stand_in);
    answer(tenant, question, outcome, stand_in);
}

/* Other records would show code the names and addresses of the host's own network. */
static void refuse_type(struct tenant *tenant, const struct question *question)
{
    tenant_alert(tenant, SUBJECT(DECISION_BLOCKED, question->query.name, 0),
                 "a DNS query about %s was refused: a sandbox can look up only addresses, not "
                 "records such as MX, SRV or TXT",
                 question->query.name);
    answer(tenant, question, DNS_REFUSED, 0);
}

static bool is_reverse_lookup(const char *name)
{
    const char *last_label = strrchr(name, '.');
    return last_label && streq(last_label, ".arpa");
}

void names_serve_query(struct tenant *tenant)
{
    uint8_t message[DNS_MESSAGE_MAX_BYTES];
    struct question question = { 0 };
    socklen_t asker_size = sizeof question.asker;
    ssize_t size = recvfrom(tenant->dns.fd, message, sizeof message, MSG_DONTWAIT,
                            (struct sockaddr *)&question.asker, &asker_size);
    if (size < 0 || !dns_parse_query(message, (size_t)size, &question.query))
        return;

    const char *name = question.query.name;
    if (!*name || is_reverse_lookup(name)) {
        answer(tenant, &question, DNS_NO_SUCH_NAME, 0);
        return;
    }
    /* Clients ask for A and AAAA together, and one report will do. */
    const char *reason = policy_refusal(&tenant->policy, &(struct target){ .name = name });
    uint16_t type = question.query.type;
    if (reason && type != DNS_TYPE_AAAA)
        tenant_report_block(tenant, name, 0, reason);
    if (reason)
        answer(tenant, &question, DNS_NO_SUCH_NAME, 0);
    else if (type != DNS_TYPE_A && type != DNS_TYPE_AAAA)
        refuse_type(tenant, &question);
    else if (policy_find_service(&tenant->policy, name, PORT_ANY))
        answer_for_service(tenant, &question);
    else
        look_up(tenant, &question);
}

void names_done(struct tenant *tenant)
{
    while (!TAILQ_EMPTY(&tenant->names))
        forget(tenant, TAILQ_FIRST(&tenant->names));
    struct name_lookup *lookup;
    LIST_FOREACH (lookup, &tenant->lookups, link)
        lookup->tenant = NULL;
}
