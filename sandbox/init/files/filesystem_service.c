#include "sandbox/init/files/filesystem_service.h"

#include "common/json.h"
#include "sandbox/files/paths.h"
#include "sandbox/init/core/rights.h"
#include "sandbox/init/files/folder_listing.h"
#include "sandbox/init/files/large_files.h"
#include "sandbox/init/files/removal.h"

#include <fcntl.h>
#include <stdio.h>

/* Reads the request's path, and takes on the rights of its account. */
static int begin(const struct rpc *rpc, char path[PATH_MAX], struct rights_scope *scope,
                 struct error *err)
{
    if (rpc_read_path(rpc, "path", path, err) < 0)
        return error_result(err);
    return rights_act_as(scope, &rpc->stream->account, err);
}

/* What would lie below a file is as missing as anything else. */
static int fail_to_find(const char *path, struct error *err)
{
    errno = errno == ENOTDIR ? ENOENT : errno;
    return error_errno(err, "%s", path);
}

static int reply_with_entry(const struct rpc *rpc, const char *path, struct error *err)
{
    json_t *entry = file_entry_find(path);
    return entry ? rpc_reply_json(rpc->stream, json_pack("{so}", "entry", entry), err)
                 : fail_to_find(path, err);
}

static int filesystem_stat(const struct rpc *rpc, struct error *err)
{
    char path[PATH_MAX];
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    return begin(rpc, path, &scope, err) < 0 ? error_result(err) : reply_with_entry(rpc, path, err);
}

/* For a call that makes a name. If a share refuses root's ids, root tries with those of `user`. */
static int create(int (*attempt)(const struct rpc *, struct error *), const struct rpc *rpc,
                  struct error *err)
{
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    AUTO_RIGHTS struct rights_scope in_share = { 0 };
    if (rights_act_as(&scope, &rpc->stream->account, err) < 0)
        return error_result(err);
    int result = attempt(rpc, err);
    if (result == -EOVERFLOW && rpc->stream->account.uid == 0 &&
        rights_act_as(&in_share, &account_of_root_in_share, err) == 0)
        result = attempt(rpc, err);
    return result < 0 ? path_explain_refusal(err) : 0;
}

static int make_dir(const struct rpc *rpc, struct error *err)
{
    char path[PATH_MAX];
    struct stat status;
    AUTO_LOOKUP struct lookup found = LOOKUP_EMPTY;
    if (rpc_read_path(rpc, "path", path, err) < 0)
        return error_result(err);
    if (lookup_status(path, LOOKUP_FOLLOW | LOOKUP_MAKE_FOLDERS, &found, &status) == 0)
        return S_ISDIR(status.st_mode)
                   ? error_set(err, EEXIST, "the folder %.500s already exists", path)
                   : error_set(err, EINVAL, "%.500s exists and is not a folder", path);
    if (errno != ENOENT || found.folder_fd < 0 || mkdirat(found.folder_fd, found.name, 0755) < 0)
        return error_errno(err, "create the folder %s", path);
    return reply_with_entry(rpc, path, err);
}

static int filesystem_make_dir(const struct rpc *rpc, struct error *err)
{
    return create(make_dir, rpc, err);
}

static int move(const struct rpc *rpc, struct error *err)
{
    char source[PATH_MAX], destination[PATH_MAX];
    struct stat status;
    AUTO_LOOKUP struct lookup from = LOOKUP_EMPTY;
    AUTO_LOOKUP struct lookup to = LOOKUP_EMPTY;
    if (rpc_read_path(rpc, "source", source, err) < 0 ||
        rpc_read_path(rpc, "destination", destination, err) < 0)
        return error_result(err);
    if (lookup_status(source, 0, &from, &status) < 0)
        return fail_to_find(source, err);
    if (lookup_path(destination, LOOKUP_MAKE_FOLDERS, &to) < 0)
        return error_errno(err, "move %.200s to %s", source, destination);
    AUTO_CLOSE int replaced = fstatat(to.folder_fd, to.name, &status, AT_SYMLINK_NOFOLLOW) == 0
                                  ? large_file_hold(to.folder_fd, to.name, &status)
                                  : -1;
    if (renameat(from.folder_fd, from.name, to.folder_fd, to.name) < 0)
        return error_errno(err, "move %.200s to %s", source, destination);
    large_file_let_go(rpc->stream->init, &replaced);
    return reply_with_entry(rpc, destination, err);
}

static int filesystem_move(const struct rpc *rpc, struct error *err)
{
    return create(move, rpc, err);
}

static int filesystem_remove(const struct rpc *rpc, struct error *err)
{
    char path[PATH_MAX];
    if (rpc_read_path(rpc, "path", path, err) < 0)
        return error_result(err);
    /* An empty path means the home folder, which is too much to remove by a slip. */
    if (json_string_length(json_object_get(rpc->request, "path")) == 0)
        return error_set(err, EINVAL, "path is required");
    return removal_start(rpc->stream, path, err);
}

static int filesystem_list_dir(const struct rpc *rpc, struct error *err)
{
    static const char opening[] = "{\"entries\":";
    char path[PATH_MAX], resolved[PATH_MAX];
    uint32_t depth = 1;
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    if (begin(rpc, path, &scope, err) < 0 ||
        json_get_unsigned(rpc->request, "depth", &depth, err) < 0 ||
        path_resolve_folder(path, resolved, err) < 0)
        return error_result(err);

    AUTO_BUFFER struct buffer text = { 0 };
    if (buffer_append(&text, opening, strlen(opening)) < 0)
        return error_set(err, ENOMEM, "no memory for the listing");
    if (folder_listing_append(path, MAX(depth, 1), file_entry_describe, &text, err) < 0)
        return error_result(err);
    if (buffer_append(&text, "}", 1) < 0)
        return error_set(err, ENOMEM, "no memory for the listing");
    rpc_reply(rpc->stream, buffer_data(&text), buffer_size(&text));
    return 0;
}

const struct rpc_method filesystem_service[] = {
    { "/filesystem.Filesystem/Stat", filesystem_stat, rpc_path_request },
    { "/filesystem.Filesystem/MakeDir", filesystem_make_dir, rpc_path_request },
    { "/filesystem.Filesystem/Move", filesystem_move, rpc_move_request },
    { "/filesystem.Filesystem/Remove", filesystem_remove, rpc_path_request },
    { "/filesystem.Filesystem/ListDir", filesystem_list_dir, rpc_listing_request },
    { 0 },
};
