#include "server/api/e2b/connect.h"

#include "common/json.h"
#include "common/json_scan.h"
#include "server/api/e2b/envelope.h"

/* The SDKs look for these words. */
#define SANDBOX_ENDED "The sandbox was not found: the sandbox was killed or reached its end of life"

struct connect_code {
    int code;
    unsigned status;
    const char *name;
};

static const struct connect_code codes[] = {
    { EINVAL, 400, "invalid_argument" },
    { EISDIR, 400, "invalid_argument" },
    { ENOTDIR, 400, "invalid_argument" },
    { ELOOP, 400, "invalid_argument" },
    { ENAMETOOLONG, 400, "invalid_argument" },
    /* Not resource_exhausted, to which the SDKs add the advice to try again. */
    { EMSGSIZE, 400, "invalid_argument" },
    { EXDEV, 400, "invalid_argument" },
    { ENOTEMPTY, 400, "failed_precondition" },
    { EALREADY, 409, "aborted" },
    { ETIMEDOUT, 503, "unavailable" },
    { EPIPE, 400, "failed_precondition" },
    { EKEYREJECTED, 401, "unauthenticated" },
    { EACCES, 403, "permission_denied" },
    { EPERM, 403, "permission_denied" },
    { EROFS, 403, "permission_denied" },
    { ENOENT, 404, "not_found" },
    { EEXIST, 409, "already_exists" },
    { EMEDIUMTYPE, 415, "invalid_argument" },
    { EAGAIN, 429, "resource_exhausted" },
    { ENOBUFS, 500, "data_loss" },
    { ENOSYS, 501, "unimplemented" },
    { ESRCH, 503, "unavailable" },
    { ETIME, 504, "deadline_exceeded" },
};

static struct connect_code find_code(int code)
{
    for (size_t i = 0; i < ARRAY_SIZE(codes); i++)
        if (codes[i].code == code)
            return codes[i];
    return (struct connect_code){ code, 500, "internal" };
}

bool connect_has_type(const struct request *request, const char *content_type)
{
    const char *given = request_header(request, "Content-Type");
    size_t length = strlen(content_type);
    return given && strcspn(given, "; \t") == length &&
           strncasecmp(given, content_type, length) == 0;
}

static void write_envelope(struct request *request, enum envelope_flags flags, const char *data,
                           size_t size)
{
    uint8_t header[ENVELOPE_HEADER_BYTES];
    envelope_make_header(flags, (uint32_t)size, header);
    request_write(request, header, sizeof header);
    request_write(request, data, size);
}

static bool accept_member(UNUSED void *context, UNUSED const char *name, UNUSED size_t name_size,
                          UNUSED const char *value, UNUSED size_t value_size)
{
    return true;
}

bool connect_write_message(struct request *request, const char *message, size_t size)
{
    if (!json_scan_object(message, size, accept_member, NULL))
        return false;
    write_envelope(request, ENVELOPE_MESSAGE, message, size);
    return true;
}

void connect_end_stream(struct request *request)
{
    write_envelope(request, ENVELOPE_END, "{}", 2);
    request_end_stream(request);
}

static json_t *describe_error(const struct error *err)
{
    return json_pack("{ss so}", "code", find_code(err->code).name, "message",
                     json_from_text(err->code == ESRCH ? SANDBOX_ENDED : err->message));
}

static bool fail_stream(struct request *request, const struct error *err)
{
    AUTO_JSON json_t *end = json_pack("{so}", "error", describe_error(err));
    AUTO_BUFFER struct buffer text = { 0 };
    if (json_append(&text, end) < 0)
        return false;
    if (!request_has_reply(request))
        request_begin_stream(request, CONNECT_STREAM_TYPE, REQUEST_UNKNOWN_LENGTH);
    write_envelope(request, ENVELOPE_END, buffer_data(&text), buffer_size(&text));
    request_end_stream(request);
    return true;
}

bool connect_fail(struct request *request, const struct error *err)
{
    /* The SDKs know a sandbox that is not running by the same 502 on every route. */
    if (err->code == ESRCH && !request_has_reply(request))
        return false;
    /* A caller that has the type wrong might take a stream's 200 for success. */
    if (err->code != EMEDIUMTYPE && connect_has_type(request, CONNECT_STREAM_TYPE))
        return fail_stream(request, err);
    if (request_has_reply(request))
        return false;
    request_reply_json(request, find_code(err->code).status, describe_error(err));
    return true;
}
