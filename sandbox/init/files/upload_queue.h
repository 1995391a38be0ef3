/*
 * Makes uploads durable before they are acknowledged, without holding up init's loop.
 *
 * It works in rounds, each with a helper process. The helper syncs the files, init puts the whole
 * ones in place, and the helper syncs their folders. Whatever arrives meanwhile, in any request,
 * shares the next round and its journal commits. A large file is synced as it arrives, too.
 */
#pragma once

#include "common/frame.h"
#include "sandbox/init/core/init.h"
#include "sandbox/init/files/upload.h"

struct upload_queue;
struct queued_upload;

/* These come only from the loop. */
struct upload_queue_ops {
    /* The file is durable, unless err is given. Each owner's come in order. */
    void (*on_settled)(void *owner, const struct upload *upload, const struct error *err);
    /* The queue may no longer be full. */
    void (*on_round_over)(void *listener);
};

/* NULL if out of memory. It lasts as long as init. */
struct upload_queue *upload_queue_new(struct init *init, const struct upload_queue_ops *ops,
                                      void *listener);
/* While it is, nothing should begin or be written. */
bool upload_queue_is_full(const struct upload_queue *queue);

/* head is as for upload_init. Once this has succeeded, the upload will settle or be disowned. */
int upload_queue_begin(struct upload_queue *queue, void *owner, const struct account *account,
                       const struct frame *head, struct queued_upload **out, struct error *err);
/* Each returns false if the upload has failed. After that, or its end, it must not be used. */
bool upload_queue_write(struct queued_upload *upload, const void *data, size_t size);
bool upload_queue_end(struct queued_upload *upload);

/* Nothing more is called back. Files that are whole take their places at once, if they are kept. */
void upload_queue_disown(struct upload_queue *queue, const void *owner, bool keeps_whole_files);
/* Tells of each file that has begun to arrive, and has yet to take its place. */
void upload_queue_name_unfinished(const struct upload_queue *queue,
                                  void (*name)(void *owner, const char *path), void *owner);
