/*
 * Two stacked programs, because libseccomp cannot say "allow unless these 32 bits equal that".
 * The first is the allow-list. Its default, ENOSYS, is what makes glibc fall back from clone3,
 * whose flags no filter can see. The second only ever takes away.
 */
#include "sandbox/filter.h"

#include "common/io.h"
#include "sandbox/syscalls.h"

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

#if defined(__s390__)
#define CLONE_FLAGS_ARGUMENT 1
#else
#define CLONE_FLAGS_ARGUMENT 0
#endif

#define NAMESPACE_FLAGS                                                                            \
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS |     \
     CLONE_NEWCGROUP)
#define INIT_PID 1

/* clang-format off */
/* Linux ignores the upper half of an int argument, so a comparison must as well. */
#define INT_IS(index, value) { index, SCMP_CMP_MASKED_EQ, UINT32_MAX, value }
#define BITS_ARE(index, mask, value) { index, SCMP_CMP_MASKED_EQ, mask, value }
/* clang-format on */

struct rule {
    const char *name;
    int code;                          /* the errno of a refusal; 0 allows */
    struct scmp_arg_cmp conditions[2]; /* all that are set must hold */
};

static const struct rule conditional_allowances[] = {
    { "clone", 0, { BITS_ARE(CLONE_FLAGS_ARGUMENT, NAMESPACE_FLAGS, 0) } },
    { "socketpair", 0, { INT_IS(0, AF_UNIX) } },
    { "socket", 0, { INT_IS(0, AF_UNIX) } },
    { "socket", 0, { INT_IS(0, AF_INET), INT_IS(2, 0) } },
    { "socket", 0, { INT_IS(0, AF_INET), INT_IS(2, IPPROTO_TCP) } },
    { "socket", 0, { INT_IS(0, AF_INET), INT_IS(2, IPPROTO_UDP) } },
    { "socket", 0, { INT_IS(0, AF_INET6), INT_IS(2, 0) } },
    { "socket", 0, { INT_IS(0, AF_INET6), INT_IS(2, IPPROTO_TCP) } },
    { "socket", 0, { INT_IS(0, AF_INET6), INT_IS(2, IPPROTO_UDP) } },
    { "socket", 0, { INT_IS(0, AF_NETLINK), INT_IS(2, NETLINK_ROUTE) } }, /* getaddrinfo */
    { "personality", 0, { INT_IS(0, UINT32_MAX) } },                      /* only asks */
};

static const struct rule refusals[] = {
    { .name = "unshare", .code = EPERM },
    { .name = "setns", .code = EPERM },
    { .name = "mount", .code = EPERM },
    { .name = "umount2", .code = EPERM },
    { .name = "chroot", .code = EPERM },
    { .name = "ptrace", .code = EPERM },
    { "ioctl", EPERM, { INT_IS(1, TIOCSTI) } },
    { "ioctl", EPERM, { INT_IS(1, TIOCLINUX) } },
    { "ioctl", EPERM, { INT_IS(1, TIOCSETD) } }, /* would load a line discipline's module */

    /* Init has the user's uid, which is all that Linux asks for these. */
    { "prlimit64", EPERM, { INT_IS(0, INIT_PID) } },
    { "setpriority", EPERM, { INT_IS(1, INIT_PID) } },
    { "setpriority", EPERM, { INT_IS(0, PRIO_USER) } },
    { "sched_setaffinity", EPERM, { INT_IS(0, INIT_PID) } },
    { "sched_setattr", EPERM, { INT_IS(0, INIT_PID) } },
    { "sched_setparam", EPERM, { INT_IS(0, INIT_PID) } },
    { "sched_setscheduler", EPERM, { INT_IS(0, INIT_PID) } },
};

static void release_context(scmp_filter_ctx *context)
{
    if (*context)
        seccomp_release(*context);
}

static int add_rule(scmp_filter_ctx context, const struct rule *rule, struct error *err)
{
    int number = seccomp_syscall_resolve_name(rule->name);
    /* A name this libseccomp has yet to learn stays off the allow-list, which is the safe side. */
    if (number == __NR_SCMP_ERROR)
        return 0;

    unsigned count = 0;
    while (count < ARRAY_SIZE(rule->conditions) && rule->conditions[count].op != 0)
        count++;
    uint32_t action = rule->code ? SCMP_ACT_ERRNO((uint32_t)rule->code) : SCMP_ACT_ALLOW;
    errno = -seccomp_rule_add_array(context, action, number, count, rule->conditions);
    return errno ? error_errno(err, "add a filter rule for %s", rule->name) : 0;
}

static int add_rules(scmp_filter_ctx context, const struct rule *rules, size_t count,
                     struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (add_rule(context, &rules[i], err) < 0)
            return error_result(err);
    return 0;
}

static int export_program(scmp_filter_ctx context, struct sock_fprog *out, struct error *err)
{
    const uint32_t binary_tree = 2;
    AUTO_CLOSE int fd = memfd_create("filter", MFD_CLOEXEC);
    if (fd < 0 ||
        (errno = -seccomp_attr_set(context, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS))) ||
        (errno = -seccomp_attr_set(context, SCMP_FLTATR_CTL_OPTIMIZE, binary_tree)) ||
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

int filter_init(struct filter *filter, struct error *err)
{
    *filter = (struct filter){ 0 };
    AUTO(release_context) scmp_filter_ctx allowed = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    AUTO(release_context) scmp_filter_ctx refused = seccomp_init(SCMP_ACT_ALLOW);
    if (!allowed || !refused)
        return error_set(err, ENOSYS, "libseccomp cannot make a filter on this kernel");

    for (const char *const *name = allowed_syscalls; *name; name++)
        if (add_rule(allowed, &(struct rule){ .name = *name }, err) < 0)
            return error_result(err);
    if (add_rules(allowed, conditional_allowances, ARRAY_SIZE(conditional_allowances), err) < 0 ||
        add_rules(refused, refusals, ARRAY_SIZE(refusals), err) < 0 ||
        export_program(allowed, &filter->allowed, err) < 0)
        return error_result(err);
    return export_program(refused, &filter->refused, err);
}

void filter_done(struct filter *filter)
{
    free(filter->allowed.filter);
    free(filter->refused.filter);
    *filter = (struct filter){ 0 };
}

int filter_install(const struct filter *filter, struct error *err)
{
    /* Where both refuse a call, the later one's errno is the one returned. */
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter->allowed) < 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter->refused) < 0)
        return error_errno(err, "install the system call filter");
    return 0;
}
