#include "server/http/tls.h"

#include "server/base/log.h"

#include <gnutls/x509.h>
#include <time.h>

#define PEM_MAX_BYTES MIB

/* Up to the first NUL, as libmicrohttpd reads it. */
static gnutls_datum_t as_datum(const struct small_file *file)
{
    return (gnutls_datum_t){ (unsigned char *)file->bytes, (unsigned)strlen(file->bytes) };
}

static int check_certificate(const gnutls_datum_t *pem, struct error *err)
{
    gnutls_x509_crt_t leaf;
    if (gnutls_x509_crt_init(&leaf) < 0)
        return error_set(err, ENOMEM, "no memory for the certificate");
    bool is_valid = gnutls_x509_crt_import(leaf, pem, GNUTLS_X509_FMT_PEM) == 0;
    if (is_valid && gnutls_x509_crt_get_expiration_time(leaf) < time(NULL))
        log_warning("the TLS certificate has expired");
    gnutls_x509_crt_deinit(leaf);
    return is_valid ? 0 : error_set(err, EINVAL, "it holds no certificate in PEM form");
}

static int check_key(const gnutls_datum_t *pem, struct error *err)
{
    gnutls_x509_privkey_t key;
    if (gnutls_x509_privkey_init(&key) < 0)
        return error_set(err, ENOMEM, "no memory for the key");
    int result = gnutls_x509_privkey_import2(key, pem, GNUTLS_X509_FMT_PEM, NULL, 0);
    gnutls_x509_privkey_deinit(key);
    if (result < 0 && strstr((const char *)pem->data, "ENCRYPTED"))
        return error_set(err, EINVAL, "it needs a passphrase; 'openssl pkey' can remove that");
    return result < 0 ? error_set(err, EINVAL, "it holds no private key in PEM form") : 0;
}

static int check_pair(const gnutls_datum_t *certificate, const gnutls_datum_t *key,
                      struct error *err)
{
    gnutls_certificate_credentials_t credentials;
    if (gnutls_certificate_allocate_credentials(&credentials) < 0)
        return error_set(err, ENOMEM, "no memory for the certificate");
    int result =
        gnutls_certificate_set_x509_key_mem(credentials, certificate, key, GNUTLS_X509_FMT_PEM);
    gnutls_certificate_free_credentials(credentials);
    if (result == GNUTLS_E_CERTIFICATE_KEY_MISMATCH)
        return error_set(err, EINVAL, "the key does not match the file's first certificate");
    return result < 0 ? error_set(err, EINVAL, "%s", gnutls_strerror(result)) : 0;
}

int tls_load(struct tls *tls, const char *certificate_path, const char *key_path, struct error *err)
{
    *tls = (struct tls){ 0 };
    if (small_file_load(&tls->certificate, certificate_path, PEM_MAX_BYTES, err) < 0)
        return error_wrap(err, "--tls-cert");
    if (small_file_load(&tls->key, key_path, PEM_MAX_BYTES, err) < 0)
        return error_wrap(err, "--tls-key");

    gnutls_datum_t certificate = as_datum(&tls->certificate), key = as_datum(&tls->key);
    if (check_certificate(&certificate, err) < 0)
        return error_wrap(err, "--tls-cert: %s", certificate_path);
    if (check_key(&key, err) < 0)
        return error_wrap(err, "--tls-key: %s", key_path);
    if (check_pair(&certificate, &key, err) < 0)
        return error_wrap(err, "--tls-key %s with --tls-cert %s", key_path, certificate_path);
    return 0;
}

bool tls_is_for(const struct tls *tls, const char *host)
{
    gnutls_datum_t pem = as_datum(&tls->certificate);
    gnutls_x509_crt_t leaf;
    if (gnutls_x509_crt_init(&leaf) < 0)
        return false;
    bool matches = gnutls_x509_crt_import(leaf, &pem, GNUTLS_X509_FMT_PEM) == 0 &&
                   gnutls_x509_crt_check_hostname(leaf, host);
    gnutls_x509_crt_deinit(leaf);
    return matches;
}

void tls_done(struct tls *tls)
{
    small_file_done(&tls->certificate);
    small_file_done(&tls->key);
}
