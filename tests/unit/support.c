#include "tests/unit/support.h"

#include "common/frame.h"
#include "common/io.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>

#define TEST_TIMEOUT_SECONDS 120
#define WAIT_TIMEOUT_SECONDS 30
#define TURN_MAX_SECONDS 0.001

static Suite *suite;
static unsigned short random_state[3];

void register_test(const TTest *test, int row_count)
{
    if (!suite)
        suite = suite_create(program_invocation_short_name);
    TCase *test_case = tcase_create(test->name);
    tcase_set_timeout(test_case, TEST_TIMEOUT_SECONDS);
    tcase_add_loop_test(test_case, test, 0, row_count);
    suite_add_tcase(suite, test_case);
}

void run_test(void (*body)(int row), int row)
{
    random_state[2] = (unsigned short)row;
    size_t fds_before = count_open_fds();
    body(row);
    ck_assert_uint_eq(count_open_fds(), fds_before);
}

bool buffer_equals(const struct buffer *buffer, const void *data, size_t size)
{
    return buffer_size(buffer) == size && memcmp(buffer_data(buffer), data, size) == 0;
}

/* An assertion that passes costs Check a write to a file, so helpers speak only to fail. */
void append(struct buffer *buffer, const void *data, size_t size)
{
    if (buffer_append(buffer, data, size) < 0)
        ck_abort_msg("out of memory");
}

void append_text(struct buffer *buffer, const char *text)
{
    append(buffer, text, strlen(text));
}

void append_repeated(struct buffer *buffer, const char *text, size_t count)
{
    for (size_t i = 0; i < count; i++)
        append_text(buffer, text);
}

void append_frame(struct buffer *buffer, uint32_t type, const void *payload, size_t size)
{
    struct frame_header header = { .type = type, .size = (uint32_t)size };
    append(buffer, &header, sizeof header);
    append(buffer, payload, size);
}

const char *as_text(struct buffer *buffer)
{
    append(buffer, "", 1);
    buffer->end--;
    return buffer_data(buffer);
}

size_t random_below(size_t limit)
{
    return (size_t)(erand48(random_state) * (double)limit);
}

void append_random(struct buffer *buffer, const char *alphabet, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        unsigned char any = (unsigned char)random_below(256);
        append(buffer, alphabet ? alphabet + random_below(strlen(alphabet)) : (char *)&any, 1);
    }
}

size_t count_open_fds(void)
{
    AUTO_CLOSEDIR DIR *folder = open_directory_at(AT_FDCWD, "/proc/self/fd");
    ck_assert_ptr_nonnull(folder);
    size_t count = 0;
    while (readdir(folder))
        count++;
    return count;
}

bool receive_available(int fd, struct buffer *out)
{
    char piece[16 * KIB];
    ssize_t count;
    while ((count = recv(fd, piece, sizeof piece, MSG_DONTWAIT)) > 0)
        append(out, piece, (size_t)count);
    if (count < 0 && errno != EAGAIN && errno != ECONNRESET)
        ck_abort_msg("recv: %s", strerror(errno));
    return count < 0 && errno == EAGAIN;
}

static void on_turn_over(UNUSED struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
}

void run_loop_once(struct ev_loop *loop, double waiting_since, const char *condition)
{
    if (ev_time() - waiting_since > WAIT_TIMEOUT_SECONDS)
        ck_abort_msg("gave up waiting until %s", condition);
    ev_timer turn;
    ev_timer_init(&turn, on_turn_over, TURN_MAX_SECONDS, 0);
    ev_timer_start(loop, &turn);
    ev_run(loop, EVRUN_ONCE);
    ev_timer_stop(loop, &turn);
}

int main(void)
{
    signal(SIGPIPE, SIG_IGN); /* as in hutchd and init */
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
