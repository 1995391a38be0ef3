#include "sandbox/egress/tls_ends.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

#define HOST_AUTHORITIES_FILE "/etc/ssl/certs/ca-certificates.crt"
#define AUTHORITIES_MAX_BYTES (8 * MIB)
#define READ_BYTES (64 * KIB)
#define PEM_END "-----END CERTIFICATE-----"

static const unsigned char protocols[] = "\x08http/1.1";

static int read_host_authorities(struct buffer *out, struct error *err)
{
    AUTO_CLOSE int fd = open(HOST_AUTHORITIES_FILE, O_RDONLY | O_CLOEXEC);
    /* Without any, no host passes verification. */
    for (ssize_t count = fd >= 0; count > 0 && buffer_size(out) < AUTHORITIES_MAX_BYTES;) {
        char *room = buffer_reserve(out, READ_BYTES);
        if (!room || (count = read(fd, room, READ_BYTES)) < 0)
            return error_errno(err, "read " HOST_AUTHORITIES_FILE);
        buffer_commit(out, (size_t)count);
    }
    return 0;
}

int tls_ends_init(struct tls_ends *ends, const char *more_authorities, struct error *err)
{
    if (read_host_authorities(&ends->unparsed, err) < 0)
        return error_result(err);
    if (buffer_append(&ends->unparsed, "\n", 1) < 0 ||
        buffer_append(&ends->unparsed, more_authorities, strlen(more_authorities)) < 0)
        return error_set(err, ENOMEM, "no memory for the certificate authorities");
    return 0;
}

static int choose_protocol(UNUSED SSL *end, const unsigned char **chosen, unsigned char *size,
                           const unsigned char *offered, unsigned offered_size, UNUSED void *owner)
{
    return SSL_select_next_proto((unsigned char **)chosen, size, protocols, sizeof protocols - 1,
                                 offered, offered_size) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static SSL_CTX *new_context(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);
    if (!context)
        return NULL;
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* All sandboxes share a context, so it remembers no session. */
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_RELEASE_BUFFERS);
    /* Or a stream of records without data would keep one read going for ever. */
    SSL_CTX_clear_mode(context, SSL_MODE_AUTO_RETRY);
    return context;
}

static int make_contexts(struct tls_ends *ends, struct error *err)
{
    ends->inner = ends->inner ?: new_context(TLS_server_method());
    ends->outer = ends->outer ?: new_context(TLS_client_method());
    if (!ends->inner || !ends->outer ||
        SSL_CTX_set_alpn_protos(ends->outer, protocols, sizeof protocols - 1) != 0 ||
        !SSL_CTX_set1_groups_list(ends->inner, "X25519:P-256:P-384") ||
        !(ends->key = EVP_EC_gen("P-256")))
        return error_set(err, EIO, "cannot set up TLS");
    SSL_CTX_set_alpn_select_cb(ends->inner, choose_protocol, NULL);
    /* Most clients just close, and a request's own framing shows whether it was cut short. */
    SSL_CTX_set_options(ends->inner, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_security_level(ends->outer, 2);
    SSL_CTX_set_verify(ends->outer, SSL_VERIFY_PEER, NULL);
    return 0;
}

/* One at a time, as they all take tens of milliseconds. One that is damaged is not trusted. */
static void parse_authority(struct tls_ends *ends)
{
    const char *text = buffer_data(&ends->unparsed);
    const char *end = memmem(text, buffer_size(&ends->unparsed), PEM_END, strlen(PEM_END));
    if (!end) {
        buffer_done(&ends->unparsed);
        return;
    }
    size_t size = (size_t)(end - text) + strlen(PEM_END);
    BIO *memory = BIO_new_mem_buf(text, (int)size);
    X509 *certificate = memory ? PEM_read_bio_X509(memory, NULL, NULL, NULL) : NULL;
    if (certificate)
        X509_STORE_add_cert(SSL_CTX_get_cert_store(ends->outer), certificate);
    X509_free(certificate);
    BIO_free(memory);
    buffer_consume(&ends->unparsed, size);
}

int tls_ends_prepare(struct tls_ends *ends, struct error *err)
{
    if (!ends->key)
        return make_contexts(ends, err);
    if (buffer_size(&ends->unparsed) == 0)
        return 1;
    parse_authority(ends);
    return 0;
}

SSL *tls_ends_new_inner(const struct tls_ends *ends, int fd, const struct authority *authority,
                        const char *name)
{
    X509 *certificate = authority_issue(authority, name, ends->key);
    SSL *end = certificate ? SSL_new(ends->inner) : NULL;
    if (end && SSL_use_cert_and_key(end, certificate, ends->key, NULL, 1) && SSL_set_fd(end, fd))
        SSL_set_accept_state(end);
    else
        SSL_free(take_pointer(&end));
    X509_free(certificate);
    return end;
}

SSL *tls_ends_new_outer(const struct tls_ends *ends, int fd, const char *name)
{
    SSL *end = SSL_new(ends->outer);
    if (!end || !SSL_set_tlsext_host_name(end, name) || !SSL_set1_host(end, name) ||
        !SSL_set_fd(end, fd)) {
        SSL_free(end);
        return NULL;
    }
    SSL_set_hostflags(end,
                      X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    SSL_set_connect_state(end);
    return end;
}

const char *tls_ends_explain(const SSL *end)
{
    long verdict = SSL_get_verify_result(end);
    if (verdict != X509_V_OK)
        return X509_verify_cert_error_string(verdict);
    return ERR_reason_error_string(ERR_peek_error()) ?: "the connection was closed";
}
