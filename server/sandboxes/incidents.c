#include "server/sandboxes/incidents.h"

#include "common/io.h"
#include "common/json.h"

#include <ctype.h>
#include <sys/wait.h>

#define PHRASE_BYTES 192

/* A report's names, made safe to show, and the phrases that use them. */
struct scene {
    char context[INCIDENT_NAME_BYTES], language[INCIDENT_NAME_BYTES];
    char execution[INCIDENT_NAME_BYTES], original[INCIDENT_NAME_BYTES];
    char cell[PHRASE_BYTES]; /* empty between cells */
};

static void copy_name(char out[INCIDENT_NAME_BYTES], const char name[INCIDENT_NAME_BYTES])
{
    size_t length = strnlen(name, INCIDENT_NAME_BYTES - 1);
    for (size_t i = 0; i < length; i++)
        out[i] = (char)(isalnum((unsigned char)name[i]) || strchr("._+-", name[i]) ? name[i] : '?');
    out[length] = '\0';
}

static void read_scene(const struct incident_report *report, struct scene *scene)
{
    copy_name(scene->context, report->context);
    copy_name(scene->language, report->language);
    copy_name(scene->execution, report->execution);
    copy_name(scene->original, report->original);
    *scene->cell = '\0';
    if (*scene->execution && report->cell > 0)
        snprintf(scene->cell, sizeof scene->cell, "cell %u (execution %s)", report->cell,
                 scene->execution);
    else if (*scene->execution)
        snprintf(scene->cell, sizeof scene->cell, "a cell (execution %s)", scene->execution);
}

static const char *unless_empty(const char *text)
{
    return *text ? text : NULL;
}

static json_t *make_fields(const struct incident_report *report, const struct scene *scene)
{
    return json_pack("{ss* ss* so* ss*}", "context", unless_empty(scene->context), "language",
                     unless_empty(scene->language), "cell",
                     report->cell ? json_sprintf("%u", report->cell) : NULL, "executionID",
                     unless_empty(scene->execution));
}

static const char *describe_cause(uint32_t cause)
{
    static const char *const causes[] = {
        [DEATH_OF_MEMORY] = "ran out of memory and ended",
        [DEATH_OF_TIME_LIMIT] = "ignored the interrupt at the time limit and was killed",
        [DEATH_OF_INTERRUPT] = "ignored an interrupt and was killed",
        [DEATH_OF_PROTOCOL] = "misused its control socket and was killed",
        [DEATH_OF_SILENCE] = "stopped answering and was killed",
    };
    return (cause < ARRAY_SIZE(causes) ? causes[cause] : NULL) ?: "crashed";
}

static void describe_outcome(const struct incident_report *report, char out[PHRASE_BYTES])
{
    if (report->incident == INCIDENT_RESTARTED)
        snprintf(out, PHRASE_BYTES, "It was restarted without its variables.");
    else if (report->restored_cell == report->last_cell)
        snprintf(out, PHRASE_BYTES, "Its variables were restored to what they were after cell %u.",
                 report->restored_cell);
    else
        snprintf(out, PHRASE_BYTES,
                 "Its variables were restored to what they were after cell %u, so the work of "
                 "later cells, up to cell %u, was lost.",
                 report->restored_cell, report->last_cell);
}

static void log_crash(struct sandbox_log *log, const struct incident_report *report,
                      const struct scene *scene)
{
    char how[WAIT_STATUS_TEXT_BYTES], outcome[PHRASE_BYTES];
    int status = report->wait_status;
    const char *signal = WIFSIGNALED(status) ? sigabbrev_np(WTERMSIG(status)) : NULL;
    json_t *ending =
        signal ? json_sprintf("SIG%s", signal)
               : json_sprintf("%d", WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
    json_t *fields =
        json_merge(make_fields(report, scene),
                   json_pack("{so ss}", WIFSIGNALED(status) ? "signal" : "status", ending,
                             "restored", report->incident == INCIDENT_RESTORED ? "true" : "false"));
    describe_outcome(report, outcome);
    sandbox_log_add(log, ENTRY_ERROR(ENTRY_CRASH, fields),
                    "The %s interpreter of the context %s %s with %s %s%s. %s", scene->language,
                    scene->context, describe_cause(report->cause),
                    describe_wait_status(status, how), *scene->cell ? "in " : "between cells",
                    scene->cell, outcome);
}

/* Returns the limit's name, as the metrics have it. */
static const char *describe_limit(const struct incident_report *report, const struct scene *scene,
                                  const struct sandbox_limits *limits, char *out, size_t capacity)
{
    switch (report->incident) {
    case INCIDENT_MEMORY_LIMIT:
        snprintf(out, capacity,
                 "The sandbox reached its memory limit of %u MB (--memory-mb), and a process was "
                 "killed.",
                 limits->memory_mb);
        return "memory";
    case INCIDENT_TIME_LIMIT:
        snprintf(
            out, capacity,
            "The time limit of %g s was reached in %s of the context %s, which was interrupted.",
            (double)report->time_limit_ms / 1000, *scene->cell ? scene->cell : "a request",
            scene->context);
        return "cell_time";
    case INCIDENT_OUTPUT_LIMIT:
        snprintf(out, capacity,
                 "The output of %s of the context %s was cut at the limit of %u MB "
                 "(--max-output-mb).",
                 scene->cell, scene->context, limits->max_output_mb);
        return "output";
    case INCIDENT_DISK_LIMIT:
        snprintf(out, capacity,
                 "The sandbox's disk is full: it holds at most %u MB (--disk-mb) and %u files "
                 "(--max-inodes).",
                 limits->disk_mb, limits->max_inodes);
        return "disk";
    case INCIDENT_PROCESS_LIMIT:
        snprintf(out, capacity,
                 "A command could not start, as the sandbox was at its limit of %u processes "
                 "(--max-pids).",
                 limits->max_pids);
        return "processes";
    case INCIDENT_SERVER_MEMORY:
        snprintf(out, capacity, "The server ran short of memory, and Linux killed a process.");
        return "server_memory";
    default:
        return NULL;
    }
}

static void log_context_copy(struct sandbox_log *log, const struct incident_report *report,
                             const struct scene *scene)
{
    json_t *fields =
        json_merge(make_fields(report, scene), json_pack("{ss}", "source", scene->original));
    sandbox_log_add(log, ENTRY_INFO(ENTRY_CONTEXT_COPY, fields),
                    "The context %s was forked as the context %s. The copy has its variables, but "
                    "not its threads, sockets or child processes.",
                    scene->original, scene->context);
}

void incident_log(struct sandbox_log *log, const struct incident_report *report,
                  const struct sandbox_limits *limits)
{
    struct scene scene;
    char text[KIB];
    read_scene(report, &scene);
    const char *limit = describe_limit(report, &scene, limits, text, sizeof text);
    if (limit) {
        json_t *fields = json_merge(make_fields(report, &scene), json_pack("{ss}", "limit", limit));
        sandbox_log_sum(log, ENTRY_WARNING(ENTRY_LIMIT, fields), text, 1, NULL);
    } else if (report->incident == INCIDENT_CONTEXT_FORKED) {
        log_context_copy(log, report, &scene);
    } else if (report->incident < INCIDENT_FIRST_LIMIT) {
        log_crash(log, report, &scene);
    }
}
