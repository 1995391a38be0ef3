/*
 * data/store.db: a row for each stored sandbox and each snapshot. A row is a JSON object by column.
 * Everything here blocks, and a change is durable when it returns, or else with its transaction.
 */
#pragma once

#include "common/error.h"

#include <sqlite3.h>

/* Covers the tables and the names of files. What is inside an archive has its own version. */
#define STORE_FORMAT_VERSION 5

enum record_table {
    RECORDS_OF_SANDBOXES,
    RECORDS_OF_SNAPSHOTS,
    RECORDS_OF_LAYERS,
    RECORDS_OF_VOLUMES,
    RECORDS_OF_SECRETS,
    RECORDS_OF_TEMPLATES,
    RECORDS_OF_BUILDS,
    RECORDS_OF_USAGE,
};

enum record_change {
    RECORD_PUT,    /* replaces a row with the same owner and id */
    RECORD_DELETE, /* needs only those two */
};

/* Opens or creates a private database in data/. *out needs closing even after a failure. */
int records_connect(int data_fd, const char *name, sqlite3 **out, struct error *err);

bool records_exist(int data_fd);
/* Creates it if it is missing, upgrades an older format and refuses a newer. data_fd stays open. */
int records_open(int data_fd, sqlite3 **out, struct error *err);
/* An array of every row, oldest first. */
int records_read(sqlite3 *db, enum record_table table, json_t **out, struct error *err);
int records_change(sqlite3 *db, enum record_table table, enum record_change change,
                   const json_t *row, struct error *err);
int records_begin(sqlite3 *db, struct error *err);
int records_commit(sqlite3 *db, struct error *err);
/* For a transaction in which anything has failed, its commit included. */
void records_roll_back(sqlite3 *db);
/* True also when that cannot be found out. */
bool records_may_name_archive(sqlite3 *db, const char *name);

/* Copies a column into an array of char. False if it is missing, empty or too long. */
#define RECORD_COPY_TEXT(row, column, array) record_copy_text(row, column, array, sizeof(array))
bool record_copy_text(const json_t *row, const char *column, char *out, size_t capacity);
