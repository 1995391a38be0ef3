#include "server/sandboxes/live_record.h"

#include "common/json.h"

#include <sys/mman.h>

/* Metadata, variables, rules and a log, with every character escaped. */
#define TEXT_MAX_BYTES (16 * MIB)

/* Linux writes within one page either whole or not at all. */
struct header {
    struct span {
        uint32_t offset, size;
    } text;
    uint8_t is_restrained;
};

static struct header read_header(int fd)
{
    struct header header = { 0 };
    return pread(fd, &header, sizeof header, 0) < 0 ? (struct header){ 0 } : header;
}

int live_record_new(struct error *err)
{
    int fd = memfd_create("live-record", MFD_CLOEXEC);
    return fd < 0 ? error_errno(err, "create the sandbox's live record") : fd;
}

int live_record_write(int fd, const json_t *json, struct error *err)
{
    AUTO_BUFFER struct buffer text = { 0 };
    if (json_append(&text, json) < 0 || buffer_size(&text) > TEXT_MAX_BYTES)
        return error_set(err, ENOMEM, "no memory for the sandbox's live record");
    struct span last = read_header(fd).text;
    struct span next = { sizeof(struct header), (uint32_t)buffer_size(&text) };
    if (last.size > 0 && next.offset + next.size > last.offset)
        next.offset = last.offset + last.size;
    errno = ENOMEM;
    if (pwrite(fd, buffer_data(&text), next.size, next.offset) != next.size ||
        pwrite(fd, &next, sizeof next, offsetof(struct header, text)) != sizeof next ||
        ftruncate(fd, next.offset + next.size) < 0)
        return error_errno(err, "write the sandbox's live record");
    return 0;
}

int live_record_read(int fd, json_t **out, struct error *err)
{
    struct span span = read_header(fd).text;
    *out = NULL;
    if (span.size == 0)
        return 0;
    AUTO_FREE char *text = span.size <= TEXT_MAX_BYTES ? malloc(span.size) : NULL;
    if (!text || pread(fd, text, span.size, span.offset) != span.size)
        return error_set(err, EIO, "a sandbox's live record cannot be read");
    return json_parse_object(text, span.size, out, err);
}

void live_record_clear(int fd)
{
    if (fd >= 0)
        TEMP_FAILURE_RETRY(ftruncate(fd, 0));
}

void live_record_set_restrained(int fd, bool is_restrained)
{
    if (fd >= 0)
        TEMP_FAILURE_RETRY(
            pwrite(fd, &(uint8_t){ is_restrained }, 1, offsetof(struct header, is_restrained)));
}

bool live_record_is_restrained(int fd)
{
    return read_header(fd).is_restrained;
}
