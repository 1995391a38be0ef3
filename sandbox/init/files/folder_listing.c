#include "sandbox/init/files/folder_listing.h"

#include "common/json.h"
#include "sandbox/init/files/tree_walk.h"

#define LISTING_MAX_BYTES (32 * MIB)

/* Entry by entry, since a tree of them all would take many times the memory of their text. */
static int append_entries(struct tree_walk *walk, uint32_t depth, entry_describe_fn *describe,
                          struct buffer *text, struct error *err)
{
    const char *separator = "";
    struct entry_names names = { 0 };
    if (tree_walk_enter(walk, 0) < 0)
        return error_errno(err, "%.500s cannot be read", walk->path);
    while (tree_walk_next(walk)) {
        if (walk->failure == ENOMEM)
            return error_set(err, ENOMEM, "no memory for the listing");
        if (walk->is_leaving || walk->failure)
            continue;
        const struct file_entry entry = { walk->path, walk->folder_fd, walk->name, &walk->status };
        AUTO_JSON json_t *json = describe(entry, &names);
        if (buffer_append(text, separator, strlen(separator)) < 0 || json_append(text, json) < 0 ||
            (S_ISDIR(walk->status.st_mode) && walk->depth < depth && tree_walk_enter(walk, 0) < 0 &&
             errno == ENOMEM))
            return error_set(err, ENOMEM, "no memory for the listing");
        if (buffer_size(text) > LISTING_MAX_BYTES)
            return error_set(err, EMSGSIZE, "the listing is over %zu MiB; ask for less depth",
                             LISTING_MAX_BYTES / MIB);
        separator = ",";
    }
    return 0;
}

int folder_listing_append(const char *path, uint32_t depth, entry_describe_fn *describe,
                          struct buffer *text, struct error *err)
{
    AUTO_TREE_WALK struct tree_walk walk = TREE_WALK_EMPTY;
    if (tree_walk_init(&walk, path, LOOKUP_FOLLOW) < 0 || buffer_append(text, "[", 1) < 0)
        return error_errno(err, "list %s", path);
    if (append_entries(&walk, depth, describe, text, err) < 0)
        return error_result(err);
    return buffer_append(text, "]", 1) < 0 ? error_set(err, ENOMEM, "no memory for the listing")
                                           : 0;
}
