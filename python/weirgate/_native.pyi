from collections.abc import Sequence
from types import GenericAlias
from typing import Any, ClassVar, Generic, TypeVar, final

from ._records import UsageRows
from ._store import Path
from ._types import Dollars, Key, Quotas, Time

__all__ = [
    "VERSION",
    "Bell",
    "Call",
    "Charge",
    "Decision",
    "Exchange",
    "Layer",
    "Limiter",
    "Permit",
    "QuotaStatus",
    "Step",
    "Store",
    "emit_logs",
    "flush",
    "run_command",
]

_T_co = TypeVar("_T_co", covariant=True)

VERSION: str

def flush() -> Call[None]: ...
def emit_logs(close: bool) -> None: ...
def run_command(arguments: Sequence[str]) -> int: ...

@final
class Decision:
    """Whether a request may pass, and the figures behind that. It is true if the request is allowed."""

    def __bool__(self) -> bool: ...
    @property
    def allowed(self) -> bool:
        """Whether the request may pass."""

    @property
    def reason(self) -> str:
        """Why, such as "limit_reached", "banned" or "cost_too_high"."""

    @property
    def degraded(self) -> bool:
        """Whether the store failed, so that `on_store_failure` took part."""

    @property
    def name(self) -> str:
        """The name of the limiter that decided."""

    @property
    def limit(self) -> int:
        """The units per period. Money is in billionths of a dollar."""

    @property
    def remaining(self) -> int:
        """The units that could still pass now."""

    @property
    def retry_after(self) -> float | None:
        """The seconds after which the same request passes. None if it has passed, or if waiting does not help."""

    @property
    def reset_after(self) -> float:
        """The seconds until the whole quota is available again."""

    @property
    def quotas(self) -> list[QuotaStatus]:
        """The status of each quota, in the order of the charges."""

    @property
    def headers(self) -> dict[str, str]:
        """The `RateLimit` headers for a response, with `Retry-After` on a refusal."""

    @property
    def status(self) -> int:
        """The HTTP status that the middleware would give."""

@final
class QuotaStatus:
    """A key's use of one quota, as a decision found it."""

    @property
    def name(self) -> str: ...
    @property
    def quota(self) -> str: ...
    @property
    def limit(self) -> int: ...
    @property
    def remaining(self) -> int: ...
    @property
    def used(self) -> int: ...
    @property
    def has_room(self) -> bool: ...
    @property
    def retry_after(self) -> float | None: ...
    @property
    def reset_after(self) -> float: ...

@final
class Bell:
    def __new__(cls) -> Bell: ...
    def fileno(self) -> int: ...
    def take(self) -> list[int]: ...

@final
class Call(Generic[_T_co]):
    def __class_getitem__(cls, key: Any) -> GenericAlias: ...
    def wait(self, timeout: float | None = None) -> _T_co: ...
    def poll(self, bell: Bell | None = None, token: int = 0) -> bool: ...
    def result(self) -> _T_co: ...
    def cancel(self) -> None: ...

@final
class Store:
    def __new__(
        cls,
        settings: Sequence[tuple[str, str, str]],
        timeout: Time | None,
        max_bytes: int | None,
        usage_retention: int | None,
        spool: Path | None,
    ) -> Store: ...
    def failure(self) -> str | None: ...
    def clear(self, limiter: str) -> Call[int]: ...

@final
class Limiter:
    def __new__(
        cls,
        name: str,
        limit: Quotas | None,
        store: Store,
        algorithm: str | None,
        capacity: str | None,
        ban: Sequence[Time],
        on_store_failure: str,
        lease: Time | None,
        shadow: bool,
        record_usage: bool | None,
    ) -> Limiter: ...
    def check(self, key: Key, cost: int | None) -> Decision | Call[Decision]: ...
    def peek(self, key: Key) -> Call[Decision]: ...
    def reset(self, key: Key) -> Call[None]: ...
    def pause(self, key: Key, time: Time) -> Call[None]: ...
    def ban(self, key: Key, ttl: Time | None) -> Call[None]: ...
    def remove_ban(self, key: Key) -> Call[bool]: ...
    def bans(self) -> Call[list[tuple[str, str, int, float | None]]]: ...
    def set_override(self, key: Key, limit: Quotas, ttl: Time | None) -> Call[None]: ...
    def remove_override(self, key: Key) -> Call[bool]: ...
    def overrides(self) -> Call[list[tuple[str, str, list[str], float | None]]]: ...
    def usage(self, key: Sequence[Key], first: str | None, last: str | None) -> Call[UsageRows]: ...

@final
class Charge:
    def __new__(
        cls,
        limiter: Limiter,
        key: Key,
        cost: int | None,
        plan: Quotas | None,
        price: Dollars | None,
        model: str | None,
        label: str | None,
        weight: float | None,
    ) -> Charge: ...
    def join(self, other: Charge) -> Charge: ...
    def check(self, wait: Time | None) -> Call[Decision]: ...
    def acquire(self, wait: Time | None) -> Call[Permit | Decision]: ...
    def peek(self) -> Call[Decision]: ...
    def spend(self) -> Call[Decision]: ...
    def refund(self) -> Call[Decision]: ...
    def reset(self) -> Call[None]: ...
    def credit(self, id: str) -> Call[bool]: ...

@final
class Permit:
    @property
    def decision(self) -> Decision: ...
    def settle(self, cost: int, price: Dollars | None) -> Call[bool]: ...
    def refund(self) -> Call[bool]: ...
    def add_used(self, units: int) -> None: ...
    def release(self) -> None: ...

@final
class Layer:
    @staticmethod
    def for_limiter(
        limiter: Limiter,
        key_header: str | None,
        trusted_proxies: str | Sequence[str] | None,
        client_ip_header: str | None,
        ipv6_prefix: int | None,
        headers: str | None,
        max_delay: Time | None,
    ) -> Layer: ...
    @staticmethod
    def for_rules(path: Path, store: str | None) -> Layer: ...
    @property
    def is_ready(self) -> bool: ...
    def prepare(self) -> None: ...
    def start(
        self,
        line: tuple[str, bytes, bytes, str],
        headers: Sequence[tuple[bytes, bytes]] | Sequence[tuple[str, str]],
        peer: str | None,
        shape: Sequence[Any] | None,
    ) -> Exchange: ...

@final
class Step:
    WAIT: ClassVar[Step]
    READ: ClassVar[Step]
    CALL: ClassVar[Step]
    IDLE: ClassVar[Step]
    DONE: ClassVar[Step]

@final
class Exchange:
    def poll(self, bell: Bell | None = None, token: int = 0) -> Step: ...
    def wait(self) -> Step: ...
    def feed_request(self, chunk: bytes | None, is_last: bool) -> None: ...
    def take_call(self) -> tuple[tuple[list[bytes], list[tuple[bytes, bytes]]], bytes, bool, Permit | None, bool]: ...
    def respond(self, status: int, headers: Sequence[tuple[bytes, bytes]] | Sequence[tuple[str, str]]) -> None: ...
    def feed_response(self, chunk: bytes, is_last: bool) -> None: ...
    def take_head(self) -> tuple[int, tuple[list[bytes], list[tuple[bytes, bytes]]]] | None: ...
    def take_body(self) -> bytes: ...
    def close(self) -> None: ...
