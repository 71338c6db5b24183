"""Weirgate's Python package and its peers, measured in turn in one run. It needs redis-server, wrk and taskset."""

import asyncio
import contextlib
import multiprocessing
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from threading import Barrier

import contenders
import redis
from contenders import KEYS, AsyncCheck, Check

ROUNDS = 7
SPAWN = multiprocessing.get_context("spawn")


def one_caller(make: Callable[[str], Check], store: str, keys: list[str], start: Barrier | None = None) -> float:
    """Checks a second. All must pass."""
    check = make(store)
    check("warm")
    if start:
        start.wait()
    began = time.perf_counter()
    passed = sum(map(bool, map(check, keys)))
    elapsed = time.perf_counter() - began
    assert passed == len(keys), (make, passed)
    return len(keys) / elapsed


def refusals(make: Callable[[str], Check], store: str) -> float:
    check = make(store)
    assert all(map(check, KEYS[:100] * 100))
    began = time.perf_counter()
    assert not any(map(check, KEYS[:100] * 500))
    return 50_000 / (time.perf_counter() - began)


def async_callers(make: Callable[[str], Awaitable[AsyncCheck]], url: str) -> float:
    async def run() -> float:
        check, keys = await make(url), iter(KEYS * 10)
        await asyncio.gather(*(check("warm") for _ in range(64)))

        async def caller() -> int:
            return sum([bool(await check(key)) for key in keys])

        began = time.perf_counter()
        assert sum(await asyncio.gather(*(caller() for _ in range(64)))) == 10_000
        return 10_000 / (time.perf_counter() - began)

    return asyncio.run(run())


def alone(work: Callable[..., float], *arguments: object) -> float:
    """In a process of its own, so that no contender's threads run beside another."""
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(work, *arguments).result()


def four_processes(make: Callable[[str], Check], store: str) -> float:
    with SPAWN.Manager() as manager, ProcessPoolExecutor(4, SPAWN) as pool:
        start = manager.Barrier(4)
        rates = [pool.submit(one_caller, make, store, KEYS * 20, start) for _ in range(4)]
        return 4 * min(rate.result() for rate in rates)


@contextlib.contextmanager
def serving(*command: str, **variables: str) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([*command, "--port", str(port)], env=os.environ | variables, stdout=subprocess.DEVNULL) as it:
        try:
            while it.poll() is None:
                with socket.socket() as client:
                    if client.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield port
        finally:
            it.terminate()


def route(limited_by: str) -> float:
    uvicorn = ["-m", "uvicorn", "route:app", "--app-dir", str(Path(__file__).parent), "--log-level", "error"]
    with serving("taskset", "-c", "0", sys.executable, *uvicorn, LIMITED_BY=limited_by) as port:
        wrk = ["taskset", "-c", "1", "wrk", "-t1", "-c32", f"http://127.0.0.1:{port}"]
        subprocess.run([*wrk, "-d1s"], check=True, capture_output=True)
        report = subprocess.run([*wrk, "-d2s"], check=True, capture_output=True, text=True).stdout
    assert "Non-2xx" not in report, report
    return float(re.findall(r"Requests/sec: *(\S+)", report)[0])


def compare(title: str, runs: dict[str, Callable[[], float]], reset: Callable[[], object] = lambda: None) -> None:
    """The ratios are those of the first run to each other one, in the same round."""
    rates: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                reset()
                rates[name].append(run())
    print(title)
    ours = next(iter(rates.values()))
    for name, theirs in rates.items():
        ratios = sorted(one / other for one, other in zip(ours, theirs, strict=True))
        ratio = f"{statistics.median(ratios):6.2f}  ({ratios[0]:.2f} to {ratios[-1]:.2f})" * (theirs is not ours)
        print(f"  {name:24}{statistics.median(theirs) / 1000:9.1f} k/s  {ratio}", flush=True)


def main(groups: list[str]) -> None:
    ours, limits = contenders.with_weirgate, contenders.with_limits
    peers = {"limits": limits, "throttled-py": contenders.with_throttled, "pyrate-limiter": contenders.with_pyrate}

    def each(store: str, peers_store: str, keys: list[str]) -> dict[str, Callable[[], float]]:
        theirs = {name: partial(alone, one_caller, make, peers_store, keys) for name, make in peers.items()}
        return {"weirgate": partial(alone, one_caller, ours, store, keys), **theirs}

    if "memory" in groups:
        compare("memory", each("memory", "memory", KEYS * 90))
    if "file" in groups:
        compare("the shared file, against memory", each("limits.db", "memory", KEYS * 90))
        for title, work in [("refusals", partial(alone, refusals)), ("four processes", four_processes)]:
            compare(title, {"weirgate": partial(work, ours, "limits.db"), "limits": partial(work, limits, "memory")})
    if "redis" in groups:
        with serving("redis-server", "--bind", "127.0.0.1", "--save", "") as port:
            url, flush = f"redis://127.0.0.1:{port}", redis.Redis(port=port).flushall
            compare("Redis, one caller", each(url, url, KEYS * 5), flush)
            makers = {
                "weirgate": contenders.async_weirgate,
                "limits with coredis": partial(contenders.async_limits, "coredis"),
                "limits with redis-py": partial(contenders.async_limits, "redispy"),
                "throttled-py": contenders.async_throttled,
                "pyrate-limiter": contenders.async_pyrate,
            }
            runs = {name: partial(alone, async_callers, make, url) for name, make in makers.items()}
            compare("Redis, 64 async callers", runs, flush)
    if "route" in groups:
        setups = ["weirgate memory", "slowapi's decorator", "slowapi's middleware", "weirgate limits.db", "nothing"]
        compare("a FastAPI route", {name: partial(route, name) for name in setups})


if __name__ == "__main__":
    main(sys.argv[1:] or ["memory", "file", "redis", "route"])
