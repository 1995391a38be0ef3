-- Cuts JSON into pieces without parsing it, so that each can be passed on byte for byte.
local json = {}

local DEPTH_CHANGES = { ["["] = 1, ["{"] = 1, ["]"] = -1, ["}"] = -1 }

-- Returns the items of an array, or the members of an object, as texts. Returns nil if it is not
-- closed, or not within max_marks quotes, commas and brackets.
function json.split(text, max_marks)
    local plain = text:gsub("\\.", "__")
    local pieces, depth, at, first = {}, 0, 0, nil
    for _ = 1, max_marks or #text do
        at = plain:find('[][{},"]', at + 1)
        local mark = at and plain:sub(at, at)
        if mark == '"' then
            at = plain:find('"', at + 1, true)
        end
        if not at then
            return nil
        end
        depth = depth + (DEPTH_CHANGES[mark] or 0)
        if not first then
            first = at + 1
        elseif depth == 0 or (depth == 1 and mark == ",") then
            table.insert(pieces, text:sub(first, at - 1))
            first = at + 1
        end
        if depth <= 0 then
            return not plain:find("%S", at + 1) and pieces or nil
        end
    end
    return nil
end

return json
