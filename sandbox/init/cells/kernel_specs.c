#include "sandbox/init/cells/kernel_specs.h"

#include "common/io.h"
#include "common/json.h"
#include "sandbox/files/layout.h"
#include "sandbox/files/paths.h"
#include "sandbox/init/history/execution.h"

#include <ctype.h>
#include <stdio.h>

#define SPECS_MAX 64
#define FOLDER_ENTRIES_MAX 256
#define SPEC_MAX_BYTES (32 * KIB)
#define LABEL_MAX_BYTES 200
#define KERNELS "/share/jupyter/kernels"

static const char *const folders[] = {
    SANDBOX_HOME "/.local" KERNELS,
    SANDBOX_VENV_DIR KERNELS,
    SANDBOX_FOREIGN_VENV_DIR KERNELS,
    SANDBOX_PACKAGES_DIR KERNELS,
    "/opt/conda" KERNELS,
    "/usr/local" KERNELS,
    "/usr" KERNELS,
};

bool kernel_specs_is_name(const char *name)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789._-");
    return isalnum((unsigned char)*name) && !name[length] && length < EXECUTION_LANGUAGE_BYTES;
}

static bool make_name(const char *text, char name[EXECUTION_LANGUAGE_BYTES])
{
    if (snprintf(name, EXECUTION_LANGUAGE_BYTES, "%s", text) >= EXECUTION_LANGUAGE_BYTES)
        return false;
    for (char *letter = name; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return kernel_specs_is_name(name);
}

static json_t *read_spec(const char *folder)
{
    char path[PATH_MAX], text[SPEC_MAX_BYTES];
    struct stat status;
    snprintf(path, sizeof path, "%s/kernel.json", folder);
    AUTO_CLOSE int fd = path_open_file(path, &status, &(struct error){ 0 });
    if (fd < 0 || read_text(fd, text, sizeof text) < 0)
        return NULL;
    return json_loads(text, 0, NULL);
}

static const char *get_label(const json_t *spec, const char *key, const char *otherwise)
{
    const char *label = json_plain_text(json_object_get(spec, key));
    return label && *label && strlen(label) <= LABEL_MAX_BYTES ? label : otherwise;
}

static bool has(const json_t *specs, const char *key, const char *value)
{
    for (size_t i = 0; i < json_array_size(specs); i++)
        if (streq(json_string_value(json_object_get(json_array_get(specs, i), key)), value))
            return true;
    return false;
}

static int add_spec(json_t *specs, const json_t *taken, const char *parent, const char *entry)
{
    char name[EXECUTION_LANGUAGE_BYTES], folder[256];
    if (!make_name(entry, name) || json_is_true(json_object_get(taken, name)) ||
        has(specs, "name", name))
        return 0;
    snprintf(folder, sizeof folder, "%s/%.*s", parent, EXECUTION_LANGUAGE_BYTES, entry);
    AUTO_JSON json_t *spec = read_spec(folder);
    if (json_array_size(json_object_get(spec, "argv")) == 0)
        return 0;
    return json_array_append_new(specs,
                                 json_pack("{ss ss ss ss ss}", "name", name, "kind", name, "folder",
                                           folder, "language", get_label(spec, "language", name),
                                           "display_name", get_label(spec, "display_name", name)));
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

/* By name, so that a language means the same kernel after a restore. */
static int add_folder(json_t *specs, const json_t *taken, const char *path)
{
    AUTO_LOOKUP struct lookup found = LOOKUP_EMPTY;
    int fd = lookup_path(path, LOOKUP_FOLLOW, &found) < 0
                 ? -1
                 : lookup_open_folder(found.folder_fd, found.name);
    AUTO_CLOSEDIR DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder) {
        close_fd(&fd);
        return errno == ENOMEM ? -1 : 0;
    }
    char names[FOLDER_ENTRIES_MAX][EXECUTION_LANGUAGE_BYTES + 1];
    size_t count = 0;
    for (const struct dirent *entry;
         count < FOLDER_ENTRIES_MAX && (entry = next_in_directory(folder)); count++)
        snprintf(names[count], sizeof *names, "%.*s", EXECUTION_LANGUAGE_BYTES, entry->d_name);
    qsort(names, count, sizeof *names, compare_names);
    for (size_t i = 0; i < count && json_array_size(specs) < SPECS_MAX; i++)
        if (add_spec(specs, taken, path, names[i]) < 0)
            return -1;
    return 0;
}

static bool is_kept_for_another(const json_t *specs, const json_t *holder, const json_t *spec)
{
    return json_is_true(holder) || (holder && !json_equal(holder, json_object_get(spec, "name")) &&
                                    has(specs, "name", json_string_value(holder)));
}

static int name_by_language(json_t *specs, const json_t *taken, json_t *spec)
{
    char name[EXECUTION_LANGUAGE_BYTES];
    const json_t *own_name = json_object_get(spec, "name");
    if (json_equal(json_object_get(taken, json_string_value(own_name)), own_name))
        return 0;
    if (!make_name(json_string_value(json_object_get(spec, "language")), name) ||
        is_kept_for_another(specs, json_object_get(taken, name), spec) ||
        has(specs, "name", name) || has(specs, "kind", name))
        return 0;
    return json_object_set_new(spec, "kind", json_string(name));
}

int kernel_specs_list(const json_t *taken, json_t **out, struct error *err)
{
    AUTO_JSON json_t *specs = json_array();
    int result = specs ? 0 : -1;
    for (size_t i = 0; result == 0 && i < ARRAY_SIZE(folders); i++)
        result = add_folder(specs, taken, folders[i]);
    for (size_t i = 0; result == 0 && i < json_array_size(specs); i++)
        result = name_by_language(specs, taken, json_array_get(specs, i));
    if (result < 0)
        return error_set(err, ENOMEM, "no memory to list the Jupyter kernels");
    *out = take_pointer(&specs);
    return 0;
}
