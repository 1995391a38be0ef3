/* hutchd reload: asks the running server to replace itself, and waits for the outcome. */
#pragma once

/* Returns an exit status. */
int reload_command(char **arguments);
