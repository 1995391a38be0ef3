#include "server/store/checksum.h"

#include "common/text.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <xxhash.h>
#ifdef __x86_64__
#include <xxh_x86dispatch.h> /* picks the widest vectors, which is over three times as quick */
#endif

#define XXH128_PREFIX "xxh128:"
#define SHA256_PREFIX "sha256:" /* of what was stored before format 3 */

/* It has one of the two. */
struct checksum {
    XXH3_state_t *xxh128;
    EVP_MD_CTX *sha256;
};

static bool has_form(const char *text, const char *prefix, size_t bytes)
{
    const char *digits = skip_prefix(text, prefix);
    return digits && strlen(digits) == 2 * bytes;
}

bool checksum_is_well_formed(const char *text)
{
    return has_form(text, XXH128_PREFIX, sizeof(XXH128_canonical_t)) ||
           has_form(text, SHA256_PREFIX, SECRET_DIGEST_BYTES);
}

struct checksum *checksum_new(const char *like)
{
    AUTO_CHECKSUM struct checksum *checksum = calloc(1, sizeof *checksum);
    if (!checksum)
        return NULL;
    bool is_ready;
    if (skip_prefix(like, SHA256_PREFIX)) {
        checksum->sha256 = EVP_MD_CTX_new();
        is_ready = checksum->sha256 && EVP_DigestInit(checksum->sha256, EVP_sha256());
    } else {
        checksum->xxh128 = XXH3_createState();
        is_ready = checksum->xxh128 && XXH3_128bits_reset(checksum->xxh128) == XXH_OK;
    }
    return is_ready ? take_pointer(&checksum) : NULL;
}

void checksum_free(struct checksum **address)
{
    AUTO_FREE struct checksum *checksum = take_pointer(address);
    if (!checksum)
        return;
    XXH3_freeState(checksum->xxh128);
    EVP_MD_CTX_free(checksum->sha256);
}

void checksum_add(struct checksum *checksum, const void *data, size_t size)
{
    if (checksum->xxh128)
        XXH3_128bits_update(checksum->xxh128, data, size);
    else
        EVP_DigestUpdate(checksum->sha256, data, size);
}

void checksum_finish(struct checksum *checksum, char out[CHECKSUM_TEXT_BYTES])
{
    if (checksum->xxh128) {
        XXH128_hash_t sum = XXH3_128bits_digest(checksum->xxh128);
        snprintf(out, CHECKSUM_TEXT_BYTES, XXH128_PREFIX "%016" PRIx64 "%016" PRIx64, sum.high64,
                 sum.low64);
        return;
    }
    unsigned char sum[SECRET_DIGEST_BYTES] = { 0 };
    EVP_DigestFinal(checksum->sha256, sum, NULL);
    secret_format_hash(sum, stpcpy(out, SHA256_PREFIX));
}
