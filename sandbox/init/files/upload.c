#include "sandbox/init/files/upload.h"

#include "common/io.h"
#include "common/json.h"
#include "sandbox/files/file_metadata.h"
#include "sandbox/files/paths.h"
#include "sandbox/init/files/folder_watch.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

#define DRAFT_PREFIX ".hutch-upload-"

struct upload {
    struct stream *stream;
    char path[PATH_MAX];   /* as it is reported back */
    char target[PATH_MAX]; /* the same with links resolved, so that a link is written through */
    json_t *metadata;      /* may be NULL */
    bool replaces;
    mode_t old_mode;
    int folder_fd;
    int fd;
    char draft_name[48];
    bool draft_is_named;
    LIST_ENTRY(upload) link;
};

enum upload_draft upload_draft_of(const char *name)
{
    const char *rest = skip_prefix(name, DRAFT_PREFIX);
    if (!rest)
        return DRAFT_NONE;
    return skip_prefix(rest, "new-") ? DRAFT_OF_NEW_FILE : DRAFT_OF_REPLACEMENT;
}

static void close_file(struct upload *upload)
{
    if (upload->draft_is_named)
        unlinkat(upload->folder_fd, upload->draft_name, 0);
    upload->draft_is_named = false;
    json_decref(take_pointer(&upload->metadata));
    close_fd(&upload->fd);
    close_fd(&upload->folder_fd);
}

static void upload_free(void *job)
{
    struct upload *upload = job;
    LIST_REMOVE(upload, link);
    close_file(upload);
    free(upload);
}

static int open_folder(struct upload *upload, struct error *err)
{
    char *slash = strrchr(upload->target, '/');
    AUTO_FREE char *folder = strndup(upload->target, MAX((size_t)(slash - upload->target), 1));
    if (!folder)
        return error_errno(err, "write %s", upload->path);
    if (make_directories(folder, 0755, err) < 0)
        return error_result(err);
    upload->folder_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return upload->folder_fd < 0 ? error_errno(err, "write in %s", folder) : 0;
}

/* Nameless where the file system allows it, so that no half-written file is ever seen or left. */
static int open_draft(struct upload *upload, struct error *err)
{
    uint64_t random;
    if (getrandom(&random, sizeof random, 0) < 0)
        return error_errno(err, "name a temporary file");
    snprintf(upload->draft_name, sizeof upload->draft_name, DRAFT_PREFIX "%s%016" PRIx64,
             upload->replaces ? "" : "new-", random);

    mode_t mode = upload->replaces ? 0600 : 0644;
    upload->fd = openat(upload->folder_fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    if (upload->fd < 0 && errno == EOPNOTSUPP) {
        upload->fd = openat(upload->folder_fd, upload->draft_name,
                            O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
        upload->draft_is_named = upload->fd >= 0;
    }
    return upload->fd < 0 ? error_errno(err, "write %s", upload->path) : 0;
}

static int begin_file(struct upload *upload, const struct frame *frame, struct error *err)
{
    const char *path = frame->payload;
    size_t path_size = strnlen(path, frame->size);
    if (path_absolute(path, path_size, upload->path, err) < 0 ||
        (path_size < frame->size &&
         json_parse_object(path + path_size + 1, frame->size - path_size - 1, &upload->metadata,
                           err) < 0))
        return error_result(err);
    if (path_size > 0 && path[path_size - 1] == '/')
        return error_set(err, EISDIR, "%.500s/ names a directory, not a file", upload->path);
    if (path_follow_links(upload->path, upload->target, err) < 0)
        return error_result(err);

    struct stat old = { 0 };
    upload->replaces = stat(upload->target, &old) == 0;
    if (!upload->replaces && errno == ENOMEM) /* the steps below put other causes better */
        return error_errno(err, "write %s", upload->path);
    upload->old_mode = old.st_mode & ACCESSPERMS;
    if ((upload->replaces && path_check_regular(upload->path, &old, err) < 0) ||
        open_folder(upload, err) < 0)
        return error_result(err);
    return open_draft(upload, err);
}

static int commit_file(struct upload *upload, struct error *err)
{
    /* The mode comes second, since it may forbid writing the metadata. */
    if (file_metadata_write(upload->fd, upload->metadata, err) < 0)
        return error_wrap(err, "write %.500s", upload->path);
    if (upload->replaces && fchmod(upload->fd, upload->old_mode) < 0)
        return error_errno(err, "keep the mode of %s", upload->path);

    folder_watches_catch_up(); /* so that folders made for this file are watched by now */
    char own_link[32];
    snprintf(own_link, sizeof own_link, "/proc/self/fd/%d", upload->fd);
    if (!upload->draft_is_named &&
        linkat(AT_FDCWD, own_link, upload->folder_fd, upload->draft_name, AT_SYMLINK_FOLLOW) < 0)
        return error_errno(err, "write %s", upload->path);
    upload->draft_is_named = true;

    const char *name = strrchr(upload->target, '/') + 1;
    struct stat old;
    bool has_old = fstatat(upload->folder_fd, name, &old, AT_SYMLINK_NOFOLLOW) == 0;
    if (renameat(upload->folder_fd, upload->draft_name, upload->folder_fd, name) < 0)
        return error_errno(err, "write %s", upload->path);
    if (has_old)
        file_record_release(&old);
    upload->draft_is_named = false;
    close_file(upload);
    channel_send(upload->stream->channel, MESSAGE_ACCEPTED, upload->path, strlen(upload->path));
    return 0;
}

static int apply_frame(struct upload *upload, const struct frame *frame, struct error *err)
{
    bool in_file = upload->fd >= 0;
    if (frame->type == MESSAGE_UPLOAD && !in_file)
        return begin_file(upload, frame, err);
    if (frame->type == MESSAGE_END && in_file)
        return commit_file(upload, err);
    if (frame->type != MESSAGE_DATA || !in_file)
        return error_set(err, EPROTO, "an upload's frames are out of order");
    if (write_all(upload->fd, frame->payload, frame->size) < 0)
        return error_errno(err, "write %s", upload->path);
    return 0;
}

static void on_frame(void *job, const struct frame *frame)
{
    struct upload *upload = job;
    struct error err;
    if (apply_frame(upload, frame, &err) == 0)
        return;
    const struct sandbox_limits *limits = &upload->stream->init->spec->limits;
    if (err.code == ENOSPC)
        error_advise(&err, "A sandbox holds %u MB (--disk-mb) in %u files (--max-inodes)",
                     limits->disk_mb, limits->max_inodes);
    stream_fail(upload->stream, &err);
    upload_free(upload);
}

int upload_start(struct stream *stream, const struct frame *path, struct error *err)
{
    static const struct stream_ops ops = { .on_frame = on_frame, .on_close = upload_free };
    struct upload *upload = malloc(sizeof *upload);
    if (!upload)
        return error_errno(err, "start an upload");
    *upload = (struct upload){ .stream = stream, .folder_fd = -1, .fd = -1 };
    LIST_INSERT_HEAD(&stream->init->uploads, upload, link);
    stream_attach(stream, &ops, upload);
    on_frame(upload, path);
    return 0;
}

void uploads_name_unfinished(const struct init *init, void (*name)(void *owner, const char *path),
                             void *owner)
{
    const struct upload *upload;
    LIST_FOREACH (upload, &init->uploads, link)
        if (upload->fd >= 0)
            name(owner, upload->path);
}
