/* The bytes of a regular file. Holes stay holes. */
#pragma once

#include "sandbox/archive/tar_output.h"

/* Writes the entry and as many bytes as it declares. Fails if the file has fewer. */
int contents_pack(struct tar_output *output, struct archive_entry *entry, int fd,
                  struct error *err);
/* Fills an empty file from the entry that the archive is at. */
int contents_unpack(struct archive *archive, struct archive_entry *entry, int fd,
                    struct error *err);
