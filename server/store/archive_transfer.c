#include "server/store/archive_transfer.h"

#include "common/envs.h"
#include "common/frame.h"
#include "common/io.h"
#include "common/json.h"
#include "common/protocol.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/statvfs.h>

#define TIMEOUT_SECONDS 300.0
#define ENVS_TEXT_MAX_BYTES (6 * ENVS_MAX_BYTES) /* with every byte escaped */
#define BLOCK_BYTES (512 * KIB)
#define WRITE_BACK_BYTES (8 * MIB)

struct archive_transfer {
    struct archive_transfer_request request; /* its on_done is NULL once cancelled */
    ev_timer deadline;
    bool timed_out;
    _Atomic bool is_cut;
    bool is_queued;
    TAILQ_ENTRY(archive_transfer) link;

    struct job job;
    struct archive_sockets sockets;
    struct buffer settings, frame_storage;
    json_t *not_carried, *envs;
    struct error failure; /* meaningful while not_carried is NULL */
};

struct archive_sockets archive_sockets_take(struct archive_sockets *sockets)
{
    return (struct archive_sockets){ take_fd(&sockets->stream), take_fd(&sockets->data) };
}

void archive_sockets_done(struct archive_sockets *sockets)
{
    close_fd(&sockets->stream);
    close_fd(&sockets->data);
}

static int broke_protocol(struct error *err)
{
    return error_set(err, EPROTO, "its init process broke the protocol while moving an archive");
}

static int stream_failed(int result, struct error *err)
{
    return result == -EMSGSIZE ? broke_protocol(err)
                               : error_set(err, EIO, "talk to the sandbox: %s", strerror(-result));
}

static int disk_failed(struct error *err)
{
    if (errno == ENOSPC || errno == EDQUOT)
        return error_set(err, ENOSPC, "the disk of the server's state directory is full");
    return error_set(err, EIO, "write an archive: %s", strerror(errno));
}

static int send_settings(struct archive_transfer *transfer, uint32_t type, struct error *err)
{
    int result = frame_write(transfer->sockets.stream, type, buffer_data(&transfer->settings),
                             buffer_size(&transfer->settings));
    return result < 0 ? stream_failed(result, err) : 0;
}

/*
 * Waits until the data socket is ready. Once init has answered or gone, that socket is shut, so
 * that whoever holds its other end can neither add to the archive nor keep the thread waiting.
 */
static int await_data(const struct archive_transfer *transfer, short events, struct error *err)
{
    struct pollfd fds[] = { { .fd = transfer->sockets.stream, .events = POLLIN },
                            { .fd = transfer->sockets.data, .events = events } };
    if (TEMP_FAILURE_RETRY(poll(fds, ARRAY_SIZE(fds), -1)) < 0 ||
        (fds[0].revents && shutdown(transfer->sockets.data, SHUT_RDWR) < 0))
        return stream_failed(-errno, err);
    return 0;
}

static int read_frame(struct archive_transfer *transfer, struct frame *out, struct error *err)
{
    int result =
        frame_read(transfer->sockets.stream, DATA_FRAME_MAX_BYTES, &transfer->frame_storage, out);
    if (result < 0)
        return stream_failed(result, err);
    return out->type == MESSAGE_FAILED ? error_from_wire(err, out->payload, out->size) : 0;
}

static int read_report(const struct frame *frame, uint32_t expected_type, json_t **out,
                       struct archive *saved, struct error *err)
{
    AUTO_JSON json_t *report = NULL;
    if (frame->type != expected_type || frame->size > REPORT_MAX_BYTES)
        return broke_protocol(err);
    if (json_parse_object(frame->payload, frame->size, &report, err) < 0)
        return err->code == ENOMEM ? error_result(err) : broke_protocol(err);
    json_t *sentences = json_object_get(report, "notCarried"), *sentence;
    size_t index;
    json_array_foreach (sentences, index, sentence)
        if (!json_is_string(sentence))
            return broke_protocol(err);
    if (!json_is_array(sentences))
        return broke_protocol(err);
    *out = json_incref(sentences);
    if (saved) {
        saved->is_partial = json_is_true(json_object_get(report, "isPartial"));
        saved->holds_volume = json_is_true(json_object_get(report, "holdsVolume"));
    }
    return 0;
}

