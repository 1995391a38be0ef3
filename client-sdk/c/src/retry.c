#include "retry.h"

#include "common/clock.h"
#include "common/text.h"

#include <poll.h>
#include <stdio.h>

/* A sandbox keeps what a returning client needs for at least this long. */
#define PATIENCE_MS 30000
#define PATIENCE_MIN_MS 1000
/* A request may itself be what ends the server, so it gets fewer tries than a stream. */
#define REQUEST_LOSSES_MAX 8
#define STREAM_LOSSES_MAX 200
#define STEADY_MS 5000 /* a try that lasted this long starts the count afresh */
#define PAUSE_STEP_MS 20
#define PAUSE_MAX_MS 250
#define REFUSALS_MAX 3
#define RETRY_AFTER_MAX_SECONDS 10
#define TICK_MS 50

static bool is_loss(int code)
{
    return code == ECONNRESET || code == ECONNREFUSED;
}

static int pause_for(int64_t ms, const hutch_request_options *options, hutch_error *err)
{
    for (int64_t end_ms = monotonic_ms() + ms; ms > 0; ms = end_ms - monotonic_ms()) {
        if (options->is_cancelled && options->is_cancelled(options->user_data))
            return fail_cancelled(err);
        poll(NULL, 0, (int)MIN(ms, TICK_MS));
    }
    return 0;
}

/* While a new server starts, this waits in the listener's queue. */
static int probe(hutch_client *client, const hutch_request_options *options, int64_t wait_ms,
                 hutch_error *err)
{
    const struct http_request request = {
        .method = "GET",
        .path = "/health",
        .options = { .is_cancelled = options->is_cancelled,
                     .user_data = options->user_data,
                     .idle_seconds = (uint64_t)(MAX(wait_ms, 1) + 999) / 1000 },
    };
    AUTO_RESPONSE hutch_response *response = NULL;
    int result = http_open(client, &request, &response, err);
    if (result < 0)
        return result;
    /* A refusal of the server's own shows that it is there. */
    return hutch_response_check(response, err) == -ECONNRESET ? -ECONNRESET : 0;
}

static bool may_go_on(const struct retry *retry, int code)
{
    if (retry->is_patient)
        return is_loss(code) && retry->loss_count < STREAM_LOSSES_MAX;
    return code == ECONNRESET && retry->loss_count < REQUEST_LOSSES_MAX;
}

static int await_server(struct retry *retry, hutch_client *client,
                        const hutch_request_options *options, hutch_error *err)
{
    int64_t now_ms = monotonic_ms(), end_ms = now_ms + PATIENCE_MS;
    /* A caller who is late still gets one try, since the work may have ended in time. */
    if (retry->deadline_ms)
        end_ms = MIN(end_ms, MAX(retry->deadline_ms, now_ms + PATIENCE_MIN_MS));
    int result;
    do {
        int64_t pause_ms = MIN(PAUSE_STEP_MS * retry->loss_count, PAUSE_MAX_MS);
        retry->loss_count++;
        result = pause_for(pause_ms, options, err)
                     ?: probe(client, options, end_ms - monotonic_ms(), err);
    } while (may_go_on(retry, -result) && monotonic_ms() < end_ms);
    retry->resumed_at_ms = monotonic_ms();
    if (result == 0 || result == -ECANCELED)
        return result;
    bool is_late = retry->deadline_ms && monotonic_ms() >= retry->deadline_ms;
    return fail(err, is_late ? ETIMEDOUT : ECONNRESET,
                "the connection was lost, and the server did not come back%s: %s",
                is_late ? " within the timeout" : "", err->message);
}

int retry_after(struct retry *retry, hutch_client *client, const hutch_request_options *options,
                hutch_error *cause)
{
    if (is_loss(cause->code) && monotonic_ms() - retry->resumed_at_ms >= STEADY_MS)
        retry->loss_count = 0;
    if (may_go_on(retry, cause->code))
        return await_server(retry, client, options, cause);
    if (is_loss(cause->code) && retry->loss_count > 0)
        return fail(cause, ECONNRESET, "the connection was lost, and again at each new try: %s",
                    cause->message);
    return negative(-cause->code);
}

