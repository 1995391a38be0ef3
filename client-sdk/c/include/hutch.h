/*
 * libhutch: a client for Hutch, the self-hosted code interpreter.
 *
 * Errors. A function that can fail returns a negative errno and fills the caller's hutch_error,
 * which may be NULL. Its outputs are written only on success.
 *
 * Ownership. What a function hands back through `out` is yours, until you give it to the matching
 * _free, which accepts NULL. Free a command or a response before its sandbox, and a sandbox before
 * its client. Everything else is lent: a returned string lasts as long as its object, and what a
 * callback receives lasts until it returns. The library copies whatever it keeps of your arguments.
 *
 * Growth. Options are structs whose first member is their size; zero in any other means the
 * default, and so does NULL for the whole:
 *
 *     hutch_run_options options = { .size = sizeof options, .timeout_seconds = 30 };
 *
 * Later releases only add members at the end, here and in the structs that callbacks receive, so a
 * program needs no rebuild. An older library refuses, with E2BIG, an option that it does not know.
 * Enums gain values: ignore those that you do not know. hutch_error never changes.
 *
 * Threads. Calls block. Any number of threads may share a client and its sandboxes. Callbacks run
 * on the calling thread and may call the library. One that returns int goes on with 0; anything
 * else ends the call with ECANCELED.
 *
 * Lost connections. When the server is killed or replaced, a call waits up to 30 s for the next
 * one, and goes on where it was: nothing runs twice, and no output is lost or repeated. The calls
 * that cannot safely do so say so below, and fail with ECONNRESET.
 *
 * Trust. Output, file names and error messages come from untrusted code. Check a name before you
 * use it as a local path, and escape text before it reaches a terminal.
 */
#ifndef HUTCH_H
#define HUTCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* The release of the library in use, such as "0.1.0". */
const char *hutch_version(void);

/* ---- Errors ---- */

/*
 * The usual codes:
 *
 *   EINVAL        a bad argument or request       ENOTCONN      no server is set or found
 *   EACCES        a wrong key or account          ECONNREFUSED  the server cannot be reached
 *   EPERM         forbidden, or read-only         ECONNRESET    the reply was cut off
 *   ENOENT        no such file, context, ...      ESRCH         the sandbox is not running
 *   EEXIST        already there, or already so    ETIMEDOUT     a time limit passed
 *   EAGAIN        at a limit; try again later     ECANCELED     one of your callbacks said so
 *   ENOSPC        the sandbox's disk is full      EPROTO        a reply that makes no sense
 *   EFBIG         too large                       ENOTSUP       the server lacks the feature
 */
typedef struct hutch_error {
    int code;        /* a positive errno */
    int http_status; /* 0 unless the server refused */
    char message[1024];
} hutch_error;

/* Fills err as the library does, and returns -code. */
__attribute__((format(printf, 3, 4))) int hutch_error_set(hutch_error *err, int code,
                                                          const char *format, ...);

/* Asked at least ten times a second during a long call, which true ends with ECANCELED. */
typedef bool hutch_cancel_fn(void *user_data);

/* ---- The client ---- */

typedef struct hutch_client hutch_client;

/*
 * The server is the first of: `url`; the one in `state_dir`; $E2B_API_URL, with $E2B_SANDBOX_URL; a
 * local one in the default state directories. There is no public default.
 *
 * The key is the first of: `api_key`; the one in `state_dir`; $E2B_API_KEY; that of the local
 * server, if it is the one in use.
 *
 * Proxy variables apply as in curl, but never to a loopback server. Redirects are not followed.
 */
typedef struct hutch_client_options {
    size_t size;
    const char *url;
    const char *api_key;
    const char *state_dir; /* of a server that runs on this machine */
    const char *ca_file;   /* authorities to trust for HTTPS; default $SSL_CERT_FILE */
    /* For an administrator: the name of the key whose listings, logs and history it reads. */
    const char *owner;
} hutch_client_options;

/* Sends nothing. */
int hutch_client_new(const hutch_client_options *options, hutch_client **out, hutch_error *err);
void hutch_client_free(hutch_client *client);
const char *hutch_client_url(const hutch_client *client);

