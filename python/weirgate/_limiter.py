"""The limiter."""

import functools
from collections.abc import Callable, Sequence
from datetime import date
from types import EllipsisType
from typing import Literal, NoReturn

from . import _native
from ._charge import Acquiring, Charge
from ._decorator import F, decorate
from ._loop import finish
from ._native import Decision
from ._records import Ban, Override, Usage, UsageRows, read_usage
from ._store import Path, Store, resolve
from ._types import Dollars, Key, Quotas, Time


class Limiter:
    """Counts each key against one or more quotas. Threads, tasks and forked processes can all use one limiter.

    Limiters of one name in one store count together. Each method that may wait has an async twin, with an `a` before
    its name.

    Args:
        name: Names the counters, and shows in headers and in the usage record.
        limit: A quota such as "100/1m", "10000/month", "$500/month" or "4 at once", or a list of them.
        store: A shared file such as "limits.db", a URL such as "redis://…" or "postgres://…", a `Store`, or "memory",
            which counts in each process by itself.
        algorithm: How the quotas count that do not say so themselves. The default is a sliding window.
        capacity: What all keys have together, and share fairly: "auto", "64 at once" or "2_000_000/1m".
        ban: For how long a key is banned when it exceeds a quota. A list has a time for each further offence.
        on_store_failure: While the store fails, "local" counts in this process, "allow" counts nothing, and "deny"
            refuses.
        lease: For how long a concurrency slot outlives a process that was killed. The default is 30 s.
        shadow: Counts and reports, and never refuses.
        record_usage: Keeps each key's use by day. It is on by default with a quota such as "10000/month".

    Raises:
        ConfigError: A quota or the store cannot be used.
    """

    __module__ = "weirgate"

    def __init__(
        self,
        name: str,
        limit: Quotas | None = None,
        *,
        store: Store | Path,
        algorithm: Literal["sliding-window", "fixed-window", "token-bucket"] | None = None,
        capacity: str | None = None,
        ban: Time | Sequence[Time] = (),
        on_store_failure: Literal["local", "allow", "deny"] = "local",
        lease: Time | None = None,
        shadow: bool = False,
        record_usage: bool | None = None,
    ) -> None:
        self.name = name
        self.store = resolve(store)
        bans = ban if isinstance(ban, Sequence) and not isinstance(ban, str) else [ban]
        self._native = _native.Limiter(
            name, limit, self.store._native, algorithm, capacity, bans, on_store_failure, lease, shadow, record_usage
        )

    def __repr__(self) -> str:
        return f"<Limiter {self.name!r}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Limiter cannot be sent to a process; make it at the top of a module that both import")

    def check(
        self, key: Key, *, cost: int | None = None, plan: Quotas | None = None, wait: Time | None = None
    ) -> Decision:
        """Charges `key`, if every quota has room. The decision is true if it was allowed.

        Args:
            key: Who is counted. `()` is one key for everybody.
            cost: The units to charge, in place of 1.
            plan: Quotas for this key, in place of the limiter's.
            wait: For how long to wait for room. It is refused as soon as it is clear that this is too short.
        """
        if plan is not None or wait is not None:
            return self.charge(key, cost=cost, plan=plan).check(wait=wait)
        result = self._native.check(key, cost)
        return result if isinstance(result, Decision) else result.wait()

    async def acheck(
        self, key: Key, *, cost: int | None = None, plan: Quotas | None = None, wait: Time | None = None
    ) -> Decision:
        """Like `check`, for async code."""
        if plan is not None or wait is not None:
            return await self.charge(key, cost=cost, plan=plan).acheck(wait=wait)
        result = self._native.check(key, cost)
        return result if isinstance(result, Decision) else await finish(result)

    def acquire(
        self, key: Key, *, cost: int | None = None, plan: Quotas | None = None, wait: Time | None = None
    ) -> Acquiring:
        """Like `check`, for a `with` or `async with` block. It gives a `Permit`, or raises `Refused`.

        It is for a cost that is known later, a refund, or a quota such as "4 at once".
        """
        return self.charge(key, cost=cost, plan=plan).acquire(wait=wait)

    def charge(
        self,
        key: Key,
        *,
        cost: int | None = None,
        plan: Quotas | None = None,
        price: Dollars | None = None,
        model: str | None = None,
        label: str | None = None,
        weight: float | None = None,
    ) -> Charge:
        """Describes a charge, to join it with others or to bill it. Nothing is charged yet.

        Args:
            key: Who is counted.
            cost: The units to charge, in place of 1.
            plan: Quotas for this key, in place of the limiter's.
            price: What it takes of a quota of money.
            model: The product under which the usage record lists it.
            label: The client's name in the usage record, which otherwise shows a digest of the key.
            weight: The key's share of the capacity, in place of 1.
        """
        return Charge(_native.Charge(self._native, key, cost, plan, price, model, label, weight))

    def limit(
        self,
        *,
        key: Key | Callable[..., Key] = (),
        cost: int | Callable[..., int] | None = None,
        plan: Quotas | Callable[..., Quotas | None] | None = None,
        wait: Time | None = None,
    ) -> Callable[[F], F]:
        """A decorator that acquires a permit for each call, or raises `Refused`. The function may be sync or async.

        `key`, `cost` and `plan` may be functions. Each gets those of the call's arguments that it names, as in
        `key=lambda user: user.id`. Without a key, all calls share one count. Put it below a route's own decorator.
        """
        return lambda function: decorate(function, functools.partial(self.acquire, wait=wait), key, cost, plan)

    def peek(self, key: Key) -> Decision:
        """Says what `check` would decide, and charges nothing."""
        return self._native.peek(key).wait()

    async def apeek(self, key: Key) -> Decision:
        """Like `peek`, for async code."""
        return await finish(self._native.peek(key))

    def reset(self, key: Key) -> None:
        """Forgets what `key` has used. The usage record keeps it."""
        self._native.reset(key).wait()

    async def areset(self, key: Key) -> None:
        """Like `reset`, for async code."""
        await finish(self._native.reset(key))

    def pause(self, key: Key, time: Time) -> None:
        """Refuses `key` for a time, as when a vendor has sent `Retry-After`. Those who wait go on afterwards."""
        self._native.pause(key, time).wait()

    async def apause(self, key: Key, time: Time) -> None:
        """Like `pause`, for async code."""
        await finish(self._native.pause(key, time))

    def ban(self, key: Key, ttl: Time | None = None) -> None:
        """Bans `key`, for `ttl` or else until the ban is lifted. Other processes follow within a second."""
        self._native.ban(key, ttl).wait()

    async def aban(self, key: Key, ttl: Time | None = None) -> None:
        """Like `ban`, for async code."""
        await finish(self._native.ban(key, ttl))

    def remove_ban(self, key: Key) -> bool:
        """Lifts the ban of `key`, and resets its quotas of up to a day. It returns whether there was a ban."""
        return self._native.remove_ban(key).wait()

    async def aremove_ban(self, key: Key) -> bool:
        """Like `remove_ban`, for async code."""
        return await finish(self._native.remove_ban(key))

    def bans(self) -> list[Ban]:
        """The bans in force."""
        return [Ban(*row) for row in self._native.bans().wait()]

    async def abans(self) -> list[Ban]:
        """Like `bans`, for async code."""
        return [Ban(*row) for row in await finish(self._native.bans())]

    def set_override(self, key: Key, limit: Quotas, ttl: Time | None = None) -> None:
        """Stores other quotas for `key`, for `ttl` or else for good. They beat a plan."""
        self._native.set_override(key, limit, ttl).wait()

    async def aset_override(self, key: Key, limit: Quotas, ttl: Time | None = None) -> None:
        """Like `set_override`, for async code."""
        await finish(self._native.set_override(key, limit, ttl))

    def remove_override(self, key: Key) -> bool:
        """Ends the override of `key`, and returns whether there was one."""
        return self._native.remove_override(key).wait()

    async def aremove_override(self, key: Key) -> bool:
        """Like `remove_override`, for async code."""
        return await finish(self._native.remove_override(key))

    def overrides(self) -> list[Override]:
        """The overrides in force."""
        return [Override(*row) for row in self._native.overrides().wait()]

    async def aoverrides(self) -> list[Override]:
        """Like `overrides`, for async code."""
        return [Override(*row) for row in await finish(self._native.overrides())]

    def credit(self, key: Key, amount: int | str, *, id: str, plan: Quotas | None = None) -> bool:
        """Raises the key's longest quota by so many units, or by money such as "$20", until its window ends.

        `id` names the purchase. A repeated one changes nothing, and returns False.
        """
        return self._credit(key, amount, plan).credit(id).wait()

    async def acredit(self, key: Key, amount: int | str, *, id: str, plan: Quotas | None = None) -> bool:
        """Like `credit`, for async code."""
        return await finish(self._credit(key, amount, plan).credit(id))

    def usage(
        self, key: Key | EllipsisType = ..., *, first: date | str | None = None, last: date | str | None = None
    ) -> list[Usage]:
        """What each client, or only `key`, has used on each day from `first` to `last`, by day and client."""
        return read_usage(self._usage(key, first, last).wait())

    async def ausage(
        self, key: Key | EllipsisType = ..., *, first: date | str | None = None, last: date | str | None = None
    ) -> list[Usage]:
        """Like `usage`, for async code."""
        return read_usage(await finish(self._usage(key, first, last)))

    def _credit(self, key: Key, amount: int | str, plan: Quotas | None) -> _native.Charge:
        if isinstance(amount, str):
            return self.charge(key, price=amount, plan=plan)._native
        return self.charge(key, cost=amount, plan=plan)._native

    def _usage(
        self, key: Key | EllipsisType, first: date | str | None, last: date | str | None
    ) -> _native.Call[UsageRows]:
        first_day, last_day = (f"{day:%Y-%m-%d}" if isinstance(day, date) else day for day in (first, last))
        return self._native.usage([] if key is ... else [key], first_day, last_day)
