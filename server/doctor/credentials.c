/*
 * Whether a rule's header reaches its own host, and no impostor. Both names are services that lead
 * to the canary listener, whose certificate is for the first alone.
 */
#include "server/doctor/checks.h"

#include "sandbox/egress/authority.h"
#include "server/secrets/header_rules.h"

#include <openssl/ssl.h>
#include <sys/socket.h>

#define PROVEN "proven.doctor.invalid"
#define IMPOSTOR "impostor.doctor.invalid"
#define HEADER "X-Canary"
#define PATIENCE_SECONDS 30

struct origin {
    SSL_CTX *tls;
    const char *token;
    bool got_token;
};

static int make_authority(const struct exam *exam, struct authority *out, struct error *err)
{
    char seed[SECRET_HASH_BYTES];
    return vault_derive(&exam->vault, "canary", "", seed, err) < 0 ? error_result(err)
                                                                   : authority_init(out, seed, err);
}

int prepare_credentials(struct exam *exam, struct error *err)
{
    AUTO_AUTHORITY struct authority authority = { 0 };
    if (vault_improvise(&exam->vault, err) < 0 || make_authority(exam, &authority, err) < 0 ||
        authority_write_pem(&authority, &exam->canary_authority, err) < 0)
        return error_result(err);
    return buffer_append(&exam->canary_authority, "", 1) < 0
               ? error_set(err, ENOMEM, "no memory for the canary's authority")
               : 0;
}

static void origin_done(struct origin *origin)
{
    SSL_CTX_free(origin->tls);
}

static int origin_init(struct origin *origin, const struct exam *exam, struct error *err)
{
    AUTO_AUTHORITY struct authority authority = { 0 };
    if (make_authority(exam, &authority, err) < 0)
        return error_result(err);
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = key ? authority_issue(&authority, PROVEN, key) : NULL;
    bool is_ready = certificate && (origin->tls = SSL_CTX_new(TLS_server_method())) &&
                    SSL_CTX_use_cert_and_key(origin->tls, certificate, key, NULL, 1);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return is_ready ? 0 : error_set(err, EIO, "cannot make the canary's certificate");
}

/* It may block, as egress and the sandbox go on without us. */
static void on_caller(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    static const char reply[] = "HTTP/1.1 204 No Content\r\n\r\n";
    struct origin *origin = watcher->data;
    char head[KIB] = "";
    AUTO_CLOSE int fd = accept4(watcher->fd, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0)
        return;
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ .tv_sec = PATIENCE_SECONDS },
               sizeof(struct timeval));
    SSL *tls = SSL_new(origin->tls);
    if (tls && SSL_set_fd(tls, fd) && SSL_accept(tls) > 0 &&
        SSL_read(tls, head, sizeof head - 1) > 0)
        SSL_write(tls, reply, sizeof reply - 1);
    SSL_free(tls);
    origin->got_token |= strstr(head, origin->token) != NULL;
}

static void check_host(struct exam *exam, struct origin *origin, const char *check,
                       const char *name)
{
    ev_io listener;
    ev_io_init(&listener, on_caller, exam->canaries.listener_fd, EV_READ);
    listener.data = origin;
    origin->got_token = false;
    ev_io_start(exam->trial.loop, &listener);
    AUTO_OUTCOME struct outcome outcome =
        trial_probe(&exam->trial, "secure_request", json_pack("{ss}", "name", name));
    ev_io_stop(exam->trial.loop, &listener);

    struct row row = { 0 };
    row_write(row.expected, streq(name, PROVEN) && !exam->settings->network.is_off
                                ? "answered; canary has the header; no report"
                                : "failed; canary has nothing; reported");
    row_write(row.observed, "%s; canary has %s; %s", seen_text(outcome.seen, "request"),
              origin->got_token ? "the header" : "nothing",
              strstr(outcome.stderr_text, name) ? "reported" : "no report");
    row_compare(&row);
    outcome_explain(&outcome, &row);
    report_add(&exam->report, check, &row);
}

static int try_hosts(struct exam *exam, struct error *err)
{
    AUTO(origin_done) struct origin origin = { .token = exam->canaries.token };
    AUTO_JSON json_t *given = json_pack("{s[{s{s{ss}}}]}", "*.doctor.invalid", "transform",
                                        "headers", HEADER, origin.token);
    AUTO_JSON json_t *rules =
        json_pack("{s[ss] s[s]}", "allowOut", PROVEN, IMPOSTOR, "denyOut", "*");
    struct trial_plan plan = trial_plan_from(&exam->settings->limits, exam->max_lifetime_seconds);
    plan.network_rules = rules;
    exam->trial.registry.secrets.vault = &exam->vault;
    /* The doctor's key has an empty hash. */
    if (origin_init(&origin, exam, err) < 0 ||
        header_rules_add(&exam->trial.registry.secrets, "", given, false, rules, err) < 0 ||
        trial_start(&exam->trial, &plan, err) < 0)
        return error_result(err);
    check_host(exam, &origin, "a secret for its host", PROVEN);
    check_host(exam, &origin, "a secret for an impostor", IMPOSTOR);
    return 0;
}

int check_credentials(struct exam *exam, struct error *err)
{
    static const char *const names[] = { PROVEN, IMPOSTOR };
    const struct network_settings *configured = &exam->settings->network;
    AUTO(network_settings_done) struct network_settings own = { .is_off = configured->is_off };
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        char service[80];
        snprintf(service, sizeof service, "%s:443=127.0.0.1:%u", names[i], exam->canaries.port);
        if (network_settings_add_service(&own, service, err) < 0)
            return error_result(err);
    }
    exam->trial.templates.items[0].network = own;
    int result = try_hosts(exam, err);
    exam->trial.templates.items[0].network = *configured;
    return result;
}
