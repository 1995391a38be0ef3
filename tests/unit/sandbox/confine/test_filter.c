/*
 * Every call here has arguments that make it harmless, so a hole in the filter shows as the wrong
 * errno and does nothing else. A permitted twin gets the answer that Linux itself gives.
 */
#include "sandbox/confine/filter.h"
#include "tests/unit/support.h"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define UPPER_HALF (1L << 32)  /* which Linux ignores in an int argument */
#define BAD_CLONE CLONE_THREAD /* without CLONE_SIGHAND, so no process is ever made */
#define BAD_TYPE_FLAG 0x100    /* which Linux refuses before it loads a protocol's module */
#define NO_SUCH_ID 0x7ffffff0
#define SET_DELEGATION 1040
#define SETUP_FAILED 255

static const struct probe {
    long number;
    long arguments[6];
    int code; /* the errno, or 0 */
} probes[] = {
    { SYS_getpid, { 0 }, 0 },
    { SYS_bpf, { -1 }, ENOSYS },
    { SYS_io_uring_setup, { 0 }, ENOSYS },
    { SYS_perf_event_open, { 0 }, ENOSYS },
    { SYS_userfaultfd, { -1 }, ENOSYS },
    { SYS_keyctl, { -1 }, ENOSYS },
    { SYS_process_vm_readv, { 0 }, ENOSYS },
    { SYS_pidfd_getfd, { -1 }, ENOSYS },
    { SYS_open_by_handle_at, { -1 }, ENOSYS },
    { SYS_finit_module, { -1 }, ENOSYS },
    { SYS_fsopen, { 0 }, ENOSYS },

    { SYS_unshare, { 0 }, EPERM },
    { SYS_setns, { -1 }, EPERM },
    { SYS_mount, { 0 }, EPERM },
    { SYS_umount2, { 0 }, EPERM },
    { SYS_open_tree, { -1 }, ENOSYS },
    { SYS_mount_setattr, { -1 }, ENOSYS },
    { SYS_move_mount, { -1 }, ENOSYS },
    { SYS_pivot_root, { 0 }, ENOSYS },
    { SYS_chroot, { 0 }, EPERM },
    { SYS_ptrace, { -1, NO_SUCH_ID }, EPERM },

    { SYS_clone, { BAD_CLONE }, EINVAL },
    { SYS_clone, { BAD_CLONE | CLONE_NEWUSER }, ENOSYS },
    { SYS_clone, { BAD_CLONE | CLONE_NEWNS }, ENOSYS },
    { SYS_clone, { BAD_CLONE | CLONE_NEWNET }, ENOSYS },
    { SYS_clone3, { 0 }, ENOSYS },

    { SYS_socket, { AF_UNIX, SOCK_STREAM }, 0 },
    { SYS_socket, { AF_INET, SOCK_STREAM }, 0 },
    { SYS_socket, { AF_INET, SOCK_DGRAM, IPPROTO_UDP }, 0 },
    { SYS_socket, { AF_NETLINK, SOCK_RAW, NETLINK_ROUTE }, 0 },
    { SYS_socket, { AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, IPPROTO_TCP }, 0 },
    { SYS_socket, { AF_NETLINK, -1, NETLINK_NETFILTER }, ENOSYS },
    { SYS_socket, { AF_PACKET, -1 }, ENOSYS },
    { SYS_socket, { AF_VSOCK, -1 }, ENOSYS },
    { SYS_socket, { AF_ALG, -1 }, ENOSYS },
    { SYS_socketpair, { AF_UNIX, -1 }, EINVAL },
    { SYS_socketpair, { AF_TIPC, -1 }, ENOSYS },

    { SYS_personality, { UINT32_MAX }, 0 },
    { SYS_personality, { 0 }, ENOSYS },

    { SYS_ioctl, { -1, FIONREAD }, EBADF },
    { SYS_ioctl, { -1, TIOCSTI }, EPERM },
    { SYS_ioctl, { -1, TIOCSTI | UPPER_HALF }, EPERM },
    { SYS_ioctl, { -1, TIOCLINUX }, EPERM },
    { SYS_ioctl, { -1, TIOCSETD }, EPERM },
    { SYS_ioctl, { -1, FS_IOC_GETFLAGS }, EBADF },
    { SYS_ioctl, { -1, FS_IOC_FIEMAP }, EBADF },
    { SYS_ioctl, { -1, FS_IOC_FSSETXATTR }, EBADF },
    { SYS_ioctl, { -1, FICLONE }, EBADF },
    { SYS_ioctl, { -1, FS_IOC_SETVERSION }, ENOTTY },
    { SYS_ioctl, { -1, FS_IOC_ADD_ENCRYPTION_KEY }, ENOTTY },
    { SYS_ioctl, { -1, FS_IOC_SETFSLABEL }, ENOTTY },
    { SYS_ioctl, { -1, FIFREEZE }, ENOTTY },
    { SYS_ioctl, { -1, FIFREEZE | UPPER_HALF }, ENOTTY },

    { SYS_fcntl, { -1, F_GETLEASE }, EBADF },
    { SYS_fcntl, { -1, F_SETLEASE }, EPERM },
    { SYS_fcntl, { -1, F_SETLEASE | UPPER_HALF }, EPERM },
    { SYS_fcntl, { -1, SET_DELEGATION }, EPERM },

    /* A process may tune itself, but not init. */
    { SYS_prlimit64, { 0, RLIMIT_NOFILE }, 0 },
    { SYS_prlimit64, { 1, -1 }, EPERM },
    { SYS_prlimit64, { 1 | UPPER_HALF, -1 }, EPERM },
    { SYS_setpriority, { PRIO_PROCESS, 0, 19 }, 0 },
    { SYS_setpriority, { -1, 1 }, EPERM },
    { SYS_setpriority, { PRIO_USER, NO_SUCH_ID }, EPERM },
    { SYS_sched_setaffinity, { 0, 8 }, EFAULT },
    { SYS_sched_setaffinity, { 1, 8 }, EPERM },
    { SYS_sched_setattr, { 0 }, EINVAL },
    { SYS_sched_setattr, { 1 }, EPERM },
    { SYS_sched_setparam, { 0 }, EINVAL },
    { SYS_sched_setparam, { 1 }, EPERM },
    { SYS_sched_setscheduler, { 0, -1 }, EINVAL },
    { SYS_sched_setscheduler, { 1, -1 }, EPERM },
};

