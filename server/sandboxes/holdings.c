#include "server/sandboxes/holdings.h"

#include "sandbox/confine/identity.h"

_Static_assert(sizeof(struct instance_holding) <= HOLDING_MAX_BYTES, "it must fit a holding");

bool holding_read_instance(const struct holding *holding, struct instance_holding *out)
{
    if (holding->size != sizeof *out)
        return false;
    memcpy(out, holding->payload, sizeof *out);
    out->origin[sizeof out->origin - 1] = '\0';
    return out->kind == HOLDING_OF_INSTANCE && out->slot <= IDENTITY_RANGE_MAX &&
           HELD_FIRST_SOCKET + (size_t)out->socket_count <= holding->fd_count;
}

bool holding_read_link(const struct holding *holding, struct link_holding *out)
{
    if (holding->size != sizeof *out)
        return false;
    memcpy(out, holding->payload, sizeof *out);
    out->policy[sizeof out->policy - 1] = '\0';
    return out->kind == HOLDING_OF_LINK && holding->fd_count == HELD_LINK_FD_COUNT;
}
