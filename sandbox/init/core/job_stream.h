/* One request from hutchd. Its first frame picks a job, which then gets the rest. */
#pragma once

#include "common/channel.h"
#include "common/protocol.h"
#include "sandbox/init/core/accounts.h"
#include "sandbox/init/core/init.h"

struct job_stream_ops {
    void (*on_frame)(void *job, const struct frame *frame); /* optional */
    void (*on_drain)(void *job);                            /* optional */
    void (*on_close)(void *job); /* hutchd has closed it; the stream is gone after this */
};

struct job_stream;

/* Answers the first frame, or attaches a job, or else returns an error, which is sent. */
typedef int job_start_fn(void *owner, struct job_stream *stream, const struct frame *frame,
                         struct error *err);

struct job_stream {
    struct init *init;
    job_start_fn *start;
    void *starter;
    struct channel *channel;
    int archive_fd; /* the socket for a save's or a restore's archive, until the job takes it */
    const struct job_stream_ops *ops;
    void *job;
    struct account account; /* for which the request is made */
    bool started;
    bool was_cancelled;
    /* For on_close: it ended with no CANCEL, so the server has gone and the caller may not have. */
    bool was_cut;
};

/* Takes over both sockets, and reports a failure on fd too. It frees itself when hutchd closes fd.
 */
int job_stream_open(struct init *init, int fd, int archive_fd, job_start_fn *start, void *owner);

void job_stream_attach(struct job_stream *stream, const struct job_stream_ops *ops, void *job);
/* Each sends the last frame and detaches the job, which must then forget the stream. */
void job_stream_finish(struct job_stream *stream);
/* For a job that has had all its frames: the stream may then bring another request. */
void job_stream_finish_for_reuse(struct job_stream *stream);
void job_stream_fail(struct job_stream *stream, const struct error *err);
