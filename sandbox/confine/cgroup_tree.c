/*
 * Finds the server's own cgroup, and makes and removes its subtree there.
 *
 * Under v2 a cgroup that passes controllers down may hold no process itself, so the server moves
 * into a leaf of the subtree, and must have been alone in its cgroup (the root one is exempt).
 */
#include "sandbox/confine/cgroup.h"

#include "common/io.h"
#include "common/text.h"
#include "sandbox/confine/cgroup_mount.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define TREE_PREFIX "hutch-"
#define SERVER_LEAF "server"
#define REMOVE_ATTEMPTS 500
#define REMOVE_PAUSE_US 10000

static const char *const controller_names[CGROUP_CONTROLLER_COUNT] = { "memory", "pids", "cpu",
                                                                       "freezer", "cpuacct" };

/* Our path in a v1 controller's hierarchy or, for NULL, in the v2 one. */
static bool find_own_path(const char *controller, char path[PATH_MAX])
{
    char text[16 * KIB], *rest = text;
    struct error ignored;
    if (read_text_at(AT_FDCWD, "/proc/self/cgroup", text, sizeof text, &ignored) < 0)
        return false;
    for (char *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line && (controller ? has_word(controllers, controller) : !*controllers))
            return snprintf(path, PATH_MAX, "%s", line) < PATH_MAX;
    }
    return false;
}

static bool find_own_folder(const char *controller, char folder[PATH_MAX])
{
    char own[PATH_MAX];
    FILE *mountinfo = fopen("/proc/self/mountinfo", "re");
    if (!mountinfo)
        return false;
    bool found =
        find_own_path(controller, own) && cgroup_find_folder(mountinfo, controller, own, folder);
    fclose(mountinfo);
    return found;
}

static int open_own_cgroup(const char *controller, struct error *err)
{
    char path[PATH_MAX];
    if (!find_own_folder(controller, path))
        return error_set(err, ENOENT,
                         "no cgroup file system%s%s is mounted that shows the server's cgroup",
                         controller ? " with the controller " : "", controller ? controller : "");
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || faccessat(fd, ".", W_OK, AT_EACCESS) < 0) {
        close_fd(&fd);
        return error_errno(err, "the server's cgroup %s is not writable", path);
    }
    return fd;
}

