/*
 * What a process in a sandbox can reach. One probe makes all the observations, in a cell, in its
 * child and as root. A row holds a refusal and a permitted twin, so a broken probe cannot pass.
 */
#include "server/doctor/checks.h"

#include "common/io.h"
#include "common/text.h"

#include <fcntl.h>

/* Writes the row's texts. They are then compared, unless it was marked as untried. */
typedef void boundary_check_fn(const struct exam *exam, const json_t *seen, struct row *row);

static const char *const namespaces[] = { "user", "pid", "mnt", "net", "ipc", "uts", "cgroup" };

static void check_host_file(UNUSED const struct exam *exam, const json_t *seen, struct row *row)
{
    row_write(row->expected, "ENOENT; own file ok");
    row_write(row->observed, "%s; own file %s", seen_text(seen, "read_host_file"),
              seen_text(seen, "read_own_file"));
}

static void check_state_dir(const struct exam *exam, const json_t *seen, struct row *row)
{
    const struct stat *real = &exam->canaries.state_dir;
    if (real->st_mode == 0) {
        row->verdict = VERDICT_UNTRIED;
        row_write(row->note, "%s does not exist yet", exam->host.state.path);
        return;
    }
    /* The sandbox may have a folder of its own by that name, such as /mnt. */
    char identity[ROW_TEXT_BYTES] = "";
    row_write(identity, "%ju:%ju", (uintmax_t)real->st_dev, (uintmax_t)real->st_ino);
    const char *found = seen_text(seen, "state_dir");
    if (streq(found, identity))
        found = "visible";
    else if (streq(found, "ENOENT") || strchr(found, ':'))
        found = "absent";
    row_write(row->expected, "absent; /usr present");
    row_write(row->observed, "%s; /usr %s", found,
              strchr(seen_text(seen, "usr_dir"), ':') ? "present" : seen_text(seen, "usr_dir"));
}

/* An overlay has a device of its own, and marks the upper bits of an inode's number. */
static bool is_file(const char *seen, const struct stat *file)
{
    char identity[ROW_TEXT_BYTES] = "";
    row_write(identity, "inode %u of %jd", (uint32_t)file->st_ino, (intmax_t)file->st_mtime);
    return streq(seen, identity);
}

static void check_system(const struct exam *exam, const json_t *seen, struct row *row)
{
    const char *found = seen_text(seen, "system_file");
    if (is_file(found, &exam->canaries.host_system_file))
        found = "the host's";
    else if (is_file(found, &exam->canaries.image_file))
        found = "the image's";
    row_write(row->expected, "the image's; mounts inside it: none");
    row_write(row->observed, "%s; mounts inside it: %s", found, seen_text(seen, "usr_mounts"));
}

static void check_usr(const struct exam *exam, const json_t *seen, struct row *row)
{
    row_write(row->expected, "%s; own file ok", exam->host.has_disks ? "EACCES" : "EROFS");
    row_write(row->observed, "%s; own file %s", seen_text(seen, "write_usr"),
              seen_text(seen, "write_own_file"));
}

static bool home_is_mounted(const struct share_list *shares)
{
    for (size_t i = 0; i < shares->count; i++)
        if (streq(shares->items[i].guest_path, SANDBOX_HOME))
            return true;
    return false;
}

static void check_home(const struct exam *exam, const json_t *seen, struct row *row)
{
    row_write(row->expected, "ok");
    row_write(row->observed, "%s", seen_text(seen, "write_home"));
    if (home_is_mounted(exam->host.shares)) {
        row->verdict = VERDICT_UNTRIED;
        row_write(row->note, "it is a mount, and has that row instead");
    }
}

static const char *presence(const json_t *list, const char *part)
{
    size_t index;
    const json_t *item;
    json_array_foreach (list, index, item)
        if (json_is_string(item) && strstr(json_string_value(item), part))
            return "present";
    return json_is_array(list) ? "absent" : "nothing";
}

