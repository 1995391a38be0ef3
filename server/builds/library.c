#include "server/builds/library.h"

#include "common/clock.h"
#include "common/json.h"

#include <math.h>
#include <stdio.h>

#define TEMPLATES_PER_KEY_MAX 200
#define BUILDS_PER_KEY_MAX 1000
#define UNTAGGED_BUILDS_KEPT 16
#define LOGS_PER_KEY_MAX 16

const char *const build_status_names[] = { "waiting", "building", "ready", "error" };

struct key_template *library_find(const struct library *library, const char *owner,
                                  const char *name)
{
    struct key_template *tpl;
    TAILQ_FOREACH (tpl, &library->templates, link)
        if (streq(tpl->owner, owner) && (streq(tpl->name, name) || streq(tpl->id, name)))
            return tpl;
    return NULL;
}

struct build *library_find_build(const struct key_template *tpl, const char *id)
{
    struct build *build;
    TAILQ_FOREACH (build, &tpl->builds, link)
        if (streq(build->id, id))
            return build;
    return NULL;
}

struct build *library_find_tagged(const struct key_template *tpl, const char *tag)
{
    return library_find_build(tpl,
                              json_plain_text(json_get(json_get(tpl->tags, tag), "build")) ?: "");
}

int library_find_usable(const struct key_template *tpl, const char *tag, struct build **out,
                        struct error *err)
{
    tag = *tag ? tag : TAG_DEFAULT;
    struct build *build = library_find_tagged(tpl, tag) ?: library_find_build(tpl, tag);
    const struct build *last = TAILQ_LAST(&tpl->builds, build_list);
    if (!build || build->status != BUILD_READY)
        return error_set(err, ENOENT,
                         "the template '%s' has no ready build with the tag or id '%s'%s",
                         tpl->name, tag,
                         !last || last->status == BUILD_READY ? ""
                         : last->status == BUILD_ERROR        ? ". Its last build failed"
                                                              : ". Its last build is under way");
    if (!build->profile)
        return error_set(err, ENOENT, "the files of the build %s were dropped, as it had no tag",
                         build->id);
    *out = build;
    return 0;
}

double library_step_time(const json_t *note)
{
    return json_number_value(json_get(note, "at"));
}

const json_t *library_find_step(const struct library *library, const char *owner,
                                const char *digest, struct layer **layer)
{
    const struct key_template *tpl;
    const struct build *build, *newest = NULL;
    const json_t *step = NULL;
    TAILQ_FOREACH (tpl, &library->templates, link)
        TAILQ_FOREACH (build, &tpl->builds, link) {
            const json_t *note = streq(tpl->owner, owner) ? json_get(build->steps, digest) : NULL;
            if (note && (!step || library_step_time(note) > library_step_time(step))) {
                newest = build;
                step = note;
            }
        }
    if (!newest)
        return NULL;
    json_int_t depth = json_integer_value(json_get(step, "depth"));
    for (*layer = newest->layer; *layer && (*layer)->depth > depth;)
        *layer = (*layer)->below;
    return step;
}

static json_t *make_identity(const char *owner, const char *id)
{
    return json_pack("{ss ss}", "owner", owner, "id", id);
}

int library_write_template(const struct key_template *tpl, struct waiter *waiter, struct error *err)
{
    /* clang-format off */
    json_t *row = json_merge(make_identity(tpl->owner, tpl->id), json_pack("{ss sf sf sI sO}",
        "name", tpl->name,
        "created_at", tpl->created_at,
        "updated_at", tpl->updated_at,
        "build_count", (json_int_t)tpl->build_count,
        "tags", tpl->tags));
    /* clang-format on */
    return store_change(tpl->library->registry->store, RECORDS_OF_TEMPLATES, RECORD_PUT, row,
                        waiter, err);
}

static int charge_row(struct build *build, const json_t *row, struct error *err)
{
    return charge_set(&build->charge, build->tpl->library->registry->store, build->tpl->owner,
                      json_dumpb(row, NULL, 0, JSON_COMPACT), err);
}

int library_write_build(struct build *build, struct waiter *waiter, struct error *err)
{
    const struct key_template *tpl = build->tpl;
    /* clang-format off */
    AUTO_JSON json_t *row = json_merge(make_identity(tpl->owner, build->id), json_pack(
        "{ss ss sf sf sI sI sO sO? ss sO? sO?}",
        "template_id", tpl->id,
        "status", build_status_names[build->status],
        "created_at", build->created_at,
        "updated_at", build->updated_at,
        "cpu_count", (json_int_t)build->cpu_count,
        "memory_mb", (json_int_t)build->memory_mb,
        "log", build->log,
        "reason", build->reason,
        "template", build->base,
        "profile", build->profile,
        "steps", build->steps));
    /* clang-format on */
    row = layer_add_to_row(build->layer, row);
    if (charge_row(build, row, err) < 0)
        return error_result(err);
    return store_change(tpl->library->registry->store, RECORDS_OF_BUILDS, RECORD_PUT,
                        take_pointer(&row), waiter, err);
}

