/* GNU grep, with bounds on its time and its output. */
#include "sandbox/toolset/toolset.h"

#include "common/io.h"
#include "common/text.h"
#include "sandbox/files/own_program.h"
#include "sandbox/files/paths.h"
#include "sandbox/toolset/feed.h"
#include "sandbox/toolset/link.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#define PROGRAM "/usr/bin/grep"
#define DOLLAR_BEFORE_CR "(*ANYCRLF)(?ms)"
#define LINE_BYTES 2000
#define STATUS_CANNOT_RUN 127

enum search_end {
    SEARCH_COMPLETE,
    SEARCH_FULL,
    SEARCH_OUT_OF_TIME
};

struct search {
    struct answer *answer;
    struct feed *feed; /* NULL if grep reads the files itself */
    char line[LINE_BYTES + 1];
    size_t line_size; /* may be more than line holds */
    char complaint[ERROR_MESSAGE_MAX_BYTES / 2];
};

/* Where it can, grep matches bytes, which is quicker and right in any encoding. */
static bool needs_unicode(const char *pattern)
{
    for (const char *at = pattern; *at; at++) {
        if (*at == '\\' && at[1] && (strchr("pPX", *++at) || skip_prefix(at, "x{")))
            return true;
        if ((unsigned char)*at > 0x7F)
            return true;
    }
    return false;
}

static int add_argument(struct buffer *arguments, const char *argument)
{
    return buffer_append(arguments, &argument, sizeof argument);
}

/* Links are left out, as grep follows those that it is given. */
static int is_searched_in_root(const struct dirent *entry)
{
    const char *name = entry->d_name;
    return !streq(name, ".") && !streq(name, "..") && !streq(name, "proc") &&
           entry->d_type != DT_LNK;
}

/* The root is searched as what it holds, less /proc: --exclude-dir would skip every folder of that
 * name. In order of name, /home comes before the large /opt and /usr, which may use up the time. */
static int add_paths(struct buffer *arguments, const char *path)
{
    if (!streq(path, "/"))
        return add_argument(arguments, path);
    struct dirent **entries; /* they and the paths last until the exec */
    int count = scandir("/", &entries, is_searched_in_root, alphasort);
    for (int i = 0; i < count; i++) {
        char *each;
        if (asprintf(&each, "/%s", entries[i]->d_name) < 0 || add_argument(arguments, each) < 0)
            return -ENOMEM;
    }
    return count < 0 ? -errno : 0;
}

static int list_arguments(const char *pattern, const char *path, struct buffer *out)
{
    const char *first[] = { "grep", "-rnHIsP", "--devices=skip", "--line-buffered", "-e", pattern };
    const char *name = strrchr(path, '/') + 1;
    if (buffer_append(out, first, sizeof first) < 0 ||
        (!streq(name, ".git") && add_argument(out, "--exclude-dir=.git") < 0) ||
        (!streq(name, "node_modules") && add_argument(out, "--exclude-dir=node_modules") < 0))
        return -ENOMEM;
    return add_paths(out, path) ?: add_argument(out, NULL);
}

/* input is the feed's stream, or -1. */
_Noreturn static void become_grep(char *pattern, const char *path, int input, int output)
{
    struct buffer arguments = { 0 };
    if (dup2(output, STDOUT_FILENO) < 0 || dup2(output, STDERR_FILENO) < 0)
        _exit(STATUS_CANNOT_RUN);
    if (input < 0 && list_arguments(pattern, path, &arguments) == 0)
        own_program_exec(PROGRAM, (void *)arguments.memory, (char *[]){ "LC_ALL=C", NULL });
    else if (input >= 0 && dup2(input, STDIN_FILENO) >= 0)
        own_program_exec(PROGRAM,
                         (char *[]){ "grep", "-naP", "--line-buffered", "-e", pattern, NULL },
                         (char *[]){ "LC_ALL=C.UTF-8", NULL });
    _exit(STATUS_CANNOT_RUN);
}

static void add_repaired(struct answer *answer, const char *text, size_t size)
{
    answer->is_out_of_memory |= utf8_repair(&answer->content, text, size) < 0;
}

/* Gives the path and number of a line of the feed. Returns the length of the number it came with.
 */
static size_t add_place(struct search *search, size_t size)
{
    char *rest;
    search->line[size] = '\0';
    uint64_t number = feed_locate(search->feed, strtoull(search->line, &rest, 10));
    add_repaired(search->answer, search->feed->path, strlen(search->feed->path));
    answer_print(search->answer, ":%" PRIu64, number);
    return (size_t)(rest - search->line);
}

