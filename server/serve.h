/* One server's life, from start-up to an orderly stop or its replacement. */
#pragma once

#include "server/foundation.h"

#define EXIT_WORK_LOST 3

struct serve_start {
    char **argv;
    struct supervision *supervision;     /* which the first server begins */
    const struct foundation *foundation; /* NULL for the first server */
};

/* Returns an exit status, or an error if it could not serve. */
int serve(struct options *options, const struct serve_start *start, struct error *err);
/* Call first of all. A drain or a replacement that is asked for during start-up then follows it. */
void serve_hold_signals(void);