static int check_room(const struct store *store, int file_fd)
{
    struct statvfs disk;
    if (fstatvfs(file_fd, &disk) < 0)
        return -1;
    errno = ENOSPC;
    return disk.f_bavail * disk.f_frsize < store->kept_free_bytes ? -1 : 0;
}

/*
 * Returns the size of the next block, or 0 at the end. All but the last are whole, since the page
 * cache takes aligned writes in larger units.
 */
static ssize_t receive_block(const struct archive_transfer *transfer, char *block,
                             struct error *err)
{
    size_t size = 0;
    while (size < BLOCK_BYTES) {
        if (await_data(transfer, POLLIN, err) < 0)
            return error_result(err);
        ssize_t count = read(transfer->sockets.data, block + size, BLOCK_BYTES - size);
        if (count == 0)
            break;
        if (count < 0 && errno == EAGAIN)
            continue;
        if (count < 0)
            return stream_failed(-errno, err);
        if (archive_grow(transfer->request.archive, (uint64_t)count, err) < 0)
            return error_result(err);
        size += (size_t)count;
    }
    return (ssize_t)size;
}

static int receive_data(struct archive_transfer *transfer, int file_fd, struct error *err)
{
    struct archive *archive = transfer->request.archive;
    AUTO_FREE char *block = malloc(BLOCK_BYTES);
    AUTO_CHECKSUM struct checksum *checksum = checksum_new("");
    if (!block || !checksum)
        return error_set(err, ENOMEM, "no memory to write an archive");
    ssize_t size;
    for (uint64_t flushed = 0; (size = receive_block(transfer, block, err)) > 0;) {
        if (check_room(archive->store, file_fd) < 0 || write_all(file_fd, block, (size_t)size) < 0)
            return disk_failed(err);
        checksum_add(checksum, block, (size_t)size);
        /* The disk then works while the rest arrives. The closing fsync reports any failure. */
        if (archive->is_lasting && archive->bytes - flushed >= WRITE_BACK_BYTES) {
            sync_file_range(file_fd, (off_t)flushed, WRITE_BACK_BYTES, SYNC_FILE_RANGE_WRITE);
            flushed += WRITE_BACK_BYTES;
        }
    }
    checksum_finish(checksum, archive->checksum);
    return (int)size;
}

