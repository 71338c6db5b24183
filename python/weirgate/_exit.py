"""Writing what is pending, on request and when the process ends."""

import atexit
import logging
import multiprocessing.util
import os
import sys

from . import _native
from ._loop import finish

_EXIT_TIMEOUT = 5.0


def flush() -> None:
    """Writes this process's pending usage, settlements and log lines.

    It runs by itself when Python exits, and on SIGTERM. Call it before `os._exit`.
    """
    _native.flush().wait()
    _native.emit_logs(False)


async def aflush() -> None:
    """Like `flush`, for async code."""
    await finish(_native.flush())
    _native.emit_logs(False)


def _at_exit(**_: object) -> None:
    try:
        _native.flush().wait(_EXIT_TIMEOUT)
    except TimeoutError:
        logging.getLogger("weirgate").warning("the store is slow, so the last usage may not be recorded")
    finally:
        _native.emit_logs(True)


def _finalize_worker(_: object) -> None:
    if multiprocessing.parent_process() is not None:
        multiprocessing.util.Finalize(None, _at_exit, exitpriority=0)


def _watch_celery() -> None:
    if signals := sys.modules.get("celery.signals"):
        signals.worker_process_shutdown.connect(_at_exit)


atexit.register(_at_exit)
# The workers of multiprocessing and of Celery end with `os._exit`, which skips atexit.
_finalize_worker(None)
multiprocessing.util.register_after_fork(_at_exit, _finalize_worker)
os.register_at_fork(after_in_child=_watch_celery)
_watch_celery()
