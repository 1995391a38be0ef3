#include "sandbox/egress/authority.h"

#include <openssl/core_names.h>
#include <openssl/param_build.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/sha.h>
#include <openssl/x509v3.h>
#include <stdio.h>

#define DAY_SECONDS (24L * 60 * 60)
#define AUTHORITY_DAYS 3650
#define SERVER_DAYS 7
#define POINT_BYTES 65

struct extension {
    int nid;
    const char *value;
};

static EVP_PKEY *key_from_parts(const BIGNUM *scalar, const unsigned char point[POINT_BYTES])
{
    OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, "EC", NULL);
    OSSL_PARAM *parts = NULL;
    EVP_PKEY *key = NULL;
    if (builder && context &&
        OSSL_PARAM_BLD_push_utf8_string(builder, OSSL_PKEY_PARAM_GROUP_NAME, "P-256", 0) &&
        OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_PRIV_KEY, scalar) &&
        OSSL_PARAM_BLD_push_octet_string(builder, OSSL_PKEY_PARAM_PUB_KEY, point, POINT_BYTES) &&
        (parts = OSSL_PARAM_BLD_to_param(builder)) && EVP_PKEY_fromdata_init(context) > 0)
        EVP_PKEY_fromdata(context, &key, EVP_PKEY_KEYPAIR, parts);
    OSSL_PARAM_free(parts);
    EVP_PKEY_CTX_free(context);
    OSSL_PARAM_BLD_free(builder);
    return key;
}

/* As in FIPS 186-5, A.2.1: with twice the bits that it needs, the reduction leaves no bias. */
static EVP_PKEY *derive_key(const char *seed, unsigned char point[POINT_BYTES])
{
    unsigned char digest[SHA512_DIGEST_LENGTH];
    EC_GROUP *curve = EC_GROUP_new_by_curve_name(NID_X9_62_prime256v1);
    EC_POINT *public_point = curve ? EC_POINT_new(curve) : NULL;
    BN_CTX *scratch = BN_CTX_new();
    BIGNUM *scalar = BN_secure_new();
    bool is_made = public_point && scratch && scalar &&
                   SHA512((const unsigned char *)seed, strlen(seed), digest) &&
                   BN_bin2bn(digest, sizeof digest, scalar) &&
                   BN_nnmod(scalar, scalar, EC_GROUP_get0_order(curve), scratch) &&
                   EC_POINT_mul(curve, public_point, scalar, NULL, NULL, scratch) &&
                   EC_POINT_point2oct(curve, public_point, POINT_CONVERSION_UNCOMPRESSED, point,
                                      POINT_BYTES, scratch) == POINT_BYTES;
    EVP_PKEY *key = is_made ? key_from_parts(scalar, point) : NULL;
    explicit_bzero(digest, sizeof digest);
    BN_clear_free(scalar);
    BN_CTX_free(scratch);
    EC_POINT_free(public_point);
    EC_GROUP_free(curve);
    return key;
}

static bool describe(X509 *certificate, const char *common_name, EVP_PKEY *key, long days)
{
    uint64_t serial;
    return RAND_bytes((unsigned char *)&serial, sizeof serial) > 0 &&
           X509_set_version(certificate, X509_VERSION_3) &&
           ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1) &&
           X509_gmtime_adj(X509_getm_notBefore(certificate), -DAY_SECONDS) &&
           X509_gmtime_adj(X509_getm_notAfter(certificate), days * DAY_SECONDS) &&
           X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName,
                                      MBSTRING_ASC, (const unsigned char *)common_name, -1, -1,
                                      0) &&
           X509_set_pubkey(certificate, key);
}

static bool sign(X509 *certificate, const struct authority *issuer,
                 const struct extension *extensions, size_t count)
{
    X509V3_CTX context = { 0 };
    X509V3_set_ctx(&context, issuer->certificate, certificate, NULL, NULL, 0);
    for (size_t i = 0; i < count; i++) {
        X509_EXTENSION *extension =
            X509V3_EXT_nconf_nid(NULL, &context, extensions[i].nid, extensions[i].value);
        bool is_added = extension && X509_add_ext(certificate, extension, -1);
        X509_EXTENSION_free(extension);
        if (!is_added)
            return false;
    }
    return X509_set_issuer_name(certificate, X509_get_subject_name(issuer->certificate)) &&
           X509_sign(certificate, issuer->key, EVP_sha256()) > 0;
}

int authority_init(struct authority *authority, const char *seed, struct error *err)
{
    /* Strict verifiers, such as Python 3.13's, insist on all of these. */
    static const struct extension extensions[] = {
        { NID_basic_constraints, "critical,CA:TRUE,pathlen:0" },
        { NID_key_usage, "critical,keyCertSign" },
        { NID_subject_key_identifier, "hash" },
    };
    unsigned char point[POINT_BYTES] = { 0 };
    char name[64];
    *authority = (struct authority){ .key = derive_key(seed, point), .certificate = X509_new() };
    snprintf(name, sizeof name, "Hutch sandbox authority %02x%02x%02x%02x", point[1], point[2],
             point[3], point[4]);
    if (!authority->key || !authority->certificate ||
        !describe(authority->certificate, name, authority->key, AUTHORITY_DAYS) ||
        !sign(authority->certificate, authority, extensions, ARRAY_SIZE(extensions)))
        return error_set(err, EIO, "cannot make the sandbox's certificate authority");
    return 0;
}

void authority_done(struct authority *authority)
{
    EVP_PKEY_free(take_pointer(&authority->key));
    X509_free(take_pointer(&authority->certificate));
}

int authority_write_pem(const struct authority *authority, struct buffer *out, struct error *err)
{
    BIO *memory = BIO_new(BIO_s_mem());
    char *text = NULL;
    long size = memory && PEM_write_bio_X509(memory, authority->certificate)
                    ? BIO_get_mem_data(memory, &text)
                    : 0;
    bool is_written = size > 0 && buffer_append(out, text, (size_t)size) == 0;
    BIO_free(memory);
    return is_written ? 0 : error_set(err, ENOMEM, "no memory for the sandbox's authority");
}

X509 *authority_issue(const struct authority *authority, const char *name, EVP_PKEY *key)
{
    char alternative[300];
    snprintf(alternative, sizeof alternative, "DNS:%s", name);
    const struct extension extensions[] = {
        { NID_basic_constraints, "critical,CA:FALSE" },
        { NID_key_usage, "critical,digitalSignature" },
        { NID_ext_key_usage, "serverAuth" },
        { NID_subject_alt_name, alternative },
        { NID_subject_key_identifier, "hash" },
        { NID_authority_key_identifier, "keyid:always" },
    };
    X509 *certificate = X509_new();
    /* A host's name may be too long for a common name. */
    if (certificate && describe(certificate, "Hutch egress", key, SERVER_DAYS) &&
        sign(certificate, authority, extensions, ARRAY_SIZE(extensions)))
        return certificate;
    X509_free(certificate);
    return NULL;
}
