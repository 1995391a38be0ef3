#include "server/config/upstream_ca.h"

#include "server/base/small_file.h"

#include <openssl/pem.h>

#define FILE_MAX_BYTES (64 * KIB) /* it becomes an argument of egress */

int upstream_ca_load(const char *path, char **out, struct error *err)
{
    AUTO(small_file_done) struct small_file file = { 0 };
    if (small_file_load(&file, path, FILE_MAX_BYTES, err) < 0)
        return error_wrap(err, "%s", path);
    BIO *from = BIO_new_mem_buf(file.bytes, (int)file.size), *to = BIO_new(BIO_s_mem());
    bool is_whole = from && to;
    for (X509 *one; is_whole && (one = PEM_read_bio_X509(from, NULL, NULL, NULL)); X509_free(one))
        is_whole = PEM_write_bio_X509(to, one);
    char *text = NULL;
    long size = is_whole ? BIO_get_mem_data(to, &text) : 0;
    char *copy = size > 0 ? strndup(text, (size_t)size) : NULL;
    BIO_free(from);
    BIO_free(to);
    if (!copy)
        return error_set(err, EINVAL, "%s holds no certificate in PEM form", path);
    *out = copy;
    return 0;
}
