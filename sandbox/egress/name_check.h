/*
 * Holds back what a sandbox sends until it is known to ask for the name that was dialled. Many
 * sites share an address, so an allowed name would otherwise be a door to all of them.
 *
 * TLS is checked once, in its hello. HTTP is checked in every request of the connection. Other
 * protocols pass, except on the web's own ports.
 */
#pragma once

#include "common/error.h"

/* The most that stays unapproved before the check gives up. */
#define NAME_CHECK_MAX_BYTES (32 * KIB)

enum name_check_state {
    NAME_CHECK_OFF, /* everything passes from here on */
    NAME_CHECK_START,
    NAME_CHECK_BEFORE_FIRST_LINE, /* these two are for what seems to be another protocol */
    NAME_CHECK_FIRST_LINE,
    NAME_CHECK_HEAD,
    NAME_CHECK_CHUNK_SIZE,
    NAME_CHECK_CHUNK_END,
    NAME_CHECK_LAST_CHUNK_END,
};

struct name_check {
    const char *name;
    bool web_only;
    enum name_check_state state;
    uint64_t opaque_bytes; /* of a body or a chunk, before the state applies again */
    uint64_t requests;
    char recent[5];     /* the last bytes of the first line */
    bool awaits_switch; /* the first request asked for a WebSocket */
};

/* name must outlive the check. A zeroed struct is a check that is off. */
void name_check_init(struct name_check *check, const char *name, bool web_only);
/* Given what is not yet approved, returns how much of it may now be sent. */
ssize_t name_check_feed(struct name_check *check, const char *data, size_t size, struct error *err);
/* The same for what feeding left over, once no more will come: all of it, or an error. */
ssize_t name_check_finish(struct name_check *check, const char *data, size_t size,
                          struct error *err);
/* While awaits_switch is set, give it the start of the server's answer. */
void name_check_see_answer(struct name_check *check, const char *data, size_t size);
