#include "sandbox/size/size_calls.h"

#include "common/packet.h"
#include "common/protocol.h"

#include <assert.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <seccomp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>

#ifndef SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
#define SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV (1UL << 5) /* Linux 5.19 */
#endif

/*
 * As a fourth argument, which none of the calls has, this reaches Linux. Init needs it, since it
 * inherits the template's diversion. It is no secret, and gives code only what /proc tells too.
 */
#define UNDIVERTED 0x68757463682d6f6bUL

#define STEPS_MAX 64

#define LOAD(field, skip)                                                                          \
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field) + (skip))
#define IF_EQUAL(value, skip_if_so, skip_if_not)                                                   \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)(value), skip_if_so, skip_if_not)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)

struct call {
    struct seccomp_notif request;
    int memory_fd;
    const struct size *size;
    const struct size_call_ops *ops;
};

/* Any other call goes on to the step after these. */
static const struct sock_filter mapping_steps[] = {
    LOAD(nr, 0),
    IF_EQUAL(SYS_mmap, 0, 6),
    LOAD(args[2], 0),
    BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_WRITE, 0, 4),
    LOAD(args[3], 0),
    BPF_STMT(BPF_ALU | BPF_AND | BPF_K, MAP_SHARED | MAP_ANONYMOUS),
    IF_EQUAL(MAP_SHARED, 0, 1),
    RETURN(SECCOMP_RET_USER_NOTIF),
};

static void add_steps(struct sock_fprog *program, const struct sock_filter *steps, size_t count)
{
    assert(program->len + count <= STEPS_MAX);
    memcpy(program->filter + program->len, steps, count * sizeof *steps);
    program->len += (unsigned short)count;
}

int size_calls_divert(int socket, bool with_sync, bool with_mappings,
                      const struct sock_fprog *others, struct error *err)
{
    /* By hand, since libseccomp would take longer to compile it than a command takes to start. */
    struct sock_filter steps[] = {
        LOAD(arch, 0),
        IF_EQUAL(seccomp_arch_native(), 0, 15),
        LOAD(nr, 0),
        IF_EQUAL(SYS_sync, 1, 0),
        IF_EQUAL(SYS_syncfs, 0, 1),
        RETURN(with_sync ? SECCOMP_RET_USER_NOTIF : SECCOMP_RET_ALLOW),
        /* If ours were closed, a listener of the caller's own could let those two through. */
        IF_EQUAL(SYS_seccomp, 0, 3),
        LOAD(args[1], 0),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, SECCOMP_FILTER_FLAG_NEW_LISTENER, 0, 8),
        RETURN(with_sync ? SECCOMP_RET_ERRNO | EBUSY : SECCOMP_RET_ALLOW),
        IF_EQUAL(SYS_sysinfo, 2, 0),
        IF_EQUAL(SYS_sched_getaffinity, 1, 0),
        IF_EQUAL(SYS_sched_setaffinity, 0, 4),
        LOAD(args[3], 0),
        IF_EQUAL(UNDIVERTED, 0, 3),
        LOAD(args[3], 4),
        IF_EQUAL(UNDIVERTED >> 32, 0, 1),
        RETURN(SECCOMP_RET_ALLOW),
        RETURN(SECCOMP_RET_USER_NOTIF),
    };
    struct sock_filter all[STEPS_MAX];
    struct sock_fprog program = { .filter = all };
    assert(with_sync || !others);
    if (others)
        add_steps(&program, others->filter, others->len);
    if (with_mappings)
        add_steps(&program, mapping_steps, ARRAY_SIZE(mapping_steps));
    add_steps(&program, steps, ARRAY_SIZE(steps));
    /* With the second flag, no signal takes a caller away while its answer is being written. */
    const unsigned long listen = SECCOMP_FILTER_FLAG_NEW_LISTENER;
    AUTO_CLOSE int listener =
        (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                     listen | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, &program);
    if (listener < 0 && errno == EINVAL)
        listener = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, listen, &program);
    if (listener < 0 && errno == EBUSY)
        return 0;
    if (listener < 0 || packet_send(socket, MESSAGE_READY, NULL, 0, &listener, 1) < 0)
        return error_errno(err, "divert the calls that ask for the machine's size");
    return 1;
}

static long put_answer(const struct call *call, uint64_t address, const void *data, size_t size)
{
    return pwrite(call->memory_fd, data, size, (off_t)address) == (ssize_t)size ? 0 : -EFAULT;
}

