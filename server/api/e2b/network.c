/*
 * PUT /sandboxes/{id}/network replaces a sandbox's rules. It answers once they are in force, and in
 * any record too, so that a crash cannot bring looser ones back.
 */
#include "server/api/e2b/routes.h"

#include "common/json.h"
#include "server/config/network_rules.h"
#include "server/sandboxes/credentials.h"
#include "server/secrets/header_rules.h"

struct update {
    struct request *request;
    struct network_link *link; /* until egress has answered */
    struct waiter recording, trusting;
    bool is_recorded, awaits_trust;
    struct error failure; /* the first; its code is 0 if there was none */
};

static void update_free(void *owner)
{
    AUTO_FREE struct update *update = owner;
    if (update->link)
        network_link_stop_waiting(update->link);
    waiter_cancel(&update->recording);
    waiter_cancel(&update->trusting);
}

static void reply_if_done(struct update *update, const struct error *err)
{
    if (err && !update->failure.code)
        update->failure = *err;
    if (update->link || !update->is_recorded || update->awaits_trust)
        return;
    if (update->failure.code)
        request_fail(update->request, &update->failure);
    else
        request_reply_empty(update->request, 204);
    update_free(update);
}

static void on_applied(void *owner, const struct error *err)
{
    struct update *update = owner;
    update->link = NULL;
    reply_if_done(update, err);
}

static void on_recorded(void *owner, const struct error *err)
{
    struct update *update = owner;
    update->is_recorded = true;
    reply_if_done(update, err);
}

static void on_trusted(void *owner, const struct error *err)
{
    struct update *update = owner;
    update->awaits_trust = false;
    reply_if_done(update, err);
}

int e2b_read_network(const struct call *call, const json_t *network, json_t **out,
                     struct error *err)
{
    const struct registry *registry = call->registry;
    AUTO_JSON json_t *rules = NULL;
    if (network_rules_read(call->body, network, &rules, err) < 0 ||
        header_rules_add(&registry->secrets, call->key->hash, json_get(network, "rules"),
                         !*registry->options->node, rules, err) < 0)
        return error_result(err);
    *out = take_pointer(&rules);
    return 0;
}

int e2b_update_network(const struct call *call, struct error *err)
{
    static const struct request_ops ops = { .on_close = update_free };
    AUTO_JSON json_t *rules = NULL;
    AUTO_FREE struct update *owned = malloc(sizeof *owned);
    if (!owned)
        return error_errno(err, "change the rules");
    *owned =
        (struct update){ .request = call->request,
                         .link = call->sandbox->network,
                         .recording = { .on_done = on_recorded, .owner = owned },
                         .trusting = { .on_done = on_trusted, .owner = owned },
                         .awaits_trust = header_rules_shown(call->sandbox->record.network_rules) };
    if (port_settings_check_unchanged(call->sandbox->record.ports, call->body, err) < 0 ||
        e2b_read_network(call, call->body, &rules, err) < 0 ||
        sandbox_set_network_rules(call->sandbox, rules, on_applied, owned, err) < 0)
        return error_result(err);

    struct update *update = take_pointer(&owned);
    sandbox_log_tell(&call->sandbox->log, ENTRY_INFO(ENTRY_RULES), "was given new network rules");
    request_attach(call->request, &ops, update);
    update->awaits_trust |= header_rules_shown(rules) != NULL;
    if (update->awaits_trust &&
        credentials_update_trust(call->sandbox, &update->trusting, err) < 0) {
        update->awaits_trust = false;
        update->failure = *err;
    }
    if (sandbox_update_record(call->sandbox, &update->recording, err) < 0)
        on_recorded(update, err);
    return 0;
}
