/*
 * The commands of a sandbox. One ends when its first process has exited and both of its output
 * pipes have closed. It does not depend on its callers, who may come and go.
 */
#pragma once

#include "sandbox/init/commands/command_exec.h"
#include "sandbox/init/commands/command_input.h"
#include "sandbox/init/commands/command_output.h"

enum command_state {
    COMMAND_RUNNING,
    COMMAND_KILLED, /* and not yet ended */
    COMMAND_ENDED,
};

/* Set init and the head of the tails, and leave the rest zero. */
struct commands {
    struct init *init;
    LIST_HEAD(, command) all; /* the newest first */
    uint64_t ended_count;
    size_t waiting_input_bytes;
    struct output_tails tails;
    bool forgets_output; /* soon after a command's end has been delivered */
};

struct command {
    struct init *init;
    struct commands *commands;
    pid_t pid; /* and the id of its session */
    char *tag; /* may be NULL */
    enum command_state state;
    struct buffer listing; /* its entry in a list, as JSON, until it ends */
    struct command_input input;
    struct command_output output;
    ev_child exit_watcher;
    ev_timer timer;     /* first its lifetime, then the grace after a kill */
    uint64_t end_index; /* how many had ended before it did */
    int wait_status;
    char cause[160]; /* why a limit ended it, if one did */
    LIST_ENTRY(command) link;
};

/* The call becomes its first listener, and the call's timeout its lifetime. */
int command_start(struct commands *commands, const struct rpc *rpc,
                  const struct command_config *config, struct error *err);
/* To its whole tree. Fails as process_tree_signal does. */
int command_signal(struct command *command, int signal_number);

/* The newest that has the selector's pid or tag, or NULL and an error. */
struct command *commands_find(const struct commands *commands, const json_t *selector,
                              bool must_run, struct error *err);
bool commands_are_running(const struct commands *commands);
/* If the process came from a command, ends that for want of memory and returns true. */
bool commands_claim_memory_victim(struct commands *commands, pid_t victim);
