#include "sandbox/init/files/upload_queue.h"

#include "sandbox/init/core/disk_sync.h"
#include "sandbox/init/core/helper.h"
#include "sandbox/init/files/large_files.h"

#include <fcntl.h>

/* Each upload holds two descriptors, and two more during its round. */
#define ROUND_UPLOADS_MAX 96
#define ENDED_UPLOADS_MAX (2 * ROUND_UPLOADS_MAX)
/* What may be written during one round. With more, Linux would make init wait for the disk. */
#define UNSYNCED_MAX_BYTES (32 * MIB)
/* Each fsync flushes the device. From this many, one syncfs is better, though it has more to do. */
#define SYNCFS_MIN_UPLOADS 8

enum upload_state {
    UPLOAD_ARRIVING,
    UPLOAD_WHOLE,
    UPLOAD_OVER, /* in place, or given up */
};

enum step {
    STEP_FILES,
    STEP_FOLDERS,
};

struct queued_upload {
    struct upload upload;
    struct upload_queue *queue;
    void *owner; /* NULL once it is disowned */
    enum upload_state state;
    uint64_t unsynced_bytes;
    struct error failure; /* its code is 0 if there is none */
    TAILQ_ENTRY(queued_upload) link;
};

struct member {
    struct queued_upload *entry;
    bool settles;  /* it had ended when the round began */
    int file_fd;   /* to sync, or -1; it is the upload's own */
    int folder_fd; /* to sync once the file is in it, or -1 */
    int old_fd;    /* a large file that it replaces, or -1 */
    dev_t folder_device;
    ino_t folder_inode;
    bool is_on_own_disk; /* and whole */
};

struct upload_queue {
    const struct upload_queue_ops *ops;
    void *listener;
    TAILQ_HEAD(, queued_upload) entries;
    size_t ended_count;
    uint64_t unsynced_bytes;
    int disk_fd; /* older than every upload, or -1 */
    dev_t root_device;

    struct helper helper;
    bool syncs_disk; /* in this round, in place of each file and folder that is on it */
    struct member members[ROUND_UPLOADS_MAX];
    size_t member_count; /* 0 between rounds */
    struct {
        int codes[ROUND_UPLOADS_MAX], disk_code; /* each an errno, or 0 */
    } outcome;
};

/* What is left for an fsync of its own, or -1. */
static int fd_to_sync(const struct upload_queue *queue, size_t index, enum step step)
{
    const struct member *member = &queue->members[index];
    if (queue->syncs_disk && member->is_on_own_disk)
        return -1;
    return step == STEP_FILES ? member->file_fd : member->folder_fd;
}

/* Writing them all out first lets the first commit of the journal serve the rest. */
static void sync_files(struct upload_queue *queue)
{
    /* Unlike sync_file_range, this reaches through an overlay. */
    for (size_t i = 1; i < queue->member_count; i++)
        if (fd_to_sync(queue, i, STEP_FILES) >= 0)
            posix_fadvise(queue->members[i].file_fd, 0, 0, POSIX_FADV_DONTNEED);
    for (size_t i = 0; i < queue->member_count; i++) {
        int fd = fd_to_sync(queue, i, STEP_FILES);
        queue->outcome.codes[i] = fd >= 0 && fsync(fd) < 0 ? errno : 0;
    }
}

static bool share_folder(const struct member *a, const struct member *b)
{
    return a->folder_fd >= 0 && b->folder_fd >= 0 && a->folder_device == b->folder_device &&
           a->folder_inode == b->folder_inode;
}

/* A journal is written in order, so this also covers the folders that were made on the way. */
static void sync_folders(struct upload_queue *queue)
{
    for (size_t i = 0; i < queue->member_count; i++) {
        size_t first = 0;
        while (first < i && !share_folder(&queue->members[first], &queue->members[i]))
            first++;
        int fd = fd_to_sync(queue, i, STEP_FOLDERS), *codes = queue->outcome.codes;
        if (first < i)
            codes[i] = codes[first];
        else /* some network file systems have nothing to sync, and say EINVAL */
            codes[i] = fd >= 0 && fsync(fd) < 0 && errno != EINVAL ? errno : 0;
    }
}

static void work(void *owner, unsigned step)
{
    struct upload_queue *queue = owner;
    queue->outcome.disk_code = queue->syncs_disk && syncfs(queue->disk_fd) < 0 ? errno : 0;
    (step == STEP_FILES ? sync_files : sync_folders)(queue);
}

static void set_state(struct queued_upload *entry, enum upload_state state)
{
    entry->queue->ended_count += entry->state == UPLOAD_ARRIVING;
    entry->state = state;
}

