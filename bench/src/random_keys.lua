-- For wrk. The arguments are the number of keys, and a seed.

local keys

function init(args)
  keys = tonumber(args[1])
  math.randomseed(tonumber(args[2]))
end

function request()
  return 'GET / HTTP/1.1\r\nHost: example.com\r\nX-Key: key-' .. math.random(keys) ..
    '\r\nAccept: application/json\r\nUser-Agent: example-sdk/1.4.2 (Linux; x86_64)\r\n\r\n'
end
