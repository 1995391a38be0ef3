/*
 * The tools that MCP offers, as hutchd, init and hutch-toolset agree on them.
 *
 * A result is one byte of enum toolset_outcome and then text, with images apart. It never travels
 * as JSON: hutchd writes all of that itself, so a sandbox has no say in a message's structure.
 */
#pragma once

#include "common/base.h"

enum toolset_outcome {
    TOOLSET_SUCCEEDED = 's',
    TOOLSET_FAILED = 'f',
};

enum toolset_wishes {
    TOOLSET_WITH_PROGRESS = 'p',
    TOOLSET_WITHOUT_PROGRESS = '-',
};

#define TOOLSET_PROGRESS_MAX_BYTES 512
#define TOOLSET_REQUEST_MAX_BYTES (8 * MIB)
/* What a file tool shows. Notes come on top, and all of it fits a frame. */
#define TOOLSET_TEXT_BYTES ((size_t)100000)
#define TOOLSET_TEXT_MAX_BYTES (TOOLSET_TEXT_BYTES + 16 * KIB)
/* In base64. Model APIs refuse larger ones. */
#define TOOLSET_IMAGE_MAX_BYTES (5 * MIB)
#define TOOLSET_IMAGES_MAX_BYTES (10 * MIB)
#define TOOLSET_IMAGES_MAX 10
/* Of those that a cell made. */
#define TOOLSET_FILES_MAX 40

/* The media type that an image's first bytes show, or NULL. */
#define TOOLSET_SIGNATURE_BYTES 12
const char *toolset_sniff_image(const char *data, size_t size);
/* The same type as a static string, or NULL if the above never gives it. */
const char *toolset_find_image_type(const char *name, size_t size);
/* Whether text has only characters of standard base64, none of which JSON escapes. */
bool toolset_is_base64(const char *text, size_t size);
