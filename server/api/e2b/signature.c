#include "server/api/e2b/signature.h"

#include "common/base64.h"
#include "common/clock.h"
#include "common/text.h"
#include "server/api/e2b/fields.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <time.h>

/* Of each second, what strangers may spend on signatures that match no sandbox. */
#define MISSES_MAX_SECONDS 0.1
/* Past that, only so many are tried, which costs about as much as a TLS handshake. */
#define ALWAYS_TRIED_COUNT 1024

static struct {
    time_t second;
    double spent_seconds;
} misses;

static void hash_free(EVP_MD_CTX **hash)
{
    EVP_MD_CTX_free(*hash);
}

static bool hash_text(EVP_MD_CTX *hash, const char *text)
{
    return !text || EVP_DigestUpdate(hash, text, strlen(text));
}

/* The text is path:operation:user:token[:expiration]. All before the token is hashed only once. */
static bool hash_opening(EVP_MD_CTX *hash, const char *path, bool is_upload, const char *user)
{
    return EVP_DigestInit_ex(hash, EVP_sha256(), NULL) && hash_text(hash, path) &&
           hash_text(hash, is_upload ? ":write:" : ":read:") && hash_text(hash, user) &&
           hash_text(hash, ":");
}

static bool hash_ending(EVP_MD_CTX *hash, const struct sandbox_record *record,
                        const char *expiration, unsigned char digest[SHA256_DIGEST_LENGTH])
{
    return hash_text(hash, record->envd_token) &&
           (!expiration || (hash_text(hash, ":") && hash_text(hash, expiration))) &&
           EVP_DigestFinal_ex(hash, digest, NULL);
}

char *signature_make(const struct sandbox_record *record, const char *path, bool is_upload,
                     time_t expires_at)
{
    char expiration[24];
    snprintf(expiration, sizeof expiration, "%jd", (intmax_t)expires_at);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    AUTO(hash_free) EVP_MD_CTX *hash = EVP_MD_CTX_new();
    AUTO_BUFFER struct buffer text = { 0 };
    if (!hash || !hash_opening(hash, path, is_upload, NULL) ||
        !hash_ending(hash, record, expiration, digest) || buffer_append(&text, "v1_", 3) < 0 ||
        base64_encode(&text, digest, sizeof digest) < 0)
        return NULL;
    return strndup(buffer_data(&text), buffer_size(&text) - strlen("="));
}

static int find_signer(struct call *call, const void *signature, const char *expiration,
                       struct error *err)
{
    AUTO(hash_free) EVP_MD_CTX *opening = EVP_MD_CTX_new();
    AUTO(hash_free) EVP_MD_CTX *hash = EVP_MD_CTX_new();
    if (!opening || !hash ||
        !hash_opening(opening, request_query(call->request, "path"),
                      streq(request_method(call->request), "POST"),
                      request_query(call->request, "username")))
        return error_set(err, ENOMEM, "no memory to check the signature");
    double began_at = monotonic_seconds();
    size_t tries_left = misses.spent_seconds < MISSES_MAX_SECONDS ? SIZE_MAX : ALWAYS_TRIED_COUNT;
    struct sandbox *sandbox;
    TAILQ_FOREACH_REVERSE (sandbox, &call->registry->sandboxes, sandbox_list, link) {
        if (call->destination.is_named && !streq(sandbox->record.id, call->destination.id))
            continue;
        if (tries_left-- == 0)
            return error_set(err, EAGAIN, "the server is being sent too many wrong signatures");
        unsigned char digest[SHA256_DIGEST_LENGTH];
        if (EVP_MD_CTX_copy_ex(hash, opening) &&
            hash_ending(hash, &sandbox->record, expiration, digest) &&
            CRYPTO_memcmp(digest, signature, sizeof digest) == 0 &&
            (call->sandbox = sandbox_find(call->registry, sandbox->record.id)))
            return 0;
    }
    misses.spent_seconds += monotonic_seconds() - began_at;
    return error_set(err, EKEYREJECTED, "invalid signature: it is wrong, or its sandbox has ended");
}

/* Digits alone: other bytes after the token would let the holder of one hash extend it. */
static int check_expiration(const char *text, time_t now, struct error *err)
{
    uint64_t expires_at;
    if (strlen(text) > 20 || !parse_unsigned(text, UINT64_MAX, &expires_at))
        return error_set(err, EKEYREJECTED, "signature_expiration must be a Unix time in seconds");
    /* Clients compare these words. */
    return expires_at < (uint64_t)now ? error_set(err, EKEYREJECTED, "signature is already expired")
                                      : 0;
}

int signature_authorize(struct call *call, struct error *err)
{
    const char *given = request_query(call->request, "signature");
    const char *expiration = request_query(call->request, "signature_expiration");
    if (!given)
        return error_set(err, EKEYREJECTED, "missing signature query parameter");
    const char *encoded = skip_prefix(given, "v1_");
    AUTO_BUFFER struct buffer signature = { 0 };
    if (!encoded || base64_decode(&signature, encoded, strlen(encoded)) < 0 ||
        buffer_size(&signature) != SHA256_DIGEST_LENGTH)
        return error_set(err, EKEYREJECTED, "invalid signature: expected v1_ and a hash in base64");

    /* The user too comes first: with colons in it, a read could be passed off as a write. */
    time_t now = time(NULL);
    if (fields_check_user(call, err) < 0 ||
        (expiration && check_expiration(expiration, now, err) < 0))
        return error_result(err);
    if (misses.second != now) {
        misses.second = now;
        misses.spent_seconds = 0;
    }
    return find_signer(call, buffer_data(&signature), expiration, err);
}

int signature_preflight(const struct call *call, UNUSED struct error *err)
{
    request_reply_empty(call->request, 204);
    request_add_reply_header(call->request, "Access-Control-Allow-Methods", "GET, HEAD, POST");
    request_add_reply_header(call->request, "Access-Control-Allow-Headers", "*");
    request_add_reply_header(call->request, "Access-Control-Max-Age", "3600");
    return 0;
}

const char *signature_url_scheme(const struct request *request)
{
    const char *forwarded = request_header(request, "X-Forwarded-Proto");
    bool is_https = forwarded ? skip_prefix(forwarded, "https") != NULL : request_uses_tls(request);
    return is_https ? "https" : "http";
}
