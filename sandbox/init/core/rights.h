/*
 * Whose rights init uses.
 *
 * In a sandbox with root, init rests as `user` with no effective capability. Only its saved uid
 * and its permitted set remember more, and an exec loses both. So code that asks for nothing here
 * can do no more than the user can. Without root there is nothing to ask for: init is `user`.
 *
 * In a volume's utility sandbox, which runs no code, `user` acts with root's capabilities.
 *
 * A scope changes the calling thread until the end of a block, and must never span a return to
 * the event loop. Scopes nest, and only the main thread may open one:
 *
 *     AUTO_RIGHTS struct rights_scope scope = { 0 };
 *     if (rights_act_as(&scope, &stream->account, err) < 0)
 *         return error_result(err);
 */
#pragma once

#include "sandbox/confine/privilege.h"
#include "sandbox/confine/spec.h"
#include "sandbox/init/core/accounts.h"

#define AUTO_RIGHTS AUTO(rights_restore)

struct rights {
    const struct account *account;
    uint32_t capabilities;
};

struct rights_scope {
    struct rights outer;
};

/* Goes from the state in which confine() leaves init to the resting one. */
int rights_init(const struct sandbox_spec *spec, struct error *err);

/*
 * The account that a request names, or `user` for an empty name. Without root any other is
 * refused, with EKEYREJECTED and the reason.
 */
int rights_find_account(const char *name, struct account *out, struct error *err);

/* Root, or `user` in a sandbox without root. */
const struct account *rights_highest_account(void);

/* Init's effective ids and capabilities become the account's, which must outlive the scope. */
int rights_act_as(struct rights_scope *scope, const struct account *account, struct error *err);
/* Reaches the processes of every account: for signals and /proc, never for a path from code. */
void rights_oversee(struct rights_scope *scope);
/* Ends a scope, if it is open. Keeps errno. Init exits if it cannot give the rights up. */
void rights_restore(struct rights_scope *scope);

/* kill(), for a process or group of any account. */
int rights_kill(pid_t pid, int signal_number);

/*
 * In a fork of init: becomes the account for good. Root keeps SANDBOX_ROOT_CAPABILITIES, and any
 * other has no capability and an empty bounding set. The process is then not dumpable.
 */
int rights_become(const struct account *account, struct error *err);
