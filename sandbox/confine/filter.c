/*
 * Stacked programs, because libseccomp cannot say "allow unless these 32 bits equal that".
 * ENOSYS is what makes glibc fall back from clone3, whose flags no filter can see.
 */
#include "sandbox/confine/filter.h"

#include "sandbox/confine/syscalls.h"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/*
 * Elsewhere clone's flags may come second, calls have other names, and libseccomp would also allow
 * socket() by way of socketcall, whose arguments no filter can see.
 */
#if !defined(__LP64__) || !(defined(__x86_64__) || defined(__aarch64__))
#error "the system call filter is written for x86-64 and AArch64"
#endif

#define NAMESPACE_FLAGS                                                                            \
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS |     \
     CLONE_NEWCGROUP)
#define INIT_PID 1
#define SOCKET_TYPE_MASK 0xf /* the rest are flags */
#ifndef F_SETDELEG
#define F_SETDELEG 1040 /* Linux 6.19 */
#endif

/* clang-format off */
/* Linux ignores the upper half of an int argument, so a comparison must as well. */
#define INT_IS(index, value) { index, SCMP_CMP_MASKED_EQ, UINT32_MAX, value }
#define BITS_ARE(index, mask, value) { index, SCMP_CMP_MASKED_EQ, mask, value }
#define HAS_BITS(index, bits) BITS_ARE(index, bits, bits)
#define ALLOW_SOCKET(family, type, protocol) \
    { "socket", 0, { INT_IS(0, family), BITS_ARE(1, SOCKET_TYPE_MASK, type), INT_IS(2, protocol) } }
#define REFUSE_SETID(name, mode_index, ...)                         \
    { name, EPERM, { HAS_BITS(mode_index, S_ISUID), __VA_ARGS__ } }, \
    { name, EPERM, { HAS_BITS(mode_index, S_ISGID), __VA_ARGS__ } }
/* clang-format on */

struct rule {
    const char *name;
    int code;                          /* the errno of a refusal; 0 allows */
    struct scmp_arg_cmp conditions[3]; /* all that are set must hold */
};

static const struct rule conditional_allowances[] = {
    { "clone", 0, { BITS_ARE(0, NAMESPACE_FLAGS, 0) } },
    { "socketpair", 0, { INT_IS(0, AF_UNIX) } },
    { "socket", 0, { INT_IS(0, AF_UNIX) } },
    /* groupadd and PAM give up at any other answer. */
    { "socket", EPROTONOSUPPORT, { INT_IS(0, AF_NETLINK), INT_IS(2, NETLINK_AUDIT) } },
    { "personality", 0, { INT_IS(0, UINT32_MAX) } }, /* only asks */
};

/* With other types, protocol 0 means SCTP, DCCP or a packet socket, and may load its module. */
static const struct rule network_sockets[] = {
    ALLOW_SOCKET(AF_INET, SOCK_STREAM, 0),
    ALLOW_SOCKET(AF_INET, SOCK_STREAM, IPPROTO_TCP),
    ALLOW_SOCKET(AF_INET, SOCK_DGRAM, 0),
    ALLOW_SOCKET(AF_INET, SOCK_DGRAM, IPPROTO_UDP),
    ALLOW_SOCKET(AF_INET6, SOCK_STREAM, 0),
    ALLOW_SOCKET(AF_INET6, SOCK_STREAM, IPPROTO_TCP),
    ALLOW_SOCKET(AF_INET6, SOCK_DGRAM, 0),
    ALLOW_SOCKET(AF_INET6, SOCK_DGRAM, IPPROTO_UDP),
    { "socket", 0, { INT_IS(0, AF_NETLINK), INT_IS(2, NETLINK_ROUTE) } }, /* lists addresses */
};

/* Allowed until a sandbox is built, and from then on refused with these codes. */
static const struct rule building_calls[] = {
    { .name = "clone3", .code = ENOSYS },
    { .name = "unshare", .code = EPERM },
    { .name = "mount", .code = EPERM },
    { .name = "umount2", .code = EPERM },
    { .name = "open_tree", .code = ENOSYS },
    { .name = "mount_setattr", .code = ENOSYS },
    { .name = "move_mount", .code = ENOSYS },
    { .name = "pivot_root", .code = ENOSYS },
    { "socket", ENOSYS, { INT_IS(0, AF_NETLINK), INT_IS(2, NETLINK_NETFILTER) } },
};

static const struct rule refusals[] = {
    { .name = "setns", .code = EPERM },
    { .name = "chroot", .code = EPERM },
    { .name = "ptrace", .code = EPERM },
    { "ioctl", EPERM, { INT_IS(1, TIOCSTI) } },
    { "ioctl", EPERM, { INT_IS(1, TIOCLINUX) } },
    { "ioctl", EPERM, { INT_IS(1, TIOCSETD) } }, /* would load a line discipline's module */

    /* A lease, even through a read-only mount, makes the host's writers wait for its holder. */
    { "fcntl", EPERM, { INT_IS(1, F_SETLEASE) } },
    { "fcntl", EPERM, { INT_IS(1, F_SETDELEG) } },

    /* Init has the user's uid, which is all that Linux asks for these. */
    { "prlimit64", EPERM, { INT_IS(0, INIT_PID) } },
    { "setpriority", EPERM, { INT_IS(1, INIT_PID) } },
    { "setpriority", EPERM, { INT_IS(0, PRIO_USER) } },
    { "sched_setaffinity", EPERM, { INT_IS(0, INIT_PID) } },
    { "sched_setattr", EPERM, { INT_IS(0, INIT_PID) } },
    { "sched_setparam", EPERM, { INT_IS(0, INIT_PID) } },
    { "sched_setscheduler", EPERM, { INT_IS(0, INIT_PID) } },
};

