/* hutchd template build: installs the requirements of templates. */
#pragma once

/* arguments follow the word "template". Returns the exit status. */
int template_command(char **arguments);
