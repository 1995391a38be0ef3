/*
 * Checks JSON without building it. A tree can take eighty times the memory of its text, which is
 * too much to spend on something that is only being passed on.
 */
#pragma once

#include "common/base.h"

#define JSON_SCAN_MAX_DEPTH 256

/* Gets a member's name and value as they are written, quotes included. False stops the scan. */
typedef bool json_member_fn(void *context, const char *name, size_t name_size, const char *value,
                            size_t value_size);

/* Whether data is one object in printable ASCII, all of whose members on_member accepts. */
bool json_scan_object(const char *data, size_t size, json_member_fn *on_member, void *context);
