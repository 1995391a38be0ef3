#include "sandbox/archive/tar_input.h"

#include "common/io.h"
#include "common/json.h"
#include "common/protocol.h"
#include "sandbox/archive/archiver.h"

#define BLOCK_BYTES (256 * KIB)
#define HEADER_BLOCK_BYTES KIB /* between entries that are spliced: padding and a header */

static la_ssize_t receive_block(struct archive *archive, void *owner, const void **data)
{
    struct tar_input *input = owner;
    static char block[BLOCK_BYTES];
    ssize_t size = TEMP_FAILURE_RETRY(read(ARCHIVER_DATA_FD, block, input->block_bytes));
    if (size < 0) {
        archive_set_error(archive, errno, "%s", strerror(errno));
        return -1;
    }
    input->taken_bytes += size;
    *data = block;
    return size;
}

static la_int64_t skip_spliced(UNUSED struct archive *archive, void *owner, la_int64_t wanted)
{
    struct tar_input *input = owner;
    la_int64_t size = MIN(wanted, input->spliced_bytes);
    input->spliced_bytes -= size;
    return size;
}

static int describe_failure(const struct tar_input *input, struct error *err)
{
    /* Damage costs a sandbox its variables, whereas this may pass. */
    if (archive_errno(input->archive) == ENOMEM)
        return error_set(err, ENOMEM, "no memory to read an archive");
    const char *reason = archive_error_string(input->archive);
    return error_set(err, EBADMSG, DAMAGED "%.500s", reason ? reason : "it ends early");
}

int tar_input_init(struct tar_input *input, struct error *err)
{
    *input = (struct tar_input){ .archive = archive_read_new(), .block_bytes = BLOCK_BYTES };
    if (!input->archive || archive_read_support_format_tar(input->archive) != ARCHIVE_OK)
        return error_set(err, ENOMEM, "no memory to read an archive");
    return archive_read_open2(input->archive, input, NULL, receive_block, skip_spliced, NULL) !=
                   ARCHIVE_OK
               ? describe_failure(input, err)
               : 0;
}

void tar_input_done(struct tar_input *input)
{
    archive_read_free(take_pointer(&input->archive));
}

static int take_full_name(struct archive_entry *entry, struct error *err)
{
    const char *attribute;
    const void *value;
    size_t size;
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &attribute, &value, &size) == ARCHIVE_OK) {
        if (!streq(attribute, ARCHIVE_NAME_ATTRIBUTE) || size == 0)
            continue;
        AUTO_FREE char *name = strndup(value, size);
        if (!name)
            return error_errno(err, "read an entry's name");
        archive_entry_copy_pathname(entry, name);
    }
    return 0;
}

int tar_input_next(struct tar_input *input, struct archive_entry **out, struct error *err)
{
    int result = archive_read_next_header(input->archive, out);
    if ((result != ARCHIVE_OK && result != ARCHIVE_WARN) || !archive_entry_pathname(*out))
        return describe_failure(input, err);
    return take_full_name(*out, err);
}

ssize_t tar_input_read(struct tar_input *input, char *out, size_t capacity, struct error *err)
{
    la_ssize_t size = archive_read_data(input->archive, out, capacity);
    return size < 0 ? describe_failure(input, err) : size;
}

int tar_input_read_json(struct tar_input *input, struct archive_entry *entry, const char *name,
                        json_t **out, struct error *err)
{
    la_int64_t size = archive_entry_size(entry);
    if (!streq(archive_entry_pathname(entry), name) || (uint64_t)size > MANIFEST_MAX_BYTES)
        return error_set(err, EBADMSG, DAMAGED "%s is missing", name);
    AUTO_FREE char *text = malloc((size_t)size + 1);
    if (!text)
        return error_errno(err, "read %s", name);
    if (archive_read_data(input->archive, text, (size_t)size) != size)
        return describe_failure(input, err);
    if (json_parse_object(text, (size_t)size, out, err) < 0)
        return err->code == ENOMEM
                   ? error_result(err)
                   : error_set(err, EBADMSG, DAMAGED "%s is not a JSON object", name);
    return 0;
}

/* The start of the entry may have been read along with its header. */
static int forward_read_ahead(struct tar_input *input, int64_t *left, int *socket,
                              struct error *err)
{
    int64_t ahead = MIN(*left, input->taken_bytes - archive_filter_bytes(input->archive, 0));
    while (ahead > 0) {
        const void *data;
        size_t size;
        la_int64_t offset;
        if (archive_read_data_block(input->archive, &data, &size, &offset) != ARCHIVE_OK)
            return describe_failure(input, err);
        if (*socket >= 0 && write_all(*socket, data, size) < 0)
            close_fd(socket);
        ahead -= (int64_t)size;
        *left -= (int64_t)size;
    }
    return 0;
}

int tar_input_forward(struct tar_input *input, struct archive_entry *entry,
                      const struct piece_pipe *pipe, int *socket, struct error *err)
{
    int64_t left = archive_entry_size(entry);
    if (forward_read_ahead(input, &left, socket, err) < 0)
        return error_result(err);
    while (left > 0 && *socket >= 0) {
        ssize_t size = piece_pipe_fill(pipe, ARCHIVER_DATA_FD, (size_t)left);
        if (size <= 0)
            return size < 0 ? error_errno(err, "read the variables")
                            : error_set(err, EBADMSG, DAMAGED "it ends early");
        input->taken_bytes += size;
        input->spliced_bytes += size;
        left -= size;
        if (piece_pipe_drain(pipe, *socket, (size_t)size) < 0)
            close_fd(socket);
    }
    input->block_bytes = *socket >= 0 ? HEADER_BLOCK_BYTES : BLOCK_BYTES;
    return 0;
}
