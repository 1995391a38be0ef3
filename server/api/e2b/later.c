#include "server/api/e2b/later.h"

static void later_free(struct later **later)
{
    json_decref((*later)->json);
    free(*later);
}

static void on_done(void *owner, const struct error *err)
{
    AUTO(later_free) struct later *later = owner;
    if (err)
        request_fail(later->request, err);
    else if (later->reply)
        later->reply(later);
    else
        request_reply_empty(later->request, 204);
}

static void on_client_left(void *owner)
{
    AUTO(later_free) struct later *later = owner;
    waiter_cancel(&later->waiter);
}

struct later *later_new(const struct call *call, later_reply_fn *reply, struct error *err)
{
    static const struct request_ops ops = { .on_close = on_client_left };
    struct later *later = malloc(sizeof *later);
    if (!later) {
        error_format(err, ENOMEM, "no memory for the request");
        return NULL;
    }
    *later = (struct later){ .waiter = { .on_done = on_done, .owner = later },
                             .request = call->request,
                             .registry = call->registry,
                             .reply = reply };
    if (call->sandbox)
        memcpy(later->sandbox_id, call->sandbox->record.id, sizeof later->sandbox_id);
    request_attach(call->request, &ops, later);
    return later;
}

static void reply_with_json(const struct later *later)
{
    request_reply_json(later->request, later->status, json_incref(later->json));
}

struct later *later_new_with_json(const struct call *call, unsigned status, json_t *json,
                                  struct error *err)
{
    AUTO_JSON json_t *owned = json;
    struct later *later = later_new(call, reply_with_json, err);
    if (later) {
        later->status = status;
        later->json = take_pointer(&owned);
    }
    return later;
}

int later_started(struct later *later, int result)
{
    if (result < 0) {
        request_attach(later->request, NULL, NULL);
        later_free(&later);
    }
    return result;
}

int later_once_recorded(const struct call *call, later_reply_fn *reply, struct error *err)
{
    struct later *later = later_new(call, reply, err);
    if (!later)
        return error_result(err);
    sandbox_await_record(call->sandbox, &later->waiter);
    return 0;
}
