"""A shared file as a storage of the `limits` package, and so of Flask-Limiter and slowapi.

    import weirgate.limits

    limiter = Limiter(get_remote_address, app=app, storage_uri="weirgate+file://limits.db")

The path follows the two slashes, so an absolute one has three. All three strategies work, and
"sliding-window-counter" gets an exact window in place of its estimate.
"""

import os
import time

from limits.limits import TIME_TYPES
from limits.storage import MovingWindowSupport, SlidingWindowCounterSupport, Storage

from ._errors import ConfigError, StoreError
from ._limiter import Limiter
from ._native import Decision
from ._store import resolve

__all__ = ["FileStorage"]

_SCHEME = "weirgate+file"
_NAME = "limits"
# The strategy compares the count with its own limit.
_NO_LIMIT = 10**9


class FileStorage(Storage, MovingWindowSupport, SlidingWindowCounterSupport):
    """The storage of the scheme `weirgate+file://`. While the file fails, each process counts by itself."""

    STORAGE_SCHEME = [_SCHEME]  # noqa: RUF012

    def __init__(self, uri: str, wrap_exceptions: bool = False, **options: float | str | bool) -> None:
        super().__init__(uri, wrap_exceptions=wrap_exceptions, **options)
        path = uri.partition("://")[2]
        if not path or "?" in path:
            raise ConfigError(f"name a file and no options, as in {_SCHEME}://limits.db")
        self._store = resolve(os.path.abspath(os.path.expanduser(path)))
        self._limiters: dict[str, Limiter] = {}
        self._expiries: set[int] = set()

    @property
    def base_exceptions(self) -> type[Exception]:
        return StoreError

    def incr(self, key: str, expiry: int, amount: int = 1) -> int:
        self._expiries.add(expiry)
        return _used(self._fixed(expiry).check(key, cost=amount))

    def get(self, key: str) -> int:
        return sum(_used(self._fixed(expiry).peek(key)) for expiry in self._expiries_of(key))

    def get_expiry(self, key: str) -> float:
        left = (self._fixed(expiry).peek(key).reset_after for expiry in self._expiries_of(key))
        return max(left, default=0) + time.time()

    def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        self._expiries.add(expiry)
        return self._moving(limit, expiry).check(key, cost=amount).allowed

    def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        limiter = self._moving(limit, expiry)
        status = limiter.peek(key)
        if status and _used(status):
            # One unit more than is left fits when the oldest entry has gone.
            status = limiter.charge(key, cost=status.remaining + 1).peek()
        return time.time() + (status.retry_after or expiry) - expiry, _used(status)

    acquire_sliding_window_entry = acquire_entry

    def get_sliding_window(self, key: str, expiry: int) -> tuple[int, float, int, float]:
        status = self._moving(_NO_LIMIT, expiry).peek(key)
        return 0, 0.0, _used(status), status.reset_after

    def clear_sliding_window(self, key: str, expiry: int) -> None:
        self._moving(_NO_LIMIT, expiry).reset(key)

    def clear(self, key: str) -> None:
        for expiry in self._expiries_of(key):
            self._fixed(expiry).reset(key)
            self.clear_sliding_window(key, expiry)

    def check(self) -> bool:
        return self._store.failure() is None

    def reset(self) -> int:
        return self._store._native.clear(_NAME).wait()

    def _fixed(self, expiry: int) -> Limiter:
        return self._limiter(f"{_NO_LIMIT}/{expiry}s fixed-window")

    def _moving(self, limit: int, expiry: int) -> Limiter:
        return self._limiter(f"{limit}/{expiry}s")

    def _limiter(self, quota: str) -> Limiter:
        return self._limiters.get(quota) or self._limiters.setdefault(quota, Limiter(_NAME, quota, store=self._store))

    def _expiries_of(self, key: str) -> list[int]:
        """A counter is found by its period. The keys of `limits` end with that, as in "/5/minute"."""
        count, unit = ("/" + key).rsplit("/", 2)[-2:]
        if unit in TIME_TYPES and count.isdecimal():
            return [int(count) * TIME_TYPES[unit].seconds]
        return list(self._expiries)


def _used(decision: Decision) -> int:
    return decision.quotas[0].used
