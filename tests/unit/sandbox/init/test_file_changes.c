#include "common/clock.h"
#include "common/io.h"
#include "common/json.h"
#include "sandbox/init/cells/file_changes.h"
#include "tests/unit/support.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#define FOLDER_PATTERN "/tmp/hutch-changes-XXXXXX"

static const struct sandbox_spec spec;
static struct file_history history;

static void write_file(const char *path, const char *text)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    assert_ok(write_all(fd, text, strlen(text)));
}

static bool report_names(const struct sandbox_spec *sandbox, const char *folder, const char *path)
{
    AUTO_JSON json_t *report = json_object();
    file_changes_report(&history, sandbox, folder, report);
    file_history_done(&history);

    const json_t *files = json_object_get(report, "files");
    for (size_t i = 0; i < json_array_size(files); i++)
        if (streq(json_string_value(json_array_get(files, i)), path))
            return true;
    return false;
}

/* Whether the path is reported when it is written straight after a listing. */
static bool is_write_reported(const char *folder, const char *path, const char *text)
{
    file_changes_begin(&history, &spec, folder, (struct timespec){ 0 });
    /* As in a large tree, where files are also judged by their age. */
    memset(history.before.has_gaps, true, sizeof history.before.has_gaps);
    write_file(path, text);
    return report_names(&spec, folder, path);
}

/* Files are stamped by a clock that is up to a tick behind, and so still in the second before. */
TEST(a_file_made_as_a_second_begins_is_reported)
{
    char folder[] = FOLDER_PATTERN, path[PATH_MAX];
    ck_assert_ptr_nonnull(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/new", folder);

    double next_second = (double)((time_t)ev_time() + 1);
    while (ev_time() < next_second)
        continue; /* a wake-up would bring the slower clock up to date */
    bool is_reported = is_write_reported(folder, path, "a");

    assert_ok(unlink(path));
    assert_ok(rmdir(folder));
    ck_assert(is_reported);
}

TEST(a_listing_waits_out_the_tick_of_a_change)
{
    char folder[] = FOLDER_PATTERN, path[PATH_MAX];
    ck_assert_ptr_nonnull(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/new", folder);

    int still_in_tick = 0;
    for (int i = 0; i < 20; i++) {
        struct stat status;
        write_file(path, "a");
        assert_ok(stat(path, &status));
        file_changes_begin(&history, &spec, folder, (struct timespec){ 0 });
        still_in_tick += file_times_are_equal(file_clock_now(), status.st_ctim);
        file_history_done(&history);
        assert_ok(unlink(path));
    }

    assert_ok(rmdir(folder));
    ck_assert_int_eq(still_in_tick, 0);
}

/* Before Linux 6.13, two writes within a tick leave the same time on a file. */
TEST(a_quick_change_that_keeps_the_size_is_reported)
{
    char folder[] = FOLDER_PATTERN, path[PATH_MAX];
    ck_assert_ptr_nonnull(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/count", folder);

    int missed = 0;
    for (int i = 0; i < 20; i++)
        missed += !is_write_reported(folder, path, i % 2 ? "1" : "0");

    assert_ok(unlink(path));
    assert_ok(rmdir(folder));
    ck_assert_int_eq(missed, 0);
}

TEST(a_new_file_is_reported_on_a_mount_whose_folders_keep_their_times)
{
    static const struct sandbox_spec with_mount = { .has_writable_share = true };
    char folder[] = FOLDER_PATTERN, path[PATH_MAX];
    ck_assert_ptr_nonnull(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/new", folder);

    file_changes_begin(&history, &with_mount, folder, (struct timespec){ 0 });
    write_file(path, "a");
    /* As on such a mount, the listing has the time that the folder has now. */
    struct file_witnesses *witnesses = &history.before.witnesses;
    file_witnesses_dismiss(witnesses);
    *witnesses = (struct file_witnesses){ 0 };
    file_witnesses_add(witnesses, folder, file_witness_ctime(folder));
    bool is_reported = report_names(&with_mount, folder, path);

    assert_ok(unlink(path));
    assert_ok(rmdir(folder));
    ck_assert(is_reported);
}
