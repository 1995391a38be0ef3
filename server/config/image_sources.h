/* References to OCI images, and the registries from which the operator lets keys pull them. */
#pragma once

#include "common/error.h"

#define IMAGE_SOURCES_DEFAULT "docker.io", "ghcr.io", "quay.io"
#define IMAGE_REFERENCE_BYTES 512

struct image_reference {
    /* In full, such as docker.io/library/python:3, with either a tag or a digest. */
    char text[IMAGE_REFERENCE_BYTES];
    size_t host_length, name_length; /* the name includes the host */
};

int image_reference_parse(const char *text, struct image_reference *out, struct error *err);

/* Takes one value of --allow-registry. The list is NULL until the option is given. */
int image_sources_add(json_t **sources, const char *text, struct error *err);
/* NULL past the last one. */
const char *image_sources_get(const json_t *sources, size_t index);
/* -EACCES unless the list allows it. is_plain says whether its registry may lack TLS. */
int image_sources_check(const json_t *sources, const struct image_reference *reference,
                        bool *is_plain, struct error *err);
