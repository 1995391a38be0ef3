/* The supervisor speaks to the service manager as root, for a server that it does not trust. */
#include "server/supervisor/notify.h"
#include "tests/unit/support.h"

#include <sys/socket.h>

static const struct {
    const char *text;
    bool arrives;
} notices[] = {
    { "READY=1\nSTATUS=Serving at http://127.0.0.1:1", true },
    { "EXTEND_TIMEOUT_USEC=1\nSTATUS=MAINPID=2", true },
    { "STOPPING=1\n", true },
    { "MAINPID=2", false },
    { "READY=1\nMAINPID=2", false },
    { "STATUS=\rMAINPID=2", false },
    { "READY", false },
};

TEST_TABLE(only_news_of_the_servers_state_is_passed_on, notices)
{
    int pair[2];
    assert_ok(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
    AUTO_CLOSE int manager = pair[0];
    AUTO_CLOSE int ours = pair[1];
    size_t size = strlen(notices[row].text);
    notify_send(ours, true, notices[row].text, size);
    char heard[100];
    ck_assert_int_eq(recv(manager, heard, sizeof heard, MSG_DONTWAIT),
                     notices[row].arrives ? (ssize_t)size : -1);
}