/*
 * A volume, a share and the runtime have no overlay in front of them, which would keep code from
 * a file system's own ioctls. Some of those need no privilege, and yet move blocks about, map the
 * whole device or write to the host's log. These steps go before the compiled refusals.
 */
/* clang-format off */
#define SKIP_IF(value, count) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, count, 0)
static const struct sock_filter file_system_ioctl_refusal[] = {
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 14),
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])), /* its lower half */
    SKIP_IF(FS_IOC_GETFLAGS, 12),
    SKIP_IF(FS_IOC_SETFLAGS, 11),
    SKIP_IF(FS_IOC_FSGETXATTR, 10),
    SKIP_IF(FS_IOC_FSSETXATTR, 9),
    SKIP_IF(FS_IOC_FIEMAP, 8),
    SKIP_IF(FICLONE, 7),
    SKIP_IF(FICLONERANGE, 6),
    BPF_STMT(BPF_ALU | BPF_AND | BPF_K, _IOC_TYPEMASK << _IOC_TYPESHIFT),
    SKIP_IF('f' << _IOC_TYPESHIFT, 3),  /* ext4's, encryption and verity */
    SKIP_IF('v' << _IOC_TYPESHIFT, 2),  /* an inode's generation */
    SKIP_IF('X' << _IOC_TYPESHIFT, 1),  /* XFS's, and freezing, trimming and mapping */
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0x94 << _IOC_TYPESHIFT, 0, 1), /* Btrfs's, and labels */
    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY),
};
/* clang-format on */

/* nosuid holds only inside: on the host, such a file would run as the share's owner. */
static const struct rule setid_refusals[] = {
    REFUSE_SETID("mknod", 1),
    REFUSE_SETID("mknodat", 2),
    REFUSE_SETID("creat", 1),
    REFUSE_SETID("open", 2, HAS_BITS(1, O_CREAT)),
    REFUSE_SETID("open", 2, HAS_BITS(1, O_TMPFILE)),
    REFUSE_SETID("openat", 3, HAS_BITS(2, O_CREAT)),
    REFUSE_SETID("openat", 3, HAS_BITS(2, O_TMPFILE)),
    { .name = "openat2", .code = ENOSYS }, /* its mode is behind a pointer */
};

/* With root, each child of init diverts these instead: see sandbox/init/core/setid_calls.h. */
static const struct rule setid_change_refusals[] = {
    REFUSE_SETID("chmod", 1),
    REFUSE_SETID("fchmod", 1),
    REFUSE_SETID("fchmodat", 2),
    REFUSE_SETID("fchmodat2", 2),
};

/* Memory that belongs to no process, and so escapes a watch that has only processes to go by. */
static const struct rule uncounted_memory_refusals[] = {
    { .name = "memfd_create", .code = ENOSYS },
    { .name = "shmget", .code = ENOSYS },
    { .name = "msgget", .code = ENOSYS },
    { .name = "semget", .code = ENOSYS },
};

static const struct {
    const struct rule *rules;
    size_t count;
    const struct sock_filter *first_steps;
    size_t first_bytes;
} rule_sets[FILTER_PROGRAM_COUNT] = {
    [FILTER_ALLOWED] = { .rules = conditional_allowances, ARRAY_SIZE(conditional_allowances) },
    [FILTER_REFUSED] = { refusals, ARRAY_SIZE(refusals), file_system_ioctl_refusal,
                         sizeof file_system_ioctl_refusal },
    [FILTER_SETID_MODES] = { .rules = setid_refusals, ARRAY_SIZE(setid_refusals) },
    [FILTER_SETID_CHANGES] = { .rules = setid_change_refusals, ARRAY_SIZE(setid_change_refusals) },
    [FILTER_UNCOUNTED_MEMORY] = { .rules = uncounted_memory_refusals,
                                  ARRAY_SIZE(uncounted_memory_refusals) },
};

static void release_context(scmp_filter_ctx *context)
{
    if (*context)
        seccomp_release(*context);
}

static int add_rule(scmp_filter_ctx context, const struct rule *rule, struct error *err)
{
    int number = seccomp_syscall_resolve_name(rule->name);
    /* Absent from this architecture, or new to this libseccomp and so not allowed either. */
    if (number < 0)
        return 0;

    unsigned count = 0;
    while (count < ARRAY_SIZE(rule->conditions) && rule->conditions[count].op != 0)
        count++;
    uint32_t action = rule->code ? SCMP_ACT_ERRNO((uint32_t)rule->code) : SCMP_ACT_ALLOW;
    errno = -seccomp_rule_add_array(context, action, number, count, rule->conditions);
    return errno ? error_errno(err, "add a filter rule for %s", rule->name) : 0;
}

