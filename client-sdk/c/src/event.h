/* One line of a cell's events, as the caller sees it. */
#pragma once

#include "support.h"

struct event_sink {
    hutch_event_fn *on_event; /* may be NULL */
    void *user_data;
    char execution_id[64]; /* empty until the server has named it */
    uint64_t next_event;   /* how many have been received */
};

/* 0 for one that callers do not see, such as a keepalive or an event of a later server. */
hutch_event_type event_find_type(const json_t *fields);
/* How many events the line stands for. */
uint64_t event_count(const json_t *fields);
int event_report(const struct event_sink *sink, const char *line, const json_t *fields,
                 hutch_error *err);
