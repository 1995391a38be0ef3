#include "script_input.h"

#include "common/base64.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#define PIECE_BYTES MIB
/* The cell's events are not read meanwhile, so it is told to ask again. */
#define WAIT_MS 200

static bool is_ready(int timeout_ms)
{
    return poll(&(struct pollfd){ .fd = STDIN_FILENO, .events = POLLIN }, 1, timeout_ms) > 0;
}

bool script_input_exists(void)
{
    struct stat status;
    int waiting = 0;
    if (fstat(STDIN_FILENO, &status) < 0 || S_ISCHR(status.st_mode))
        return false;
    /* A file's count wraps at 4 GiB. */
    return !is_ready(0) || status.st_size > INT_MAX ||
           ioctl(STDIN_FILENO, FIONREAD, &waiting) < 0 || waiting != 0;
}

/* Answers with a piece in base64, which is empty at the end, or with null if none has come yet. */
static void read_piece(UNUSED void *user_data, hutch_tool_call *call)
{
    static char piece[PIECE_BYTES];
    errno = EAGAIN;
    ssize_t size = is_ready(WAIT_MS) ? read(STDIN_FILENO, piece, sizeof piece) : -1;
    AUTO_BUFFER struct buffer json = { 0 };
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        hutch_tool_return(call, "null", NULL);
    else if (size < 0 || buffer_append(&json, "\"", 1) < 0 ||
             base64_encode(&json, piece, (size_t)size) < 0 ||
             buffer_append(&json, "\"", sizeof "\"") < 0)
        hutch_tool_raise(call, "OSError", strerror(errno), NULL);
    else
        hutch_tool_return(call, buffer_data(&json), NULL);
}

const hutch_tool script_input_tool = {
    .size = sizeof script_input_tool,
    .name = "_hutch_read_input",
    .on_call = read_piece,
    .timeout_seconds = 86400, /* we may be suspended */
};
