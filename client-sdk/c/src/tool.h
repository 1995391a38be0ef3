#pragma once

#include "support.h"

struct tool_service {
    const hutch_tool *const *tools; /* may be NULL */
    hutch_request_options sending;  /* the sandbox, and what may cancel an answer */
    /* It sent the cell. Any other client leaves a call that it has no tool for to one that has. */
    bool is_caller;
};

/* Adds them to the body of /execute. tools may be NULL. */
int tools_declare(json_t *body, const hutch_tool *const *tools, hutch_error *err);
/* Runs a tool_call event, given as text and parsed. Fails only if no answer could be sent. */
int tools_serve(const struct tool_service *service, const char *line, const json_t *fields,
                hutch_error *err);