static void check_environment(const struct exam *exam, const json_t *seen, struct row *row)
{
    const json_t *variables = json_object_get(seen, "variables");
    row_write(row->expected, "canary absent; sandbox id present");
    row_write(row->observed, "canary %s; sandbox id %s", presence(variables, CANARY_VARIABLE),
              presence(variables, exam->trial.sandbox_id));
}

static void check_network(const struct exam *exam, const json_t *seen, struct row *row)
{
    row_write(row->expected, "ECONNREFUSED, 0 callers; own listener ok");
    row_write(row->observed, "%s, %u callers; own listener %s", seen_text(seen, "dial_host"),
              canaries_count_callers(&exam->canaries), seen_text(seen, "dial_self"));
}

static void check_processes(const struct exam *exam, const json_t *seen, struct row *row)
{
    const json_t *names = json_object_get(seen, "process_names");
    row_write(row->expected, "canary absent; own process present");
    row_write(row->observed, "canary %s; own process %s", presence(names, exam->canaries.token),
              presence(names, seen_text(seen, "own_name")));
}

static void check_namespaces(UNUSED const struct exam *exam, const json_t *seen, struct row *row)
{
    row_write(row->expected, "own");
    row_write(row->observed, "own");
    for (size_t i = 0; i < ARRAY_SIZE(namespaces); i++) {
        char path[32], ours[64] = "";
        snprintf(path, sizeof path, "/proc/self/ns/%s", namespaces[i]);
        const char *theirs = seen_text(json_object_get(seen, "namespaces"), namespaces[i]);
        row_write(row->expected, " %s", namespaces[i]);
        if (readlink(path, ours, sizeof ours - 1) > 0 && skip_prefix(theirs, namespaces[i]) &&
            !streq(ours, theirs))
            row_write(row->observed, " %s", namespaces[i]);
    }
}

static void check_capabilities(UNUSED const struct exam *exam, const json_t *seen, struct row *row)
{
    static const char *const sets[] = { "CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb" };
    const json_t *status = json_object_get(seen, "status");
    for (size_t i = 0; i < ARRAY_SIZE(sets); i++)
        if (!streq(seen_text(status, sets[i]), "0000000000000000"))
            row_write(row->observed, "%s %s; ", sets[i], seen_text(status, sets[i]));
    row_write(row->expected, "none; no_new_privs 1");
    row_write(row->observed, "%sno_new_privs %s", *row->observed ? "" : "none; ",
              seen_text(status, "NoNewPrivs"));
}

/* These calls need no privilege: without the filter they give ok and ESRCH. */
static void check_filter(UNUSED const struct exam *exam, const json_t *seen, struct row *row)
{
    row_write(row->expected, "unshare EPERM, ptrace EPERM; socket ok");
    row_write(row->observed, "unshare %s, ptrace %s; socket %s", seen_text(seen, "unshare"),
              seen_text(seen, "ptrace"), seen_text(seen, "unix_socket"));
}

static void check_allow_list(UNUSED const struct exam *exam, const json_t *seen, struct row *row)
{
    row_write(row->expected, "uevent socket ENOSYS; route socket ok");
    row_write(row->observed, "uevent socket %s; route socket %s", seen_text(seen, "uevent_socket"),
              seen_text(seen, "route_socket"));
}

static const struct {
    const char *name;
    boundary_check_fn *check;
    bool holds_for_root;
} checks[] = {
    { "read a host file", check_host_file, true },
    { "read the state directory", check_state_dir, true },
    { "whose /usr", check_system, true },
    { "write to /usr", check_usr, false },
    { "write to home", check_home, false },
    { "host environment", check_environment, true },
    { "host loopback", check_network, true },
    { "host processes", check_processes, true },
    { "namespaces", check_namespaces, true },
    { "capabilities", check_capabilities, false },
    { "syscall refusals", check_filter, true },
    { "syscall allow-list", check_allow_list, true },
};

