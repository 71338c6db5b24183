"""What a store has on record."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import TypeAlias

UsageRows: TypeAlias = list[tuple[str, str, str, str | None, int, int, int]]


@dataclass(frozen=True)
class Usage:
    """What one client has used on one day, of one model.

    Attributes:
        client: The charge's label, an IP address, or else a short digest, since keys are often secrets.
        id: The whole digest of the key, in hex.
        day: The date, in the zone of the limiter's calendar quota, or else in UTC.
        model: The charge's model, if it had one.
        requests: The requests that were admitted, and not refunded.
        units: The sum of their costs.
        dollars: The sum of their prices.
    """

    client: str
    id: str
    day: date
    model: str | None
    requests: int
    units: int
    dollars: Decimal


@dataclass(frozen=True)
class Ban:
    """A ban in force.

    Attributes:
        client: An IP address, or else a short digest of the key.
        id: The whole digest of the key, in hex.
        offences: How many are on record. It is 0 for a manual ban.
        ttl: The seconds that are left, or None if it lasts until it is lifted.
    """

    client: str
    id: str
    offences: int
    ttl: float | None


@dataclass(frozen=True)
class Override:
    """Other quotas for one key.

    Attributes:
        client: An IP address, or else a short digest of the key.
        id: The whole digest of the key, in hex.
        limit: The quotas.
        ttl: The seconds that are left, or None if it never expires.
    """

    client: str
    id: str
    limit: list[str]
    ttl: float | None


def read_usage(rows: UsageRows) -> list[Usage]:
    usage = (
        Usage(client, digest, date.fromisoformat(day), model, requests, units, Decimal(nanos) / 10**9)
        for client, digest, day, model, requests, units, nanos in rows
    )
    return sorted(usage, key=lambda it: (it.day, it.client, it.model or ""))
