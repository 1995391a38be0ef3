#include "sandbox/init/files/volume_service.h"

#include "common/json.h"
#include "sandbox/files/paths.h"
#include "sandbox/init/core/rights.h"
#include "sandbox/init/core/rpc.h"
#include "sandbox/init/files/folder_listing.h"
#include "sandbox/init/files/removal.h"
#include "sandbox/init/files/volume_entry.h"

#include <fcntl.h>

struct volume_call {
    struct job_stream *stream;
    const json_t *request;
    char path[PATH_MAX];
    struct volume_attributes attributes;
    struct lookup found;
    struct stat status;
};

/* What would lie below a file is as missing as anything else. */
static int find(struct volume_call *call, unsigned flags, struct error *err)
{
    if (lookup_status(call->path, flags, &call->found, &call->status) == 0)
        return 0;
    errno = errno == ENOTDIR ? ENOENT : errno;
    return error_errno(err, "%s", call->path);
}

static int reply_with_entry(struct volume_call *call, struct error *err)
{
    const struct file_entry entry = { call->path, call->found.folder_fd, call->found.name,
                                      &call->status };
    return rpc_reply_json(call->stream, volume_entry_describe(entry), err);
}

static int change_and_reply(struct volume_call *call, struct error *err)
{
    AUTO_CLOSE int fd =
        openat(call->found.folder_fd, call->found.name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || volume_attributes_apply(&call->attributes, fd) < 0 ||
        fstat(fd, &call->status) < 0)
        return error_errno(err, "change %s", call->path);
    return reply_with_entry(call, err);
}

static int describe(struct volume_call *call, struct error *err)
{
    return find(call, 0, err) < 0 ? error_result(err) : reply_with_entry(call, err);
}

static int change(struct volume_call *call, struct error *err)
{
    return find(call, LOOKUP_FOLLOW, err) < 0 ? error_result(err) : change_and_reply(call, err);
}

/* With "force" it is like mkdir -p, which leaves a folder that exists as it is. */
static int make_folder(struct volume_call *call, struct error *err)
{
    bool is_forced = json_is_true(json_get(call->request, "force"));
    struct lookup *found = &call->found;
    if (lookup_path(call->path, is_forced ? LOOKUP_FOLLOW | LOOKUP_MAKE_FOLDERS : 0, found) == 0 &&
        mkdirat(found->folder_fd, found->name, 0755) == 0)
        return change_and_reply(call, err);
    if (errno == EEXIST && is_forced &&
        fstatat(found->folder_fd, found->name, &call->status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISDIR(call->status.st_mode))
        return reply_with_entry(call, err);
    return error_errno(err, "create the folder %s", call->path);
}

static json_t *describe_listed(struct file_entry entry, UNUSED struct entry_names *names)
{
    return volume_entry_describe(entry);
}

static int list(struct volume_call *call, struct error *err)
{
    uint32_t depth = 1;
    AUTO_BUFFER struct buffer text = { 0 };
    if (json_get_unsigned(call->request, "depth", &depth, err) < 0 ||
        find(call, LOOKUP_FOLLOW, err) < 0)
        return error_result(err);
    if (!S_ISDIR(call->status.st_mode))
        return error_set(err, ENOTDIR, "%.500s is not a directory", call->path);
    if (folder_listing_append(call->path, depth, describe_listed, &text, err) < 0)
        return error_result(err);
    rpc_reply(call->stream, buffer_data(&text), buffer_size(&text));
    return 0;
}

static int remove_path(struct volume_call *call, struct error *err)
{
    if (streq(call->path, "/"))
        return error_set(err, EINVAL, "a volume's root cannot be removed; delete the volume");
    return find(call, 0, err) < 0 ? error_result(err)
                                  : removal_start(call->stream, call->path, err);
}

static const struct {
    const char *name;
    int (*run)(struct volume_call *call, struct error *err);
} actions[] = {
    { "describe", describe }, { "change", change },      { "makeFolder", make_folder },
    { "list", list },         { "remove", remove_path },
};

int volume_service_start(struct job_stream *stream, const struct frame *head, struct error *err)
{
    AUTO_JSON json_t *request = NULL;
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    struct volume_call call = { .stream = stream, .found = LOOKUP_EMPTY };
    const char *action = "", *path = "";
    if (json_parse_object(head->payload, head->size, &request, err) < 0 ||
        json_get_text(request, "action", &action, err) < 0 ||
        json_get_text(request, "path", &path, err) < 0 ||
        path_absolute(path, strlen(path), call.path, err) < 0 ||
        volume_attributes_read(request, &call.attributes, err) < 0 ||
        rights_act_as(&scope, &stream->account, err) < 0)
        return error_result(err);
    call.request = request;
    for (size_t i = 0; i < ARRAY_SIZE(actions); i++) {
        if (streq(actions[i].name, action)) {
            int result = actions[i].run(&call, err);
            lookup_done(&call.found);
            return result;
        }
    }
    return error_set(err, EPROTO, "a volume has no action %.100s", action);
}
