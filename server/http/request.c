#include "server/http/internal.h"

#include "common/json.h"
#include "common/text.h"

#define STREAM_BLOCK_BYTES (32 * KIB)
#define FILE_BLOCK_BYTES (256 * KIB)
#define CONGESTED_BYTES (256 * KIB)
#define RETRY_AFTER_SECONDS "1"

static const struct {
    int code;
    unsigned status;
} statuses[] = {
    { EINVAL, 400 }, { EISDIR, 400 },       { ENOTDIR, 400 },      { ELOOP, 400 },
    { ENXIO, 400 },  { ENAMETOOLONG, 400 }, { EKEYREJECTED, 401 }, { EACCES, 403 },
    { EPERM, 403 },  { EROFS, 403 },        { ENOENT, 404 },       { EMSGSIZE, 413 },
    { EAGAIN, 429 }, { ENOSYS, 501 },       { ESRCH, 502 },        { ETIMEDOUT, 503 },
    { ENOSPC, 507 }, { EDQUOT, 507 },       { EALREADY, 409 },     { ESHUTDOWN, 503 },
};

const char *request_method(const struct request *request)
{
    return request->method;
}

const char *request_path(const struct request *request)
{
    return request->path;
}

const char *request_header(const struct request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

const char *request_query(const struct request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);
}

struct header_walk {
    request_header_fn *visit;
    void *context;
    struct error *err;
    int result;
};

static enum MHD_Result visit_header(void *context, UNUSED enum MHD_ValueKind kind, const char *name,
                                    const char *value)
{
    struct header_walk *walk = context;
    walk->result = walk->visit(walk->context, name, value ? value : "", walk->err);
    return walk->result < 0 ? MHD_NO : MHD_YES;
}

int request_visit_headers(const struct request *request, request_header_fn *visit, void *context,
                          struct error *err)
{
    struct header_walk walk = { .visit = visit, .context = context, .err = err };
    MHD_get_connection_values(request->connection, MHD_HEADER_KIND, visit_header, &walk);
    return walk.result;
}

uint64_t request_declared_length(const struct request *request)
{
    const char *text = request_header(request, "Content-Length");
    uint64_t length = 0;
    return text && parse_unsigned(text, UINT64_MAX, &length) ? length : 0;
}

void request_set_route(struct request *request, const char *method, const char *pattern)
{
    request->trace.method = method ?: "any";
    request->trace.pattern = pattern;
}

struct log_context *request_log_context(struct request *request)
{
    return &request->trace.log;
}

void request_attach(struct request *request, const struct request_ops *ops, void *owner)
{
    request->ops = ops;
    request->owner = owner;
}

void request_resume_body(struct request *request)
{
    if (!request->body_is_read || request->tunnel)
        http_resume(request);
}

void request_replay_body(struct request *request)
{
    request->body_is_read = false;
    http_resume(request);
}

void request_set_failure_form(struct request *request, request_failure_fn *fail)
{
    request->fail = fail;
}

void request_set_farewell(struct request *request, void (*say)(void *owner))
{
    request->say_farewell = say;
}

bool request_has_reply(const struct request *request)
{
    return request->status != 0;
}

void request_share_with_pages(struct request *request)
{
    request->is_shared_with_pages = true;
}

void request_add_reply_header(struct request *request, const char *name, const char *value)
{
    if (request->response && MHD_add_response_header(request->response, name, value) == MHD_NO)
        MHD_destroy_response(take_pointer(&request->response));
}

/* A NULL response, for want of memory, closes the connection. */
static void set_reply(struct request *request, unsigned status, struct MHD_Response *response)
{
    request->status = status;
    request->response = response;
    request_add_reply_header(request, TRACE_HEADER, request->trace.log.request);
    if (request->is_shared_with_pages) {
        request_add_reply_header(request, "Access-Control-Allow-Origin", "*");
        request_add_reply_header(request, "Access-Control-Expose-Headers", "*");
    }
    http_resume(request);
}

