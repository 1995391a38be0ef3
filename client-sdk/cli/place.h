/* An operand that is a local path, or SANDBOX:PATH, or names something else in a sandbox so. */
#pragma once

#include "cli.h"

#define SANDBOX_ID_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789"

struct place {
    char sandbox_id[128]; /* empty for a local path */
    const char *path;
};

static inline struct place place_parse(const char *text)
{
    struct place place = { .path = text };
    size_t length = strspn(text, SANDBOX_ID_LETTERS);
    if (length > 0 && length < sizeof place.sandbox_id && text[length] == ':') {
        memcpy(place.sandbox_id, text, length);
        place.path = text + length + 1;
    }
    return place;
}

/* The first operand, which must have both parts. */
static inline int place_of_handle(const struct invocation *invocation, struct place *out,
                                  hutch_error *err)
{
    const struct command *command = invocation->command;
    *out = place_parse(invocation->operands[0]);
    if (*out->sandbox_id && *out->path)
        return 0;
    return fail(err, EUSAGE, "%s needs %s, as --detach prints it", command->name,
                command->operands);
}
