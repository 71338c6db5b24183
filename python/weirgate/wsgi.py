"""Middleware for Flask, Django and any other WSGI application."""

import io
from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus
from typing import Any, TypeAlias

from . import _native
from ._middleware import Changes, Middleware, expose
from ._native import Step

__all__ = ["RateLimitMiddleware"]

_Environ: TypeAlias = dict[str, Any]
_Headers: TypeAlias = list[tuple[str, str]]
_Write: TypeAlias = Callable[[bytes], object]
_App: TypeAlias = Callable[[Any, Any], Iterable[bytes]]

_CHUNK_BYTES = 64 * 1024
_UNPREFIXED = ("CONTENT_TYPE", "CONTENT_LENGTH")


class RateLimitMiddleware(Middleware[_App]):
    """Limits the requests of a WSGI application.

        app.wsgi_app = RateLimitMiddleware(app.wsgi_app, limit="100/1m", store="limits.db")

    A request over the limit gets 429 with `Retry-After`, and all get the `RateLimit` headers. The application finds
    its request's `Permit` in `environ["weirgate.permit"]`.
    """

    _ARGUMENTS = 2
    _OTHER = "weirgate.RateLimitMiddleware"

    def __call__(self, environ: _Environ, start_response: Callable[..., _Write]) -> Iterable[bytes]:
        if self._skip and _ask(self._skip, environ):
            return self.app(environ, start_response)
        if self._reads_bodies and not self._layer.is_ready:
            self._layer.prepare()

        shape = [it and _ask(it, environ) for it in self._shapers] if self._shapers else None
        path = _bytes(environ.get("PATH_INFO", ""))
        line = (environ["REQUEST_METHOD"], path, _bytes(environ.get("QUERY_STRING", "")), "1.1")
        exchange = self._layer.start(line, _request_headers(environ), environ.get("REMOTE_ADDR"), shape)
        driver = _Driver(self.app, exchange, environ, start_response, self._reads_bodies)
        try:
            return driver.begin()
        except BaseException:
            driver.close()
            raise


def _ask(function: Callable[[Any], Any], environ: _Environ) -> Any:
    answer = function(environ)
    if hasattr(answer, "__await__"):
        raise TypeError("under WSGI, key, cost, plan and skip cannot be async")
    return answer


def _bytes(text: str) -> bytes:
    return text.encode("latin-1", "replace")


def _request_headers(environ: _Environ) -> _Headers:
    named = [(name, environ[name]) for name in _UNPREFIXED if environ.get(name)]
    named += [
        (name[5:], value) for name, value in environ.items() if name[:5] == "HTTP_" and name[5:] not in _UNPREFIXED
    ]
    return [(name.replace("_", "-"), str(value)) for name, value in named]


def _variable(header: bytes) -> str:
    name = header.decode().upper().replace("-", "_")
    return name if name in _UNPREFIXED else f"HTTP_{name}"


def _changed(headers: _Headers, changes: Changes) -> _Headers:
    removed, added = changes
    kept = [it for it in headers if _bytes(it[0]).lower() not in removed] if removed else headers
    # The connection belongs to the server.
    return [*kept, *((name.decode(), value.decode("latin-1")) for name, value in added if name != b"connection")]


class _Upload(io.RawIOBase):
    """The request's body, which ends where the request says."""

    def __init__(self, environ: _Environ) -> None:
        self._input = environ["wsgi.input"]
        length = str(environ.get("CONTENT_LENGTH") or "").strip()
        self.left = int(length) if length.isdecimal() else None if environ.get("wsgi.input_terminated") else 0
        # What the layer has read, for the application to read again.
        self.replay = io.BytesIO()

    def next_chunk(self, size: int) -> bytes:
        size = size if self.left is None else min(size, self.left)
        chunk: bytes = self._input.read(size) if size else b""
        if self.left is not None:
            self.left -= len(chunk)
        return chunk

    def close(self) -> None:
        """A second call of the application reads it again, and the input is the server's to close."""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self.replay.read(len(buffer)) or self.next_chunk(len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)