/* ---- Sandboxes ---- */

typedef struct hutch_sandbox hutch_sandbox;

/* Here and below, a list of strings ends with NULL. */
typedef struct hutch_sandbox_options {
    size_t size;
    const char *template_name;   /* or a snapshot's id */
    uint64_t timeout_seconds;    /* its lifetime; default 300 */
    const char *const *envs;     /* "NAME=value" */
    const char *const *metadata; /* "key=value" */
    const char *extra_json; /* an object with more fields for POST /sandboxes, e.g. "network" */
} hutch_sandbox_options;

int hutch_sandbox_create(hutch_client *client, const hutch_sandbox_options *options,
                         hutch_sandbox **out, hutch_error *err);
/*
 * Resumes it if it is paused, and lets it live for at least timeout_seconds more (0: 300). A client
 * with an owner does neither, and its handle can only read.
 */
int hutch_sandbox_connect(hutch_client *client, const char *id, uint64_t timeout_seconds,
                          hutch_sandbox **out, hutch_error *err);
/*
 * Another handle on the sandbox, whose commands and file calls act as one of its accounts, such as
 * "root", and start in that one's home. Cells still run as "user". Sends nothing: each call then
 * fails with EACCES if the sandbox has no such account, or no root.
 */
int hutch_sandbox_as(const hutch_sandbox *sandbox, const char *account, hutch_sandbox **out,
                     hutch_error *err);
/* Frees only the handle. The sandbox runs on until it is killed or its time is up. */
void hutch_sandbox_free(hutch_sandbox *sandbox);
const char *hutch_sandbox_id(const hutch_sandbox *sandbox);

/* These take an id, as they need no connection. An unknown one is ENOENT. */
int hutch_sandbox_kill(hutch_client *client, const char *id, hutch_error *err);
/* EEXIST if it is paused already. Not repeated after a lost connection. */
int hutch_sandbox_pause(hutch_client *client, const char *id, hutch_error *err);
/* Moves its deadline, earlier or later, to that long from now. */
int hutch_sandbox_set_timeout(hutch_client *client, const char *id, uint64_t seconds,
                              hutch_error *err);

typedef struct hutch_sandbox_info {
    const char *id;
    const char *template_name;
    const char *state;      /* "running" or "paused" */
    const char *started_at; /* RFC 3339 */
    const char *ends_at;
    const char *const *metadata; /* "key=value" */
    const char *json;            /* all that the server says of it */
} hutch_sandbox_info;

typedef int hutch_sandbox_fn(void *user_data, const hutch_sandbox_info *info);

/* Every sandbox of the key, newest first. */
int hutch_sandbox_list(hutch_client *client, hutch_sandbox_fn *on_sandbox, void *user_data,
                       hutch_error *err);

typedef struct hutch_log_entry {
    const char *time; /* RFC 3339 */
    const char *message;
    const char *json;
} hutch_log_entry;

typedef int hutch_log_fn(void *user_data, const hutch_log_entry *entry);

/* What the server noted about a sandbox, oldest first. */
int hutch_sandbox_logs(hutch_client *client, const char *id, hutch_log_fn *on_entry,
                       void *user_data, hutch_error *err);

/* ---- Tools: functions that a Python cell can call ---- */

/* The arguments come from untrusted code, and nothing has checked them against the signature. */
typedef struct hutch_tool_call {
    const char *name;
    const char *args_json;   /* an array */
    const char *kwargs_json; /* an object */
} hutch_tool_call;

/*
 * Answers with hutch_tool_return or hutch_tool_raise before it returns; otherwise the call raises
 * RuntimeError. Calls from several threads of a cell are served one after another.
 */
typedef void hutch_tool_fn(void *user_data, hutch_tool_call *call);

/* Both fail with ENOENT if the cell no longer waits. After EINVAL or EFBIG, answer otherwise. */
int hutch_tool_return(hutch_tool_call *call, const char *value_json, hutch_error *err);
/* exception is a class's name, such as "KeyError". */
int hutch_tool_raise(hutch_tool_call *call, const char *exception, const char *message,
                     hutch_error *err);

