/* The newest paths that match a pattern. One walk, which enters only folders that can hold one. */
#include "sandbox/toolset/toolset.h"

#include "common/io.h"
#include "sandbox/files/paths.h"
#include "sandbox/toolset/link.h"

#include <fnmatch.h>
#include <locale.h>
#include <stdio.h>

#define SHOWN_MAX 200
#define PARTS_MAX 60
#define WILDCARDS "*?[{\\"

/* Bit n of a set of positions says that the first n parts can match the path so far. */
typedef long positions_t; /* as in fts_number */

struct pattern {
    struct buffer text; /* that the parts lie in */
    const char *parts[PARTS_MAX + 1];
    size_t count;
    bool only_folders;
};

struct newest {
    struct match {
        struct timespec changed;
        char *path;
    } matches[SHOWN_MAX + 1];
    size_t count, total;
};

/* The length of the bracket expression that starts here, or 0. */
static size_t bracket_length(const char *start)
{
    if (*start != '[')
        return 0;
    const char *first = start + 1 + (start[1] == '!' || start[1] == '^');
    for (const char *at = first; *at && *at != '/'; at++) {
        const char *class_end = skip_prefix(at, "[:") ? strstr(at + 2, ":]") : NULL;
        if (*at == ']' && at > first)
            return (size_t)(at + 1 - start);
        if (class_end)
            at = class_end + 1;
        else if (*at == '\\' && at[1])
            at++;
    }
    return 0;
}

/* fnmatch knows {a,b} as @(a|b), and would then give other parentheses a meaning too. While it
 * looks for the end of an alternative, it respects brackets but not backslashes. */
static int translate(const char *glob, struct buffer *out, struct error *err)
{
    size_t depth = 0;
    int result = 0;
    for (const char *at = glob; *at && result == 0 && !(*at == '/' && depth > 0); at++) {
        size_t length = bracket_length(at);
        if (length > 0) {
            result = buffer_append(out, at, length);
            at += length - 1;
            continue;
        }
        bool is_escaped = *at == '\\' && at[1] && at[1] != '/';
        at += is_escaped;
        const char escaped[] = { '\\', *at, '\0' }, bracketed[] = { '[', *at, ']', '\0' };
        const char *piece = escaped + 1;
        if (strchr("()|[", *at)) {
            piece = bracketed;
        } else if (is_escaped) {
            piece = escaped;
        } else if (*at == '{') {
            depth++;
            piece = "@(";
        } else if (depth > 0 && (*at == ',' || *at == '}')) {
            depth -= *at == '}';
            piece = *at == ',' ? "|" : ")";
        }
        result = buffer_append(out, piece, strlen(piece));
    }
    if (result < 0 || buffer_append(out, "", 1) < 0)
        return error_set(err, ENOMEM, "no memory for the pattern");
    return depth == 0 ? 0
                      : error_set(err, EINVAL, "each { in a pattern needs its } before the next /");
}

static int parse_pattern(const char *glob, struct pattern *pattern, struct error *err)
{
    if (translate(glob, &pattern->text, err) < 0)
        return error_result(err);
    pattern->only_folders = glob[strlen(glob) - 1] == '/';
    char *rest = pattern->text.memory;
    for (const char *part; (part = strsep(&rest, "/"));) {
        if (pattern->count == PARTS_MAX)
            return error_set(err, EINVAL, "the pattern has over %d parts", PARTS_MAX);
        if (*part && !streq(part, "."))
            pattern->parts[pattern->count++] = part;
    }
    if (pattern->count > 0 && streq(pattern->parts[pattern->count - 1], "**"))
        pattern->parts[pattern->count++] = "*";
    return 0;
}

/* Moves the folders that a pattern names outright to the root, so that they may be links. */
static int extend_root(char root[PATH_MAX], const char **glob, struct error *err)
{
    size_t plain = MIN(strcspn(*glob, WILDCARDS), strlen(*glob) - 1);
    const char *slash = memrchr(*glob, '/', plain);
    if (!slash)
        return 0;
    bool is_absolute = **glob == '/' || **glob == '~';
    AUTO_FREE char *joined = NULL;
    if (asprintf(&joined, "%s%s%.*s/", is_absolute ? "" : root, is_absolute ? "" : "/",
                 (int)(slash - *glob), *glob) < 0)
        return error_set(err, ENOMEM, "no memory for the pattern");
    *glob = slash + 1;
    return path_absolute(joined, strlen(joined), root, err);
}

