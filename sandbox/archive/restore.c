/* Reads a snapshot in the order that it was written, so the files are there before the variables.
 */
#include "sandbox/archive/archiver.h"

#include "common/json.h"
#include "common/protocol.h"
#include "sandbox/archive/handle.h"
#include "sandbox/archive/link.h"
#include "sandbox/archive/previous_system.h"
#include "sandbox/archive/tar_input.h"
#include "sandbox/archive/unpack.h"

static int read_manifest(struct tar_input *input, json_t **out, struct error *err)
{
    struct archive_entry *entry;
    if (tar_input_next(input, &entry, err) < 0 ||
        tar_input_read_json(input, entry, ARCHIVE_MANIFEST, out, err) < 0)
        return error_result(err);
    json_int_t format = json_integer_value(json_object_get(*out, "format"));
    if (format > ARCHIVE_FORMAT)
        return error_set(err, ENOTSUP,
                         "the archive has format %lld, from a newer Hutch; this one reads up to %d",
                         format, ARCHIVE_FORMAT);
    return format > 0 ? 0 : error_set(err, EBADMSG, DAMAGED "it names no format");
}

static bool has_same_image(const json_t *manifest, const json_t *request)
{
    const json_t *saved = json_get(manifest, "image"), *own = json_get(request, "image");
    return saved && own ? json_equal(saved, own) : !saved && !own;
}

static enum origin origin_of(const json_t *manifest, const json_t *request)
{
    if (has_same_image(manifest, request) &&
        (runs_as_root() || !json_is_true(json_object_get(manifest, "root"))))
        return ORIGIN_SAME_SYSTEM;
    return json_get(manifest, "image") ? ORIGIN_OTHER_SYSTEM : ORIGIN_NO_DISK;
}

static const char *path_under(struct archive_entry *entry, const char *prefix)
{
    return skip_prefix(archive_entry_pathname(entry), prefix);
}

static bool is_of_files(struct archive_entry *entry)
{
    return path_under(entry, ARCHIVE_FILES "/") || path_under(entry, ARCHIVE_REMOVED "/");
}

/* Format 1 has them in its manifest. */
static int remove_listed(struct unpack *unpack, const json_t *paths, struct error *err)
{
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const char *path = json_plain_text(json_array_get(paths, i));
        if (path && unpack_removal(unpack, path, err) < 0)
            return error_result(err);
    }
    return 0;
}

/* These go on while the entries are of their kind, and leave the next one in *entry. */
static int restore_history(struct tar_input *input, struct archive_entry **entry, struct error *err)
{
    while (path_under(*entry, ARCHIVE_HISTORY "/")) {
        char data[64 * KIB];
        ssize_t size = tar_input_read(input, data, sizeof data, err);
        if (size < 0 || (size > 0 ? link_send(MESSAGE_DATA, data, (size_t)size, err)
                                  : tar_input_next(input, entry, err)) < 0)
            return error_result(err);
    }
    return 0;
}

static int restore_files(struct tar_input *input, const json_t *manifest, const json_t *request,
                         struct omissions *omissions, struct archive_entry **entry,
                         struct error *err)
{
    if (json_is_false(json_object_get(manifest, "files")))
        return error_set(err, EINVAL, "the archive has no files, and its disk is missing");
    AUTO_UNPACK struct unpack unpack;
    if (unpack_init(&unpack, origin_of(manifest, request), omissions, err) < 0 ||
        remove_listed(&unpack, json_object_get(manifest, "removed"), err) < 0)
        return error_result(err);
    while (is_of_files(*entry)) {
        const char *removed = path_under(*entry, ARCHIVE_REMOVED "/");
        if ((removed ? unpack_removal(&unpack, removed, err)
                     : unpack_entry(&unpack, input->archive, *entry, err)) < 0 ||
            tar_input_next(input, entry, err) < 0)
            return error_result(err);
    }
    return unpack_finish(&unpack, err);
}

/* The disk has them, and the keeper has set aside those of another image. */
static int pass_over_files(struct tar_input *input, const json_t *manifest, const json_t *request,
                           struct omissions *omissions, struct archive_entry **entry,
                           struct error *err)
{
    if (!has_same_image(manifest, request))
        previous_system_name_packages(omissions);
    while (is_of_files(*entry))
        if (tar_input_next(input, entry, err) < 0)
            return error_result(err);
    return 0;
}

/* The index of the context that the entry is a piece of, or -1. */
static long owner_of(struct archive_entry *entry)
{
    const char *rest = skip_prefix(archive_entry_pathname(entry), ARCHIVE_VARIABLES "/");
    return rest ? strtol(rest, NULL, 10) : -1;
}

static int restore_variables(struct tar_input *input, struct archive_entry **entry,
                             struct error *err)
{
    long index = owner_of(*entry);
    AUTO_CLOSE int socket = -1;
    AUTO_PIECE_PIPE struct piece_pipe pipe = PIECE_PIPE_EMPTY;
    if (piece_pipe_init(&pipe, err) < 0 || link_open_variables((uint32_t)index, &socket, err) < 0)
        return error_result(err);
    /* If the interpreter stops reading, init knows why. */
    while (owner_of(*entry) == index)
        if (tar_input_forward(input, *entry, &pipe, &socket, err) < 0 ||
            tar_input_next(input, entry, err) < 0)
            return error_result(err);
    return 0;
}

static int restore_entries(struct tar_input *input, const json_t *request, json_t **report,
                           struct error *err)
{
    AUTO_JSON json_t *manifest = NULL;
    struct omissions omissions = { 0 };
    struct archive_entry *entry;
    bool wants_files = json_is_true(json_object_get(request, "files"));
    if (read_manifest(input, &manifest, err) < 0 || tar_input_next(input, &entry, err) < 0 ||
        restore_history(input, &entry, err) < 0 ||
        (wants_files ? restore_files(input, manifest, request, &omissions, &entry, err)
                     : pass_over_files(input, manifest, request, &omissions, &entry, err)) < 0 ||
        link_send_json(MESSAGE_MANIFEST, manifest, err) < 0)
        return error_result(err);
    while (owner_of(entry) >= 0)
        if (restore_variables(input, &entry, err) < 0)
            return error_result(err);
    if (tar_input_read_json(input, entry, ARCHIVE_REPORT, report, err) < 0)
        return error_result(err);
    if (omissions_report(&omissions, json_object_get(*report, "notes")) < 0)
        return error_set(err, ENOMEM, "no memory for the report");
    return 0;
}

int restore_sandbox(const json_t *request, struct error *err)
{
    AUTO_TAR_INPUT struct tar_input input = { 0 };
    AUTO_JSON json_t *report = NULL;
    if (tar_input_init(&input, err) < 0 || restore_entries(&input, request, &report, err) < 0)
        return error_result(err);
    return link_send_json(MESSAGE_NOTES, report, err);
}
