/* How sandboxes divide the resolver's room. This resolver never answers, and nothing is logged. */
#include "tests/unit/support.h"

#include "sandbox/confine/network.h"
#include "sandbox/egress/dns_message.h"
#include "sandbox/egress/names.h"

#include <sys/socket.h>

#define ASKED_COUNT 70
#define HALF (RESOLVER_LOOKUPS_MAX / 2)

static size_t others_count, started_count;
static const struct lookup_ops *started_ops;
static void *started[ASKED_COUNT];

/* With these, the linker leaves resolver.c and tenant.c out. */
size_t resolver_count_lookups(UNUSED const struct resolver *resolver)
{
    return others_count + started_count;
}

void resolver_look_up(UNUSED struct resolver *resolver, UNUSED const char *name,
                      const struct lookup_ops *ops, void *owner)
{
    started_ops = ops;
    started[started_count++] = owner;
}

void tenant_log(UNUSED struct tenant *tenant, UNUSED struct subject subject,
                UNUSED const char *format, ...)
{
}

void tenant_alert(UNUSED struct tenant *tenant, UNUSED struct subject subject,
                  UNUSED const char *format, ...)
{
}

void tenant_report_block(UNUSED struct tenant *tenant, const char *host, UNUSED uint16_t port,
                         UNUSED const char *reason)
{
    ck_abort_msg("%s was blocked", host);
}

const char *tenant_sift(UNUSED const struct tenant *tenant, UNUSED const char *name,
                        UNUSED uint16_t port, UNUSED struct resolved *addresses)
{
    return NULL;
}

/* It is connected to itself, so it stands for both the sandbox's end and ours. */
static int open_socket(void)
{
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = network_loopback_address(0);
    assert_ok(bind(fd, (struct sockaddr *)&address, sizeof address));
    assert_ok(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof address }));
    assert_ok(connect(fd, (struct sockaddr *)&address, sizeof address));
    return fd;
}

/* Asks about a name that no other number gives. False if the lookup failed at once. */
static bool ask(struct tenant *tenant, int number)
{
    uint8_t message[] = "\0\1\1\0\0\1\0\0\0\0\0\0\2..\4test\0\0\1\0\1";
    message[13] = (uint8_t)('a' + number / 26);
    message[14] = (uint8_t)('a' + number % 26);
    int fd = tenant->dns.fd;
    assert_ok(send(fd, message, sizeof message - 1, 0));
    assert_ok(recv(fd, NULL, 0, MSG_PEEK));
    size_t before = started_count;
    names_serve_query(tenant);
    if (started_count > before)
        return true;
    assert_ok(recv(fd, message, sizeof message, 0));
    ck_assert_int_eq(message[3] & 15, DNS_SERVER_FAILURE);
    return false;
}

static const struct {
    size_t others_count, allowed_count;
} loads[] = {
    { 0, 64 },
    { HALF - 20, 20 },
    { HALF, 8 },
    { RESOLVER_LOOKUPS_MAX - 3, 3 },
    { RESOLVER_LOOKUPS_MAX, 0 },
};

TEST_TABLE(half_of_the_room_is_kept_for_sandboxes_with_few_lookups, loads)
{
    AUTO_CLOSE int fd = open_socket();
    struct egress egress = { .loop = ev_loop_new(EVBACKEND_POLL) };
    struct tenant tenant = { .egress = &egress };
    TAILQ_INIT(&tenant.names);
    tenant.dns.fd = fd;
    others_count = loads[row].others_count;
    started_count = 0;

    for (int number = 0; number < ASKED_COUNT; number++)
        ck_assert_int_eq(ask(&tenant, number), (size_t)number < loads[row].allowed_count);

    for (size_t i = 0; i < started_count; i++) {
        started_ops->on_resolved(started[i], &(struct resolved){ 0 });
        started_ops->on_end(started[i]);
    }
    ck_assert_uint_eq(tenant.lookup_count + tenant.unanswered_count + tenant.question_count, 0);
    ev_loop_destroy(egress.loop);
}
