/*
 * Every message between hutchd, the template, init and a kernel.
 *
 * Control sockets carry packets (packet.h). For each request hutchd hands init a socket, a
 * stream, which carries frames (frame.h): the host kernel then does the flow control, and closing
 * it cancels the request. A cell, a command's output and a tool's answer outlast a server, so for
 * those hutchd says CANCEL first. A stream of theirs that just ends was cut: the server died or
 * was replaced, and the client may come back. hutchd closes first, unless init has said FAILED. If
 * init's END has a payload, hutchd may instead use the stream again for a later request. All peers
 * come from one build, so numbers are in host order and there is no version.
 */
#pragma once

#include "common/base.h"

enum message_type {
    /* Packets. A starting process says READY, or FAILED with an error. */
    MESSAGE_READY = 1,
    MESSAGE_FAILED,
    MESSAGE_SPAWN,       /* hutchd to template: struct sandbox_spec, with descriptors */
    MESSAGE_SPAWNED,     /* the answer, unless FAILED: init's pid_t */
    MESSAGE_OPEN_STREAM, /* hutchd to init: its socket, and for SAVE or RESTORE the archive's */
    MESSAGE_FREEZER,     /* hutchd to init, before its first save: handles, as in enum freezer_fd */

    /* May come before a stream's first frame: the account to act as, or nothing for the default. */
    MESSAGE_USER,
    /* The first frame of a stream, and what follows it. Init may say FAILED at any point. */
    /* JSON: "envs", "recovery", "cellTimeout", "detach", "history", any default "user" and "cwd",
       any "note" for the next cell, and any "authority" as for TRUST -> ACCEPTED */
    MESSAGE_CONFIGURE,
    MESSAGE_TRUST, /* the PEM of the authority to trust, or nothing for none -> ACCEPTED */
    /* Any Idempotency-Key; DATA... END of a JSON cell -> ACCEPTED with the execution's id, DATA...
       END of event lines */
    MESSAGE_EXECUTE,
    /* A path, then perhaps a NUL and JSON metadata; DATA... END -> ACCEPTED with the full path.
       May repeat */
    MESSAGE_UPLOAD,
    /* A path -> ACCEPTED with a struct file_facts; DATA with a struct file_span -> DATA... END */
    MESSAGE_DOWNLOAD,
    /* One byte of enum folder_format, then a path -> ACCEPTED, DATA... END */
    MESSAGE_DOWNLOAD_FOLDER,
    /* A Connect call's method and timers as JSON; DATA... END of its message -> ACCEPTED, DATA...
       END. In a streamed answer each DATA is one message. In a streamed request each DATA... END
       is one, answered by ACCEPTED alone */
    MESSAGE_RPC,
    MESSAGE_CONTEXTS, /* JSON with an "action" -> ACCEPTED, DATA... END of JSON */
    /* JSON: "variables", and the "seconds" that they may take -> END with a report, once the
       archive has been written to its socket. With "hold", the sandbox stays at that instant until
       the stream closes. With a disk: its "image", and "files": false to sync the disk in place of
       archiving it */
    MESSAGE_SAVE,
    /* To a sandbox that is configured and unused. JSON: "variables", "seconds", "envs" and "note"
       -> ACCEPTED with a report, once the archive's socket has been read to its end. With a disk:
       its "image", "files": false if it has the files already, and "ranOn" if they are newer than
       the archive too. With "tellsEnvs", DATA... of the envs as JSON comes before the answer */
    MESSAGE_RESTORE,
    MESSAGE_USAGE, /* -> ACCEPTED with a struct sandbox_usage */
    /* A tool's name, a NUL, one byte of enum toolset_wishes and any Idempotency-Key;
       DATA... END of an MCP call -> any PROGRESS, ACCEPTED with a result (toolset.h), then for
       each image IMAGE, DATA... of base64, FILE for each file made, and at last END */
    MESSAGE_TOOLSET,
    MESSAGE_IMAGE, /* its media type */
    MESSAGE_FILE,  /* its path */
    /* A call's id; DATA... END of JSON -> ACCEPTED, DATA... END. Without an id, the DATA are lines
       that each have one (answer_lines.h) */
    MESSAGE_TOOL_ANSWER,
    MESSAGE_ACCEPTED,
    MESSAGE_DATA,
    MESSAGE_END,

