/*
 * hutch-supervise: what the process that the operator started becomes. It passes signals on to
 * hutchd, holds the descriptors that keep sandboxes alive, and starts a new hutchd on SIGUSR2 or
 * after a crash (succession.h). If it is killed, everything ends.
 *
 * It keeps the privilege of start-up, to give to each hutchd, and so does as little as it can. It
 * reads nothing from a client or a sandbox. It does not trust a hutchd that serves: it never uses
 * the descriptors that it holds for one, and a successor gets them only after giving up privilege.
 */
#include "common/io.h"
#include "common/text.h"
#include "server/supervisor/succession.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

#define KEEPER_TIMEOUT_MS 60000
#define KILLED_STATUS_BASE 128

static void on_signal(UNUSED struct ev_loop *loop, ev_signal *watcher, UNUSED int events)
{
    if (watcher->signum == SIGUSR2)
        succession_replace(watcher->data);
    else if (watcher->signum == SIGUSR1)
        succession_drain(watcher->data);
    else
        succession_stop(watcher->data);
}

static void watch_signals(struct ev_loop *loop, struct succession *succession)
{
    static const int numbers[] = { SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2 };
    static ev_signal watchers[ARRAY_SIZE(numbers)];
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
        struct sigaction inherited;
        /* nohup asks that a hang-up be ignored. */
        if (numbers[i] == SIGHUP && sigaction(SIGHUP, NULL, &inherited) == 0 &&
            inherited.sa_handler == SIG_IGN)
            continue;
        ev_signal_init(&watchers[i], on_signal, numbers[i]);
        watchers[i].data = succession;
        ev_signal_start(loop, &watchers[i]);
    }
}

static int read_setup(const char *number, struct supervisor_setup *setup, struct error *err)
{
    uint64_t fd;
    AUTO_PACKET struct packet packet = { 0 };
    if (!parse_unsigned(number, INT32_MAX, &fd))
        return error_set(err, EINVAL, SUPERVISOR_PROGRAM " is started by hutchd");
    AUTO_CLOSE int socket = (int)fd;
    if (packet_receive(socket, 0, &packet) < 0 || packet.size != sizeof *setup)
        return error_set(err, EPROTO, "the supervisor and the server come from different builds");
    memcpy(setup, packet.payload, sizeof *setup);
    /* All else that it has inherited is the foundation, which each server inherits in turn. */
    fcntl(setup->first_fd, F_SETFD, FD_CLOEXEC);
    fcntl(setup->notify_fd, F_SETFD, FD_CLOEXEC);
    return 0;
}

/* Each sandbox ends as its socket closes. The keeper then withdraws the env file, and tidies up. */
static void wind_up(struct succession *succession, int keeper_fd)
{
    reload_socket_remove(&succession->reloads);
    holdings_drop_all(&succession->holdings);
    if (shutdown(keeper_fd, SHUT_WR) == 0)
        wait_readable(keeper_fd, KEEPER_TIMEOUT_MS);
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
}

static int supervise(int argc, char **argv, struct error *err)
{
    static struct supervisor_setup setup;
    static struct succession succession;
    if (read_setup(argc > 3 ? argv[1] : "", &setup, err) < 0)
        return error_result(err);
    log_set_format(setup.log_format);
    log_set_level(setup.log_level);
    struct ev_loop *loop = ev_default_loop(EVBACKEND_EPOLL | EVFLAG_SIGNALFD | EVFLAG_NOENV);
    if (!loop)
        return error_set(err, EIO, "cannot create the supervisor's event loop");
    if (succession_init(&succession, loop, argv + 2, &setup, err) < 0)
        return error_result(err);
    watch_signals(loop, &succession);

    while (!succession_has_ended(&succession))
        ev_run(loop, EVRUN_ONCE);
    wind_up(&succession, setup.keeper_fd);
    int status = succession.exit_status;
    return WIFEXITED(status) ? WEXITSTATUS(status) : KILLED_STATUS_BASE + WTERMSIG(status);
}

/* The arguments are a socket with the setup, the path of hutchd, and hutchd's own argv. */
int main(int argc, char **argv)
{
    struct error err;
    int result = supervise(argc, argv, &err);
    if (result < 0)
        log_error("%s", err.message);
    return result < 0 ? EXIT_FAILURE : result;
}
