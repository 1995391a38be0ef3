#include "sandbox/files/file_records.h"

#include "common/file_transfer.h"
#include "common/io.h"
#include "common/json.h"
#include "common/text.h"
#include "sandbox/files/paths.h"

#include <fcntl.h>
#include <stdio.h>

/* JSON may spend six bytes on a byte, and as many around a pair. */
#define RECORD_MAX_BYTES (12 * FILE_METADATA_MAX_BYTES)
#define RECORD_PATH_BYTES (sizeof FILE_METADATA_STORE + 24)
#define WRITES_BETWEEN_SWEEPS_MIN 64

/* As many as the last sweep kept, so that the store can at most double in between. */
static size_t writes_until_sweep = WRITES_BETWEEN_SWEEPS_MIN;

static const char *record_path(uint64_t inode, char path[RECORD_PATH_BYTES])
{
    snprintf(path, RECORD_PATH_BYTES, FILE_METADATA_STORE "/%ju", (uintmax_t)inode);
    return path;
}

static bool is_on_root(const struct stat *file)
{
    struct stat root;
    return stat("/", &root) == 0 && root.st_dev == file->st_dev;
}

json_t *file_record_read(const struct stat *file)
{
    char path[RECORD_PATH_BYTES], text[RECORD_MAX_BYTES];
    struct stat status;
    struct error ignored;
    if (access(record_path(file->st_ino, path), F_OK) < 0 || !is_on_root(file))
        return NULL;
    AUTO_CLOSE int fd = path_open_file(path, &status, &ignored);
    json_t *record = NULL;
    if (fd >= 0 && read_text(fd, text, sizeof text) == 0)
        json_parse_object(text, strlen(text), &record, &ignored);
    return record;
}

/* Takes the inodes that have a name out of the set. Returns whether it saw the whole root. */
static bool strike_named_files(json_t *inodes)
{
    AUTO(path_close_tree)
    FTS *tree = fts_open((char *[]){ "/", NULL }, FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, NULL);
    for (const FTSENT *entry; json_object_size(inodes) > 0 && (entry = next_in_tree(tree));) {
        char number[24];
        if (entry->fts_errno != 0 && entry->fts_errno != ENOENT)
            return false;
        if (entry->fts_info != FTS_F)
            continue;
        snprintf(number, sizeof number, "%ju", (uintmax_t)entry->fts_statp->st_ino);
        json_object_del(inodes, number);
    }
    return json_object_size(inodes) == 0 || errno == 0;
}

/* Removes the records of files that code has removed. Returns how many are left. */
static size_t sweep(void)
{
    AUTO_CLOSEDIR DIR *store = open_directory_at(AT_FDCWD, FILE_METADATA_STORE);
    AUTO_JSON json_t *orphans = json_object();
    uint64_t inode;
    for (const struct dirent *entry; (entry = next_in_directory(store));)
        if (parse_unsigned(entry->d_name, UINT64_MAX, &inode))
            json_object_set_new(orphans, entry->d_name, json_true());
    size_t count = json_object_size(orphans);
    /* Twice, since one walk can miss a file that is being moved. */
    for (int walk = 0; walk < 2; walk++)
        if (!store || !strike_named_files(orphans))
            return count;

    const char *name;
    json_t *unused;
    json_object_foreach (orphans, name, unused)
        count -= unlinkat(dirfd(store), name, 0) == 0;
    return count;
}

int file_record_write(int fd, const json_t *record, struct error *err)
{
    struct stat file;
    if (fstat(fd, &file) < 0 || !is_on_root(&file))
        return error_set(err, EINVAL, "the file system of this mount cannot hold metadata");
    if (--writes_until_sweep == 0) {
        size_t kept = sweep();
        writes_until_sweep = MAX(kept, WRITES_BETWEEN_SWEEPS_MIN);
    }

    AUTO_BUFFER struct buffer text = { 0 };
    if (json_append(&text, record) < 0)
        return error_set(err, ENOMEM, "no memory for the metadata");
    if (make_directories(FILE_METADATA_STORE, 0700, err) < 0)
        return error_result(err);
    char path[RECORD_PATH_BYTES];
    unlink(record_path(file.st_ino, path));
    AUTO_CLOSE int out = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (out >= 0 && write_all(out, buffer_data(&text), buffer_size(&text)) == 0)
        return 0;
    error_format_errno(err, "store the metadata");
    unlink(path);
    return error_result(err);
}

void file_record_release(const struct stat *file)
{
    int saved = errno;
    char path[RECORD_PATH_BYTES];
    if (S_ISREG(file->st_mode) && file->st_nlink <= 1 && is_on_root(file))
        unlink(record_path(file->st_ino, path));
    errno = saved;
}
