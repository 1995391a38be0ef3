#include "sandbox/egress/connection.h"

#include "sandbox/egress/dial.h"
#include "sandbox/egress/interception.h"
#include "sandbox/egress/names.h"
#include "sandbox/egress/pump.h"

#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>

#define KEEPALIVE_IDLE_SECONDS 60
#define FEW_CONNECTIONS 8

struct connection {
    struct tenant *tenant;
    int sandbox_fd, remote_fd;
    char name[HOST_NAME_BYTES]; /* empty if code dialled an address */
    char host[HOST_NAME_BYTES]; /* the name, or else the address */
    uint16_t port;
    char authority[HOST_NAME_BYTES + sizeof ":65535"];
    struct resolved allowed; /* the addresses that passed; none for a service */
    struct dial dial;
    struct pump pump;
    struct interception *interception; /* in place of the pump, for a host that has a rule */
    LIST_ENTRY(connection) link;
};

/* A reset, so that neither side takes a cut stream for a complete one. */
static void reset_on_close(int fd)
{
    if (fd >= 0)
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
                   sizeof(struct linger));
}

static void connection_free(struct connection *connection, bool finished)
{
    struct tenant *tenant = connection->tenant;
    dial_done(&connection->dial);
    pump_done(&connection->pump);
    interception_free(connection->interception);
    if (!finished) {
        reset_on_close(connection->sandbox_fd);
        reset_on_close(connection->remote_fd);
    }
    close_fd(&connection->sandbox_fd);
    close_fd(&connection->remote_fd);
    LIST_REMOVE(connection, link);
    tenant->connection_count--;
    tenant->egress->connection_count--;
    free(connection);
}

static void refuse(struct connection *connection, const char *reason)
{
    tenant_report_block(connection->tenant, connection->host, connection->port, reason);
    connection_free(connection, false);
}

static void on_pump_read(void *owner, enum pump_side from, size_t size)
{
    const struct connection *connection = owner;
    tenant_count_traffic(connection->tenant, from == PUMP_SANDBOX
                                                 ? (struct traffic){ .sent_bytes = size }
                                                 : (struct traffic){ .received_bytes = size });
}

static void on_pump_end(void *owner, enum pump_ending ending, const struct error *err)
{
    if (ending == PUMP_REFUSED)
        refuse(owner, err->message);
    else
        connection_free(owner, ending == PUMP_FINISHED);
}

static void on_interception_end(void *owner, bool is_finished)
{
    connection_free(owner, is_finished);
}

static bool has_transform(const struct connection *connection)
{
    return transforms_find(&connection->tenant->policy.transforms, connection->name,
                           connection->port);
}

static void tune_socket(int fd)
{
    const int on = 1, idle_seconds = KEEPALIVE_IDLE_SECONDS;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle_seconds, sizeof idle_seconds);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
}

static void on_dialled(void *owner, int fd, const struct error *err)
{
    struct connection *connection = owner;
    if (fd < 0) {
        tenant_alert(
            connection->tenant, SUBJECT(DECISION_FAILED, connection->host, connection->port),
            "%s was allowed, but could not be reached: %s", connection->authority, err->message);
        connection_free(connection, false);
        return;
    }
    bool is_opened_up = has_transform(connection);
    tenant_log(connection->tenant, SUBJECT(DECISION_CONNECTED, connection->host, connection->port),
               "%s was allowed, and connected%s", connection->authority,
               is_opened_up ? " under its rule for headers" : "");
    connection->remote_fd = fd;
    tune_socket(fd);
    tune_socket(connection->sandbox_fd);
    if (!is_opened_up)
        pump_start(&connection->pump, connection->sandbox_fd, fd);
    else if (!(connection->interception =
                   interception_start(connection->tenant, connection->name, connection->port,
                                      connection->sandbox_fd, fd, on_interception_end, connection)))
        connection_free(connection, false);
}

static const char *decide(struct connection *connection)
{
    return tenant_sift(connection->tenant, *connection->name ? connection->name : NULL,
                       connection->port, &connection->allowed);
}

/* The last half of the room is for sandboxes with few connections, so busy ones cannot shut them
 * out. */
static bool server_has_room(const struct tenant *tenant)
{
    size_t room = tenant->egress->max_connections;
    return tenant->egress->connection_count <=
           (tenant->connection_count > FEW_CONNECTIONS ? room / 2 : room);
}

