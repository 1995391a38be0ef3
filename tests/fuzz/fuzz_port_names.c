/* A Host header under --domain, and a create's mask for it. */
#include "server/config/domain.h"
#include "server/config/port_settings.h"
#include "tests/fuzz/fuzz.h"

#include <stdio.h>

static void try_as_host(const char *text)
{
    struct domain domain;
    REQUIRE(domain_set(&domain, "a.test", &(struct error){ 0 }) == 0);
    uint16_t port = 0;
    char id[DOMAIN_LABEL_BYTES], name[HOST_NAME_BYTES];
    if (!domain_read_host(&domain, text, &port, id))
        return;
    int length = snprintf(name, sizeof name, "%u-%s.a.test", port, id);
    REQUIRE(port > 0 && *id && strncasecmp(text, name, (size_t)length) == 0);
    REQUIRE(!text[(size_t)length + strspn(text + length, ".:0123456789")]);
}

static void try_as_mask(const char *text)
{
    AUTO_JSON json_t *network = json_pack("{ss}", "maskRequestHost", text);
    AUTO_JSON json_t *settings = NULL;
    char masked[MASKED_HOST_BYTES];
    if (!network || !*text ||
        port_settings_read(network, PUBLIC_PORTS_ASKED, &settings, &(struct error){ 0 }) < 0)
        return;
    REQUIRE(port_settings_mask_host(settings, 80, masked) && !strpbrk(masked, "\r\n $"));
}

void fuzz_one(struct bytes input)
{
    AUTO_FREE char *text = copy_as_text(input);
    try_as_host(text);
    try_as_mask(text);
    struct domain domain;
    if (domain_set(&domain, text, &(struct error){ 0 }) == 0)
        REQUIRE(strncasecmp(text, domain.name, strlen(domain.name)) == 0);
}
