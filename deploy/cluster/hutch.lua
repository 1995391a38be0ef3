-- What haproxy.cfg cannot say by itself: the requests that concern more than one node.
local create = require("hutch.create")
local lists = require("hutch.lists")
local mcp = require("hutch.mcp")
local nodes = require("hutch.nodes")
local service = require("hutch.service")
local snapshots = require("hutch.snapshots")

-- A signed URL names no sandbox, so only the node that has the token can recognise it.
local function find_signer(txn)
    local replies = nodes.ask_all({
        method = txn.sf:method() == "POST" and "POST" or "GET",
        target = "/hutch/v1/signer?" .. txn.sf:query(),
        headers = { host = "localhost" },
    })
    local reply = nodes.best_reply(replies, 404)
    if reply then
        txn:set_var("txn.node", reply.node)
    end
end

local function await_node(txn)
    nodes.await(txn:get_var("txn.node"))
end

local function ask_every_node(request)
    return nodes.best_reply(nodes.ask_all(request), 404)
end

core.register_task(nodes.watch)

core.register_action("await_node", { "http-req" }, await_node)
core.register_action("find_signer", { "http-req" }, find_signer)
core.register_action("read_mcp_message", { "http-req" }, mcp.read_message)

service.register("ask_every_node", ask_every_node)
service.register("create", create)
service.register("list", lists.page)
service.register("list_metrics", lists.metrics)
service.register("make_snapshot", snapshots.make)
service.register("relay_mcp_message", mcp.relay, mcp.MESSAGE_MAX_BYTES)
