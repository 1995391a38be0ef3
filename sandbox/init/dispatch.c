#include "sandbox/init/dispatch.h"

#include "common/json.h"
#include "sandbox/init/cells/answer_stream.h"
#include "sandbox/init/cells/cell_stream.h"
#include "sandbox/init/cells/context_api.h"
#include "sandbox/init/commands/process_service.h"
#include "sandbox/init/core/disk_sync.h"
#include "sandbox/init/files/download.h"
#include "sandbox/init/files/filesystem_service.h"
#include "sandbox/init/files/folder_download.h"
#include "sandbox/init/files/volume_service.h"
#include "sandbox/init/files/watch_service.h"
#include "sandbox/init/history/history_api.h"
#include "sandbox/init/jupyter/connection.h"
#include "sandbox/init/ports/port_stream.h"
#include "sandbox/init/saves/notes.h"
#include "sandbox/init/saves/restore.h"
#include "sandbox/init/toolset/toolset.h"
#include "sandbox/init/usage.h"

#include <stdio.h>

static int configure(struct services *services, struct job_stream *stream,
                     const struct frame *frame, struct error *err)
{
    struct buffer *envs = &services->init.envs;
    if (buffer_size(envs) > 0)
        return error_set(err, EPROTO, "the sandbox is already configured");
    AUTO_JSON json_t *settings = NULL;
    if (json_parse_object(frame->payload, frame->size, &settings, err) < 0)
        return error_result(err);
    if (json_append(envs, json_object_get(settings, "envs")) < 0)
        return error_set(err, ENOMEM, "no memory for the sandbox's variables");
    const char *authority = json_plain_text(json_get(settings, "authority")) ?: "";
    if (trust_set(&services->init.trust, authority, strlen(authority), err) < 0)
        return error_result(err);
    const char *user = json_plain_text(json_get(settings, "user")) ?: "";
    const char *cwd = json_plain_text(json_get(settings, "cwd"));
    snprintf(services->init.default_user, sizeof services->init.default_user, "%s", user);
    if (cwd && !(services->init.default_cwd = strdup(cwd)))
        return error_set(err, ENOMEM, "no memory for the sandbox's working directory");
    contexts_configure(&services->contexts, settings);
    services->commands.forgets_output = services->contexts.history.is_off;
    const char *note = json_plain_text(json_get(settings, "note"));
    if (note) {
        AUTO_JSON json_t *notes = json_array();
        notes_add(notes, NULL, "%s", note);
        notes_leave_with(notes, TAILQ_FIRST(&services->contexts.all));
    }
    channel_send(stream->channel, MESSAGE_ACCEPTED, NULL, 0);
    return 0;
}

static int sync_disk(struct job_stream *stream, struct error *err)
{
    if (disk_sync(err) < 0)
        return error_result(err);
    channel_send(stream->channel, MESSAGE_ACCEPTED, NULL, 0);
    return 0;
}

static int change_trust(struct trust *trust, struct job_stream *stream, const struct frame *frame,
                        struct error *err)
{
    trust->came_late |= !trust->has_files;
    if (trust_set(trust, frame->payload, frame->size, err) < 0)
        return error_result(err);
    channel_send(stream->channel, MESSAGE_ACCEPTED, NULL, 0);
    return 0;
}

static int start_rpc(struct services *services, struct job_stream *stream, const struct frame *head,
                     struct error *err)
{
    const struct rpc_service offered[] = {
        { process_service, &services->commands },
        { filesystem_service, NULL },
        { watch_service, NULL },
        { 0 },
    };
    return rpc_start(offered, &services->arriving_rpc_bytes, stream, head, err);
}

static int dispatch_in_utility(struct services *services, struct job_stream *stream,
                               const struct frame *frame, struct error *err)
{
    switch (frame->type) {
    case MESSAGE_CONFIGURE:
        return configure(services, stream, frame, err);
    case MESSAGE_VOLUME_CALL:
        return volume_service_start(stream, frame, err);
    case MESSAGE_VOLUME_UPLOAD:
        return file_receiver_start(&services->receivers, stream, frame, err);
    case MESSAGE_DOWNLOAD:
        return download_start(stream, frame, err);
    default:
        return error_set(err, EPROTO, "a volume's sandbox takes no request %u", frame->type);
    }
}

int dispatch_request(void *owner, struct job_stream *stream, const struct frame *frame,
                     struct error *err)
{
    struct services *services = owner;
    struct contexts *contexts = &services->contexts;
    if (services->init.spec->volumes.is_utility)
        return dispatch_in_utility(services, stream, frame, err);
    switch (frame->type) {
    case MESSAGE_CONFIGURE:
        return configure(services, stream, frame, err);
    case MESSAGE_TRUST:
        return change_trust(&services->init.trust, stream, frame, err);
    case MESSAGE_EXECUTE:
        return cell_stream_start(contexts, stream, frame, err);
    case MESSAGE_HISTORY:
        return history_api_start(&contexts->history, stream, frame, err);
    case MESSAGE_CONTEXTS:
        return context_api_start(contexts, stream, frame, err);
    case MESSAGE_TOOL_ANSWER:
        return answer_stream_start(contexts, stream, frame, err);
    case MESSAGE_TOOLSET:
        return toolset_start(contexts, stream, frame, err);
    case MESSAGE_UPLOAD:
        return file_receiver_start(&services->receivers, stream, frame, err);
    case MESSAGE_DOWNLOAD:
    case MESSAGE_DOWNLOAD_OUTSIDE_PROC:
        return download_start(stream, frame, err);
    case MESSAGE_DOWNLOAD_FOLDER:
        return folder_download_start(stream, frame, err);
    case MESSAGE_RPC:
        return start_rpc(services, stream, frame, err);
    case MESSAGE_JUPYTER:
        return jupyter_connection_start(&services->jupyter_kernels, contexts, stream, frame, err);
    case MESSAGE_PORT:
        return port_stream_start(stream, frame, err);
    case MESSAGE_SAVE:
        return save_start(&services->saves, stream, frame, err);
    case MESSAGE_RESTORE:
        return restore_start(contexts, stream, frame, err);
    case MESSAGE_SYNC:
        return sync_disk(stream, err);
    case MESSAGE_USAGE:
        return usage_report(stream, &contexts->history, err);
    default:
        return error_set(err, EPROTO, "unknown request %u", frame->type);
    }
}
