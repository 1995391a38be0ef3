/* HTTP's tokens (RFC 9110, section 5.6.2), such as methods and the names of headers. */
#pragma once

#include "common/base.h"

bool http_is_token_character(char c);
/* Of the token with which text begins, or 0. */
size_t http_token_length(const char *text);
bool http_is_token(const char *text);
