/* Host folders that the operator shares with sandboxes (--mount). */
#pragma once

#include "common/error.h"
#include "sandbox/confine/spec.h"

struct share {
    char *typed_path; /* on the host, before any link is followed */
    char *host_path;
    char *guest_path;
    bool writable;
};

struct share_list {
    struct share items[SHARES_MAX];
    size_t count;
};

/* Whether one more thing may be mounted at that absolute, plain path in a sandbox. */
int share_list_check_path(const struct share_list *list, const char *path, struct error *err);
/* Parses HOST:GUEST[:ro|:rw], resolves the host path and checks the guest's. */
int share_list_add(struct share_list *list, const char *text, struct error *err);
/* Adds a copy of each of the others, with the same checks. */
int share_list_extend(struct share_list *list, const struct share_list *others, struct error *err);
void share_list_done(struct share_list *list);

void shares_describe(const struct share_list *list, struct sandbox_spec *spec);