    /* Frames between init and a kernel, besides READY, FAILED and CONFIGURE (the envs alone). */
    MESSAGE_CELL_ENVS,    /* to the kernel: variables for the next cell, as JSON */
    MESSAGE_CELL_TOOLS,   /* to the kernel: JSON "tools" for it, and the "address" for calls */
    MESSAGE_CELL_CODE,    /* to the kernel: source to run */
    MESSAGE_CELL_STARTED, /* the uint32_t execution count; SIGINT now interrupts */
    MESSAGE_CELL_RESULT,  /* a result event, as JSON */
    MESSAGE_CELL_ERROR,   /* an error event, as JSON */
    MESSAGE_CELL_DONE,    /* struct cell_usage */
    MESSAGE_OPEN_CONTEXT, /* to a new kernel, after CONFIGURE: {"language", "cwd", "lastCell"} */
    /*
     * To an idle kernel or a copy, a struct checkpoint_request with one socket: fork a copy that
     * waits on it, as a child of init and in a session of its own. On that socket comes READY with
     * its pid_t, or FAILED. See also CHECKPOINT_IF_CHANGED.
     */
    MESSAGE_CHECKPOINT,
    MESSAGE_HOLD, /* to a kernel, with a pipe: keep the GIL until that is closed */
    /*
     * To such a copy, with the pipes for stdout and stderr and a uint32_t enum resume_kind: become
     * a kernel. It answers READY with a sentence or two on what did not survive, or with nothing.
     */
    MESSAGE_RESUME,
    /*
     * To a copy, which then exits, and to a new kernel: a struct variables_request, with a
     * socket for the variables and one for READY with a line on each thing not carried, or FAILED.
     * A line that tells of a failure, rather than of what can never be carried, starts with "!".
     * Saving first sends USAGE: a uint64_t, the memory that they will take at least once loaded.
     * Loading may answer USAGE instead, to be asked again, or CHECKPOINT, to be asked after one.
     */
    MESSAGE_SAVE_VARIABLES,
    MESSAGE_LOAD_VARIABLES,

    /*
     * From hutch-archive, after init's SAVE, RESTORE or DOWNLOAD_FOLDER with JSON. An archive
     * leaves it as ACCEPTED, DATA... END, and reaches it as DATA... END on its standard input.
     * The cells' history follows SAVE as DATA... END, and comes back as DATA... before MANIFEST.
     */
    MESSAGE_MANIFEST,  /* the files are restored: the archive's hutch.json */
    MESSAGE_VARIABLES, /* a context's uint32_t index -> VARIABLES, with a socket or with none */
    MESSAGE_NOTES,     /* JSON "notes" (init/notes.h). Ends a restore. In a save -> all NOTES */

    /* For egress. The first two are packets, and the others frames on a sandbox's link. */
    MESSAGE_SOCKETS,  /* init to hutchd, before READY: the sockets of sandbox/confine/network.h */
    MESSAGE_ATTACH,   /* hutchd to egress: a new link, then those sockets */
    MESSAGE_POLICY,   /* the JSON of sandbox/egress/policy.h -> ACCEPTED */
    MESSAGE_DECISION, /* from egress: a struct decision, up to the end of its text */
    MESSAGE_NAME,     /* from an egress that is retired, to its successor: a name that is in use */

    MESSAGE_INCIDENT, /* a packet from init, after READY: a struct incident_report */
    MESSAGE_DEMAND,   /* a packet to init: one byte of enum memory_demand */
    MESSAGE_BALLAST,  /* a packet to init: one byte of enum ballast_extent */

    /* May be hutchd's last frame on a stream: the caller has gone. For kernels see kernel_kind.h */
    MESSAGE_CANCEL,
    /*
     * A stream's first frame. JSON: an "action", an "id" and a "number".
     *   list       A context's id or null, and a limit -> ACCEPTED with the uint64_t count of the
     *              dropped, DATA... END of JSON
     *   follow     The lines to leave out -> as for EXECUTE. With "onlooker", they do not count as
     *              delivered
     *   describe   The seconds to wait -> ACCEPTED, DATA... END of JSON, as for interrupt
     */
    MESSAGE_HISTORY,
    MESSAGE_PROGRESS, /* of a tool that MCP offers: a line of text */
    MESSAGE_SYNC,     /* a stream's first frame -> ACCEPTED, once the sandbox's disk is durable */
    /* A stream's first frame, a struct port_request. Then DATA... END, both ways at once */
    MESSAGE_PORT,

