/* The templates that a server offers, and the names by which they are found. */
#pragma once

#include "server/config/template_settings.h"

struct template_list {
    struct template_settings items[TEMPLATES_MAX]; /* the default one is first */
    size_t count;
    struct template_settings inherited; /* the server's options, for what a section leaves out */
    char *default_name;                 /* --default-template, or NULL; options_done frees it */
    bool has_default_section;
    json_t *unbuilt; /* the ready-made templates left out, each with the command that builds it */
};

void template_list_done(struct template_list *list);
/* Moves the one of default_name to the front. Call it once all are in the list. */
int template_list_choose_default(struct template_list *list, struct error *err);
/* Forgets the other templates. */
int template_list_keep(struct template_list *list, const char *name, struct error *err);

/* NULL if there is none of that name. */
const struct template_settings *template_list_get(const struct template_list *list,
                                                  const char *name);
/* The same, where none is an error. It lists the known names. */
int template_list_find(const struct template_list *list, const char *name,
                       const struct template_settings **out, struct error *err);
/* For the name in a stored record, whose meaning does not follow --default-template. */
int template_list_find_stored(const struct template_list *list, const char *name,
                              const struct template_settings **out, struct error *err);
uint32_t template_list_largest_disk_mb(const struct template_list *list);
