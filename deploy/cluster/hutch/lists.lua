-- Merges the nodes' listings. An item is passed on byte for byte, as its node wrote it.
local http = require("hutch.http")
local json = require("hutch.json")
local nodes = require("hutch.nodes")

local lists = {}

local PAGE_MAX = 100

local function parameter(request, name)
    return ("&" .. request.query):match("&" .. name .. "=([^&]*)")
end

-- Returns the successes; or nil, and what to answer. Without the part of a node that is up, its
-- sandboxes would seem to have ended.
local function gather(request)
    local replies = nodes.ask_all(http.vary(request, { has_long_reply = true }))
    local successes = {}
    for _, reply in ipairs(replies) do
        successes[#successes + 1] = reply.status == 200 and reply or nil
    end
    local refusal = nodes.find_failure(replies)
    if refusal or #successes == 0 then
        return nil, refusal or replies[1]
    end
    return successes
end

local function success(request_id, body)
    local headers = { ["content-type"] = "application/json", ["x-request-id"] = request_id }
    headers["hutch-nodes-down"] = nodes.describe_down()
    return { status = 200, headers = headers, body = body }
end

-- Serials follow the clock, so the cursor that ends this page means the same to every node.
function lists.page(request)
    local replies, refusal = gather(request)
    if not replies then
        return refusal
    end
    local is_ascending = request.path ~= "/snapshots" and parameter(request, "order") == "asc"
    local limit = tonumber(parameter(request, "limit") or "") or PAGE_MAX

    local entries, has_more = {}, false
    for _, reply in ipairs(replies) do
        local index = 0
        for serial in (reply.headers["hutch-serials"] or ""):gmatch("%d+") do
            index = index + 1
            table.insert(entries, { serial = tonumber(serial), reply = reply, index = index })
        end
        has_more = has_more or reply.headers["x-next-token"] ~= nil
    end
    table.sort(entries, function(a, b)
        return a.serial ~= b.serial and (a.serial < b.serial) == is_ascending
    end)

    local items = {}
    for position = 1, math.min(limit, #entries) do
        local reply = entries[position].reply
        reply.items = reply.items or json.split(reply.body)
        items[position] = reply.items[entries[position].index]
    end
    local page = success(replies[1].headers["x-request-id"], "[" .. table.concat(items, ",") .. "]")
    if has_more or #entries > limit then
        page.headers["x-next-token"] = tostring(entries[#items].serial)
    end
    return page
end

function lists.metrics(request)
    local replies, refusal = gather(request)
    if not replies then
        return refusal
    end
    local members = {}
    for _, reply in ipairs(replies) do
        members[#members + 1] = reply.body:match('^{"sandboxes":{(.+)}}%s*$')
    end
    return success(replies[1].headers["x-request-id"], '{"sandboxes":{' .. table.concat(members, ",") .. "}}")
end

return lists
