/* A server's part in its own replacement, which server/supervisor/succession.h describes. */
#pragma once

#include "server/http/http.h"
#include "server/sandboxes/registry.h"

struct giving_way {
    struct supervision *supervision;
    struct registry *registry;
    struct http_server *http;
    const unsigned *stop_requests;
};

/*
 * Call when a successor is ready. Runs the loop until the short work is done, and then stands still
 * for the outcome. Returns whether the successor serves. If not, all is as it was.
 */
bool giving_way_hand_over(const struct giving_way *way);
/*
 * After that, lets go of the sandboxes, and runs the loop until the open streams have ended or the
 * time is up. It then exits, with none of the clean-up that would end sandboxes or their cells.
 */
_Noreturn void giving_way_linger(const struct giving_way *way, double seconds);
