#include "server/api/mcp/catalog.h"

#include "common/json.h"
#include "common/spelling.h"

#define PARAMETERS_MAX 4
#define PATH_RULE "Absolute, or relative to /home/user."
#define EXECUTION_ID_RULE "From an earlier result, or from list_executions."
#define ABOUT                                                                                      \
    "These tools work inside an isolated Linux sandbox, and not on the user's machine. They "      \
    "share its files. Do many steps in one piece of code and print only the answer: data that "    \
    "stays in the sandbox costs no context."
#define SUDO                                                                                       \
    "`sudo` needs no password, and `sudo apt-get install NAME` adds Debian packages where the "    \
    "network allows. There is no systemd: use `sudo service NAME start`. The file tools do not "   \
    "run as root, so change the system's files from here."

struct parameter {
    const char *name, *type, *description;
    bool is_required;
};

struct catalog_tool {
    const char *name, *title, *description;
    struct parameter parameters[PARAMETERS_MAX + 1];
    bool only_reads, may_use_network, tells_of_root;
};

static const struct parameter handle = {
    CATALOG_HANDLE, "string",
    "The sandbox to work in, from an earlier result. Always pass it once you have one. Leave it "
    "out only to start a new, empty sandbox, whose id the result then gives.",
    false
};

/* clang-format off */
static const struct catalog_tool tools[] = {
    { "run_code", "Run Python",
      "Run Python in the sandbox, as a notebook cell. Variables and imports last from call to call, "
      "even after an error, a timeout or a crash. Returns what was printed, the value of the last "
      "expression, matplotlib figures or displayed images as images, and the paths of the files "
      "that it made or changed. pandas, numpy and "
      "matplotlib are installed; `%pip install NAME` adds more where the network allows. Top-level "
      "await works, and input() does not. Long output loses its middle, so print summaries. "
      "A cell that outlasts the wait goes on, and the result gives its id for get_execution.",
      { { "code", "string", "The source. It starts in /home/user.", true },
        { "language", "string", "python by default. Also javascript, typescript, or an installed Jupyter "
                                "kernel's, such as r. Each has its own variables, and only Python's outlast a crash.", false },
        { "wait_seconds", "number", "How long to wait for its end; 50 by default. 0 leaves it running "
                                    "and returns at once. Later cells wait their turn.", false } },
      .may_use_network = true },
    { "get_execution", "Wait for a cell",
      "Get the result of an earlier run_code or bash call, first waiting for it if it is still "
      "running. If the wait runs out, it gives the output so far, and the cell goes on.",
      { { "execution_id", "string", EXECUTION_ID_RULE, true },
        { "from_event", "integer", "Leave out what an earlier result showed: the number that it gave.", false },
        { "wait_seconds", "number", "How long to wait for its end; 50 by default.", false } },
      .only_reads = true },
    { "list_executions", "List recent cells",
      "List the sandbox's recent cells and shell commands, oldest first. Each line has an "
      "execution_id, a state, a context, a time and the code's first line. Use it to find work that "
      "is still running, or whose result was lost.",
      { { "limit", "integer", "How many of the newest; 20 by default, and 100 at most.", false } },
      .only_reads = true },
    { "interrupt_execution", "Interrupt a cell",
      "Stop a cell or shell command that is running or queued, as Ctrl-C does. Variables are kept.",
      .parameters = { { "execution_id", "string", EXECUTION_ID_RULE, true } } },
    { "file_url", "Get a URL for a file",
      "Get a temporary URL that downloads a file from the sandbox, or uploads one to it. Use it to "
      "hand a result to the user, or to take in a file of any size and type. Whoever has the URL "
      "may use it. It is for use outside the sandbox.",
      .parameters = {
        { "file_path", "string", "The file. " PATH_RULE, true },
        { "upload", "boolean", "Give a URL that writes the file, and not one that reads it.", false },
        { "expires_in", "integer", "Seconds for which it works; 3600 by default.", false } } },
    { "bash", "Run a shell command",
      "Run a command in the sandbox's bash shell. The working directory, variables and functions "
      "last from call to call. Returns stdout and stderr together; a non-zero status is an error. "
      "There is no terminal and no input. Start a server with & and redirect its output to a file. "
      "Long output loses its middle. git, curl, jq, rg, sqlite3, gcc and node are installed.",
      { { "command", "string", "The command. Required unless restart is true.", false },
        { "restart", "boolean", "Start a fresh shell first. Files and Python variables are kept.", false },
        { "timeout_ms", "integer", "Interrupt the command after this many milliseconds. "
                                   "The default is about five minutes.", false },
        { "wait_seconds", "number", "Return after this long with an id for get_execution, and leave the "
                                    "command running. By default it waits for the end.", false } },
      .may_use_network = true, .tells_of_root = true },
    { "read", "Read a file",
      "Read a text file in the sandbox, as it is and without line numbers, or a PDF, page by page. "
      "Or look at a PNG, JPEG, GIF, WebP, BMP or TIFF picture, which is shrunk if it is large. A "
      "long file is cut, and the result says how to read on.",
      { { "file_path", "string", "The file. " PATH_RULE, true },
        { "view_range", "array", "[first, last]: only these lines, or these pages of a PDF, counted "
                                 "from 1 and inclusive. A last of -1 is the end of the file.", false } },
      .only_reads = true },
    { "write", "Write a file",
      "Write a file in the sandbox, replacing any that is there and making its parent folders. "
      "To change part of a file, use edit.",
      .parameters = {
        { "file_path", "string", "The file. " PATH_RULE, true },
        { "content", "string", "All that the file is to hold.", true },
        { "encoding", "string", "How content is written: utf-8 by default, or base64 for a binary "
                                "file.", false } } },
    { "edit", "Edit a file",
      "Replace exact text in a file in the sandbox. Unless replace_all is true, old_string must "
      "occur exactly once, or nothing changes. The rest of the file is kept byte for byte.",
      .parameters = {
        { "file_path", "string", "The file. " PATH_RULE, true },
        { "old_string", "string", "The text to find, with its exact whitespace and line endings.", true },
        { "new_string", "string", "The text to put in its place.", true },
        { "replace_all", "boolean", "Replace every occurrence.", false } } },
    { "glob", "Find files by name",
      "List the paths in the sandbox that match a glob pattern, the most recently changed first. "
      "A long list is cut, and says so.",
      { { "pattern", "string", "Such as **/*.py or data/*.{csv,json}. * stays within a name, and ** "
                               "stands for any number of folders.", true },
        { "path", "string", "The folder to search; /home/user by default.", false } },
      .only_reads = true },
    { "grep", "Search in files",
      "Search the text files in the sandbox for a regular expression. Returns each matching line as "
      "path:line number:text. Skips binary files, .git and node_modules. A long list is cut, and "
      "says so.",
      { { "pattern", "string", "A Perl-compatible expression, matched against each line. Start it "
                               "with (?i) to ignore case. \\w is ASCII; \\p{L} is any letter.", true },
        { "path", "string", "The file or folder to search; /home/user by default.", false } },
      .only_reads = true },
};
/* clang-format on */

