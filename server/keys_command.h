/* hutchd keys: create, list and revoke. It needs no server, and never talks to one. */
#pragma once

/* arguments follow the word "keys" and end with NULL. Returns the exit status. */
int keys_command(char **arguments);
