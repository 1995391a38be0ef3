/* Uses libhutch as a program would. test_libhutch.py runs each scenario and reads what it prints.
 */
#include <errno.h>
#include <hutch.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPECT(result, expected) expect(result, expected, __LINE__)
#define OK(result) EXPECT(result, 0)
#define LIST(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define LARGE_BYTES (5 * 1024 * 1024 + 1)
#define THREADS 12

static hutch_client *client;
static hutch_sandbox *sandbox;
static hutch_error err;

static void expect(long result, long expected, int line)
{
    if (result == expected)
        return;
    fprintf(stderr, "line %d: %ld, not %ld; the last error was: %s\n", line, result, expected,
            err.message);
    exit(EXIT_FAILURE);
}

static int print_event(void *unused, const hutch_event *event)
{
    (void)unused;
    if (event->type == HUTCH_EVENT_STDOUT)
        fwrite(event->text, 1, event->text_size, stdout);
    if (event->is_main_result)
        printf("= %s\n", event->text);
    if (event->type == HUTCH_EVENT_ERROR)
        printf("! %s: %s\n", event->error_name, event->error_value);
    for (const char *const *path = event->files; *path; path++)
        printf("+ %s\n", *path);
    return 0;
}

static int run_with(const char *code, hutch_run_options options)
{
    options.size = sizeof options;
    options.on_event = options.on_event ? options.on_event : print_event;
    return hutch_run(sandbox, code, &options, &err);
}

static int run(const char *code)
{
    return run_with(code, (hutch_run_options){ 0 });
}

static int stop_at_output(void *unused, const hutch_event *event)
{
    (void)unused;
    return event->type == HUTCH_EVENT_STDOUT;
}

static int check_formats(void *count, const hutch_event *event)
{
    char *data;
    size_t size;
    if (event->type == HUTCH_EVENT_END)
        EXPECT(event->wall_us > 0 && event->peak_memory_bytes > 0 && event->files_are_complete, 1);
    EXPECT(hutch_event_format(event, "pdf", &data, &size, NULL), -ENOENT);
    if (event->type != HUTCH_EVENT_RESULT)
        return 0;
    OK(hutch_event_format(event, event->is_main_result ? "json" : "png", &data, &size, &err));
    printf("%.*s\n", event->is_main_result ? (int)size : 3, data + !event->is_main_result);
    free(data);
    ++*(int *)count;
    return 0;
}

static void cells(void)
{
    int count = 0;
    OK(run("x = 21; print('a\\0é'); open('made.txt', 'w').close(); x * 2"));
    EXPECT(run("{}['k']"), HUTCH_CELL_FAILED);
    OK(run_with("echo $A", (hutch_run_options){ .language = "bash", .envs = LIST("A=b=c") }));
    OK(run_with("from PIL import Image; display(Image.new('L', (1, 1))); {'a': [1]}",
                (hutch_run_options){ .on_event = check_formats, .user_data = &count }));
    EXPECT(count, 2);
    EXPECT(run_with("print(flush=True)\nwhile True: pass",
                    (hutch_run_options){ .on_event = stop_at_output }),
           -ECANCELED);
    OK(run("x"));
    EXPECT(run("'\xff'"), -EINVAL);
}

static int print_context(void *unused, const hutch_context_info *info)
{
    (void)unused;
    return printf("%s in %s\n", info->language, info->cwd) < 0;
}

static void contexts(void)
{
    char *made, *fork;
    const hutch_context_options options = { .size = sizeof options, .cwd = "/tmp" };
    OK(hutch_context_create(sandbox, &options, &made, &err));
    OK(run_with("x = 1", (hutch_run_options){ .context_id = made }));
    OK(hutch_context_fork(sandbox, made, &fork, &err));
    OK(hutch_context_restart(sandbox, made, &err));
    EXPECT(run_with("x", (hutch_run_options){ .context_id = made }), HUTCH_CELL_FAILED);
    OK(run_with("x", (hutch_run_options){ .context_id = fork }));
    OK(hutch_context_remove(sandbox, made, &err));
    EXPECT(hutch_context_interrupt(sandbox, made, &err), -ENOENT);
    OK(hutch_context_list(sandbox, print_context, NULL, &err));
    free(made);
    free(fork);
}

