"""Real processes and clients for the tests. Everything listens on loopback."""

import contextlib
import http.client
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Long enough for a machine under load, so that only a real fault reaches it.
TIMEOUT = 60

EXAMPLES = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/python.md").read_text(), re.DOTALL)


def example(name):
    """The guide's example whose first line names this file."""
    [code] = (code for code in EXAMPLES if code.startswith(f"# {name}"))
    return code


def eventually(holds):
    deadline = time.monotonic() + TIMEOUT
    while not (result := holds()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class Process(contextlib.AbstractContextManager):
    """A child and its own children, which are killed when the block ends."""

    def __init__(self, *command, **options):
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.child = subprocess.Popen(
            [str(word) for word in command], stdout=self._log, stderr=self._log, start_new_session=True, **options
        )

    def __exit__(self, error, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()
        if error:
            print(self.output()[-4000:])
        self._log.close()

    def output(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode()

    def expect(self, text, times=1):
        def is_there():
            has_ended = self.child.poll() is not None
            found = self.output().count(text) >= times
            assert found or not has_ended, self.output()
            return found

        eventually(is_there)

    def finish(self, code=0):
        assert self.child.wait(TIMEOUT) == code, self.output()
        return self.output()


def python(code, *arguments):
    return Process(sys.executable, "-u", "-c", textwrap.dedent(code), *arguments)


def run(code, *arguments):
    with python(code, *arguments) as process:
        return process.finish()


def command(*arguments):
    return Process(sys.executable, "-m", "weirgate", *arguments)


@contextlib.contextmanager
def uvicorn(app, workers=1, *options):
    port = free_port()
    arguments = [app, "--port", port, "--workers", workers, "--no-access-log", *options]
    with Process(sys.executable, "-m", "uvicorn", *arguments) as server:
        server.expect("startup complete", workers)
        eventually(lambda: listens(port))
        server.port = port
        yield server


@contextlib.contextmanager
def gunicorn(app, workers=1, *options):
    port = free_port()
    Path("gunicorn.conf.py").write_text("def post_worker_init(worker): print('ready', worker.pid, flush=True)")
    arguments = [app, "-b", f"127.0.0.1:{port}", "-w", workers, "--no-control-socket", *options]
    with Process(sys.executable, "-m", "gunicorn", *arguments) as server:
        server.expect("ready", workers)
        server.port = port
        yield server


def send(port, path="/", headers=(), body=None):
    """The response, whose body has not been read."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT)
    connection.request("GET" if body is None else "POST", path, body, dict(headers))
    response = connection.getresponse()
    # The response keeps the socket open until it is closed itself.
    if connection.sock:
        connection.sock.close()
    return response


def fetch(port, path="/", headers=(), body=None):
    with send(port, path, headers, body) as response:
        response.body = response.read()
        return response


def flood(port, requests):
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(lambda _: fetch(port).status, range(requests)))
