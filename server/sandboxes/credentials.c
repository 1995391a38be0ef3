#include "server/sandboxes/credentials.h"

#include "server/sandboxes/network_policy.h"
#include "server/secrets/header_rules.h"

struct renewal {
    struct waiters waiters;
    size_t unfinished;
    struct error failure; /* the first; its code is 0 if there was none */
    struct waiter links[];
};

struct trust_update {
    struct instance_stream *stream;
    struct waiters waiters;
};

static bool uses_secrets_of(const struct sandbox *sandbox, const char *owner)
{
    return sandbox->network && header_rules_shown(sandbox->record.network_rules) &&
           streq(sandbox->record.owner, owner);
}

static void on_link_renewed(void *owner, const struct error *err)
{
    struct renewal *renewal = owner;
    if (err && !renewal->failure.code)
        renewal->failure = *err;
    if (--renewal->unfinished > 0)
        return;
    if (renewal->failure.code)
        error_prefix(&renewal->failure, "the change is stored, but some sandbox may not have it");
    waiters_finish(&renewal->waiters, renewal->failure.code ? &renewal->failure : NULL);
    free(renewal);
}

static void renew(struct sandbox *sandbox, struct waiter *waiter)
{
    AUTO_JSON json_t *policy = NULL;
    struct error err;
    if (network_policy_make(&sandbox->registry->secrets, &sandbox->record,
                            sandbox->record.network_rules, &policy, &err) < 0)
        log_sandbox(LOG_LEVEL_ERROR, sandbox->record.id, "sandbox has no network: %s", err.message);
    network_link_renew(sandbox->network, policy, waiter);
}

void credentials_follow_secrets(void *registry, const char *owner, struct waiter *waiter)
{
    const struct sandbox_list *sandboxes = &((struct registry *)registry)->sandboxes;
    size_t count = 0;
    struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, sandboxes, link)
        count += uses_secrets_of(sandbox, owner);
    struct renewal *renewal = calloc(1, sizeof *renewal + count * sizeof(struct waiter));
    if (!renewal) {
        TAILQ_FOREACH (sandbox, sandboxes, link)
            if (uses_secrets_of(sandbox, owner))
                renew(sandbox, NULL);
        waiter_finish(waiter, error_format(&(struct error){ 0 }, ENOMEM,
                                           "the change is stored, but there was no memory to "
                                           "see it into force"));
        return;
    }
    TAILQ_INIT(&renewal->waiters);
    waiters_add(&renewal->waiters, waiter);
    renewal->unfinished = count + 1; /* and this loop */
    struct waiter *next = renewal->links;
    TAILQ_FOREACH (sandbox, sandboxes, link)
        if (uses_secrets_of(sandbox, owner)) {
            *next = (struct waiter){ .on_done = on_link_renewed, .owner = renewal };
            renew(sandbox, next++);
        }
    on_link_renewed(renewal, NULL);
}

static void finish_trust_update(void *owner, const struct error *err)
{
    AUTO_FREE struct trust_update *update = owner;
    waiters_finish(&update->waiters, err);
}

static bool on_trust_frame(void *owner, const struct frame *frame)
{
    struct trust_update *update = owner;
    if (frame->type != MESSAGE_ACCEPTED)
        return false;
    instance_stream_close(update->stream);
    finish_trust_update(update, NULL);
    return true;
}

int credentials_update_trust(struct sandbox *sandbox, struct waiter *waiter, struct error *err)
{
    static const struct instance_stream_ops ops = { .on_frame = on_trust_frame,
                                                    .on_failed = finish_trust_update };
    AUTO_BUFFER struct buffer authority = { 0 };
    AUTO_FREE struct trust_update *update = malloc(sizeof *update);
    if (!update)
        return error_errno(err, "change what the sandbox trusts");
    if (network_policy_write_authority(&sandbox->registry->secrets, &sandbox->record, &authority,
                                       err) < 0 ||
        sandbox_open_stream(sandbox, &ops, update, &update->stream, err) < 0)
        return error_result(err);
    channel_send(update->stream->channel, MESSAGE_TRUST, buffer_data(&authority),
                 buffer_size(&authority));
    TAILQ_INIT(&update->waiters);
    waiters_add(&take_pointer(&update)->waiters, waiter);
    return 0;
}
