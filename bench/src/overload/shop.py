"""A site whose pages cost from 3 to 200 ms, partly in Python and partly waiting for a database."""

import time
from collections.abc import Callable, Iterable

# Seconds of work, and of waiting.
PAGES: dict[str, tuple[float, float]] = {
    "/asset": (0.001, 0.002),
    "/page": (0.005, 0.025),
    "/search": (0.02, 0.18),
}


def application(
    environ: dict[str, str], start_response: Callable[[str, list[tuple[str, str]]], object]
) -> Iterable[bytes]:
    work, wait = PAGES.get(environ["PATH_INFO"], (0.0, 0.0))
    done = time.process_time() + work
    while time.process_time() < done:
        pass
    time.sleep(wait)
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]
