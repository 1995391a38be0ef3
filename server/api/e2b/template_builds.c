/* Asking for a build, starting it, following it, and its tags. */
#include "server/api/e2b/routes.h"

#include "common/json.h"
#include "common/text.h"
#include "server/api/e2b/later.h"
#include "server/api/e2b/page.h"
#include "server/api/e2b/template_path.h"
#include "server/builds/build_log.h"
#include "server/builds/builds.h"

#define MEMORY_MIN_MB 128
#define LOG_PAGE_MAX 100

/* Gives an array of checked ones, with any that is in the name. */
static int read_tags(const json_t *body, const char *more, json_t **out, struct error *err)
{
    const json_t *given = json_get(body, "tags");
    AUTO_JSON json_t *tags = json_array();
    size_t count = json_array_size(given);
    if ((given && !json_is_array(given)) || count > TAGS_PER_TEMPLATE_MAX)
        return error_set(err, EINVAL, "tags must be an array of at most %d", TAGS_PER_TEMPLATE_MAX);
    for (size_t i = 0; i < count + (*more != '\0'); i++) {
        char tag[TAG_BYTES];
        if (names_read_new_tag(i < count ? json_plain_text(json_array_get(given, i)) ?: "" : more,
                               tag, err) < 0)
            return error_result(err);
        if (json_array_append_new(tags, json_string(tag)) < 0)
            return error_set(err, ENOMEM, "no memory for the tags");
    }
    *out = take_pointer(&tags);
    return 0;
}

static int check_name_is_free(const struct call *call, const char *name, struct error *err)
{
    const struct template_list *templates = call->registry->templates;
    if (template_list_get(templates, name) || json_object_get(templates->unbuilt, name))
        return error_set(err, EINVAL, "name: '%s' is one of the server's templates", name);
    const struct snapshot *snapshot;
    TAILQ_FOREACH (snapshot, &call->registry->snapshots.list, link)
        if (streq(snapshot->owner, call->key->hash) &&
            strncasecmp(snapshot->id, name, strlen(name)) == 0 && snapshot->id[strlen(name)] == ':')
            return error_set(err, EALREADY, "name: '%s' is one of this key's snapshots", name);
    return names_check_new_name(name, err);
}

/* A sandbox has one size, so the most that it may grow to is what it gets. */
static int read_size(const struct call *call, uint32_t *cpu_count, uint32_t *memory_mb,
                     struct error *err)
{
    uint32_t free_disk_mb = 0, disk_mb = template_list_largest_disk_mb(call->registry->templates);
    if (json_get_unsigned(call->body, "cpuCount", cpu_count, err) < 0 ||
        json_get_unsigned(call->body, "maxCpuCount", cpu_count, err) < 0 ||
        json_get_unsigned(call->body, "memoryMB", memory_mb, err) < 0 ||
        json_get_unsigned(call->body, "maxMemoryMB", memory_mb, err) < 0 ||
        json_get_unsigned(call->body, "minFreeDiskMb", &free_disk_mb, err) < 0)
        return error_result(err);
    if (*memory_mb && *memory_mb < MEMORY_MIN_MB)
        return error_set(err, EINVAL, "memoryMB must be at least %d", MEMORY_MIN_MB);
    if (free_disk_mb > disk_mb)
        return error_set(err, EINVAL, "minFreeDiskMb is over the %u that a sandbox has (--disk-mb)",
                         disk_mb);
    return 0;
}

int e2b_request_build(const struct call *call, struct error *err)
{
    const char *name = "";
    struct template_reference reference;
    AUTO_JSON json_t *tags = NULL;
    uint32_t cpu_count = 0, memory_mb = 0;
    struct build *build;
    if (builds_check_offered(call->registry, err) < 0 ||
        json_get_text(call->body, "alias", &name, err) < 0 || /* as older SDKs call it */
        json_get_text(call->body, "name", &name, err) < 0 ||
        names_read_reference(name, strlen(name), &reference, err) < 0)
        return error_result(err);
    bool has_tag = *reference.tag || json_array_size(json_get(call->body, "tags")) > 0;
    if (check_name_is_free(call, reference.name, err) < 0 ||
        read_tags(call->body, has_tag ? reference.tag : TAG_DEFAULT, &tags, err) < 0 ||
        read_size(call, &cpu_count, &memory_mb, err) < 0 ||
        library_add_build(call->registry->library, call->key->hash, reference.name, &build, err) <
            0)
        return error_result(err);
    const struct key_template *tpl = build->tpl;
    build->wanted_tags = json_incref(tags);
    build->cpu_count = cpu_count;
    build->memory_mb = memory_mb;
    struct later *later = later_new_with_json(
        call, 202,
        json_pack("{ss ss sb s[s] s[s] sO}", "templateID", tpl->id, "buildID", build->id, "public",
                  false, "names", tpl->name, "aliases", tpl->name, "tags", tags),
        err);
    if (!later)
        return error_result(err);
    return later_started(later, library_write_template(tpl, NULL, err) < 0
                                    ? error_result(err)
                                    : library_write_build(build, &later->waiter, err));
}

