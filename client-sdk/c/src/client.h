/* The two handles, which never change once made, but for the client's spare connections. */
#pragma once

#include "support.h"

#include <curl/curl.h>
#include <pthread.h>

#define CLIENT_SPARE_POOLS 8

struct origin {
    char *url; /* without a closing slash */
    bool is_loopback;
};

struct hutch_client {
    struct origin api, sandboxes;
    char *api_key;
    const char *key_source; /* for the error when it is refused */
    char *ca_file;
    char *owner; /* the key as which an administrator reads, or NULL */

    pthread_mutex_t lock;
    /* Each holds open connections, and serves one request at a time. */
    CURLM *spare_pools[CLIENT_SPARE_POOLS];
    size_t spare_pool_count;
};

struct hutch_sandbox {
    hutch_client *client;
    json_t *access;                              /* owns the strings */
    const char *id, *envd_token, *traffic_token; /* no tokens if the client has an owner */
    char *account;                               /* NULL for the sandbox's default */
};

/* NULL if out of memory. */
CURLM *client_take_pool(hutch_client *client);
void client_return_pool(hutch_client *client, CURLM *pool);
