/* What every part of init shares, and its reports to hutchd. Each part keeps its own state. */
#pragma once

#include "common/buffer.h"
#include "common/error.h"
#include "common/protocol.h"
#include "sandbox/confine/spec.h"
#include "sandbox/init/core/ballast.h"
#include "sandbox/init/core/trust.h"

#include <ev.h>
#include <sys/queue.h>

struct init {
    struct ev_loop *loop;
    const struct sandbox_spec *spec;
    struct buffer envs; /* the sandbox's variables as JSON; empty until it is claimed */
    struct trust trust;
    char default_user[ACCOUNT_NAME_BYTES]; /* of requests that name none; empty for `user` */
    char *default_cwd;                     /* of commands, or NULL for the account's home */
    const struct process_roles *roles;
    struct memory_watch *memory_watch;
    struct size_service *size_service;
    int programs_fd; /* SANDBOX_KERNEL_DIR, to whose path root can put another folder */
    LIST_HEAD(, archiver) archivers;
    LIST_HEAD(, helper_process) helpers;
    struct timespec fresh_at; /* when the files were first listed, by the file clock */
    struct ballast ballast, volume_ballasts[VOLUME_MOUNTS_MAX];
    bool fills_volumes;
    struct margin margin;
    bool disk_was_full; /* when it was last looked at */
    bool was_restored;
    bool ready;
};

/* The first kernel's outcome decides whether the sandbox is offered at all. */
void init_report_ready(struct init *init);
_Noreturn void init_report_failure(const struct error *err);
/* For the logs and the metrics. It is dropped if hutchd is behind. */
void init_report(const struct init *init, const struct incident_report *report);
/* The same for one that concerns the whole sandbox. */
void init_report_incident(const struct init *init, enum incident incident);
/* Linux tells only the writer of a full disk, so init has to look. */
void init_report_if_disk_filled(struct init *init);
