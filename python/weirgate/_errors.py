"""The package's exceptions."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._native import Decision


class Error(Exception):
    """The base of Weirgate's exceptions. By itself it is a mistake of the program, such as settling a permit twice."""

    __module__ = "weirgate"


class ConfigError(Error, ValueError):
    """A quota, a store or another setting cannot be used. The message says why."""

    __module__ = "weirgate"


class StoreError(Error):
    """The store has failed to make a change or to give a list. A check never raises this: it has a failure policy."""

    __module__ = "weirgate"


class Refused(Error):
    """A charge was not admitted, and has cost nothing.

    Attributes:
        reason: Why, such as "limit_reached" or "banned".
        retry_after: The seconds after which the same charge passes, or None if waiting does not help.
        decision: All the figures, and the headers for a response. A pickled copy lacks it.
    """

    __module__ = "weirgate"

    decision: "Decision"

    def __init__(self, message: str, reason: str = "limit_reached", retry_after: float | None = None) -> None:
        super().__init__(message, reason, retry_after)
        self.reason = reason
        self.retry_after = retry_after

    def __str__(self) -> str:
        return str(self.args[0])

    def __reduce__(self) -> tuple[type["Refused"], tuple[object, ...]]:
        return type(self), self.args


def refusal(decision: "Decision") -> Refused:
    wait = "" if decision.retry_after is None else f"; retry after {decision.retry_after:.3f} s"
    message = f"refused by {decision.name!r}: {decision.reason.replace('_', ' ')}{wait}"
    error = Refused(message, decision.reason, decision.retry_after)
    error.decision = decision
    return error
