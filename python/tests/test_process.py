"""The GIL, the event loop, signals, forks, exit and the log."""

import asyncio
import gc
import logging
import os
import signal
import sqlite3
import sys
import threading
from ipaddress import ip_address
from pathlib import Path

import pytest
import weirgate
from helpers import TIMEOUT, Process, command, eventually, fetch, free_port, listens, python, run
from weirgate import Limiter, Store, StoreError

IMPORTS = "import asyncio, multiprocessing, os, sys, threading\nfrom weirgate import *\n"


each_shared_store = pytest.mark.parametrize("new_store", ["file", "redis", "postgres"], indirect=True)


@pytest.fixture(params=["file", "redis"])
def held_up(request):
    """A limiter whose store does not reply, and a function that lets it."""
    if request.param == "redis":
        api = Limiter("api", "1 at once", store=Store(request.getfixturevalue("stopped_redis"), timeout=TIMEOUT))
        yield api, lambda: request.getfixturevalue("redis").child.send_signal(signal.SIGCONT)
        return
    api = Limiter("api", "1 at once", store=Store("limits.db", timeout=TIMEOUT))
    api.peek("a")
    hold = "import sqlite3, time; db = sqlite3.connect('limits.db'); db.execute('BEGIN IMMEDIATE'); print('held')"
    with python(f"{hold}; time.sleep({TIMEOUT})") as holder:
        holder.expect("held")
        yield api, holder.child.kill


def test_a_call_to_a_store_releases_the_gil(held_up):
    api, let_go = held_up
    # With the GIL held, this thread would not run until the store had timed out.
    threading.Timer(0.1, let_go).start()
    assert not api.peek("a").degraded


def test_a_call_to_a_store_leaves_the_loop_free_and_keeps_no_slot_when_it_is_cancelled(held_up):
    api, let_go = held_up

    async def enter(wait):
        async with api.acquire("b", wait=wait) as permit:
            return permit.decision

    async def scene():
        for wait in (None, TIMEOUT):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(enter(wait), 0.1)
        let_go()
        return await enter(10)

    assert not asyncio.run(scene()).degraded


def test_a_cancelled_wait_costs_nothing_and_leaves_its_queue(limiter):
    api = limiter(["1 at once", "100/1h"])

    async def enter():
        async with api.acquire("a", wait=TIMEOUT) as permit:
            return permit.decision.remaining

    async def scene():
        async with api.acquire("a"):
            waiters = [asyncio.create_task(enter()) for _ in range(20)]
            await asyncio.sleep(0.05)
            for waiter in waiters[:-1]:
                waiter.cancel()
            await asyncio.wait(waiters[:-1])
            await weirgate.aflush()
        return await waiters[-1]

    assert asyncio.run(scene()) == 98


def test_event_loops_leave_no_sockets_behind():
    api = Limiter("api", "1/5ms", store=Store("memory"))

    def open_after_loops():
        for _ in range(10):
            assert asyncio.run(api.acheck("a", wait=10))
        gc.collect()
        return len(os.listdir("/dev/fd"))

    assert open_after_loops() >= open_after_loops()


@pytest.mark.parametrize("wait", ["api.check('a', wait=4000)", "asyncio.run(api.acheck('a', wait=4000))"])
def test_ctrl_c_ends_a_wait(wait):
    code = f"""{IMPORTS}
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
api = Limiter("api", "1/1h", store="limits.db")
api.check("a")
threading.Timer(0.1, print, ["waiting"]).start()
try:
    {wait}
except KeyboardInterrupt:
    api.reset("a")
    print("then", api.check("a", wait=5).allowed)
"""
    with python(code) as process:
        process.expect("waiting")
        process.child.send_signal(signal.SIGINT)
        assert "then True" in process.finish()


def test_a_limiter_that_was_in_use_before_a_fork_works_after_it(new_store):
    code = f"""{IMPORTS}
store = {new_store}
api, slots = Limiter("api", "30/month", store=store), Limiter("slots", "3 at once", store=store)
paced, busy = Limiter("paced", "1/20ms", store=store), Limiter("busy", "1000000/1h", store=store)
api.ban("mallory")
api.set_override("pro", "77/month")
assert api.check("a") and all(paced.check("a", wait=9) for _ in range(2))

def hammer():
    while not done.is_set():
        assert not busy.check("a").degraded

def work(barrier, results):
    with slots.acquire("a"):
        barrier.wait()
        free = slots.peek("a").remaining
        barrier.wait()
    assert not api.check("mallory") and api.peek("pro").limit == 77
    assert paced.check("a", wait=30) and asyncio.run(paced.acheck("a", wait=30))
    results.put((sum(bool(api.check("a")) for _ in range(20)), free))

done, forks = threading.Event(), multiprocessing.get_context("fork")
threading.Thread(target=hammer).start()
with slots.acquire("a") as permit:
    if (child := os.fork()) == 0:
        sys.exit()  # It leaves the block, and must not free its parent's slot.
    assert os.waitpid(child, 0)[1] == 0
    arguments = forks.Barrier(2), forks.SimpleQueue()
    children = [forks.Process(target=work, args=arguments, daemon=True) for _ in range(2)]
    [child.start() for child in children]
    [child.join() for child in children]
    done.set()
    assert [child.exitcode for child in children] == [0, 0]
passed, free = zip(*(arguments[1].get() for _ in children))
print("result", sum(passed), free, api.usage("a")[0].requests)
"""
    output = run(code)
    assert ("result 40 (2, 2) 1" if "memory" in new_store else "result 29 (0, 0) 30") in output
    assert "Traceback" not in output


