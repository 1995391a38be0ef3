/* A request that waits while init acts on a kernel's context. */
#pragma once

#include "server/http/request.h"
#include "server/sandboxes/sandbox.h"

/*
 * Must reply, unless the request is NULL because its client has left. The error is NULL on
 * success. The sandbox is NULL if the error may be its end, and is then not to be killed.
 */
typedef void question_answered_fn(struct request *request, struct sandbox *sandbox,
                                  const struct error *err);

/* The action is one of MESSAGE_CONTEXTS. Takes over the request, if it succeeds. */
int question_ask(struct request *request, struct sandbox *sandbox, const char *action,
                 question_answered_fn *on_answered, struct error *err);
