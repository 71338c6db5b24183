"""The types of arguments."""

from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from ipaddress import IPv4Address, IPv6Address
from typing import TypeAlias

Key: TypeAlias = str | bytes | int | IPv4Address | IPv6Address | tuple["Key", ...]
"""Who is counted. Text and its bytes are one key, as are a number and its digits."""

Quotas: TypeAlias = str | Sequence[str]
"""A quota such as "100/1m", or several that all must have room."""

Time: TypeAlias = float | timedelta | str
"""Seconds, a timedelta, or a text such as "5m"."""

Dollars: TypeAlias = str | Decimal | float
"""An amount such as "$0.40"."""
