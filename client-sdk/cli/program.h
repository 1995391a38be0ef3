/* The cells of a script or a notebook. */
#pragma once

#include "cli.h"
#include "common/buffer.h"

#define AUTO_PROGRAM AUTO(program_done)

struct cell {
    char *code;    /* UTF-8 with \n line ends */
    size_t number; /* among all of a notebook's cells, from 1; 0 in a script */
    bool may_fail;
};

struct program {
    struct cell *cells;
    size_t cell_count;
    char language[64];    /* in lower case; the sandbox knows whether it has that one */
    bool is_notebook;     /* otherwise it has one cell */
    struct buffer source; /* in place of that cell's code: a Python file, which Python decodes */
};

/* Does nothing if the program has a language already. */
void program_set_language(struct program *program, const char *language);
/* Whether it runs as a script, with a name and arguments. Other code is sent as it stands. */
bool program_is_script(const struct program *program);
/* Zero the program first, and set a language that the user chose. A path of "-" is standard
 * input. */
int program_read(struct program *program, const char *path, hutch_error *err);
int program_from_code(struct program *program, const char *code, hutch_error *err);
void program_done(struct program *program);
