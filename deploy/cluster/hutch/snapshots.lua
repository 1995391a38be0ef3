-- A snapshot stays on the node that made it, but its name holds for the cluster: the newest wins.
local http = require("hutch.http")
local nodes = require("hutch.nodes")

local snapshots = { TIMEOUT_SECONDS = 360 }

-- Returns the node of the newest snapshot with this id, or nil, and deletes the ones it replaced.
-- A second result is the reply of a node that may have a newer one, but could not say.
-- Ids come from nodes, and hold nothing that a URL must escape.
function snapshots.settle(request, id)
    local search = http.vary(request, { method = "GET", target = "/snapshots?name=" .. id, body = "" })
    search.timeout_seconds = nil
    local copies, replies = {}, nodes.ask_all(search)
    for _, reply in ipairs(replies) do
        local serial = tonumber(reply.headers["hutch-serials"] or "")
        copies[#copies + 1] = serial and { node = reply.node, serial = serial }
    end
    table.sort(copies, function(a, b)
        return a.serial > b.serial or (a.serial == b.serial and a.node < b.node)
    end)

    for index = 2, #copies do
        -- By serial, as the node may have made a newer one meanwhile.
        local headers = { ["hutch-serials"] = tostring(copies[index].serial) }
        local removal = http.vary(search, { method = "DELETE", target = "/templates/" .. id, headers = headers })
        http.exchange(copies[index].node, removal)
    end
    return copies[1] and copies[1].node, nodes.find_failure(replies)
end

function snapshots.make(request)
    local node = nodes.of_sandbox(request.path:match("^/sandboxes/([^/]*)"))
    nodes.await(node)
    local reply = http.exchange(node, http.vary(request, { timeout_seconds = snapshots.TIMEOUT_SECONDS }))
    local named_id = reply and reply.status == 201 and reply.body:match('"names":%["([^"]+)"')
    if named_id then
        snapshots.settle(request, named_id)
    end
    return reply
end

return snapshots
