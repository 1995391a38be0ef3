#include "sandbox/archive/tar_output.h"

#include "common/io.h"
#include "common/protocol.h"
#include "sandbox/archive/link.h"

#include <sys/mman.h>

#define GATHERED_BYTES (64 * KIB)
#define ZEROS_BYTES (1024 * MIB)

void tar_entry_free(struct archive_entry **entry)
{
    archive_entry_free(*entry);
}

static int flush(struct tar_output *output, struct error *err)
{
    struct buffer *unsent = &output->unsent;
    if (write_all(ARCHIVER_DATA_FD, buffer_data(unsent), buffer_size(unsent)) < 0)
        return error_errno(err, "write the archive");
    buffer_consume(unsent, buffer_size(unsent));
    return 0;
}

static int send_bytes(struct tar_output *output, const void *data, size_t size, struct error *err)
{
    if (output->kind != TAR_SNAPSHOT)
        return link_send(MESSAGE_DATA, data, size, err);
    if (output->spliced_bytes > 0) {
        output->spliced_bytes -= size;
        return 0;
    }
    if (buffer_size(&output->unsent) + size > GATHERED_BYTES && flush(output, err) < 0)
        return error_result(err);
    if (size < GATHERED_BYTES)
        return buffer_append(&output->unsent, data, size) < 0
                   ? error_set(err, ENOMEM, "no memory to write an archive")
                   : 0;
    return write_all(ARCHIVER_DATA_FD, data, size) < 0 ? error_errno(err, "write the archive") : 0;
}

static la_ssize_t send_block(UNUSED struct archive *archive, void *owner, const void *data,
                             size_t size)
{
    struct tar_output *output = owner;
    struct error ignored; /* with the reader gone, there is nobody to tell */
    return output->is_abandoned || send_bytes(output, data, size, &ignored) < 0 ? -1
                                                                                : (la_ssize_t)size;
}

static int describe_failure(const struct tar_output *output, struct error *err)
{
    const char *reason = archive_error_string(output->archive);
    return error_set(err, EIO, "write the archive: %.500s", reason ? reason : "nobody reads it");
}

static bool choose_format(struct archive *archive, enum tar_kind kind)
{
    if (kind == TAR_SNAPSHOT)
        return archive_write_set_format_pax(archive) == ARCHIVE_OK &&
               archive_write_set_options(archive, "hdrcharset=BINARY,xattrheader=LIBARCHIVE") ==
                   ARCHIVE_OK;
    return archive_write_set_format_pax_restricted(archive) == ARCHIVE_OK &&
           (kind != TAR_GZIP || archive_write_add_filter_gzip(archive) == ARCHIVE_OK);
}

int tar_output_init(struct tar_output *output, enum tar_kind kind, struct error *err)
{
    struct archive *archive = archive_write_new();
    *output = (struct tar_output){ .archive = archive, .kind = kind };
    if (!archive)
        return error_set(err, ENOMEM, "no memory to write an archive");
    /* With no blocks it keeps nothing back, so spliced bytes can follow their header. */
    int block_bytes = kind == TAR_SNAPSHOT ? 0 : DATA_FRAME_MAX_BYTES;
    if (!choose_format(archive, kind) ||
        archive_write_set_bytes_per_block(archive, block_bytes) != ARCHIVE_OK ||
        archive_write_set_bytes_in_last_block(archive, 1) != ARCHIVE_OK ||
        archive_write_open2(archive, output, NULL, send_block, NULL, NULL) != ARCHIVE_OK)
        return describe_failure(output, err);
    return kind == TAR_SNAPSHOT ? 0 : link_send(MESSAGE_ACCEPTED, NULL, 0, err);
}

void tar_output_done(struct tar_output *output)
{
    output->is_abandoned = true;
    archive_write_free(take_pointer(&output->archive));
    buffer_done(&output->unsent);
}

int tar_output_begin(struct tar_output *output, struct archive_entry *entry, struct error *err)
{
    /* It warns of a name that is not UTF-8, which it then stores as bytes. */
    return archive_write_header(output->archive, entry) < ARCHIVE_WARN
               ? describe_failure(output, err)
               : 0;
}

int tar_output_write(struct tar_output *output, const void *data, size_t size, struct error *err)
{
    return archive_write_data(output->archive, data, size) != (la_ssize_t)size
               ? describe_failure(output, err)
               : 0;
}

/* libarchive must be given the bytes of a hole, and reads none unless it stores them, so this
 * mapping costs nothing. */
int tar_output_write_zeros(struct tar_output *output, off_t size, struct error *err)
{
    static const void *zeros = MAP_FAILED;
    if (size > 0 && zeros == MAP_FAILED &&
        (zeros = mmap(NULL, ZEROS_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) ==
            MAP_FAILED)
        return error_errno(err, "map a run of zeros");
    for (size_t left = (size_t)size; left > 0; left -= MIN(left, ZEROS_BYTES))
        if (tar_output_write(output, zeros, MIN(left, ZEROS_BYTES), err) < 0)
            return error_result(err);
    return 0;
}

static int begin_own(struct tar_output *output, const char *name, size_t size, struct error *err)
{
    AUTO_ENTRY struct archive_entry *entry = archive_entry_new();
    if (!entry)
        return error_set(err, ENOMEM, "no memory to write an archive");
    archive_entry_copy_pathname(entry, name);
    archive_entry_set_mode(entry, S_IFREG | S_IRUSR | S_IWUSR);
    archive_entry_set_size(entry, (la_int64_t)size);
    return tar_output_begin(output, entry, err);
}

int tar_output_add(struct tar_output *output, const char *name, const void *data, size_t size,
                   struct error *err)
{
    return begin_own(output, name, size, err) < 0 ? error_result(err)
                                                  : tar_output_write(output, data, size, err);
}

int tar_output_add_piped(struct tar_output *output, const char *name, const struct piece_pipe *pipe,
                         size_t size, struct error *err)
{
    if (begin_own(output, name, size, err) < 0 || flush(output, err) < 0)
        return error_result(err);
    if (piece_pipe_drain(pipe, ARCHIVER_DATA_FD, size) < 0)
        return error_errno(err, "write the archive");
    /* libarchive counts an entry's bytes, so it gets as many others, which send_bytes drops. */
    output->spliced_bytes = size;
    return tar_output_write_zeros(output, (off_t)size, err);
}

int tar_output_finish(struct tar_output *output, struct error *err)
{
    if (archive_write_close(output->archive) != ARCHIVE_OK)
        return describe_failure(output, err);
    if (output->kind == TAR_SNAPSHOT && flush(output, err) < 0)
        return error_result(err);
    return link_send(MESSAGE_END, NULL, 0, err);
}
