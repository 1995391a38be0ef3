/* Listing and deleting templates. Every key sees the operator's, and beside them only its own. */
#include "server/api/e2b/routes.h"

#include "common/json.h"
#include "common/text.h"
#include "server/api/e2b/describe.h"
#include "server/api/e2b/fields.h"
#include "server/api/e2b/later.h"
#include "server/api/e2b/page.h"
#include "server/api/e2b/template_path.h"
#include "server/builds/builds.h"

static json_t *describe_template(const struct registry *registry, size_t index)
{
    const struct template_settings *settings = &registry->templates->items[index];
    const struct pool *pool = registry->pools[index];
    const struct error *failure = pool_failure(pool);
    bool is_default = settings->role == TEMPLATE_DEFAULT;
    bool is_chosen = is_default && !streq(settings->name, TEMPLATE_DEFAULT_NAME);
    AUTO_JSON json_t *names =
        json_pack("[s s* s*]", settings->name, is_chosen ? TEMPLATE_DEFAULT_NAME : NULL,
                  is_default ? TEMPLATE_DEFAULT_ALIAS : NULL);
    char started[TIMESTAMP_BYTES];
    format_timestamp(registry->started_at, started);
    /* clang-format off */
    return json_pack(
        "{ss sO sO sb sb si si si sI si ss ss so* ss ss ss sn sn}",
        "templateID", settings->name,
        "aliases", names,
        "names", names,
        "public", false,
        "isDefault", true, /* to E2B, one that the service provides */
        "cpuCount", (int)describe_cpu_count(&settings->limits),
        "memoryMB", (int)settings->limits.memory_mb,
        "diskSizeMB", (int)settings->limits.disk_mb,
        "spawnCount", (json_int_t)registry->spawn_counts[index],
        "buildCount", 1, /* a server offers one build of each, known by the template's name */
        "buildID", settings->name,
        "buildStatus", pool_is_serving(pool) ? "ready" : failure ? "error" : "building",
        "error", failure ? json_from_text(failure->message) : NULL,
        "envdVersion", ENVD_VERSION,
        "createdAt", started,
        "updatedAt", started,
        "createdBy",
        "lastSpawnedAt");
    /* clang-format on */
}

/* Sandboxes write to a disk of their own, whose size is the operator's. */
static int disk_mb_of(const struct build *build)
{
    const struct template_list *templates = build->tpl->library->registry->templates;
    return (int)(template_list_get(templates, build->base) ?: &templates->items[0])->limits.disk_mb;
}

static json_t *list_tags(const struct build *build)
{
    AUTO_JSON json_t *tags = json_array();
    const char *tag;
    json_t *value;
    json_object_foreach (build->tpl->tags, tag, value)
        if (library_find_tagged(build->tpl, tag) == build &&
            json_array_append_new(tags, json_string(tag)) < 0)
            return NULL;
    return take_pointer(&tags);
}

static json_t *describe_build(const struct build *build)
{
    char created[TIMESTAMP_BYTES], updated[TIMESTAMP_BYTES];
    format_timestamp(build->updated_at, updated);
    /* clang-format off */
    return json_pack("{ss ss ss ss ss* sI sI si ss so}",
        "buildID", build->id,
        "status", build_shown_status(build),
        "createdAt", format_timestamp(build->created_at, created),
        "updatedAt", updated,
        "finishedAt", build_has_ended(build) ? updated : NULL,
        "cpuCount", (json_int_t)build->cpu_count,
        "memoryMB", (json_int_t)build->memory_mb,
        "diskSizeMB", disk_mb_of(build),
        "envdVersion", ENVD_VERSION,
        "tags", list_tags(build));
    /* clang-format on */
}

/* Its size and status are those of the build that a create gets, or else of its last. */
static json_t *describe_own_template(const struct key_template *tpl)
{
    const struct build *usual = library_find_tagged(tpl, TAG_DEFAULT);
    const struct build *shown = usual ?: TAILQ_LAST(&tpl->builds, build_list);
    char created[TIMESTAMP_BYTES], updated[TIMESTAMP_BYTES], spawned[TIMESTAMP_BYTES];
    /* clang-format off */
    return json_pack("{ss s[s] s[s] sb sb sI sI si sI sI ss ss so* ss ss ss sn ss?}",
        "templateID", tpl->id,
        "aliases", tpl->name,
        "names", tpl->name,
        "public", false,
        "isDefault", false,
        "cpuCount", (json_int_t)(shown ? shown->cpu_count : 0),
        "memoryMB", (json_int_t)(shown ? shown->memory_mb : 0),
        "diskSizeMB", shown ? disk_mb_of(shown) : 0,
        "spawnCount", (json_int_t)tpl->spawn_count,
        "buildCount", (json_int_t)tpl->build_count,
        "buildID", shown ? shown->id : "",
        "buildStatus", shown ? build_shown_status(shown) : "error",
        "defaultBuild", usual ? describe_build(usual) : NULL,
        "envdVersion", ENVD_VERSION,
        "createdAt", format_timestamp(tpl->created_at, created),
        "updatedAt", format_timestamp(tpl->updated_at, updated),
        "createdBy",
        "lastSpawnedAt", tpl->spawn_count ? format_timestamp(tpl->last_spawned_at, spawned) : NULL);
    /* clang-format on */
}

