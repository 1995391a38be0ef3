/*
 * One uploaded file. It is written as a draft, which takes the target's place only once it is
 * whole. Where the account may write the target but not replace it, it is written in place.
 */
#pragma once

#include "common/frame.h"
#include "sandbox/files/lookup.h"
#include "sandbox/init/core/accounts.h"
#include "sandbox/init/files/volume_entry.h"

struct upload {
    struct account account;
    bool is_roots_in_share, is_in_volume;
    bool is_content; /* a MESSAGE_VOLUME_UPLOAD, which alone has the next three */
    bool keeps_old;
    struct volume_attributes attributes;
    struct stat placed;  /* once it is in place */
    char path[PATH_MAX]; /* as it is reported back */
    struct lookup target;
    json_t *metadata; /* may be NULL */
    struct stat old;
    bool replaces, is_in_place;
    bool is_on_disk; /* rather than in memory, where a sync means nothing */
    int fd;
    uint64_t size;
    struct buffer unwritten; /* the start of the next block */
    char draft_name[48];
    bool draft_is_named;
};

/* head is either kind of upload. Call upload_done whether or not this succeeds. */
int upload_init(struct upload *upload, const struct account *account, const struct frame *head,
                struct error *err);
int upload_write(struct upload *upload, const void *data, size_t size, struct error *err);
/* Gives it its metadata, owner and mode. */
int upload_complete(struct upload *upload, struct error *err);
int upload_put_in_place(struct upload *upload, struct error *err);
/* Each returns a new descriptor, or -1: the target if it is large, and its folder for a sync. */
int upload_hold_target(const struct upload *upload);
int upload_open_folder(const struct upload *upload);
/* Each removes the draft, unless it has taken its place, and can be called again. */
void upload_remove_draft(struct upload *upload);
void upload_done(struct upload *upload);
