#include "server/supervisor/notify.h"

#include "server/base/log.h"

#include <sys/socket.h>
#include <sys/un.h>

#define VARIABLE "NOTIFY_SOCKET"
#define PATIENCE_SECONDS 2

/* A leading @ stands for the abstract namespace. */
static int connect_to(const char *name)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    size_t length = strlen(name);
    if ((*name != '/' && *name != '@') || length >= sizeof address.sun_path) {
        errno = EAFNOSUPPORT;
        return -1;
    }
    memcpy(address.sun_path, name, length + 1);
    if (*name == '@')
        address.sun_path[0] = '\0';

    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct timeval patience = { .tv_sec = PATIENCE_SECONDS };
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) < 0 ||
        connect(fd, (struct sockaddr *)&address,
                (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length)) < 0)
        return -1;
    return take_fd(&fd);
}

int notify_open(void)
{
    const char *name = getenv(VARIABLE);
    if (!name || !*name)
        return -1;
    int fd = connect_to(name);
    if (fd < 0)
        log_warning("cannot reach the service manager at %s (" VARIABLE "): %s", name,
                    strerror(errno));
    unsetenv(VARIABLE);
    return fd;
}

/* The manager believes root of anything, such as which process it should kill at a stop. */
static bool is_harmless(const char *text, size_t size)
{
    static const char *const starts[] = { "READY=", "STOPPING=", "STATUS=",
                                          "EXTEND_TIMEOUT_USEC=" };
    bool begins_line = true;
    for (size_t at = 0; at < size; at++) {
        bool is_known = !begins_line;
        for (size_t i = 0; i < ARRAY_SIZE(starts) && !is_known; i++)
            is_known = size - at >= strlen(starts[i]) &&
                       memcmp(text + at, starts[i], strlen(starts[i])) == 0;
        /* systemd ends a line at other control characters too. */
        begins_line = (unsigned char)text[at] < ' ';
        if (!is_known)
            return false;
    }
    return true;
}

void notify_send(int fd, bool must_arrive, const char *text, size_t size)
{
    if (!is_harmless(text, size))
        log_error("the server's notice is not one that the service manager may be given");
    else if (fd >= 0 && send(fd, text, size, MSG_NOSIGNAL | (must_arrive ? 0 : MSG_DONTWAIT)) < 0)
        log_warning("the service manager did not take a notice: %s", strerror(errno));
}
