#include "sandbox/archive/contents.h"

#include "common/buffer.h"
#include "common/io.h"
#include "common/protocol.h"
#include "sandbox/archive/archiver.h"

#define PLAIN_NAME_MAX_BYTES 100 /* what the header has room for, without a pax record */

struct extent {
    off_t start, end;
};

static int find_extents(int fd, off_t size, struct buffer *extents)
{
    for (struct extent extent = { 0 }; extent.end < size;) {
        off_t start = lseek(fd, extent.end, SEEK_DATA);
        if ((start < 0 && errno == ENXIO) || start >= size)
            break;
        off_t end = start < 0 ? -1 : lseek(fd, start, SEEK_HOLE);
        extent = (struct extent){ MAX(start, extent.end), end > start ? MIN(end, size) : size };
        if (buffer_append(extents, &extent, sizeof extent) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int has_shrunk(struct error *err)
{
    return error_set(err, EIO, "it became shorter while it was being read");
}

static int write_extent(struct tar_output *output, int fd, struct extent extent, struct error *err)
{
    static char piece[DATA_FRAME_MAX_BYTES];
    for (off_t at = extent.start; at < extent.end;) {
        ssize_t count = pread(fd, piece, MIN(sizeof piece, (size_t)(extent.end - at)), at);
        if (count < 0)
            return error_errno(err, "read it");
        if (count == 0)
            return has_shrunk(err);
        if (tar_output_write(output, piece, (size_t)count, err) < 0)
            return error_result(err);
        at += count;
    }
    return 0;
}

static void declare_holes(const struct tar_output *output, struct archive_entry *entry,
                          const struct extent *extents, size_t count)
{
    /* libarchive 3.6 cuts such a name short if the file is sparse. */
    const char *name = archive_entry_pathname(entry);
    if (strlen(name) > PLAIN_NAME_MAX_BYTES && output->kind != TAR_SNAPSHOT)
        return;
    if (strlen(name) > PLAIN_NAME_MAX_BYTES)
        archive_entry_xattr_add_entry(entry, ARCHIVE_NAME_ATTRIBUTE, name, strlen(name));
    if (count == 0)
        archive_entry_sparse_add_entry(entry, 0, 0);
    for (size_t i = 0; i < count; i++)
        archive_entry_sparse_add_entry(entry, extents[i].start, extents[i].end - extents[i].start);
}

int contents_pack(struct tar_output *output, struct archive_entry *entry, int fd, struct error *err)
{
    const off_t size = archive_entry_size(entry);
    AUTO_BUFFER struct buffer found = { 0 };
    if (find_extents(fd, size, &found) < 0)
        return error_set(err, ENOMEM, "no memory to find its holes");
    const struct extent *extents = (const struct extent *)buffer_data(&found);
    size_t count = buffer_size(&found) / sizeof *extents;
    if (size > 0 && (count != 1 || extents[0].end - extents[0].start < size))
        declare_holes(output, entry, extents, count);
    if (tar_output_begin(output, entry, err) < 0)
        return error_result(err);

    off_t written = 0;
    for (size_t i = 0; i < count; written = extents[i++].end)
        if (tar_output_write_zeros(output, extents[i].start - written, err) < 0 ||
            write_extent(output, fd, extents[i], err) < 0)
            return error_result(err);
    /* What a file loses before its holes are found looks like one more. */
    if (written < size && lseek(fd, 0, SEEK_END) < size)
        return has_shrunk(err);
    return tar_output_write_zeros(output, size - written, err);
}

int contents_unpack(struct archive *archive, struct archive_entry *entry, int fd, struct error *err)
{
    const void *data;
    size_t size;
    la_int64_t offset;
    int result;
    while ((result = archive_read_data_block(archive, &data, &size, &offset)) == ARCHIVE_OK)
        if (lseek(fd, offset, SEEK_SET) < 0 || write_all(fd, data, size) < 0)
            return error_errno(err, "write it");
    if (result != ARCHIVE_EOF)
        return error_set(err, EBADMSG, "its bytes cannot be read");
    return ftruncate(fd, archive_entry_size(entry)) < 0 ? error_errno(err, "set its size") : 0;
}
