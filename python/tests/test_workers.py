"""The guide's applications, under real servers with several workers."""

import os
import re
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from pathlib import Path

import pytest
from helpers import EXAMPLES, Process, command, eventually, example, fetch, flood, gunicorn, run, uvicorn
from weirgate import Limiter

EXACT = {200: 100, 429: 300}

SLOWAPI = """
import weirgate.limits
from fastapi import FastAPI, Request
from slowapi import Limiter, _rate_limit_exceeded_handler
from slowapi.errors import RateLimitExceeded
from slowapi.util import get_remote_address

app = FastAPI()
app.state.limiter = limiter = Limiter(get_remote_address, storage_uri="weirgate+file://limits.db")
app.add_exception_handler(RateLimitExceeded, _rate_limit_exceeded_handler)

@app.get("/")
@limiter.limit("100/hour")
async def home(request: Request):
    return "hello"
"""


def save(name):
    Path(name).write_text(example(name))


def test_fastapi():
    save("api.py")
    with uvicorn("api:app", 4) as server:
        assert Counter(flood(server.port, 400)) == EXACT


def test_the_readmes_lines():
    [lines] = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "README.md").read_text(), re.DOTALL)
    Path("api.py").write_text("from fastapi import FastAPI\napp = FastAPI()\napp.get('/')(lambda: 'hello')\n" + lines)
    with uvicorn("api:app", 1) as server:
        assert Counter(flood(server.port, 400)) == EXACT


@pytest.mark.parametrize("options", [[], ["--preload"]])
def test_flask(options):
    save("shop.py")
    with gunicorn("shop:app", 4, *options) as server:
        assert Counter(flood(server.port, 400)) == EXACT


def test_the_same_load_gets_more_from_workers_that_count_in_memory():
    Path("shop.py").write_text(example("shop.py").replace("limits.db", "memory"))
    with gunicorn("shop:app", 4, "--preload") as server:
        assert flood(server.port, 400).count(200) > 100


@pytest.mark.parametrize("options", [[], ["--preload"]])
def test_django(options):
    subprocess.run([sys.executable, "-m", "django", "startproject", "mysite", "."], check=True)
    save("mysite/wsgi.py")
    with gunicorn("mysite.wsgi", 4, *options) as server:
        assert Counter(flood(server.port, 400)) == EXACT


def test_flask_limiter():
    save("limited_shop.py")
    with gunicorn("limited_shop:app", 4, "--preload") as server:
        assert Counter(flood(server.port, 400)) == EXACT


def test_slowapi():
    Path("slow.py").write_text(SLOWAPI)
    with uvicorn("slow:app", 4) as server:
        assert Counter(flood(server.port, 400)) == EXACT


def test_a_rules_file():
    Path("weirgate.toml").write_text('store = "limits.db"\n[[rule]]\nname = "all"\nlimit = "100/1h"')
    Path("shop.py").write_text(example("shop.py").replace('limit="100/1h", store="limits.db"', 'rules="weirgate.toml"'))
    with gunicorn("shop:app", 4, "--preload") as server:
        assert Counter(flood(server.port, 400)) == EXACT


def test_workers_are_killed_in_the_middle_of_checks_and_the_others_carry_on():
    # Each request checks all the time, so that most kills find the file's lock held.
    Path("busy.py").write_text("""
from weirgate import Limiter
from weirgate.wsgi import RateLimitMiddleware

busy = Limiter("busy", "1000000000/1h fixed-window", store="limits.db", on_store_failure="deny")

def hello(environ, start_response):
    start_response("200 OK" if all(busy.check("a") for _ in range(50)) else "500 Degraded", [])
    return [b"hello"]

app = RateLimitMiddleware(hello, limit="100/1h", store="limits.db")
""")
    statuses, progress = [], threading.Semaphore(0)

    def request(_):
        try:
            statuses.append(fetch(server.port).status)
        except (OSError, HTTPException):
            statuses.append("cut")
        progress.release()

    with gunicorn("busy:app", 4, "--preload") as server, ThreadPoolExecutor(8) as pool:
        requests = pool.map(request, range(400))
        for pid in re.findall(r"ready (\d+)", server.output())[:3]:
            for _ in range(15):
                progress.acquire()
            os.kill(int(pid), signal.SIGKILL)
        list(requests)
    counts = Counter(statuses)
    assert set(counts) <= {200, 429, "cut"}
    assert counts["cut"] <= 3
    assert 100 - counts["cut"] <= counts[200] <= 100


def test_a_dependency_limits_one_route_and_its_usage_outlives_the_server():
    save("reports.py")
    with uvicorn("reports:app", 2) as server:
        responses = [fetch(server.port, "/report", {"X-API-Key": "a"}) for _ in range(3)]
        server.child.terminate()
        server.child.wait()
    assert [it.status for it in responses] == [200, 200, 429]
    assert 0 < int(responses[2].headers["Retry-After"]) <= 60
    assert Limiter("reports", "1000/month", store="limits.db").usage()[0].requests == 2


def test_celery_workers_share_the_limit_and_write_their_usage_as_they_end():
    Path("queue").mkdir()
    broker = """
app.conf.broker_url = "filesystem://"
app.conf.broker_transport_options = {"data_folder_in": "queue", "data_folder_out": "queue", "polling_interval": 0.05}

from celery.signals import worker_process_shutdown
from weirgate import Limiter
worker_process_shutdown.connect(lambda **_: Limiter("last", "9/month", store="limits.db").check("a"), weak=False)
"""
    Path("tasks.py").write_text(example("tasks.py") + broker)
    run("import tasks\nfor n in range(8): tasks.send_mail.delay(n)")
    options = ["-c", 3, "-l", "info", "--without-mingle", "--without-gossip", "--without-heartbeat"]
    with Process(sys.executable, "-m", "celery", "-A", "tasks", "worker", *options) as worker:
        worker.expect("Retry in", 3)
        eventually(lambda: worker.output().count("succeeded") == 5)
        worker.child.terminate()
        assert worker.finish().count("sent to") == 5
    assert Limiter("last", "9/month", store="limits.db").usage()[0].requests == 3


def test_the_guides_other_examples_run_and_the_command_reads_their_file():
    others = [code for code in EXAMPLES if not code.startswith("# ")]
    assert (len(others), len(EXAMPLES)) == (2, 8)
    for code in others:
        run(code)
    with command("usage", "--store", "limits.db", "--format", "csv") as usage:
        assert re.search(r"Acme,.*,1200,0\.40", usage.finish())
