/* The steps of a create that other APIs share. */
#pragma once

#include "server/api/router/router.h"
#include "server/sandboxes/creation.h"

typedef void create_reply_fn(struct request *request, struct sandbox *sandbox);

/* Fills in what follows from a templateID. */
int create_choose_template(const struct call *call, const char *id, struct sandbox_request *out,
                           struct error *err);
/* reply is called once the sandbox runs. If the client leaves before that, it is killed. */
int create_for_caller(const struct call *call, const struct sandbox_request *request,
                      create_reply_fn *reply, struct error *err);
