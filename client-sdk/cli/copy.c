#include "copy.h"

#include "common/json.h"
#include "print.h"
#include "signals.h"

void copy_done(struct copy *copy)
{
    json_decref(copy->sources);
}

int copy_name_inside(const char *folder, const char *path, char out[PATH_MAX], hutch_error *err)
{
    const char *end = path + strlen(path);
    while (end > path && end[-1] == '/')
        end--;
    const char *slash = memrchr(path, '/', (size_t)(end - path)), *name = slash ? slash + 1 : path;
    size_t length = (size_t)(end - name);
    if ((length <= 2 && strspn(name, ".") >= length) || (end == path + 1 && *path == '~'))
        length = 0;
    bool needs_slash = length && *folder && folder[strlen(folder) - 1] != '/';
    if (snprintf(out, PATH_MAX, "%s%s%.*s", folder, needs_slash ? "/" : "", (int)length, name) >=
        PATH_MAX)
        return fail(err, ENAMETOOLONG, "the path is too long");
    return 0;
}

int copy_name_input(const char *path, char out[PATH_MAX], hutch_error *err)
{
    if (*path == '/' || strstr(path, "../") || streq(path, ".."))
        return copy_name_inside("./", path, out, err);
    if (snprintf(out, PATH_MAX, "%s", path) >= PATH_MAX)
        return fail(err, ENAMETOOLONG, "the path is too long");
    return 0;
}

hutch_transfer_options copy_transfer_options(struct copy *copy)
{
    return (hutch_transfer_options){
        .size = sizeof(hutch_transfer_options),
        .on_progress = progress_update,
        .is_cancelled = signals_is_pending,
        .user_data = &copy->progress,
    };
}

void copy_count_file(struct copy *copy, const char *from, const char *to)
{
    uint64_t bytes = progress_end_file(&copy->progress);
    copy->file_count++;
    if (copy->prints_json)
        print_json(json_pack("{ss so so sI}", "type", "copied", "from", json_from_text(from), "to",
                             json_from_text(to), "bytes", (json_int_t)bytes));
}

bool copy_can_go_on(struct copy *copy, const char *path, const hutch_error *err)
{
    int code = err->code;
    if (code != EEXIST && code != ENOENT && code != EINVAL && code != ENOTDIR && code != EPERM &&
        code != ENAMETOOLONG && !(code == EACCES && !err->http_status))
        return false;
    progress_clear(&copy->progress);
    print_note("%s was not copied: %s", path, err->message);
    copy->failure_count++;
    return true;
}

void copy_leave_out(struct copy *copy, const char *path)
{
    progress_clear(&copy->progress);
    print_note("%s was left out: it is a link or a special file", path);
}

int copy_inputs(struct copy *copy, hutch_sandbox *sandbox, const struct invocation *invocation,
                hutch_error *err)
{
    const char *const *inputs = invocation->values[OPTION_INPUT];
    copy->sandbox = sandbox;
    progress_init(&copy->progress, invocation);
    int result = 0;
    for (; result == 0 && inputs && *inputs; inputs++) {
        char to[PATH_MAX];
        result = streq(*inputs, "-")
                     ? fail(err, EUSAGE, "--input needs a file or a folder")
                     : copy_name_input(*inputs, to, err) ?: copy_upload(copy, *inputs, to, err);
    }
    progress_clear(&copy->progress);
    return result == 0 && copy->failure_count ? fail(err, EIO, "not every input could be uploaded")
                                              : result;
}