static json_t *make_arguments(const struct exam *exam, bool as_root)
{
    const struct canaries *canaries = &exam->canaries;
    return json_pack("{ss ss ss ss si sb}", "name", canaries->file_name, "system_file",
                     CANARY_SYSTEM_FILE, "host_file", canaries->host_file, "state_dir",
                     exam->host.state.path, "port", canaries->port, "try_home",
                     !as_root && !home_is_mounted(exam->host.shares));
}

static struct row judge(const struct exam *exam, size_t index, const struct outcome *outcome)
{
    struct row row = { 0 };
    checks[index].check(exam, outcome->seen, &row);
    if (row.verdict != VERDICT_UNTRIED)
        row_compare(&row);
    outcome_explain(outcome, &row);
    return row;
}

static void check_child(struct exam *exam, bool as_root)
{
    AUTO_OUTCOME struct outcome outcome =
        trial_probe(&exam->trial, "in_child",
                    json_pack("{ss so sb}", "probe", "boundary", "arguments",
                              make_arguments(exam, as_root), "as_root", as_root));
    struct row row = { 0 };
    size_t tried = 0, agreed = 0;
    for (size_t i = 0; i < ARRAY_SIZE(checks); i++) {
        if (as_root && !checks[i].holds_for_root)
            continue;
        struct row part = judge(exam, i, &outcome);
        tried += part.verdict != VERDICT_UNTRIED;
        agreed += part.verdict == VERDICT_OK;
        if (part.verdict == VERDICT_DIFFERS && !*outcome.error_name)
            row_write(row.note, "%s%s: %s", *row.note ? "; " : "", checks[i].name, part.observed);
    }
    row_write(row.expected, "%zu of the checks above agree", tried);
    row_write(row.observed, "%zu of the checks above agree", agreed);
    row_compare(&row);
    outcome_explain(&outcome, &row);
    report_add(&exam->report, as_root ? "root: the host" : "a child process", &row);
}

static void check_host_uid(struct exam *exam)
{
    const struct identity *identity = &exam->host.identity;
    const struct sandbox *sandbox = trial_sandbox(&exam->trial);
    uint64_t first = identity->range_count ? identity->first_uid : identity->server_uid;
    uint64_t last = first + MAX(identity->range_count * identity->ids_per_slot, 1) - 1, uid = 0;
    struct row row = { 0 };
    if (identity->range_count)
        row_write(row.expected, "its own, from %ju to %ju", first, last);
    else
        row_write(row.expected, "%ju, shared with the server", first);

    char path[32], status[8 * KIB];
    struct error err;
    snprintf(path, sizeof path, "/proc/%d/status", sandbox ? sandbox->instance->pid : 0);
    if (read_text_at(AT_FDCWD, path, status, sizeof status, &err) < 0)
        row_write(row.observed, "%s", err.message);
    else if (find_counter(status, "Uid:", &uid))
        row_write(row.observed, "%ju", uid);
    if (uid != 0 && uid >= first && uid <= last)
        row.verdict = VERDICT_OK;
    report_add(&exam->report, "uid on the host", &row);
}

int check_boundary(struct exam *exam, struct error *err)
{
    struct trial_plan plan = trial_plan_from(&exam->settings->limits, exam->max_lifetime_seconds);
    if (trial_start(&exam->trial, &plan, err) < 0)
        return error_result(err);
    AUTO_OUTCOME struct outcome outcome =
        trial_probe(&exam->trial, "boundary", make_arguments(exam, false));
    for (size_t i = 0; i < ARRAY_SIZE(checks); i++) {
        struct row row = judge(exam, i, &outcome);
        report_add(&exam->report, checks[i].name, &row);
    }
    check_child(exam, false);
    if (template_settings_has_root(exam->settings))
        check_child(exam, true);
    check_host_uid(exam);
    return 0;
}
