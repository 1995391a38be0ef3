#include "sandbox/toolset/preview.h"

#include "common/io.h"
#include "common/json.h"
#include "sandbox/files/layout.h"
#include "sandbox/files/own_program.h"
#include "sandbox/toolset/link.h"

#include <fcntl.h>
#include <sys/wait.h>

#define REPLY_MAX_BYTES (TOOLSET_IMAGES_MAX_BYTES + MIB)
#define PDF_MARK "%PDF-"

static bool is_bmp(const char *head, size_t size)
{
    return size > 10 && memcmp(head, "BM", 2) == 0 && memcmp(head + 6, "\0\0\0\0", 4) == 0;
}

static bool is_tiff(const char *head, size_t size)
{
    static const char marks[][5] = { "II*\0", "MM\0*", "II+\0", "MM\0+" };
    for (size_t i = 0; size > 4 && i < ARRAY_SIZE(marks); i++)
        if (memcmp(head, marks[i], 4) == 0)
            return true;
    return false;
}

const char *preview_kind(const char *path, const char *head, size_t size)
{
    if (toolset_sniff_image(head, size) || is_bmp(head, size) || is_tiff(head, size))
        return "picture";
    /* Readers allow for junk before a PDF, but a text may merely speak of the mark. */
    const char *mark = memmem(head, MIN(size, KIB), PDF_MARK, strlen(PDF_MARK));
    return mark && (mark == head || strcasecmp(strrchr(path, '.') ?: "", ".pdf") == 0) ? "pdf"
                                                                                       : NULL;
}

/* With -I and -S, nothing that the user has installed or set comes before the runtime's packages.
 */
_Noreturn static void become_python(int file, int output, const json_t *request)
{
    char *python = system_is_foreign() ? SANDBOX_FOREIGN_VENV_DIR "/bin/python"
                                       : SANDBOX_VENV_DIR "/bin/python";
    char script[] = SANDBOX_KERNEL_DIR "/preview.py";
    char *arguments[] = { python, "-ISB", script, json_dumps(request, 0), NULL };
    if (dup2(file, STDIN_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0 &&
        dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO) >= 0)
        execve(python, arguments, (char *[]){ NULL });
    _exit(EXIT_FAILURE);
}

static int ask_python(int file, const json_t *request, json_t **out, struct error *err)
{
    int ends[2];
    if (!request || pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "start Python");
    AUTO_CLOSE int output = ends[0];
    pid_t pid = fork();
    if (pid == 0)
        become_python(file, ends[1], request);
    close_fd(&ends[1]);
    if (pid < 0)
        return error_errno(err, "start Python");

    AUTO_BUFFER struct buffer reply = { 0 };
    int result = file_load(output, "the preview", REPLY_MAX_BYTES, &reply, err), status = 0;
    close_fd(&output);
    waitpid(pid, &status, 0);
    if (result < 0)
        return result;
    char how[WAIT_STATUS_TEXT_BYTES];
    *out = json_parse(buffer_data(&reply), buffer_size(&reply), JSON_ALLOW_NUL, NULL);
    return *out ? 0
                : error_set(
                      err, EIO,
                      "its reader ended with %s. The file may be damaged, or need too much memory",
                      describe_wait_status(status, how));
}

int preview_show(int fd, const char *kind, int64_t first_page, int64_t last_page,
                 struct answer *answer, struct error *err)
{
    AUTO_JSON json_t *request = json_pack(
        "{ss ss sI sI si si si si}", "kind", kind, "packages", SANDBOX_RUNTIME_DIR "/site-packages",
        "first", (json_int_t)first_page, "last", (json_int_t)last_page, "seconds",
        TOOLSET_SEARCH_SECONDS, "text_bytes", (int)TOOLSET_TEXT_BYTES, "image_count",
        TOOLSET_IMAGES_MAX, "images_bytes", (int)TOOLSET_IMAGES_MAX_BYTES);
    AUTO_JSON json_t *reply = NULL;
    if (ask_python(fd, request, &reply, err) < 0)
        return error_result(err);
    const json_t *text = json_get(reply, "text");
    if (!json_is_string(text))
        return error_set(err, EINVAL, "%s",
                         json_plain_text(json_get(reply, "error")) ?: "no reply");
    answer_add(answer, json_string_value(text), json_string_length(text));
    answer->images = json_incref(json_get(reply, "images"));
    return 0;
}
