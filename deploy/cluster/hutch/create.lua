-- Finds a node for a new sandbox: the one that HAProxy picks by weight, or else each other in turn.
local http = require("hutch.http")
local nodes = require("hutch.nodes")
local snapshots = require("hutch.snapshots")

local HANDED_BACK = 421
local TURNED_AWAY = { [429] = true, [503] = true }
local NODE_TIMEOUT_SECONDS = 60
local SEARCH_SECONDS = 60

local function only(kind, request)
    return http.vary(request, { headers = { ["hutch-create-only"] = kind } })
end

local function hash(text)
    local value = 0
    for index = 1, #text do
        value = (value ~ text:byte(index)) * 0x100000001b3
        value = value ~ (value >> 29)
    end
    return value
end

-- Creates with one key try the nodes in one order, so that even overlapping ones meet.
local function order_for(key)
    local names, ranks = nodes.names(), {}
    for _, name in ipairs(names) do
        ranks[name] = hash(name .. key)
    end
    table.sort(names, function(a, b)
        return ranks[a] < ranks[b]
    end)
    return names
end

local function is_final(reply)
    return reply and not TURNED_AWAY[reply.status]
end

local function offer_in_turn(request, names, refusal)
    local deadline = core.now().sec + SEARCH_SECONDS
    local first_tried = refusal and refusal.node
    for _, name in ipairs(names) do
        if name ~= first_tried and core.now().sec < deadline then
            local reply = http.exchange(name, request)
            if is_final(reply) then
                return reply
            end
            refusal = refusal or reply
        end
    end
    return refusal
end

local function place(request)
    local key = request.headers["idempotency-key"]
    if key then
        local earlier = nodes.best_reply(nodes.ask_all(only("repeat", request)), HANDED_BACK)
        if earlier and earlier.status ~= HANDED_BACK then
            return earlier
        end
        return offer_in_turn(only("template", request), order_for(key))
    end
    local reply = http.exchange(nil, only("template", request))
    return is_final(reply) and reply or offer_in_turn(only("template", request), nodes.names(), reply)
end

return function(request)
    request.timeout_seconds = NODE_TIMEOUT_SECONDS
    local reply = place(request)
    if not reply or reply.status ~= HANDED_BACK then
        return reply
    end
    local node, failure = snapshots.settle(request, reply.headers["hutch-snapshot"])
    if failure then
        return failure
    end
    -- It is a template with its tag, or else any node can say that there is no such thing.
    if not node then
        local key = request.headers["idempotency-key"]
        return offer_in_turn(request, key and order_for(key) or nodes.names())
    end
    return http.exchange(node, http.vary(request, { timeout_seconds = snapshots.TIMEOUT_SECONDS }))
end