int retry_stream(struct retry *retry, const hutch_request_options *options, hutch_error *cause)
{
    if (cause->code == ESRCH && cause->http_status && retry->loss_count > 0)
        return fail(cause, ECONNRESET, HTTP_SANDBOX_CUT ": %s", cause->message);
    return retry_after(retry, options->sandbox->client, options, cause);
}

int hutch_client_await_server(hutch_client *client, hutch_cancel_fn *is_cancelled, void *user_data,
                              hutch_error *err)
{
    const hutch_request_options options = { .is_cancelled = is_cancelled, .user_data = user_data };
    hutch_error cause;
    return await_server(&(struct retry){ 0 }, client, &options, &cause) ? fail_as(err, &cause) : 0;
}

/* Sends it again when a 503 asks for that. */
static int open_accepted(hutch_client *client, const struct http_request *request,
                         hutch_response **out, hutch_error *err)
{
    for (unsigned count = 0;; count++) {
        AUTO_RESPONSE hutch_response *response = NULL;
        if (request->rewind_source && !request->rewind_source(request->source))
            return fail(err, errno, "go back in the file to upload: %m");
        int result = http_open(client, request, &response, err);
        if (result < 0)
            return result;
        if ((result = hutch_response_check(response, err)) == 0) {
            *out = take_pointer(&response);
            return 0;
        }
        uint64_t seconds;
        if (!request->is_repeatable || count == REFUSALS_MAX ||
            hutch_response_status(response) != 503 ||
            !parse_unsigned(hutch_response_header(response, "Retry-After") ?: "",
                            RETRY_AFTER_MAX_SECONDS, &seconds))
            return result;
        if ((result = pause_for((int64_t)seconds * 1000, &request->options, err)) < 0)
            return result;
    }
}

/* Without out_response, it reads the body too. */
static int exchange(hutch_client *client, struct http_request request, struct retry *retry,
                    hutch_response **out_response, json_t **out_reply, hutch_error *err)
{
    request.is_repeatable |= streq(request.method, "GET");
    hutch_error cause;
    do {
        AUTO_RESPONSE hutch_response *response = NULL;
        if (open_accepted(client, &request, out_response ?: &response, &cause) == 0 &&
            (out_response || http_read_json(response, out_reply, &cause) == 0))
            return 0;
    } while (retry && request.is_repeatable &&
             retry_after(retry, client, &request.options, &cause) == 0);
    return fail_as(err, &cause);
}

int http_open_checked(hutch_client *client, const struct http_request *request,
                      hutch_response **out, hutch_error *err)
{
    return exchange(client, *request, &(struct retry){ 0 }, out, NULL, err);
}

int http_open_stream(const struct http_request *request, hutch_response **out, hutch_error *err)
{
    return exchange(request->options.sandbox->client, *request, NULL, out, NULL, err);
}

int http_call(hutch_client *client, const struct http_request *request, json_t **reply,
              hutch_error *err)
{
    return exchange(client, *request, &(struct retry){ 0 }, NULL, reply, err);
}

int http_call_to_end(hutch_client *client, const struct http_request *request, bool is_patient,
                     hutch_error *err)
{
    struct retry retry = { .is_patient = is_patient };
    struct http_request repeatable = *request;
    repeatable.is_repeatable = true;
    int result = exchange(client, repeatable, &retry, NULL, NULL, err);
    return result == -ENOENT && retry.loss_count > 0 ? 0 : result;
}

void retry_make_name(char name[RETRY_NAME_BYTES])
{
    snprintf(name, RETRY_NAME_BYTES, "hutch-%08x%08x%08x%08x", arc4random(), arc4random(),
             arc4random(), arc4random());
}

int retry_make_key_header(const char *key, char **out, hutch_error *err)
{
    char name[RETRY_NAME_BYTES], *line;
    if (!key)
        retry_make_name(name);
    else if (!is_token(key))
        return fail(err, EINVAL, "an idempotency key must be printable ASCII, without spaces");
    if (asprintf(&line, "Idempotency-Key: %s", key ?: name) < 0)
        return fail_no_memory(err);
    *out = line;
    return 0;
}
