/*
 * The real server, from HTTP down to the instances, with the test on both sides of it: as the
 * client on loopback, and as each sandbox's init.
 *
 * Only the template is replaced. It forks a process that does nothing but wait to be killed, and
 * hands the control socket to the test. There is one thread: whatever waits runs the server's loop.
 */
#pragma once

#include "server/api/router/router.h"
#include "server/builds/builds.h"
#include "server/http/http.h"
#include "server/store/archive_transfer.h"
#include "tests/unit/support.h"

#include <netinet/in.h>

#define API_KEY KEY_PREFIX "0123456789abcdef"

struct rig {
    struct ev_loop *loop;
    struct registry_options options;
    struct template_list templates;
    struct host host;
    struct key key;
    struct keys keys;
    struct registry registry;
    struct library library;
    struct router router;
    struct http_server *http;
    ev_prepare before_waiting;
    struct sockaddr_in address;
    char data_path[32]; /* empty unless it has a store */
    int data_fd;
};

/* The far end of one sandbox. */
struct played_init {
    pid_t pid;
    int control;
    char id[SANDBOX_ID_BYTES];
    char headers[256]; /* that take a request to it */
    char mcp_headers[128];
};

struct reply {
    int status; /* 0 if the connection closed before one came */
    bool is_whole;
    char body[1024];
};

void rig_init(struct rig *rig, uint32_t pool_size);
void rig_done(struct rig *rig);
/* In a temporary folder, with the store's own threads. There is no freezer. */
void rig_open_store(struct rig *rig);
size_t rig_count_archives(const struct rig *rig);

/* Returns the connection. Unless unsent_bytes is 0, the body is declared that much longer. */
int client_request(const struct rig *rig, const char *method_and_target, const char *headers,
                   const char *body, size_t unsent_bytes);
/* With the API key, to /sandboxes, then any init's id, then route. */
int client_request_control(const struct rig *rig, const char *method,
                           const struct played_init *init, const char *route);
int client_request_sandbox(const struct rig *rig);
/* Reads until the server closes the connection, then closes it too. */
struct reply client_await_reply(const struct rig *rig, int *client);

/* Waits for the server to ask the template for a sandbox. */
struct played_init init_await_spawn(const struct rig *rig);
/* Takes a spawned init through a proper start, for a client that has asked for a sandbox. */
void init_start(const struct rig *rig, struct played_init *init, int *client);
struct played_init init_create(const struct rig *rig);
/* Accepts the next stream, and reads it up to the first frame of this type. */
int init_await_stream(const struct rig *rig, const struct played_init *init, uint32_t type);
/* The same for a save or a restore. It keeps the archive's socket, which the other closes. */
struct archive_sockets init_await_transfer(const struct rig *rig, const struct played_init *init,
                                           uint32_t type);
/* Waits until the server has closed its control socket, and killed and reaped its process. */
void init_await_death(const struct rig *rig, struct played_init *init);
