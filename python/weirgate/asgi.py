"""Middleware for FastAPI, Starlette, Django and any other ASGI application, under asyncio."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeAlias

from . import _native
from ._exit import aflush
from ._loop import Wakeup
from ._middleware import Middleware, changed, expose
from ._native import Step

__all__ = ["RateLimitMiddleware"]

_Message: TypeAlias = MutableMapping[str, Any]
_Receive: TypeAlias = Callable[[], Awaitable[_Message]]
_Send: TypeAlias = Callable[[_Message], Awaitable[None]]
_App: TypeAlias = Callable[[Any, Any, Any], Awaitable[None]]

_HEADS = ("http.response.start", "websocket.accept", "websocket.http.response.start")
_WAITS = (Step.WAIT, Step.READ)
_BODIES = ("http.response.body", "websocket.http.response.body")


class RateLimitMiddleware(Middleware[_App]):
    """Limits the requests and the WebSocket handshakes of an ASGI application.

        app.add_middleware(RateLimitMiddleware, limit="100/1m", store="limits.db")

    A request over the limit gets 429 with `Retry-After`, and all get the `RateLimit` headers. The application finds
    its request's `Permit` in `scope["weirgate.permit"]`.
    """

    _ARGUMENTS = 3
    _OTHER = "weirgate.wsgi.RateLimitMiddleware"

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            return await self._lifespan(scope, receive, send)
        if scope["type"] not in ("http", "websocket") or (self._skip and await _ask(self._skip, scope)):
            return await self.app(scope, receive, send)
        if self._reads_bodies and not self._layer.is_ready:
            await asyncio.to_thread(self._layer.prepare)

        shape = [it and await _ask(it, scope) for it in self._shapers] if self._shapers else None
        path = _route_path(scope).encode("utf-8", "surrogatepass")
        line = (scope.get("method", "GET"), path, scope.get("query_string", b""), scope.get("http_version", "1.1"))
        client = scope.get("client")
        # With its port, each connection would have a limit of its own.
        if shape and client and shape[0] == client:
            shape[0] = None
        exchange = self._layer.start(line, scope["headers"], client[0] if client else None, shape)
        driver = _Driver(exchange, scope, receive, send, self._reads_bodies)
        try:
            await driver.run(self.app)
        finally:
            driver.close()

    async def _lifespan(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        # uvicorn ends by a signal, which skips atexit.
        async def flush_first(message: _Message) -> None:
            if message["type"].startswith("lifespan.shutdown"):
                await aflush()
            await send(message)

        await self.app(scope, receive, flush_first)


def _route_path(scope: _Message) -> str:
    """The path as the application's routes have it. It may come with the root path before it, or without."""
    path: str = scope["path"]
    root = scope.get("root_path", "").rstrip("/")
    return path[len(root) :] if root and (path + "/").startswith(root + "/") else path


async def _ask(function: Callable[[Any], Any], scope: _Message) -> Any:
    answer = function(scope)
    return await answer if inspect.isawaitable(answer) else answer


class _Driver:
    """Gives the layer what it needs of one request, and sends what comes out."""

    def __init__(
        self, exchange: _native.Exchange, scope: _Message, receive: _Receive, send: _Send, reads_bodies: bool
    ) -> None:
        self._exchange = exchange
        self._scope = scope
        self._receive = receive
        self._send = send
        self._reads_bodies = reads_bodies
        self._step = Step.WAIT
        self._permit: _native.Permit | None = None
        self._holds_slot = False
        # The application's own start of its response.
        self._head: _Message | None = None
        # What the layer has read of the request, for the application to read again.
        self._replay: _Message | None = None

    async def run(self, app: _App) -> None:
        if not self._poll():
            await self._wait()
        if self._step != Step.CALL:
            return await self._send_own_response()
        headers = self._scope["headers"]
        # The rules call again if the application rejects what they have added to a request.
        while self._step == Step.CALL:
            changes, read, is_whole, permit, self._holds_slot = self._exchange.take_call()
            if self._permit is not None:
                self._permit.release()
            self._step, self._permit = Step.IDLE, permit
            if self._reads_bodies:
                self._scope["headers"] = changed(headers, changes)
            if read:
                self._replay = {"type": "http.request", "body": read, "more_body": not is_whole}
            expose(self._scope, permit)
            await app(self._scope, self._receive_again if read else self._receive, self._send_through)

    def close(self) -> None:
        if self._permit is not None:
            self._permit.release()
        self._exchange.close()

    def _poll(self) -> bool:
        """Runs the layer, and returns whether it now needs the application, or is done."""
        self._step = self._exchange.poll()
        return self._step not in _WAITS

    async def _wait(self) -> None:
        """Polls until that is so."""
        wakeup = Wakeup()
        reading: asyncio.Future[_Message] | None = None
        try:
            while (step := self._exchange.poll(wakeup.bell, wakeup.token)) in _WAITS:
                if step == Step.WAIT:
                    await wakeup.next()
                    continue
                # The layer gives up on a slow sender.
                reading = reading or asyncio.ensure_future(self._receive())
                either: list[asyncio.Future[Any]] = [reading, wakeup.next()]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if reading.done():
                    message, reading = reading.result(), None
                    chunk = bytes(message.get("body", b"")) if message["type"] == "http.request" else None
                    self._exchange.feed_request(chunk, not message.get("more_body", False))
            self._step = step
        finally:
            wakeup.close()
            if reading is not None:
                reading.cancel()

    async def _receive_again(self) -> _Message:
        message, self._replay = self._replay, None
        return message or await self._receive()

    async def _send_own_response(self) -> None:
        head = self._exchange.take_head()
        if head is None:
            return
        status, (_, headers) = head
        body, kind = self._exchange.take_body(), "http.response"
        if self._scope["type"] == "websocket":
            await self._receive()
            if "websocket.http.response" not in (self._scope.get("extensions") or {}):
                return await self._send({"type": "websocket.close", "code": 1013})
            kind = "websocket.http.response"
        headers = changed(headers, ([b"content-length"], [(b"content-length", b"%d" % len(body))]))
        await self._send({"type": f"{kind}.start", "status": status, "headers": headers})
        await self._send({"type": f"{kind}.body", "body": body})

    async def _send_through(self, message: _Message) -> None:
        kind = message["type"]
        if self._step == Step.CALL:
            return
        if kind in _HEADS:
            self._head = {**message, "headers": list(message.get("headers") or ())}
            self._exchange.respond(message.get("status", 101), self._head["headers"])
        elif kind in _BODIES and self._reads_bodies:
            self._exchange.feed_response(bytes(message.get("body", b"")), not message.get("more_body", False))
        else:
            if self._holds_slot and kind in _BODIES and not message.get("more_body", False):
                self.close()
            return await self._send(message)

        if not self._poll():
            await self._wait()
        head = self._exchange.take_head()
        if head is not None and self._head is not None:
            status, changes = head
            if "status" in self._head:
                self._head["status"] = status
            self._head["headers"] = changed(self._head["headers"], changes)
            await self._send(self._head)
        if kind in _BODIES:
            await self._send_body(kind)

    async def _send_body(self, kind: str) -> None:
        body, is_done = self._exchange.take_body(), self._step == Step.DONE
        # The slots are free before the client has the end, so that its next request finds room.
        if is_done:
            self.close()
        if body or is_done:
            await self._send({"type": kind, "body": body, "more_body": not is_done})