static long answer_sysinfo(const struct call *call, uint64_t used_bytes)
{
    struct sysinfo info;
    if (syscall(SYS_sysinfo, &info, 0, 0, UNDIVERTED) < 0)
        return -errno;
    info.mem_unit = 1;
    info.totalram = call->size->memory_bytes;
    info.freeram = call->size->memory_bytes - used_bytes;
    info.sharedram = info.bufferram = info.totalswap = info.freeswap = 0;
    return put_answer(call, call->request.data.args[0], &info, sizeof info);
}

static pid_t target_of(const struct call *call)
{
    pid_t named = (pid_t)call->request.data.args[0];
    return named != 0 ? named : (pid_t)call->request.pid;
}

static long get_real_mask(pid_t pid, struct cpu_mask *out)
{
    *out = (struct cpu_mask){ 0 };
    return syscall(SYS_sched_getaffinity, pid, sizeof *out, out, UNDIVERTED) < 0 ? -errno : 0;
}

static long answer_get_affinity(const struct call *call)
{
    size_t length = CPU_ALLOC_SIZE(call->size->cpu_count);
    uint32_t capacity = (uint32_t)call->request.data.args[1];
    if (capacity < length || capacity % sizeof(long) != 0)
        return -EINVAL;
    struct cpu_mask real, allowed;
    if (get_real_mask(target_of(call), &real) < 0 || get_real_mask(0, &allowed) < 0)
        return -errno;
    struct cpu_mask shown =
        cpu_mask_translate(&real, CPUS_FROM_HOST, &allowed, call->size->cpu_count);
    long result = put_answer(call, call->request.data.args[2], &shown, length);
    return result < 0 ? result : (long)length;
}

int size_calls_set_mask(pid_t target, const struct cpu_mask *real)
{
    return syscall(SYS_sched_setaffinity, target, sizeof *real, real, UNDIVERTED) < 0 ? -errno : 0;
}

static long answer_set_affinity(const struct call *call)
{
    struct cpu_mask wanted = { 0 }, allowed;
    size_t length = MIN((uint32_t)call->request.data.args[1], sizeof wanted);
    if (pread(call->memory_fd, &wanted, length, (off_t)call->request.data.args[2]) !=
        (ssize_t)length)
        return -EFAULT;
    if (get_real_mask(0, &allowed) < 0)
        return -errno;
    struct cpu_mask real =
        cpu_mask_translate(&wanted, CPUS_TO_HOST, &allowed, call->size->cpu_count);
    if (call->ops->set_mask_as)
        return call->ops->set_mask_as((pid_t)call->request.pid, target_of(call), &real);
    return size_calls_set_mask(target_of(call), &real);
}

/* Opened before the call is checked, so that it is the caller's and not that of an heir to its pid.
 */
static int open_memory(int listener, const struct seccomp_notif *request)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%u/mem", request->pid);
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CLOEXEC);
    return fd < 0 || ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &request->id) < 0 ? -1
                                                                                     : take_fd(&fd);
}

bool size_calls_answer(int listener, int timeout_ms, const struct size *size,
                       const struct size_call_ops *ops, void *owner)
{
    /* Receiving would block for ever on a listener that has only hung up. */
    struct pollfd watched = { .fd = listener, .events = POLLIN };
    struct call call = { .size = size, .ops = ops };
    if (poll(&watched, 1, timeout_ms) <= 0 || !(watched.revents & POLLIN) ||
        ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call.request) < 0)
        return !(watched.revents & POLLHUP);

    int number = call.request.data.nr;
    if (number == SYS_sync || number == SYS_syncfs) {
        ops->on_sync(owner, listener, &call.request);
        return true;
    }
    uint64_t used = number == SYS_sysinfo ? ops->used_bytes(owner) : 0;
    AUTO_CLOSE int memory_fd = call.memory_fd = open_memory(listener, &call.request);
    struct seccomp_notif_resp response = { .id = call.request.id };
    if (number == SYS_mmap) {
        ops->on_mapping(&call.request);
        response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    } else if (number != SYS_sysinfo && number != SYS_sched_getaffinity &&
               number != SYS_sched_setaffinity) {
        response.error = memory_fd < 0 ? -EPERM : ops->perform_other(&call.request, memory_fd);
    } else if (memory_fd < 0) {
        /* A process that has made itself undumpable gets Linux's own answer. */
        response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    } else {
        long result = number == SYS_sysinfo             ? answer_sysinfo(&call, used)
                      : number == SYS_sched_getaffinity ? answer_get_affinity(&call)
                                                        : answer_set_affinity(&call);
        response.val = MAX(result, 0);
        response.error = (int)MIN(result, 0);
    }
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response); /* fails if the caller has gone */
    return true;
}
