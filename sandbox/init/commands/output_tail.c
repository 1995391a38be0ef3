#include "sandbox/init/commands/output_tail.h"

/* More than the sockets and buffers between init and a client lose when the server dies. */
#define TAIL_MAX_BYTES (2 * MIB)
#define ALL_MAX_BYTES (16 * MIB)
#define CROWDED_TAIL_BYTES (32 * KIB)

void output_tail_init(struct output_tail *tail, struct output_tails *tails)
{
    *tail = (struct output_tail){ .tails = tails, .needed_from = UINT64_MAX };
    TAILQ_INSERT_TAIL(&tails->all, tail, link);
}

void output_tail_done(struct output_tail *tail)
{
    tail->tails->bytes -= tape_size(&tail->kept);
    TAILQ_REMOVE(&tail->tails->all, tail, link);
    tape_done(&tail->kept);
}

static void drop(struct output_tail *tail, size_t size)
{
    tape_consume(&tail->kept, size);
    tail->start += size;
    tail->tails->bytes -= size;
}

static void drop_beyond(struct output_tail *tail, size_t max_bytes)
{
    size_t size = tape_size(&tail->kept);
    drop(tail, MIN(size - MIN(size, max_bytes), tail->needed_from - tail->start));
}

void output_tail_cut(struct output_tail *tail, size_t max_bytes)
{
    drop_beyond(tail, max_bytes);
    tape_release(&tail->kept);
}

static void make_room(struct output_tails *tails, bool among_the_ended)
{
    struct output_tail *tail;
    TAILQ_FOREACH (tail, &tails->all, link)
        if (tails->bytes > ALL_MAX_BYTES && tail->has_ended == among_the_ended &&
            tape_size(&tail->kept) > CROWDED_TAIL_BYTES)
            output_tail_cut(tail, CROWDED_TAIL_BYTES);
}

int output_tail_add(struct output_tail *tail, const char *data, size_t size)
{
    if (tape_append(&tail->kept, data, size) < 0) {
        drop(tail, tape_size(&tail->kept));
        tail->start += size;
        return -ENOMEM;
    }
    tail->tails->bytes += size;
    drop_beyond(tail, TAIL_MAX_BYTES);
    if (tail->tails->bytes > ALL_MAX_BYTES) {
        make_room(tail->tails, true);
        make_room(tail->tails, false);
    }
    return 0;
}
