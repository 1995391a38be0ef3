/* Tells a service manager, such as systemd with Type=notify, how the server is doing. */
#pragma once

#include "common/base.h"

/*
 * Connects to NOTIFY_SOCKET, which may take privilege, and removes that from the environment.
 * Returns -1 if there is none, which notify_send accepts.
 */
int notify_open(void);
/* Sends NAME=value lines, if they only tell of the server's state. Waits briefly for a busy manager
 * if must_arrive, and otherwise never. */
void notify_send(int fd, bool must_arrive, const char *text, size_t size);