/* Set either on_call or source. */
typedef struct hutch_tool {
    size_t size;
    const char *name;

    /* A host tool runs in your process, so its credentials stay there. */
    hutch_tool_fn *on_call;
    void *user_data;
    const char *signature;    /* for help(), such as "(key: str) -> dict" */
    const char *description;  /* likewise */
    uint64_t timeout_seconds; /* how long a call waits for its answer; default 300 */

    /* A sandbox tool runs in the sandbox, and stays defined for later cells. */
    const char *source;              /* Python that defines name */
    const char *const *requirements; /* for pip */
} hutch_tool;

/* ---- Cells ---- */

typedef enum hutch_event_type {
    HUTCH_EVENT_STARTED = 1, /* the cell has left the queue */
    HUTCH_EVENT_STDOUT = 2,
    HUTCH_EVENT_STDERR = 3,
    HUTCH_EVENT_RESULT = 4, /* the last expression's value, or a display such as a figure */
    HUTCH_EVENT_ERROR = 5,
    HUTCH_EVENT_END = 6,
} hutch_event_type;

/* No pointer is NULL: a member that does not apply is empty or zero. */
typedef struct hutch_event {
    hutch_event_type type;
    const char *json; /* the event as it came, in one line */
    const char *text; /* UTF-8: the output, a result's plain text, or an error's traceback */
    size_t text_size; /* text ends with a NUL, but may hold others */

    bool is_main_result;     /* RESULT: the last expression's value */
    const char *error_name;  /* ERROR: such as "KeyError" or "CellTimeout" */
    const char *error_value; /* ERROR: its message */

    const char *const *files; /* END: absolute paths, created or changed meanwhile */
    bool files_are_complete;  /* END: false if not all could be looked at */
    uint64_t wall_us;         /* END */
    uint64_t cpu_us;          /* END */
    uint64_t peak_memory_bytes;

    const char *execution_id; /* of its cell */
    uint64_t next_event;      /* as from_event, this gives exactly what follows */
    uint64_t dropped_count;   /* STDERR: a note in place of this many events, no longer kept */
} hutch_event;

/*
 * A result in one format: "png", "jpeg" and "pdf" as decoded bytes; "svg", "html", "markdown" and
 * "latex" as text; "json", "data" and "chart" as JSON. ENOENT if it has no such form. A NUL follows
 * the data, which is yours to free().
 */
int hutch_event_format(const hutch_event *event, const char *format, char **out, size_t *out_size,
                       hutch_error *err);

typedef int hutch_event_fn(void *user_data, const hutch_event *event);

typedef struct hutch_run_options {
    size_t size;
    hutch_event_fn *on_event;
    hutch_cancel_fn *is_cancelled;
    void *user_data;                /* for both */
    const char *context_id;         /* default: that of the language */
    const char *language;           /* "python" by default; not with context_id */
    const char *const *envs;        /* "NAME=value", for this cell */
    uint64_t timeout_seconds;       /* then the server ends the cell with a CellTimeout error */
    const hutch_tool *const *tools; /* ends with NULL */
    const char *idempotency_key;    /* a repeat with it joins the first cell; default random */
} hutch_run_options;

#define HUTCH_CELL_FAILED 1

/*
 * Runs UTF-8 code and streams its events. Returns 0, or HUTCH_CELL_FAILED after an ERROR event, for
 * which err is not filled. Ending the call early interrupts the cell. Variables last either way.
 */
int hutch_run(hutch_sandbox *sandbox, const char *code, const hutch_run_options *options,
              hutch_error *err);

/* ---- Executions: the cells that a sandbox remembers, which any client can come back to ---- */

/*
 * Sends a detached cell, which goes on without you, and returns at once. on_event is not used, and
 * a call of a host tool waits for a follower. The id is yours to free().
 */
int hutch_execution_start(hutch_sandbox *sandbox, const char *code,
                          const hutch_run_options *options, char **out_id, hutch_error *err);

