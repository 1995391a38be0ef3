/*
 * One request's conversation with a sandbox's init.
 *
 * What comes back is hostile. A frame that is too long or out of order, or a stream that init
 * closes, ends that sandbox and no other.
 */
#pragma once

#include "common/channel.h"
#include "common/protocol.h"
#include "server/sandboxes/instance.h"

struct instance_stream_ops {
    /* Returns false, without closing the stream, for a frame that has no place here. */
    bool (*on_frame)(void *owner, const struct frame *frame);
    /* Init refused the request, or the sandbox has gone. The stream is already freed. */
    void (*on_failed)(void *owner, const struct error *err);
    void (*on_drain)(void *owner); /* optional */
};

struct instance_stream {
    struct instance *instance;
    struct channel *channel;
    const struct instance_stream_ops *ops;
    void *owner;
    LIST_ENTRY(instance_stream) link;
    struct log_context log;
    /* Set by its owner, for work that init keeps when a server dies: closing then says CANCEL. */
    bool needs_cancel;
    bool is_for_port;
    bool has_no_request; /* set by its owner; see fleet_count_streams */
};

/* -EAGAIN if max_count are open. Those for ports are counted apart from the others. */
int instance_stream_open(struct instance *instance, size_t max_count, bool is_for_port,
                         const struct instance_stream_ops *ops, void *owner,
                         struct instance_stream **out, struct error *err);
/* Before the first frame: whose rights the request has. An empty name is the default user. */
void instance_stream_name_user(struct instance_stream *stream, const char *name);
/* Frees it, which also cancels an unfinished request. */
void instance_stream_close(struct instance_stream *stream);
/* For one whose END offered that: its socket may serve the sandbox's next request. */
void instance_stream_close_for_reuse(struct instance_stream *stream);
/* Frees it and tells its owner why. */
void instance_stream_fail(struct instance_stream *stream, const struct error *err);
/* Once anything more reaches its disk, as every sync does, what init says waits for the second. */
void instance_withhold_after_sync(struct instance *instance);
void instance_stop_withholding(struct instance *instance);
void instance_fail_port_streams(struct instance *instance, const struct error *err);
/* Fails them all. Call it before the instance is released. */
void instance_fail_streams(struct instance *instance, const struct error *err);
