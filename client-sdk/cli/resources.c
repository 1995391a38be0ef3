/* The commands for what a key keeps besides its sandboxes: templates, snapshots and volumes. */
#include "owners.h"
#include "print.h"
#include "table.h"

#define BUILD_LOG_PAGE_ENTRIES 100

/* Finds the thing by the name that was typed, and gives the path that deletes it. */
typedef int locate_fn(hutch_client *client, const char *name, char **out, hutch_error *err);

static int refuse_other_keys(const struct invocation *invocation, hutch_error *err)
{
    if (!owners_are_asked_for(invocation))
        return 0;
    return fail(err, EUSAGE, "%s %s acts only for this key, so it takes neither --all nor --owner",
                invocation->command->name, invocation->action->name);
}

/* Goes on after a failure. */
static int remove_each(const struct invocation *invocation, locate_fn *locate, hutch_error *err)
{
    int failure = refuse_other_keys(invocation, err);
    if (failure)
        return failure;
    for (const char *const *name = invocation->operands; *name; name++) {
        AUTO_FREE char *path = NULL;
        hutch_error latest;
        int result = locate(invocation->client, *name, &path, &latest)
                         ?: api_call(invocation->client, "DELETE", path, NULL, NULL, &latest);
        if (result == 0 && option_value(invocation, OPTION_JSON))
            print_json(json_pack("{ss so}", "type", "removed", "name", json_from_text(*name)));
        if (result < 0)
            failure = print_note_earlier(failure, &latest, err);
    }
    return failure;
}

static int print_listing(const struct invocation *invocation, const char *path,
                         const struct table *table, hutch_error *err)
{
    AUTO_JSON json_t *items = json_array();
    return owners_list_each(invocation, path, items, err)
               ?: table_print(table, items, invocation, err);
}

/* Each key's listing has the server's templates, which belong to no key. */
static int tidy_templates(const json_t *listed, json_t *templates, hutch_error *err)
{
    AUTO_JSON json_t *seen = json_object();
    size_t index;
    json_t *item;
    json_array_foreach (listed, index, item) {
        const char *id = api_text(item, "templateID");
        if (json_object_get(seen, id))
            continue;
        if (json_is_true(json_get(item, "isDefault")))
            json_object_del(item, "key");
        json_t *name = json_array_get(json_get(item, "names"), 0) ?: json_null();
        if (json_object_set(item, "name", name) < 0 || json_object_set(seen, id, json_true()) < 0 ||
            json_array_append(templates, item) < 0)
            return fail_no_memory(err);
    }
    return 0;
}

int templates_list(const struct invocation *invocation, hutch_error *err)
{
    static const struct table table = {
        "templates",
        {
            { "NAME", "name", CELL_TEXT, NULL },
            { "KEY", "key", CELL_OWNER, NULL },
            { "STATUS", "buildStatus", CELL_TEXT, NULL },
            { "CPUS", "cpuCount", CELL_TEXT, NULL },
            { "MEMORY", "memoryMB", CELL_MEGABYTES, NULL },
            { "BUILDS", "buildCount", CELL_TEXT, NULL },
            { "UPDATED", "updatedAt", CELL_AGE, NULL },
        },
    };
    AUTO_JSON json_t *listed = json_array();
    AUTO_JSON json_t *templates = json_array();
    return owners_list_each(invocation, "/v2/templates", listed, err)
               ?: tidy_templates(listed, templates, err)
               ?: table_print(&table, templates, invocation, err);
}

/* For --all and --owner. Keys choose their templates' names, so several may have the same. */
static int find_template_owner(const struct invocation *invocation, const char *name, char **out,
                               hutch_error *err)
{
    AUTO_JSON json_t *listed = json_array();
    AUTO_JSON json_t *templates = json_array();
    int result = owners_list_each(invocation, "/v2/templates", listed, err)
                     ?: tidy_templates(listed, templates, err);
    const char *owner = NULL;
    for (size_t i = 0; result == 0 && i < json_array_size(templates); i++) {
        const json_t *item = json_array_get(templates, i);
        if (!json_get(item, "key") ||
            !(streq(api_text(item, "name"), name) || streq(api_text(item, "templateID"), name)))
            continue;
        if (owner)
            return fail(err, EUSAGE, "the keys %s and %s both have a template \"%s\": give --owner",
                        owner, api_text(item, "key"), name);
        owner = api_text(item, "key");
    }
    if (result < 0)
        return result;
    if (!owner && option_value(invocation, OPTION_OWNER))
        return fail(err, ENOENT, "that key has no template \"%s\"", name);
    if (!owner)
        return fail(err, ENOENT, "no key has a template \"%s\"", name);
    return (*out = strdup(owner)) ? 0 : fail_no_memory(err);
}

static int find_build(hutch_client *client, const char *name, const char *id, char **out,
                      hutch_error *err)
{
    AUTO_FREE char *builds_path = api_path("/templates/", name, "/builds");
    AUTO_FREE char *prefix = api_path("/templates/", name, "/builds/");
    AUTO_JSON json_t *builds = json_array();
    int result = id ? 0 : api_list(client, builds_path, builds, err);
    if (result < 0)
        return result;
    if (!id && json_array_size(builds) == 0)
        return fail(err, ENOENT, "the template \"%s\" has no build with a log", name);
    id = id ?: api_text(json_array_get(builds, 0), "buildID");
    return prefix && (*out = api_path(prefix, id, "/status")) ? 0 : fail_no_memory(err);
}

static void print_build_entry(const struct invocation *invocation, json_t *entry)
{
    if (option_value(invocation, OPTION_JSON))
        print_json(json_incref(entry));
    else
        print_log_line(api_text(entry, "timestamp"),
                       json_string_value(json_get(entry, "message")) ?: "");
}

