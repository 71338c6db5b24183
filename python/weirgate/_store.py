"""Where the counts are kept."""

import os
import weakref
from typing import TypeAlias

from . import _native
from ._types import Time

Path: TypeAlias = str | os.PathLike[str]


class Store:
    """A store with settings of its own. Where the defaults will do, give a limiter the text or the path alone.

    It connects on first use, in each process for itself. A server that is down is no error: the limiter's
    `on_store_failure` applies until it is up.

    Args:
        location: The path of a shared file such as "limits.db", a URL such as "redis://…" or "postgres://…", or
            "memory", which counts in each process by itself.
        prefix: What Redis keys start with, or the schema in PostgreSQL. The default is "weirgate".
        timeout: How long a server may take to reply (250 ms), or a file's lock to become free (2 s).
        max_bytes: The cap on memory (256 MiB), or on a shared file (1 GiB).
        ca_file: Certificates to trust, in place of the system's.
        cert_file: A client certificate.
        key_file: That certificate's key, unless it is in the same file.
        usage_retention: For how many days usage is kept. The default is 400.
        spool: A folder in which usage waits while the store is down, so that it outlives this process.

    Raises:
        ConfigError: The URL is malformed, or the file cannot be used.
    """

    __module__ = "weirgate"

    def __init__(
        self,
        location: Path,
        *,
        prefix: str | None = None,
        timeout: Time | None = None,
        max_bytes: int | None = None,
        ca_file: Path | None = None,
        cert_file: Path | None = None,
        key_file: Path | None = None,
        usage_retention: int | None = None,
        spool: Path | None = None,
    ) -> None:
        given = [
            ("store", "store", as_text(location)),
            ("store_prefix", "prefix", prefix),
            ("store_ca", "ca_file", ca_file),
            ("store_cert", "cert_file", cert_file),
            ("store_key", "key_file", key_file),
        ]
        settings = [(key, name, os.fspath(value)) for key, name, value in given if value is not None]
        self._native = _native.Store(settings, timeout, max_bytes, usage_retention, spool)

    def failure(self) -> str | None:
        """Why the store does not work, as far as this process knows, or None. It sends nothing to the store."""
        return self._native.failure()


def as_text(location: Path) -> str:
    """A store as the rules file names it."""
    if isinstance(location, os.PathLike):
        return os.path.abspath(location)
    if not isinstance(location, str):
        raise TypeError(
            'store is a path such as "limits.db", a URL such as "redis://…", or "memory" for one process, '
            f"and not {type(location).__name__}"
        )
    return os.path.expanduser(location.strip())


_MEMORY = Store("memory")
_open: weakref.WeakValueDictionary[tuple[str, str], Store] = weakref.WeakValueDictionary()


def resolve(store: Store | Path) -> Store:
    """Limiters that name one store share it, with its connections, so that a list across them is one step."""
    if isinstance(store, Store):
        return store
    text = as_text(store)
    if text.lower() == "memory":
        return _MEMORY
    # A relative path depends on the working folder.
    name = (text, "" if "://" in text or os.path.isabs(text) else os.getcwd())
    return _open.get(name) or _open.setdefault(name, Store(text))
