/*
 * Looks for the start of a request inside a request's body.
 *
 * A server that answers without reading a body takes it for the next request. If that request is
 * unfinished, the next head that we send completes it, and a rule's headers land in a request that
 * nobody checked.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Zeroed for each body. */
struct body_scan {
    uint64_t recent_bytes;
    bool has_mark;
};

/* Give it the body in order. True once that could hold a request's first line. */
bool body_scan_feed(struct body_scan *scan, const char *data, size_t size);
