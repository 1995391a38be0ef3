/*
 * The host's side of one sandbox: its init process, its cgroup and its uid. It has no tenant yet.
 *
 * Init may be compromised. On its control socket it gets to say two things before any user code
 * runs: here are the sockets for egress, and I am ready. After that it can only name incidents,
 * which are read at a bounded rate. Ending it needs none of its help.
 */
#pragma once

#include "common/packet.h"
#include "common/protocol.h"
#include "server/host/disks.h"
#include "server/sandboxes/holdings.h"
#include "server/sandboxes/template.h"
#include "server/store/archive_transfer.h"

#define INCIDENTS_PER_SECOND_MAX 100

/* What all instances draw on. */
struct instance_supply {
    struct ev_loop *loop;
    const struct host *host;
    uint64_t first_serial, last_serial; /* earlier servers' are below the first */
    bool is_on_trial;    /* beside a server that is to be replaced, so it may use only a few uids */
    struct disks *disks; /* NULL in the reduced mode */
    uint32_t last_slot;
    size_t count; /* those that are still exiting included */
    bool slot_is_taken[IDENTITY_RANGE_MAX + 1];
};

/* Its part in the present shortage of the host's disk. */
struct disk_standing {
    uint64_t base_bytes; /* from which its growth is measured; 0 until it is surveyed */
    bool is_stopped;
    uint64_t overrun_bytes; /* since then */
};

struct instance;

struct instance_ops {
    void (*on_ready)(void *owner, struct instance *instance);
    /* It failed to start, died or misbehaved. The owner must release it. */
    void (*on_lost)(void *owner, struct instance *instance, const struct error *err);
    void (*on_incident)(void *owner, const struct incident_report *report); /* optional */
};

struct instance {
    struct instance_supply *supply;
    const struct instance_ops *ops; /* NULL once released */
    void *owner;
    uint64_t serial;
    uint32_t slot; /* of ids: see identity.h */
    struct sandbox_limits limits;
    char origin[SECRET_HASH_BYTES];   /* as in struct template_view */
    const struct template_view *view; /* NULL if an earlier server started it */
    int live_record_fd;               /* -1 without a supervisor */
    struct disk disk;
    bool keeps_disk; /* or else it is removed when the instance has gone */
    struct disk_standing disk_standing;
    ev_io ballast_room; /* active while init has yet to be told of holds_ballast */
    struct disk_stamp unsynced_stamp;
    bool holds_ballast;
    bool fills_volumes;        /* as their key is over its quota. Init hears of it with the above */
    bool withholds_after_sync; /* see instance_stream.h */
    bool ready;
    bool awaits_pid;
    bool is_frozen, is_braked, forbids_copies;
    bool was_braked;  /* since it started, or since its last save began */
    bool has_freezer; /* a group into which init can move the user's processes */
    bool has_given_freezer;
    bool is_successors;          /* and no longer this server's to end */
    int hold_fd;                 /* the stream of a save that holds it at its instant, or -1 */
    int sockets[PACKET_MAX_FDS]; /* for egress; they belong to its network namespace */
    size_t socket_count, expected_socket_count;
    LIST_HEAD(, instance_stream) streams;   /* see instance_stream.h */
    size_t stream_count, port_stream_count; /* all, and those of them that are for ports */
    uint64_t closed_stream_count;
    struct channel *spare_channel; /* of a finished stream, for the next one; may be NULL */
    struct spawn_request spawn;
    ev_io control;
    ev_timer incident_second; /* at whose end they are counted afresh */
    unsigned incident_count;
    pid_t pid;
    ev_io process; /* on a pidfd; active until init has exited */
    ev_timer start_deadline;
    ev_timer removal; /* active while its cgroup cannot be removed */
    unsigned removal_attempts;
    TAILQ_ENTRY(instance) link; /* for the owner's use */
};

/*
 * With no disk named it gets a blank one, over the template's image. One that existed is kept.
 * -EAGAIN while every uid is still held.
 */
int instance_new(struct instance_supply *supply, struct template_process *tpl,
                 const struct template_settings *settings, const struct disk_request *disk,
                 const struct instance_ops *ops, void *owner, struct instance **out,
                 struct error *err);
/*
 * One that an earlier server started, with that server's restraints lifted. It takes the holding's
 * descriptors, and keeps its disk.
 */
int instance_adopt(struct instance_supply *supply, struct holding *holding, bool is_frozen,
                   struct instance **out, struct error *err);
/* Removes the cgroup of one that an earlier server left starting or dead. */
void instance_remove_remains(struct instance_supply *supply, uint64_t serial);
/* Leaves it to a successor. Its open streams go on, and releasing it no longer kills it. */
void instance_let_go(struct instance *instance);
void instance_set_owner(struct instance *instance, const struct instance_ops *ops, void *owner);
/* Kills it. Its cgroup, uid and memory are freed when its last process has gone. */
void instance_release(struct instance *instance);

/* -ENOSYS where there is no freezer. */
int instance_set_frozen(struct instance *instance, bool frozen, struct error *err);
/* A second reason to be frozen, for a shortage of memory. Without a freezer it is only noted. */
void instance_set_braked(struct instance *instance, bool braked);
/* Init may ignore it, so the caller must see for itself whether memory comes free. */
void instance_demand_memory(const struct instance *instance, enum memory_demand demand);
/* Tells init only of a change. If that cannot be sent, the next call tries again. */
void instance_forbid_copies(struct instance *instance, bool forbids);
/* Whether init takes up the free room on its disk. If its socket is full, it is told later. */
void instance_set_ballast(struct instance *instance, bool is_held);

/*
 * Gives init the freezer and the spare processes that a save needs, and opens the sockets for it.
 * If the save holds the sandbox at its instant, their stream also stays open until it is ended.
 */
int instance_begin_save(struct instance *instance, bool holds, struct archive_sockets *out,
                        struct error *err);
/* Accepts NULL. */
void instance_end_save(struct instance *instance);

/* Returns our end of a new stream to init. */
int instance_connect(const struct instance *instance, struct error *err);
int instance_connect_for_archive(const struct instance *instance, struct archive_sockets *out,
                                 struct error *err);
