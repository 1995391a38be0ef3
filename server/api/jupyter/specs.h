/*
 * Kernel specs. A kernel's name is LANGUAGE or LANGUAGE-in-TEMPLATE, where "python3" stands for
 * python. Listing them starts nothing, as it goes by the templates' settings alone.
 */
#pragma once

#include "server/config/template_list.h"

#define SPEC_DEFAULT_NAME "python3"
#define SPEC_LANGUAGE_BYTES (64 + 1)

/* False if the name cannot be a kernel's. */
bool spec_read_language(const char *name, char language[SPEC_LANGUAGE_BYTES]);
/* Whether every template has it. */
bool spec_is_built_in(const char *language);
/* The templateID on which a kernel of that name runs. It borrows from either argument. */
const char *spec_find_template(const struct template_list *templates, const char *name);
/* An object with each spec under its name; NULL if out of memory. */
json_t *specs_list(const struct template_list *templates);
