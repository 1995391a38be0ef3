/* A file's contents, to and from a sandbox, and a context's notebook. */
#include "retry.h"

#include "common/io.h"
#include "common/text.h"

#include <poll.h>
#include <sys/stat.h>

#define INPUT_POLL_MS 50

struct transfer {
    hutch_transfer_options options;
    int fd;
    off_t start;           /* of an upload in its file, or -1 if that cannot be read again */
    struct buffer *memory; /* a download goes here, in place of fd */
    uint64_t done_bytes, total_bytes;
};

static void count_progress(struct transfer *transfer, size_t size)
{
    const hutch_transfer_options *options = &transfer->options;
    transfer->done_bytes += size;
    if (options->on_progress)
        options->on_progress(options->user_data, transfer->done_bytes, transfer->total_bytes);
}

static ssize_t read_source(void *source, char *data, size_t capacity, hutch_error *err)
{
    struct transfer *transfer = source;
    const hutch_transfer_options *options = &transfer->options;
    struct pollfd input = { .fd = transfer->fd, .events = POLLIN };
    if (transfer->total_bytes)
        capacity = MIN(capacity, transfer->total_bytes - transfer->done_bytes);
    for (;;) {
        if (options->is_cancelled && options->is_cancelled(options->user_data))
            return fail_cancelled(err);
        int ready = poll(&input, 1, INPUT_POLL_MS);
        ssize_t size = ready > 0 ? read(transfer->fd, data, capacity) : -1;
        if (size == 0 && transfer->done_bytes < transfer->total_bytes)
            return fail(err, EIO, "the file shrank while it was being uploaded");
        if (size > 0)
            count_progress(transfer, (size_t)size);
        if (size >= 0)
            return size;
        if (ready != 0 && errno != EINTR && errno != EAGAIN)
            return fail(err, errno, "read the file to upload: %m");
    }
}

static bool rewind_source(void *source)
{
    struct transfer *transfer = source;
    transfer->done_bytes = 0;
    return lseek(transfer->fd, transfer->start, SEEK_SET) >= 0;
}

/* To be freed; NULL if out of memory. */
static char *make_route(const hutch_sandbox *sandbox, const char *path)
{
    if (!sandbox->account)
        return make_path("/files?path=", path, "");
    AUTO_FREE char *account = make_path("&username=", sandbox->account, "");
    return account ? make_path("/files?path=", path, account) : NULL;
}

/* The request has only its body, and what may cancel it. */
static int upload(hutch_sandbox *sandbox, const char *path, struct http_request request,
                  hutch_error *err)
{
    AUTO_FREE char *route = make_route(sandbox, path);
    request.method = "POST";
    request.path = route;
    request.options.sandbox = sandbox;
    request.options.headers = (const char *[]){ "Content-Type: application/octet-stream", NULL };
    return http_call(sandbox->client, &request, NULL, err);
}

int hutch_file_upload(hutch_sandbox *sandbox, const char *path, int fd,
                      const hutch_transfer_options *options, hutch_error *err)
{
    struct transfer transfer = { .fd = fd };
    struct stat status;
    int result = options_import(&transfer.options, options, err);
    if (result < 0)
        return result;
    if (fstat(fd, &status) < 0)
        return fail(err, errno, "read the file to upload: %m");
    /* The files of /proc and /sys have no blocks, and a size that says nothing. */
    off_t offset = S_ISREG(status.st_mode) && status.st_blocks ? lseek(fd, 0, SEEK_CUR) : -1;
    if (offset >= 0 && offset < status.st_size)
        transfer.total_bytes = (uint64_t)(status.st_size - offset);
    transfer.start = offset;

    const struct http_request request = {
        .options = { .is_cancelled = transfer.options.is_cancelled,
                     .user_data = transfer.options.user_data },
        .read_source = read_source,
        .source = &transfer,
        .source_size = transfer.total_bytes ? (int64_t)transfer.total_bytes : HTTP_UNKNOWN_SIZE,
        .is_repeatable = offset >= 0,
        .rewind_source = offset >= 0 ? rewind_source : NULL,
    };
    return upload(sandbox, path, request, err);
}

int hutch_file_write(hutch_sandbox *sandbox, const char *path, const void *data, size_t size,
                     hutch_error *err)
{
    const struct http_request request = { .options = { .body = data, .body_size = size },
                                          .is_repeatable = true };
    return upload(sandbox, path, request, err);
}

/* name is for messages. */
static int download(hutch_sandbox *sandbox, const char *route, const char *name,
                    struct transfer *transfer, uint64_t max_bytes, hutch_error *err)
{
    AUTO_RESPONSE hutch_response *response = NULL;
    const struct http_request request = {
        .method = "GET",
        .path = route,
        .options = { .sandbox = sandbox,
                     .is_cancelled = transfer->options.is_cancelled,
                     .user_data = transfer->options.user_data },
    };
    int result = http_open_checked(sandbox->client, &request, &response, err);
    if (result < 0)
        return result;
    parse_unsigned(hutch_response_header(response, "Content-Length") ?: "", UINT64_MAX,
                   &transfer->total_bytes);

    const char *data;
    size_t size;
    while ((result = hutch_response_read(response, &data, &size, err)) > 0) {
        if (MAX(transfer->total_bytes, transfer->done_bytes + size) > max_bytes)
            return fail(err, EFBIG, "%s is larger than %ju bytes", name, (uintmax_t)max_bytes);
        result = transfer->memory ? buffer_append(transfer->memory, data, size)
                                  : write_all(transfer->fd, data, size);
        if (result < 0)
            return fail(err, -result, "save %s: %s", name, strerror(-result));
        count_progress(transfer, size);
    }
    return result;
}

int hutch_file_download(hutch_sandbox *sandbox, const char *path, int fd,
                        const hutch_transfer_options *options, hutch_error *err)
{
    struct transfer transfer = { .fd = fd };
    AUTO_FREE char *route = make_route(sandbox, path);
    return options_import(&transfer.options, options, err)
               ?: download(sandbox, route, path, &transfer,
                           transfer.options.max_bytes ?: UINT64_MAX, err);
}

int hutch_context_download_notebook(hutch_sandbox *sandbox, const char *id, int fd,
                                    const hutch_transfer_options *options, hutch_error *err)
{
    if (!*id || strchr(id, '/'))
        return fail(err, ENOENT, "\"%s\" is not a context's id", id);
    struct transfer transfer = { .fd = fd };
    AUTO_FREE char *route = make_path("/hutch/v1/contexts/", id, "/notebook");
    return options_import(&transfer.options, options, err)
               ?: download(sandbox, route, "the notebook", &transfer,
                           transfer.options.max_bytes ?: UINT64_MAX, err);
}

int hutch_file_read(hutch_sandbox *sandbox, const char *path, size_t max_bytes, char **out,
                    size_t *out_size, hutch_error *err)
{
    AUTO_BUFFER struct buffer data = { 0 };
    AUTO_FREE char *route = make_route(sandbox, path);
    int result =
        download(sandbox, route, path, &(struct transfer){ .memory = &data }, max_bytes, err);
    if (result < 0)
        return result;
    if (buffer_append(&data, "", 1) < 0)
        return fail_no_memory(err);
    *out_size = buffer_size(&data) - 1;
    *out = take_pointer(&data.memory);
    return 0;
}
