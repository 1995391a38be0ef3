/* PUT /sandboxes/{id}/network replaces a sandbox's rules, and answers once they are in force. */
#include "server/e2b/routes.h"

#include "server/network/rules.h"

static void on_applied(void *request, const struct error *err)
{
    if (err)
        request_fail(request, err);
    else
        request_reply_empty(request, 204);
}

static void on_client_left(void *link)
{
    network_link_stop_waiting(link);
}

int e2b_update_network(const struct call *call, struct error *err)
{
    static const struct request_ops ops = { .on_close = on_client_left };
    AUTO_JSON json_t *rules = NULL;
    if (network_rules_read(call->body, call->body, &rules, err) < 0 ||
        sandbox_set_network_rules(call->sandbox, rules, on_applied, call->request, err) < 0)
        return error_result(err);
    sandbox_log_add(&call->sandbox->log, "network: the rules were replaced");
    request_attach(call->request, &ops, call->sandbox->network);
    return 0;
}