def test_a_child_keeps_its_file_when_the_parent_that_had_opened_it_ends():
    code = f"""{IMPORTS}
api = Limiter("api", "10/1h", store=Store("limits.db"))
api.check("a")
parent_ends, parent_lives = os.pipe()
if os.fork():
    while not os.path.exists("child"):
        pass
    del api
    import time; time.sleep(0.3)
    sys.exit()
api.check("a")
open("child", "w").close()
os.close(parent_lives)
os.read(parent_ends, 1)
print("left", api.check("a").remaining)
threading.Event().wait()
"""
    with python(code) as process:
        eventually(lambda: "left 7" in process.output())
        assert Limiter("api", "10/1h", store="limits.db").peek("a").remaining == 7


@each_shared_store
def test_pending_usage_is_written_at_exit_although_threads_still_wait(new_store, limiter):
    run(f"""{IMPORTS}
api = Limiter("api", ["1/1h", "9/month"], store={new_store})
api.check("a")
threading.Thread(target=lambda: api.check("a", wait=4000), daemon=True).start()
api.check("b")
""")
    assert sum(it.requests for it in limiter("9/month").usage()) == 2


def test_exit_does_not_hang_on_a_store_that_is_silent(stopped_redis):
    code = f"""{IMPORTS}
api = Limiter("api", "9/month", store={stopped_redis!r})
print("degraded", api.check("a").degraded)
"""
    output = run(code)
    assert "degraded True" in output
    assert "usage" in output


def test_a_store_that_is_down_follows_the_policy_and_is_logged(caplog):
    url = f"redis://:hunter2@127.0.0.1:{free_port()}"
    for policy, expected in [("local", [200, 429]), ("allow", [200, 200]), ("deny", [503, 503])]:
        api = Limiter(policy, "1/1h", store=url, on_store_failure=policy)
        decisions = [api.check("a") for _ in range(2)]
        assert [it.status for it in decisions] == expected
        assert all(it.degraded for it in decisions)
    with pytest.raises(StoreError):
        api.ban("a")
    assert "refused" in api.store.failure()

    record = eventually(lambda: next((it for it in caplog.records if "failure policy" in it.getMessage()), None))
    assert (record.name, record.levelno) == ("weirgate", logging.ERROR)
    assert "hunter2" not in caplog.text


def test_the_file_is_sqlite_and_holds_no_keys():
    run(f"{IMPORTS}Limiter('api', '5/month', store='limits.db').check('sk-secret')")
    dump = "".join(sqlite3.connect("limits.db").iterdump())
    assert 'INSERT INTO "usage"' in dump
    assert "sk-secret" not in dump
    assert b"sk-secret".hex().upper() not in dump


def test_the_command_serves_from_the_same_file_and_ends_on_ctrl_c():
    port = free_port()
    api = Limiter("default", "2/1h", store="limits.db")
    with command("serve", "--limit", "2/1h", "--store", "limits.db", "--listen", f"127.0.0.1:{port}") as server:
        eventually(lambda: listens(port))
        assert api.check(ip_address("127.0.0.1"))
        assert [fetch(port).status for _ in range(2)] == [200, 429]
        server.child.send_signal(signal.SIGINT)
        assert "limits.db" in server.finish()
    with command("--version") as version, command("serve", "--limit", "100") as mistake:
        assert version.finish() == f"weirgate {weirgate.__version__}\n"
        assert "no period" in mistake.finish(2)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_that_is_terminated_keeps_its_usage(method):
    Path("work.py").write_text(f"""{IMPORTS}
api = Limiter("api", "1000/month", store="limits.db")

def work(_):
    return bool(api.check("a"))

if __name__ == "__main__":
    api.check("a")
    with multiprocessing.get_context({method!r}).Pool(2) as pool:
        assert all(pool.map(work, range(20)))
        pool.apply_async(sum, [range(10**15)])  # It keeps the GIL, and must still end.
    with multiprocessing.get_context({method!r}).Pool(1) as unused:
        unused.apply_async(sum, [range(10**15)])
    print("recorded", api.usage()[0].requests, flush=True)
    api.check("a")
    os.kill(os.getpid(), 15)
    threading.Event().wait()
""")
    with Process(sys.executable, "work.py") as process:
        assert "recorded 21" in process.finish(-signal.SIGTERM)
    assert Limiter("api", "1000/month", store="limits.db").usage()[0].requests == 22