int filter_allow_network_sockets(scmp_filter_ctx context, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(network_sockets); i++)
        if (add_rule(context, &network_sockets[i], err) < 0)
            return error_result(err);
    return 0;
}

static int export_program(scmp_filter_ctx context, enum filter_program kind, struct sock_fprog *out,
                          struct error *err)
{
    const uint32_t binary_tree = 2;
    AUTO_CLOSE int fd = memfd_create("filter", MFD_CLOEXEC);
    size_t first_bytes = rule_sets[kind].first_bytes;
    if (fd < 0 ||
        (first_bytes > 0 &&
         write(fd, rule_sets[kind].first_steps, first_bytes) != (ssize_t)first_bytes) ||
        (errno = -seccomp_attr_set(context, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS))) ||
        (errno = -seccomp_attr_set(context, SCMP_FLTATR_CTL_OPTIMIZE, binary_tree)) ||
        (errno = -seccomp_attr_set(context, SCMP_FLTATR_API_SYSRAWRC, 1)) ||
        (errno = -seccomp_export_bpf(context, fd)))
        return error_errno(err, "compile the system call filter");

    off_t size = lseek(fd, 0, SEEK_END);
    AUTO_FREE struct sock_filter *program = size > 0 ? malloc((size_t)size) : NULL;
    if (!program || pread(fd, program, (size_t)size, 0) != size)
        return error_errno(err, "read the compiled system call filter");
    out->len = (unsigned short)((size_t)size / sizeof *program);
    out->filter = take_pointer(&program);
    return 0;
}

static int compile(enum filter_program program, struct sock_fprog *out, struct error *err)
{
    bool allows = program == FILTER_ALLOWED;
    AUTO(release_context)
    scmp_filter_ctx context = seccomp_init(allows ? SCMP_ACT_ERRNO(ENOSYS) : SCMP_ACT_ALLOW);
    if (!context)
        return error_set(err, ENOSYS, "libseccomp cannot make a filter on this kernel");
    for (const char *const *name = allowed_syscalls; allows && *name; name++)
        if (add_rule(context, &(struct rule){ .name = *name }, err) < 0)
            return error_result(err);
    for (size_t i = 0; (allows || program == FILTER_REFUSED) && i < ARRAY_SIZE(building_calls);
         i++) {
        struct rule rule = building_calls[i];
        rule.code = allows ? 0 : rule.code;
        if (add_rule(context, &rule, err) < 0)
            return error_result(err);
    }
    for (size_t i = 0; i < rule_sets[program].count; i++)
        if (add_rule(context, &rule_sets[program].rules[i], err) < 0)
            return error_result(err);
    if (allows && filter_allow_network_sockets(context, err) < 0)
        return error_result(err);
    return export_program(context, program, out, err);
}

int filter_init_for_template(struct filter *filter, struct error *err)
{
    *filter = (struct filter){ 0 };
    return compile(FILTER_ALLOWED, &filter->programs[FILTER_ALLOWED], err);
}

int filter_init(struct filter *filter, struct error *err)
{
    *filter = (struct filter){ 0 };
    for (enum filter_program program = FILTER_REFUSED; program < FILTER_PROGRAM_COUNT; program++)
        if (compile(program, &filter->programs[program], err) < 0)
            return error_result(err);
    return 0;
}

void filter_done(struct filter *filter)
{
    for (enum filter_program program = 0; program < FILTER_PROGRAM_COUNT; program++)
        free(filter->programs[program].filter);
    *filter = (struct filter){ 0 };
}

static int install(const struct filter *filter, enum filter_program program, struct error *err)
{
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter->programs[program]) < 0)
        return error_errno(err, "install the system call filter");
    return 0;
}

/* By hand, since a child of init has no compiled program. The allow-list checks the architecture.
 */
int filter_refuse_sync(struct error *err)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sync, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_syncfs, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog program = { ARRAY_SIZE(steps), steps };
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0)
        return error_errno(err, "refuse the calls that sync a file system");
    return 0;
}

int filter_install_in_template(const struct filter *filter, struct error *err)
{
    return install(filter, FILTER_ALLOWED, err);
}

int filter_install_in_sandbox(const struct filter *filter, const struct sandbox_spec *spec,
                              struct error *err)
{
    /* Where several refuse a call, the last one's errno is the one returned. */
    if (install(filter, FILTER_REFUSED, err) < 0 ||
        (!spec->limits.has_disk && filter_refuse_sync(err) < 0) ||
        (spec->has_writable_share && install(filter, FILTER_SETID_MODES, err) < 0) ||
        (spec->has_writable_share && !spec->has_root &&
         install(filter, FILTER_SETID_CHANGES, err) < 0))
        return error_result(err);
    return spec->cgroup_version == CGROUP_NONE ? install(filter, FILTER_UNCOUNTED_MEMORY, err) : 0;
}