static bool is_same_folder(int a, int b)
{
    struct stat first, second;
    return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static int find_hierarchies(struct cgroup_tree *tree, struct error *err)
{
    char unused[PATH_MAX];
    tree->version = find_own_path("memory", unused) ? CGROUP_V1 : CGROUP_V2;

    for (size_t controller = 0; controller < CGROUP_CONTROLLER_COUNT; controller++) {
        const char *name = tree->version == CGROUP_V1 ? controller_names[controller] : NULL;
        AUTO_CLOSE int fd = open_own_cgroup(name, err);
        if (fd < 0 && controller >= CGROUP_REQUIRED_COUNT)
            continue;
        if (fd < 0)
            return error_result(err);
        size_t index = 0;
        while (index < tree->hierarchy_count &&
               !is_same_folder(fd, tree->hierarchies[index].own_fd))
            index++;
        if (index == tree->hierarchy_count)
            tree->hierarchies[tree->hierarchy_count++] =
                (struct cgroup_hierarchy){ take_fd(&fd), -1 };
        tree->has[controller] = true;
        tree->hierarchy_of[controller] = index;
    }
    return 0;
}

/* False while a process is still in it. */
static bool try_remove_group(int parent_fd, const char *name)
{
    char inner[NAME_MAX + sizeof "/" CGROUP_FROZEN_GROUP];
    snprintf(inner, sizeof inner, "%s/" CGROUP_FROZEN_GROUP, name);
    unlinkat(parent_fd, inner, AT_REMOVEDIR);
    return unlinkat(parent_fd, name, AT_REMOVEDIR) == 0 || errno != EBUSY;
}

/* Removes a subtree's groups; true once no sandbox's is left. */
static bool try_remove_groups(int own_fd, const char *name)
{
    bool done = true;
    AUTO_CLOSEDIR DIR *subtree = open_directory_at(own_fd, name);
    for (const struct dirent *entry; (entry = next_in_directory(subtree));)
        if (entry->d_type == DT_DIR && !try_remove_group(dirfd(subtree), entry->d_name) &&
            !streq(entry->d_name, SERVER_LEAF))
            done = false;
    return done && (errno == 0 || !subtree);
}

static bool try_remove_subtree(int own_fd, const char *name)
{
    return try_remove_groups(own_fd, name) && try_remove_group(own_fd, name);
}

static bool keep_trying(bool (*step)(int own_fd, const char *name), int own_fd, const char *name)
{
    for (int attempt = 0; attempt < REMOVE_ATTEMPTS; attempt++) {
        if (step(own_fd, name))
            return true;
        usleep(REMOVE_PAUSE_US);
    }
    return false;
}

/* Only in sandboxes' groups. Those that lack the file are passed over. */
static void set_in_groups(int own_fd, const char *name, const char *file, const char *value)
{
    AUTO_CLOSEDIR DIR *subtree = open_directory_at(own_fd, name);
    for (const struct dirent *entry; (entry = next_in_directory(subtree));) {
        char path[2 * NAME_MAX];
        snprintf(path, sizeof path, "%s/%s", entry->d_name, file);
        if (entry->d_type == DT_DIR && !streq(entry->d_name, SERVER_LEAF))
            write_setting(dirfd(subtree), path, &(struct error){ 0 }, "%s", value);
    }
}

/* An init must run to see that the server has gone. */
static void thaw_groups(int own_fd, const char *name)
{
    set_in_groups(own_fd, name, "freezer.state", "THAWED");
    set_in_groups(own_fd, name, CGROUP_FROZEN_GROUP "/freezer.state", "THAWED");
    set_in_groups(own_fd, name, "cgroup.freeze", "0");
}

/* The server's own cgroup in the freezer's hierarchy, or -1. */
static int freezer_fd(const struct cgroup_tree *tree)
{
    return tree->has[CGROUP_FREEZER] ? tree->hierarchies[tree->hierarchy_of[CGROUP_FREEZER]].own_fd
                                     : -1;
}

static void end_frozen_subtree(int own_fd, const char *name)
{
    thaw_groups(own_fd, name);
    if (faccessat(own_fd, name, W_OK, AT_EACCESS) == 0)
        keep_trying(try_remove_subtree, own_fd, name);
}

static void remove_subtree(int own_fd, const char *name)
{
    try_remove_subtree(own_fd, name);
}

/* Subtrees are named by pid. One outlives its server only if the keeper was killed as well. */
static void for_stale_subtrees(int own_fd, void (*act)(int own_fd, const char *name))
{
    AUTO_CLOSEDIR DIR *own = open_directory_at(own_fd, ".");
    for (const struct dirent *entry; (entry = next_in_directory(own));) {
        const char *number = skip_prefix(entry->d_name, TREE_PREFIX);
        uint64_t pid;
        if (number && parse_unsigned(number, INT32_MAX, &pid) &&
            ((pid_t)pid == getpid() || (kill((pid_t)pid, 0) < 0 && errno == ESRCH)))
            act(own_fd, entry->d_name);
    }
}

/* By its leaf, since the pid in the name may be of another namespace. */
static bool has_lost_its_server(int scope_fd, const char *name)
{
    char path[NAME_MAX + sizeof "/" SERVER_LEAF "/cgroup.events"], events[128];
    snprintf(path, sizeof path, "%s/" SERVER_LEAF "/cgroup.events", name);
    uint64_t is_populated = 1;
    if (read_text_at(scope_fd, path, events, sizeof events, &(struct error){ 0 }) == 0)
        find_counter(events, "populated", &is_populated);
    return !is_populated;
}

/* Under systemd, an earlier server had a scope beside ours. That goes once its inits have run. */
static void thaw_stale_scopes(int own_fd)
{
    AUTO_CLOSEDIR DIR *slice = open_directory_at(own_fd, "..");
    for (const struct dirent *unit; (unit = next_in_directory(slice));) {
        if (!streq(strrchr(unit->d_name, '.') ?: "", ".scope"))
            continue;
        AUTO_CLOSEDIR DIR *scope = open_directory_at(dirfd(slice), unit->d_name);
        for (const struct dirent *entry; (entry = next_in_directory(scope));)
            if (skip_prefix(entry->d_name, TREE_PREFIX) &&
                has_lost_its_server(dirfd(scope), entry->d_name))
                thaw_groups(dirfd(scope), entry->d_name);
    }
}

static int enable_controllers(struct cgroup_tree *tree, struct error *err)
{
    const struct cgroup_hierarchy *v2 = &tree->hierarchies[0];
    char offered[256], enabled[256];
    if (read_text_at(v2->own_fd, "cgroup.controllers", offered, sizeof offered, err) < 0 ||
        read_text_at(v2->own_fd, "cgroup.subtree_control", enabled, sizeof enabled, err) < 0)
        return error_result(err);
    if (mkdirat(v2->tree_fd, SERVER_LEAF, 0755) < 0)
        return error_errno(err, "create the server's cgroup");
    if (write_setting(v2->tree_fd, SERVER_LEAF "/cgroup.procs", err, "0") < 0)
        return error_result(err);

    for (size_t controller = 0; controller < CGROUP_REQUIRED_COUNT; controller++) {
        const char *name = controller_names[controller];
        if (!has_word(offered, name))
            return error_set(err, ENOENT, "the server's cgroup is not given the %s controller",
                             name);
        if (!has_word(enabled, name)) {
            if (write_setting(v2->own_fd, "cgroup.subtree_control", err, "+%s", name) < 0)
                return err->code == EBUSY
                           ? error_set(err, EBUSY, "the server's cgroup holds other processes")
                           : error_result(err);
            tree->enabled_in_own |= 1U << controller;
        }
        if (write_setting(v2->tree_fd, "cgroup.subtree_control", err, "+%s", name) < 0)
            return error_result(err);
    }
    return 0;
}

/* A new v1 group inherits a disabled killer, and at its cap would then hang rather than die. */
static int enable_oom_kills(const struct cgroup_tree *tree, struct error *err)
{
    int fd = tree->hierarchies[tree->hierarchy_of[CGROUP_MEMORY]].tree_fd;
    char state[128];
    uint64_t is_disabled = 0;
    if (read_text_at(fd, "memory.oom_control", state, sizeof state, err) < 0)
        return error_result(err);
    /* Only then, as Linux logs a warning at the write. */
    find_counter(state, "oom_kill_disable", &is_disabled);
    return is_disabled ? write_setting(fd, "memory.oom_control", err, "0") : 0;
}

static int create_subtrees(struct cgroup_tree *tree, const struct identity *identity,
                           struct error *err)
{
    uid_t uid = identity->server_uid;
    gid_t gid = identity->server_gid;
    /* First, as what it holds keeps the other hierarchies' groups in use too. */
    if (freezer_fd(tree) >= 0)
        for_stale_subtrees(freezer_fd(tree), end_frozen_subtree);
    if (tree->version == CGROUP_V2)
        thaw_stale_scopes(freezer_fd(tree));
    for (size_t i = 0; i < tree->hierarchy_count; i++) {
        struct cgroup_hierarchy *hierarchy = &tree->hierarchies[i];
        for_stale_subtrees(hierarchy->own_fd, remove_subtree);
        /* No other user may reach the files that cgroup_open_freezer lets anyone write. */
        bool has_freezer = tree->has[CGROUP_FREEZER] && i == tree->hierarchy_of[CGROUP_FREEZER];
        if (mkdirat(hierarchy->own_fd, tree->name, has_freezer ? 0700 : 0755) < 0 ||
            (hierarchy->tree_fd =
                 openat(hierarchy->own_fd, tree->name, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
            return error_errno(err, "create the cgroup %s", tree->name);
        /* v2 lets a process be placed only by a writer of the common ancestor's cgroup.procs. */
        if (fchown(hierarchy->tree_fd, uid, gid) < 0 ||
            (tree->version == CGROUP_V2 &&
             fchownat(hierarchy->tree_fd, "cgroup.procs", uid, gid, 0) < 0))
            return error_errno(err, "give the cgroup %s to uid %u", tree->name, uid);
    }
    return tree->version == CGROUP_V2 ? enable_controllers(tree, err) : enable_oom_kills(tree, err);
}

int cgroup_tree_create(struct cgroup_tree *tree, const struct identity *identity, struct error *err)
{
    *tree = (struct cgroup_tree){ 0 };
    snprintf(tree->name, sizeof tree->name, TREE_PREFIX "%d", getpid());
    if (find_hierarchies(tree, err) == 0 && create_subtrees(tree, identity, err) == 0) {
        cgroup_gauge_init(&tree->gauge,
                          tree->hierarchies[tree->hierarchy_of[CGROUP_MEMORY]].tree_fd,
                          tree->version == CGROUP_V2);
        return 0;
    }
    cgroup_tree_remove(tree);
    cgroup_tree_done(tree);
    return error_result(err);
}

/* Only in namespaces of its own may any account copy a mount. The child shares our descriptors. */
static int detach_folder(int fd, struct error *err)
{
    pid_t pid = (pid_t)syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0);
    if (pid == 0) {
        int copy =
            fchdir(fd) < 0 || unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0
                ? -1
                : open_tree(AT_FDCWD, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
        int code = copy < 0 || dup3(copy, fd, O_CLOEXEC) < 0 ? errno : 0;
        close_fd(&copy);
        _exit(code);
    }
    int status;
    if (pid > 0 && waitpid(pid, &status, 0) == pid)
        errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
    return errno ? error_errno(err, "give the sandboxes' cgroups a mount of their own") : 0;
}

int cgroup_tree_detach(const struct cgroup_tree *tree, struct error *err)
{
    for (size_t i = 0; i < tree->hierarchy_count; i++)
        if (detach_folder(tree->hierarchies[i].tree_fd, err) < 0)
            return error_result(err);
    return 0;
}

/* Puts the server's own cgroup back as it was, and its processes back into it. */
static void leave_subtree(const struct cgroup_tree *tree)
{
    const struct cgroup_hierarchy *v2 = &tree->hierarchies[0];
    struct error ignored;
    /* The root cgroup has no cgroup.type. Its controllers stay on, as others may use them now. */
    bool is_root = faccessat(v2->own_fd, "cgroup.type", F_OK, 0) < 0;
    for (size_t controller = 0; controller < CGROUP_REQUIRED_COUNT && !is_root; controller++) {
        if (!(tree->enabled_in_own & (1U << controller)))
            continue;
        const char *name = controller_names[controller];
        write_setting(v2->tree_fd, "cgroup.subtree_control", &ignored, "-%s", name);
        write_setting(v2->own_fd, "cgroup.subtree_control", &ignored, "-%s", name);
    }

    char pids[KIB], *rest = pids;
    if (read_text_at(v2->tree_fd, SERVER_LEAF "/cgroup.procs", pids, sizeof pids, &ignored) < 0)
        return;
    for (const char *pid; (pid = strsep(&rest, "\n")) && *pid;)
        write_setting(v2->own_fd, "cgroup.procs", &ignored, "%.16s", pid);
}

void cgroup_tree_remove(const struct cgroup_tree *tree)
{
    if (freezer_fd(tree) >= 0) {
        set_in_groups(freezer_fd(tree), tree->name, "cgroup.kill", "1"); /* v2, from Linux 5.14 */
        thaw_groups(freezer_fd(tree), tree->name);
    }
    for (size_t i = 0; i < tree->hierarchy_count; i++) {
        const struct cgroup_hierarchy *hierarchy = &tree->hierarchies[i];
        /* Sandboxes first: leaving turns the controllers off, which would lift their limits. */
        if (hierarchy->tree_fd < 0 ||
            !keep_trying(try_remove_groups, hierarchy->own_fd, tree->name))
            continue;
        if (tree->version == CGROUP_V2)
            leave_subtree(tree);
        keep_trying(try_remove_subtree, hierarchy->own_fd, tree->name);
    }
}

void cgroup_tree_done(struct cgroup_tree *tree)
{
    for (size_t i = 0; i < tree->hierarchy_count; i++) {
        close_fd(&tree->hierarchies[i].own_fd);
        close_fd(&tree->hierarchies[i].tree_fd);
    }
    cgroup_gauge_done(&tree->gauge);
    *tree = (struct cgroup_tree){ 0 };
}
