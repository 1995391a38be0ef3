/* What the headers of a request and of a reply have in common. */
#pragma once

#include "common/base.h"

/* Moves past commas and white space, and returns the length of the word there: 0 at the end. */
size_t field_next_word(const char **list);
/* Whether a comma-separated list, which may be NULL, has this word in any case. */
bool field_list_has(const char *list, const char *word);
/* Whether a header is about one connection and its framing, and so is not to be passed on. */
bool field_is_hop_by_hop(const char *name);
