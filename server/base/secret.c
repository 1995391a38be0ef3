#include "server/base/secret.h"

#include <nettle/base16.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <sys/random.h>

static const char hex_digits[] = "0123456789abcdef";

int secret_generate(char *out, size_t capacity, struct error *err)
{
    size_t length = capacity - 1;
    if (getrandom(out, length, 0) != (ssize_t)length)
        return error_errno(err, "get random bytes");
    for (size_t i = 0; i < length; i++)
        out[i] = hex_digits[out[i] & 0xF];
    out[length] = '\0';
    return 0;
}

void secret_format_hash(const unsigned char digest[SECRET_DIGEST_BYTES],
                        char out[SECRET_HASH_BYTES])
{
    base16_encode_update(out, SECRET_DIGEST_BYTES, digest);
    out[SECRET_HASH_BYTES - 1] = '\0';
}

void secret_hash(const char *secret, char out[SECRET_HASH_BYTES])
{
    secret_hash_bytes(secret, strlen(secret), out);
}

void secret_hash_bytes(const void *data, size_t size, char out[SECRET_HASH_BYTES])
{
    unsigned char digest[SECRET_DIGEST_BYTES];
    if (!SHA256(data, size, digest))
        abort(); /* any made-up value could match another */
    secret_format_hash(digest, out);
}

bool secret_matches(const char *presented, const char *expected)
{
    size_t length = strlen(expected);
    return presented && strlen(presented) == length &&
           CRYPTO_memcmp(presented, expected, length) == 0;
}
