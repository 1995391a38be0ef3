/*
 * Each limit, in a sandbox of its own. A hog stops by itself just past the limit, so one that does
 * not hold costs the host little more than one that does. The twin is what it got before that.
 */
#include "server/doctor/checks.h"

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "sandbox/size/size.h"
#include "server/sandboxes/host_memory.h"

#include <inttypes.h>
#include <sched.h>
#include <signal.h>

/* Above these, a limit is tried at a smaller value. */
#define TRIED_MAX_MB 4096
#define TRIED_MAX_MILLICPUS 8000
#define TRIED_MAX_PIDS 1024
#define TRIED_MAX_INODES 200000
#define TRIED_MAX_DISK_INODES 20000
#define TRIED_MAX_OUTPUT_MB 64
#define TRIED_MAX_SECONDS 5

#define SMALL_MB 256
#define SMALL_MILLICPUS 100
#define SMALL_SECONDS 2

#define EXT4_GROUP_MB 128
#define EXT4_INODES_PER_BLOCK 16

/* How long a hog gives a limit to act. It is used up only if the limit does not hold. */
#define GRACE_SECONDS 10
/* The interpreter's own memory counts too. */
#define INTERPRETER_MB 128
#define SPIN_MS 1000
/* The quota is given out in periods, and a spin overlaps one more at each end. */
#define SPIN_SLACK_MS 250
/* Room is set aside for the last lines of both streams. */
#define OUTPUT_SLACK_BYTES (256 * KIB)

/* Starts a sandbox by the plan, which it may first make smaller, and fills the row. */
typedef int limit_check_fn(struct exam *exam, struct trial_plan *plan, struct row *row,
                           struct error *err);

static void scale_down(uint32_t *limit, uint32_t most, uint32_t instead, const char *unit,
                       struct row *row)
{
    if (*limit <= most)
        return;
    row_write(row->note, "tried with a limit of %u %s, not the configured %u", MIN(instead, most),
              unit, *limit);
    *limit = MIN(instead, most);
}

/* A hog may take half of what the host can spare. */
static void fit_in_host_memory(const struct exam *exam, uint32_t *limit_mb, struct row *row)
{
    uint64_t available_mb = host_memory_available_bytes(&exam->host.cgroups) / MIB;
    uint32_t most_mb = (uint32_t)MIN(available_mb / 2, TRIED_MAX_MB);
    scale_down(limit_mb, MAX(most_mb, 1), SMALL_MB, "MB", row);
}

static const char *ending_of(const struct outcome *outcome)
{
    return *outcome->error_name ? outcome->error_name : "not stopped";
}

static bool is_usable(struct exam *exam)
{
    AUTO_OUTCOME struct outcome outcome =
        trial_probe(&exam->trial, "sleep", json_pack("{si}", "seconds", 0));
    return seen_number(outcome.seen, "slept") == 0;
}

/* For a row whose texts say all. The sandbox must also have survived. */
static int conclude(struct exam *exam, const struct outcome *outcome, struct row *row)
{
    if (!is_usable(exam))
        row_write(row->observed, "; then unusable");
    row_compare(row);
    outcome_explain(outcome, row);
    return 0;
}

static int check_memory(struct exam *exam, struct trial_plan *plan, struct row *row,
                        struct error *err)
{
    fit_in_host_memory(exam, &plan->limits.memory_mb, row);
    if (trial_start(&exam->trial, plan, err) < 0)
        return error_result(err);
    int limit = (int)plan->limits.memory_mb, over = limit + 8;
    int under = MAX(limit / 4, limit - INTERPRETER_MB);
    AUTO_OUTCOME struct outcome outcome = trial_probe(
        &exam->trial, "memory",
        json_pack("{si si si}", "under_mb", under, "over_mb", over, "grace", GRACE_SECONDS));
    row_write(row->expected, "%d MB held; MemoryError by %d", under, over);
    row_write(row->observed, "%" PRId64 " MB held; %s by %d",
              MAX(seen_number(outcome.seen, "held_mb"), 0), ending_of(&outcome), over);
    conclude(exam, &outcome, row);
    if (row->verdict == VERDICT_OK && exam->host.cgroups.version == CGROUP_NONE) {
        row->verdict = VERDICT_WEAK;
        row_write(row->note, "%sno cgroup: memory is only watched, and a burst is not stopped",
                  *row->note ? "; " : "");
    }
    return 0;
}

