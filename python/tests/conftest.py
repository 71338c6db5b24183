import glob
import os
import shutil
import signal
import subprocess
import tempfile
import uuid

import pytest
from helpers import TIMEOUT, Process, free_port
from weirgate import Limiter, Store


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture(scope="session")
def redis():
    port, program = free_port(), shutil.which("redis-server") or "valkey-server"
    with Process(program, "--bind", "127.0.0.1", "--port", port, "--save", "") as server:
        server.expect("Ready to accept")
        server.url = f"redis://127.0.0.1:{port}"
        yield server


@pytest.fixture
def stopped_redis(redis):
    """A server that accepts connections, and never replies."""
    redis.child.send_signal(signal.SIGSTOP)
    yield redis.url
    redis.child.send_signal(signal.SIGCONT)


@pytest.fixture(scope="session")
def postgres():
    initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"))
    # PostgreSQL refuses to run as root.
    user, port = "nobody" if os.getuid() == 0 else None, free_port()
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder}
        subprocess.run([initdb, "-D.", "-Utest", "-Atrust", "--no-sync"], check=True, capture_output=True, **options)
        program = os.path.join(os.path.dirname(initdb), "postgres")
        with Process(program, "-D.", "-h127.0.0.1", "-k", "", "-p", port, "-F", **options) as server:
            server.expect("ready to accept")
            yield f"postgres://test@127.0.0.1:{port}/postgres"
            server.child.send_signal(signal.SIGQUIT)
            server.child.wait()


@pytest.fixture(params=["memory", "file", "redis", "postgres"])
def new_store(request):
    """Python code that makes a store of its own for this test."""
    if request.param == "memory":
        return "Store('memory')"
    if request.param == "file":
        return f"Store('limits.db', timeout={TIMEOUT})"
    server = request.getfixturevalue(request.param)
    return f"Store({getattr(server, 'url', server)!r}, prefix='t{uuid.uuid4().hex}', timeout={TIMEOUT})"


@pytest.fixture
def limiter(new_store):
    """Makes limiters that share a store."""
    store = eval(new_store, {"Store": Store})
    return lambda limit, name="api", **settings: Limiter(name, limit, store=store, **settings)
