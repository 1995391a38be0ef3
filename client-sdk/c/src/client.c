/* Choosing the server and the key. A key from a local file goes only to that file's server. */
#include "client.h"

#include "local_server.h"

#include <arpa/inet.h>

static const char *get_variable(const char *name)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

/* The wildcard addresses count, as they too lead to this machine. */
static bool is_loopback(char *host)
{
    struct in_addr v4;
    struct in6_addr v6;
    size_t length = strlen(host);
    if (length > 0 && (host[length - 1] == ']' || host[length - 1] == '.'))
        host[length - 1] = '\0';
    if (*host == '[' && inet_pton(AF_INET6, host + 1, &v6) == 1) {
        if (!IN6_IS_ADDR_V4MAPPED(&v6))
            return IN6_IS_ADDR_LOOPBACK(&v6) || IN6_IS_ADDR_UNSPECIFIED(&v6);
        v4.s_addr = v6.s6_addr32[3];
    } else if (!inet_aton(host, &v4)) {
        const char *dot = strrchr(host, '.');
        return strcasecmp(dot ? dot + 1 : host, "localhost") == 0;
    }
    return v4.s_addr == INADDR_ANY || ntohl(v4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

static int origin_init(struct origin *origin, const char *url, hutch_error *err)
{
    CURLU *parsed = curl_url();
    char *host = NULL;
    bool is_valid = (skip_prefix(url, "http://") || skip_prefix(url, "https://")) &&
                    !strpbrk(url, "?#@") && parsed &&
                    curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
                    curl_url_get(parsed, CURLUPART_HOST, &host, 0) == CURLUE_OK;
    origin->is_loopback = is_valid && is_loopback(host);
    curl_free(host);
    curl_url_cleanup(parsed);
    if (!is_valid)
        return fail(err, EINVAL, "the server's URL must be http://HOST:PORT or https://HOST:PORT");
    size_t length = strlen(url);
    origin->url = strndup(url, length - (url[length - 1] == '/'));
    return origin->url ? 0 : fail_no_memory(err);
}

static int choose_server(hutch_client *client, const hutch_client_options *options,
                         struct local_server *local, hutch_error *err)
{
    const char *url = options->url, *sandbox_url = NULL;
    if (!url && !options->state_dir && (url = get_variable("E2B_API_URL")))
        sandbox_url = get_variable("E2B_SANDBOX_URL");
    int result = 0;
    if (!url || options->state_dir)
        result = local_server_find(options->state_dir, local, err);
    if (!url)
        url = local->url;
    return result ?: origin_init(&client->api, url, err) ?: origin_init(&client->sandboxes, sandbox_url ?: url, err);
}

static int choose_key(hutch_client *client, const hutch_client_options *options,
                      struct local_server *local, hutch_error *err)
{
    const char *key = options->api_key;
    client->key_source = "the client's options";
    if (!key && !options->state_dir) {
        key = get_variable("E2B_API_KEY");
        client->key_source = "E2B_API_KEY";
    }
    if (!key && (*local->url || local_server_find(NULL, local, NULL) == 0) &&
        streq(local->url, client->api.url)) {
        key = local->api_key;
        client->key_source = "the server's env file";
    }
    if (!key)
        return fail(err, EACCES, "there is no key for %s: set E2B_API_KEY", client->api.url);
    if (!is_token(key))
        return fail(err, EINVAL, "the key from %s has a space, a line end or the like in it",
                    client->key_source);
    client->api_key = strdup(key);
    return client->api_key ? 0 : fail_no_memory(err);
}

static void start_curl(void)
{
    /* If this fails, so does the first request. */
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

int hutch_client_new(const hutch_client_options *options, hutch_client **out, hutch_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_curl);

    hutch_client_options own;
    int result = options_import(&own, options, err);
    if (result < 0)
        return result;
    hutch_client *client = calloc(1, sizeof *client);
    if (!client)
        return fail_no_memory(err);
    pthread_mutex_init(&client->lock, NULL);

    struct local_server local = { 0 };
    const char *ca_file = own.ca_file ?: get_variable("SSL_CERT_FILE");
    result = choose_server(client, &own, &local, err) ?: choose_key(client, &own, &local, err);
    if (result == 0 && ca_file && !(client->ca_file = strdup(ca_file)))
        result = fail_no_memory(err);
    if (result == 0 && own.owner && !is_token(own.owner))
        result = fail(err, EINVAL, "\"%s\" is not a key's name", own.owner);
    if (result == 0 && own.owner && !(client->owner = strdup(own.owner)))
        result = fail_no_memory(err);
    explicit_bzero(&local, sizeof local);
    if (result < 0)
        hutch_client_free(client);
    else
        *out = client;
    return result;
}

void hutch_client_free(hutch_client *client)
{
    if (!client)
        return;
    while (client->spare_pool_count > 0)
        curl_multi_cleanup(client->spare_pools[--client->spare_pool_count]);
    pthread_mutex_destroy(&client->lock);
    free(client->api.url);
    free(client->sandboxes.url);
    free(client->api_key);
    free(client->ca_file);
    free(client->owner);
    free(client);
}

const char *hutch_client_url(const hutch_client *client)
{
    return client->api.url;
}

CURLM *client_take_pool(hutch_client *client)
{
    pthread_mutex_lock(&client->lock);
    CURLM *pool = client->spare_pool_count ? client->spare_pools[--client->spare_pool_count] : NULL;
    pthread_mutex_unlock(&client->lock);
    return pool ? pool : curl_multi_init();
}

void client_return_pool(hutch_client *client, CURLM *pool)
{
    pthread_mutex_lock(&client->lock);
    if (client->spare_pool_count < CLIENT_SPARE_POOLS)
        client->spare_pools[client->spare_pool_count++] = take_pointer(&pool);
    pthread_mutex_unlock(&client->lock);
    if (pool)
        curl_multi_cleanup(pool);
}
