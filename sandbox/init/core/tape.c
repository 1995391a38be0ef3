#include "sandbox/init/core/tape.h"

#include <assert.h>
#include <sys/mman.h>

#define FIRST_BYTES 512
#define HEAP_MAX_BYTES (16 * KIB)

static bool is_mapped(size_t capacity)
{
    return capacity > HEAP_MAX_BYTES;
}

static size_t page_bytes(void)
{
    return (size_t)getpagesize();
}

static char *map(size_t capacity)
{
    char *memory = mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, capacity, MADV_DONTFORK);
    return memory;
}

static int move_to_new_memory(struct tape *tape, size_t capacity)
{
    char *memory = is_mapped(capacity) ? map(capacity) : malloc(capacity);
    if (!memory)
        return -ENOMEM;
    size_t size = tape_size(tape);
    memcpy(memory, tape_data(tape), size);
    tape_done(tape);
    *tape = (struct tape){ .memory = memory, .end = size, .capacity = capacity };
    return 0;
}

static int grow(struct tape *tape, size_t size)
{
    size_t capacity = MAX(tape->end + size, MAX(2 * tape->end, FIRST_BYTES));
    if (is_mapped(capacity))
        capacity = roundup(capacity, page_bytes());
    if (!is_mapped(tape->capacity))
        return move_to_new_memory(tape, capacity);
    char *memory = mremap(tape->memory, tape->capacity, capacity, MREMAP_MAYMOVE);
    if (memory == MAP_FAILED)
        return -ENOMEM;
    tape->memory = memory;
    tape->capacity = capacity;
    return 0;
}

int tape_reserve(struct tape *tape, size_t size)
{
    size_t used = tape_size(tape);
    if (size > SIZE_MAX / 4 - tape->end)
        return -ENOMEM;
    /* Slide only when that frees half as much as it moves, which keeps the total cost linear. */
    if (tape->memory && tape->capacity - tape->end < size && tape->start >= used / 2) {
        memmove(tape->memory, tape->memory + tape->start, used);
        tape->start = 0;
        tape->end = used;
    }
    return tape->capacity - tape->end < size ? grow(tape, size) : 0;
}

int tape_append(struct tape *tape, const void *data, size_t size)
{
    if (size == 0)
        return 0;
    if (tape_reserve(tape, size) < 0)
        return -ENOMEM;
    memcpy(tape->memory + tape->end, data, size);
    tape->end += size;
    return 0;
}

void tape_consume(struct tape *tape, size_t size)
{
    assert(size <= tape_size(tape));
    tape->start += size;
}

void tape_release(struct tape *tape)
{
    size_t size = tape_size(tape);
    if (size == 0) {
        tape_done(tape);
    } else if (is_mapped(size)) {
        size_t after = roundup(tape->end, page_bytes());
        madvise(tape->memory, tape->start - tape->start % page_bytes(), MADV_DONTNEED);
        madvise(tape->memory + after, tape->capacity - after, MADV_DONTNEED);
    } else if (size < tape->capacity) {
        move_to_new_memory(tape, size); /* failing only leaves it as it was */
    }
}

void tape_done(struct tape *tape)
{
    if (is_mapped(tape->capacity))
        munmap(tape->memory, tape->capacity);
    else
        free(tape->memory);
    *tape = (struct tape){ 0 };
}
