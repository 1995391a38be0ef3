#include "server/api/ports/inner_tls.h"

#include <gnutls/x509.h>

/* Only exchanges whose cost the server cannot choose. */
#define PRIORITIES                                                                                 \
    "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2:-KX-ALL:+ECDHE-ECDSA:+ECDHE-RSA:-GROUP-DH-ALL"
#define RECORD_BYTES (16 * KIB)
#define RSA_MODULUS_MAX_BYTES (KIB + 1)
#define RSA_EXPONENT_MAX_BYTES 8

struct inner_tls {
    gnutls_session_t session;
    gnutls_certificate_credentials_t credentials;
    struct channel *channel;
    const char *input; /* during inner_tls_receive */
    size_t input_size;
    bool is_open, has_ended;
};

static ssize_t push(gnutls_transport_ptr_t context, const void *data, size_t size)
{
    const struct inner_tls *tls = context;
    channel_send_data(tls->channel, data, size);
    return (ssize_t)size;
}

static ssize_t pull(gnutls_transport_ptr_t context, void *out, size_t capacity)
{
    struct inner_tls *tls = context;
    size_t size = MIN(capacity, tls->input_size);
    if (size == 0) {
        gnutls_transport_set_errno(tls->session, EAGAIN);
        return -1;
    }
    memcpy(out, tls->input, size);
    tls->input += size;
    tls->input_size -= size;
    return (ssize_t)size;
}

static bool has_ordinary_key(const gnutls_datum_t *der)
{
    gnutls_x509_crt_t leaf;
    if (gnutls_x509_crt_init(&leaf) < 0)
        return false;
    gnutls_datum_t modulus = { 0 }, exponent = { 0 };
    bool is_ordinary = gnutls_x509_crt_import(leaf, der, GNUTLS_X509_FMT_DER) == 0;
    int kind = is_ordinary ? gnutls_x509_crt_get_pk_algorithm(leaf, NULL) : GNUTLS_PK_UNKNOWN;
    if (kind == GNUTLS_PK_RSA || kind == GNUTLS_PK_RSA_PSS)
        is_ordinary = gnutls_x509_crt_get_pk_rsa_raw(leaf, &modulus, &exponent) == 0 &&
                      modulus.size <= RSA_MODULUS_MAX_BYTES &&
                      exponent.size <= RSA_EXPONENT_MAX_BYTES;
    gnutls_free(modulus.data);
    gnutls_free(exponent.data);
    gnutls_x509_crt_deinit(leaf);
    return is_ordinary && kind != GNUTLS_PK_DSA;
}

/* Checking a signature under a huge RSA key would hold up the event loop for seconds. */
static int before_message(gnutls_session_t session, unsigned type, UNUSED unsigned when,
                          unsigned is_incoming, UNUSED const gnutls_datum_t *message)
{
    if (!is_incoming || (type != GNUTLS_HANDSHAKE_CERTIFICATE_VERIFY &&
                         type != GNUTLS_HANDSHAKE_SERVER_KEY_EXCHANGE))
        return 0;
    unsigned count = 0;
    const gnutls_datum_t *chain = gnutls_certificate_get_peers(session, &count);
    return chain && count > 0 && has_ordinary_key(chain) ? 0
                                                         : GNUTLS_E_UNSUPPORTED_CERTIFICATE_TYPE;
}

void inner_tls_free(struct inner_tls *tls)
{
    if (!tls)
        return;
    if (tls->session)
        gnutls_deinit(tls->session);
    if (tls->credentials)
        gnutls_certificate_free_credentials(tls->credentials);
    free(tls);
}

static bool set_up(struct inner_tls *tls)
{
    if (gnutls_certificate_allocate_credentials(&tls->credentials) < 0 ||
        gnutls_init(&tls->session, GNUTLS_CLIENT | GNUTLS_NONBLOCK | GNUTLS_NO_TICKETS) < 0 ||
        gnutls_priority_set_direct(tls->session, PRIORITIES, NULL) < 0 ||
        gnutls_credentials_set(tls->session, GNUTLS_CRD_CERTIFICATE, tls->credentials) < 0)
        return false;
    gnutls_transport_set_ptr(tls->session, tls);
    gnutls_transport_set_push_function(tls->session, push);
    gnutls_transport_set_pull_function(tls->session, pull);
    gnutls_handshake_set_timeout(tls->session, 0);
    gnutls_handshake_set_hook_function(tls->session, GNUTLS_HANDSHAKE_ANY, GNUTLS_HOOK_PRE,
                                       before_message);
    return gnutls_handshake(tls->session) == GNUTLS_E_AGAIN;
}

int inner_tls_new(struct channel *channel, struct inner_tls **out, struct error *err)
{
    struct inner_tls *tls = calloc(1, sizeof *tls);
    if (tls)
        tls->channel = channel;
    if (!tls || !set_up(tls)) {
        inner_tls_free(tls);
        return error_set(err, ENOMEM, "no memory for TLS to the sandbox");
    }
    *out = tls;
    return 0;
}

bool inner_tls_is_open(const struct inner_tls *tls)
{
    return tls->is_open;
}

bool inner_tls_has_ended(const struct inner_tls *tls)
{
    return tls->has_ended;
}

static ssize_t take_step(struct inner_tls *tls, struct buffer *text)
{
    if (!tls->is_open) {
        int result = gnutls_handshake(tls->session);
        tls->is_open = result == 0;
        return result;
    }
    char *room = buffer_reserve(text, RECORD_BYTES);
    ssize_t count =
        room ? gnutls_record_recv(tls->session, room, RECORD_BYTES) : GNUTLS_E_MEMORY_ERROR;
    buffer_commit(text, (size_t)MAX(count, 0));
    tls->has_ended = count == 0;
    return count;
}

int inner_tls_receive(struct inner_tls *tls, const char *data, size_t size, struct buffer *text,
                      struct error *err)
{
    tls->input = data;
    tls->input_size = size;
    ssize_t result = 0;
    /* It also says "again" after a record that holds no text, such as a ticket. */
    while (!tls->has_ended && (result >= 0 || (result == GNUTLS_E_AGAIN && tls->input_size > 0)))
        result = take_step(tls, text);
    tls->input_size = 0;
    return result >= 0 || result == GNUTLS_E_AGAIN
               ? 0
               : error_set(err, EBADMSG, "failed at TLS, which httpsPorts asks for: %s",
                           gnutls_strerror((int)result));
}

void inner_tls_send(struct inner_tls *tls, const char *data, size_t size)
{
    for (ssize_t count; size > 0; data += count, size -= (size_t)count) {
        if ((count = gnutls_record_send(tls->session, data, size)) <= 0) {
            channel_fail(tls->channel, EIO);
            return;
        }
    }
}
