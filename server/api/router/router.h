/*
 * From a request to its handler. The router checks credentials, finds the sandbox, wakes it and
 * reads a JSON body, so a handler cannot forget to. In a route, an omitted field is the strict
 * choice.
 *
 * An administrator reaches other keys' things under /hutch/v1/admin/, or by naming their owner in
 * Hutch-Owner. Either way the route must name its act, which the router logs before the handler
 * runs.
 */
#pragma once

#include "server/api/router/audit.h"
#include "server/api/router/destination.h"
#include "server/base/keys.h"
#include "server/sandboxes/waking.h"

/* What a handler gets. It is valid only until the handler returns; the request lives on. */
struct call {
    struct request *request;
    struct destination destination;
    struct registry *registry;
    const struct keys *keys;
    const struct key *key;   /* on control routes, and with Hutch-Owner, where it is the owner's */
    const struct key *admin; /* the caller's, if it acts across keys: then reply with no secret */
    struct sandbox *sandbox; /* named by the destination or by {id}, and that key's */
    const struct ended_sandbox *ended; /* in its place, on a route that allows that */
    json_t *body;                      /* an object, empty if the request had no body */
};

/* Replies or attaches an owner to the request, or else returns an error, which is sent. */
typedef int handler_fn(const struct call *call, struct error *err);

/* Stands in for the check of a key: sets call->sandbox, or returns an error. */
typedef int authorize_fn(struct call *call, struct error *err);

struct route {
    const char *method; /* NULL for any */
    /* "{id}" is a sandbox's id, "{name}" one or two segments, other braces one, and "*" the rest */
    const char *pattern;
    handler_fn *handler;
    const char *missing_feature; /* in place of a handler: answers 501, naming this */
    request_failure_fn *fail;    /* for a protocol with errors of its own, the router's included */
    authorize_fn *authorize;     /* for a control route whose URL carries its own credentials */
    enum service service;
    enum need need;
    enum admin_act act; /* opens it to administrators, so its replies must hold no secret then */
    bool is_public;     /* the handler runs at once and must reply: no stranger's body is kept */
    bool takes_bearer;  /* the key may come in Authorization too */
    bool is_for_metrics_key; /* that key alone may use it, and may use nothing else */
    bool is_urgent;      /* work that fills the server may be waiting for it: see struct claim */
    bool may_have_ended; /* {id} may name a sandbox of which only the log is left */
    bool streams_body;   /* the handler runs at once and reads the body itself */
};

struct router {
    struct registry *registry;
    struct keys *keys;
    struct audit *audit;
    const struct route *const *tables; /* NULL-terminated; each ends with an empty route */
};

/* What Authorization gives under that scheme, or NULL. */
const char *router_find_credential(const struct request *request, const char *scheme);
/* For an authorize_fn: sets call->key to one that may run sandboxes, from a header or ?token=. */
int router_check_token(struct call *call, struct error *err);
/* Refuses a paused sandbox to a request that has Hutch-Resume: never. */
int router_check_resume(const struct call *call, struct error *err);

/* An http_handler_fn. */
void router_handle(void *router, struct request *request);