static void end_line(struct search *search)
{
    static const char prefix[] = "grep: "; /* a match starts with a slash or a digit */
    bool is_cut = search->line_size > LINE_BYTES;
    size_t size = is_cut ? utf8_complete_length(search->line, LINE_BYTES) : search->line_size;
    search->line_size = 0;
    if (size >= strlen(prefix) && memcmp(search->line, prefix, strlen(prefix)) == 0) {
        if (!*search->complaint)
            memcpy(search->complaint, search->line, MIN(size, sizeof search->complaint - 1));
        return;
    }
    if (buffer_size(&search->answer->content) > 0)
        answer_add(search->answer, "\n", 1);
    size_t start = search->feed ? add_place(search, size) : 0;
    add_repaired(search->answer, search->line + start, size - start);
    if (is_cut)
        answer_print(search->answer, " [line cut]");
}

static enum search_end collect(int fd, struct search *search)
{
    char chunk[16 * KIB];
    for (;;) {
        int left_ms = search_time_left_ms();
        if (left_ms == 0 || wait_readable(fd, left_ms) < 0)
            return SEARCH_OUT_OF_TIME;
        ssize_t size = read(fd, chunk, sizeof chunk);
        if (size <= 0)
            return SEARCH_COMPLETE;
        for (ssize_t i = 0; i < size; i++) {
            if (buffer_size(&search->answer->content) >= TOOLSET_TEXT_BYTES)
                return SEARCH_FULL;
            if (chunk[i] == '\n')
                end_line(search);
            else if (search->line_size++ < LINE_BYTES)
                search->line[search->line_size - 1] = chunk[i];
        }
    }
}

static int conclude(struct search *search, enum search_end end, int status, struct error *err)
{
    char how[WAIT_STATUS_TEXT_BYTES], trouble[ERROR_MESSAGE_MAX_BYTES];
    struct answer *answer = search->answer;
    bool has_died =
        end == SEARCH_COMPLETE && (!WIFEXITED(status) || WEXITSTATUS(status) == STATUS_CANNOT_RUN);
    *trouble = '\0';
    if (end == SEARCH_OUT_OF_TIME)
        snprintf(trouble, sizeof trouble,
                 "The search was cut short after %d s. Narrow the path, or simplify the pattern.",
                 TOOLSET_SEARCH_SECONDS);
    else if (has_died)
        snprintf(trouble, sizeof trouble, PROGRAM " ended with %s",
                 describe_wait_status(status, how));
    else
        snprintf(trouble, sizeof trouble, "%s", search->complaint);

    if (buffer_size(&answer->content) == 0 && *trouble)
        return error_set(err, EINVAL, "%s", trouble);
    if (buffer_size(&answer->content) == 0)
        answer_print(answer, "no matches");
    if (*trouble)
        answer_note(answer, "%s", trouble);
    if (end == SEARCH_FULL)
        answer_note(answer, "Cut at the limit of %zu bytes. Narrow the pattern or the path.",
                    TOOLSET_TEXT_BYTES);
    return 0;
}

static int run_grep(char *expression, const char *path, int input, struct search *search,
                    enum search_end *end, int *status, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "start grep");
    AUTO_CLOSE int output = ends[0];
    pid_t pid = fork();
    if (pid == 0)
        become_grep(expression, path, input, ends[1]);
    close_fd(&ends[1]);
    if (pid < 0)
        return error_errno(err, "start grep");
    *end = collect(output, search);
    if (*end != SEARCH_COMPLETE)
        kill(pid, SIGKILL);
    waitpid(pid, status, 0);
    return 0;
}

int tool_grep(const json_t *arguments, struct answer *answer, struct error *err)
{
    char path[PATH_MAX];
    const char *pattern;
    struct stat file;
    if (argument_pattern(arguments, &pattern, err) < 0 ||
        argument_path(arguments, "path", path, err) < 0)
        return error_result(err);
    if (stat(path, &file) < 0 || access(path, R_OK) < 0)
        return error_errno(err, "search %s", path);
    if (!S_ISDIR(file.st_mode) && path_check_regular(path, &file, err) < 0)
        return error_result(err);

    AUTO_FREE char *expression = NULL;
    if (asprintf(&expression, DOLLAR_BEFORE_CR "%s", pattern) < 0)
        return error_errno(err, "start grep");
    struct feed feed;
    struct search search = { .answer = answer, .feed = needs_unicode(pattern) ? &feed : NULL };
    AUTO_CLOSE int input = search.feed ? feed_start(&feed, path, err) : -1;
    if (search.feed && input < 0)
        return error_result(err);

    enum search_end end = SEARCH_COMPLETE;
    int status = 0, result = run_grep(expression, path, input, &search, &end, &status, err);
    if (search.feed && !feed_stop(&feed) && end == SEARCH_COMPLETE && !*search.complaint)
        snprintf(search.complaint, sizeof search.complaint, "Not all of the files could be read.");
    return result < 0 ? result : conclude(&search, end, status, err);
}