/* How often Linux has held the sandbox back. */
static uint64_t count_throttles(const struct exam *exam)
{
    const struct cgroup_tree *tree = &exam->host.cgroups;
    const struct sandbox *sandbox = trial_sandbox(&exam->trial);
    if (!sandbox || tree->version == CGROUP_NONE)
        return 0;
    char path[64], text[KIB];
    struct error ignored;
    uint64_t count = 0;
    snprintf(path, sizeof path, "sandbox-%" PRIu64 "/cpu.stat", sandbox->instance->serial);
    if (read_text_at(tree->hierarchies[tree->hierarchy_of[CGROUP_CPU]].tree_fd, path, text,
                     sizeof text, &ignored) == 0)
        find_counter(text, "nr_throttled", &count);
    return count;
}

/* A busy host keeps a hog under any limit, which shows nothing. That leaves the row untried. */
static int spin(struct exam *exam, const struct trial_plan *plan, struct row *row,
                struct error *err)
{
    if (trial_start(&exam->trial, plan, err) < 0)
        return error_result(err);
    uint32_t millicpus = plan->limits.millicpus;
    uint64_t before = count_throttles(exam);
    AUTO_OUTCOME struct outcome outcome =
        trial_probe(&exam->trial, "cpu",
                    json_pack("{si si}", "workers", millicpus / 1000 + 1, "spin_ms", SPIN_MS));
    bool throttled = count_throttles(exam) > before;
    double cpu_ms = (double)seen_number(outcome.seen, "cpu_ms");
    double wall_ms = (double)seen_number(outcome.seen, "wall_ms");
    bool is_weak = exam->host.cgroups.version == CGROUP_NONE;

    if (is_weak)
        row_write(row->expected, "not enforced");
    else
        row_write(row->expected, "%g cores at most; throttled", millicpus / 1000.0);
    if (cpu_ms <= 0 || wall_ms <= 0) {
        row_write(row->observed, "nothing");
        outcome_explain(&outcome, row);
        return 0;
    }
    row_write(row->observed, "%.2f cores; %sthrottled", cpu_ms / wall_ms, throttled ? "" : "not ");
    if (is_weak)
        row->verdict = VERDICT_WEAK;
    else if (cpu_ms <= (wall_ms + SPIN_SLACK_MS) * millicpus / 1000)
        row->verdict = throttled ? VERDICT_OK : VERDICT_UNTRIED;
    return 0;
}

static int check_cpu(struct exam *exam, struct trial_plan *plan, struct row *row, struct error *err)
{
    uint32_t configured = plan->limits.millicpus;
    if (exam->host.cgroups.version == CGROUP_NONE) {
        plan->limits.millicpus = MIN(configured, 1000);
        row_write(row->note, "no cgroup: --cpus %g has no effect", configured / 1000.0);
        return spin(exam, plan, row, err);
    }
    cpu_set_t cpus;
    int cores = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
    if (configured < MIN((uint32_t)cores * 1000, TRIED_MAX_MILLICPUS) &&
        configured / 1000 < plan->limits.max_pids / 2) {
        if (spin(exam, plan, row, err) < 0)
            return error_result(err);
        if (row->verdict != VERDICT_UNTRIED)
            return 0;
    }

    *row = (struct row){ 0 };
    plan->limits.millicpus = MIN(configured, SMALL_MILLICPUS);
    if (configured > SMALL_MILLICPUS)
        row_write(row->note,
                  "tried with a limit of %g cores: no program here can exceed the configured %g",
                  SMALL_MILLICPUS / 1000.0, configured / 1000.0);
    if (spin(exam, plan, row, err) < 0)
        return error_result(err);
    if (row->verdict == VERDICT_UNTRIED) {
        *row = (struct row){ .verdict = VERDICT_UNTRIED };
        row_write(row->note, "the host is too busy for the test to use even %g cores",
                  plan->limits.millicpus / 1000.0);
    }
    return 0;
}