class _Driver:
    """Gives the layer what it needs of one request. It is also the response's body."""

    def __init__(
        self,
        app: _App,
        exchange: _native.Exchange,
        environ: _Environ,
        start_response: Callable[..., _Write],
        reads_bodies: bool,
    ) -> None:
        self._app = app
        self._exchange = exchange
        self._environ = environ
        self._start_response = start_response
        self._reads_bodies = reads_bodies
        self._step = Step.WAIT
        self._permit: _native.Permit | None = None
        self._upload: _Upload | None = None
        # The variables that the layer has changed, as they were.
        self._replaced: _Environ = {}
        # The application's status line and headers, and its body.
        self._head: tuple[str, _Headers] | None = None
        self._body: Iterable[bytes] = ()
        self._write: _Write | None = None

    def begin(self) -> Iterable[bytes]:
        self._advance()
        if self._step != Step.CALL:
            return self._own_response()
        holds_slot = self._call()
        # A server can send its own kind of file faster, if it gets it unwrapped.
        wrapper = self._environ.get("wsgi.file_wrapper")
        if isinstance(wrapper, type) and isinstance(self._body, wrapper) and not (holds_slot or self._reads_bodies):
            body, self._body = self._body, ()
            self.close()
            return body
        return self

    def __iter__(self) -> Iterator[bytes]:
        if not self._reads_bodies:
            yield from self._body
        while self._reads_bodies:
            for chunk in self._body:
                yield from self._pass_on(chunk, False)
            last = list(self._pass_on(b"", True))
            if self._step != Step.CALL:
                self._release()
                yield from last
                return
            # The rules call again if the application rejects what they have added to a request.
            self._close_body()
            self._call()
        self._release()

    def close(self) -> None:
        try:
            self._close_body()
        finally:
            self._release()

    def _close_body(self) -> None:
        body, self._body = self._body, ()
        if hasattr(body, "close"):
            body.close()

    def _release(self) -> None:
        if self._permit is not None:
            self._permit.release()
        self._exchange.close()

    def _advance(self) -> None:
        """Runs the layer until it needs the application, or is done."""
        while (step := self._exchange.wait()) == Step.READ:
            self._upload = self._upload or _Upload(self._environ)
            try:
                chunk = self._upload.next_chunk(_CHUNK_BYTES)
            except OSError:
                self._exchange.feed_request(None, True)
            else:
                is_cut = not chunk and self._upload.left
                self._exchange.feed_request(None if is_cut else chunk, not chunk or self._upload.left == 0)
        self._step = step

    def _own_response(self) -> list[bytes]:
        status, changes = self._exchange.take_head() or (500, ([], []))
        body = self._exchange.take_body()
        self._exchange.close()
        headers = [it for it in _changed([], changes) if it[0] != "content-length"]
        self._start_response(_status_line(status), [*headers, ("content-length", str(len(body)))])
        return [] if self._environ["REQUEST_METHOD"] == "HEAD" else [body]

    def _call(self) -> bool:
        """Calls the application, and returns whether its request holds a slot."""
        (removed, added), read, _, permit, holds_slot = self._exchange.take_call()
        self._step, self._head = Step.IDLE, None
        if self._permit is not None:
            self._permit.release()
        self._permit = permit
        environ = self._environ
        environ.update(self._replaced)
        self._replaced = {name: environ.pop(name) for name in map(_variable, removed) if name in environ}
        environ.update({_variable(name): value.decode("latin-1") for name, value in added})
        if self._upload is not None:
            self._upload.replay = io.BytesIO(read)
            environ["wsgi.input"] = io.BufferedReader(self._upload)
        expose(environ, permit)
        self._body = self._app(environ, self._start)
        return holds_slot

    def _start(self, status: str, headers: _Headers, exc_info: Any = None) -> _Write:
        if self._head is not None:
            # An error page replaces a response that the layer has seen, so its body goes around the layer.
            self._reads_bodies = False
            return self._start_response(status, headers, exc_info)
        self._head = (status, headers)
        self._exchange.respond(int(status[:3]), headers)
        self._send_head()
        return self._write_through

    def _send_head(self) -> None:
        self._advance()
        head = self._exchange.take_head()
        if head is not None and self._head is not None:
            (status, changes), (line, headers) = head, self._head
            line = line if int(line[:3]) == status else _status_line(status)
            self._write = self._start_response(line, _changed(headers, changes))

    def _pass_on(self, chunk: bytes, is_last: bool) -> Iterator[bytes]:
        if not self._reads_bodies:
            yield chunk
        elif self._step != Step.CALL:
            self._exchange.feed_response(bytes(chunk), is_last)
            self._send_head()
            if self._write is not None:
                yield self._exchange.take_body()

    def _write_through(self, chunk: bytes) -> None:
        for output in self._pass_on(chunk, False):
            if self._write is not None:
                self._write(output)


def _status_line(status: int) -> str:
    return f"{status} {HTTPStatus(status).phrase}"
