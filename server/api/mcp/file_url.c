#include "server/api/mcp/file_url.h"

#include "common/file_transfer.h"
#include "common/json.h"
#include "server/api/e2b/signature.h"
#include "server/api/mcp/file_uri.h"

#include <inttypes.h>
#include <time.h>

#define DEFAULT_SECONDS 3600U
#define MAX_SECONDS (7 * 24 * 3600U)

struct wish {
    const char *path;
    bool is_upload;
    uint32_t seconds;
};

static int read_wish(const struct exchange *exchange, struct wish *out, struct error *err)
{
    const json_t *arguments = json_get(exchange->params, "arguments");
    *out = (struct wish){ json_plain_text(json_get(arguments, "file_path")),
                          .seconds = DEFAULT_SECONDS };
    /* A signature for the empty path would let its holder write any file. */
    if (!out->path || !*out->path)
        return error_set(err, EINVAL, "file_path must be a path of 1 to 1,000 bytes");
    if (json_get_bool(arguments, "upload", &out->is_upload, err) < 0 ||
        json_get_unsigned(arguments, "expires_in", &out->seconds, err) < 0)
        return error_result(err);
    if (out->seconds == 0 || out->seconds > MAX_SECONDS)
        return error_set(err, EINVAL, "expires_in must be from 1 to %u seconds", MAX_SECONDS);
    if (!request_header(exchange->request, "Host"))
        return error_set(err, EINVAL, "the request has no Host header to make a URL from");
    return 0;
}

int file_url_check(const struct exchange *exchange, struct error *err)
{
    struct wish wish;
    return read_wish(exchange, &wish, err);
}

/* NULL if out of memory. */
static json_t *make_url(const struct sandbox_call *call, const struct wish *wish, time_t expires_at)
{
    const struct sandbox *sandbox = sandbox_call_sandbox(call);
    AUTO_FREE char *signature =
        sandbox ? signature_make(&sandbox->record, wish->path, wish->is_upload, expires_at) : NULL;
    AUTO_FREE char *escaped = signature ? file_uri_escape(signature) : NULL;
    AUTO_FREE char *path = file_uri_escape(wish->path);
    if (!escaped || !path)
        return NULL;
    return json_sprintf("%s://%s/files?path=%s&signature=%s&signature_expiration=%jd",
                        signature_url_scheme(call->exchange->request),
                        request_header(call->exchange->request, "Host"), path, escaped,
                        (intmax_t)expires_at);
}

/* file is NULL for an upload. */
static void answer(struct sandbox_call *call, const struct wish *wish,
                   const struct file_facts *file)
{
    static const char lasts[] = "It needs no key, and works for %u s or until the sandbox ends.";
    AUTO_JSON json_t *url = make_url(call, wish, time(NULL) + wish->seconds);
    AUTO_JSON json_t *validity = json_sprintf(lasts, wish->seconds);
    AUTO_JSON json_t *text = NULL;
    if (url && validity && file)
        text = json_sprintf("%s\nThis URL downloads the file, which has %" PRIu64 " bytes. %s",
                            json_string_value(url), file->size, json_string_value(validity));
    else if (url && validity)
        text = json_sprintf("%s\nPOST the file to this URL, as in: curl -F file=@FILE 'URL'. %s",
                            json_string_value(url), json_string_value(validity));
    sandbox_call_answer(call, !text, json_string_value(text) ?: "The URL could not be made");
}

/* A download is begun and dropped, so that nobody is handed a URL of a file that is not there. */
static void begin(struct sandbox_call *call)
{
    struct wish wish;
    struct error err;
    if (read_wish(call->exchange, &wish, &err) < 0)
        sandbox_call_fail(call, &err);
    else if (wish.is_upload)
        answer(call, &wish, NULL);
    else
        channel_send(call->stream->channel, MESSAGE_DOWNLOAD, wish.path, strlen(wish.path));
}

static bool on_frame(struct sandbox_call *call, const struct frame *frame)
{
    struct wish wish;
    struct file_facts file;
    struct error err;
    if (frame->type != MESSAGE_ACCEPTED || frame->size != sizeof file ||
        read_wish(call->exchange, &wish, &err) < 0)
        return false;
    memcpy(&file, frame->payload, sizeof file);
    answer(call, &wish, &file);
    return true;
}

const struct sandbox_call_kind file_url_kind = { begin, on_frame, NULL };
