/* The files of COPY steps: offering a URL for them, and taking what is sent to it. */
#include "server/api/e2b/routes.h"

#include "common/io.h"
#include "server/api/e2b/signature.h"
#include "server/api/e2b/template_path.h"
#include "server/builds/builds.h"

#include <stdio.h>

#define HASH_CHARACTERS "0123456789abcdefABCDEF"
#define PIECE_BYTES (256 * KIB)

/* While a job is out, writing belongs to its thread. */
struct arrival {
    struct request *request; /* NULL once it has its reply, or the client has left */
    struct uploads *uploads;
    char token[UPLOAD_TOKEN_BYTES];
    struct upload_file *file;
    uint64_t bytes_left;
    struct buffer waiting, writing;
    struct job job;
    int write_result;
    bool is_writing, has_ended;
};

int e2b_offer_upload(const struct call *call, struct error *err)
{
    struct template_path path;
    struct upload *upload;
    const char *host = request_header(call->request, "Host");
    if (builds_check_offered(call->registry, err) < 0 ||
        template_path_read_own(call, &path, err) < 0)
        return error_result(err);
    size_t length = strlen(path.rest);
    if (length == 0 || length >= UPLOAD_HASH_BYTES || strspn(path.rest, HASH_CHARACTERS) != length)
        return error_set(err, EINVAL, "the hash must be 1 to %d hexadecimal digits",
                         UPLOAD_HASH_BYTES - 1);
    if (!host)
        return error_set(err, EINVAL, "the request has no Host header to make a URL from");
    if (uploads_offer(&call->registry->library->uploads, call->key->hash, path.tpl, path.rest,
                      &upload, err) < 0)
        return error_result(err);
    json_t *url = json_sprintf("%s://%s/template-uploads?token=%s",
                               signature_url_scheme(call->request), host, upload->token);
    request_reply_json(call->request, 201,
                       json_pack("{sb so}", "present", upload->file != NULL, "url", url));
    return 0;
}

static int refuse_token(struct error *err)
{
    return error_set(err, EKEYREJECTED, "the upload's URL is wrong, or has expired");
}

int e2b_authorize_upload(struct call *call, struct error *err)
{
    const struct upload *upload = uploads_find_offer(&call->registry->library->uploads,
                                                     request_query(call->request, "token"));
    call->key = upload ? keys_find_hash(call->keys, upload->owner) : NULL;
    return call->key ? 0 : refuse_token(err);
}

static void arrival_free(struct arrival *arrival)
{
    upload_file_release(&arrival->file);
    buffer_done(&arrival->waiting);
    buffer_done(&arrival->writing);
    free(arrival);
}

static void on_close(void *owner)
{
    struct arrival *arrival = owner;
    arrival->request = NULL;
    if (!arrival->is_writing)
        arrival_free(arrival);
}

static void fail(struct arrival *arrival, const struct error *err)
{
    request_fail(arrival->request, err);
    on_close(arrival);
}

static void finish(struct arrival *arrival)
{
    struct error err;
    struct upload *upload = uploads_find_offer(arrival->uploads, arrival->token);
    if (!upload) {
        refuse_token(&err);
        fail(arrival, &err);
        return;
    }
    upload_file_release(&upload->file);
    upload->file = take_pointer(&arrival->file);
    request_reply_empty(arrival->request, 200);
    arrival_free(arrival);
}

static void go_on(struct arrival *arrival)
{
    if (arrival->is_writing)
        return;
    if (buffer_size(&arrival->waiting) > 0) {
        struct buffer spare = arrival->writing;
        arrival->writing = arrival->waiting;
        arrival->waiting = spare;
        arrival->is_writing = true;
        workers_submit(arrival->file->store->transfer_workers, &arrival->job);
    } else if (arrival->has_ended) {
        finish(arrival);
    }
}

static void write_piece(void *owner)
{
    struct arrival *arrival = owner;
    arrival->write_result = write_all(arrival->file->fd, buffer_data(&arrival->writing),
                                      buffer_size(&arrival->writing));
}

static void on_written(void *owner)
{
    struct arrival *arrival = owner;
    struct error err;
    arrival->is_writing = false;
    buffer_consume(&arrival->writing, buffer_size(&arrival->writing));
    if (!arrival->request) {
        arrival_free(arrival);
    } else if (arrival->write_result < 0) {
        errno = -arrival->write_result;
        fail(arrival, error_format_errno(&err, "store the upload"));
    } else {
        if (!arrival->has_ended)
            request_resume_body(arrival->request);
        go_on(arrival);
    }
}

static size_t on_body(void *owner, const char *data, size_t size)
{
    struct arrival *arrival = owner;
    struct error err;
    size_t taken = MIN(size, PIECE_BYTES - buffer_size(&arrival->waiting));
    if (taken > arrival->bytes_left) {
        fail(arrival, error_format(&err, EINVAL, "an upload needs a Content-Length"));
        return size;
    }
    if (buffer_append(&arrival->waiting, data, taken) < 0) {
        fail(arrival, error_format(&err, ENOMEM, "no memory for the upload"));
        return size;
    }
    arrival->bytes_left -= taken;
    go_on(arrival);
    return taken;
}

static void on_body_end(void *owner)
{
    struct arrival *arrival = owner;
    arrival->has_ended = true;
    go_on(arrival);
}

/* It is unpacked on a sandbox's disk, so it can be no larger than the largest of those. */
static int check_length(const struct registry *registry, uint64_t bytes, struct error *err)
{
    uint32_t disk_mb = template_list_largest_disk_mb(registry->templates);
    if (bytes / MIB >= disk_mb)
        return error_set(err, EMSGSIZE, "the upload is larger than a sandbox's %u MB (--disk-mb)",
                         disk_mb);
    return 0;
}

int e2b_take_upload(const struct call *call, struct error *err)
{
    static const struct request_ops ops = { .on_body = on_body,
                                            .on_body_end = on_body_end,
                                            .on_close = on_close };
    AUTO_FREE struct arrival *arrival = malloc(sizeof *arrival);
    if (!arrival)
        return error_errno(err, "take the upload");
    *arrival =
        (struct arrival){ .request = call->request,
                          .uploads = &call->registry->library->uploads,
                          .bytes_left = request_declared_length(call->request),
                          .job = { .run = write_piece, .on_done = on_written, .owner = arrival } };
    snprintf(arrival->token, sizeof arrival->token, "%s", request_query(call->request, "token"));
    if (check_length(call->registry, arrival->bytes_left, err) < 0 ||
        upload_file_new(call->registry->store, call->key->hash, arrival->bytes_left, &arrival->file,
                        err) < 0)
        return error_result(err);
    request_attach(call->request, &ops, take_pointer(&arrival));
    return 0;
}
