/*
 * Keeping web pages out. A browser names the page in Origin, and where a page has pointed its own
 * name at 127.0.0.1, it gives that name in Host. A page can forge neither header, nor omit Host.
 */
#pragma once

#include "common/error.h"

#define ALLOWED_HOSTS_MAX 32
#define HOST_NAME_BYTES 254

/* Names that clients may use for this server, besides those of loopback. */
struct allowed_hosts {
    char names[ALLOWED_HOSTS_MAX][HOST_NAME_BYTES];
    size_t count;
};

int allowed_hosts_add(struct allowed_hosts *hosts, const char *name, struct error *err);

/* host and origin are the headers, or NULL. Fails with EACCES. */
int origin_check(const struct allowed_hosts *hosts, bool listens_on_loopback, const char *host,
                 const char *origin, bool is_upgrade, struct error *err);
/* Whether origin_check would pass the requests of a page that we serve under this Host. */
int origin_check_own_page(const struct allowed_hosts *hosts, const char *host, struct error *err);