typedef struct hutch_follow_options {
    size_t size;
    hutch_event_fn *on_event;
    hutch_cancel_fn *is_cancelled;
    void *user_data;     /* for both */
    uint64_t from_event; /* how many to leave out */
    /* They answer the calls that still wait. Only name, on_call and user_data are read. */
    const hutch_tool *const *tools;
} hutch_follow_options;

/*
 * Streams a cell's events to its end. Returns HUTCH_CELL_FAILED if one of those was an ERROR, and
 * else 0. Ending the call early leaves the cell running.
 */
int hutch_execution_follow(hutch_sandbox *sandbox, const char *id,
                           const hutch_follow_options *options, hutch_error *err);

/* No pointer is NULL: what is not known yet is empty or zero. */
typedef struct hutch_execution_info {
    const char *id;
    const char *context_id;
    const char *code;   /* its first 256 KiB */
    const char *status; /* "queued", "running", "ok", "error", "interrupted" and so on */
    const char *error_name;
    const char *error_value;
    const char *submitted_at; /* RFC 3339 */
    const char *started_at;
    const char *ended_at;
    const char *json; /* all that the server says of it */
    uint64_t wall_us;
    uint64_t event_count;
    bool is_detached;
    bool has_ended;
} hutch_execution_info;

typedef int hutch_execution_fn(void *user_data, const hutch_execution_info *info);

/* Oldest first. context_id may be NULL, for those of every context. */
int hutch_execution_list(hutch_sandbox *sandbox, const char *context_id,
                         hutch_execution_fn *on_execution, void *user_data, hutch_error *err);
/* Here and around, an id that the sandbox has forgotten is ENOENT. */
int hutch_execution_get(hutch_sandbox *sandbox, const char *id, hutch_execution_fn *on_execution,
                        void *user_data, hutch_error *err);
/* Or takes it out of its queue. A cell that has ended is no error. */
int hutch_execution_interrupt(hutch_sandbox *sandbox, const char *id, hutch_error *err);

typedef struct hutch_wait_options {
    size_t size;
    hutch_execution_fn *on_execution; /* gets the record of the ended cell */
    hutch_cancel_fn *is_cancelled;
    void *user_data;          /* for both */
    uint64_t timeout_seconds; /* then the wait fails with ETIMEDOUT, and the cell goes on */
} hutch_wait_options;

/* Reads no events, and so answers no tools. Returns 0 if it ended "ok", or HUTCH_CELL_FAILED. */
int hutch_execution_wait(hutch_sandbox *sandbox, const char *id, const hutch_wait_options *options,
                         hutch_error *err);

/* ---- Contexts: interpreters with their own variables. The defaults are "python" and "bash" ----
 * A call that changes one is not repeated after a lost connection.
 */

typedef struct hutch_context_options {
    size_t size;
    const char *language;
    const char *cwd;
} hutch_context_options;

/* The new id is yours to free(). */
int hutch_context_create(hutch_sandbox *sandbox, const hutch_context_options *options,
                         char **out_id, hutch_error *err);
/* A new context with a copy of this one's variables. Its id is yours to free(). */
int hutch_context_fork(hutch_sandbox *sandbox, const char *id, char **out_id, hutch_error *err);
/* Raises KeyboardInterrupt in the running cell, if there is one. */
int hutch_context_interrupt(hutch_sandbox *sandbox, const char *id, hutch_error *err);
int hutch_context_restart(hutch_sandbox *sandbox, const char *id, hutch_error *err);
int hutch_context_remove(hutch_sandbox *sandbox, const char *id, hutch_error *err);

typedef struct hutch_context_info {
    const char *id;
    const char *language;
    const char *cwd;
} hutch_context_info;

typedef int hutch_context_fn(void *user_data, const hutch_context_info *info);

int hutch_context_list(hutch_sandbox *sandbox, hutch_context_fn *on_context, void *user_data,
                       hutch_error *err);

/* ---- Files. A relative path starts at the account's home, usually /home/user ---- */

/* total_bytes is 0 while it is unknown. */
typedef void hutch_progress_fn(void *user_data, uint64_t done_bytes, uint64_t total_bytes);