static int errno_under_filter(const struct filter *filter, const struct probe *probe)
{
    static struct filter allowed;
    if (!allowed.programs[FILTER_ALLOWED].filter)
        ck_assert_int_eq(filter_init_for_template(&allowed, &(struct error){ 0 }), 0);
    pid_t pid = fork();
    if (pid == 0) {
        struct error err;
        const struct sandbox_spec spec = { .cgroup_version = CGROUP_V2 };
        if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
            filter_install_in_template(&allowed, &err) < 0 ||
            filter_install_in_sandbox(filter, &spec, &err) < 0)
            _exit(SETUP_FAILED);
        const long *given = probe->arguments;
        long result =
            syscall(probe->number, given[0], given[1], given[2], given[3], given[4], given[5]);
        _exit(result < 0 ? errno : 0);
    }
    int status = 0;
    ck_assert(pid > 0 && waitpid(pid, &status, 0) == pid && WIFEXITED(status));
    ck_assert_int_ne(WEXITSTATUS(status), SETUP_FAILED);
    return WEXITSTATUS(status);
}

static const int ip_families[] = { AF_INET, AF_INET6 };

TEST_TABLE(an_ip_socket_is_tcp_or_udp, ip_families)
{
    static const int protocols[] = { 0, IPPROTO_ICMP, IPPROTO_TCP, IPPROTO_UDP, IPPROTO_SCTP };
    AUTO(filter_done) struct filter filter;
    struct error err;
    assert_ok(filter_init(&filter, &err));
    for (int type = SOCK_STREAM; type <= SOCK_PACKET; type++)
        for (size_t i = 0; i < ARRAY_SIZE(protocols); i++) {
            int protocol = protocols[i];
            bool is_allowed = (type == SOCK_STREAM && (!protocol || protocol == IPPROTO_TCP)) ||
                              (type == SOCK_DGRAM && (!protocol || protocol == IPPROTO_UDP));
            struct probe probe = { SYS_socket,
                                   { ip_families[row], type | BAD_TYPE_FLAG, protocol },
                                   is_allowed ? EINVAL : ENOSYS };
            int code = errno_under_filter(&filter, &probe);
            ck_assert_msg(code == probe.code, "type %d with protocol %d gave: %s", type, protocol,
                          strerror(code));
        }
}

TEST(calls_are_refused_beside_their_permitted_twins)
{
    AUTO(filter_done) struct filter filter;
    struct error err;
    ck_assert_msg(filter_init(&filter, &err) == 0, "%s", err.message);
    for (size_t i = 0; i < ARRAY_SIZE(probes); i++) {
        int code = errno_under_filter(&filter, &probes[i]);
        ck_assert_msg(code == probes[i].code, "probe %zu, of system call %ld, gave: %s", i,
                      probes[i].number, strerror(code));
    }
}