static int plan_dial(struct connection *connection)
{
    const struct policy *policy = &connection->tenant->policy;
    const struct service *service = policy_find_service(policy, connection->name, connection->port);
    struct dial *dial = &connection->dial;
    if (service && !service->uses_proxy)
        dial->endpoints[dial->count++] = service->endpoint;
    else if (policy->has_proxy)
        return dial_use_proxy(dial, &policy->proxy, connection->authority,
                              policy->proxy_authorization);
    for (size_t i = 0; !service && i < connection->allowed.count; i++)
        dial->endpoints[dial->count++] =
            (struct endpoint){ connection->allowed.addresses[i], connection->port };
    return 0;
}

/* The address at which the sandbox reached us says where it wants to go. False for its own
 * loopback. */
static bool find_destination(struct connection *connection)
{
    union socket_address local = { 0 };
    socklen_t size = sizeof local;
    struct endpoint dialled;
    if (getsockname(connection->sandbox_fd, &local.any, &size) < 0 ||
        !endpoint_from_socket(&local.any, &dialled))
        return false;
    uint32_t v4 = ntohl(local.v4.sin_addr.s_addr);
    const struct name *name = names_find(connection->tenant, v4);
    char address[ADDRESS_TEXT_BYTES];
    address_format(&dialled.address, address);
    snprintf(connection->host, sizeof connection->host, "%s", name ? name->text : address);
    /* Only a template's build has services that are named by an address. */
    if (!name && policy_find_service(&connection->tenant->policy, address, dialled.port)) {
        connection->port = dialled.port;
        snprintf(connection->name, sizeof connection->name, "%s", address);
        snprintf(connection->authority, sizeof connection->authority, "%s:%u", address,
                 dialled.port);
        return true;
    }
    if (!name && v4 >> 24 == IN_LOOPBACKNET)
        return false;

    connection->allowed =
        name ? name->resolved : (struct resolved){ .addresses = { dialled.address }, .count = 1 };
    connection->port = dialled.port;
    snprintf(connection->name, sizeof connection->name, "%s", name ? name->text : "");
    snprintf(connection->authority, sizeof connection->authority, "%s:%u",
             name ? name->text : address, dialled.port);
    return true;
}

static void begin(struct connection *connection)
{
    struct tenant *tenant = connection->tenant;
    if (!find_destination(connection)) {
        connection_free(connection, false);
        return;
    }
    const char *reason = decide(connection);
    if (!reason && tenant->connection_count > CONNECTIONS_PER_SANDBOX_MAX)
        reason = "the sandbox has too many connections open";
    if (!reason && (!server_has_room(tenant) || plan_dial(connection) < 0))
        reason = "the server has too many connections open";
    if (reason) {
        refuse(connection, reason);
        return;
    }
    if (*connection->name && policy_restricts_names(&tenant->policy))
        name_check_init(&connection->pump.check, connection->name, port_is_web(connection->port));
    dial_start(&connection->dial, tenant->egress->loop, on_dialled, connection);
}

void connection_open(struct tenant *tenant, int fd)
{
    struct egress *egress = tenant->egress;
    struct connection *connection = malloc(sizeof *connection);
    if (!connection) {
        reset_on_close(fd);
        close_fd(&fd);
        return;
    }
    *connection = (struct connection){
        .tenant = tenant,
        .sandbox_fd = fd,
        .remote_fd = -1,
        .pump = { .loop = egress->loop,
                  .pipe_fds = egress->relay_pipe,
                  .on_end = on_pump_end,
                  .on_read = on_pump_read,
                  .owner = connection },
    };
    LIST_INSERT_HEAD(&tenant->connections, connection, link);
    tenant->connection_count++;
    egress->connection_count++;
    begin(connection);
}

static const char *refusal_under_new_policy(struct connection *connection)
{
    size_t count = connection->allowed.count;
    const char *reason = decide(connection);
    if (!reason && connection->allowed.count < count)
        return "one of its addresses is now denied";
    if (reason || connection->interception)
        return reason;
    if (connection->remote_fd >= 0 && has_transform(connection))
        return "it was opened before its host had a rule for headers; a new connection will work";
    /* What it has asked for so far went unseen, so it has to start afresh. */
    if (*connection->name && !connection->pump.check.name &&
        policy_restricts_names(&connection->tenant->policy))
        return "it was opened before names were restricted; a new connection will work";
    return NULL;
}

void connections_apply_policy(struct tenant *tenant)
{
    for (struct connection *connection = LIST_FIRST(&tenant->connections), *next; connection;
         connection = next) {
        next = LIST_NEXT(connection, link);
        const char *reason = refusal_under_new_policy(connection);
        if (reason)
            refuse(connection, reason);
    }
}

void connections_close_all(struct tenant *tenant)
{
    while (!LIST_EMPTY(&tenant->connections))
        connection_free(LIST_FIRST(&tenant->connections), false);
}
