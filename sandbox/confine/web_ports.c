/* The messages are written by hand, since libnftnl would be loaded into every interpreter. */
#include "sandbox/confine/web_ports.h"

#include <assert.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netlink.h>

#define NAME "hutch" /* of the table and of its chain */
#define BATCH_MAX_BYTES (2 * KIB)
#define NESTING_MAX 8
/* The sandbox's own addresses end where egress's stand-ins begin. */
#define OWN_FIRST 0x7F000000
#define OWN_LAST 0x7F3FFFFF
#define LISTENING_ADDRESS 0x7F000002

/* The numbers on the right are unassigned. */
static const struct {
    uint16_t dialled, heard;
} detours[] = { { 80, 4 }, { 443, 6 } };

struct batch {
    _Alignas(struct nlmsghdr) char bytes[BATCH_MAX_BYTES];
    size_t size;
    size_t message_at, nests_at[NESTING_MAX], depth;
};

/* Keeps the length of the current message up to date. */
static void append(struct batch *batch, const void *data, size_t size)
{
    assert(batch->size + NLMSG_ALIGN(size) <= sizeof batch->bytes);
    memcpy(batch->bytes + batch->size, data, size);
    batch->size += NLMSG_ALIGN(size);
    uint32_t length = (uint32_t)(batch->size - batch->message_at);
    memcpy(batch->bytes + batch->message_at, &length, sizeof length);
}

static void begin_message(struct batch *batch, uint16_t type, uint16_t flags)
{
    struct nlmsghdr header = { .nlmsg_type = type, .nlmsg_flags = NLM_F_REQUEST | flags };
    struct nfgenmsg subject = { .nfgen_family = NFPROTO_IPV4,
                                .res_id = htons(NFNL_SUBSYS_NFTABLES) };
    batch->message_at = batch->size;
    append(batch, &header, sizeof header);
    append(batch, &subject, sizeof subject);
}

static void begin_change(struct batch *batch, uint16_t type)
{
    begin_message(batch, NFNL_SUBSYS_NFTABLES << 8 | type, NLM_F_CREATE | NLM_F_APPEND);
}

static void put(struct batch *batch, uint16_t type, const void *data, size_t size)
{
    struct nlattr header = { .nla_len = (uint16_t)(sizeof header + size), .nla_type = type };
    append(batch, &header, sizeof header);
    append(batch, data, size);
}

static void put_number(struct batch *batch, uint16_t type, uint32_t number)
{
    put(batch, type, &(uint32_t){ htonl(number) }, sizeof number);
}

static void begin_nest(struct batch *batch, uint16_t type)
{
    batch->nests_at[batch->depth++] = batch->size;
    put(batch, type | NLA_F_NESTED, "", 0);
}

static void end_nests(struct batch *batch, size_t count)
{
    while (count-- > 0) {
        size_t at = batch->nests_at[--batch->depth];
        memcpy(batch->bytes + at, &(uint16_t){ (uint16_t)(batch->size - at) }, sizeof(uint16_t));
    }
}

static void put_value(struct batch *batch, uint16_t type, const void *data, size_t size)
{
    begin_nest(batch, type);
    put(batch, NFTA_DATA_VALUE, data, size);
    end_nests(batch, 1);
}

/* Opens two nests. */
static void begin_expression(struct batch *batch, const char *name)
{
    begin_nest(batch, NFTA_LIST_ELEM);
    put(batch, NFTA_EXPR_NAME, name, strlen(name) + 1);
    begin_nest(batch, NFTA_EXPR_DATA);
}

static void load_field(struct batch *batch, uint32_t header, uint32_t offset, uint32_t size)
{
    begin_expression(batch, "payload");
    put_number(batch, NFTA_PAYLOAD_DREG, NFT_REG_1);
    put_number(batch, NFTA_PAYLOAD_BASE, header);
    put_number(batch, NFTA_PAYLOAD_OFFSET, offset);
    put_number(batch, NFTA_PAYLOAD_LEN, size);
    end_nests(batch, 2);
}

static void load_value(struct batch *batch, uint32_t target, const void *value, size_t size)
{
    begin_expression(batch, "immediate");
    put_number(batch, NFTA_IMMEDIATE_DREG, target);
    put_value(batch, NFTA_IMMEDIATE_DATA, value, size);
    end_nests(batch, 2);
}

static void require(struct batch *batch, const void *value, size_t size)
{
    begin_expression(batch, "cmp");
    put_number(batch, NFTA_CMP_SREG, NFT_REG_1);
    put_number(batch, NFTA_CMP_OP, NFT_CMP_EQ);
    put_value(batch, NFTA_CMP_DATA, value, size);
    end_nests(batch, 2);
}