static void detach(struct request *request)
{
    struct error ignored;
    request->ops = NULL;
    /* What was held for such a reply is now in it, for as long as the client takes. */
    if (!request->trace.is_foreign)
        request_hold_bytes(request, 0, &ignored);
}

static void reply_bytes(struct request *request, unsigned status, const char *data, size_t size)
{
    detach(request);
    request_count(request, (struct traffic){ .sent_bytes = size });
    set_reply(request, status,
              MHD_create_response_from_buffer(size, (void *)data, MHD_RESPMEM_MUST_COPY));
}

void request_reply_empty(struct request *request, unsigned status)
{
    reply_bytes(request, status, "", 0);
}

void request_reply_static(struct request *request, const void *data, size_t size)
{
    detach(request);
    set_reply(request, 200,
              MHD_create_response_from_buffer(size, (void *)data, MHD_RESPMEM_PERSISTENT));
}

void request_reply_json(struct request *request, unsigned status, json_t *json)
{
    static const char out_of_memory[] =
        "{\"code\":500,\"message\":\"the server is out of memory\"}";
    AUTO_BUFFER struct buffer body = { 0 };
    if (json_append(&body, json) == 0)
        reply_bytes(request, status, buffer_data(&body), buffer_size(&body));
    else
        reply_bytes(request, 500, out_of_memory, strlen(out_of_memory));
    request_add_reply_header(request, "Content-Type", "application/json");
    if (status == 429 || status == 503)
        request_add_reply_header(request, "Retry-After", RETRY_AFTER_SECONDS);
    json_decref(json);
}

void request_reply_error(struct request *request, unsigned status, const char *message)
{
    request_reply_json(
        request, status,
        json_pack("{si so}", "code", (int)status, "message", json_from_text(message)));
}

static void close_stream(struct request *request, enum body_state state)
{
    detach(request);
    if (request->out_state == BODY_OPEN)
        request->out_state = state;
    http_resume(request);
}

unsigned request_status_for(const struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(statuses); i++)
        if (statuses[i].code == err->code)
            return statuses[i].status;
    return 500;
}

void request_fail(struct request *request, const struct error *err)
{
    if (request->fail && request->fail(request, err))
        return;
    if (request->status) {
        close_stream(request, BODY_ABORTED);
        return;
    }
    request_reply_error(request, request_status_for(err), err->message);
}

static ssize_t read_stream(void *context, UNUSED uint64_t position, char *out, size_t capacity)
{
    struct request *request = context;
    size_t size = MIN(capacity, buffer_size(&request->out));
    if (request->dropped || (size == 0 && request->out_state == BODY_ABORTED))
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (size == 0 && request->out_state == BODY_COMPLETE)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (size == 0) {
        http_suspend(request);
        return 0;
    }
    memcpy(out, buffer_data(&request->out), size);
    buffer_consume(&request->out, size);
    if (!request_is_congested(request) && request->ops && request->ops->on_drain)
        request->ops->on_drain(request->owner);
    return (ssize_t)size;
}

void request_begin_stream(struct request *request, const char *content_type, uint64_t length)
{
    request_begin_stream_with_status(request, 200, content_type, length);
}

static struct MHD_Response *make_stream(struct request *request, uint64_t length)
{
    request->is_chunked = length == REQUEST_UNKNOWN_LENGTH;
    uint64_t size = request->is_chunked ? MHD_SIZE_UNKNOWN : length;
    /* libmicrohttpd uses the block only where it does not make chunks. */
    size_t block_bytes =
        request->is_chunked ? STREAM_BLOCK_BYTES : MIN(length + 1, FILE_BLOCK_BYTES);
    return MHD_create_response_from_callback(size, block_bytes, read_stream, request, NULL);
}

void request_begin_stream_with_status(struct request *request, unsigned status,
                                      const char *content_type, uint64_t length)
{
    set_reply(request, status, make_stream(request, length));
    request_add_reply_header(request, "Content-Type", content_type);
    request_add_reply_header(request, "X-Content-Type-Options", "nosniff");
}

