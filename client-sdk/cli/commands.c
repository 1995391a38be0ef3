/* Every command and option. Parsing, help and completion all come from these two tables. */
#include "cli.h"

/* clang-format off */
const struct option_spec option_specs[OPTION_COUNT] = {
    [OPTION_CODE] = { "code", "CODE", "Run this, in place of a file", VALUE_TEXT, 'c' },
    [OPTION_INPUT] = { "input", "PATH", "Upload a file or folder first", VALUE_FILE, 'i', .repeats = true },
    [OPTION_OUTPUT] = { "output", "DIR", "Where to save what it makes (default hutch-out)", VALUE_FOLDER, 'o' },
    [OPTION_NO_SAVE] = { "no-save", .help = "Save no figures or files" },
    [OPTION_MAX_SAVE_MB] = { "max-save-mb", "N", "The most to save (default 1024)", VALUE_NUMBER },
    [OPTION_FORCE] = { "force", .help = "Replace local files that are in the way", .letter = 'f' },
    [OPTION_RECURSIVE] = { "recursive", .help = "Not needed: a folder is always copied whole", .letter = 'r' },
    [OPTION_LANGUAGE] = { "language", "NAME", "python, bash, or another that the sandbox has", VALUE_LANGUAGE, 'l' },
    [OPTION_DETACH] = { "detach", .help = "Leave it running, and print its handle", .letter = 'd' },
    [OPTION_FROM] = { "from", "N", "Leave out the first N events", VALUE_OFFSET },
    [OPTION_FOLLOW] = { "follow", .help = "Go on to its end, and take its exit status", .letter = 'F' },
    [OPTION_BYTES] = { "bytes", "N", "Show at most the last N bytes of each stream", VALUE_NUMBER },
    [OPTION_TIMEOUT] = { "timeout", "TIME", "End the work or wait after this long: 90, 10m, 2h", VALUE_DURATION },
    [OPTION_CWD] = { "cwd", "DIR", "The working directory in the sandbox", VALUE_TEXT },
    [OPTION_USER] = { "user", "NAME", "Act as this account of the sandbox, such as root", VALUE_TEXT, 'u' },
    [OPTION_TERMINAL] = { "terminal", .help = "Run it on a terminal, joined to this one", .letter = 't' },
    [OPTION_SANDBOX] = { "sandbox", "ID", "Use this sandbox, and leave it running", VALUE_SANDBOX, 's' },
    [OPTION_KEEP] = { "keep", .help = "Leave the new sandbox running, and print its id", .letter = 'k' },
    [OPTION_TEMPLATE] = { "template", "NAME", "Start from this template or snapshot", VALUE_ORIGIN },
    [OPTION_LIFETIME] = { "lifetime", "TIME", "How long a kept sandbox lives (default 1h)", VALUE_DURATION },
    [OPTION_ENV] = { "env", "NAME=VALUE", "Set a variable; NAME alone copies yours", VALUE_TEXT, 'e', .repeats = true },
    [OPTION_METADATA] = { "metadata", "KEY=VALUE", "Label the new sandbox", VALUE_TEXT, 'm', .repeats = true },
    [OPTION_VOLUME] = { "volume", "NAME:PATH", "Mount a volume in the new sandbox", VALUE_MOUNT, 'v', .repeats = true },
    [OPTION_NO_NETWORK] = { "no-network", .help = "Give the new sandbox no network" },
    [OPTION_NO_LINKS] = { "no-links", .help = "Leave resource links out of results" },
    [OPTION_COPIES] = { "count", "N", "How many copies to start (default 1)", VALUE_NUMBER, 'n' },
    [OPTION_ENDED] = { "ended", .help = "List the sandboxes that have recently ended" },
    [OPTION_ALL] = { "all", .help = "Look across all keys, as an administrator", .letter = 'a' },
    [OPTION_EVERY] = { "all", .help = "Every sandbox of this key, or of --owner", .letter = 'a' },
    [OPTION_OWNER] = { "owner", "KEY", "Choose another key by name, as an administrator", VALUE_KEY },
    [OPTION_QUIET] = { "quiet", .help = "Print no progress; list only ids or names", .letter = 'q' },
    [OPTION_JSON] = { "json", .help = "Print JSON, one object a line" },
    [OPTION_STATE_DIR] = { "state-dir", "DIR", "Use the local server with this state directory", VALUE_FOLDER },
    [OPTION_HELP] = { "help", .help = "Show this help", .letter = 'h' },
};

