/* What a subcommand is, and what it is given. The table of them is in commands.c. */
#pragma once

#include "common/base.h"

#include <hutch.h>

/* A command's own status may be anything, so ours is one that few programs use, as in env(1). */
#define STATUS_CODE_FAILED 1
#define STATUS_USAGE 2
#define STATUS_TIMED_OUT 124
#define STATUS_HUTCH_FAILED 125

#define SANDBOX_HOME "/home/user/"
/* kernel/python/hutch_kernel/script.py, as an expression that adds no name to the user's. */
#define SCRIPT_MODULE "__import__('hutch_kernel.script').script"

/* A macro, so that compilers and analysers can see that the result is negative. */
#define fail(err, code, ...)                                                                       \
    ({                                                                                             \
        int r_ = hutch_error_set(err, code, __VA_ARGS__);                                          \
        r_ < 0 ? r_ : -EIO;                                                                        \
    })
#define fail_no_memory(err) fail(err, ENOMEM, "out of memory")
#define EUSAGE EBADRQC /* ends with STATUS_USAGE and a pointer to --help */

enum option_id {
    OPTION_CODE,
    OPTION_INPUT,
    OPTION_OUTPUT,
    OPTION_NO_SAVE,
    OPTION_MAX_SAVE_MB,
    OPTION_FORCE,
    OPTION_RECURSIVE,
    OPTION_LANGUAGE,
    OPTION_DETACH,
    OPTION_FROM,
    OPTION_FOLLOW,
    OPTION_BYTES,
    OPTION_TIMEOUT,
    OPTION_CWD,
    OPTION_USER,
    OPTION_TERMINAL,
    OPTION_SANDBOX,
    OPTION_KEEP,
    OPTION_TEMPLATE,
    OPTION_LIFETIME,
    OPTION_ENV,
    OPTION_METADATA,
    OPTION_VOLUME,
    OPTION_NO_NETWORK,
    OPTION_NO_LINKS,
    OPTION_COPIES,
    OPTION_ENDED,
    OPTION_ALL,
    OPTION_EVERY, /* --all, where it stands for the operands */
    OPTION_OWNER,
    OPTION_QUIET,
    OPTION_JSON,
    OPTION_STATE_DIR,
    OPTION_HELP,
    OPTION_COUNT,
};
_Static_assert(OPTION_COUNT <= 64, "a command's options are the bits of one word");

#define TAKES(name) (UINT64_C(1) << OPTION_##name)
/* Those that session_open reads for a new sandbox. */
#define TAKES_NEW_SANDBOX                                                                          \
    (TAKES(TEMPLATE) | TAKES(ENV) | TAKES(METADATA) | TAKES(VOLUME) | TAKES(NO_NETWORK))

/* What a value is, for checking and completing it. */
enum value_kind {
    VALUE_NONE,
    VALUE_TEXT,
    VALUE_NUMBER,
    VALUE_OFFSET, /* a number that may be 0 */
    VALUE_DURATION,
    VALUE_FILE,
    VALUE_FOLDER,
    VALUE_SANDBOX,
    VALUE_PLACE,  /* a local path, or SANDBOX:PATH */
    VALUE_HANDLE, /* SANDBOX:CELL or SANDBOX:PID */
    VALUE_TEMPLATE,
    VALUE_SNAPSHOT,
    VALUE_ORIGIN, /* either of those */
    VALUE_VOLUME,
    VALUE_MOUNT, /* VOLUME:PATH */
    VALUE_KEY,
    VALUE_LANGUAGE,
    VALUE_SHELL,
    VALUE_COMMAND,
};

struct option_spec {
    const char *name;
    const char *value_name; /* NULL for a flag */
    const char *help;
    enum value_kind kind;
    char letter;
    bool repeats;
};

struct invocation {
    const struct command *command;
    const struct command *action; /* NULL unless the command has actions */
    const char **operands;        /* those after any action; ends with NULL */
    size_t operand_count;
    const char **values[OPTION_COUNT]; /* each NULL, or a list that ends with NULL */
    uint64_t numbers[OPTION_COUNT];    /* a number's value, or a duration's seconds; else 0 */
    hutch_client *client;              /* NULL for a command that is_offline */
};

/* Returns the exit status, or a negative errno with err filled, which main reports. */
typedef int command_fn(const struct invocation *invocation, hutch_error *err);

#define ANY_NUMBER SIZE_MAX

struct command {
    const char *name;
    command_fn *run;
    const char *operands; /* as the usage line shows them */
    const char *summary;
    const char *details;
    /* Commands of its own, which the first operand chooses. The first is the default. */
    const struct command *actions;
    size_t min_operands, max_operands;
    uint64_t options; /* all take --help, and all but the offline ones --state-dir */
    enum value_kind operand_kind;
    bool operand_ends_options; /* what follows the first operand is for another program */
    bool is_offline;
};

extern const struct option_spec option_specs[OPTION_COUNT];
extern const struct command commands[]; /* ends with a row that has no name */

static inline bool command_takes(const struct command *command, enum option_id id)
{
    return id == OPTION_HELP || (id == OPTION_STATE_DIR && !command->is_offline) ||
           command->options & UINT64_C(1) << id;
}

/* NULL if it was not given; "" for a flag that was. */
static inline const char *option_value(const struct invocation *invocation, enum option_id id)
{
    return invocation->values[id] ? invocation->values[id][0] : NULL;
}

command_fn command_run, command_repl, command_exec, command_cp, command_create, command_ls,
    command_logs, command_extend, command_pause, command_kill, command_mcp, command_completion,
    command_help, command_history, command_follow, command_wait, command_interrupt,
    command_notebook, command_tail, command_resume, command_snapshot, command_fork, command_usage,
    templates_list, templates_log, templates_remove, snapshots_list, snapshots_remove, volumes_list,
    volumes_create, volumes_remove;
