#include "common/http_token.h"

#define TOKEN_CHARACTERS                                                                           \
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~"

bool http_is_token_character(char c)
{
    return c != '\0' && strchr(TOKEN_CHARACTERS, c);
}

size_t http_token_length(const char *text)
{
    return strspn(text, TOKEN_CHARACTERS);
}

bool http_is_token(const char *text)
{
    return *text && !text[http_token_length(text)];
}
