/*
 * What a successor must know of a running sandbox, in a file in memory that the supervisor holds.
 * The server may be killed at any moment, so each version replaces the last in one step.
 */
#pragma once

#include "common/error.h"

/* Returns an empty one. */
int live_record_new(struct error *err);
int live_record_write(int fd, const json_t *json, struct error *err);
/* *out is NULL if it is empty. */
int live_record_read(int fd, json_t **out, struct error *err);
/* These three accept -1. */
void live_record_clear(int fd);

/* Apart from the JSON: whether init may have been told to hold back, for a shortage. */
void live_record_set_restrained(int fd, bool is_restrained);
bool live_record_is_restrained(int fd);
