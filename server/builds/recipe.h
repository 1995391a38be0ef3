/* What a client asks a build to do, once checked. */
#pragma once

#include "server/builds/library.h"

enum step_type {
    STEP_PULL, /* only ever the first, and not a client's */
    STEP_RUN,
    STEP_COPY,
    STEP_ENV,
    STEP_WORKDIR,
    STEP_USER,
};

struct step {
    enum step_type type;
    json_t *args;           /* strings, as many as its type needs */
    const char *files_hash; /* of a COPY */
    bool is_forced;
};

struct recipe {
    json_t *body; /* has the steps' strings */
    const struct template_settings *base;
    struct layer *layer; /* of the key's template that it starts from, or NULL */
    json_t *profile;     /* likewise, but never NULL */
    json_t *pull_envs;   /* may hold a password */
    const char *origin;  /* as the client named it */
    const char *start, *ready;
    struct step *steps;
    size_t step_count;
};

extern const char *const step_type_names[STEP_USER + 1];

#define AUTO_RECIPE AUTO(recipe_done)
/* Fills a zeroed recipe from E2B's request. It needs recipe_done even after a failure. */
int recipe_read(const struct library *library, const char *owner, json_t *body, struct recipe *out,
                struct error *err);
void recipe_done(struct recipe *recipe);

/* NULL if it has no such argument, or an empty one. */
const char *step_argument(const struct step *step, size_t index);
