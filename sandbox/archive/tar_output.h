/* A pax archive on its way out: a snapshot straight to hutchd, any other to init as DATA frames. */
#pragma once

#include "common/buffer.h"
#include "common/error.h"
#include "sandbox/archive/piece_pipe.h"

#include <archive.h>
#include <archive_entry.h>

enum tar_kind {
    TAR_PLAIN,
    TAR_GZIP,
    TAR_SNAPSHOT, /* with names as bytes, and exact times */
};

struct tar_output {
    struct archive *archive;
    enum tar_kind kind;
    struct buffer unsent; /* a snapshot's small writes */
    size_t spliced_bytes; /* sent already, and still to be shown to libarchive */
    bool is_abandoned;
};

#define AUTO_TAR_OUTPUT AUTO(tar_output_done)
#define AUTO_ENTRY AUTO(tar_entry_free)

void tar_entry_free(struct archive_entry **entry);

/* Says ACCEPTED, unless it is a snapshot. It must stay where it is from here on. */
int tar_output_init(struct tar_output *output, enum tar_kind kind, struct error *err);
/* Sends nothing more, so an archive that was not finished never looks whole. */
void tar_output_done(struct tar_output *output);

int tar_output_begin(struct tar_output *output, struct archive_entry *entry, struct error *err);
int tar_output_write(struct tar_output *output, const void *data, size_t size, struct error *err);
int tar_output_write_zeros(struct tar_output *output, off_t size, struct error *err);
/* A whole entry that is no file of the sandbox. */
int tar_output_add(struct tar_output *output, const char *name, const void *data, size_t size,
                   struct error *err);
/* The same for a snapshot, with bytes that a pipe holds. They are moved without being copied. */
int tar_output_add_piped(struct tar_output *output, const char *name, const struct piece_pipe *pipe,
                         size_t size, struct error *err);
int tar_output_finish(struct tar_output *output, struct error *err);
