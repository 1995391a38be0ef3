#include "http.h"

#include "common/base64.h"
#include "common/clock.h"
#include "refusal.h"

#include <stdio.h>

#define CONNECT_SECONDS 10L
/* The server may be closing one that has rested longer. */
#define FRESH_CONNECTION_SECONDS 2L
#define DEFAULT_IDLE_SECONDS 120
#define POLL_MS 50
#define CURL_BUFFER_BYTES (256 * KIB)

struct hutch_response {
    hutch_client *client;
    struct http_request request; /* only its callbacks and numbers outlast http_open */
    const struct origin *origin;
    CURLM *pool;
    CURL *easy;
    struct curl_slist *headers;
    char curl_message[CURL_ERROR_SIZE];

    struct buffer body;
    size_t lent_bytes; /* at the start of body, until the next read */
    int64_t active_at_ms;
    bool was_sent, has_head, has_ended;
    hutch_error failure;
};

static size_t on_header(char *line, UNUSED size_t one, size_t size, void *context)
{
    hutch_response *response = context;
    if ((*line == '\r' || *line == '\n') && hutch_response_status(response) >= 200)
        response->has_head = true;
    return size;
}

static size_t on_body(char *data, UNUSED size_t one, size_t size, void *context)
{
    hutch_response *response = context;
    response->active_at_ms = monotonic_ms();
    return buffer_append(&response->body, data, size) < 0 ? 0 : size;
}

static size_t on_upload(char *data, UNUSED size_t one, size_t capacity, void *context)
{
    hutch_response *response = context;
    ssize_t size =
        response->request.read_source(response->request.source, data, capacity, &response->failure);
    response->active_at_ms = monotonic_ms();
    return size < 0 ? CURL_READFUNC_ABORT : (size_t)size;
}

static bool add_header(hutch_response *response, const char *start, const char *rest)
{
    char *line;
    if (asprintf(&line, "%s%s", start, rest) < 0)
        return false;
    struct curl_slist *headers = curl_slist_append(response->headers, line);
    free(line);
    response->headers = headers ?: response->headers;
    return headers;
}

/* As the name of Basic authentication, for which the server needs no password. */
static bool add_account(hutch_response *response, const char *account)
{
    AUTO_BUFFER struct buffer pair = { 0 };
    AUTO_BUFFER struct buffer encoded = { 0 };
    return buffer_append(&pair, account, strlen(account)) == 0 &&
           buffer_append(&pair, ":", 1) == 0 &&
           base64_encode(&encoded, buffer_data(&pair), buffer_size(&pair)) == 0 &&
           buffer_append(&encoded, "", 1) == 0 &&
           add_header(response, "Authorization: Basic ", buffer_data(&encoded));
}

static bool add_credentials(hutch_response *response)
{
    const char *path = response->request.path, *key = response->client->api_key;
    const hutch_sandbox *sandbox = response->request.options.sandbox;
    const char *owner = response->client->owner;
    if (owner && !add_header(response, "Hutch-Owner: ", owner))
        return false;
    if (!sandbox)
        return add_header(
            response, skip_prefix(path, "/mcp") ? "Authorization: Bearer " : "X-API-Key: ", key);

    const char *route = skip_prefix(path, "/hutch/v1") ?: path;
    bool is_envd = skip_prefix(route, "/file") || skip_prefix(route, "/process.") ||
                   skip_prefix(route, "/health");
    if (is_envd && sandbox->account && !add_account(response, sandbox->account))
        return false;
    if (!add_header(response, "E2b-Sandbox-Id: ", sandbox->id) ||
        !add_header(response, "E2b-Sandbox-Port: ", is_envd ? "49983" : "49999"))
        return false;
    if (owner)
        return add_header(response, "X-API-Key: ", key);
    return add_header(response, "X-Access-Token: ", sandbox->envd_token) &&
           add_header(response, "E2B-Traffic-Access-Token: ", sandbox->traffic_token);
}

static int set_headers(hutch_response *response, hutch_error *err)
{
    bool has_type = false;
    for (const char *const *line = response->request.options.headers; line && *line; line++) {
        if (strpbrk(*line, "\r\n"))
            return fail(err, EINVAL, "a header must be a single line");
        has_type |= strncasecmp(*line, "Content-Type:", strlen("Content-Type:")) == 0;
        if (!add_header(response, *line, ""))
            return fail_no_memory(err);
    }
    if (!add_credentials(response) || !add_header(response, "Expect:", "") ||
        (!has_type && !add_header(response, "Content-Type: ", "application/json")))
        return fail_no_memory(err);
    curl_easy_setopt(response->easy, CURLOPT_HTTPHEADER, response->headers);
    return 0;
}

