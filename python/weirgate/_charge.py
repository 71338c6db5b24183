"""Charges, and the permits of those that are admitted."""

import warnings

from . import _native
from ._errors import Error, refusal
from ._loop import finish
from ._native import Decision
from ._types import Dollars, Time


class Permit:
    """An admitted charge, and its concurrency slots. It comes from `with limiter.acquire(key) as permit`.

    When the block ends, also by an exception, the slots are freed. The charge is kept: at the use that `add_used` has
    recorded if there is any, and else at its cost.
    """

    __module__ = "weirgate"
    __slots__ = ("_native",)

    def __init__(self, native: _native.Permit) -> None:
        self._native = native

    @property
    def decision(self) -> Decision:
        """The figures at the time of admission."""
        return self._native.decision

    def settle(self, cost: int, *, price: Dollars | None = None) -> bool:
        """Replaces the estimated cost, and the price, with the true ones. What is above is charged even past the limit.

        Of joined charges, it changes those that were given a cost, or else the first. It returns whether the store has
        confirmed it; if not, it is sent when the store is back. A permit is settled or refunded once.
        """
        return self._native.settle(cost, price).wait()

    async def asettle(self, cost: int, *, price: Dollars | None = None) -> bool:
        """Like `settle`, for async code."""
        return await finish(self._native.settle(cost, price))

    def refund(self) -> bool:
        """Makes the request free. It returns whether the store has confirmed that, and frees no slot."""
        return self._native.refund().wait()

    async def arefund(self) -> bool:
        """Like `refund`, for async code."""
        return await finish(self._native.refund())

    def add_used(self, units: int) -> None:
        """Records more use, as a response streams. The sum replaces the cost when the block ends."""
        self._native.add_used(units)


class Acquiring:
    """What `acquire` returns. Enter it, with `with` or `async with`, to get a `Permit` or else raise `Refused`."""

    __module__ = "weirgate"
    __slots__ = ("_call", "_permit")

    def __init__(self, call: _native.Call[_native.Permit | Decision]) -> None:
        self._call: _native.Call[_native.Permit | Decision] | None = call
        self._permit: _native.Permit | None = None

    def __enter__(self) -> Permit:
        return self._admit(self._take().wait())

    async def __aenter__(self) -> Permit:
        return self._admit(await finish(self._take()))

    def __exit__(self, *_: object) -> None:
        if self._permit is not None:
            self._permit.release()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def __bool__(self) -> bool:
        self._call = None
        raise Error("acquire() charges nothing until it is entered; write `with limiter.acquire(key):`, or use check()")

    def __del__(self) -> None:
        if self._call is not None:
            message = "acquire() was never entered, and limits nothing; write `with limiter.acquire(key):`"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _take(self) -> _native.Call[_native.Permit | Decision]:
        call, self._call = self._call, None
        if call is None:
            raise Error("this has been entered before; call acquire() again")
        return call

    def _admit(self, result: _native.Permit | Decision) -> Permit:
        if isinstance(result, Decision):
            raise refusal(result)
        self._permit = result
        return Permit(result)


class Charge:
    """A key and a cost to charge to a limiter. It comes from `Limiter.charge`, and can be used many times.

    `one & other` joins charges, also of different limiters and stores. If any quota refuses, none is charged.
    """

    __module__ = "weirgate"
    __slots__ = ("_native",)

    def __init__(self, native: _native.Charge) -> None:
        self._native = native

    def __and__(self, other: "Charge") -> "Charge":
        return Charge(self._native.join(other._native)) if isinstance(other, Charge) else NotImplemented

    def __bool__(self) -> bool:
        raise Error("a charge is neither true nor false; join charges with &, and make one with .check()")

    def check(self, *, wait: Time | None = None) -> Decision:
        """Makes the charge if every quota has room, or gets room within `wait`."""
        return self._native.check(wait).wait()

    async def acheck(self, *, wait: Time | None = None) -> Decision:
        """Like `check`, for async code."""
        return await finish(self._native.check(wait))

    def acquire(self, *, wait: Time | None = None) -> Acquiring:
        """Like `check`, for a `with` or `async with` block. It gives a `Permit`, or raises `Refused`."""
        return Acquiring(self._native.acquire(wait))

    def peek(self) -> Decision:
        """Says what `check` would decide, and charges nothing."""
        return self._native.peek().wait()

    async def apeek(self) -> Decision:
        """Like `peek`, for async code."""
        return await finish(self._native.peek())

    def spend(self) -> Decision:
        """Makes the charge whether or not there is room. The decision is false if a quota is now past its limit."""
        return self._native.spend().wait()

    async def aspend(self) -> Decision:
        """Like `spend`, for async code."""
        return await finish(self._native.spend())

    def refund(self) -> Decision:
        """Gives the cost back, as far as the key has used so much. Prefer `Permit.refund`, which does so only once."""
        return self._native.refund().wait()

    async def arefund(self) -> Decision:
        """Like `refund`, for async code."""
        return await finish(self._native.refund())

    def reset(self) -> None:
        """Forgets what these keys have used of these quotas."""
        self._native.reset().wait()

    async def areset(self) -> None:
        """Like `reset`, for async code."""
        await finish(self._native.reset())
