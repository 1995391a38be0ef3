#include "server/api/e2b/template_path.h"

#include <stdio.h>

int template_path_find(const struct call *call, const char *name, size_t length,
                       struct template_path *out, struct error *err)
{
    *out = (struct template_path){ .rest = "" };
    if (names_read_reference(name, length, &out->reference, err) == 0 &&
        ((out->settings = template_list_get(call->registry->templates, out->reference.name)) ||
         (out->tpl = library_find(call->registry->library, call->key->hash, out->reference.name))))
        return 0;
    return error_set(err, ENOENT, "the template '%.*s' was not found", (int)MIN(length, 200), name);
}

int template_path_read(const struct call *call, struct template_path *out, struct error *err)
{
    static const char *const words[] = { "/builds", "/files", "/tags" };
    const char *name = strstr(request_path(call->request), "/templates/") + strlen("/templates/");
    const char *end = strchrnul(name, '/'), *rest = NULL;
    for (; *end; end = strchrnul(end + 1, '/')) {
        for (size_t i = 0; i < ARRAY_SIZE(words) && !rest; i++) {
            const char *after = skip_prefix(end, words[i]);
            rest = after && (!*after || *after == '/') ? after + (*after == '/') : NULL;
        }
        if (rest)
            break;
    }
    if (template_path_find(call, name, (size_t)(end - name), out, err) < 0)
        return error_result(err);
    out->rest = rest ?: "";
    return 0;
}

int template_path_check_own(const struct template_path *path, struct error *err)
{
    if (path->tpl)
        return 0;
    return error_set(err, EACCES,
                     "'%s' is one of the server's templates, which only its operator manages",
                     path->reference.name);
}

int template_path_read_own(const struct call *call, struct template_path *out, struct error *err)
{
    return template_path_read(call, out, err) < 0 ? error_result(err)
                                                  : template_path_check_own(out, err);
}

int template_path_read_build(const struct call *call, struct build **out, struct error *err)
{
    struct template_path path;
    char id[BUILD_ID_BYTES + 1]; /* one more, so that a longer id is not cut to a real one */
    if (template_path_read_own(call, &path, err) < 0)
        return error_result(err);
    snprintf(id, sizeof id, "%.*s", (int)MIN(strcspn(path.rest, "/"), sizeof id), path.rest);
    *out = library_find_build(path.tpl, id);
    return *out ? 0 : error_set(err, ENOENT, "the build %s was not found", id);
}
