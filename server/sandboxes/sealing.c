/* No row names the disk until it is sealed, so a crash leaves a stray disk or a whole layer. */
#include "server/sandboxes/sealing.h"

#include "server/base/tally.h"

struct sealing {
    struct registry *registry;
    struct seal_request request;
    struct sandbox *sandbox; /* until its disk is synced */
    struct instance_stream *stream;
    struct layer *layer;
    ev_io answer; /* the keeper's */
    struct waiter recording;
};

/* One that is being freed has left the list by the time that its streams fail. */
static void end_sandbox(struct sealing *sealing)
{
    instance_stream_close(take_pointer(&sealing->stream));
    struct sandbox *own = take_pointer(&sealing->sandbox), *sandbox;
    TAILQ_FOREACH (sandbox, &sealing->registry->sandboxes, link)
        if (sandbox == own)
            break;
    if (sandbox)
        sandbox_free(sandbox);
}

void sealing_cancel(struct sealing *sealing)
{
    if (!sealing)
        return;
    end_sandbox(sealing);
    ev_io_stop(sealing->registry->supply.loop, &sealing->answer);
    close_fd(&sealing->answer.fd);
    waiter_cancel(&sealing->recording);
    layer_release(&sealing->layer);
    free(sealing);
}

static void finish(void *owner, const struct error *err)
{
    struct sealing *sealing = owner;
    struct seal_request request = sealing->request;
    struct layer *layer = err ? NULL : take_pointer(&sealing->layer);
    sealing_cancel(sealing);
    request.on_sealed(request.owner, layer, err);
}

static int read_answer(int fd, struct error *err)
{
    AUTO_PACKET struct packet answer = { 0 };
    if (packet_receive(fd, 0, &answer) < 0)
        return error_errno(err, "wait for the keeper to seal the disk");
    return answer.type == MESSAGE_READY ? 0 : error_from_wire(err, answer.payload, answer.size);
}

static int check_quota(const struct charge *charge, struct error *err)
{
    struct quota_terms terms = quota_settle_terms(charge->store, charge->account, 0, 0);
    if (quota_check(charge->store, charge->account, charge->bytes, terms, err) == 0)
        return 0;
    tally_refusal(REFUSAL_STORE_FULL);
    return error_result(err);
}

static void on_answer(struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct sealing *sealing = watcher->data;
    struct error err;
    ev_io_stop(loop, watcher);
    if (read_answer(watcher->fd, &err) < 0 || registry_check_serving(sealing->registry, &err) < 0 ||
        layer_charge(sealing->layer, &err) < 0 || check_quota(&sealing->layer->charge, &err) < 0 ||
        layer_write(sealing->layer, &sealing->recording, &err) < 0)
        finish(sealing, &err);
}

static int take_disk(struct sealing *sealing, struct error *err)
{
    struct registry *registry = sealing->registry;
    const struct sandbox_record *record = &sealing->sandbox->record;
    struct instance *instance = sealing->sandbox->instance;
    bool is_pulled = sealing->request.is_pulled_image;
    if (registry_check_serving(registry, err) < 0 ||
        layer_new(&registry->layers, record->owner,
                  is_pulled ? (struct disk){ .id = instance->disk.id } : instance->disk,
                  is_pulled ? NULL : record->layer, &sealing->layer, err) < 0)
        return error_result(err);
    instance->keeps_disk = true;
    end_sandbox(sealing);
    int fd = disks_seal(registry->supply.disks, sealing->layer->id, err);
    if (fd < 0)
        return fd;
    ev_io_set(&sealing->answer, fd, EV_READ);
    ev_io_start(registry->supply.loop, &sealing->answer);
    return 0;
}

static bool on_synced(void *owner, const struct frame *frame)
{
    struct error err;
    if (frame->type != MESSAGE_ACCEPTED)
        return false;
    if (take_disk(owner, &err) < 0)
        finish(owner, &err);
    return true;
}

static void on_sync_failed(void *owner, const struct error *err)
{
    struct sealing *sealing = owner;
    sealing->stream = NULL;
    finish(sealing, err);
}

static void on_sandbox_lost(void *owner, UNUSED struct sandbox *none, const struct error *err)
{
    struct sealing *sealing = owner;
    sealing->sandbox = NULL;
    finish(sealing, err);
}

int sandbox_seal(struct sandbox *sandbox, const struct seal_request *request, struct sealing **out,
                 struct error *err)
{
    static const struct instance_stream_ops ops = { .on_frame = on_synced,
                                                    .on_failed = on_sync_failed };
    const struct layer *below = sandbox->record.layer;
    if (!sandbox->instance->disk.id)
        return error_set(err, ENOTSUP, "layers need the full mode");
    if (below && below->depth == STACK_MAX_LAYERS)
        return error_set(err, E2BIG, "a template can have at most %d layers", STACK_MAX_LAYERS);
    AUTO_FREE struct sealing *sealing = malloc(sizeof *sealing);
    if (!sealing)
        return error_set(err, ENOMEM, "no memory for a layer");
    *sealing = (struct sealing){ .registry = sandbox->registry,
                                 .request = *request,
                                 .sandbox = sandbox,
                                 .recording = { .on_done = finish, .owner = sealing } };
    ev_io_init(&sealing->answer, on_answer, -1, EV_READ);
    sealing->answer.data = sealing;
    /* Unmounting would write it all too, but would not tell of a write that failed. */
    if (sandbox_open_stream(sandbox, &ops, sealing, &sealing->stream, err) < 0)
        return error_result(err);
    channel_send(sealing->stream->channel, MESSAGE_SYNC, NULL, 0);
    sandbox->on_started = on_sandbox_lost;
    sandbox->creator = sealing;
    *out = take_pointer(&sealing);
    return 0;
}
