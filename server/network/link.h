/*
 * One sandbox's tie to egress: its policy goes down, and decisions come up for its log.
 *
 * hutchd keeps the sandbox's sockets too. So it can open a port at once when a rule names one, and
 * attach the sandbox again to a new egress process, with only its connections lost.
 */
#pragma once

#include "server/base/sandbox_log.h"
#include "server/base/secret.h"
#include "server/base/waiter.h"
#include "server/network/egress.h"
#include "server/network/last_report.h"

struct network_link;

/* err is NULL once egress has applied the policy. */
typedef void policy_applied_fn(void *owner, const struct error *err);

/* The sockets, DNS first, and the log are borrowed. NULL if out of memory. */
struct network_link *network_link_new(struct ev_loop *loop, struct egress_process *egress,
                                      const int *sockets, size_t socket_count,
                                      struct sandbox_log *log);
/* Call at once. What egress relays is added to total, which must outlast the reports. */
void network_link_count_in(struct network_link *link, struct traffic *total,
                           struct last_reports *reports);
/* A waiter gets -ENOENT. */
void network_link_free(struct network_link *link);

/* On failure the old policy stands. on_applied may be NULL; only one caller can wait at a time. */
int network_link_set_policy(struct network_link *link, const json_t *policy,
                            policy_applied_fn *on_applied, void *owner, struct error *err);
void network_link_stop_waiting(struct network_link *link);
/*
 * For a policy that differs only in its secrets. The waiter, which may be NULL, hears once egress
 * no longer uses the old ones. A NULL policy, as for want of memory, cuts the sandbox off.
 */
void network_link_renew(struct network_link *link, const json_t *policy, struct waiter *waiter);

/*
 * For a running sandbox under new settings. Opens what it can of a policy's ports. The sandbox's
 * log names the rest, and this and later policies are set without them.
 */
void network_link_make_do(struct network_link *link, const json_t *json);
/* For a successor. Returns the socket to egress, which stays the link's own, or -1. */
int network_link_describe(const struct network_link *link, char policy_digest[SECRET_HASH_BYTES]);
/*
 * Takes over such a socket of an earlier server. Its egress relays the connections that were open,
 * for as long as the policy stays the same.
 */
void network_link_add_earlier(struct network_link *link, int fd, const char *policy_digest);
/* Frees it, and leaves the earlier connections to a successor. */
void network_link_let_go(struct network_link *link);
