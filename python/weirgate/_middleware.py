"""What the middleware for ASGI and for WSGI have in common."""

import asyncio
import contextlib
import functools
import inspect
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Generic, Literal, ParamSpec, TypeVar

from . import _native
from ._charge import Permit
from ._errors import ConfigError
from ._limiter import Limiter
from ._store import Path, Store, as_text
from ._types import Quotas, Time

App = TypeVar("App")
P = ParamSpec("P")
Changes = tuple[list[bytes], list[tuple[bytes, bytes]]]

PERMIT = "weirgate.permit"


def _logs_late_errors(init: Callable[P, None]) -> Callable[P, None]:
    """Starlette makes its middleware as the server starts, and uvicorn hides an error of that moment."""

    @functools.wraps(init)
    def logged(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            init(*args, **kwargs)
        except Exception as error:
            with contextlib.suppress(RuntimeError):
                asyncio.get_running_loop()
                logging.getLogger("weirgate").critical("the middleware cannot start: %s", error)
            raise

    return logged


class Middleware(Generic[App]):
    # How many arguments the application takes, and the middleware for one that does not.
    _ARGUMENTS: ClassVar[int]
    _OTHER: ClassVar[str]

    @_logs_late_errors
    def __init__(
        self,
        app: App,
        *,
        limit: Quotas | Limiter | None = None,
        rules: Path | None = None,
        store: Store | Path | None = None,
        name: str | None = None,
        key_header: str | None = None,
        key: Callable[[Any], Any] | None = None,
        cost: Callable[[Any], Any] | None = None,
        plan: Callable[[Any], Any] | None = None,
        skip: Callable[[Any], Any] | None = None,
        trusted_proxies: str | Sequence[str] | None = None,
        client_ip_header: str | None = None,
        ipv6_prefix: int | None = None,
        headers: Literal["draft-10", "draft-12", "legacy", "both", "none"] | None = None,
        max_delay: Time | None = None,
    ) -> None:
        """Wraps `app`. Give either `limit` or `rules`.

        The functions get the request's ASGI scope or WSGI environ. Under ASGI they may be async.

        Args:
            app: The application.
            limit: A quota such as "100/1m" or a list of them, or else a `Limiter`, which has its own name and store.
            rules: The path of a rules file, which is reloaded when it changes. It has the other settings too, so only
                `store` and `skip` go with it.
            store: Where to count, as for a `Limiter`. There is no default, unless the rules name one.
            name: Names the counters. Two middlewares in one store need different names.
            key_header: Counts by this header, such as "X-API-Key", in place of the client's address.
            key: Counts by what this function returns. With None, a request counts by its address.
            cost: Gives a request's cost, in place of 1.
            plan: Gives a request's quotas, in place of `limit`.
            skip: Says which requests pass uncounted.
            trusted_proxies: The addresses or ranges of your own proxies, whose X-Forwarded-For is believed.
            client_ip_header: The header that those proxies write, if it is another one.
            ipv6_prefix: How many bits of an IPv6 address make a client. The default is 56.
            headers: Which rate limit headers to send.
            max_delay: For how long a request may wait for room, in place of being refused.

        Raises:
            ConfigError: A setting or the rules file cannot be used.
        """
        if not _takes(app, self._ARGUMENTS):
            raise ConfigError(f"this is not the middleware for that kind of application; use {self._OTHER}")
        self.app = app
        self._skip = skip
        self._shapers = (key, cost, plan) if key or cost or plan else None
        self._reads_bodies = rules is not None
        for function in (key, cost, plan, skip):
            if function is not None and not callable(function):
                raise ConfigError("key, cost, plan and skip are functions of the request; a header is key_header=")
        settings = (key_header, trusted_proxies, client_ip_header, ipv6_prefix, headers, max_delay)

        if rules is not None:
            if any(it is not None for it in (limit, name, key, cost, plan, *settings)):
                raise ConfigError("only store and skip go with rules; write the other settings in the file")
            if isinstance(store, Store):
                raise ConfigError("with rules, store is a path or a URL; write its settings in the file")
            self._layer = _native.Layer.for_rules(rules, None if store is None else as_text(store))
            return
        if limit is None:
            raise ConfigError('give a limit such as limit="100/1m", or rules="weirgate.toml"')
        if isinstance(limit, Limiter):
            if store is not None or name is not None:
                raise ConfigError("a Limiter has its own store and name")
        elif store is None:
            raise ConfigError(
                'give a store: "limits.db" for the workers of this host, a URL, or "memory" for one worker'
            )
        else:
            limit = Limiter(name or "default", limit, store=store)
        # This keeps its store open for the other limiters that name it.
        self._limiter = limit
        self._layer = _native.Layer.for_limiter(limit._native, *settings)


def _takes(app: Any, arguments: int) -> bool:
    try:
        signature = inspect.signature(app, follow_wrapped=False)
    except (TypeError, ValueError):
        return True
    try:
        signature.bind(*range(arguments))
    except TypeError:
        return False
    return True


def changed(headers: Iterable[tuple[bytes, bytes]], changes: Changes) -> list[tuple[bytes, bytes]]:
    removed, added = changes
    return [*(it for it in headers if it[0].lower() not in removed), *added] if removed else [*headers, *added]


def expose(request: Any, permit: _native.Permit | None) -> None:
    """Lets the application settle its request's charge."""
    if permit is not None:
        request[PERMIT] = Permit(permit)
