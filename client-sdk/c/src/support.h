/* What every part of the library needs: errors, options and JSON. */
#pragma once

#include "common/json.h"

#include <hutch.h>

/* A macro, so that compilers and analysers can see that the result is negative. */
#define fail(err, code, ...) negative(hutch_error_set(err, code, __VA_ARGS__))
#define fail_no_memory(err) fail(err, ENOMEM, "out of memory")
#define fail_cancelled(err) fail(err, ECANCELED, "cancelled")

static inline int negative(int result)
{
    return result < 0 ? result : -EIO;
}

/* Hands on an error that was kept apart, since err may be NULL. */
static inline int fail_as(hutch_error *err, const hutch_error *cause)
{
    if (err)
        *err = *cause;
    return negative(-cause->code);
}

/* Copies the caller's options, of any release or NULL, into this release's struct. */
#define options_import(own, given, err) options_copy(own, sizeof *(own), given, err)
int options_copy(void *own, size_t own_size, const void *given, hutch_error *err);

/* Sets a member to the text, which must be UTF-8. NULL sets nothing. */
int set_text(json_t *object, const char *key, const char *text, hutch_error *err);
/* Sets a member to an object made of "name=value" strings. NULL sets nothing. */
int set_pairs(json_t *object, const char *key, const char *const *pairs, hutch_error *err);
/* 0 sets nothing. */
int set_seconds(json_t *object, const char *key, uint64_t seconds, hutch_error *err);

/* "" unless the member is a string without NUL. */
const char *get_text(const json_t *object, const char *key);
/* 0 unless the member is a whole number above that. */
uint64_t get_count(const json_t *object, const char *key);
/* The strings of an array, ending with NULL. Free only the list. NULL if out of memory. */
const char **list_texts(const json_t *array);
/* One line of ASCII, to be freed; NULL if out of memory. */
char *dump_json(const json_t *json);
int parse_reply(const char *data, size_t size, json_t **out, hutch_error *err);

/* before, then the name in percent-encoding, then after. To be freed; NULL if out of memory. */
char *make_path(const char *before, const char *name, const char *after);
/* Whether it can be put in a header or a request line without changing their structure. */
bool is_token(const char *text);
