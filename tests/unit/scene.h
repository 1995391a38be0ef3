/*
 * What a sandbox sends is untrusted, and a violation ends that sandbox only.
 *
 * A scene has a neighbour in the middle of a cell while another init follows a script. The
 * neighbour must then finish that cell and serve a new request, and the server must be left with
 * the descriptors that it had before and nothing in its store.
 */
#pragma once

#include "common/file_transfer.h"
#include "common/protocol.h"
#include "tests/unit/rig.h"

#define SCRIPT_MAX_STEPS 4
#define CUT 0 /* in place of a status: the reply must not look complete */

/* A frame or a packet. Its payload is zeros unless given. */
struct step {
    uint32_t type;
    const void *payload;
    size_t size;
    uint32_t claimed_size; /* frames: a header that claims this, and nothing after it */
    bool has_fd;           /* packets */
};

#define HANG_UP UINT32_MAX
/* clang-format off */
#define SAY(kind)            { .type = (kind) }
#define SAY_TEXT(kind, text) { .type = (kind), .payload = (text), .size = sizeof(text) - 1 }
#define SAY_ZEROS(kind, n)   { .type = (kind), .size = (n) }
#define CLAIM(kind, n)       { .type = (kind), .claimed_size = (n) }
#define PASS_FD(kind)        { .type = (kind), .has_fd = true }
#define DECLARE(length)      { .type = MESSAGE_ACCEPTED, .payload = &(const struct file_facts){ .size = (length) }, .size = sizeof(struct file_facts) }
#define FAIL(code, n)        { .type = MESSAGE_FAILED, .payload = &(const struct error){ code, "no" }, .size = (n) }
#define REFUSE(code)         FAIL(code, sizeof(int) + 2)
#define ACCEPT               SAY(MESSAGE_ACCEPTED)
#define BEGIN_CELL           SAY_TEXT(MESSAGE_ACCEPTED, "0123456789abcdef")
#define CONFIRM              SAY_TEXT(MESSAGE_ACCEPTED, "/a")
#define DATA(text)           SAY_TEXT(MESSAGE_DATA, text)
#define RESULT(text)         SAY_TEXT(MESSAGE_ACCEPTED, "s" text)
#define PNG                  SAY_TEXT(MESSAGE_IMAGE, "image/png")
#define END                  SAY(MESSAGE_END)
#define END_FOR_REUSE        SAY_ZEROS(MESSAGE_END, 1)
/* clang-format on */

/* A client's request. If it has a rest, the client sends that only after init has spoken. */
struct exchange {
    const char *target, *headers, *body, *rest;
    uint32_t last_frame; /* after which init speaks */
};

#define INTERPRETER "E2b-Sandbox-Port: 49999\r\n"
#define GONE 502, "not found"

extern const struct exchange cell, tool, download;

struct call_in_flight {
    const struct exchange *exchange;
    int client, stream;
};

struct scene {
    struct rig rig;
    struct played_init neighbour;
    struct call_in_flight neighbours_cell;
    size_t fd_count;
};

void play_frames(int *stream, const struct step script[SCRIPT_MAX_STEPS]);
void play_packet(struct played_init *init, const struct step *step);
struct call_in_flight begin_call(const struct rig *rig, const struct played_init *init,
                                 const struct exchange *exchange);
struct reply finish_call(const struct rig *rig, struct call_in_flight *call);
void assert_reply(struct reply reply, int status, const char *part);
void assert_serves(const struct rig *rig, const struct played_init *init);
void assert_gone(const struct rig *rig, struct played_init *init);
void scene_init(struct scene *scene);
void scene_done(struct scene *scene);

#define SCENE(name)                                                                                \
    AUTO(scene_done) struct scene name;                                                            \
    scene_init(&(name))
