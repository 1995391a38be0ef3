#include "sandbox/egress/body_scan.h"

#define HTTP_SLASH 0x485454502f /* "HTTP/" */
#define FIVE_BYTES_IN_CAPITALS 0xdfdfdfdfff
#define GET 0x474554
#define THREE_BYTES 0xffffff

/*
 * Servers differ in what else they accept, but every such line names its version or is HTTP/0.9's
 * GET, and then ends. Compact JSON has no line break, so it never counts.
 */
bool body_scan_feed(struct body_scan *scan, const char *data, size_t size)
{
    uint64_t recent = scan->recent_bytes;
    for (size_t i = 0; i < size; i++) {
        if (scan->has_mark && (data[i] == '\n' || data[i] == '\r'))
            return true;
        recent = recent << 8 | (unsigned char)data[i];
        if ((recent & FIVE_BYTES_IN_CAPITALS) == HTTP_SLASH || (recent & THREE_BYTES) == GET)
            scan->has_mark = true;
    }
    scan->recent_bytes = recent;
    return false;
}
