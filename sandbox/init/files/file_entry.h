/* A file or folder as the SDKs expect to read it. */
#pragma once

#include "common/protocol.h"
#include "common/text.h"

#include <sys/stat.h>

/* Spares a listing from reading the accounts again for each entry. Zero-initialise it. */
struct entry_names {
    uid_t uid;
    gid_t gid;
    char owner[ACCOUNT_NAME_BYTES], group[ACCOUNT_NAME_BYTES];
};

struct file_entry {
    const char *path; /* as it is reported */
    int folder_fd;
    const char *name;          /* in that folder */
    const struct stat *status; /* from lstat */
};

/* A link has its target's type, if any. NULL if out of memory. */
json_t *file_entry_describe(struct file_entry entry, struct entry_names *names);
/* The same, by path alone. On failure it sets errno. */
json_t *file_entry_find(const char *path);
/* Within the years that clients can parse. Returns text. */
const char *file_time_format(struct timespec time, char text[TIMESTAMP_BYTES]);
/* A number that changes when the file does. */
uint64_t file_fingerprint(const struct stat *status);
