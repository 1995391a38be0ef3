/* A snapshot on its way from hutchd, which checks it for damage. */
#pragma once

#include "common/error.h"
#include "sandbox/archive/piece_pipe.h"

#include <archive.h>
#include <archive_entry.h>

#define DAMAGED "the archive is damaged: "

struct tar_input {
    struct archive *archive;
    size_t block_bytes;    /* to read at once */
    int64_t taken_bytes;   /* from the socket, in all */
    int64_t spliced_bytes; /* of those, which libarchive has yet to skip */
};

#define AUTO_TAR_INPUT AUTO(tar_input_done)

/* It must stay where it is from here on. */
int tar_input_init(struct tar_input *input, struct error *err);
void tar_input_done(struct tar_input *input);

/* The entry is valid until the next call. A snapshot never ends before its report does. */
int tar_input_next(struct tar_input *input, struct archive_entry **out, struct error *err);
/* More of the current entry's bytes. Returns how many, which is 0 at its end. */
ssize_t tar_input_read(struct tar_input *input, char *out, size_t capacity, struct error *err);
/* Reads the current entry, which must be of this name, as a JSON object. */
int tar_input_read_json(struct tar_input *input, struct archive_entry *entry, const char *name,
                        json_t **out, struct error *err);
/* Sends the current entry's bytes to *socket, unless that is -1. If it fails, it is closed. */
int tar_input_forward(struct tar_input *input, struct archive_entry *entry,
                      const struct piece_pipe *pipe, int *socket, struct error *err);
