/* Writes a snapshot: the manifest, the history, the files, each context's variables, and the
 * report. */
#include "sandbox/archive/archiver.h"

#include "common/frame.h"
#include "common/json.h"
#include "common/protocol.h"
#include "sandbox/archive/handle.h"
#include "sandbox/archive/link.h"
#include "sandbox/archive/pack.h"
#include "sandbox/files/file_records.h"
#include "sandbox/files/fresh_files.h"

#include <stdio.h>

static int add_json(struct tar_output *output, const char *name, const json_t *json,
                    struct error *err)
{
    AUTO_BUFFER struct buffer text = { 0 };
    if (json_append(&text, json) < 0)
        return error_set(err, ENOMEM, "no memory for %s", name);
    return tar_output_add(output, name, buffer_data(&text), buffer_size(&text), err);
}

/*
 * The files of a fresh sandbox belong to the release that made them, so those that are untouched
 * are left to the release that restores. The others are listed, to be removed before it unpacks.
 */
static int sort_fresh_files(struct pack *pack, json_t *fresh, json_t *left_out, struct error *err)
{
    const char *path;
    json_t *stamp;
    json_object_foreach (fresh, path, stamp) {
        struct stat status;
        AUTO_CLOSE int handle = cursor_open(pack->cursor, path, &status);
        if (handle < 0 && errno != ENOENT && errno != ENOTDIR)
            return error_errno(err, "open /%.500s", path);
        bool is_same = handle >= 0 && fresh_file_stamp(&status) == json_integer_value(stamp);
        if (!is_same && pack_removal(pack->output, "", path, err) < 0)
            return error_result(err);
        if (is_same && !S_ISDIR(status.st_mode) && json_object_set(left_out, path, stamp) < 0)
            return error_set(err, ENOMEM, "no memory to list the files");
    }
    return 0;
}

/* Without a disk, the request has the files that the sandbox began with. */
static int add_files(struct tar_output *output, json_t *fresh, struct omissions *omissions,
                     struct error *err)
{
    AUTO_CURSOR struct cursor cursor = CURSOR_EMPTY;
    AUTO_CHANGES struct changes changes = CHANGES_EMPTY;
    AUTO_JSON json_t *left_out = fresh ? json_pack("{sn}", &FILE_METADATA_STORE[1]) : NULL;
    if (fresh && !left_out)
        return error_set(err, ENOMEM, "no memory to list the files");
    if (cursor_init(&cursor, "/", CURSOR_OWN_FILES) < 0)
        return error_errno(err, "open /");
    struct pack pack = { .output = output,
                         .cursor = &cursor,
                         .omissions = omissions,
                         .left_out = left_out,
                         .changes = fresh ? NULL : &changes };
    if ((fresh ? sort_fresh_files(&pack, fresh, left_out, err) : changes_init(&changes, err)) < 0)
        return error_result(err);
    return pack_tree(&pack, err);
}

/* Init sends it straight after the request. */
static int add_history(struct tar_output *output, struct error *err)
{
    AUTO_BUFFER struct buffer storage = { 0 }, piece = { 0 };
    struct frame frame = { .type = MESSAGE_DATA };
    for (unsigned number = 0; frame.type == MESSAGE_DATA;) {
        if ((errno = -frame_read(CONTROL_FD, DATA_FRAME_MAX_BYTES, &storage, &frame)))
            return error_errno(err, "read the history");
        if (buffer_append(&piece, frame.payload, frame.size) < 0)
            return error_set(err, ENOMEM, "no memory for the history");
        size_t size = buffer_size(&piece);
        if (frame.type == MESSAGE_DATA ? size + DATA_FRAME_MAX_BYTES <= ARCHIVE_PIECE_BYTES
                                       : size == 0)
            continue;
        char name[32];
        snprintf(name, sizeof name, ARCHIVE_HISTORY "/%06u", number++);
        if (tar_output_add(output, name, buffer_data(&piece), size, err) < 0)
            return error_result(err);
        buffer_consume(&piece, size);
    }
    return 0;
}

/* A tar header needs the size, so a stream that is staged nowhere is stored in pieces. */
static int add_variables(struct tar_output *output, uint32_t index, struct error *err)
{
    AUTO_PIECE_PIPE struct piece_pipe pipe = PIECE_PIPE_EMPTY;
    AUTO_CLOSE int socket = -1;
    if (piece_pipe_init(&pipe, err) < 0 || link_open_variables(index, &socket, err) < 0)
        return error_result(err);
    for (unsigned number = 0; socket >= 0; number++) {
        ssize_t size = piece_pipe_fill(&pipe, socket, ARCHIVE_PIECE_BYTES);
        if (size <= 0)
            return size < 0 ? error_errno(err, "read the variables") : 0;
        char name[64];
        snprintf(name, sizeof name, ARCHIVE_VARIABLES "/%u/%06u", index, number);
        if (tar_output_add_piped(output, name, &pipe, (size_t)size, err) < 0)
            return error_result(err);
    }
    return 0;
}

static int add_report(struct tar_output *output, const struct omissions *omissions,
                      struct error *err)
{
    AUTO_JSON json_t *own = json_pack("{s[]}", "notes");
    AUTO_JSON json_t *whole = NULL;
    uint32_t type;
    if (omissions_report(omissions, json_object_get(own, "notes")) < 0)
        return error_set(err, ENOMEM, "no memory for the report");
    if (link_send_json(MESSAGE_NOTES, own, err) < 0 || link_receive_json(&type, &whole, err) < 0)
        return error_result(err);
    return add_json(output, ARCHIVE_REPORT, whole, err);
}

int save_sandbox(const json_t *request, struct error *err)
{
    json_t *contexts = json_object_get(request, "contexts");
    bool has_files = json_is_true(json_object_get(request, "files"));
    AUTO_JSON json_t *manifest =
        json_pack("{si sO sO sO* sb sb}", "format", ARCHIVE_FORMAT, "envs",
                  json_object_get(request, "envs"), "contexts", contexts, "image",
                  json_object_get(request, "image"), "root", runs_as_root(), "files", has_files);
    AUTO_TAR_OUTPUT struct tar_output output = { 0 };
    struct omissions omissions = { 0 };
    if (tar_output_init(&output, TAR_SNAPSHOT, err) < 0 ||
        add_json(&output, ARCHIVE_MANIFEST, manifest, err) < 0 || add_history(&output, err) < 0 ||
        (has_files && add_files(&output, json_object_get(request, "fresh"), &omissions, err) < 0))
        return error_result(err);
    for (uint32_t index = 0; index < json_array_size(contexts); index++)
        if (add_variables(&output, index, err) < 0)
            return error_result(err);
    return add_report(&output, &omissions, err) < 0 ? error_result(err)
                                                    : tar_output_finish(&output, err);
}
