#include "server/sandboxes/network_policy.h"

#include "common/json.h"
#include "server/secrets/header_rules.h"

int network_policy_make(const struct secrets *secrets, const struct sandbox_record *record,
                        const json_t *rules, json_t **out, struct error *err)
{
    AUTO_JSON json_t *transforms = NULL;
    if (header_rules_shown(rules) &&
        header_rules_fill(secrets, record->owner, record->id, rules, &transforms, err) < 0)
        return error_result(err);
    *out = network_settings_make_policy(&record->settings->network, rules);
    if (transforms)
        *out = json_merge(*out, json_pack("{sO}", "transforms", transforms));
    return *out ? 0 : error_set(err, ENOMEM, "no memory for the network policy");
}

int network_policy_write_authority(const struct secrets *secrets,
                                   const struct sandbox_record *record, struct buffer *out,
                                   struct error *err)
{
    if (!header_rules_shown(record->network_rules))
        return 0;
    return header_rules_write_authority(secrets, record->id, out, err);
}