typedef struct hutch_transfer_options {
    size_t size;
    hutch_progress_fn *on_progress;
    hutch_cancel_fn *is_cancelled;
    void *user_data;    /* for both */
    uint64_t max_bytes; /* a larger download fails with EFBIG; default no limit */
} hutch_transfer_options;

/*
 * Streams from or to a blocking descriptor, at its current offset, and leaves it open. An upload
 * makes missing folders, and replaces an old file only once it is whole. A failed download may have
 * written a part. A lost connection ends a download that has begun, and an upload from a pipe.
 */
int hutch_file_upload(hutch_sandbox *sandbox, const char *path, int fd,
                      const hutch_transfer_options *options, hutch_error *err);
int hutch_file_download(hutch_sandbox *sandbox, const char *path, int fd,
                        const hutch_transfer_options *options, hutch_error *err);
/* Likewise, the cells that the sandbox remembers of a context, as a Jupyter notebook. */
int hutch_context_download_notebook(hutch_sandbox *sandbox, const char *id, int fd,
                                    const hutch_transfer_options *options, hutch_error *err);

int hutch_file_write(hutch_sandbox *sandbox, const char *path, const void *data, size_t size,
                     hutch_error *err);
/* EFBIG if it is over max_bytes. A NUL follows the data, which is yours to free(). */
int hutch_file_read(hutch_sandbox *sandbox, const char *path, size_t max_bytes, char **out,
                    size_t *out_size, hutch_error *err);

typedef struct hutch_file_info {
    const char *name;
    const char *path;        /* absolute */
    const char *modified_at; /* RFC 3339 */
    const char *json;
    uint64_t size_bytes;
    uint32_t mode;  /* the permission bits */
    bool is_folder; /* or a link to one */
    bool is_link;
} hutch_file_info;

typedef int hutch_file_fn(void *user_data, const hutch_file_info *info);

/* on_file may be NULL, to learn only whether the path exists. */
int hutch_file_stat(hutch_sandbox *sandbox, const char *path, hutch_file_fn *on_file,
                    void *user_data, hutch_error *err);
/* A folder's entries down to depth (1: its own), each folder before what it holds. */
int hutch_file_list(hutch_sandbox *sandbox, const char *path, uint32_t depth,
                    hutch_file_fn *on_file, void *user_data, hutch_error *err);
/* With its parents. A folder that is there already is no error. */
int hutch_file_make_folder(hutch_sandbox *sandbox, const char *path, hutch_error *err);
/* Not repeated after a lost connection. */
int hutch_file_move(hutch_sandbox *sandbox, const char *from, const char *to, hutch_error *err);
/* With all that it holds. A missing path is no error. */
int hutch_file_remove(hutch_sandbox *sandbox, const char *path, hutch_error *err);

/* ---- Commands ---- */

typedef struct hutch_command hutch_command;

/* fd is 1 for standard output or a terminal's, and 2 for standard error. */
typedef int hutch_output_fn(void *user_data, int fd, const char *data, size_t size);

#define HUTCH_COMMAND_STDIN 1U    /* keep its input open for hutch_command_write */
#define HUTCH_COMMAND_TERMINAL 2U /* run it on a terminal, which takes input too */

typedef struct hutch_command_options {
    size_t size;
    hutch_output_fn *on_output;
    hutch_cancel_fn *is_cancelled;
    void *user_data; /* for both */
    const char *cwd;
    const char *const *envs;  /* "NAME=value" */
    uint64_t timeout_seconds; /* then it is killed, and the wait fails with ETIMEDOUT */
    uint64_t flags;
    uint32_t columns, rows; /* of the terminal; default 80 by 24 */
    uint64_t tail_bytes; /* connect and tail: the most earlier output of each stream; default all */
} hutch_command_options;

/* Starts argv[0], found by the sandbox's PATH, with no shell between. */
int hutch_command_start(hutch_sandbox *sandbox, const char *const *argv,
                        const hutch_command_options *options, hutch_command **out,
                        hutch_error *err);
int hutch_command_pid(const hutch_command *command);
/*
 * A handle on a command that runs, or is among the last 64 that ended. Its output begins with what
 * the sandbox has kept. Of the options, only the callbacks and tail_bytes are read.
 */