static struct member make_member(struct queued_upload *entry)
{
    const struct upload *upload = &entry->upload;
    struct member member = {
        .entry = entry,
        .settles = entry->state != UPLOAD_ARRIVING,
        .file_fd = upload->is_on_disk && entry->state != UPLOAD_OVER ? upload->fd : -1,
        .folder_fd = -1,
        .old_fd = entry->state == UPLOAD_WHOLE ? upload_hold_target(upload) : -1
    };
    if (entry->state != UPLOAD_WHOLE || !upload->is_on_disk)
        return member;
    /* In a folder that may not be read the file stands in, since a rename changes it too. */
    struct stat folder;
    if ((member.folder_fd = upload_open_folder(upload)) < 0)
        member.folder_fd = fcntl(upload->fd, F_DUPFD_CLOEXEC, 0);
    if (member.folder_fd < 0 || fstat(member.folder_fd, &folder) < 0) {
        error_format_errno(&entry->failure, "write %s", upload->path);
        return member;
    }
    member.folder_device = folder.st_dev;
    member.folder_inode = folder.st_ino;
    member.is_on_own_disk =
        entry->queue->disk_fd >= 0 && folder.st_dev == entry->queue->root_device;
    return member;
}

static void start_helper(struct upload_queue *queue)
{
    int fds[3 * ROUND_UPLOADS_MAX + 1];
    size_t count = 0, own_disk_count = 0;
    for (size_t i = 0; i < queue->member_count; i++) {
        const struct member *member = &queue->members[i];
        const struct queued_upload *entry = member->entry;
        own_disk_count += member->is_on_own_disk;
        if (member->file_fd >= 0 ||
            (entry->state == UPLOAD_OVER && entry->upload.size >= LARGE_FILE_BYTES))
            fds[count++] = entry->upload.fd;
        if (member->folder_fd >= 0)
            fds[count++] = member->folder_fd;
        if (member->old_fd >= 0)
            fds[count++] = member->old_fd;
    }
    queue->syncs_disk = own_disk_count >= SYNCFS_MIN_UPLOADS;
    if (queue->syncs_disk)
        fds[count++] = queue->disk_fd;
    helper_start(&queue->helper, fds, count);
    helper_run_step(&queue->helper, false);
}

static void start_round_if_due(struct upload_queue *queue)
{
    bool is_behind = queue->unsynced_bytes >= UNSYNCED_MAX_BYTES;
    if (queue->member_count > 0 || (queue->ended_count == 0 && !is_behind))
        return;
    struct queued_upload *entry;
    TAILQ_FOREACH (entry, &queue->entries, link) {
        if (queue->member_count == ROUND_UPLOADS_MAX)
            break;
        if (entry->state == UPLOAD_ARRIVING && !(is_behind && entry->unsynced_bytes > 0))
            continue;
        queue->unsynced_bytes -= entry->unsynced_bytes;
        entry->unsynced_bytes = 0;
        queue->members[queue->member_count++] = make_member(entry);
    }
    start_helper(queue);
}

static void note_outcome(struct queued_upload *entry, int code, bool is_lost)
{
    if (entry->failure.code)
        return;
    if (is_lost)
        error_format(&entry->failure, EIO,
                     "write %.500s: the process that was syncing it was killed inside the sandbox",
                     entry->upload.path);
    else if (code)
        error_format(&entry->failure, code, "write %.500s to the disk: %s", entry->upload.path,
                     strerror(code));
}

static void conclude(struct queued_upload *entry, bool is_wanted)
{
    if (entry->state == UPLOAD_WHOLE && is_wanted && !entry->failure.code)
        upload_put_in_place(&entry->upload, &entry->failure);
    set_state(entry, UPLOAD_OVER);
}

static void place_files(struct upload_queue *queue)
{
    for (size_t i = 0; i < queue->member_count; i++) {
        struct member *member = &queue->members[i];
        if (!member->settles)
            continue;
        conclude(member->entry, true);
        upload_done(&member->entry->upload);
        close_fd(&member->old_fd);
    }
}

static struct error *explain_lack_of_room(const struct upload_queue *queue,
                                          const struct upload *upload, struct error *err)
{
    const struct init *init = queue->helper.init;
    const struct sandbox_limits *limits = &init->spec->limits;
    if (err->code != ENOSPC)
        return err;
    if (init->ballast.is_held)
        return error_suffix(err, BALLAST_NOTE);
    if (!upload->is_in_volume)
        return error_suffix(err, "A sandbox holds %u MB (--disk-mb) in %u files (--max-inodes)",
                            limits->disk_mb, limits->max_inodes);
    if (init->fills_volumes)
        return error_suffix(err, "The API key is over its share of the store (--key-store-mb)");
    return error_suffix(err, "The volume is full (--volume-mb)");
}

