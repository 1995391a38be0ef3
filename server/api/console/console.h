/*
 * Serves the web console's files at /console/. They are read once, at start-up, so a request never
 * reaches the file system, and an upgrade on disk cannot mix two versions. They hold no secret and
 * need no key: the page asks for one, and uses the public API with it.
 */
#pragma once

#include "server/http/request.h"

#define CONSOLE_PATH "/console/"
#define CONSOLE_FILES_MAX 32

struct console_file {
    char *name, *data;
    size_t size;
    const char *content_type;
};

struct console {
    struct console_file files[CONSOLE_FILES_MAX];
    size_t file_count; /* 0 if there is no console */
};

/* The server can do without a console, so a failure is logged, and told to whoever asks for it. */
void console_init(struct console *console);
/* Only once no request is left. Accepts a zeroed console. */
void console_done(struct console *console);

/* Judges by the method and the path. The caller must rule out requests for a sandbox. */
bool console_is_asked_for(const struct console *console, const struct request *request);
void console_reply(const struct console *console, struct request *request);
