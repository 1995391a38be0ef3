/* The contents that init makes without asking a kernel. Each is NULL if out of memory. */
#pragma once

#include "sandbox/init/history/executions.h"

/* Completes the kernel's own answer, which may be NULL. */
json_t *replies_kernel_info(const char *language, json_t *answer);
/* From the sandbox's history of that context. */
json_t *replies_history(const struct executions *history, const char *context_id,
                        const json_t *request);
/* Checks a complete_, inspect_ or is_complete_request, and keeps the fields that a kernel needs. */
int replies_read_question(const json_t *content, json_t **out, struct error *err);
/* For a kernel that takes no inquiries. */
json_t *replies_no_answer(const char *inquiry_type, const json_t *question);
