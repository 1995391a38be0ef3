#include "envelope.h"

#include "refusal.h"

#include <arpa/inet.h>

#define HEAD_BYTES 5
#define IS_LAST 2

int envelope_write(struct buffer *out, const json_t *message, hutch_error *err)
{
    if (buffer_append(out, (char[HEAD_BYTES]){ 0 }, HEAD_BYTES) < 0 ||
        json_append(out, message) < 0)
        return fail_no_memory(err);
    uint32_t size = htonl((uint32_t)(buffer_size(out) - HEAD_BYTES));
    memcpy(out->memory + 1, &size, sizeof size);
    return 0;
}

int envelope_read(struct envelope_reader *reader, json_t **out, hutch_error *err)
{
    const char *data;
    int result;
    if (!reader->has_head) {
        if ((result = http_read_exactly(reader->response, HEAD_BYTES, &data, err)) < 0)
            return result;
        memcpy(&reader->size, data + 1, sizeof reader->size);
        reader->size = ntohl(reader->size);
        reader->is_last = data[0] & IS_LAST;
        reader->has_head = true;
    }
    if ((result = http_read_exactly(reader->response, reader->size, &data, err)) < 0)
        return result;
    reader->has_head = false;
    AUTO_JSON json_t *message = NULL;
    if ((result = parse_reply(data, reader->size, &message, err)) < 0)
        return result;
    if (reader->is_last && json_get(message, "error"))
        return refusal_explain(0, json_get(message, "error"), NULL, err);
    if (reader->is_last)
        return fail(err, EPROTO, "the command's events stopped before its end");
    *out = take_pointer(&message);
    return 0;
}

void envelope_reader_done(struct envelope_reader *reader)
{
    hutch_response_free(reader->response);
    *reader = (struct envelope_reader){ 0 };
}
