#include "sandbox/init/cells/file_changes.h"

#include "common/clock.h"
#include "common/json.h"
#include "sandbox/init/files/file_entry.h"

#define REPORTED_PATHS_MAX_BYTES MIB

/* With the path, since renaming a folder leaves the files in it as they were. */
static uint64_t fingerprint_at(const char *path, const struct stat *status)
{
    uint64_t hash = file_fingerprint(status);
    for (const char *at = path; *at; at++)
        hash = (hash ^ (uint8_t)*at) * 0x100000001B3U;
    return hash;
}

static int compare(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

static size_t count_of(const struct file_listing *listing)
{
    return buffer_size(&listing->fingerprints) / sizeof(uint64_t);
}

static bool has_changed_since(const struct stat *status, struct timespec time)
{
    /* Some file systems keep whole seconds. */
    if (status->st_ctim.tv_sec != time.tv_sec || status->st_ctim.tv_nsec == 0)
        return status->st_ctim.tv_sec >= time.tv_sec;
    return status->st_ctim.tv_nsec >= time.tv_nsec;
}

static bool has_any_gap(const bool has_gaps[AREAS_MAX])
{
    return memchr(has_gaps, true, AREAS_MAX);
}

struct survey {
    struct file_listing *listing;
    struct timespec last_taken_at;
    bool has_file_of_this_tick, has_recent_change, has_lost_file, has_newer_file;
};

static void add_witness(struct file_listing *listing, const char *path, const struct stat *status)
{
    if (has_changed_since(status, listing->taken_at)) /* its next change may not show */
        file_witnesses_dismiss(&listing->witnesses);
    file_witnesses_add(&listing->witnesses, path, status->st_ctim);
}

/* The walk may meet neither the links that lead to an area, nor its root if that is the image's. */
static void remember_area(void *owner, const char *path)
{
    const struct survey *survey = owner;
    add_witness(survey->listing, path, &(struct stat){ .st_ctim = file_witness_ctime(path) });
}

static bool remember(void *owner, UNUSED size_t area, const char *path, const struct stat *status)
{
    struct survey *survey = owner;
    struct file_listing *listing = survey->listing;
    survey->has_recent_change |= has_changed_since(status, listing->taken_at) &&
                                 status->st_ctim.tv_sec <= listing->taken_at.tv_sec + 1;
    add_witness(listing, path, status);
    if (S_ISREG(status->st_mode)) {
        survey->has_newer_file |= has_changed_since(status, survey->last_taken_at);
        uint64_t key = fingerprint_at(path, status);
        survey->has_lost_file |= buffer_append(&listing->fingerprints, &key, sizeof key) < 0;
        survey->has_file_of_this_tick |= file_times_are_equal(status->st_ctim, listing->taken_at);
    }
    return false;
}

/* On a mount, a folder's ctime may ignore a new entry, as that of an object store's does. */
static bool is_surely_unchanged(const struct file_listing *listing, const struct sandbox_spec *spec)
{
    return !spec->has_writable_share && file_witnesses_saw_no_change(&listing->witnesses);
}

bool file_changes_begin(struct file_history *history, const struct sandbox_spec *spec,
                        const char *cwd, struct timespec epoch)
{
    struct file_listing *listing = &history->before;
    if (is_surely_unchanged(listing, spec))
        return false;
    struct survey survey = { .listing = listing,
                             .last_taken_at = listing->taken_at.tv_sec ? listing->taken_at : epoch,
                             .has_recent_change = history->has_changes };
    file_history_done(history);
    *listing = (struct file_listing){ .taken_at = file_clock_now() };
    result_files_walk(
        spec, cwd, (struct result_visitor){ remember, &survey, history->has_gaps, remember_area },
        listing->has_gaps);
    if (survey.has_lost_file)
        memset(listing->has_gaps, true, sizeof listing->has_gaps);
    if (has_any_gap(listing->has_gaps))
        file_witnesses_dismiss(&listing->witnesses);
    if (count_of(listing) > 0)
        qsort(listing->fingerprints.memory, count_of(listing), sizeof(uint64_t), compare);
    /* Files beyond the listing are judged by their age, so the last cell's must be in the past. */
    if (survey.has_file_of_this_tick ||
        (survey.has_recent_change && has_any_gap(listing->has_gaps)))
        file_clock_outwait(listing->taken_at);
    listing->taken_at = file_clock_now();
    return survey.has_newer_file || history->has_changes;
}

void file_history_done(struct file_history *history)
{
    buffer_done(&history->before.fingerprints);
    file_witnesses_dismiss(&history->before.witnesses);
}

struct comparison {
    const struct file_listing *before;
    json_t *paths;
    size_t path_bytes;
    bool has_lost_path;
};

static bool was_listed(const struct file_listing *listing, const char *path,
                       const struct stat *status)
{
    uint64_t key = fingerprint_at(path, status);
    return bsearch(&key, buffer_data(&listing->fingerprints), count_of(listing), sizeof key,
                   compare);
}

static bool report_if_new(void *owner, size_t area, const char *path, const struct stat *status)
{
    struct comparison *comparison = owner;
    const struct file_listing *before = comparison->before;
    bool is_recent = has_changed_since(status, before->taken_at);
    /* An old file beyond the first listing is not news. */
    if (S_ISREG(status->st_mode) && (is_recent || !before->has_gaps[area]) &&
        !was_listed(before, path, status)) {
        comparison->path_bytes += strlen(path);
        comparison->has_lost_path |=
            comparison->path_bytes > REPORTED_PATHS_MAX_BYTES ||
            json_array_append_new(comparison->paths, json_from_text(path)) < 0;
    }
    return is_recent;
}

int file_changes_report(struct file_history *history, const struct sandbox_spec *spec,
                        const char *cwd, json_t *report)
{
    const struct file_listing *before = &history->before;
    struct comparison comparison = { .before = before, .paths = json_array() };
    memset(history->has_gaps, false, sizeof history->has_gaps);
    if (!is_surely_unchanged(before, spec))
        result_files_walk(spec, cwd,
                          (struct result_visitor){ .visit = report_if_new, .owner = &comparison },
                          history->has_gaps);
    history->has_changes = json_array_size(comparison.paths) > 0;
    bool is_complete = !has_any_gap(history->has_gaps) && !has_any_gap(before->has_gaps) &&
                       !comparison.has_lost_path;
    if (json_object_set_new(report, "files", comparison.paths) < 0 ||
        json_object_set_new(report, "files_complete", json_boolean(is_complete)) < 0)
        return -ENOMEM;
    return 0;
}
