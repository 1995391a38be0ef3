#include "owners.h"
#include "table.h"

static const struct table table = {
    "keys",
    {
        { "KEY", "name", CELL_TEXT, NULL },
        { "OVER", "since", CELL_AGE, "usage" },
        { "RUNNING", "running", CELL_TEXT, "current" },
        { "CREATED", "sandboxesCreated", CELL_TEXT, "usage" },
        { "TIME", "sandboxSeconds", CELL_SECONDS, "usage" },
        { "CPU", "cpuSeconds", CELL_SECONDS, "usage" },
        { "MEMORY", "memoryByteSeconds", CELL_BYTE_SECONDS, "usage" },
        { "STORAGE", "storageByteSeconds", CELL_BYTE_SECONDS, "usage" },
        { "NET IN", "networkReceivedBytes", CELL_BYTES, "usage" },
        { "NET OUT", "networkSentBytes", CELL_BYTES, "usage" },
        { "API IN", "apiReceivedBytes", CELL_BYTES, "usage" },
        { "API OUT", "apiSentBytes", CELL_BYTES, "usage" },
    },
};

int command_usage(const struct invocation *invocation, hutch_error *err)
{
    AUTO_JSON json_t *keys = json_array();
    return owners_list_keys(invocation, keys, err) ?: table_print(&table, keys, invocation, err);
}
