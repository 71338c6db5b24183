"""One application, for ASGI and for WSGI, under several settings of the middleware.

The header X-Setup chooses the settings. A stream ends when a file named "go" exists.
"""

import asyncio
import json
import os
import time

import weirgate

SETUPS = {
    "plain": {"limit": ["2/1h", "50/1d"], "key_header": "X-Key"},
    "proxied": {"limit": "1/1h", "trusted_proxies": ["127.0.0.1", "10.0.0.0/8"], "headers": "legacy"},
    "direct": {"limit": "1/1h"},
    "slots": {"limit": "1 at once"},
    "delayed": {"limit": "1/300ms", "max_delay": 30},
    "billed": {"limit": "1000/month"},
    "shaped": {
        "limit": "10/1h",
        "key": lambda request: None if path_of(request) == "/anonymous" else ("user", 7),
        "cost": lambda request: 4,
        "plan": lambda request: "20/1h" if path_of(request) == "/pro" else None,
        "skip": lambda request: path_of(request) == "/health",
    },
}


def path_of(request):
    return request.get("path") or request["PATH_INFO"]


def respond(request, body, length):
    """The status, and the chunks. None among them waits for the file."""
    path = path_of(request)
    if path == "/crash":
        raise RuntimeError("crashed")
    if path == "/stream":
        return 200, [b"first", None, b"last"]
    if path == "/settle":
        request["weirgate.permit"].settle(1)
    if path.endswith("/chat/completions"):
        assert length == len(body)
        asks = "stream_options" in json.loads(body)
        if asks and "strict" in path:
            return 400, [b"unknown field: ", b"stream_options"]
        usage = [b'data: {"choices":[],"usage":{"prompt_tokens":30,"completion_tokens":12}}\n\n'] if asks else []
        return 200, [b'data: {"choices":[{"delta":{"content":"hi"}}]}\n\n', *usage, b"data: [DONE]\n\n"]
    return (401 if path == "/login" else 200), [body or b"hello"]


def headers_for(request):
    kind = "text/event-stream" if path_of(request).endswith("/completions") else "text/plain"
    return [("Content-Type", kind), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]


def wsgi_app(environ, start_response):
    length = int(environ.get("CONTENT_LENGTH") or 0)
    body = environ["wsgi.input"].read()
    status, chunks = respond(environ, body, length)
    start_response(f"{status} Mine", headers_for(environ))
    for chunk in chunks:
        while chunk is None and not os.path.exists("go"):
            time.sleep(0.01)
        yield chunk or b""


async def asgi_app(scope, receive, send):
    assert scope["type"] != "lifespan"
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        await receive()
        return
    body, message = b"", {"more_body": True}
    while message.get("more_body"):
        message = await receive()
        body += message["body"]
    status, chunks = respond(scope, body, int(dict(scope["headers"]).get(b"content-length", 0)))
    headers = [(name.encode(), value.encode()) for name, value in headers_for(scope)]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    for chunk in chunks:
        while chunk is None and not os.path.exists("go"):
            await asyncio.sleep(0.01)
        await send({"type": "http.response.body", "body": chunk or b"", "more_body": True})
    await send({"type": "http.response.body"})


def wrap(middleware, app):
    apps = {name: middleware(app, name=name, store="limits.db", **settings) for name, settings in SETUPS.items()}
    return {**apps, "rules": middleware(app, rules="weirgate.toml", store="limits.db")}


ASGI, WSGI = wrap(weirgate.RateLimitMiddleware, asgi_app), wrap(weirgate.wsgi.RateLimitMiddleware, wsgi_app)


async def asgi(scope, receive, send):
    await ASGI[dict(scope.get("headers", ())).get(b"x-setup", b"plain").decode()](scope, receive, send)


def wsgi(environ, start_response):
    return WSGI[environ["HTTP_X_SETUP"]](environ, start_response)
