-- For wrk. The argument is the whole request.

local text

function init(args)
  text = args[1]
end

function request()
  return text
end
