#include "sandbox/init/files/download.h"

#include "common/file_transfer.h"
#include "sandbox/files/paths.h"
#include "sandbox/init/core/rights.h"
#include "sandbox/init/core/size_service.h"
#include "sandbox/init/files/file_entry.h"
#include "sandbox/init/files/large_files.h"

#include <fcntl.h>
#include <time.h>

#define PROC_FILE_MAX_BYTES (4 * MIB)
#define PROC_READ_BYTES (16 * KIB)

struct download {
    struct job_stream *stream;
    int fd;             /* -1 for a file of /proc, which is read at once */
    struct buffer text; /* of such a file */
    int pipe_fds[2];    /* -1 for a small span, or if none was to be had */
    struct file_span rest;
};

static void download_free(void *job)
{
    struct download *download = job;
    struct stat status;
    if (download->fd >= 0 && fstat(download->fd, &status) == 0 && status.st_nlink == 0 &&
        (uint64_t)status.st_size >= LARGE_FILE_BYTES)
        large_file_let_go(download->stream->init, &download->fd);
    close_fd(&download->fd);
    close_fd(&download->pipe_fds[0]);
    close_fd(&download->pipe_fds[1]);
    buffer_done(&download->text);
    free(download);
}

/* By way of a pipe, since a frame's size must be known first and the file may shrink. */
static ssize_t splice_piece(struct download *download, size_t wanted)
{
    loff_t offset = (loff_t)download->rest.offset;
    ssize_t count =
        splice(download->fd, &offset, download->pipe_fds[1], NULL, wanted, SPLICE_F_NONBLOCK);
    if (count > 0)
        channel_send_from_pipe(download->stream->channel, download->pipe_fds[0], (size_t)count);
    return count;
}

static ssize_t copy_piece(struct download *download, size_t wanted)
{
    AUTO_FREE char *piece = malloc(wanted);
    ssize_t count = piece ? pread(download->fd, piece, wanted, (off_t)download->rest.offset) : -1;
    if (count > 0)
        channel_send_data(download->stream->channel, piece, (size_t)count);
    return count;
}

static ssize_t send_text(struct download *download, size_t wanted)
{
    size_t offset = (size_t)MIN(download->rest.offset, buffer_size(&download->text));
    size_t count = MIN(wanted, buffer_size(&download->text) - offset);
    channel_send_data(download->stream->channel, buffer_data(&download->text) + offset, count);
    return (ssize_t)count;
}

static int send_piece(struct download *download, struct error *err)
{
    size_t wanted = (size_t)MIN(download->rest.length, DATA_FRAME_MAX_BYTES);
    ssize_t count = download->fd < 0            ? send_text(download, wanted)
                    : download->pipe_fds[0] < 0 ? -1
                                                : splice_piece(download, wanted);
    if (count < 0) /* not every file system can splice */
        count = copy_piece(download, wanted);
    if (count < 0)
        return error_errno(err, "read the file");
    if (count == 0)
        return error_set(err, EIO, "the file became shorter while it was being read");
    download->rest.offset += (uint64_t)count;
    download->rest.length -= (uint64_t)count;
    return 0;
}

static void send_more(void *job)
{
    struct download *download = job;
    struct error err;
    if (download->rest.length == 0)
        job_stream_finish(download->stream);
    else if (send_piece(download, &err) < 0)
        job_stream_fail(download->stream, &err);
    else
        return;
    download_free(download);
}

static void on_span(void *job, const struct frame *frame)
{
    static const struct job_stream_ops ops = { .on_drain = send_more, .on_close = download_free };
    struct download *download = job;
    memcpy(&download->rest, frame->payload, MIN(frame->size, sizeof download->rest));
    if (download->rest.length > DATA_FRAME_MAX_BYTES && pipe2(download->pipe_fds, O_CLOEXEC) == 0)
        fcntl(download->pipe_fds[1], F_SETPIPE_SZ, DATA_FRAME_MAX_BYTES); /* a smaller one works */
    job_stream_attach(download->stream, &ops, download);
    send_more(download);
}

/* Its size says nothing, and each read may give other text. */
static int read_proc_file(struct download *download, const char *path, struct file_facts *facts,
                          struct error *err)
{
    AUTO_CLOSE int fd = take_fd(&download->fd);
    size_service_refresh(download->stream->init->size_service);
    for (ssize_t count = 1; count > 0; buffer_commit(&download->text, (size_t)count)) {
        if (buffer_size(&download->text) > PROC_FILE_MAX_BYTES)
            return error_set(err, EINVAL, "%.500s is over the limit of %zu MiB for a file of /proc",
                             path, PROC_FILE_MAX_BYTES / MIB);
        char *room = buffer_reserve(&download->text, PROC_READ_BYTES);
        if (!room || (count = read(fd, room, PROC_READ_BYTES)) < 0)
            return error_errno(err, "read %s", path);
    }
    *facts = (struct file_facts){ .size = buffer_size(&download->text), .modified_at = time(NULL) };
    arc4random_buf(&facts->version, sizeof facts->version);
    return 0;
}

static int open_file(struct download *download, const struct frame *path, struct file_facts *facts,
                     struct error *err)
{
    const struct account *account = &download->stream->account;
    char absolute[PATH_MAX];
    struct stat status;
    AUTO_LOOKUP struct lookup found = LOOKUP_EMPTY;
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    if (path_absolute_from(account->home, path->payload, path->size, absolute, err) < 0 ||
        rights_act_as(&scope, account, err) < 0 ||
        (download->fd = path_find_file(absolute, &found, &status, err)) < 0)
        return error_result(err);
    if (found.is_in_proc && path->type == MESSAGE_DOWNLOAD_OUTSIDE_PROC)
        return error_set(err, EACCES, "%.500s is in /proc, which only the sandbox's owner can read",
                         absolute);
    if (found.is_in_proc)
        return read_proc_file(download, absolute, facts, err);
    *facts = (struct file_facts){ .size = (uint64_t)status.st_size,
                                  .version = file_fingerprint(&status),
                                  .modified_at = status.st_mtime };
    return 0;
}

int download_start(struct job_stream *stream, const struct frame *path, struct error *err)
{
    static const struct job_stream_ops ops = { .on_frame = on_span, .on_close = download_free };
    struct download *download = malloc(sizeof *download);
    if (!download)
        return error_errno(err, "start a download");
    *download = (struct download){ .stream = stream, .fd = -1, .pipe_fds = { -1, -1 } };
    struct file_facts facts;
    if (open_file(download, path, &facts, err) < 0) {
        download_free(download);
        return error_result(err);
    }
    job_stream_attach(stream, &ops, download);
    channel_send(stream->channel, MESSAGE_ACCEPTED, &facts, sizeof facts);
    return 0;
}
