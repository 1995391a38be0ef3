#include "common/json_scan.h"

#include <ctype.h>

/* Python refuses to parse integers of some thousand digits. */
#define NUMBER_MAX_BYTES 400

struct scanner {
    const char *at, *end;
};

static bool take(struct scanner *scanner, const char *any_of)
{
    bool found = scanner->at < scanner->end && *scanner->at && strchr(any_of, *scanner->at);
    scanner->at += found;
    return found;
}

static void skip_spaces(struct scanner *scanner)
{
    while (take(scanner, " "))
        continue;
}

static bool take_token(struct scanner *scanner, const char *token)
{
    skip_spaces(scanner);
    size_t size = strlen(token);
    bool found =
        (size_t)(scanner->end - scanner->at) >= size && memcmp(scanner->at, token, size) == 0;
    scanner->at += found ? size : 0;
    return found;
}

static bool take_escape(struct scanner *scanner)
{
    if (!take(scanner, "u"))
        return take(scanner, "\"\\/bfnrt");
    int digits = 0;
    while (digits < 4 && take(scanner, "0123456789abcdefABCDEF"))
        digits++;
    return digits == 4;
}

static bool take_string(struct scanner *scanner)
{
    if (!take_token(scanner, "\""))
        return false;
    while (scanner->at < scanner->end) {
        unsigned char c = (unsigned char)*scanner->at++;
        if (c == '"')
            return true;
        if (c < ' ' || c > 0x7F || (c == '\\' && !take_escape(scanner)))
            return false;
    }
    return false;
}

static bool take_digits(struct scanner *scanner)
{
    const char *start = scanner->at;
    while (scanner->at < scanner->end && isdigit((unsigned char)*scanner->at))
        scanner->at++;
    return scanner->at > start;
}

static bool take_number(struct scanner *scanner)
{
    const char *start = scanner->at;
    take(scanner, "-");
    if ((!take(scanner, "0") && !take_digits(scanner)) ||
        (take(scanner, ".") && !take_digits(scanner)))
        return false;
    if (take(scanner, "eE")) {
        take(scanner, "+-");
        if (!take_digits(scanner))
            return false;
    }
    return scanner->at - start <= NUMBER_MAX_BYTES;
}

static bool take_scalar(struct scanner *scanner)
{
    skip_spaces(scanner);
    if (scanner->at < scanner->end && *scanner->at == '"')
        return take_string(scanner);
    return take_token(scanner, "true") || take_token(scanner, "false") ||
           take_token(scanner, "null") || take_number(scanner);
}

/* Without recursion: closers holds what will end each container that is open. */
static bool take_value(struct scanner *scanner)
{
    const char *closers[JSON_SCAN_MAX_DEPTH];
    size_t depth = 0;
    for (;;) {
        if (depth > 0 && *closers[depth - 1] == '}' &&
            !(take_string(scanner) && take_token(scanner, ":")))
            return false;
        const char *closer = take_token(scanner, "[") ? "]" : take_token(scanner, "{") ? "}" : NULL;
        if (closer && !take_token(scanner, closer)) {
            if (depth == JSON_SCAN_MAX_DEPTH)
                return false;
            closers[depth++] = closer;
            continue;
        }
        if (!closer && !take_scalar(scanner))
            return false;
        while (depth > 0 && take_token(scanner, closers[depth - 1]))
            depth--;
        if (depth == 0 || !take_token(scanner, ","))
            return depth == 0;
    }
}

static bool take_member(struct scanner *scanner, json_member_fn *on_member, void *context)
{
    skip_spaces(scanner);
    const char *name = scanner->at;
    if (!take_string(scanner))
        return false;
    size_t name_size = (size_t)(scanner->at - name);
    if (!take_token(scanner, ":"))
        return false;
    skip_spaces(scanner);
    const char *value = scanner->at;
    return take_value(scanner) &&
           on_member(context, name, name_size, value, (size_t)(scanner->at - value));
}

bool json_scan_object(const char *data, size_t size, json_member_fn *on_member, void *context)
{
    struct scanner scanner = { data, data + size };
    if (!take_token(&scanner, "{"))
        return false;
    if (take_token(&scanner, "}"))
        return scanner.at == scanner.end;
    do {
        if (!take_member(&scanner, on_member, context))
            return false;
    } while (take_token(&scanner, ","));
    return take_token(&scanner, "}") && scanner.at == scanner.end;
}