#define TAKES_SESSION (TAKES_NEW_SANDBOX | TAKES(SANDBOX) | TAKES(KEEP) | TAKES(LIFETIME) | TAKES(INPUT) | \
                       TAKES(TIMEOUT) | TAKES(QUIET))
#define TAKES_SAVING (TAKES(OUTPUT) | TAKES(NO_SAVE) | TAKES(MAX_SAVE_MB) | TAKES(FORCE))
#define TAKES_CELLS (TAKES_SESSION | TAKES_SAVING)
#define TAKES_OWNERS (TAKES(ALL) | TAKES(OWNER))
#define TAKES_LISTING (TAKES_OWNERS | TAKES(QUIET) | TAKES(JSON))
#define ACROSS_KEYS "An administrator reaches another key's sandboxes with --owner KEY, and either\n" \
                    "their ids or --all. Without --owner, --all never touches other keys."

static const struct command snapshot_actions[] = {
    { "ls", snapshots_list, .summary = "List them" },
    { "rm", snapshots_remove, "ID...", "Delete them",
      .min_operands = 1, .max_operands = ANY_NUMBER, .operand_kind = VALUE_SNAPSHOT },
    { 0 },
};

static const struct command template_actions[] = {
    { "ls", templates_list, .summary = "List the server's and this key's" },
    { "log", templates_log, "NAME [BUILD]", "Show the log of a build, by default the newest",
      .min_operands = 1, .max_operands = 2, .operand_kind = VALUE_TEMPLATE },
    { "rm", templates_remove, "NAME...", "Delete them, with all their builds",
      .min_operands = 1, .max_operands = ANY_NUMBER, .operand_kind = VALUE_TEMPLATE },
    { 0 },
};

static const struct command volume_actions[] = {
    { "ls", volumes_list, .summary = "List them" },
    { "create", volumes_create, "NAME", "Make an empty one", .min_operands = 1, .max_operands = 1 },
    { "rm", volumes_remove, "NAME...", "Delete them, with their files",
      .min_operands = 1, .max_operands = ANY_NUMBER, .operand_kind = VALUE_VOLUME },
    { 0 },
};