    /* A packet from the keeper to init: a disk's uint64_t id, with a mount of it. */
    MESSAGE_VOLUME_MOUNT,
    /* The first frame of a stream to a volume's utility sandbox, which also takes DOWNLOAD. JSON:
       an "action", a "path", and any of "uid", "gid", "mode", "depth" and "force" -> ACCEPTED,
       DATA... END of JSON */
    MESSAGE_VOLUME_CALL,
    MESSAGE_VOLUME_UPLOAD, /* the same, but with no action, and DATA... END of the file follow */

    /* To a kernel between cells. JSON: a "type", which is "complete", "inspect", "is_complete" or
       "kernel_info", and the "content" of Jupyter's request -> INQUIRY with that of the reply */
    MESSAGE_INQUIRY,
    /* A stream's first frame, a context's language -> ACCEPTED. Then each DATA... END is one of
       Jupyter's messages as JSON, both ways at once. Init adds PROGRESS, "busy" or "idle". With a
       NUL after the language it sends only that, and keeps the messages for the next client */
    MESSAGE_JUPYTER,
    /* To a kernel, for the next cell: JSON "silent", "store_history" and any "user_expressions" */
    MESSAGE_CELL_NOTEBOOK,
    MESSAGE_TRAFFIC, /* from egress: struct traffic, of what it has relayed since the last */
    /* As DOWNLOAD, but it refuses the files of /proc, which show the environments of processes */
    MESSAGE_DOWNLOAD_OUTSIDE_PROC,
};

#define MEMORY_SHORTAGE_CAUSE                                                                      \
    "the server ran short of memory and this sandbox was its largest user, with any files in "     \
    "memory"

/* What a sandbox must give up, as the server is short of memory. */
enum memory_demand {
    DEMAND_LARGEST_PROCESS,
    DEMAND_ALL_WORK,  /* every process of the user's but the kernels that are between cells */
    DEMAND_NO_COPIES, /* the pages that kernels copy ahead of their cells, until DEMAND_LIFTED */
    DEMAND_LIFTED,
};

/* Where init takes up the free room. */
enum ballast_extent {
    BALLAST_NOWHERE,
    BALLAST_EVERYWHERE,
    BALLAST_ON_VOLUMES,
};

enum incident {
    INCIDENT_RESTORED,  /* a standby took a dead kernel's place */
    INCIDENT_RESTARTED, /* there was none to do so */
    INCIDENT_MEMORY_LIMIT,
    INCIDENT_TIME_LIMIT,
    INCIDENT_OUTPUT_LIMIT,
    INCIDENT_DISK_LIMIT,
    INCIDENT_SERVER_MEMORY,
    INCIDENT_SERVER_DISK,
    INCIDENT_CONTEXT_FORKED,
    INCIDENT_PROCESS_LIMIT, /* Linux tells init only of its own forks that it refuses */
    INCIDENT_COUNT,
    INCIDENT_FIRST_LIMIT = INCIDENT_MEMORY_LIMIT,
    INCIDENT_FIRST_UNTALLIED = INCIDENT_CONTEXT_FORKED,
};

enum death_cause {
    DEATH_OF_ITS_OWN,
    DEATH_OF_MEMORY,
    DEATH_OF_TIME_LIMIT,
    DEATH_OF_INTERRUPT, /* which it ignored */
    DEATH_OF_PROTOCOL,
    DEATH_OF_SILENCE,
};

#define INCIDENT_NAME_BYTES 36

/* Facts, which hutchd puts into words. What does not apply is zero or empty. */
struct incident_report {
    uint32_t incident;
    uint32_t cell; /* the execution count of the one that was running */
    char context[INCIDENT_NAME_BYTES], language[INCIDENT_NAME_BYTES];
    char execution[INCIDENT_NAME_BYTES];
    char original[INCIDENT_NAME_BYTES]; /* the context that was forked */
    uint64_t time_limit_ms;
    /* Of a kernel's death. */
    uint32_t cause;
    int32_t wait_status;
    uint32_t restored_cell, last_cell;
};

enum decision_kind {
    DECISION_RESOLVED,
    DECISION_CONNECTED,
    DECISION_BLOCKED,
    DECISION_FAILED, /* although it was allowed */
    DECISION_COUNT,
};

