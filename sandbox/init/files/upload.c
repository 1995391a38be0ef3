#include "sandbox/init/files/upload.h"

#include "common/json.h"
#include "sandbox/confine/volume_roots.h"
#include "sandbox/files/drafts.h"
#include "sandbox/files/file_metadata.h"
#include "sandbox/files/paths.h"
#include "sandbox/files/proc.h"
#include "sandbox/init/core/rights.h"
#include "sandbox/init/files/folder_watch.h"
#include "sandbox/init/files/large_files.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>

/* The page cache takes aligned blocks in larger units, and so in half the time. */
#define BLOCK_BYTES (256 * KIB)

static int read_path(struct upload *upload, const char *path, size_t size, struct error *err)
{
    if (path_absolute_from(upload->account.home, path, size, upload->path, err) < 0)
        return error_result(err);
    if (size > 0 && path[size - 1] == '/')
        return error_set(err, EISDIR, "%.500s/ names a directory, not a file", upload->path);
    return 0;
}

static int read_content_head(struct upload *upload, const struct frame *head, struct error *err)
{
    AUTO_JSON json_t *request = NULL;
    const char *path = "/";
    upload->is_content = upload->is_in_volume = true;
    if (json_parse_object(head->payload, head->size, &request, err) < 0 ||
        json_get_text(request, "path", &path, err) < 0 ||
        volume_attributes_read(request, &upload->attributes, err) < 0)
        return error_result(err);
    upload->keeps_old = json_is_false(json_get(request, "force"));
    return read_path(upload, path, strlen(path), err);
}

static int read_head(struct upload *upload, const struct frame *head, struct error *err)
{
    if (head->type == MESSAGE_VOLUME_UPLOAD)
        return read_content_head(upload, head, err);
    const char *path = head->payload;
    size_t path_size = strnlen(path, head->size);
    if (path_size < head->size &&
        json_parse_object(path + path_size + 1, head->size - path_size - 1, &upload->metadata,
                          err) < 0)
        return error_result(err);
    return read_path(upload, path, path_size, err);
}

static const struct account *acting_account(const struct upload *upload)
{
    return upload->is_roots_in_share ? &account_of_root_in_share : &upload->account;
}

static int find_target(struct upload *upload, struct error *err)
{
    struct lookup *target = &upload->target;
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    if (rights_act_as(&scope, acting_account(upload), err) < 0)
        return error_result(err);
    upload->replaces =
        lookup_status(upload->path, LOOKUP_FOLLOW | LOOKUP_MAKE_FOLDERS, target, &upload->old) == 0;
    if (!upload->replaces && (errno != ENOENT || target->folder_fd < 0))
        return error_errno(err, "write %s", upload->path);
    struct stat folder;
    upload->is_in_volume =
        fstat(target->folder_fd, &folder) == 0 && volume_roots_have_device(folder.st_dev);
    if (upload->replaces && upload->keeps_old)
        return error_set(err, EEXIST, "%.500s exists, and force is false", upload->path);
    if (target->is_in_proc)
        return error_set(err, EACCES, "%.500s is in /proc, which only code can write",
                         upload->path);
    return upload->replaces ? path_check_regular(upload->path, &upload->old, err) : 0;
}

/* Nothing else that can be written to lies outside the root's file system and the volumes. */
static bool is_in_share(const struct upload *upload)
{
    struct stat folder, root;
    return !upload->is_in_volume && fstat(upload->target.folder_fd, &folder) == 0 &&
           stat("/", &root) == 0 && folder.st_dev != root.st_dev;
}

/* On an older Linux root can open a draft in a share, and fails only to give it a name. */
static int find_target_and_account(struct upload *upload, struct error *err)
{
    int result = find_target(upload, err);
    if (upload->account.uid != 0 || (result < 0 ? result != -EOVERFLOW : !is_in_share(upload)))
        return result;
    upload->is_roots_in_share = true;
    return result < 0 ? find_target(upload, err) : 0;
}