static void add_chain(struct batch *batch)
{
    begin_change(batch, NFT_MSG_NEWTABLE);
    put(batch, NFTA_TABLE_NAME, NAME, sizeof NAME);
    begin_change(batch, NFT_MSG_NEWCHAIN);
    put(batch, NFTA_CHAIN_TABLE, NAME, sizeof NAME);
    put(batch, NFTA_CHAIN_NAME, NAME, sizeof NAME);
    begin_nest(batch, NFTA_CHAIN_HOOK);
    put_number(batch, NFTA_HOOK_HOOKNUM, NF_INET_PRE_ROUTING);
    put_number(batch, NFTA_HOOK_PRIORITY, 0);
    end_nests(batch, 1);
}

static void require_outside_address(struct batch *batch)
{
    load_field(batch, NFT_PAYLOAD_NETWORK_HEADER, offsetof(struct iphdr, daddr), sizeof(in_addr_t));
    begin_expression(batch, "range");
    put_number(batch, NFTA_RANGE_SREG, NFT_REG_1);
    put_number(batch, NFTA_RANGE_OP, NFT_RANGE_NEQ);
    put_value(batch, NFTA_RANGE_FROM_DATA, &(in_addr_t){ htonl(OWN_FIRST) }, sizeof(in_addr_t));
    put_value(batch, NFTA_RANGE_TO_DATA, &(in_addr_t){ htonl(OWN_LAST) }, sizeof(in_addr_t));
    end_nests(batch, 2);
}

/* As "ip protocol tcp tcp dport 80 ip daddr != 127.0.0.0/10 tproxy to 127.0.0.2:4". */
static void add_rule(struct batch *batch, uint16_t port)
{
    begin_change(batch, NFT_MSG_NEWRULE);
    put(batch, NFTA_RULE_TABLE, NAME, sizeof NAME);
    put(batch, NFTA_RULE_CHAIN, NAME, sizeof NAME);
    begin_nest(batch, NFTA_RULE_EXPRESSIONS);
    load_field(batch, NFT_PAYLOAD_NETWORK_HEADER, offsetof(struct iphdr, protocol), 1);
    require(batch, &(uint8_t){ IPPROTO_TCP }, 1);
    load_field(batch, NFT_PAYLOAD_TRANSPORT_HEADER, offsetof(struct tcphdr, dest), sizeof port);
    require(batch, &(uint16_t){ htons(port) }, sizeof port);
    require_outside_address(batch);

    struct sockaddr_in listener = web_ports_listening_address(port);
    load_value(batch, NFT_REG_1, &listener.sin_addr, sizeof listener.sin_addr);
    load_value(batch, NFT_REG_2, &listener.sin_port, sizeof listener.sin_port);
    begin_expression(batch, "tproxy");
    put_number(batch, NFTA_TPROXY_FAMILY, NFPROTO_IPV4);
    put_number(batch, NFTA_TPROXY_REG_ADDR, NFT_REG_1);
    put_number(batch, NFTA_TPROXY_REG_PORT, NFT_REG_2);
    end_nests(batch, batch->depth);
}

static bool install_rules(void)
{
    struct batch batch = { 0 };
    begin_message(&batch, NFNL_MSG_BATCH_BEGIN, 0);
    add_chain(&batch);
    for (size_t i = 0; i < ARRAY_SIZE(detours); i++)
        add_rule(&batch, detours[i].dialled);
    begin_message(&batch, NFNL_MSG_BATCH_END, 0);

    /* Linux works through the batch during the send, and answers only to report a failure. */
    char answer;
    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_NETFILTER);
    return fd >= 0 && send(fd, batch.bytes, batch.size, 0) == (ssize_t)batch.size &&
           recv(fd, &answer, 1, MSG_DONTWAIT) < 0 && errno == EAGAIN;
}

bool web_ports_divert(void)
{
    static bool has_failed;
    has_failed = has_failed || !install_rules();
    return !has_failed;
}

struct sockaddr_in web_ports_listening_address(uint16_t port)
{
    for (size_t i = 0; i < ARRAY_SIZE(detours); i++)
        if (detours[i].dialled == port)
            return (struct sockaddr_in){ .sin_family = AF_INET,
                                         .sin_port = htons(detours[i].heard),
                                         .sin_addr = { htonl(LISTENING_ADDRESS) } };
    return (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
}

uint16_t web_ports_dialled_port(const struct sockaddr_in *listening)
{
    uint16_t port = ntohs(listening->sin_port);
    for (size_t i = 0; i < ARRAY_SIZE(detours); i++)
        if (detours[i].heard == port && listening->sin_addr.s_addr == htonl(LISTENING_ADDRESS))
            return detours[i].dialled;
    return port;
}
