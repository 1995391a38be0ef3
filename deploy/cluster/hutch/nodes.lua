-- The nodes: which are up, how much room each has, and asking them.
local http = require("hutch.http")

local nodes = {}

local ID_DIGITS = 20
local WATCH_INTERVAL_MS = 500
local RESTART_SECONDS = 30
local BUSY = 429
local READY = { method = "GET", target = "/hutch/v1/ready", headers = { host = "localhost" }, timeout_seconds = 1 }

local room_percent = {} -- of those that answered when last asked
local draining_until = {} -- which allows for the restart

local function servers()
    return core.backends.nodes.servers
end

local function is_up(name)
    local server = name and servers()[name]
    return server ~= nil and server:get_stats().status:find("^UP") ~= nil
end

-- HAProxy passes a request for a node that is down to another, whose answer is not wanted here.
local function ask(name, request)
    local reply = http.exchange(name, request)
    return reply and reply.node == name and reply or nil
end

local function ask_each(names, request)
    local replies = {}
    for _, name in ipairs(names) do
        replies[#replies + 1] = ask(name, request)
    end
    return replies
end

-- nil if the id is malformed.
function nodes.of_sandbox(id)
    return id:sub(1, -ID_DIGITS - 1):match("^%w+$")
end

-- Those that are up, the roomiest first.
function nodes.names()
    local names = {}
    for name in pairs(servers()) do
        if is_up(name) then
            table.insert(names, name)
        end
    end
    local room = room_percent
    table.sort(names, function(a, b)
        return (room[a] or 0) > (room[b] or 0)
    end)
    return names
end

local function is_in_doubt(name)
    return (draining_until[name] or 0) > core.now().sec or (not room_percent[name] and is_up(name))
end

-- Holds a request for a node that has fallen silent, until that answers or is known to be down.
-- One that was draining gets time to restart, so that what it has stored is not "not found".
function nodes.await(name)
    local deadline = core.now().sec + RESTART_SECONDS
    while is_in_doubt(name) and core.now().sec < deadline do
        if is_up(name) and ask(name, READY) then
            return
        end
        core.msleep(WATCH_INTERVAL_MS)
    end
end

-- Returns nil only if the node turns out to be down.
local function ask_again(name, request)
    room_percent[name] = nil
    nodes.await(name)
    local reply = is_up(name) and ask(name, request) or nil
    if not reply and is_up(name) then
        reply = http.error(503, "the node " .. name .. " did not answer")
        reply.node = name
    end
    return reply
end

-- Returns a reply for each node that is up. The request must be safe to repeat.
function nodes.ask_all(request)
    for name in pairs(servers()) do
        nodes.await(name)
    end
    local replies = {}
    for _, name in ipairs(nodes.names()) do
        replies[#replies + 1] = ask(name, request) or ask_again(name, request)
    end
    return replies
end

-- The reply of a node that could not say what it has, if there is one.
function nodes.find_failure(replies)
    for _, reply in ipairs(replies) do
        if reply.status == BUSY or reply.status >= 500 then
            return reply
        end
    end
    return nil
end

-- Their names with commas between, or nil if all are up.
function nodes.describe_down()
    local names = {}
    for name in pairs(servers()) do
        names[#names + 1] = not is_up(name) and name or nil
    end
    table.sort(names)
    return names[1] and table.concat(names, ",")
end

-- A success if there is one; else an error that says more than absent_status; else that.
function nodes.best_reply(replies, absent_status)
    local best
    for _, reply in ipairs(replies) do
        if reply.status < 300 then
            return reply
        end
        if not best or best.status == absent_status then
            best = reply
        end
    end
    return best
end

local function note_readiness(replies)
    local room, has_room = {}, false
    for _, reply in ipairs(replies) do
        room[reply.node] = tonumber(reply.body:match('"roomPercent":(%d+)'))
        has_room = has_room or (room[reply.node] or 0) > 0
        local is_draining = reply.body:find('"status":"draining"', 1, true)
        draining_until[reply.node] = is_draining and core.now().sec + RESTART_SECONDS or nil
    end
    room_percent = room
    -- When all are full, one of them must still get the request in order to say so.
    for name, server in pairs(servers()) do
        server:set_weight(tostring(has_room and (room[name] or 0) or 1))
    end
end

function nodes.watch()
    while true do
        local ok, problem = pcall(function()
            note_readiness(ask_each(nodes.names(), READY))
        end)
        if not ok then
            core.Warning("hutch: cannot weigh the nodes: " .. tostring(problem))
        end
        core.msleep(WATCH_INTERVAL_MS)
    end
end

return nodes