static void note_progress(void *last, uint64_t done_bytes, uint64_t total_bytes)
{
    EXPECT(done_bytes > *(uint64_t *)last && total_bytes == LARGE_BYTES, 1);
    *(uint64_t *)last = done_bytes;
}

static bool is_under_way(void *last)
{
    return *(uint64_t *)last > 0;
}

static int print_file(void *unused, const hutch_file_info *info)
{
    (void)unused;
    return printf("%s %lld\n", info->path, info->is_folder ? -1 : (long long)info->size_bytes) < 0;
}

static const char *large_data(void)
{
    static char data[LARGE_BYTES];
    for (size_t i = 0; i < sizeof data; i++)
        data[i] = (char)(i % 251);
    return data;
}

static void files(void)
{
    const char *name = "d/a b&c=%2F?é", *data = large_data();
    uint64_t last = 0;
    hutch_transfer_options options = { .size = sizeof options,
                                       .on_progress = note_progress,
                                       .user_data = &last };
    int fd = memfd_create("data", 0);
    OK(hutch_file_write(sandbox, name, data, LARGE_BYTES, &err));
    OK(hutch_file_download(sandbox, name, fd, &options, &err));
    EXPECT((long)last, LARGE_BYTES);
    OK(lseek(fd, (off_t)(last = 0), SEEK_SET));
    OK(hutch_file_upload(sandbox, "d/copy", fd, &options, &err));
    EXPECT((long)last, LARGE_BYTES);
    OK(lseek(fd, (off_t)(last = 0), SEEK_SET));
    options.is_cancelled = is_under_way;
    EXPECT(hutch_file_upload(sandbox, "d/copy", fd, &options, &err), -ECANCELED);

    char *back;
    size_t size;
    EXPECT(hutch_file_read(sandbox, "d/copy", LARGE_BYTES - 1, &back, &size, &err), -EFBIG);
    OK(hutch_file_read(sandbox, "d/copy", LARGE_BYTES, &back, &size, &err));
    EXPECT(size == LARGE_BYTES && memcmp(back, data, size) == 0 && !back[size], 1);
    free(back);

    OK(hutch_file_write(sandbox, "empty", NULL, 0, &err));
    OK(hutch_file_make_folder(sandbox, "d", &err));
    OK(hutch_file_move(sandbox, "empty", "d/e/empty", &err));
    OK(hutch_file_remove(sandbox, "d/copy", &err));
    EXPECT(hutch_file_stat(sandbox, "d/copy", NULL, NULL, &err), -ENOENT);
    EXPECT(hutch_file_write(sandbox, "/usr/x", "", 0, &err), -EPERM);
    OK(hutch_file_list(sandbox, "d", 2, print_file, NULL, &err));
}

static int print_output(void *unused, int fd, const char *data, size_t size)
{
    (void)unused;
    return printf("%d:%.*s", fd, (int)size, data) < 0;
}

static bool is_set(void *flag)
{
    return *(bool *)flag;
}

static void commands(void)
{
    bool stops = true;
    hutch_command *command;
    const hutch_command_options options = {
        .size = sizeof options,
        .on_output = print_output,
        .is_cancelled = is_set,
        .user_data = &stops,
        .cwd = "/tmp",
        .envs = LIST("A=b"),
        .flags = HUTCH_COMMAND_STDIN,
    };
    OK(hutch_command_start(sandbox, LIST("sh", "-c", "echo $A $PWD $(wc -c) >&2; exit 3"), &options,
                           &command, &err));
    EXPECT(hutch_command_wait(command, &err), -ECANCELED);
    stops = false;
    OK(hutch_command_write(command, large_data(), LARGE_BYTES, &err));
    OK(hutch_command_close_stdin(command, &err));
    EXPECT(hutch_command_wait(command, &err), 3);
    EXPECT(hutch_command_kill(command, &err), -ENOENT);
    hutch_command_free(command);

    OK(hutch_command_start(sandbox, LIST("sleep", "600"), NULL, &command, &err));
    OK(hutch_command_kill(command, &err));
    EXPECT(hutch_command_wait(command, &err), 128 + SIGKILL);
    hutch_command_free(command);

    OK(hutch_command_start(sandbox, LIST("sleep", "600"), NULL, &command, &err));
    OK(hutch_sandbox_kill(client, hutch_sandbox_id(sandbox), &err));
    EXPECT(hutch_command_wait(command, &err), -ESRCH);
    hutch_command_free(command);
}

