/*
 * sysinfo, sched_getaffinity and sched_setaffinity, answered by another process through seccomp's
 * notifications. That reaches programs which bypass libc, and pins no sandbox to particular cores.
 *
 * Each processor stands for a share of the cores that the answering process may use (cpu_mask.h).
 * A thread's real mask is thus all the state there is, and Linux passes it on as usual.
 *
 * The answering process acts only with rights that the caller has over itself and its peers, and
 * the other filters' refusals outrank this one. It must not divert its own calls.
 */
#pragma once

#include "sandbox/size/cpu_mask.h"
#include "sandbox/size/size.h"

struct seccomp_notif;
struct sock_fprog;

/*
 * Diverts the calls of this process and its descendants, and sends the listener down a packet
 * socket. Needs no_new_privs. Once the listener is closed they fail with ENOSYS, until diverted
 * again. Linux allows a process one listener: if a container's runtime has it, nothing is sent,
 * and the result is 0 rather than 1.
 *
 * For that reason sync and syncfs can share this listener. They can never be diverted again. With
 * them, so can the calls that the steps of `others` pick out, unless that is NULL.
 * with_mappings adds each mmap that shares a file for writing.
 */
int size_calls_divert(int socket, bool with_sync, bool with_mappings,
                      const struct sock_fprog *others, struct error *err);

struct size_call_ops {
    uint64_t (*used_bytes)(void *owner);
    /* Optional, where callers have several uids: size_calls_set_mask with the caller's rights. */
    int (*set_mask_as)(pid_t caller, pid_t target, const struct cpu_mask *real);
    /* Needed only with_sync. It must see that the call is answered. */
    void (*on_sync)(void *owner, int listener, const struct seccomp_notif *request);
    /* Needed only with others. It stands in for the call, and returns its result. */
    int (*perform_other)(const struct seccomp_notif *request, int memory_fd);
    /* Needed only with_mappings. The call goes on afterwards. */
    void (*on_mapping)(const struct seccomp_notif *request);
};

/* Returns 0 or a negative errno. */
int size_calls_set_mask(pid_t target, const struct cpu_mask *real);

/* Answers one call, if one comes in time. False once no process is left to make any. */
bool size_calls_answer(int listener, int timeout_ms, const struct size *size,
                       const struct size_call_ops *ops, void *owner);