const struct command commands[] = {
    {
        "run", command_run, "[FILE [-- ARGUMENT...]]", "Run a script, a notebook or standard input",
        "The code runs in a new sandbox, which then ends. Its output and last value are\n"
        "printed. Its figures, and the files that it makes under /home/user, are saved;\n"
        "a name that is taken gets a number. The exit status is 1 if the code fails.\n\n"
        "  hutch run report.py -i sales.csv -o results\n"
        "  hutch run analysis.ipynb --keep\n"
        "  cell=$(hutch run --detach train.py)\n"
        "  echo '6 * 7' | hutch run",
        .max_operands = ANY_NUMBER, .operand_kind = VALUE_FILE,
        .options = TAKES_CELLS | TAKES(CODE) | TAKES(LANGUAGE) | TAKES(DETACH) | TAKES(JSON),
    },
    {
        "repl", command_repl, NULL, "Type Python into a sandbox",
        "An empty line ends a block. Ctrl-C interrupts a cell, and Ctrl-D leaves. Magics\n"
        "and !commands work. Figures are saved at once, and files when you leave.",
        .options = TAKES_CELLS | TAKES(JSON),
    },
    {
        "exec", command_exec, "COMMAND [ARGUMENT...]", "Run a shell command or a program",
        "A single word is a line for bash; several are a program and its arguments.\n"
        "Piped input is passed on. The exit status is the command's, or 124 after\n"
        "--timeout.\n\n"
        "  hutch exec -s $id 'ls *.csv | wc -l'\n"
        "  hutch exec -s $id -u root apt-get install pandoc\n"
        "  hutch exec -s $id -t bash",
        .min_operands = 1, .max_operands = ANY_NUMBER, .operand_ends_options = true,
        .options = TAKES_SESSION | TAKES(CWD) | TAKES(USER) | TAKES(TERMINAL) | TAKES(DETACH) | TAKES(JSON),
    },
    {
        "history", command_history, "SANDBOX[:CONTEXT]", "List the cells that a sandbox remembers",
        "The oldest comes first. --quiet prints only their handles, as SANDBOX:CELL.",
        .min_operands = 1, .max_operands = 1, .operand_kind = VALUE_SANDBOX, .options = TAKES_LISTING,
    },
    {
        "follow", command_follow, "SANDBOX:CELL", "Show a cell's output, from its start to its end",
        "Figures and files are saved as by run, and the exit status is the same. A\n"
        "detached script reads its standard input from here. Ctrl-C leaves it running.\n\n"
        "  hutch follow $(hutch run --detach train.py)",
        .min_operands = 1, .max_operands = 1, .operand_kind = VALUE_HANDLE,
        .options = TAKES_SAVING | TAKES(FROM) | TAKES(QUIET) | TAKES(JSON),
    },
    {
        "wait", command_wait, "SANDBOX:CELL", "Wait for a cell to end",
        "The exit status is 1 if the cell failed, or 124 if it still runs after\n"
        "--timeout.",
        .min_operands = 1, .max_operands = 1, .operand_kind = VALUE_HANDLE, .options = TAKES(TIMEOUT) | TAKES(JSON),
    },
    {
        "interrupt", command_interrupt, "SANDBOX:CELL", "Interrupt a cell, or take it out of its queue",
        .min_operands = 1, .max_operands = 1, .operand_kind = VALUE_HANDLE,
    },
    {
        "notebook", command_notebook, "SANDBOX[:CONTEXT] [FILE]", "Save a context's cells as a Jupyter notebook",
        "The context is python by default. Without a file, the notebook is printed.\n\n"
        "  hutch notebook $id session.ipynb",
        .min_operands = 1, .max_operands = 2, .operand_kind = VALUE_PLACE, .options = TAKES(FORCE),
    },
    {
        "tail", command_tail, "SANDBOX:PID", "Show the output that a command has written",
        "It works for a running command, and for the last 64 that ended. Ctrl-C leaves\n"
        "the command running.\n\n"
        "  server=$(hutch exec -s $id --detach python -m http.server)\n"
        "  hutch tail $server",
        .min_operands = 1, .max_operands = 1, .operand_kind = VALUE_HANDLE,
        .options = TAKES(FOLLOW) | TAKES(BYTES) | TAKES(JSON),
    },
    {
        "cp", command_cp, "SOURCE... DESTINATION", "Copy files and folders to or from a sandbox",
        "One side is SANDBOX:PATH, where a relative path starts at the account's home. A\n"
        "local \"-\" is standard input or output. Links inside a folder are left out.\n\n"
        "  hutch cp sales.csv data/ $id:\n"
        "  hutch cp $id:reports .",
        .min_operands = 2, .max_operands = ANY_NUMBER, .operand_kind = VALUE_PLACE,
        .options = TAKES(FORCE) | TAKES(RECURSIVE) | TAKES(USER) | TAKES(QUIET) | TAKES(JSON),
    },
    {
        "create", command_create, NULL, "Start a sandbox to keep, and print its id",
        "  id=$(hutch create --lifetime 8h)\n"
        "  hutch run -s $id load.py",
        .options = TAKES_NEW_SANDBOX | TAKES(LIFETIME) | TAKES(JSON),
    },
    {
        "ls", command_ls, "[SANDBOX[:PATH]]", "List sandboxes, or the files in one",
        .max_operands = 1, .operand_kind = VALUE_SANDBOX, .options = TAKES(USER) | TAKES(ENDED) | TAKES_LISTING,
    },
    {
        "logs", command_logs, "SANDBOX", "Show what the server noted about a sandbox",
        "It also works for a while after the sandbox has ended. See ls --ended.",
        .min_operands = 1, .max_operands = 1, .operand_kind = VALUE_SANDBOX, .options = TAKES_OWNERS | TAKES(JSON),
    },
    {
        "extend", command_extend, "SANDBOX TIME", "Set how long a sandbox lives from now",
        "  hutch extend $id 2h",
        .min_operands = 2, .max_operands = 2, .operand_kind = VALUE_SANDBOX, .options = TAKES(JSON),
    },
    {
        "pause", command_pause, "[SANDBOX...]", "Pause sandboxes until their next use", ACROSS_KEYS,
        .max_operands = ANY_NUMBER, .operand_kind = VALUE_SANDBOX, .options = TAKES(EVERY) | TAKES(OWNER) | TAKES(JSON),
    },
    {
        "resume", command_resume, "SANDBOX...", "Resume paused sandboxes",
        "Each then lives for at least --lifetime.",
        .min_operands = 1, .max_operands = ANY_NUMBER, .operand_kind = VALUE_SANDBOX,
        .options = TAKES(LIFETIME) | TAKES(JSON),
    },
    {
        "kill", command_kill, "[SANDBOX...]", "End sandboxes, and lose what is in them", ACROSS_KEYS,
        .max_operands = ANY_NUMBER, .operand_kind = VALUE_SANDBOX, .options = TAKES(EVERY) | TAKES(OWNER) | TAKES(JSON),
    },
    {
        "fork", command_fork, "SANDBOX", "Start copies of a sandbox, and print their ids",
        "Each copy has the sandbox's files and variables.\n\n"
        "  hutch run -s $(hutch fork $id) experiment.py",
        .min_operands = 1, .max_operands = 1, .operand_kind = VALUE_SANDBOX,
        .options = TAKES(COPIES) | TAKES(LIFETIME) | TAKES(JSON),
    },
    {
        "snapshot", command_snapshot, "SANDBOX [NAME]", "Save a sandbox as a snapshot, and print its id",
        "It keeps the sandbox's files and variables, for new sandboxes to start from.\n"
        "An earlier snapshot of that name is replaced. \"hutch snapshots\" lists them.\n\n"
        "  hutch snapshot $id loaded\n"
        "  hutch run --template loaded report.py",
        .min_operands = 1, .max_operands = 2, .operand_kind = VALUE_SANDBOX, .options = TAKES(JSON),
    },
    {
        "snapshots", NULL, "[ACTION]", "List or delete snapshots",
        .actions = snapshot_actions, .options = TAKES_LISTING,
    },
    {
        "templates", NULL, "[ACTION]", "List or delete templates, or show a build's log",
        .actions = template_actions, .options = TAKES_LISTING,
    },
    {
        "volumes", NULL, "[ACTION]", "List, create or delete volumes",
        "  hutch volumes create datasets\n"
        "  hutch run -v datasets:/data download.py",
        .actions = volume_actions, .options = TAKES_LISTING,
    },
    {
        "usage", command_usage, NULL, "Show what this key has used",
        "The totals cover the time under OVER. Memory and storage are in GiB-hours. NET\n"
        "is the sandboxes' own traffic, and API is that between clients and the server.\n"
        "--json also gives the key's quotas, and what it holds now.",
        .options = TAKES_OWNERS | TAKES(JSON),
    },
    {
        "completion", command_completion, "SHELL", "Print the completion script for bash, zsh or fish",
        "Put one of these in the shell's start-up file:\n\n"
        "  source <(hutch completion bash)\n"
        "  source <(hutch completion zsh)     # after compinit\n"
        "  hutch completion fish | source",
        .min_operands = 1, .max_operands = 1, .operand_kind = VALUE_SHELL, .is_offline = true,
    },
    {
        "mcp", command_mcp, NULL, "Serve MCP on standard input and output",
        "For an MCP client to start. All its calls share one sandbox, which is made at\n"
        "the first call and killed when the client leaves.",
        .options = TAKES(SANDBOX) | TAKES_NEW_SANDBOX | TAKES(NO_LINKS),
    },
    {
        "help", command_help, "[COMMAND]", "Show help",
        .max_operands = 1, .operand_kind = VALUE_COMMAND, .is_offline = true,
    },
    { 0 },
};
/* clang-format on */