static void echo(void *unused, hutch_tool_call *call)
{
    (void)unused;
    char *both;
    EXPECT(asprintf(&both, "[%s,%s]", call->args_json, call->kwargs_json) > 0, 1);
    EXPECT(hutch_tool_return(call, "1,\"error\":{}", NULL), -EINVAL);
    OK(hutch_tool_return(call, both, &err));
    EXPECT(hutch_tool_return(call, both, NULL), -ENOENT);
    free(both);
}

static void refuse(void *exception, hutch_tool_call *call)
{
    if (exception)
        OK(hutch_tool_raise(call, exception, "not today", &err));
}

static void tools(void)
{
    const size_t size = sizeof(hutch_tool);
    const hutch_tool *const list[] = {
        &(hutch_tool){ size, "echo", echo, .description = "Repeats." },
        &(hutch_tool){ size, "refuse", refuse, .user_data = "PermissionError" },
        &(hutch_tool){ size, "silent", .on_call = refuse },
        &(hutch_tool){ size, "twice", .source = "def twice(x):\n    return echo(x)[0] * 2" },
        NULL,
    };
    const hutch_run_options options = { .tools = list };
    OK(run_with("print(echo(2**62 + 1, 'é\\0', k=None), twice(3), echo.__doc__.split()[0])",
                options));
    OK(run_with("from concurrent.futures import ThreadPoolExecutor as Pool\n"
                "sum(answer[0][0] for answer in Pool(8).map(echo, range(40)))",
                options));
    EXPECT(run_with("refuse()", options), HUTCH_CELL_FAILED);
    EXPECT(run_with("silent()", options), HUTCH_CELL_FAILED);
    const hutch_tool *const neither[] = { &(hutch_tool){ .size = size, .name = "a" }, NULL };
    EXPECT(run_with("1", (hutch_run_options){ .tools = neither }), -EINVAL);
}

static void *count_up(void *unused)
{
    for (int i = 0; i < 2; i++)
        OK(hutch_run(sandbox, "n += 1", NULL, NULL));
    return unused;
}

static void threads(void)
{
    pthread_t started[THREADS];
    OK(run("n = 0"));
    for (size_t i = 0; i < THREADS; i++)
        OK(pthread_create(&started[i], NULL, count_up, NULL));
    for (size_t i = 0; i < THREADS; i++)
        OK(pthread_join(started[i], NULL));
    OK(run("n"));
}

/* Programs built against earlier and later headers. */
static void growth(void)
{
    struct {
        hutch_run_options known;
        uint64_t later;
    } larger = { .known = { .size = sizeof larger, .on_event = print_event } };
    OK(hutch_run(sandbox, "1", &larger.known, &err));
    larger.later = 1;
    EXPECT(hutch_run(sandbox, "2", &larger.known, &err), -E2BIG);
    larger.known.size = offsetof(hutch_run_options, is_cancelled);
    larger.known.language = "beyond its size";
    OK(hutch_run(sandbox, "3", &larger.known, &err));
    larger.known.size = 0;
    EXPECT(hutch_run(sandbox, "4", &larger.known, &err), -EINVAL);
}

static void accounts(void)
{
    hutch_sandbox *root, *unknown;
    hutch_command *command;
    char *text;
    size_t size;
    const hutch_command_options options = { .size = sizeof options, .on_output = print_output };
    EXPECT(hutch_sandbox_as(sandbox, "root:", &root, &err), -EINVAL);
    EXPECT(hutch_sandbox_as(sandbox, "", &root, &err), -EINVAL);
    OK(hutch_sandbox_as(sandbox, "root", &root, &err));
    OK(hutch_sandbox_as(root, "a&username=root", &unknown, &err));

    OK(hutch_file_write(root, "secret", "kept", 4, &err));
    EXPECT(hutch_file_read(sandbox, "/root/secret", 9, &text, &size, &err), -EPERM);
    EXPECT(hutch_file_read(unknown, "/root/secret", 9, &text, &size, &err), -EACCES);
    EXPECT(hutch_file_stat(unknown, "/", NULL, NULL, &err), -EACCES);
    OK(hutch_file_stat(root, "secret", print_file, NULL, &err));
    OK(hutch_command_start(root, LIST("stat", "-c%U", "secret"), &options, &command, &err));
    OK(hutch_command_wait(command, &err));
    hutch_command_free(command);
    hutch_sandbox_free(root);
    hutch_sandbox_free(unknown);
    OK(run("import os; os.getuid()"));
}