/* The operator's come first, as their serials are small. */
static int list_templates(const struct call *call, bool with_own, struct error *err)
{
    struct page page;
    bool has_room = true;
    if (page_read(call->request, &page, err) < 0)
        return error_result(err);
    for (uint64_t i = page.cursor; has_room && i < call->registry->templates->count; i++)
        if (call->registry->templates->items[i].role != TEMPLATE_DISPLACED)
            has_room = page_add(&page, describe_template(call->registry, i), i + 1);
    const struct key_template *tpl;
    TAILQ_FOREACH (tpl, &call->registry->library->templates, link)
        if (with_own && has_room && tpl->serial > page.cursor && streq(tpl->owner, call->key->hash))
            has_room = page_add(&page, describe_own_template(tpl), tpl->serial);
    page_reply(call->request, &page);
    return 0;
}

int e2b_list_templates(const struct call *call, struct error *err)
{
    return list_templates(call, true, err);
}

int e2b_list_default_templates(const struct call *call, struct error *err)
{
    return list_templates(call, false, err);
}

static json_t *describe_named(const struct call *call, const struct template_path *path)
{
    return path->tpl
               ? describe_own_template(path->tpl)
               : describe_template(call->registry,
                                   (size_t)(path->settings - call->registry->templates->items));
}

int e2b_get_template(const struct call *call, struct error *err)
{
    struct template_path path;
    if (template_path_read(call, &path, err) < 0)
        return error_result(err);
    request_reply_json(call->request, 200, describe_named(call, &path));
    return 0;
}

static bool is_listed(const char *word, const char *list)
{
    for (const char *end; *list; list = end + (*end == ','))
        if (skip_prefix(list, word) == (end = strchrnul(list, ',')))
            return true;
    return false;
}

static bool has_listed_tag(const struct build *build, const char *list)
{
    const char *tag;
    json_t *value;
    json_object_foreach (build->tpl->tags, tag, value)
        if (is_listed(tag, list) && library_find_tagged(build->tpl, tag) == build)
            return true;
    return false;
}

/* The newest first. The operator's templates have none. */
static int read_builds(const struct call *call, struct template_path *path, struct page *page,
                       struct error *err)
{
    const char *statuses = request_query(call->request, "statuses") ?: "";
    const char *tags = request_query(call->request, "tags") ?: "";
    if (template_path_read(call, path, err) < 0 || page_read(call->request, page, err) < 0)
        return error_result(err);
    const struct build *build = path->tpl ? TAILQ_LAST(&path->tpl->builds, build_list) : NULL;
    for (; build; build = TAILQ_PREV(build, build_list, link)) {
        bool matches = (!page->cursor || build->serial < page->cursor) &&
                       (!*statuses || is_listed(build_shown_status(build), statuses)) &&
                       (!*tags || has_listed_tag(build, tags));
        if (matches && !page_add(page, describe_build(build), build->serial))
            break;
    }
    return 0;
}

int e2b_list_builds(const struct call *call, struct error *err)
{
    struct template_path path;
    struct page page;
    if (read_builds(call, &path, &page, err) < 0)
        return error_result(err);
    page_reply(call->request, &page);
    return 0;
}

int e2b_get_template_builds(const struct call *call, struct error *err)
{
    struct template_path path;
    struct page page;
    if (read_builds(call, &path, &page, err) < 0)
        return error_result(err);
    request_reply_json(call->request, 200,
                       json_merge(describe_named(call, &path),
                                  json_pack("{so}", "builds", page.items ?: json_array())));
    return 0;
}

int e2b_find_template(const struct call *call, struct error *err)
{
    const char *name = skip_prefix(request_path(call->request), "/templates/aliases/");
    struct template_choice choice = { 0 };
    struct template_path path;
    /* A key's template exists from its first build's start, whatever its tags. */
    if (!strchr(name, ':') && template_path_find(call, name, strlen(name), &path, err) == 0 &&
        path.tpl)
        choice.id = path.tpl->id;
    else if (fields_find_template(call, name, &choice, err) < 0)
        return error_result(err);
    request_reply_json(call->request, 200,
                       json_pack("{ss sb}", "templateID",
                                 choice.settings ? choice.settings->name : choice.id, "public",
                                 false));
    return 0;
}

int e2b_publish_template(const struct call *call, struct error *err)
{
    struct template_path path;
    bool is_public = false;
    if (template_path_read_own(call, &path, err) < 0 ||
        json_get_bool(call->body, "public", &is_public, err) < 0)
        return error_result(err);
    if (is_public)
        return error_set(err, ENOSYS,
                         "Hutch does not offer publishing: a template belongs to its API key. The "
                         "operator can offer one to every key, in the server's config file");
    request_reply_json(call->request, 200, json_pack("{s[s]}", "names", path.tpl->name));
    return 0;
}

int e2b_delete_template(const struct call *call, struct error *err)
{
    const char *name = skip_prefix(request_path(call->request), "/templates/");
    const struct snapshot *snapshot =
        snapshot_find(&call->registry->snapshots, call->key->hash, name);
    struct template_path path;
    if (snapshot)
        return e2b_delete_snapshot(call, snapshot, err);
    if (template_path_find(call, name, strlen(name), &path, err) < 0)
        return error_set(err, ENOENT, "the template or snapshot '%.200s' was not found", name);
    if (template_path_check_own(&path, err) < 0)
        return error_result(err);
    if (*path.reference.tag)
        return error_set(err, EINVAL,
                         "a template is deleted with all its tags, so name it without one, or "
                         "remove just the tag");
    struct later *later = later_new(call, NULL, err);
    return later ? later_started(later, builds_delete_template(path.tpl, &later->waiter, err))
                 : error_result(err);
}
