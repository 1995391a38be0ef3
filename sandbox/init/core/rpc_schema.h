/*
 * The messages that Connect calls carry, and protobuf's JSON mapping of them.
 *
 * That mapping has several ways to write one message. The methods get only the plainest: names in
 * camel case, numbers and enums as integers, and neither nulls nor unknown fields.
 */
#pragma once

#include "common/buffer.h"
#include "common/error.h"

struct rpc_enum_value {
    const char *name;
    int number;
};

/* A message is an array of these, ending with an empty one. */
struct rpc_field {
    const char *name;
    const char *name_in_schema;          /* where that differs */
    const struct rpc_field *message;     /* if it is one */
    const struct rpc_enum_value *values; /* if it is an enum */
    bool is_number;                      /* all of them are uint32 */
    bool is_choice;                      /* it is of the message's oneof */
};

extern const struct rpc_field rpc_empty_request[], rpc_start_request[], rpc_command_request[],
    rpc_connect_request[], rpc_input_request[], rpc_input_event[], rpc_signal_request[],
    rpc_update_request[], rpc_path_request[], rpc_move_request[], rpc_listing_request[],
    rpc_watch_request[], rpc_watcher_request[];

/* The types of strings, flags, lists and maps are left for the method to check. */
int rpc_schema_parse(const struct rpc_field *message, const struct buffer *text, json_t **out,
                     struct error *err);