static int print_execution(void *unused, const hutch_execution_info *info)
{
    (void)unused;
    printf("%s %d %s %.5s\n", info->status, info->is_detached, info->error_name, info->code);
    return 0;
}

static int stop_after_output(void *next_event, const hutch_event *event)
{
    *(uint64_t *)next_event = event->next_event;
    return event->type == HUTCH_EVENT_STDOUT;
}

static void history(void)
{
    const hutch_tool tool = { .size = sizeof tool, .name = "echo", .on_call = echo };
    const hutch_tool *const tools[] = { &tool, NULL };
    const hutch_run_options options = { .size = sizeof options,
                                        .tools = tools,
                                        .idempotency_key = "a" };
    const char *code = "print('early'); print(echo(1)); 7";
    char *id, *again;
    OK(hutch_execution_start(sandbox, code, &options, &id, &err));
    OK(hutch_execution_start(sandbox, code, &options, &again, &err));
    OK(strcmp(id, again));
    free(again);

    hutch_follow_options following = { .size = sizeof following, .on_event = stop_after_output };
    following.user_data = &following.from_event;
    EXPECT(hutch_execution_follow(sandbox, id, &following, &err), -ECANCELED);
    hutch_wait_options waiting = { .size = sizeof waiting,
                                   .on_execution = print_execution,
                                   .timeout_seconds = 1 };
    EXPECT(hutch_execution_wait(sandbox, id, &waiting, &err), -ETIMEDOUT);
    OK(hutch_execution_get(sandbox, id, print_execution, NULL, &err));
    following.on_event = print_event;
    following.tools = tools;
    OK(hutch_execution_follow(sandbox, id, &following, &err));
    free(id);

    OK(hutch_execution_start(sandbox, "while True: pass", NULL, &id, &err));
    OK(hutch_execution_interrupt(sandbox, id, &err));
    EXPECT(hutch_execution_wait(sandbox, id, NULL, &err), HUTCH_CELL_FAILED);
    free(id);
    OK(hutch_execution_list(sandbox, "bash", print_execution, NULL, &err));
    EXPECT(hutch_execution_follow(sandbox, "absent", NULL, &err), -ENOENT);
    EXPECT(hutch_execution_interrupt(sandbox, "../abandon", &err), -ENOENT);
}

static void requests(void)
{
    hutch_response *response;
    const char *line;
    size_t size;
    OK(hutch_request(client, "GET", "/health", NULL, &response, &err));
    EXPECT(hutch_response_read_line(response, &line, &size, &err), 1);
    printf("%s %s\n", hutch_response_header(response, "content-type"), line);
    EXPECT(hutch_response_read_line(response, &line, &size, &err), 0);
    hutch_response_free(response);

    OK(hutch_request(client, "GET", "/teams", NULL, &response, &err));
    EXPECT(hutch_response_check(response, &err), -ENOTSUP);
    EXPECT(err.http_status, 501);
    hutch_response_free(response);

    const hutch_request_options forged = { .size = sizeof forged, .headers = LIST("A: b\r\nC: d") };
    EXPECT(hutch_request(client, "GET", "/health", &forged, &response, &err), -EINVAL);
    EXPECT(hutch_request(client, "GET", "@localhost/", NULL, &response, &err), -EINVAL);
    EXPECT(hutch_sandbox_kill(client, "../health", &err), -ENOENT);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        { "cells", cells },       { "contexts", contexts }, { "files", files },
        { "commands", commands }, { "tools", tools },       { "threads", threads },
        { "growth", growth },     { "requests", requests }, { "accounts", accounts },
        { "history", history },
    };
    EXPECT(argc, 3);
    OK(hutch_client_new(NULL, &client, &err));
    OK(hutch_sandbox_connect(client, argv[2], 0, &sandbox, &err));
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
        if (strcmp(scenarios[i].name, argv[1]) == 0)
            scenarios[i].run();
    hutch_sandbox_free(sandbox);
    hutch_client_free(client);
    return 0;
}
