#include "sandbox/files/fresh_files.h"

#include "common/io.h"
#include "sandbox/files/paths.h"

int fresh_files_list(json_t **out, struct error *err)
{
    AUTO_JSON json_t *files = json_object();
    AUTO(path_close_tree)
    FTS *tree = fts_open((char *[]){ "/", NULL }, FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, NULL);
    const FTSENT *root = next_in_tree(tree);
    if (!files || !root)
        return error_errno(err, "list the sandbox's files");
    const dev_t device = root->fts_statp->st_dev;
    /* A name that is not UTF-8 is left out, and so counts as the user's. */
    for (const FTSENT *entry; (entry = next_in_tree(tree));)
        if (entry->fts_info != FTS_DP && entry->fts_info != FTS_NS &&
            entry->fts_statp->st_dev == device)
            json_object_set_new(files, entry->fts_path + 1,
                                json_integer(fresh_file_stamp(entry->fts_statp)));
    if (errno)
        return error_errno(err, "list the sandbox's files");
    *out = take_pointer(&files);
    return 0;
}