static void end_round(struct upload_queue *queue)
{
    helper_done(&queue->helper);
    for (size_t i = 0; i < queue->member_count; i++) {
        struct queued_upload *entry = queue->members[i].entry;
        if (!queue->members[i].settles)
            continue;
        close_fd(&queue->members[i].folder_fd);
        TAILQ_REMOVE(&queue->entries, entry, link);
        queue->ended_count--;
        if (entry->owner)
            queue->ops->on_settled(
                entry->owner, &entry->upload,
                entry->failure.code ? explain_lack_of_room(queue, &entry->upload, &entry->failure)
                                    : NULL);
        free(entry);
    }
    queue->member_count = 0;
    start_round_if_due(queue);
    queue->ops->on_round_over(queue->listener);
}

static void on_step_done(void *owner, bool is_lost)
{
    struct upload_queue *queue = owner;
    bool is_last = queue->helper.step > STEP_FOLDERS;
    for (size_t i = 0; i < queue->member_count; i++) {
        const struct member *member = &queue->members[i];
        if ((is_last ? member->folder_fd : member->file_fd) >= 0)
            note_outcome(member->entry, queue->outcome.codes[i], is_lost);
    }
    /* It does not say whose write failed, and will not say so again. */
    struct queued_upload *entry;
    TAILQ_FOREACH (entry, &queue->entries, link)
        if (queue->syncs_disk)
            note_outcome(entry, queue->outcome.disk_code, is_lost);
    if (is_last) {
        end_round(queue);
        return;
    }
    place_files(queue);
    helper_run_step(&queue->helper, true);
}

struct upload_queue *upload_queue_new(struct init *init, const struct upload_queue_ops *ops,
                                      void *listener)
{
    static const struct helper_ops helper_ops = { work, on_step_done };
    struct upload_queue *queue = malloc(sizeof *queue);
    if (!queue)
        return NULL;
    struct stat root = { 0 };
    bool has_disk = init->spec->limits.has_disk && stat("/", &root) == 0;
    *queue = (struct upload_queue){
        .ops = ops,
        .disk_fd = has_disk ? disk_sync_open() : -1,
        .root_device = root.st_dev,
        .listener = listener,
        .entries = TAILQ_HEAD_INITIALIZER(queue->entries),
        .helper = { .init = init,
                    .ops = &helper_ops,
                    .owner = queue,
                    .outcome = &queue->outcome,
                    .outcome_bytes = sizeof queue->outcome },
    };
    return queue;
}

bool upload_queue_is_full(const struct upload_queue *queue)
{
    return queue->ended_count >= ENDED_UPLOADS_MAX || queue->unsynced_bytes >= UNSYNCED_MAX_BYTES;
}

int upload_queue_begin(struct upload_queue *queue, void *owner, const struct account *account,
                       const struct frame *head, struct queued_upload **out, struct error *err)
{
    AUTO_FREE struct queued_upload *entry = calloc(1, sizeof *entry);
    if (!entry)
        return error_errno(err, "start an upload");
    if (upload_init(&entry->upload, account, head, err) < 0) {
        upload_done(&entry->upload);
        return error_result(explain_lack_of_room(queue, &entry->upload, err));
    }
    entry->queue = queue;
    entry->owner = owner;
    TAILQ_INSERT_TAIL(&queue->entries, entry, link);
    *out = take_pointer(&entry);
    return 0;
}

bool upload_queue_write(struct queued_upload *upload, const void *data, size_t size)
{
    if (upload->failure.code || upload_write(&upload->upload, data, size, &upload->failure) < 0) {
        set_state(upload, UPLOAD_OVER);
    } else if (upload->upload.is_on_disk) {
        upload->unsynced_bytes += size;
        upload->queue->unsynced_bytes += size;
    }
    start_round_if_due(upload->queue);
    return upload->state != UPLOAD_OVER;
}

bool upload_queue_end(struct queued_upload *upload)
{
    bool is_whole =
        !upload->failure.code && upload_complete(&upload->upload, &upload->failure) == 0;
    set_state(upload, is_whole ? UPLOAD_WHOLE : UPLOAD_OVER);
    start_round_if_due(upload->queue);
    return is_whole;
}

void upload_queue_disown(struct upload_queue *queue, const void *owner, bool keeps_whole_files)
{
    struct queued_upload *entry;
    TAILQ_FOREACH (entry, &queue->entries, link) {
        if (entry->owner != owner)
            continue;
        entry->owner = NULL;
        conclude(entry, keeps_whole_files);
        upload_remove_draft(&entry->upload);
    }
    start_round_if_due(queue);
}

void upload_queue_name_unfinished(const struct upload_queue *queue,
                                  void (*name)(void *owner, const char *path), void *owner)
{
    const struct queued_upload *entry;
    TAILQ_FOREACH (entry, &queue->entries, link)
        if (entry->state != UPLOAD_OVER)
            name(owner, entry->upload.path);
}
