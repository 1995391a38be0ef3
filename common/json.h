/* jansson, with the flags and checks that the wire needs. */
#pragma once

#include "common/buffer.h"
#include "common/error.h"

/* A JSON string of any bytes, repaired into UTF-8; NULL if out of memory. */
json_t *json_from_bytes(const char *data, size_t size);
json_t *json_from_text(const char *text);
/* The string's value, or NULL if json is not a string or holds a NUL. */
const char *json_plain_text(const json_t *json);
/* Adds more to object. Takes over both references; NULL if either is, or out of memory. */
json_t *json_merge(json_t *object, json_t *more);
/* Appends compact ASCII-only JSON. Returns 0 or -ENOMEM, which a NULL json also gives. */
int json_append(struct buffer *out, const json_t *json);
/* The same for what json_from_bytes would make, several times faster. */
int json_append_bytes(struct buffer *out, const char *data, size_t size);

/*
 * json_loadb, except that half a surrogate pair becomes U+FFFD. JavaScript writes one for text that
 * was cut inside an emoji. Out of memory, failure may have no text.
 */
json_t *json_parse(const char *data, size_t size, size_t flags, json_error_t *failure);
/* Parses a request's body, which must be an object. Errors never quote it: it may hold secrets. */
int json_parse_object(const char *data, size_t size, json_t **out, struct error *err);

int json_read_unsigned(const json_t *value, const char *name, uint32_t *out, struct error *err);

/* Optional fields. SDKs send null for "not given"; that, like absence, leaves *out alone. */
json_t *json_get(const json_t *object, const char *key);
int json_get_text(const json_t *object, const char *key, const char **out, struct error *err);
int json_get_bool(const json_t *object, const char *key, bool *out, struct error *err);
int json_get_unsigned(const json_t *object, const char *key, uint32_t *out, struct error *err);
/* Whether it is one of the ways in which SDKs say that a feature is not wanted. */
bool json_is_unset(const json_t *value);