static int set_body(hutch_response *response, hutch_error *err)
{
    const struct http_request *request = &response->request;
    CURL *easy = response->easy;
    if (request->read_source) {
        curl_easy_setopt(easy, CURLOPT_POST, 1L);
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->source_size);
        curl_easy_setopt(easy, CURLOPT_READFUNCTION, on_upload);
        curl_easy_setopt(easy, CURLOPT_READDATA, response);
        curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, (long)CURL_BUFFER_BYTES);
        return 0;
    }
    AUTO_FREE char *text = request->json ? dump_json(request->json) : NULL;
    if (request->json && !text)
        return fail_no_memory(err);
    const void *body = text ?: request->options.body;
    if (!body && !streq(request->method, "POST"))
        return 0;
    size_t size = text ? strlen(text) : request->options.body_size;
    curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)(body ? size : 0));
    return curl_easy_setopt(easy, CURLOPT_COPYPOSTFIELDS, body ?: "") ? fail_no_memory(err) : 0;
}

static bool set_destination(hutch_response *response)
{
    CURL *easy = response->easy;
    const char *ca_file = response->client->ca_file;
    char *url;
    if (asprintf(&url, "%s%s", response->origin->url, response->request.path) < 0)
        return false;
    CURLcode code = curl_easy_setopt(easy, CURLOPT_URL, url);
    free(url);
    curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L); /* an id of ".." must not change the route */
    curl_easy_setopt(easy, CURLOPT_NOBODY, (long)streq(response->request.method, "HEAD"));
    return code == CURLE_OK &&
           !curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, response->request.method) &&
           !(response->origin->is_loopback && curl_easy_setopt(easy, CURLOPT_PROXY, "")) &&
           !(ca_file && curl_easy_setopt(easy, CURLOPT_CAINFO, ca_file));
}

/* libcurl's own would stay open in a child, and closing it would then not interrupt a cell. */
static curl_socket_t open_socket(UNUSED void *context, UNUSED curlsocktype purpose,
                                 struct curl_sockaddr *address)
{
    return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

/*
 * If a reused connection ends with no reply, curl sends the request again, even one that the server
 * has acted on. Only our caller knows whether that is safe.
 */
static int forbid_repeat(void *context, UNUSED char *peer, UNUSED char *own, UNUSED int peer_port,
                         UNUSED int own_port)
{
    hutch_response *response = context;
    if (response->was_sent)
        return CURL_PREREQFUNC_ABORT;
    response->was_sent = true;
    return CURL_PREREQFUNC_OK;
}

static int start(hutch_response *response, hutch_error *err)
{
    CURL *easy = response->easy = curl_easy_init();
    response->pool = client_take_pool(response->client);
    if (!easy || !response->pool || !set_destination(response))
        return fail_no_memory(err);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "libhutch/" HUTCH_VERSION);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, forbid_repeat);
    curl_easy_setopt(easy, CURLOPT_PREREQDATA, response);
    if (!response->request.is_repeatable)
        curl_easy_setopt(easy, CURLOPT_MAXAGE_CONN, FRESH_CONNECTION_SECONDS);
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)CURL_BUFFER_BYTES);
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, response->curl_message);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, response);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, response);
    int result = set_headers(response, err) ?: set_body(response, err);
    if (result == 0 && curl_multi_add_handle(response->pool, easy) != CURLM_OK)
        result = fail_no_memory(err);
    return result;
}

static void note_end(hutch_response *response, CURLcode code)
{
    const char *cause = *response->curl_message ? response->curl_message : curl_easy_strerror(code);
    bool is_cut = code == CURLE_GOT_NOTHING || code == CURLE_SEND_ERROR || code == CURLE_RECV_ERROR;
    response->has_ended = true;
    if (code == CURLE_OK || response->failure.code)
        return;
    if (response->has_head && response->request.options.sandbox)
        fail(&response->failure, ECONNRESET, HTTP_SANDBOX_CUT);
    else if (response->has_head || is_cut)
        fail(&response->failure, ECONNRESET, "the connection to %s was lost: %s",
             response->origin->url, cause);
    else if (response->was_sent)
        fail(&response->failure, ECONNRESET, "the connection to %s was lost before any reply",
             response->origin->url);
    else
        fail(&response->failure, ECONNREFUSED, "cannot reach the server at %s: %s",
             response->origin->url, cause);
}

/* Waits for the head, or after that for more of the body. Returns 1, or 0 at a clean end. */
static int advance(hutch_response *response, hutch_error *err)
{
    const hutch_request_options *options = &response->request.options;
    const uint64_t idle_seconds = options->idle_seconds ?: DEFAULT_IDLE_SECONDS;
    const bool had_head = response->has_head;
    const size_t had_bytes = buffer_size(&response->body);
    response->active_at_ms = monotonic_ms();
    while (!response->has_ended) {
        int count;
        if (options->is_cancelled && options->is_cancelled(options->user_data))
            return fail_cancelled(err);
        if (curl_multi_perform(response->pool, &count) != CURLM_OK)
            return fail_no_memory(err);
        const CURLMsg *message = curl_multi_info_read(response->pool, &count);
        if (message)
            note_end(response, message->data.result);
        if (response->has_head != had_head || buffer_size(&response->body) > had_bytes)
            return 1;
        if ((uint64_t)(monotonic_ms() - response->active_at_ms) / 1000 >= idle_seconds)
            return fail(err, ETIMEDOUT, "the server at %s was silent for %ju s",
                        response->origin->url, (uintmax_t)idle_seconds);
        if (!response->has_ended)
            curl_multi_poll(response->pool, NULL, 0, POLL_MS, NULL);
    }
    if (err && response->failure.code)
        *err = response->failure;
    return -response->failure.code;
}

