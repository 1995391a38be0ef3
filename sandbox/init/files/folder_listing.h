/* A folder's entries as JSON. */
#pragma once

#include "common/buffer.h"
#include "common/error.h"
#include "sandbox/init/files/file_entry.h"

/* NULL if out of memory. */
typedef json_t *entry_describe_fn(struct file_entry entry, struct entry_names *names);

/* Appends an array of what lies in the folder at path, down to that depth. */
int folder_listing_append(const char *path, uint32_t depth, entry_describe_fn *describe,
                          struct buffer *text, struct error *err);
