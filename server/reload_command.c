#include "server/reload_command.h"

#include "server/base/state_dir.h"
#include "server/config/options_parse.h"
#include "server/supervisor/protocol.h"
#include "server/supervisor/reload_socket.h"

#include <fcntl.h>
#include <stdio.h>

static int connect_to_supervisor(const char *state_dir, struct error *err)
{
    struct state_dir state;
    if (state_dir_locate(&state, state_dir, err) < 0)
        return error_result(err);
    AUTO_CLOSE int state_fd = open(state.path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int fd = state_fd < 0 ? -1 : socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = reload_socket_address(state_fd);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return take_fd(&fd);
    if (errno == ENOENT || errno == ECONNREFUSED)
        return error_set(err, ESRCH, "no server that can be replaced is using %s", state.path);
    return error_errno(err, "reach the server of %s", state.path);
}

/* The supervisor limits each step's time. */
static int reload(const char *state_dir, struct error *err)
{
    AUTO_CLOSE int fd = connect_to_supervisor(state_dir, err);
    AUTO_PACKET struct packet answer = { 0 };
    if (fd < 0)
        return fd;
    if (packet_receive(fd, 0, &answer) < 0)
        return error_set(err, EPIPE, "the server gave no answer");
    if (answer.type != SUPERVISION_SERVING)
        return error_set(err, EIO, "the server was not replaced: %.*s", (int)answer.size,
                         answer.payload);
    return 0;
}

int reload_command(char **arguments)
{
    AUTO(options_done) struct options options;
    struct error err;
    if (options_parse(&options, arguments, NULL, &err) < 0) {
        log_error("%s", err.message);
        return EXIT_USAGE;
    }
    if (options.wants_help) {
        printf("Usage: hutchd reload [--config FILE] [--state-dir DIR]\n"
               "Replace the running server with the installed hutchd, as SIGUSR2 does, and wait "
               "for the outcome.\n");
    } else if (reload(options.host.state_dir, &err) < 0) {
        log_error("%s", err.message);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
