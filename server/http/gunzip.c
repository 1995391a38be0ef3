#include "server/http/gunzip.h"

#define ZLIB_CONST
#include <zlib.h>

/* Deflate expands by 1,032 to 1 at most. */
#define INPUT_STEP_BYTES KIB
#define OUTPUT_STEP_BYTES (64 * KIB)
#define GZIP_ONLY 16

struct gunzip {
    z_stream stream;
    bool member_ended;
};

struct gunzip *gunzip_new(void)
{
    AUTO_FREE struct gunzip *gunzip = calloc(1, sizeof *gunzip);
    if (!gunzip || inflateInit2(&gunzip->stream, GZIP_ONLY + MAX_WBITS) != Z_OK)
        return NULL;
    return take_pointer(&gunzip);
}

void gunzip_free(struct gunzip *gunzip)
{
    if (gunzip)
        inflateEnd(&gunzip->stream);
    free(gunzip);
}

ssize_t gunzip_feed(struct gunzip *gunzip, const char *data, size_t size, struct buffer *out,
                    struct error *err)
{
    z_stream *stream = &gunzip->stream;
    if (gunzip->member_ended)
        inflateReset(stream); /* members may follow one another */
    stream->next_in = (const Bytef *)data;
    stream->avail_in = (uInt)MIN(size, INPUT_STEP_BYTES);

    int status;
    do {
        if (!(stream->next_out = (Bytef *)buffer_reserve(out, OUTPUT_STEP_BYTES)))
            return error_set(err, ENOMEM, "no memory to inflate the body");
        stream->avail_out = OUTPUT_STEP_BYTES;
        status = inflate(stream, Z_NO_FLUSH);
        buffer_commit(out, OUTPUT_STEP_BYTES - stream->avail_out);
    } while (status == Z_OK && stream->avail_out == 0);

    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
        return error_set(err, EINVAL, "the body is not valid gzip: %s",
                         stream->msg ? stream->msg : zError(status));
    gunzip->member_ended = status == Z_STREAM_END;
    return (const char *)stream->next_in - data;
}

int gunzip_finish(const struct gunzip *gunzip, struct error *err)
{
    return gunzip->member_ended ? 0 : error_set(err, EINVAL, "the gzip body is cut short");
}