static int print_build_log(const struct invocation *invocation, hutch_client *client,
                           const char *status_path, hutch_error *err)
{
    for (size_t offset = 0;; offset += BUILD_LOG_PAGE_ENTRIES) {
        char query[64];
        snprintf(query, sizeof query, "?limit=%d&logsOffset=%zu", BUILD_LOG_PAGE_ENTRIES, offset);
        AUTO_FREE char *path = api_path(status_path, "", query);
        AUTO_JSON json_t *status = NULL;
        int result = api_call(client, "GET", path, NULL, &status, err);
        const json_t *entries = json_get(status, "logEntries");
        for (size_t i = 0; i < json_array_size(entries); i++)
            print_build_entry(invocation, json_array_get(entries, i));
        if (json_array_size(entries) == BUILD_LOG_PAGE_ENTRIES)
            continue;
        if (json_get(status, "reason") && !option_value(invocation, OPTION_JSON))
            print_note("the build failed: %s", api_text(json_get(status, "reason"), "message"));
        return result;
    }
}

int templates_log(const struct invocation *invocation, hutch_error *err)
{
    const char *name = invocation->operands[0];
    AUTO_FREE char *owner = NULL;
    AUTO_FREE char *path = NULL;
    AUTO_CLIENT hutch_client *client = NULL;
    return (owners_are_asked_for(invocation) ? find_template_owner(invocation, name, &owner, err) : 0)
               ?: owners_open_client(invocation, owner, &client, err)
               ?: find_build(client, name, invocation->operands[1], &path, err)
               ?: print_build_log(invocation, client, path, err);
}

/* One route deletes both templates and snapshots, so these two first check what the name is. */
static int locate_template(hutch_client *client, const char *name, char **out, hutch_error *err)
{
    AUTO_FREE char *path = api_path("/v2/templates/", name, "");
    *out = api_path("/templates/", name, "");
    return api_call(client, "GET", path, NULL, NULL, err);
}

static int locate_snapshot(hutch_client *client, const char *name, char **out, hutch_error *err)
{
    AUTO_FREE char *path = api_path("/snapshots?name=", name, "");
    AUTO_JSON json_t *found = json_array();
    int result = api_list(client, path, found, err);
    if (result < 0)
        return result;
    if (json_array_size(found) == 0)
        return fail(err, ENOENT, "the snapshot \"%s\" was not found", name);
    /* A name without a tag lists all of its tags, but stands for the default one. */
    for (size_t i = 0; i < json_array_size(found); i++) {
        const char *id = api_text(json_array_get(found, i), "snapshotID");
        if (strchr(name, ':') || streq(strrchr(id, ':') ?: "", ":default")) {
            *out = api_path("/templates/", id, "");
            return 0;
        }
    }
    return fail(err, ENOENT, "give the snapshot's tag too, as in \"%s\"",
                api_text(json_array_get(found, 0), "snapshotID"));
}

int templates_remove(const struct invocation *invocation, hutch_error *err)
{
    return remove_each(invocation, locate_template, err);
}

int snapshots_list(const struct invocation *invocation, hutch_error *err)
{
    static const struct table table = {
        "snapshots",
        {
            { "ID", "snapshotID", CELL_TEXT, NULL },
            { "KEY", "key", CELL_OWNER, NULL },
            { "SANDBOX", "sandboxID", CELL_TEXT, NULL },
            { "SIZE", "sizeBytes", CELL_BYTES, NULL },
            { "AGE", "createdAt", CELL_AGE, NULL },
        },
    };
    return print_listing(invocation, "/snapshots", &table, err);
}

int snapshots_remove(const struct invocation *invocation, hutch_error *err)
{
    return remove_each(invocation, locate_snapshot, err);
}

int volumes_list(const struct invocation *invocation, hutch_error *err)
{
    static const struct table table = {
        "volumes",
        {
            { "NAME", "name", CELL_TEXT, NULL },
            { "KEY", "key", CELL_OWNER, NULL },
            { "ID", "volumeID", CELL_TEXT, NULL },
            { "CAPACITY", "sizeMB", CELL_MEGABYTES, NULL },
        },
    };
    return print_listing(invocation, "/volumes", &table, err);
}

int volumes_create(const struct invocation *invocation, hutch_error *err)
{
    AUTO_JSON json_t *body = json_pack("{so}", "name", json_from_text(invocation->operands[0]));
    AUTO_JSON json_t *volume = NULL;
    int result = refuse_other_keys(invocation, err)
                     ?: body ? api_call(invocation->client, "POST", "/volumes", body, &volume, err)
                             : fail_no_memory(err);
    /* Without its token, which would end up in logs. */
    if (result == 0 && option_value(invocation, OPTION_JSON))
        print_json(json_pack("{ss ss ss}", "type", "created", "volumeID",
                             api_text(volume, "volumeID"), "name", api_text(volume, "name")));
    return result;
}

static int locate_volume(hutch_client *client, const char *name, char **out, hutch_error *err)
{
    AUTO_JSON json_t *volumes = json_array();
    int result = api_list(client, "/volumes", volumes, err);
    const char *id = NULL;
    for (size_t i = 0; i < json_array_size(volumes); i++) {
        const json_t *volume = json_array_get(volumes, i);
        if (streq(api_text(volume, "name"), name) ||
            (!id && streq(api_text(volume, "volumeID"), name)))
            id = api_text(volume, "volumeID");
    }
    if (result < 0 || !id)
        return result ?: fail(err, ENOENT, "the volume \"%s\" was not found", name);
    *out = api_path("/volumes/", id, "");
    return 0;
}

int volumes_remove(const struct invocation *invocation, hutch_error *err)
{
    return remove_each(invocation, locate_volume, err);
}
