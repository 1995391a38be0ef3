/*
 * Writing a sandbox to the store: to pause it, to outlast the server, or to copy it. Each of these
 * begins CHANGE_SAVING, so none may be asked during a change. A failure leaves the sandbox whole.
 */
#pragma once

#include "server/sandboxes/sandbox.h"

struct copy_request {
    bool with_variables;
    bool is_lasting; /* a record will name the archive */
    /* Called once, from the loop. With an error the other three are NULL. All are borrowed. */
    void (*on_copied)(void *owner, struct sandbox *source, struct archive *archive,
                      json_t *not_carried, const struct error *err);
    void *owner;
};

int sandbox_copy(struct sandbox *sandbox, const struct copy_request *request, struct error *err);
/* The waiter hears once it is durable. Without memory, only its files go on. */
/* The reason, for its log, is a static clause such as "a client paused it". */
int sandbox_pause(struct sandbox *sandbox, bool with_memory, const char *reason,
                  struct waiter *waiter, struct error *err);

/*
 * Gives its memory back once it is saved, and its next use wakes it. The note, which is static,
 * tells its owner why. It takes the place of a copy, and may free the sandbox.
 */
void sandbox_evict(struct sandbox *sandbox, bool with_variables, const char *note);
/* Fails the archive that is being written, for want of memory. It may free the sandbox. */
void sandbox_give_up_save(struct sandbox *sandbox);

/* These two have no caller to refuse, and may free the sandbox. */
void sandbox_pause_on_timeout(struct sandbox *sandbox);
/* No quota applies. It takes the place of a copy, or of an earlier save for the stop. */
void sandbox_save_for_stop(struct sandbox *sandbox, double seconds_for_variables);

bool sandbox_is_being_copied(const struct sandbox *sandbox);
/* False once the archive is whole, and only its record is awaited. */
bool sandbox_is_writing(const struct sandbox *sandbox);
bool sandbox_is_writing_for_stop(const struct sandbox *sandbox);

void saving_abandon(struct saving *saving, const struct error *cause);
/* Monotonic. */
double saving_began_at(const struct saving *saving);