json_t *catalog_server_info(void)
{
    return json_pack("{ss ss ss}", "name", "hutch", "title", "Hutch", "version", HUTCH_VERSION);
}

json_t *catalog_instructions(const struct catalog_facts *facts)
{
    return json_sprintf(
        ABOUT "%s%s",
        facts->has_disks ? " Its files are on a disk, so data larger than its memory can go there."
                         : " Its files count against its memory, so remove large ones when done.",
        facts->is_bound ? ""
                        : " Your first call, without " CATALOG_HANDLE
                          ", makes a sandbox and gives its id. Pass that in every later call.");
}

static const char *describe_root(const struct catalog_facts *facts)
{
    if (!facts->some_have_root)
        return " There is no root, so sudo and apt-get install do not work; pip and npm do.";
    return facts->some_lack_root ? " Unless the sandbox's template turns root off, " SUDO
                                 : " " SUDO;
}

static int add_parameter(json_t *schema, const struct parameter *parameter)
{
    json_t *items = streq(parameter->type, "array") ? json_pack("{ss}", "type", "integer") : NULL;
    json_t *property = json_pack("{ss ss so*}", "type", parameter->type, "description",
                                 parameter->description, "items", items);
    if (json_object_set_new(json_object_get(schema, "properties"), parameter->name, property) < 0)
        return -1;
    return parameter->is_required ? json_array_append_new(json_object_get(schema, "required"),
                                                          json_string(parameter->name))
                                  : 0;
}

static json_t *describe(const struct catalog_tool *tool, const struct catalog_facts *facts)
{
    AUTO_JSON json_t *schema = json_pack("{ss s{} s[] sb}", "type", "object", "properties",
                                         "required", "additionalProperties", false);
    for (const struct parameter *parameter = tool->parameters; parameter->name; parameter++)
        if (add_parameter(schema, parameter) < 0)
            return NULL;
    if (!facts->is_bound && add_parameter(schema, &handle) < 0)
        return NULL;
    return json_pack(
        "{ss ss ss+ sO s{sb sb}}", "name", tool->name, "title", tool->title, "description",
        tool->description, tool->tells_of_root ? describe_root(facts) : "", "inputSchema", schema,
        "annotations", "readOnlyHint", tool->only_reads, "openWorldHint", tool->may_use_network);
}

json_t *catalog_list(const struct catalog_facts *facts)
{
    AUTO_JSON json_t *list = json_array();
    for (size_t i = 0; i < ARRAY_SIZE(tools); i++)
        if (json_array_append_new(list, describe(&tools[i], facts)) < 0)
            return NULL;
    return take_pointer(&list);
}

const struct catalog_tool *catalog_find(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(tools); i++)
        if (streq(name, tools[i].name))
            return &tools[i];
    return NULL;
}

static int check_name(const struct catalog_tool *tool, const char *name, bool is_bound,
                      struct error *err)
{
    struct spelling spelling = { .typed = name };
    for (const struct parameter *parameter = tool->parameters; parameter->name; parameter++) {
        if (streq(parameter->name, name))
            return 0;
        spelling_offer(&spelling, parameter->name);
    }
    if (!is_bound) {
        if (streq(handle.name, name))
            return 0;
        spelling_offer(&spelling, handle.name);
    }
    return error_set(err, EINVAL, "%s has no argument '%.100s'; the nearest is '%s'", tool->name,
                     name, spelling.nearest);
}

int catalog_check(const struct catalog_tool *tool, json_t *arguments, bool is_bound,
                  struct error *err)
{
    const char *name;
    json_t *value;
    json_object_foreach (arguments, name, value)
        if (check_name(tool, name, is_bound, err) < 0)
            return error_result(err);
    for (const struct parameter *parameter = tool->parameters; parameter->name; parameter++)
        if (parameter->is_required && !json_get(arguments, parameter->name))
            return error_set(err, EINVAL, "%s needs the argument '%s'", tool->name,
                             parameter->name);
    return 0;
}