/* Whether a draft could stand in for the old file in every way. Another's must be written to. */
static bool can_replace(const struct upload *upload)
{
    const struct lookup *target = &upload->target;
    struct statx old;
    if (statx(target->folder_fd, target->name, AT_SYMLINK_NOFOLLOW, 0, &old) == 0 &&
        old.stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return false;
    /* On a read-only mount the draft fails for that reason, where a write might blame the mode. */
    struct statvfs mount;
    if (fstatvfs(target->folder_fd, &mount) == 0 && mount.f_flag & ST_RDONLY)
        return true;
    return acting_account(upload)->uid == 0 || upload->is_content ||
           (acting_account(upload)->uid == upload->old.st_uid &&
            (faccessat(target->folder_fd, ".", W_OK, AT_EACCESS) == 0 || errno != EACCES));
}

static int open_in_place(struct upload *upload, struct error *err)
{
    struct stat status;
    upload->is_in_place = true;
    upload->fd = openat(upload->target.folder_fd, upload->target.name,
                        O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (upload->fd < 0 && errno == EACCES && acting_account(upload)->uid == SANDBOX_UID &&
        upload->old.st_uid != SANDBOX_UID)
        errno = is_in_share(upload) ? EOVERFLOW : EACCES;
    if (upload->fd < 0 || fstat(upload->fd, &status) < 0)
        return error_errno(err, "write %s", upload->path);
    return path_check_regular(upload->path, &status, err);
}

/* Nameless where the file system allows it, so that no half-written file is ever seen or left. */
static int open_draft(struct upload *upload, struct error *err)
{
    snprintf(upload->draft_name, sizeof upload->draft_name, "%s%08x%08x",
             upload->replaces ? DRAFT_PREFIX : DRAFT_OF_NEW_FILE_PREFIX, arc4random(),
             arc4random());

    int folder_fd = upload->target.folder_fd;
    mode_t mode = upload->replaces ? 0600 : 0644;
    upload->fd = openat(folder_fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    if (upload->fd < 0 && errno == EOPNOTSUPP) {
        upload->fd =
            openat(folder_fd, upload->draft_name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
        upload->draft_is_named = upload->fd >= 0;
    }
    return upload->fd < 0 ? error_errno(err, "write %s", upload->path) : 0;
}

int upload_init(struct upload *upload, const struct account *account, const struct frame *head,
                struct error *err)
{
    *upload = (struct upload){ .account = *account, .target = LOOKUP_EMPTY, .fd = -1 };
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    if (read_head(upload, head, err) < 0)
        return error_result(err);
    int result = find_target_and_account(upload, err);
    if (rights_act_as(&scope, acting_account(upload), err) < 0 || result < 0 ||
        (upload->replaces && !can_replace(upload) ? open_in_place : open_draft)(upload, err) < 0)
        return path_explain_refusal(err);
    struct statfs file_system;
    upload->is_on_disk = fstatfs(upload->fd, &file_system) < 0 || file_system.f_type != TMPFS_MAGIC;
    return 0;
}

static int write_block(struct upload *upload, struct error *err)
{
    struct buffer *block = &upload->unwritten;
    if (write_all(upload->fd, buffer_data(block), buffer_size(block)) < 0)
        return error_errno(err, "write %s", upload->path);
    buffer_consume(block, buffer_size(block));
    return 0;
}

int upload_write(struct upload *upload, const void *data, size_t size, struct error *err)
{
    struct buffer *block = &upload->unwritten;
    for (size_t done = 0, count; done < size; done += count) {
        count = MIN(size - done, BLOCK_BYTES - buffer_size(block));
        if (buffer_append(block, (const char *)data + done, count) < 0)
            return error_set(err, ENOMEM, "no memory for the upload");
        upload->size += count;
        if (buffer_size(block) == BLOCK_BYTES && write_block(upload, err) < 0)
            return error_result(err);
    }
    return 0;
}

int upload_complete(struct upload *upload, struct error *err)
{
    if (write_block(upload, err) < 0)
        return error_result(err);
    buffer_done(&upload->unwritten);
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    if (rights_act_as(&scope, acting_account(upload), err) < 0)
        return error_result(err);
    if (upload->is_in_place) {
        if (ftruncate(upload->fd, (off_t)upload->size) < 0)
            return error_errno(err, "write %s", upload->path);
        file_record_release(&upload->old);
    }
    /* The mode comes last, since it may forbid writing the metadata. */
    if ((upload->metadata || upload->is_in_place) &&
        file_metadata_write(upload->fd, upload->metadata, err) < 0)
        return error_wrap(err, "write %.500s", upload->path);
    /* An account cannot give a file to a group that it is not in, nor to an id of the host's. */
    if (upload->replaces && !upload->is_in_place &&
        ((fchown(upload->fd, upload->old.st_uid, upload->old.st_gid) < 0 && errno != EPERM &&
          errno != EINVAL && errno != EOVERFLOW) ||
         fchmod(upload->fd, upload->old.st_mode & ACCESSPERMS) < 0))
        return error_errno(err, "keep the owner and mode of %s", upload->path);
    if (upload->is_content && volume_attributes_apply(&upload->attributes, upload->fd) < 0)
        return error_errno(err, "set the owner and mode of %s", upload->path);
    return 0;
}

int upload_put_in_place(struct upload *upload, struct error *err)
{
    if (upload->is_in_place)
        return 0;
    folder_watches_catch_up(); /* so that folders made for this file are watched by now */
    const struct lookup *target = &upload->target;
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    if (rights_act_as(&scope, acting_account(upload), err) < 0)
        return error_result(err);
    if (!upload->draft_is_named && linkat(AT_FDCWD, fd_path(upload->fd).text, target->folder_fd,
                                          upload->draft_name, AT_SYMLINK_FOLLOW) < 0)
        return path_explain_refusal(error_format_errno(err, "write %s", upload->path));
    upload->draft_is_named = true;

    struct stat old;
    bool has_old = fstatat(target->folder_fd, target->name, &old, AT_SYMLINK_NOFOLLOW) == 0;
    if (renameat2(target->folder_fd, upload->draft_name, target->folder_fd, target->name,
                  upload->keeps_old ? RENAME_NOREPLACE : 0) < 0)
        return path_explain_refusal(error_format_errno(err, "write %s", upload->path));
    if (has_old)
        file_record_release(&old);
    upload->draft_is_named = false;
    if (upload->is_content && fstat(upload->fd, &upload->placed) < 0)
        return error_errno(err, "describe %s", upload->path);
    return 0;
}

int upload_hold_target(const struct upload *upload)
{
    struct error ignored;
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    return upload->replaces && rights_act_as(&scope, acting_account(upload), &ignored) == 0
               ? large_file_hold(upload->target.folder_fd, upload->target.name, &upload->old)
               : -1;
}

int upload_open_folder(const struct upload *upload)
{
    struct error ignored;
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    return rights_act_as(&scope, acting_account(upload), &ignored) == 0
               ? lookup_open_folder(upload->target.folder_fd, ".")
               : -1;
}

void upload_remove_draft(struct upload *upload)
{
    struct error ignored;
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    if (upload->draft_is_named && rights_act_as(&scope, acting_account(upload), &ignored) == 0)
        unlinkat(upload->target.folder_fd, upload->draft_name, 0);
    upload->draft_is_named = false;
}

void upload_done(struct upload *upload)
{
    upload_remove_draft(upload);
    json_decref(take_pointer(&upload->metadata));
    buffer_done(&upload->unwritten);
    close_fd(&upload->fd);
    lookup_done(&upload->target);
}
