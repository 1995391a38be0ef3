/*
 * data/logs.db: a row for the log of each sandbox, live or ended. It is apart from the store, with
 * a thread of its own, so that no create or kill waits for it. Nothing depends on it: while it
 * cannot be written, or has a newer format, the changes wait in memory. A damaged one is started
 * afresh.
 *
 * A row is a JSON object: "owner", "summary" and "entries" are strings, and "ended_at" is a Unix
 * time, or 0 while the sandbox lives. No row may change once it has been given to this module.
 */
#pragma once

#include "common/error.h"

#include <ev.h>

struct log_file;

/* Called before each batch, to put the rows that have changed. Returns whether it has more. */
typedef bool log_file_collect_fn(void *owner);

/* Blocks. *rows is an object by sandbox id, with the earliest to end first. data_fd is borrowed. */
int log_file_open(struct ev_loop *loop, int data_fd, log_file_collect_fn *collect, void *owner,
                  struct log_file **out, json_t **rows, struct error *err);
/* Drops what has not been written. Accepts NULL. */
void log_file_free(struct log_file *file);

/* Has a batch written soon. */
void log_file_schedule(struct log_file *file);
/* Takes over row. These two also schedule a batch. */
void log_file_put(struct log_file *file, const char *id, json_t *row);
void log_file_delete(struct log_file *file, const char *id);
/* Blocks until every change is written, or a write has failed. */
void log_file_flush(struct log_file *file);