static void free_build(struct build *build)
{
    TAILQ_REMOVE(&build->tpl->builds, build, link);
    json_decref(build->wanted_tags);
    json_decref(build->log);
    json_decref(build->reason);
    json_decref(build->profile);
    json_decref(build->steps);
    layer_release(&build->layer);
    charge_done(&build->charge);
    free(build);
}

static void free_template(struct key_template *tpl)
{
    for (struct build *next = TAILQ_FIRST(&tpl->builds), *build; (build = next);) {
        next = TAILQ_NEXT(build, link);
        free_build(build);
    }
    uploads_drop_scope(&tpl->library->uploads, tpl, INFINITY);
    TAILQ_REMOVE(&tpl->library->templates, tpl, link);
    json_decref(tpl->tags);
    free(tpl);
}

/* These two take over a zeroed one's memory. */
static struct key_template *enter_template(struct library *library, struct key_template *tpl)
{
    const struct key_template *last = TAILQ_LAST(&library->templates, key_template_list);
    tpl->library = library;
    tpl->serial = record_serial_after(last ? last->serial : 0, tpl->created_at);
    TAILQ_INIT(&tpl->builds);
    TAILQ_INSERT_TAIL(&library->templates, tpl, link);
    return tpl;
}

static struct build *enter_build(struct key_template *tpl, struct build *build)
{
    const struct build *last = TAILQ_LAST(&tpl->builds, build_list);
    build->tpl = tpl;
    build->serial = record_serial_after(last ? last->serial : 0, build->created_at);
    TAILQ_INSERT_TAIL(&tpl->builds, build, link);
    return build;
}

static int check_counts(const struct library *library, const char *owner, bool adds_template,
                        struct error *err)
{
    size_t template_count = 0, build_count = 0;
    const struct key_template *tpl;
    const struct build *build;
    TAILQ_FOREACH (tpl, &library->templates, link) {
        if (!streq(tpl->owner, owner))
            continue;
        template_count++;
        TAILQ_FOREACH (build, &tpl->builds, link)
            build_count++;
    }
    if (build_count >= BUILDS_PER_KEY_MAX ||
        (adds_template && template_count >= TEMPLATES_PER_KEY_MAX))
        return error_set(err, EDQUOT,
                         "an API key can have %d templates and %d builds. Delete a template",
                         TEMPLATES_PER_KEY_MAX, BUILDS_PER_KEY_MAX);
    return 0;
}

static int add_template(struct library *library, const char *owner, const char *name,
                        struct key_template **out, struct error *err)
{
    AUTO_FREE struct key_template *tpl = calloc(1, sizeof *tpl);
    AUTO_JSON json_t *tags = json_object();
    if (!tpl || !tags)
        return error_set(err, ENOMEM, "no memory for a template");
    if (secret_generate(tpl->id, sizeof tpl->id, err) < 0)
        return error_result(err);
    snprintf(tpl->owner, sizeof tpl->owner, "%s", owner);
    snprintf(tpl->name, sizeof tpl->name, "%s", name);
    tpl->created_at = ev_time();
    tpl->tags = take_pointer(&tags);
    *out = enter_template(library, take_pointer(&tpl));
    return 0;
}

int library_add_build(struct library *library, const char *owner, const char *name,
                      struct build **out, struct error *err)
{
    struct key_template *tpl = library_find(library, owner, name);
    AUTO_FREE struct build *build = calloc(1, sizeof *build);
    AUTO_JSON json_t *log = json_array();
    if (!build || !log)
        return error_set(err, ENOMEM, "no memory for a build");
    if (check_counts(library, owner, !tpl, err) < 0 || names_make_build_id(build->id, err) < 0 ||
        (!tpl && add_template(library, owner, name, &tpl, err) < 0))
        return error_result(err);
    build->log = take_pointer(&log);
    tpl->updated_at = build->created_at = build->updated_at = ev_time();
    build->asked_at = monotonic_seconds();
    tpl->build_count++;
    *out = enter_build(tpl, take_pointer(&build));
    return 0;
}

static int delete_build(struct build *build, struct error *err)
{
    const struct key_template *tpl = build->tpl;
    if (store_change(tpl->library->registry->store, RECORDS_OF_BUILDS, RECORD_DELETE,
                     make_identity(tpl->owner, build->id), NULL, err) < 0)
        return error_result(err);
    free_build(build);
    return 0;
}

