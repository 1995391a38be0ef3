#include "server/supervisor/reload_socket.h"

#include "server/supervisor/protocol.h"

#include <stdio.h>
#include <sys/stat.h>

struct sockaddr_un reload_socket_address(int state_fd)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" RELOAD_SOCKET,
             state_fd);
    return address;
}

static void on_caller(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct reload_socket *reloads = watcher->data;
    AUTO_CLOSE int fd = accept4(watcher->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 || reloads->caller_count == RELOAD_CALLERS_MAX)
        return;
    reloads->callers[reloads->caller_count++] = take_fd(&fd);
    reloads->on_request(reloads->owner);
}

int reload_socket_open(struct reload_socket *reloads, struct ev_loop *loop, int state_fd,
                       void (*on_request)(void *owner), void *owner, struct error *err)
{
    *reloads =
        (struct reload_socket){ .state_fd = state_fd, .on_request = on_request, .owner = owner };
    struct sockaddr_un address = reload_socket_address(state_fd);
    reload_socket_remove(reloads);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* Linux gives the file the socket's own mode. */
    if (fd < 0 || fchmod(fd, 0600) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(fd, RELOAD_CALLERS_MAX) < 0)
        return error_errno(err, "create the socket " RELOAD_SOCKET " in the state directory");
    ev_io_init(&reloads->listener, on_caller, take_fd(&fd), EV_READ);
    reloads->listener.data = reloads;
    ev_io_start(loop, &reloads->listener);
    return 0;
}

void reload_socket_begin(struct reload_socket *reloads)
{
    reloads->served_count = reloads->caller_count;
}

void reload_socket_answer(struct reload_socket *reloads, const struct error *failure)
{
    const char *text = failure ? failure->message : "";
    for (size_t i = 0; i < reloads->served_count; i++) {
        packet_send(reloads->callers[i], failure ? SUPERVISION_FAILED : SUPERVISION_SERVING, text,
                    strlen(text), NULL, 0);
        close_fd(&reloads->callers[i]);
    }
    reloads->caller_count -= reloads->served_count;
    memmove(reloads->callers, reloads->callers + reloads->served_count,
            reloads->caller_count * sizeof *reloads->callers);
    reloads->served_count = 0;
}

void reload_socket_remove(const struct reload_socket *reloads)
{
    unlinkat(reloads->state_fd, RELOAD_SOCKET, 0);
}
