/*
 * They are learnt from a probe: a throwaway copy of the template that runs typical cells, and
 * then reads from its page map which pages it no longer shares.
 */
#include "kernel/python/interpreter.h"

#include "kernel/python/hot_pages.h"
#include "kernel/python/mappings.h"

#include "common/io.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define SET_MAX_SPANS 4096
#define SPAN_MAX_BYTES (128 * KIB)
/* Between two looks for a request: about a tenth of a millisecond. */
#define SLICE_BYTES (128 * KIB)
#define PROBE_TIMEOUT_MS 5000

struct hot_span {
    char *start;
    uint32_t size;
    int advice;
};

struct span_list {
    size_t count;
    struct hot_span spans[SET_MAX_SPANS];
};

static struct span_list learnt;

static void add_page(struct span_list *list, char *page, int advice)
{
    struct hot_span *last = list->count > 0 ? &list->spans[list->count - 1] : NULL;
    uint32_t page_bytes = (uint32_t)getpagesize();
    if (last && last->advice == advice && last->start + last->size == page &&
        last->size < SPAN_MAX_BYTES)
        last->size += page_bytes;
    else if (list->count < SET_MAX_SPANS)
        list->spans[list->count++] = (struct hot_span){ page, page_bytes, advice };
}

static int add_written(void *list, char *page, enum page_kind kind)
{
    if (kind == PAGE_OWN)
        add_page(list, page, MADV_POPULATE_WRITE);
    return 0;
}

/* A fork leaves the pages of files unmapped in the child. */
static int add_used(void *list, char *page, enum page_kind kind)
{
    if (kind == PAGE_OWN || kind == PAGE_OF_FILE)
        add_page(list, page, MADV_POPULATE_READ);
    return 0;
}

static void add_each(struct span_list *list, const struct mappings *mappings, page_visit_fn *add)
{
    AUTO_CLOSE int page_map = page_map_open();
    for (size_t i = 0; i < mappings->count; i++)
        if (mappings->items[i].is_readable && !mappings->items[i].is_shared)
            mapping_each_page(page_map, &mappings->items[i], add, list);
}

static int silence_output(void)
{
    AUTO_CLOSE int null_fd = open("/dev/null", O_WRONLY);
    return dup2(null_fd, STDOUT_FILENO) < 0 || dup2(null_fd, STDERR_FILENO) < 0 ? -errno : 0;
}

/* The template may be killed at any moment, and nobody else knows of its probe. */
static pid_t fork_tied(void)
{
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent))
        _exit(EXIT_FAILURE);
    return pid;
}

/* Forks, and stays behind to share every page with the child, as a standby does. */
static int leave_a_copy(void)
{
    pid_t pid = fork_tied();
    if (pid > 0) {
        waitpid(pid, NULL, 0);
        _exit(EXIT_SUCCESS);
    }
    return pid < 0 ? -errno : 0;
}

static int probe(int report_fd)
{
    /* Only what the template has mapped: in a kernel, any other address may hold a user's file. */
    AUTO_MAPPINGS struct mappings mappings = { 0 };
    struct error err;
    if (silence_output() < 0 || mappings_list(&mappings) < 0 ||
        interpreter_start_kernel(&err) < 0 || leave_a_copy() < 0)
        return EXIT_FAILURE;

    /* Not written into learnt, whose pages would then count as hot. */
    struct span_list *found =
        mmap(NULL, sizeof learnt, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (found == MAP_FAILED || interpreter_call("rehearse", &err, "()") < 0)
        return EXIT_FAILURE;
    add_each(found, &mappings, add_written);
    add_each(found, &mappings, add_used);
    return write_all(report_fd, found, sizeof learnt) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

void hot_pages_learn(void)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return;
    AUTO_CLOSE int reader = ends[0];
    pid_t pid = fork_tied();
    if (pid == 0)
        _exit(probe(ends[1]));
    close(ends[1]);
    if (pid < 0)
        return;
    if (wait_readable(reader, PROBE_TIMEOUT_MS) < 0 ||
        read_all(reader, &learnt, sizeof learnt) < 0) {
        learnt.count = 0;
        kill(pid, SIGKILL);
    }
    waitpid(pid, NULL, 0);
}

struct hot_pages hot_pages_all(void)
{
    return (struct hot_pages){ learnt.spans, learnt.count };
}

void hot_pages_fault_in(struct hot_pages *pages, int fd)
{
    while (pages->count > 0 && wait_readable(fd, 0) == -ETIMEDOUT) {
        for (size_t done = 0; pages->count > 0 && done < SLICE_BYTES; pages->count--) {
            const struct hot_span *span = pages->next++;
            madvise(span->start, span->size, span->advice);
            done += span->size;
        }
    }
}
