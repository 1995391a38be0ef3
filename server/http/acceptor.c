#include "server/http/acceptor.h"

#include "common/base.h"
#include "server/base/log.h"

#include <microhttpd.h>
#include <sys/socket.h>

/* Few, so that the connections which these displace are closed before many more come. */
#define ACCEPTS_PER_TURN 10
#define REST_SECONDS 0.1
#define WARNING_INTERVAL_SECONDS 60.0

static void rest(struct acceptor *acceptor, int code)
{
    if (ev_now(acceptor->loop) - acceptor->warned_at > WARNING_INTERVAL_SECONDS) {
        acceptor->warned_at = ev_now(acceptor->loop);
        log_warning("new connections must wait: %s", strerror(code));
    }
    ev_io_stop(acceptor->loop, &acceptor->listener);
    ev_timer_again(acceptor->loop, &acceptor->rest);
}

static void on_rest_over(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct acceptor *acceptor = timer->data;
    ev_timer_stop(loop, timer);
    ev_io_start(loop, &acceptor->listener);
}

static void on_readable(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct acceptor *acceptor = watcher->data;
    for (int count = 0; count < ACCEPTS_PER_TURN; count++) {
        struct sockaddr_storage peer;
        socklen_t size = sizeof peer;
        int fd =
            accept4(watcher->fd, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0) {
            /* Any other error is that of one connection, which has left the queue. */
            if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS)
                rest(acceptor, errno);
            return;
        }
        /* If it fails, it closes the socket. */
        MHD_add_connection(acceptor->daemon, fd, (struct sockaddr *)&peer, size);
    }
}

void acceptor_init(struct acceptor *acceptor, struct ev_loop *loop, int listen_fd,
                   struct MHD_Daemon *daemon)
{
    *acceptor = (struct acceptor){ .loop = loop, .daemon = daemon };
    ev_io_init(&acceptor->listener, on_readable, listen_fd, EV_READ);
    ev_timer_init(&acceptor->rest, on_rest_over, 0, REST_SECONDS);
    acceptor->listener.data = acceptor->rest.data = acceptor;
    ev_io_start(loop, &acceptor->listener);
}

void acceptor_set_accepting(struct acceptor *acceptor, bool accepts)
{
    ev_timer_stop(acceptor->loop, &acceptor->rest);
    (accepts ? ev_io_start : ev_io_stop)(acceptor->loop, &acceptor->listener);
}

void acceptor_done(struct acceptor *acceptor)
{
    acceptor_set_accepting(acceptor, false);
    close_fd(&acceptor->listener.fd);
}