static int save(struct archive_transfer *transfer, struct error *err)
{
    const struct archive *archive = transfer->request.archive;
    int data_fd = archive->store->data_fd;
    AUTO_CLOSE int fd =
        openat(data_fd, archive->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return disk_failed(err);

    struct frame frame = { 0 };
    AUTO_JSON json_t *not_carried = NULL;
    if (send_settings(transfer, MESSAGE_SAVE, err) < 0 || receive_data(transfer, fd, err) < 0 ||
        read_frame(transfer, &frame, err) < 0 ||
        read_report(&frame, MESSAGE_END, &not_carried, transfer->request.archive, err) < 0)
        return error_result(err);
    if (archive->is_lasting && (fsync(fd) < 0 || fsync(data_fd) < 0))
        return disk_failed(err);
    transfer->not_carried = take_pointer(&not_carried);
    return 0;
}

static int damaged(const struct archive *archive, const char *how, struct error *err)
{
    return error_set(err, EBADMSG, "its archive, data/%s in the state directory, is damaged: %s",
                     archive->name, how);
}

/* If the sandbox stops reading, its init says why. */
static int send_block(const struct archive_transfer *transfer, const char *block, size_t size,
                      struct error *err)
{
    for (size_t sent = 0; sent < size;) {
        ssize_t count = send(transfer->sockets.data, block + sent, size - sent, MSG_NOSIGNAL);
        if (count >= 0)
            sent += (size_t)count;
        else if (errno == EPIPE || errno == ECONNRESET)
            return 0;
        else if (errno != EAGAIN)
            return stream_failed(-errno, err);
        else if (await_data(transfer, POLLOUT, err) < 0)
            return error_result(err);
    }
    return 0;
}

/*
 * Reads to the end even if the sandbox does not, as damage can pass for any other fault. What it
 * sends is a copy: sendfile would lend the file's own pages, which the sandbox's code could keep.
 */
static int verify(const struct archive_transfer *transfer, int fd, bool sends, struct error *err)
{
    const struct archive *archive = transfer->request.archive;
    AUTO_FREE char *block = malloc(BLOCK_BYTES);
    AUTO_CHECKSUM struct checksum *checksum = checksum_new(archive->checksum);
    if (!block || !checksum)
        return error_set(err, ENOMEM, "no memory to read an archive");
    for (uint64_t offset = 0; offset < archive->bytes;) {
        if (transfer->is_cut)
            return stream_failed(-EPIPE, err);
        ssize_t size = pread(fd, block, MIN(BLOCK_BYTES, archive->bytes - offset), (off_t)offset);
        if (size < 0 && errno == ENOMEM)
            return error_set(err, ENOMEM, "no memory to read an archive");
        if (size <= 0)
            return damaged(archive, size < 0 ? strerror(errno) : "it is cut short", err);
        checksum_add(checksum, block, (size_t)size);
        if (sends && send_block(transfer, block, (size_t)size, err) < 0)
            return error_result(err);
        offset += (uint64_t)size;
    }
    char text[CHECKSUM_TEXT_BYTES];
    checksum_finish(checksum, text);
    return streq(text, archive->checksum) ? 0 : damaged(archive, "its checksum is wrong", err);
}

static int send_data(const struct archive_transfer *transfer, int fd, struct error *err)
{
    if (verify(transfer, fd, true, err) < 0)
        return error_result(err);
    return shutdown(transfer->sockets.data, SHUT_RDWR) < 0 ? stream_failed(-errno, err) : 0;
}

/* Leaves the frame that follows them in last. */
static int receive_envs(struct archive_transfer *transfer, struct frame *last, struct error *err)
{
    AUTO_BUFFER struct buffer text = { 0 };
    int result;
    while ((result = read_frame(transfer, last, err)) == 0 && last->type == MESSAGE_DATA) {
        if (buffer_size(&text) + last->size > ENVS_TEXT_MAX_BYTES)
            return broke_protocol(err);
        if (buffer_append(&text, last->payload, last->size) < 0)
            return error_set(err, ENOMEM, "no memory for the sandbox's variables");
    }
    if (result < 0)
        return result;
    if (buffer_size(&text) == 0)
        return broke_protocol(err);
    if (json_parse_object(buffer_data(&text), buffer_size(&text), &transfer->envs, err) < 0 ||
        envs_check(transfer->envs, "envs", err) < 0)
        return err->code == ENOMEM ? error_result(err) : broke_protocol(err);
    return 0;
}

static int restore(struct archive_transfer *transfer, struct error *err)
{
    const struct archive *archive = transfer->request.archive;
    AUTO_CLOSE int fd =
        openat(archive->store->data_fd, archive->name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? damaged(archive, "it is missing", err)
                               : error_set(err, EIO, "open an archive: %s", strerror(errno));
    struct frame frame = { 0 };
    if ((archive->is_lasting && verify(transfer, fd, false, err) < 0) ||
        send_settings(transfer, MESSAGE_RESTORE, err) < 0 || send_data(transfer, fd, err) < 0 ||
        (transfer->request.envs ? receive_envs : read_frame)(transfer, &frame, err) < 0)
        return error_result(err);
    return read_report(&frame, MESSAGE_ACCEPTED, &transfer->not_carried, NULL, err);
}

static void run_save(void *owner)
{
    struct archive_transfer *transfer = owner;
    save(transfer, &transfer->failure);
}

static void run_restore(void *owner)
{
    struct archive_transfer *transfer = owner;
    restore(transfer, &transfer->failure);
}

static void give_thread(struct archive_transfer *transfer)
{
    const struct archive *archive = transfer->request.archive;
    TAILQ_REMOVE(&archive->account->queued_transfers, transfer, link);
    transfer->is_queued = false;
    archive->account->running_transfers++;
    workers_submit(archive->store->transfer_workers, &transfer->job);
}

static void run_next(struct account *account)
{
    if (account->running_transfers < ARCHIVE_TRANSFERS_PER_KEY_MAX &&
        !TAILQ_EMPTY(&account->queued_transfers))
        give_thread(TAILQ_FIRST(&account->queued_transfers));
}

static void on_finished(void *owner)
{
    struct archive_transfer *transfer = owner;
    struct archive_transfer_request request = transfer->request;
    AUTO_JSON json_t *not_carried = transfer->not_carried;
    AUTO_JSON json_t *envs = transfer->envs;
    struct error failure = transfer->failure;
    if (transfer->timed_out)
        error_format(&failure, ETIMEDOUT, "it took more than %g s", TIMEOUT_SECONDS);

    ev_timer_stop(request.archive->store->loop, &transfer->deadline);
    archive_sockets_done(&transfer->sockets);
    buffer_done(&transfer->settings);
    buffer_done(&transfer->frame_storage);
    free(transfer);
    request.archive->account->running_transfers--;
    run_next(request.archive->account);
    if (request.on_done && request.envs && not_carried)
        *request.envs = take_pointer(&envs);
    if (request.on_done)
        request.on_done(request.owner, not_carried, not_carried ? NULL : &failure);
    archive_release(&request.archive);
}

/* Wakes the thread from any call on the stream, and fails each later one. */
static void cut(struct archive_transfer *transfer)
{
    transfer->is_cut = true;
    shutdown(transfer->sockets.stream, SHUT_RDWR);
    if (transfer->is_queued)
        give_thread(transfer);
}

static void on_deadline(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct archive_transfer *transfer = timer->data;
    transfer->timed_out = true;
    cut(transfer);
}

void archive_transfer_cancel(struct archive_transfer *transfer)
{
    if (!transfer)
        return;
    transfer->request.on_done = NULL;
    cut(transfer);
}

static int start(void (*run)(void *), struct archive_sockets sockets,
                 const struct archive_transfer_request *request, struct archive_transfer **out,
                 struct error *err)
{
    AUTO_ARCHIVE_SOCKETS struct archive_sockets own = sockets;
    if (fcntl(own.data, F_SETFL, O_NONBLOCK) < 0)
        return stream_failed(-errno, err);
    AUTO_FREE struct archive_transfer *transfer = calloc(1, sizeof *transfer);
    AUTO_BUFFER struct buffer settings = { 0 };
    if (!transfer || json_append(&settings, request->settings) < 0)
        return error_set(err, ENOMEM, "no memory to move an archive");
    struct store *store = archive_hold(request->archive)->store;
    transfer->request = *request;
    transfer->settings = settings;
    settings = (struct buffer){ 0 };
    transfer->sockets = archive_sockets_take(&own);
    transfer->job = (struct job){ .run = run, .on_done = on_finished, .owner = transfer };
    ev_timer_init(&transfer->deadline, on_deadline, TIMEOUT_SECONDS, 0);
    transfer->deadline.data = transfer;
    if (!request->has_no_deadline)
        ev_timer_start(store->loop, &transfer->deadline);
    transfer->is_queued = true;
    TAILQ_INSERT_TAIL(&request->archive->account->queued_transfers, transfer, link);
    *out = take_pointer(&transfer);
    run_next(request->archive->account);
    return 0;
}

int archive_transfer_save(struct archive_sockets sockets,
                          const struct archive_transfer_request *request,
                          struct archive_transfer **out, struct error *err)
{
    return start(run_save, sockets, request, out, err);
}

int archive_transfer_restore(struct archive_sockets sockets,
                             const struct archive_transfer_request *request,
                             struct archive_transfer **out, struct error *err)
{
    return start(run_restore, sockets, request, out, err);
}
