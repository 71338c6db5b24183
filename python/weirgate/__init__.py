"""Exact rate limiting, across the workers of one host with no server, or across hosts with Redis or PostgreSQL.

>>> api = Limiter("api", "2/1m", store="memory")
>>> [bool(api.check("alice")) for _ in range(3)]
[True, True, False]

`RateLimitMiddleware` is for ASGI, and `weirgate.wsgi.RateLimitMiddleware` for WSGI. Importing `weirgate.limits` lets
Flask-Limiter and slowapi count in a shared file.
"""

from . import _native, wsgi
from ._charge import Acquiring, Charge, Permit
from ._errors import ConfigError, Error, Refused, StoreError
from ._exit import aflush, flush
from ._limiter import Limiter
from ._native import Decision, QuotaStatus
from ._records import Ban, Override, Usage
from ._store import Store
from ._types import Key
from .asgi import RateLimitMiddleware

__version__: str = _native.VERSION

__all__ = [
    "Acquiring",
    "Ban",
    "Charge",
    "ConfigError",
    "Decision",
    "Error",
    "Key",
    "Limiter",
    "Override",
    "Permit",
    "QuotaStatus",
    "RateLimitMiddleware",
    "Refused",
    "Store",
    "StoreError",
    "Usage",
    "aflush",
    "flush",
    "wsgi",
]