static void queue_output(struct request *request, const void *data, size_t size)
{
    if (request->out_state == BODY_OPEN && buffer_append(&request->out, data, size) < 0)
        request->out_state = BODY_ABORTED;
    http_resume(request);
}

void request_write(struct request *request, const void *data, size_t size)
{
    request_count(request, (struct traffic){ .sent_bytes = size });
    queue_output(request, data, size);
}

static void write_text(struct request *request, const char *text)
{
    queue_output(request, text, strlen(text));
}

/* libmicrohttpd has no part in this reply, so it is the first thing in the tunnel. */
static void write_switch(struct request *request, const struct foreign_head *head)
{
    write_text(request,
               "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n");
    for (size_t i = 0; i < head->header_count; i++) {
        write_text(request, head->headers[i].name);
        write_text(request, ": ");
        write_text(request, head->headers[i].value);
        write_text(request, "\r\n");
    }
    write_text(request, "\r\n");
}

/* libmicrohttpd refuses an empty value, and before 1.0 one with a tab. */
static void add_foreign_header(struct request *request, const struct header *header)
{
    AUTO_FREE char *value = strdup(*header->value ? header->value : " ");
    for (char *tab = value; tab && (tab = strchr(tab, '\t'));)
        *tab = ' ';
    request_add_reply_header(request, header->name, value); /* NULL drops the reply */
}

/* Before 1.0, libmicrohttpd would follow it with a last chunk, unless the connection is to close.
 */
static struct MHD_Response *make_head_without_length(struct request *request)
{
#if MHD_VERSION >= 0x01000000
    (void)request;
    return MHD_create_response_empty(MHD_RF_HEAD_ONLY_RESPONSE);
#else
    struct MHD_Response *response = make_stream(request, REQUEST_UNKNOWN_LENGTH);
    request->is_chunked = false;
    if (response)
        MHD_set_response_options(response, MHD_RF_HTTP_1_0_COMPATIBLE_STRICT, MHD_RO_END);
    return response;
#endif
}

void request_begin_foreign_stream(struct request *request, const struct foreign_head *head)
{
    request->status = head->status;
    request->trace.is_foreign = true;
    if (head->status == MHD_HTTP_SWITCHING_PROTOCOLS) {
        write_switch(request, head);
        return;
    }
    bool is_bodiless = head->status == MHD_HTTP_NOT_MODIFIED || streq(request->method, "HEAD");
    if (head->status == MHD_HTTP_NO_CONTENT)
        request->response = make_stream(request, 0);
    else if (is_bodiless && head->length == REQUEST_UNKNOWN_LENGTH)
        request->response = make_head_without_length(request);
    else
        request->response = make_stream(request, head->length);
    for (size_t i = 0; i < head->header_count; i++)
        add_foreign_header(request, &head->headers[i]);
    http_resume(request);
}

bool request_is_congested(const struct request *request)
{
    return buffer_size(&request->out) >= CONGESTED_BYTES;
}

static enum MHD_Result copy_header(void *request, UNUSED enum MHD_ValueKind kind, const char *name,
                                   const char *value)
{
    request_add_reply_header(request, name, value);
    return MHD_YES;
}

/* Takes one write, where a chunked reply takes three and wakes the client for each. */
static void reply_in_one_piece(struct request *request)
{
    struct MHD_Response *chunked = request->response;
    request->response = MHD_create_response_from_buffer(
        buffer_size(&request->out), (void *)buffer_data(&request->out), MHD_RESPMEM_PERSISTENT);
    MHD_get_response_headers(chunked, copy_header, request);
    MHD_destroy_response(chunked);
}

void request_end_stream(struct request *request)
{
    if (request->response && request->is_chunked && !request->reply_is_queued &&
        request->out_state == BODY_OPEN && !streq(request->method, "HEAD"))
        reply_in_one_piece(request);
    close_stream(request, BODY_COMPLETE);
}