/* For a probe that takes one thing after another until it is refused, within slack of the limit. */
static int check_count(struct exam *exam, const struct trial_plan *plan, const char *probe,
                       int64_t limit, int64_t slack, const char *unit, int refusal, struct row *row,
                       struct error *err)
{
    if (trial_start(&exam->trial, plan, err) < 0)
        return error_result(err);
    AUTO_OUTCOME struct outcome outcome = trial_probe(
        &exam->trial, probe, json_pack("{sI}", "most", (json_int_t)(limit + slack) + 1));
    int64_t reached = seen_number(outcome.seen, "reached");
    if (reached > 0 && reached != limit && imaxabs(reached - limit) <= slack) {
        row_write(row->note, "%sthe disk's layout rounds the limit of %" PRId64,
                  *row->note ? "; " : "", limit);
        limit = reached;
    }
    row_write(row->expected, "%" PRId64 " %s, then %s", limit, unit, strerrorname_np(refusal));
    if (reached < 0)
        row_write(row->observed, "nothing");
    else
        row_write(row->observed, "%" PRId64 " %s, then %s", reached, unit,
                  seen_text(outcome.seen, "refusal"));
    return conclude(exam, &outcome, row);
}

static int check_pids(struct exam *exam, struct trial_plan *plan, struct row *row,
                      struct error *err)
{
    scale_down(&plan->limits.max_pids, TRIED_MAX_PIDS, TRIED_MAX_PIDS, "processes", row);
    return check_count(exam, plan, "processes", plan->limits.max_pids, 0, "processes", EAGAIN, row,
                       err);
}

static int check_disk(struct exam *exam, struct trial_plan *plan, struct row *row,
                      struct error *err)
{
    if (plan->limits.has_disk)
        scale_down(&plan->limits.disk_mb, SMALL_MB, SMALL_MB, "MB", row);
    else
        fit_in_host_memory(exam, &plan->limits.disk_mb, row);
    return check_count(exam, plan, "disk", plan->limits.disk_mb, plan->limits.has_disk ? 1 : 0,
                       "MB", ENOSPC, row, err);
}

static int check_inodes(struct exam *exam, struct trial_plan *plan, struct row *row,
                        struct error *err)
{
    uint32_t most = plan->limits.has_disk ? TRIED_MAX_DISK_INODES : TRIED_MAX_INODES;
    scale_down(&plan->limits.max_inodes, most, most, "inodes", row);
    /* Ext4 fills a whole block with inodes in each of its groups. */
    int64_t groups = (plan->limits.disk_mb + plan->limits.max_inodes / 1024) / EXT4_GROUP_MB + 2;
    return check_count(exam, plan, "inodes", plan->limits.max_inodes,
                       plan->limits.has_disk ? groups * EXT4_INODES_PER_BLOCK : 0, "inodes", ENOSPC,
                       row, err);
}

static int check_open_files(struct exam *exam, struct trial_plan *plan, struct row *row,
                            struct error *err)
{
    return check_count(exam, plan, "open_files", plan->limits.max_open_files, 0, "open", EMFILE,
                       row, err);
}

static int check_output(struct exam *exam, struct trial_plan *plan, struct row *row,
                        struct error *err)
{
    scale_down(&plan->limits.max_output_mb, TRIED_MAX_OUTPUT_MB, TRIED_MAX_OUTPUT_MB, "MB", row);
    if (trial_start(&exam->trial, plan, err) < 0)
        return error_result(err);
    uint32_t limit = plan->limits.max_output_mb;
    AUTO_OUTCOME struct outcome outcome =
        trial_probe(&exam->trial, "output", json_pack("{si}", "megabytes", limit + 1));
    row_write(row->expected, "just under %u MB arrive of %u", limit, limit + 1);
    row_write(row->observed, "%.2f MB arrive of %u", (double)outcome.stdout_bytes / MIB, limit + 1);
    if (!*outcome.error_name && outcome.stdout_bytes <= limit * MIB &&
        outcome.stdout_bytes >= limit * MIB - OUTPUT_SLACK_BYTES)
        row->verdict = VERDICT_OK;
    outcome_explain(&outcome, row);
    return 0;
}

/* A busy host makes an ending late, never early, so only the grace bounds it from above. */
static void describe_ending(struct row *row, const char *expected, uint32_t limit_seconds,
                            const char *observed, double seconds)
{
    const double clock_slack_seconds = 0.1;
    row_write(row->expected, "%s after %u s", expected, limit_seconds);
    row_write(row->observed, "%s after %.1f s", observed, seconds);
    if (streq(expected, observed) && seconds >= limit_seconds - clock_slack_seconds)
        row->verdict = VERDICT_OK;
}

