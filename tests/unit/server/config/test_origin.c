#include "server/config/origin.h"
#include "tests/unit/support.h"

static const struct {
    const char *host, *origin;
    bool on_loopback, beyond_loopback; /* whether it passes there */
} requests[] = {
    { NULL, NULL, true, true },
    { "127.0.0.1:7480", NULL, true, true },
    { "127.8.9.10", NULL, true, true },
    { "LocalHost:1", NULL, true, true },
    { "[::1]:7480", NULL, true, true },
    { "Hutch.Example:443", NULL, true, true },
    { "", NULL, false, true },
    { "0.0.0.0:7480", NULL, false, true },
    { "128.0.0.1", NULL, false, true },
    { "127.0.0.1.page.example", NULL, false, true },
    { "localhost.page.example", NULL, false, true },
    { "localhost:80@page.example", NULL, false, true },
    { "localhost!.page.example", NULL, false, true },
    { "a.hutch.example", NULL, false, true },
    { "[::1", NULL, false, true },
    { "localhost:7480", "http://localhost:7480", true, true },
    { "hutch.example", "https://hutch.example", true, true },
    { "localhost:7480", "http://localhost:3000", false, false },
    { "localhost:7480", "https://page.example", false, false },
    { "localhost:7480", "null", false, false },
    { "localhost:7480", "", false, false },
    { "page.example:7480", "http://page.example:7480", false, false },
    { "192.0.2.1:7480", "http://192.0.2.1:7480", false, true },
    { "[2001:db8::1]", "https://[2001:db8::1]", false, true },
    { "192.0.2.1:7480", "http://192.0.2.1:3000", false, false },
    { "192.0.2.1:7480", "http://192.0.2.2:7480", false, false },
    { "192.0.2.1.page.example", "http://192.0.2.1.page.example", false, false },
    { "192.0.2.1!.page.example", "http://192.0.2.1!.page.example", false, false },
    { NULL, "http://localhost", false, false },
};

TEST_TABLE(only_our_own_names_pass, requests)
{
    struct allowed_hosts hosts = { 0 };
    struct error err;
    assert_ok(allowed_hosts_add(&hosts, "hutch.example", &err));
    const char *host = requests[row].host, *origin = requests[row].origin;
    ck_assert_int_eq(origin_check(&hosts, true, host, origin, false, &err),
                     requests[row].on_loopback ? 0 : -EACCES);
    ck_assert_int_eq(origin_check(&hosts, false, host, origin, false, &err),
                     requests[row].beyond_loopback ? 0 : -EACCES);
}

TEST(a_websocket_may_give_its_own_host_as_its_origin)
{
    const struct allowed_hosts none = { 0 };
    struct error err;
    assert_ok(origin_check(&none, false, "box:7480", "http://box:7480", true, &err));
    ck_assert_int_eq(origin_check(&none, true, "box:7480", "http://box:7480", true, &err), -EACCES);
    ck_assert_int_eq(origin_check(&none, false, "box:7480", "http://page.example", true, &err),
                     -EACCES);
}

TEST(our_page_is_served_only_where_its_requests_would_pass)
{
    struct allowed_hosts hosts = { 0 };
    struct error err;
    assert_ok(allowed_hosts_add(&hosts, "hutch.example", &err));
    assert_ok(origin_check_own_page(&hosts, "hutch.example:7480", &err));
    assert_ok(origin_check_own_page(&hosts, "192.0.2.1:7480", &err));
    ck_assert_int_eq(origin_check_own_page(&hosts, "page.example:7480", &err), -EACCES);
}

static const char *const not_names[] = { "", "*", "*.example", "a.example:443",
                                         "https://a.example" };

TEST_TABLE(a_name_that_could_never_match_is_refused, not_names)
{
    struct allowed_hosts hosts = { 0 };
    struct error err;
    ck_assert_int_eq(allowed_hosts_add(&hosts, not_names[row], &err), -EINVAL);
}