/* The template's row goes last, so no build's is ever left without it. */
int library_delete(struct key_template *tpl, struct waiter *waiter, struct error *err)
{
    for (struct build *next = TAILQ_FIRST(&tpl->builds), *build; (build = next);) {
        next = TAILQ_NEXT(build, link);
        if (delete_build(build, err) < 0)
            return error_result(err);
    }
    if (store_change(tpl->library->registry->store, RECORDS_OF_TEMPLATES, RECORD_DELETE,
                     make_identity(tpl->owner, tpl->id), waiter, err) < 0)
        return error_result(err);
    free_template(tpl);
    return 0;
}

static void rewrite(struct build *build)
{
    struct error err;
    if (library_write_build(build, NULL, &err) < 0)
        log_error("a build's record could not be written: %s", err.message);
}

void library_fail_build(struct build *build, const char *step, const char *message)
{
    build->status = BUILD_ERROR;
    build->updated_at = ev_time();
    json_decref(build->reason);
    build->reason = json_pack("{so ss*}", "message", json_from_text(message), "step", step);
    rewrite(build);
}

bool library_is_tagged(const struct build *build)
{
    const char *tag;
    json_t *value;
    json_object_foreach (build->tpl->tags, tag, value)
        if (streq(json_plain_text(json_get(value, "build")) ?: "", build->id))
            return true;
    return false;
}

static void drop_layers(struct build *build)
{
    /* Held until the row that does not name it has been asked for. */
    UNUSED AUTO_LAYER struct layer *layer = take_pointer(&build->layer);
    json_decref(take_pointer(&build->profile));
    json_decref(take_pointer(&build->steps));
    rewrite(build);
}

static void drop_oldest_log(const struct library *library, const char *owner)
{
    size_t count = 0;
    const struct key_template *tpl;
    struct build *build, *oldest = NULL;
    TAILQ_FOREACH (tpl, &library->templates, link)
        TAILQ_FOREACH (build, &tpl->builds, link) {
            if (!streq(tpl->owner, owner) || !build_has_ended(build) || build->runner ||
                json_array_size(build->log) == 0)
                continue;
            count++;
            if (!oldest || build->updated_at < oldest->updated_at)
                oldest = build;
        }
    if (count > LOGS_PER_KEY_MAX) {
        json_array_clear(oldest->log);
        rewrite(oldest);
    }
}

/* Or each edit of a large folder would leave another copy of it in the key's share. */
static void drop_old_uploads(const struct key_template *tpl)
{
    const struct build *build;
    TAILQ_FOREACH (build, &tpl->builds, link)
        if (!build_has_ended(build) || !TAILQ_NEXT(build, link))
            break;
    if (build)
        uploads_drop_scope(&tpl->library->uploads, tpl, build->asked_at);
}

/* The newest build without a tag keeps its layers: to go back to, or to go on from if it failed. */
void library_prune(struct key_template *tpl)
{
    size_t untagged_count = 0, with_layers_count = 0;
    struct error err;
    for (struct build *next = TAILQ_LAST(&tpl->builds, build_list), *build; (build = next);) {
        next = TAILQ_PREV(build, build_list, link);
        if (!build_has_ended(build) || build->runner || library_is_tagged(build))
            continue;
        if (++untagged_count > UNTAGGED_BUILDS_KEPT) {
            if (delete_build(build, &err) < 0)
                log_error("an old build stays: %s", err.message);
        } else if (build->profile && ++with_layers_count > 1) {
            drop_layers(build);
        }
    }
    drop_oldest_log(tpl->library, tpl->owner);
    drop_old_uploads(tpl);
}

int library_set_tags(struct key_template *tpl, const json_t *tags, const struct build *build,
                     struct waiter *waiter, struct error *err)
{
    AUTO_JSON json_t *changed = json_copy(tpl->tags);
    double now = ev_time();
    bool is_whole = changed;
    for (size_t i = 0; i < json_array_size(tags); i++) {
        const char *tag = json_string_value(json_array_get(tags, i));
        if (build)
            is_whole &= json_object_set_new(
                            changed, tag, json_pack("{ss sf}", "build", build->id, "at", now)) == 0;
        else
            json_object_del(changed, tag);
    }
    if (!is_whole)
        return error_set(err, ENOMEM, "no memory for the tags");
    if (json_object_size(changed) > TAGS_PER_TEMPLATE_MAX)
        return error_set(err, EINVAL, "a template can have at most %d tags", TAGS_PER_TEMPLATE_MAX);
    json_decref(tpl->tags);
    tpl->tags = take_pointer(&changed);
    tpl->updated_at = now;
    return library_write_template(tpl, waiter, err);
}