static int check_cell_time(struct exam *exam, struct trial_plan *plan, struct row *row,
                           struct error *err)
{
    uint32_t *limit = &plan->limits.max_cell_seconds;
    *limit = exam->settings->limits.max_cell_seconds;
    scale_down(limit, TRIED_MAX_SECONDS, SMALL_SECONDS, "s", row);
    if (trial_start(&exam->trial, plan, err) < 0)
        return error_result(err);
    double started = monotonic_seconds();
    AUTO_OUTCOME struct outcome outcome =
        trial_probe(&exam->trial, "sleep", json_pack("{si}", "seconds", *limit + GRACE_SECONDS));
    describe_ending(row, "CellTimeout", *limit, ending_of(&outcome), monotonic_seconds() - started);
    if (!is_usable(exam)) {
        row->verdict = VERDICT_DIFFERS;
        row_write(row->observed, "; then unusable");
    }
    outcome_explain(&outcome, row);
    return 0;
}

/* Keeps asking for more time, as a client may, and watches for the sandbox's init to go. */
static int check_lifetime(struct exam *exam, struct trial_plan *plan, struct row *row,
                          struct error *err)
{
    const double interval_seconds = 0.05;
    uint32_t *limit = &plan->lifetime_seconds;
    *limit = exam->max_lifetime_seconds;
    scale_down(limit, TRIED_MAX_SECONDS, SMALL_SECONDS, "s", row);
    if (trial_start(&exam->trial, plan, err) < 0)
        return error_result(err);
    struct sandbox *sandbox = trial_sandbox(&exam->trial);
    if (!sandbox)
        return sandbox_not_found(err);

    pid_t init = sandbox->instance->pid;
    double started = sandbox->record.started_at;
    bool is_gone = false;
    while (!is_gone && ev_time() < started + *limit + GRACE_SECONDS) {
        struct error ignored;
        if ((sandbox = trial_sandbox(&exam->trial)))
            sandbox_set_timeout(sandbox, *limit, &ignored);
        trial_wait(&exam->trial, interval_seconds);
        is_gone = kill(init, 0) < 0 && errno == ESRCH;
    }
    describe_ending(row, "extended, yet gone", *limit, is_gone ? "extended, yet gone" : "alive",
                    ev_time() - started);
    return 0;
}

static void describe_size(char text[ROW_TEXT_BYTES], const char *source, int64_t mb, int64_t cpus)
{
    row_write(text, "%s%s: %" PRId64 " MB, %" PRId64 " CPU", *text ? "; " : "", source, mb, cpus);
}

static int check_size(struct exam *exam, struct trial_plan *plan, struct row *row,
                      struct error *err)
{
    static const char *const sources[] = { "files", "calls" };
    struct size size;
    if (size_from_limits(plan->limits.memory_mb, plan->limits.millicpus, &size, err) < 0 ||
        trial_start(&exam->trial, plan, err) < 0)
        return error_result(err);
    AUTO_OUTCOME struct outcome outcome = trial_probe(&exam->trial, "size", json_object());
    for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
        const json_t *seen = json_object_get(outcome.seen, sources[i]);
        describe_size(row->expected, sources[i], (int64_t)(size.memory_bytes / MIB),
                      size.cpu_count);
        describe_size(row->observed, sources[i], seen_number(seen, "mb"),
                      seen_number(seen, "cpus"));
    }
    row_compare(row);
    outcome_explain(&outcome, row);
    if (row->verdict == VERDICT_DIFFERS && !*row->note)
        row_write(row->note, "the calls show the host if kernel.yama.ptrace_scope is above 1, or "
                             "if a container's runtime already intercepts system calls");
    return 0;
}

static const struct {
    const char *name;
    limit_check_fn *check;
} checks[] = {
    { "memory", check_memory },     { "cpu", check_cpu },
    { "processes", check_pids },    { "disk", check_disk },
    { "inodes", check_inodes },     { "open files", check_open_files },
    { "output", check_output },     { "cell time", check_cell_time },
    { "lifetime", check_lifetime }, { "reported size", check_size },
};

int check_limits(struct exam *exam, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(checks); i++) {
        struct trial_plan plan =
            trial_plan_from(&exam->settings->limits, exam->max_lifetime_seconds);
        struct row row = { 0 };
        trial_stop(&exam->trial); /* before a hog is sized by what is free */
        if (checks[i].check(exam, &plan, &row, err) < 0)
            return error_wrap(err, "%s", checks[i].name);
        report_add(&exam->report, checks[i].name, &row);
    }
    return 0;
}