int http_open(hutch_client *client, const struct http_request *request, hutch_response **out,
              hutch_error *err)
{
    AUTO_RESPONSE hutch_response *response = calloc(1, sizeof *response);
    if (!response || !request->path)
        return fail_no_memory(err);
    response->client = client;
    response->request = *request;
    response->origin = request->options.sandbox ? &client->sandboxes : &client->api;
    int result = start(response, err) ?: advance(response, err);
    if (result <= 0)
        return result < 0 ? result : fail(err, EPROTO, "the server sent no reply");
    *out = take_pointer(&response);
    return 0;
}

int hutch_request(hutch_client *client, const char *method, const char *path,
                  const hutch_request_options *options, hutch_response **out, hutch_error *err)
{
    struct http_request request = { .method = method, .path = path };
    if (!is_token(method) || !is_token(path) || *path != '/')
        return fail(err, EINVAL,
                    "a request needs a method, and an encoded path that starts with /");
    int result = options_import(&request.options, options, err);
    return result < 0 ? result : http_open(client, &request, out, err);
}

void hutch_response_free(hutch_response *response)
{
    if (!response)
        return;
    if (response->pool && response->easy)
        curl_multi_remove_handle(response->pool, response->easy);
    curl_easy_cleanup(response->easy);
    if (response->pool)
        client_return_pool(response->client, response->pool);
    curl_slist_free_all(response->headers);
    buffer_done(&response->body);
    free(response);
}

int hutch_response_status(const hutch_response *response)
{
    long status = 0;
    curl_easy_getinfo(response->easy, CURLINFO_RESPONSE_CODE, &status);
    return (int)status;
}

const char *hutch_response_header(hutch_response *response, const char *name)
{
    struct curl_header *header;
    return curl_easy_header(response->easy, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK
               ? header->value
               : NULL;
}

/* Takes back what was lent, and reads on until size bytes are there (1) or the body ends (0). */
static int fill(hutch_response *response, size_t size, hutch_error *err)
{
    buffer_consume(&response->body, response->lent_bytes);
    response->lent_bytes = 0;
    int result = 1;
    while (result > 0 && buffer_size(&response->body) < size)
        result = buffer_size(&response->body) > HTTP_MESSAGE_MAX_BYTES
                     ? fail(err, EFBIG, "a message from the server is too large")
                     : advance(response, err);
    return result;
}

int hutch_response_read(hutch_response *response, const char **data, size_t *size, hutch_error *err)
{
    int result = fill(response, 1, err);
    if (result > 0) {
        *data = buffer_data(&response->body);
        *size = response->lent_bytes = buffer_size(&response->body);
    }
    return result;
}

int http_read_exactly(hutch_response *response, size_t size, const char **data, hutch_error *err)
{
    int result = fill(response, size, err);
    if (result <= 0)
        return result < 0 ? result : fail(err, ECONNRESET, "the server's reply ended early");
    *data = buffer_data(&response->body);
    response->lent_bytes = size;
    return 0;
}

int hutch_response_read_line(hutch_response *response, const char **line, size_t *size,
                             hutch_error *err)
{
    struct buffer *body = &response->body;
    char *end = NULL;
    for (size_t searched = 0; !end; searched = buffer_size(body)) {
        int result = fill(response, searched + 1, err);
        if (result < 0 || (result == 0 && searched == 0))
            return result;
        if (result == 0 && buffer_append(body, "\n", 1) < 0)
            return fail_no_memory(err);
        end = memchr(buffer_data(body) + searched, '\n', buffer_size(body) - searched);
    }
    *end = '\0';
    *line = buffer_data(body);
    *size = (size_t)(end - *line);
    response->lent_bytes = *size + 1;
    return 1;
}

int http_read_json(hutch_response *response, json_t **out, hutch_error *err)
{
    int result = fill(response, SIZE_MAX, err);
    if (result < 0)
        return result;
    response->lent_bytes = buffer_size(&response->body);
    return out ? parse_reply(buffer_data(&response->body), response->lent_bytes, out, err) : 0;
}

int hutch_response_check(hutch_response *response, hutch_error *err)
{
    int status = hutch_response_status(response);
    if (status / 100 == 2)
        return 0;
    AUTO_JSON json_t *body = NULL;
    http_read_json(response, &body, NULL); /* a proxy's error page leaves only the status */
    if (!body && (status == 502 || status == 503)) {
        fail(err, ECONNRESET, "a proxy at %s has lost the server (HTTP status %d)",
             response->origin->url, status);
        if (err)
            err->http_status = status;
        return -ECONNRESET;
    }
    return refusal_explain(
        status, body, response->request.options.sandbox ? NULL : response->client->key_source, err);
}
