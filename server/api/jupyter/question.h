/* A request that waits while init acts on a sandbox's contexts, and is answered in Jupyter's form.
 */
#pragma once

#include "server/http/request.h"
#include "server/sandboxes/sandbox.h"

/*
 * Gets init's answer, or NULL and an error, and must reply. The request is NULL if its client has
 * left, and the sandbox is if it has ended.
 */
typedef void question_answered_fn(struct request *request, struct sandbox *sandbox,
                                  const json_t *answer, const struct error *err);

/* About the kernel's context. Takes over the request, if it succeeds. */
int question_ask(struct request *request, struct sandbox *sandbox, const char *action,
                 question_answered_fn *on_answered, struct error *err);
