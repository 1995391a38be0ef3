/*
 * hutch-archive: writes and reads a sandbox's archives, inside the sandbox. It runs as root where
 * the sandbox has root, and otherwise as the user.
 *
 * It is a program of its own so that libarchive stays out of the interpreter. It is static, and
 * loads nothing from the sandbox's system, which code may have rewritten or broken. Init starts one
 * for each request and trusts it no more than the user's code. docs/formats.md describes the
 * format, and common/protocol.h the messages.
 */
#pragma once

#include "common/error.h"

#define ARCHIVE_FORMAT 3
#define ARCHIVE_MANIFEST "hutch.json"
#define ARCHIVE_HISTORY "history"
#define ARCHIVE_FILES "files"
#define ARCHIVE_REMOVED "removed"
#define ARCHIVE_VARIABLES "variables"
#define ARCHIVE_REPORT "report.json"
#define ARCHIVE_NAME_ATTRIBUTE "hutch.name" /* an entry's name, in place of its header's */
#define ARCHIVE_PIECE_BYTES MIB
/* Every entry repeats its whole path, so without this a deep tree would take gigabytes. */
#define ARCHIVE_PATH_MAX_BYTES (16 * KIB)

int save_sandbox(const json_t *request, struct error *err);
int restore_sandbox(const json_t *request, struct error *err);
int pack_folder(const json_t *request, struct error *err);