static positions_t skip_double_stars(const struct pattern *pattern, positions_t positions)
{
    for (size_t i = 0; i < pattern->count; i++)
        if ((positions >> i & 1) && streq(pattern->parts[i], "**"))
            positions |= 2L << i;
    return positions;
}

static positions_t advance(const struct pattern *pattern, positions_t from, const char *name)
{
    positions_t to = 0;
    for (size_t i = 0; i < pattern->count; i++) {
        if (!(from >> i & 1))
            continue;
        if (streq(pattern->parts[i], "**"))
            to |= 1L << i;
        else if (fnmatch(pattern->parts[i], name, FNM_EXTMATCH) == 0)
            to |= 2L << i;
    }
    return skip_double_stars(pattern, to);
}

static bool comes_before(const struct match *a, const struct match *b)
{
    if (a->changed.tv_sec != b->changed.tv_sec)
        return a->changed.tv_sec > b->changed.tv_sec;
    if (a->changed.tv_nsec != b->changed.tv_nsec)
        return a->changed.tv_nsec > b->changed.tv_nsec;
    return strcmp(a->path, b->path) < 0;
}

static int add_match(struct newest *newest, const FTSENT *entry, struct error *err)
{
    struct match match = { entry->fts_statp->st_mtim, strdup(entry->fts_path) };
    if (!match.path)
        return error_set(err, ENOMEM, "no memory for the matches");
    size_t place = newest->count++;
    for (; place > 0 && comes_before(&match, &newest->matches[place - 1]); place--)
        newest->matches[place] = newest->matches[place - 1];
    newest->matches[place] = match;
    if (newest->count > SHOWN_MAX)
        free(newest->matches[--newest->count].path);
    newest->total++;
    return 0;
}

/* Returns 1 if time ran out. */
static int walk(char *root, const struct pattern *pattern, struct newest *newest, struct error *err)
{
    const positions_t whole = 1L << pattern->count;
    AUTO(path_close_tree)
    FTS *tree =
        fts_open((char *[]){ root, NULL }, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    if (!tree)
        return error_errno(err, "search %s", root);
    for (FTSENT *entry; (entry = next_in_tree(tree));) {
        if (search_time_left_ms() == 0)
            return 1;
        if (entry->fts_level == FTS_ROOTLEVEL) {
            entry->fts_number = skip_double_stars(pattern, 1);
            continue;
        }
        int kind = entry->fts_info;
        if (kind == FTS_DP || kind == FTS_DNR || kind == FTS_NS || kind == FTS_ERR)
            continue;
        entry->fts_number = advance(pattern, entry->fts_parent->fts_number, entry->fts_name);
        if ((entry->fts_number & whole) && (kind == FTS_D || !pattern->only_folders) &&
            add_match(newest, entry, err) < 0)
            return error_result(err);
        if (!(entry->fts_number & ~whole) || streq(entry->fts_path, "/proc"))
            fts_set(tree, entry, FTS_SKIP);
    }
    return errno ? error_errno(err, "search %s", root) : 0;
}

static void show(const struct newest *newest, bool is_out_of_time, struct answer *answer)
{
    size_t shown = 0;
    for (; shown < newest->count && buffer_size(&answer->content) < TOOLSET_TEXT_BYTES; shown++)
        answer_print(answer, "%s%s", shown ? "\n" : "", newest->matches[shown].path);
    if (shown == 0)
        answer_print(answer, "no matches");
    if (shown < newest->total)
        answer_note(answer, "Cut to the newest %zu of %zu matches. Narrow the pattern or the path.",
                    shown, newest->total);
    if (is_out_of_time)
        answer_note(answer, "The search was cut short after %d s. Narrow the path.",
                    TOOLSET_SEARCH_SECONDS);
}

int tool_glob(const json_t *arguments, struct answer *answer, struct error *err)
{
    char root[PATH_MAX], resolved[PATH_MAX];
    const char *glob;
    if (argument_pattern(arguments, &glob, err) < 0 ||
        argument_path(arguments, "path", root, err) < 0 ||
        path_resolve_folder(root, resolved, err) < 0 || extend_root(root, &glob, err) < 0)
        return error_result(err);

    setlocale(LC_CTYPE, "C.UTF-8"); /* so that ? and [] stand for a character, not a byte */
    struct pattern pattern = { 0 };
    struct newest newest = { 0 };
    int result = parse_pattern(glob, &pattern, err) ?: walk(root, &pattern, &newest, err);
    if (result >= 0)
        show(&newest, result > 0, answer);
    for (size_t i = 0; i < newest.count; i++)
        free(newest.matches[i].path);
    buffer_done(&pattern.text);
    return MIN(result, 0);
}
