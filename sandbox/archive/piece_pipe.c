#include "sandbox/archive/piece_pipe.h"

#include "common/io.h"
#include "sandbox/archive/archiver.h"

#include <fcntl.h>

int piece_pipe_init(struct piece_pipe *pipe, struct error *err)
{
    int fds[2];
    if (pipe2(fds, O_CLOEXEC) < 0)
        return error_errno(err, "make a pipe for the variables");
    fcntl(fds[0], F_SETPIPE_SZ, (int)ARCHIVE_PIECE_BYTES); /* a smaller one works */
    *pipe = (struct piece_pipe){ .reading = fds[0], .writing = fds[1] };
    return 0;
}

void piece_pipe_done(struct piece_pipe *pipe)
{
    close_fd(&pipe->reading);
    close_fd(&pipe->writing);
}

ssize_t piece_pipe_fill(const struct piece_pipe *pipe, int socket, size_t max_bytes)
{
    size_t size = 0;
    while (size < max_bytes) {
        /* splice must not wait: nobody else would empty a full pipe. */
        if (wait_readable(socket, -1) < 0)
            return -errno;
        ssize_t count =
            splice(socket, NULL, pipe->writing, NULL, max_bytes - size, SPLICE_F_NONBLOCK);
        if (count == 0 || (count < 0 && errno == EAGAIN && size > 0))
            break;
        if (count < 0)
            return -errno;
        size += (size_t)count;
    }
    return (ssize_t)size;
}

int piece_pipe_drain(const struct piece_pipe *pipe, int socket, size_t size)
{
    while (size > 0) {
        ssize_t count = TEMP_FAILURE_RETRY(splice(pipe->reading, NULL, socket, NULL, size, 0));
        if (count < 0)
            return -errno;
        size -= (size_t)count;
    }
    return 0;
}
