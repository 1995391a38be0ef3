#include "script.h"

#include "common/base64.h"
#include "common/escape.h"
#include "common/text.h"
#include "copy.h"

#include <poll.h>
#include <sys/ioctl.h>

#define PIECE_BYTES MIB
#define LABEL_BYTES 80
/* The cell's events are not read meanwhile, so it is told to ask again. */
#define WAIT_MS 200

struct script {
    const char *code;
    const struct buffer *source; /* in place of the code, unless it is empty */
    const char *name;            /* argv[0] */
    const char *path;            /* in the sandbox; NULL if it came from no file */
    const char *const *arguments;
    bool has_input, is_detached;
};

static bool is_ready(int timeout_ms)
{
    return poll(&(struct pollfd){ .fd = STDIN_FILENO, .events = POLLIN }, 1, timeout_ms) > 0;
}

/* Whether standard input is redirected, and not known to be at its end. */
static bool has_input(void)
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

/*
 * Our standard input, as a host tool behind a script's sys.stdin. Nothing is read until the script
 * asks, so a shell loop that feeds on the same input keeps it.
 */
const hutch_tool script_input_tool = {
    .size = sizeof script_input_tool,
    .name = "_hutch_read_input",
    .on_call = read_piece,
    .timeout_seconds = 86400, /* we may be suspended */
};

/* So that the cell can be told from others in the sandbox's history. */
static void write_label(FILE *out, const struct script *script)
{
    const char *text = script->path ? script->name : script->code + strspn(script->code, "\r\n");
    char start[LABEL_BYTES];
    snprintf(start, sizeof start, "%.*s", (int)MIN(strcspn(text, "\r\n"), sizeof start), text);
    start[utf8_complete_length(start, strlen(start))] = '\0';
    fputs("# hutch run ", out);
    escape_text(out, *start ? start : script->name);
    fputs("\n", out);
}

/* ASCII that is written as a JSON string is a Python literal too. */
static int write_for_python(FILE *out, const struct script *script, bool is_last)
{
    AUTO_BUFFER struct buffer source = { 0 };
    if (base64_encode(&source, buffer_data(script->source), buffer_size(script->source)) < 0)
        return -1;
    AUTO_JSON json_t *request = json_pack("{ss ss% s[s] ss? sb}", "code", script->code, "source",
                                          buffer_data(&source), buffer_size(&source), "argv",
                                          script->name, "path", script->path, "is_last", is_last);
    for (const char *const *word = script->arguments; *word; word++)
        if (json_array_append_new(json_object_get(request, "argv"), json_string(*word)) < 0)
            return -1;
    AUTO_FREE char *text = json_dumps(request, JSON_ENSURE_ASCII);
    AUTO_JSON json_t *literal = json_string(text);
    write_label(out, script);
    fputs(SCRIPT_MODULE ".run(", out);
    int result = json_dumpf(literal, out, JSON_ENCODE_ANY);
    putc(')', out);
    /* No later cell of ours will do that before its files are fetched. */
    if (script->is_detached)
        fputs("\n" SCRIPT_MODULE ".flush_files()", out);
    return result;
}

static void write_bash_word(FILE *out, const char *word)
{
    putc(' ', out);
    escape_shell_word(out, word);
}

/* A file gets a shell of its own, so that its "exit" or "set -e" does not end the context's. */
static int write_for_bash(FILE *out, const struct script *script)
{
    fputs(script->path ? "bash" : "set --", out);
    if (script->path)
        write_bash_word(out, script->path);
    for (const char *const *word = script->arguments; *word; word++)
        write_bash_word(out, *word);
    if (!script->path && script->has_input) {
        fputs("; eval --", out);
        write_bash_word(out, script->code);
    } else if (!script->path) {
        fprintf(out, "; %s", script->code);
    }
    /* Bash cannot fetch our input. As under nohup, reading then fails instead of finding nothing.
     */
    if (script->has_input)
        fputs(" 0>/dev/null", out);
    return 0;
}

static int replace_code(struct program *program, const struct script *script, bool is_last,
                        hutch_error *err)
{
    AUTO_FREE char *code = NULL;
    size_t size;
    FILE *out = open_memstream(&code, &size);
    if (!out)
        return fail_no_memory(err);
    int result = streq(program->language, "python") ? write_for_python(out, script, is_last)
                                                    : write_for_bash(out, script);
    if (fclose(out) != 0 || result < 0)
        return fail(err, EINVAL, "the code or an argument is not valid UTF-8");
    free(program->cells->code);
    program->cells->code = take_pointer(&code);
    return 0;
}

int script_prepare(struct program *program, struct runner *runner, hutch_error *err)
{
    if (!program_is_script(program))
        return 0;
    const struct session *session = &runner->session;
    const struct invocation *invocation = session->invocation;
    const char *file = option_value(invocation, OPTION_CODE) ? NULL : invocation->operands[0];
    struct script script = {
        .code = program->cells->code,
        .source = &program->source,
        .name = option_value(invocation, OPTION_CODE) ? "-c" : "-",
        .arguments = invocation->operands + (file != NULL),
        .has_input = has_input(),
        .is_detached = option_value(invocation, OPTION_DETACH),
    };
    /* A detached script gets its input from whoever follows it. */
    if ((script.has_input || script.is_detached) && streq(program->language, "python"))
        runner->tools[0] = &script_input_tool;
    char name[PATH_MAX], path[sizeof SANDBOX_HOME + PATH_MAX];
    if (file && !streq(file, "-")) {
        struct stat status;
        if (stat(file, &status) < 0)
            return fail(err, errno, "read %s: %m", file);
        size_t source_size = buffer_size(script.source);
        const char *content = source_size ? buffer_data(script.source) : script.code;
        int result =
            copy_name_input(file, name, err)
                ?: copy_claim_name(&runner->inputs, name, &status, err)
                ?: hutch_file_write(session->sandbox, name, content, source_size ?: strlen(content), err);
        if (result < 0)
            return result;
        script.name = skip_prefix(name, "./") ?: name;
        snprintf(path, sizeof path, SANDBOX_HOME "%s", script.name);
        script.path = path;
    }
    return replace_code(program, &script, session->is_temporary, err);
}
