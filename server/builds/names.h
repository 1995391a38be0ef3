/* How clients name a key's templates: [NAMESPACE/]NAME[:TAG], in any case. */
#pragma once

#include "common/error.h"

#define BUILD_ID_BYTES (36 + 1) /* a UUID */
#define KEY_TEMPLATE_NAME_BYTES (128 + 1)
#define TAG_BYTES (64 + 1)
#define TAG_DEFAULT "default"

struct template_reference {
    char name[KEY_TEMPLATE_NAME_BYTES]; /* or the template's id */
    char tag[TAG_BYTES];                /* or a build's id; empty if none was given */
};

/* These give lower case. */
int names_read_reference(const char *text, size_t length, struct template_reference *out,
                         struct error *err);
/* For a tag that is to be given, which must not look like a build's id. */
int names_read_new_tag(const char *text, char out[TAG_BYTES], struct error *err);
/* Refuses a name that the API's paths could not tell from their own words. */
int names_check_new_name(const char *name, struct error *err);
int names_make_build_id(char out[BUILD_ID_BYTES], struct error *err);
