/* GET /files. The path means something only inside the sandbox, where init opens it. */
#include "server/api/e2b/sandbox_routes.h"

#include "server/api/e2b/fields.h"
#include "server/api/e2b/relay.h"
#include "server/http/download.h"

bool e2b_begin_download(struct request *request, struct instance_stream *stream,
                        const struct frame *accepted, uint64_t *length)
{
    struct file_facts file;
    if (accepted->size != sizeof file)
        return false;
    memcpy(&file, accepted->payload, sizeof file);
    if (file.size > INT64_MAX)
        return false;
    const char *name = basename(request_query(request, "path"));
    struct file_span span = download_begin(request, name, &file);
    if (span.length > 0)
        channel_send(stream->channel, MESSAGE_DATA, &span, sizeof span);
    *length = span.length;
    return true;
}

int e2b_download(const struct call *call, struct error *err)
{
    static const struct relay_kind kind = { .begin = e2b_begin_download };
    const char *path = request_query(call->request, "path");
    if (!path)
        return error_set(err, EINVAL, "the query parameter path is required");
    if (fields_check_user(call, err) < 0)
        return error_result(err);
    return relay_start_as(call, &kind, fields_user(call),
                          call->admin ? MESSAGE_DOWNLOAD_OUTSIDE_PROC : MESSAGE_DOWNLOAD, path,
                          err);
}
