/* Hands each of hutchd's requests to the part of init that serves it, with that part's state. */
#pragma once

#include "sandbox/init/commands/sudo_service.h"
#include "sandbox/init/jupyter/kernel.h"
#include "sandbox/init/saves/save.h"

struct services {
    struct init init;
    struct contexts contexts;
    struct commands commands;
    struct sudo_service sudo;
    struct file_receivers receivers;
    struct saves saves;
    struct jupyter_kernels jupyter_kernels;
    size_t arriving_rpc_bytes;
};

/* Its owner is a struct services. */
job_start_fn dispatch_request;