void library_give_tags_back(const struct build *build, const json_t *earlier)
{
    struct key_template *tpl = build->tpl;
    json_t *restored = json_copy(tpl->tags), *value;
    const char *tag;
    struct error err;
    if (!restored)
        return;
    json_object_foreach (tpl->tags, tag, value)
        if (library_find_tagged(tpl, tag) == build &&
            json_object_set(restored, tag, json_get(earlier, tag)) < 0)
            json_object_del(restored, tag);
    json_decref(tpl->tags);
    tpl->tags = restored;
    if (library_write_template(tpl, NULL, &err) < 0)
        log_error("a template's record could not be written: %s", err.message);
}

static int load_template(struct library *library, json_t *row, struct error *err)
{
    AUTO_FREE struct key_template *tpl = calloc(1, sizeof *tpl);
    if (!tpl)
        return error_errno(err, "load it");
    if (!RECORD_COPY_TEXT(row, "id", tpl->id) || !RECORD_COPY_TEXT(row, "owner", tpl->owner) ||
        !RECORD_COPY_TEXT(row, "name", tpl->name) || !json_is_object(json_get(row, "tags")))
        return error_set(err, EIO, "its record is damaged");
    tpl->created_at = json_number_value(json_get(row, "created_at"));
    tpl->updated_at = json_number_value(json_get(row, "updated_at"));
    tpl->build_count = (uint64_t)json_integer_value(json_get(row, "build_count"));
    tpl->tags = json_incref(json_get(row, "tags"));
    enter_template(library, take_pointer(&tpl));
    return 0;
}

static int load_build(struct library *library, json_t *row, struct error *err)
{
    struct key_template *tpl = library_find(library, json_plain_text(json_get(row, "owner")) ?: "",
                                            json_plain_text(json_get(row, "template_id")) ?: "");
    AUTO_FREE struct build *build = calloc(1, sizeof *build);
    if (!build)
        return error_errno(err, "load it");
    if (!tpl || !RECORD_COPY_TEXT(row, "id", build->id) || !json_is_array(json_get(row, "log")))
        return error_set(err, EIO, "its record, or its template's, is damaged");
    if (layer_from_row(&library->registry->layers, row, &build->layer, err) < 0)
        return error_result(err);
    RECORD_COPY_TEXT(row, "template", build->base); /* empty unless it started */
    const char *status = json_plain_text(json_get(row, "status")) ?: "";
    while (build->status < BUILD_ERROR && !streq(status, build_status_names[build->status]))
        build->status++;
    build->created_at = json_number_value(json_get(row, "created_at"));
    build->updated_at = json_number_value(json_get(row, "updated_at"));
    build->cpu_count = (uint32_t)json_integer_value(json_get(row, "cpu_count"));
    build->memory_mb = (uint32_t)json_integer_value(json_get(row, "memory_mb"));
    build->log = json_incref(json_get(row, "log"));
    build->reason = json_incref(json_get(row, "reason"));
    build->profile = json_incref(json_get(row, "profile"));
    build->steps = json_incref(json_get(row, "steps"));
    return charge_row(enter_build(tpl, take_pointer(&build)), row, err);
}

static int load_rows(struct library *library, enum record_table table, const char *kind,
                     int (*load)(struct library *, json_t *, struct error *), struct error *err)
{
    AUTO_JSON json_t *rows = NULL;
    if (records_read(library->registry->store->db, table, &rows, err) < 0)
        return error_result(err);
    size_t index;
    json_t *row;
    json_array_foreach (rows, index, row) {
        if (load(library, row, err) == 0)
            continue;
        layers_keep_for_row(&library->registry->layers, row);
        log_warning("the stored %s %s is not offered: %s", kind,
                    json_string_value(json_get(row, "id")) ?: "", err->message);
    }
    return 0;
}

void library_init(struct library *library, struct registry *registry)
{
    *library = (struct library){ .registry = registry };
    registry->library = library;
    TAILQ_INIT(&library->templates);
    TAILQ_INIT(&library->uploads.list);
}

int library_load(struct library *library, struct error *err)
{
    if (load_rows(library, RECORDS_OF_TEMPLATES, "template", load_template, err) < 0)
        return error_result(err);
    return load_rows(library, RECORDS_OF_BUILDS, "build", load_build, err);
}

void library_done(struct library *library)
{
    for (struct key_template *next = TAILQ_FIRST(&library->templates), *tpl; (tpl = next);) {
        next = TAILQ_NEXT(tpl, link);
        free_template(tpl);
    }
}
