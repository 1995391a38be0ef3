/*
 * hutch-egress: the only way out of a sandbox. It decides by name, dials, and relays.
 *
 * hutchd starts it, with the DNS servers and the operator's authorities as its arguments, and
 * attaches sandboxes over the control socket. It trusts hutchd. It does not trust sandboxes, DNS
 * answers or remote servers.
 */
#include "common/protocol.h"
#include "sandbox/egress/jail.h"
#include "sandbox/egress/pump.h"
#include "sandbox/egress/tenant_link.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>

static void on_control(struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    /* A sandbox that cannot be attached has its link closed, which tells hutchd. */
    AUTO_PACKET struct packet packet = { 0 };
    int result = packet_receive(CONTROL_FD, PACKET_MAX_FDS, &packet);
    if (result == 0)
        tenant_attach(watcher->data, &packet);
    else if (result != -EAGAIN && result != -EPROTO)
        ev_break(loop, EVBREAK_ALL);
}

static int set_up(struct egress *egress, const char *dns_servers, const char *authorities,
                  struct error *err)
{
    struct rlimit open_files;
    signal(SIGPIPE, SIG_IGN);
    if (prctl(PR_SET_NAME, "hutch-egress") < 0 || getrlimit(RLIMIT_NOFILE, &open_files) < 0 ||
        pipe2(egress->relay_pipe, O_NONBLOCK | O_CLOEXEC) < 0)
        return error_errno(err, "set up the process");
    fcntl(egress->relay_pipe[0], F_SETPIPE_SZ,
          (int)PUMP_READ_BYTES); /* a smaller one is only slower */
    /* Each takes two, which leaves half for the sandboxes' own sockets. */
    egress->max_connections = open_files.rlim_cur / 4;

    if (!(egress->loop = ev_default_loop(EVBACKEND_EPOLL | EVFLAG_NOENV | EVFLAG_NOTIMERFD)))
        return error_set(err, EIO, "cannot create the event loop");
    if (resolver_new(egress->loop, dns_servers, &egress->resolver, err) < 0 ||
        tls_ends_init(&egress->tls_ends, authorities, err) < 0 || jail_enter(err) < 0)
        return error_result(err);
    if (packet_send(CONTROL_FD, MESSAGE_READY, NULL, 0, NULL, 0) < 0)
        return error_errno(err, "talk to the server");
    return 0;
}

int main(int argc, char **argv)
{
    if (argc != 3 || fcntl(CONTROL_FD, F_GETFD) < 0) {
        fputs("hutch-egress: this program is started by hutchd\n", stderr);
        return EXIT_FAILURE;
    }
    struct egress egress = { 0 };
    struct error err;
    if (set_up(&egress, argv[1], argv[2], &err) < 0) {
        packet_send_error(CONTROL_FD, &err);
        _exit(EXIT_FAILURE);
    }
    ev_io control;
    ev_io_init(&control, on_control, CONTROL_FD, EV_READ);
    control.data = &egress;
    ev_io_start(egress.loop, &control);
    ev_run(egress.loop, 0);

    /* Only a server that has been replaced closes the socket and lets this process live. */
    ev_io_stop(egress.loop, &control);
    tenants_retire(&egress);
    ev_run(egress.loop, EVRUN_NOWAIT);
    while (tenants_are_busy(&egress))
        ev_run(egress.loop, EVRUN_ONCE);
    tenants_close_all(&egress);
    _exit(EXIT_SUCCESS); /* exit handlers would meet the filter */
}