int e2b_start_build(const struct call *call, struct error *err)
{
    struct build *build;
    if (template_path_read_build(call, &build, err) < 0 ||
        builds_start(build, call->key, call->body, err) < 0)
        return error_result(err);
    request_reply_empty(call->request, 202);
    return 0;
}

static int read_limit(const struct call *call, uint64_t *limit, struct error *err)
{
    *limit = LOG_PAGE_MAX;
    if (page_read_bound(call->request, "limit", limit, err) < 0)
        return error_result(err);
    return *limit > LOG_PAGE_MAX ? error_set(err, EINVAL, "limit must be at most %d", LOG_PAGE_MAX)
                                 : 0;
}

/* NULL if out of memory. */
static json_t *describe_log(const struct build *build, uint64_t offset, uint64_t limit)
{
    AUTO_JSON json_t *entries = json_array();
    for (uint64_t i = offset; i < json_array_size(build->log) && i - offset < limit; i++)
        if (json_array_append_new(entries,
                                  build_log_describe_entry(json_array_get(build->log, i))) < 0)
            return NULL;
    return take_pointer(&entries);
}

int e2b_build_status(const struct call *call, struct error *err)
{
    struct build *build;
    uint64_t offset = 0, limit;
    if (template_path_read_build(call, &build, err) < 0 ||
        page_read_bound(call->request, "logsOffset", &offset, err) < 0 ||
        read_limit(call, &limit, err) < 0)
        return error_result(err);
    request_reply_json(call->request, 200,
                       json_pack("{ss ss ss s[] so sO*}", "templateID", build->tpl->id, "buildID",
                                 build->id, "status", build_shown_status(build), "logs",
                                 "logEntries", describe_log(build, offset, limit), "reason",
                                 build->reason));
    return 0;
}

/* The cursor is a time, in milliseconds. */
int e2b_build_logs(const struct call *call, struct error *err)
{
    struct build *build;
    uint64_t cursor = 0, offset = 0, limit;
    if (template_path_read_build(call, &build, err) < 0 ||
        page_read_bound(call->request, "cursor", &cursor, err) < 0 ||
        read_limit(call, &limit, err) < 0)
        return error_result(err);
    while (offset < json_array_size(build->log) &&
           timestamp_ms(json_number_value(json_array_get(json_array_get(build->log, offset), 0))) <
               cursor)
        offset++;
    request_reply_json(call->request, 200,
                       json_pack("{so}", "logs", describe_log(build, offset, limit)));
    return 0;
}

static int read_tag_request(const struct call *call, const char *field, struct template_path *path,
                            json_t **tags, struct error *err)
{
    const char *name = "";
    if (json_get_text(call->body, field, &name, err) < 0 ||
        read_tags(call->body, "", tags, err) < 0)
        return error_result(err);
    if (!*name || json_array_size(*tags) == 0)
        return error_set(err, EINVAL, "%s and tags are required", field);
    return template_path_find(call, name, strlen(name), path, err) < 0
               ? error_result(err)
               : template_path_check_own(path, err);
}

static int change_tags(struct key_template *tpl, const json_t *tags, const struct build *build,
                       struct later *later, struct error *err)
{
    if (!later || later_started(later, library_set_tags(tpl, tags, build, &later->waiter, err)) < 0)
        return error_result(err);
    library_prune(tpl);
    return 0;
}

int e2b_assign_tags(const struct call *call, struct error *err)
{
    struct template_path path;
    struct build *build;
    AUTO_JSON json_t *tags = NULL;
    if (read_tag_request(call, "target", &path, &tags, err) < 0 ||
        library_find_usable(path.tpl, path.reference.tag, &build, err) < 0)
        return error_result(err);
    json_t *reply = json_pack("{ss sO}", "buildID", build->id, "tags", tags);
    return change_tags(path.tpl, tags, build, later_new_with_json(call, 201, reply, err), err);
}

int e2b_remove_tags(const struct call *call, struct error *err)
{
    struct template_path path;
    AUTO_JSON json_t *tags = NULL;
    if (read_tag_request(call, "name", &path, &tags, err) < 0)
        return error_result(err);
    return change_tags(path.tpl, tags, NULL, later_new(call, NULL, err), err);
}

int e2b_list_tags(const struct call *call, struct error *err)
{
    struct template_path path;
    if (template_path_read_own(call, &path, err) < 0)
        return error_result(err);
    AUTO_JSON json_t *list = json_array();
    const char *tag;
    json_t *value;
    json_object_foreach (path.tpl->tags, tag, value) {
        char time[TIMESTAMP_BYTES];
        format_timestamp(json_number_value(json_get(value, "at")), time);
        if (json_array_append_new(list, json_pack("{ss sO ss}", "tag", tag, "buildID",
                                                  json_get(value, "build"), "createdAt", time)) < 0)
            return error_set(err, ENOMEM, "no memory for the tags");
    }
    request_reply_json(call->request, 200, take_pointer(&list));
    return 0;
}
