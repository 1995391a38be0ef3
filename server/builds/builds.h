/* What is done to keys' templates and their builds from outside, up to the server's end. */
#pragma once

#include "server/builds/library.h"

/* -ENOSYS where this server builds nothing for keys, or else as registry_check_open. */
int builds_check_offered(const struct registry *registry, struct error *err);
/* Starts a waiting build with E2B's request. If that is refused, the build ends with the error. */
int builds_start(struct build *build, const struct key *key, json_t *body, struct error *err);
/* Ends its builds first. */
int builds_delete_template(struct key_template *tpl, struct waiter *waiter, struct error *err);

/* Call once the store may be changed. The cause completes "the build was interrupted, because". */
void builds_open(struct library *library, const char *cause);
/* Deletes the templates of revoked keys. Those of a key that is merely missing are kept. */
void builds_follow_keys(struct library *library, const struct keys *keys);
/* Ends every build that is under way, with that cause. A replaced server leaves the rows alone. */
void builds_close(struct library *library, const char *cause);
/* Call just before fleet_end. Accepts a zeroed library. */
void builds_done(struct library *library);