#define DECISION_HOST_BYTES 256
#define DECISION_MAX_BYTES 768

struct decision {
    uint32_t unlogged_count; /* of those since the last, which came too fast */
    uint16_t verdict;
    uint16_t port; /* 0 for a lookup */
    char host[DECISION_HOST_BYTES];
    char text[DECISION_MAX_BYTES];
};

/* Where in the sandbox init tries to connect, in this order. */
enum port_address {
    PORT_AT_LOCALHOST = 1,
    PORT_AT_LOCALHOST_V6 = 2,
    PORT_AT_ANY_ADDRESS = 4, /* finds no server that listens only on localhost */
};

struct port_request {
    uint16_t port;
    uint16_t addresses; /* a set of enum port_address */
};

enum folder_format {
    FOLDER_AS_TAR = 't',
    FOLDER_AS_TAR_GZ = 'z',
};

enum checkpoint_purpose {
    CHECKPOINT_TO_RECOVER,
    CHECKPOINT_IN_A_RUN,   /* the same, between cells that leave no idle time */
    CHECKPOINT_IF_CHANGED, /* the same, or ACCEPTED if no background work has run since the last */
    CHECKPOINT_TO_BRANCH,
    CHECKPOINT_TO_SAVE, /* a kernel must run no Python until the HOLD that follows is over */
};

struct checkpoint_request {
    uint64_t purpose;
    uint64_t spare_bytes; /* that the kernel may then use to make its next cell quicker */
};

enum resume_kind {
    RESUME_RECOVERY, /* the original is dead */
    RESUME_QUIETLY,  /* it died outside a cell, so its background tasks are cancelled */
    RESUME_BRANCH,   /* the original lives on, with its locks and children */
};

struct cell_usage {
    uint64_t cpu_us; /* of the kernel and the children that it waited for */
    uint64_t peak_resident_bytes;
    uint64_t leaves_background_work; /* 0 or 1; this wide so that there is no padding */
};

struct variables_request {
    double seconds;
    int64_t spare_bytes; /* that it may allocate; negative if loading has passed the limit */
    uint64_t room_bytes; /* --memory-mb, less what the contexts saved so far will take */
    uint64_t ran_on;     /* 0 or 1: the files are newer than the variables that are loaded */
};

struct sandbox_usage {
    uint64_t disk_used_bytes, disk_total_bytes;
    uint64_t memory_bytes; /* what counts against --memory-mb */
    /* 0 where the sandbox has a cgroup. It falls if a process ends that nobody waits for. */
    uint64_t cpu_us;
    uint64_t detached_cells; /* that have not ended */
};

/* The socket to its parent, in the template and in init. */
#define CONTROL_FD 3
#define STANDBY_NAME "hutch-standby" /* of the process, also while it is being made */

#define ACCOUNT_NAME_BYTES 33 /* with the NUL */
#define DATA_FRAME_MAX_BYTES (128 * KIB)
#define CELL_REQUEST_MAX_BYTES (16 * MIB)
#define RPC_REQUEST_MAX_BYTES (8 * MIB)
#define EVENT_MAX_BYTES (32 * MIB)
#define INQUIRY_CODE_MAX_BYTES MIB
#define INQUIRY_ANSWER_MAX_BYTES MIB
#define STREAMS_PER_SANDBOX_MAX 256
#define ARCHIVER_DATA_FD 0 /* the socket on which hutch-archive writes or reads a snapshot */
/* hutch-archive has these when it saves a disk's files: see enum disk_fd. */
#define ARCHIVER_CHANGES_FD 5
#define ARCHIVER_IMAGE_FD 6
#define MANIFEST_MAX_BYTES (8 * MIB)
#define IDEMPOTENCY_KEY_MAX_BYTES 255
#define EXECUTION_ID_LENGTH 16
/* A report is JSON: "notCarried", an array of sentences, and "isPartial" if one tells of a failure.
 * "holdsVolume" says that freezing the sandbox would keep others from a volume. */
#define REPORT_MAX_BYTES (16 * KIB)

/* Reads EXECUTION_ID_LENGTH bytes, which need no NUL after them. */
static inline bool is_execution_id(const char *text)
{
    for (size_t i = 0; i < EXECUTION_ID_LENGTH; i++)
        if (!text[i] || !strchr("0123456789abcdef", text[i]))
            return false;
    return true;
}
