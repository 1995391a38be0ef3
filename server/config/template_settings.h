/* One template: its section of the config file, laid over the server's options. */
#pragma once

#include "sandbox/confine/share.h"
#include "server/config/network_settings.h"

#define TEMPLATES_MAX 32
#define TEMPLATE_NAME_BYTES (64 + 1)
/* The SDKs' two defaults. Both mean the first template. */
#define TEMPLATE_DEFAULT_NAME "code-interpreter-v1"
#define TEMPLATE_DEFAULT_ALIAS "base"

enum template_role {
    TEMPLATE_NAMED,
    TEMPLATE_DEFAULT,
    /* The built-in one, under --default-template. It starts only for what was stored from it. */
    TEMPLATE_DISPLACED,
};

/* Pointers are owned, and NULL where the section gives nothing. */
struct template_settings {
    char name[TEMPLATE_NAME_BYTES];
    enum template_role role;
    json_t *requirements, *preload;     /* arrays of strings */
    json_t *apt_packages, *build_steps; /* likewise */
    json_t *jupyter_languages;          /* likewise */
    bool no_usual_preload;
    char *requirements_file;
    char *startup_script;
    uint32_t max_startup_seconds, max_build_seconds;
    json_t *envs;

    uint32_t pool_size;
    bool allows_root; /* which a sandbox then has in the full mode */
    struct sandbox_limits limits;
    struct share_list shares;
    struct network_settings network;

    uint64_t given;     /* a bit for each of the server's options that the section sets */
    struct error fault; /* unless its code is 0, why this template cannot be offered */
};

int template_settings_init(struct template_settings *settings, const char *name, struct error *err);
void template_settings_done(struct template_settings *settings);

bool template_settings_has_name(const struct template_settings *settings, const char *name);
bool template_settings_has_root(const struct template_settings *settings);
bool template_settings_needs_build(const struct template_settings *settings);
/* Whether it has an image of its own. */
bool template_settings_changes_system(const struct template_settings *settings);

/* Each takes one setting's value. */
int template_settings_add_requirement(json_t **list, const char *text, struct error *err);
int template_settings_add_apt_packages(json_t **list, const char *text, struct error *err);
int template_settings_add_build_step(json_t **list, const char *text, struct error *err);
int template_settings_add_preload(json_t **list, const char *text, struct error *err);
int template_settings_add_languages(json_t **list, const char *text, struct error *err);
int template_settings_add_env(json_t **envs, const char *text, struct error *err);
