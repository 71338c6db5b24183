"""Waiting in asyncio for the native module, whose threads never take the GIL."""

import asyncio
import contextvars
import itertools
import weakref
from typing import TypeVar

from . import _native

T = TypeVar("T")

_tokens = itertools.count()


class _Listener:
    """Resolves the futures of one event loop when its bell rings."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.bell = _native.Bell()
        self.waiting: dict[int, asyncio.Future[None]] = {}
        # The loop keeps the caller's context for as long as the reader.
        contextvars.Context().run(loop.add_reader, self.bell.fileno(), self._wake)

    def _wake(self) -> None:
        for token in self.bell.take():
            future = self.waiting.get(token)
            if future is not None and not future.done():
                future.set_result(None)


_listeners: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Listener] = weakref.WeakKeyDictionary()


class Wakeup:
    """Pass `bell` and `token` to a poll, and then await `next()`. Close it afterwards."""

    __slots__ = ("_listener", "_loop", "bell", "token")

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._listener = _listeners.get(self._loop) or _listeners.setdefault(self._loop, _Listener(self._loop))
        self.bell = self._listener.bell
        self.token = next(_tokens)

    def next(self) -> "asyncio.Future[None]":
        future = self._listener.waiting[self.token] = self._loop.create_future()
        return future

    def close(self) -> None:
        self._listener.waiting.pop(self.token, None)


async def finish(call: _native.Call[T]) -> T:
    """The call's result. Cancelling this cancels the call."""
    if not call.poll():
        try:
            wakeup = Wakeup()
            try:
                while not call.poll(wakeup.bell, wakeup.token):
                    await wakeup.next()
            finally:
                wakeup.close()
        except BaseException:
            call.cancel()
            raise
    return call.result()
