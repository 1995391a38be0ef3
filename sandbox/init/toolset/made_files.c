#include "sandbox/init/toolset/made_files.h"

#include "common/toolset.h"

#include <limits.h>

#define NAMES_MAX_BYTES (8 * KIB)

/* Takes over the reference. */
static void add_text(struct buffer *notes, json_t *text)
{
    AUTO_JSON json_t *owned = text;
    if (owned)
        buffer_append(notes, json_string_value(owned), json_string_length(owned));
}

/* A name with a line break in it is quoted, so that it cannot pass for two. */
static void add_path(struct buffer *notes, const json_t *path)
{
    const char *plain = json_string_value(path);
    AUTO_FREE char *quoted = strpbrk(plain, "\r\n") ? json_dumps(path, JSON_ENCODE_ANY) : NULL;
    add_text(notes, json_sprintf("%s\n", quoted ?: plain));
}

json_t *made_files_describe(const json_t *report, struct buffer *notes)
{
    const json_t *files = json_get(report, "files");
    size_t count = json_array_size(files), shown = 0;
    json_t *named = json_array();
    if (count > 0)
        add_text(notes, json_string("[hutch] Files made or changed:\n"));
    for (; shown < MIN(count, TOOLSET_FILES_MAX) && buffer_size(notes) < NAMES_MAX_BYTES; shown++) {
        json_t *path = json_array_get(files, shown);
        if (json_string_length(path) == 0 || *json_string_value(path) != '/')
            continue; /* only from a history that was damaged */
        add_path(notes, path);
        /* A name that was not UTF-8 has been repaired, so a link to it would lead nowhere. */
        if (json_string_length(path) < PATH_MAX && !strstr(json_string_value(path), "\uFFFD"))
            json_array_append(named, path);
    }
    if (shown < count)
        add_text(notes,
                 json_sprintf("[hutch] And %zu more. Use glob to list them.\n", count - shown));
    if (json_is_false(json_get(report, "files_complete")))
        add_text(notes, json_sprintf("[hutch] %s: not every folder could be checked.\n",
                                     count > 0 ? "This list may be incomplete"
                                               : "Files may have been made or changed"));
    return named;
}
