#include "server/http/fields.h"

#define SEPARATORS ", \t"

size_t field_next_word(const char **list)
{
    *list += strspn(*list, SEPARATORS);
    return strcspn(*list, SEPARATORS);
}

bool field_list_has(const char *list, const char *word)
{
    for (size_t length; list && (length = field_next_word(&list)) > 0; list += length)
        if (length == strlen(word) && strncasecmp(list, word, length) == 0)
            return true;
    return false;
}

bool field_is_hop_by_hop(const char *name)
{
    return field_list_has("Connection, Content-Length, Keep-Alive, Proxy-Authenticate, "
                          "Proxy-Authorization, Proxy-Connection, TE, Trailer, Transfer-Encoding, "
                          "Upgrade",
                          name);
}