int hutch_command_connect(hutch_sandbox *sandbox, int pid, const hutch_command_options *options,
                          hutch_command **out, hutch_error *err);
/* Likewise, but passes only the kept output to on_output, stdout first, and waits for no more. */
int hutch_command_tail(hutch_sandbox *sandbox, int pid, const hutch_command_options *options,
                       hutch_error *err);
/*
 * Passes its output to on_output until it ends. Returns the exit status, or 128 plus the number of
 * the signal that ended it. ENODATA says that output was lost along with a connection. After that
 * or ECANCELED the command still runs, and you may wait again.
 */
int hutch_command_wait(hutch_command *command, hutch_error *err);
/*
 * Returns once the command has room for the data. One whose output nobody reads will stop taking
 * input, so write more than a little from another thread than the one that waits. After ECONNRESET
 * the command may have got any part of the data.
 */
int hutch_command_write(hutch_command *command, const void *data, size_t size, hutch_error *err);
int hutch_command_close_stdin(hutch_command *command, hutch_error *err);
int hutch_command_resize(hutch_command *command, uint32_t columns, uint32_t rows, hutch_error *err);
/* With all its descendants. ENOENT if it has ended. */
int hutch_command_kill(hutch_command *command, hutch_error *err);
/* Frees only the handle. A command that has not ended runs on, and its output is dropped. */
void hutch_command_free(hutch_command *command);

/* ---- Any other route ---- */

/*
 * For a route that takes the key and speaks JSON. Its path is as for hutch_request. body_json and
 * out_json may be NULL, and the reply is yours to free(). Only a GET is repeated after a lost
 * connection.
 */
int hutch_api_call(hutch_client *client, const char *method, const char *path,
                   const char *body_json, char **out_json, hutch_error *err);

typedef int hutch_item_fn(void *user_data, const char *json);

/* Every item of a listing, such as "/snapshots", through all its pages. */
int hutch_api_list(hutch_client *client, const char *path, hutch_item_fn *on_item, void *user_data,
                   hutch_error *err);

typedef struct hutch_response hutch_response;

typedef struct hutch_request_options {
    size_t size;
    /* Sends that sandbox's tokens, for its own routes. Otherwise the client's key is sent. */
    hutch_sandbox *sandbox;
    const char *const *headers; /* "Name: value". The default Content-Type is JSON's */
    const void *body;
    size_t body_size;
    hutch_cancel_fn *is_cancelled;
    void *user_data;
    uint64_t idle_seconds; /* the longest silence to bear; default 120 */
} hutch_request_options;

/*
 * Sends a request, and returns once the headers of a reply have come, whatever its status. The path
 * starts with "/", may have a query, and is percent-encoded already. It is sent only once.
 */
int hutch_request(hutch_client *client, const char *method, const char *path,
                  const hutch_request_options *options, hutch_response **out, hutch_error *err);
int hutch_response_status(const hutch_response *response);
/* NULL if there is none. Lasts until the next call with this response. */
const char *hutch_response_header(hutch_response *response, const char *name);
/* 0 if the status is 2xx. Otherwise reads the body, and fails with the server's explanation. */
int hutch_response_check(hutch_response *response, hutch_error *err);
/*
 * Each returns 1 with the next part of the body, or 0 at its end. The part lasts until the next
 * call with this response. A line comes without its "\n" and with a NUL, and is at most 128 MiB.
 */
int hutch_response_read(hutch_response *response, const char **data, size_t *size,
                        hutch_error *err);
int hutch_response_read_line(hutch_response *response, const char **line, size_t *size,
                             hutch_error *err);
/* Before the body's end this closes the connection, which the server takes as a cancellation. */
void hutch_response_free(hutch_response *response);
/*
 * After ECONNRESET, waits up to 30 s until a server answers, so that you can repeat a request for
 * which that is safe. Fails at once if nothing listens any longer. is_cancelled may be NULL.
 */
int hutch_client_await_server(hutch_client *client, hutch_cancel_fn *is_cancelled, void *user_data,
                              hutch_error *err);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
