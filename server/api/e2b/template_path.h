/* What the path of a route for templates names. */
#pragma once

#include "server/api/router/router.h"
#include "server/builds/library.h"

/* Exactly one of tpl and settings is set. */
struct template_path {
    struct template_reference reference;
    struct key_template *tpl;
    const struct template_settings *settings; /* the operator's */
    const char *rest;                         /* what follows "/builds/" or "/files/", or "" */
};

/* Another key's template looks the same as none. */
int template_path_find(const struct call *call, const char *name, size_t length,
                       struct template_path *out, struct error *err);
int template_path_read(const struct call *call, struct template_path *out, struct error *err);
/* Refuses one of the operator's. */
int template_path_check_own(const struct template_path *path, struct error *err);
int template_path_read_own(const struct call *call, struct template_path *out, struct error *err);
int template_path_read_build(const struct call *call, struct build **out, struct error *err);
