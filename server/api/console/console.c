#include "server/api/console/console.h"

#include "common/io.h"
#include "server/base/installed.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#define FILE_MAX_BYTES (4 * MIB)
#define INDEX_NAME "index.html"
#define FRAME_NAME "frame.html"

/* Trusted Types with no policy: no script can turn a string into markup or code. */
static const char page_policy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; "
    "connect-src 'self'; frame-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

/*
 * For the document that shows a sandbox's HTML and SVG. It has no origin and no network. A policy
 * in the document narrows script-src to the hash of its one script.
 */
static const char frame_policy[] =
    "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline'; "
    "style-src 'unsafe-inline'; img-src data:; font-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'self'";

static const struct {
    const char *extension, *content_type;
} file_types[] = {
    { ".html", "text/html; charset=utf-8" },
    { ".js", "text/javascript; charset=utf-8" },
    { ".css", "text/css; charset=utf-8" },
    { ".svg", "image/svg+xml" },
};

static const char *content_type_of(const char *name)
{
    const char *extension = strrchr(name, '.');
    for (size_t i = 0; extension && i < ARRAY_SIZE(file_types); i++)
        if (streq(extension, file_types[i].extension))
            return file_types[i].content_type;
    return NULL;
}

static const struct console_file *find_file(const struct console *console, const char *name)
{
    for (size_t i = 0; i < console->file_count; i++)
        if (streq(console->files[i].name, name))
            return &console->files[i];
    return NULL;
}

static int add_file(struct console *console, int dir_fd, const char *name, struct error *err)
{
    AUTO_CLOSE int fd = openat(dir_fd, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_errno(err, "open %s", name);
    size_t size = (size_t)status.st_size;
    if (console->file_count == CONSOLE_FILES_MAX || size > FILE_MAX_BYTES)
        return error_set(err, EFBIG, "there are too many files, or %s is too large", name);

    struct console_file *file = &console->files[console->file_count++];
    *file = (struct console_file){ strdup(name), malloc(size + 1), size, content_type_of(name) };
    if (!file->name || !file->data)
        return error_set(err, ENOMEM, "no memory for %s", name);
    return read_all(fd, file->data, size) < 0 ? error_set(err, EIO, "cannot read %s", name) : 0;
}

static int load(struct console *console, struct error *err)
{
    char path[PATH_MAX];
    if (installed_name("console", path, err) < 0)
        return error_result(err);
    DIR *folder = opendir(path);
    if (!folder)
        return error_errno(err, "open lib/hutch/console");
    int result = 0;
    for (const struct dirent *entry; result == 0 && (entry = readdir(folder));)
        if (content_type_of(entry->d_name))
            result = add_file(console, dirfd(folder), entry->d_name, err);
    closedir(folder);
    if (result == 0 && !find_file(console, INDEX_NAME))
        return error_set(err, ENOENT, "lib/hutch/console has no " INDEX_NAME);
    return result;
}

void console_init(struct console *console)
{
    *console = (struct console){ 0 };
    struct error err;
    if (load(console, &err) < 0) {
        console_done(console);
        log_warning("there is no console: %s", err.message);
    }
}

void console_done(struct console *console)
{
    while (console->file_count > 0) {
        struct console_file *file = &console->files[--console->file_count];
        free(file->name);
        free(file->data);
    }
}

static void reply_file(struct request *request, const struct console_file *file)
{
    bool is_frame = streq(file->name, FRAME_NAME);
    /* The other files have a hash of their content in their names. */
    bool is_document = is_frame || streq(file->name, INDEX_NAME);
    const struct header headers[] = {
        { "Content-Type", file->content_type },
        { "Cache-Control", is_document ? "no-store" : "max-age=31536000, immutable" },
        { "Content-Security-Policy", is_frame ? frame_policy : page_policy },
        { "X-Content-Type-Options", "nosniff" },
        { "Referrer-Policy", "no-referrer" },
        { "X-DNS-Prefetch-Control", "off" },
    };
    request_reply_static(request, file->data, file->size);
    for (size_t i = 0; i < ARRAY_SIZE(headers); i++)
        request_add_reply_header(request, headers[i].name, headers[i].value);
    if (streq(file->name, INDEX_NAME))
        request_add_reply_header(request, "Cross-Origin-Opener-Policy", "same-origin");
}

bool console_is_asked_for(const struct console *console, const struct request *request)
{
    const char *method = request_method(request), *path = request_path(request);
    if (!streq(method, "GET") && !streq(method, "HEAD"))
        return false;
    if (streq(path, "/"))
        return console->file_count > 0 &&
               strstr(request_header(request, "Accept") ?: "", "text/html");
    return streq(path, "/console") || skip_prefix(path, CONSOLE_PATH);
}

void console_reply(const struct console *console, struct request *request)
{
    const char *name = skip_prefix(request_path(request), CONSOLE_PATH);
    request_set_route(request, "GET", CONSOLE_PATH "*");
    const struct console_file *file = name ? find_file(console, *name ? name : INDEX_NAME) : NULL;
    if (console->file_count == 0) {
        request_reply_error(request, 501, "there is no console; the server's log says why");
    } else if (!name) {
        request_reply_empty(request, 302);
        request_add_reply_header(request, "Location", CONSOLE_PATH);
    } else if (file) {
        reply_file(request, file);
    } else {
        request_reply_error(request, 404, "the console has no such file");
    }
}
