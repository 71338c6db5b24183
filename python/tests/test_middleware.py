"""The middleware, under uvicorn and under gunicorn."""

import asyncio
import contextlib
import io
import json
import re
import shutil
import sys
from pathlib import Path
from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

import pytest
import weirgate
from helpers import command, eventually, fetch, free_port, gunicorn, listens, send, uvicorn
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect
from weirgate import ConfigError, Limiter, Store

RULES = """
[[rule]]
name = "logins"
path = "/login"
key = "body:user"
limit = "2/1h"
count_on = "401"

[[rule]]
name = "streams"
path = "/stream"
limit = "1 at once"

[[rule]]
name = "tokens"
path = "/*/chat/completions"
key = "bearer"
limit = "100000/1h"
cost = { from = "llm" }
"""


class Client:
    def __init__(self, server, folder):
        self.server, self.port, self.folder = server, server.port, folder

    def __call__(self, setup, path="/", body=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return fetch(self.port, path, {"X-Setup": setup, **headers}, body)


@contextlib.contextmanager
def serving(kind, folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("XDG_STATE_HOME", str(folder))
        shutil.copy(Path(__file__).with_name("apps.py"), ".")
        Path("weirgate.toml").write_text(RULES)
        # uvicorn would believe X-Forwarded-For from this host by itself.
        asgi, wsgi = uvicorn("apps:asgi", 1, "--no-proxy-headers"), gunicorn("apps:wsgi", 1, "--threads=4", "--preload")
        with asgi if kind == "asgi" else wsgi as server:
            patch.undo()
            yield Client(server, folder)


@pytest.fixture(scope="module", params=["asgi", "wsgi"])
def client(request, tmp_path_factory):
    with serving(request.param, tmp_path_factory.mktemp("server")) as client:
        yield client


def limits_of(response):
    """What the limiter has written, without the seconds, which depend on the moment."""
    names = ["RateLimit", "RateLimit-Policy", "Retry-After"] + ["Content-Type"] * (response.status != 200)
    headers = [re.sub(r"(t=|^)\d{4,}", "#", response.headers.get(name, "")) for name in names]
    return response.status, headers, response.status != 200 and response.body


def test_refusals_and_headers_are_those_of_the_command(client):
    port = free_port()
    Path("same.toml").write_text('[[rule]]\nname = "plain"\nkey = "header:X-Key"\nlimit = ["2/1h", "50/1d"]')
    with command("serve", "-c", "same.toml", "--listen", f"127.0.0.1:{port}", "--state-file", "none"):
        eventually(lambda: listens(port))
        theirs = [fetch(port, headers={"X-Key": "a"}) for _ in range(3)]
    ours = [client("plain", X_Key="a") for _ in range(3)]
    assert list(map(limits_of, ours)) == list(map(limits_of, theirs))
    assert json.loads(ours[2].body)["code"] == "rate_limited"
    assert (ours[0].body, ours[0].headers.get_all("Set-Cookie")) == (b"hello", ["a=1", "b=2"])
    assert client("plain", X_Key="b").status == 200


def test_the_client_is_found_behind_trusted_proxies_only(client):
    chains = ["1.1.1.1", "9.9.9.9, 1.1.1.1, 10.0.0.7", "2.2.2.2", "2001:db8::1", "2001:db8::2"]
    responses = [client("proxied", X_Forwarded_For=chain) for chain in chains]
    assert [it.status for it in responses] == [200, 429, 200, 200, 429]
    assert (responses[0].headers["X-RateLimit-Limit"], responses[0].headers["RateLimit"]) == ("1", None)

    assert [client("direct", X_Forwarded_For=chain).status for chain in chains[1:3]] == [200, 429]
    client.server.expect("trusted_proxies")


@pytest.mark.parametrize("setup", ["slots", "rules"])
def test_a_slot_is_held_until_the_body_ends_or_the_application_fails(client, setup):
    with send(client.port, "/stream", {"X-Setup": setup}) as stream:
        assert stream.read(5) == b"first"
        assert client(setup, "/stream").status == 429
        (client.folder / "go").touch()
        assert stream.read() == b"last"
    assert [client(setup, path).status for path in ("/stream", "/crash", "/stream")] == [200, 500, 200]
    (client.folder / "go").unlink()


def test_functions_shape_the_charge_and_the_application_can_settle_it(client):
    paths = ["/settle", "/", "/pro", "/anonymous", "/health"]
    left = [re.findall(r"r=(\d+)", client("shaped", path).headers.get("RateLimit", "")) for path in paths]
    assert left == [["6"], ["5"], ["11"], ["6"], []]


def test_a_request_can_wait_for_room(client):
    assert [client("delayed").status for _ in range(2)] == [200, 200]


def test_an_upload_arrives_whole_or_its_sender_gets_the_refusal(client):
    upload = bytes(range(256)) * 20_000
    responses = [client("plain", body=upload, X_Key="uploader") for _ in range(3)]
    assert [it.status for it in responses] == [200, 200, 429]
    assert responses[0].body == upload


def test_rules_read_a_body_which_the_application_still_gets(client):
    def log_in(user, chunked=False):
        body = json.dumps({"pad": "x" * 200_000, "user": user}).encode()
        sent = iter([body[:9], body[9:]]) if chunked else body
        response = client("rules", "/log%69n?a=%20", sent, Content_Type="application/json")
        assert response.status == 429 or response.body == body
        return response.status

    assert [log_in("a"), log_in("a", chunked=True), log_in("a"), log_in("b")] == [401, 401, 429, 401]


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/strict/chat/completions"])
def test_rules_meter_a_models_stream(client, path):
    body = json.dumps({"model": "m", "stream": True, "max_tokens": 500, "messages": [{"content": "hello"}]})
    response = client("rules", path, body, Content_Type="application/json", Authorization=f"Bearer {path}")
    assert (response.status, b"hi" in response.body, b"usage" in response.body) == (200, True, False)

    tokens = Limiter("tokens", "100000/1h", store=client.folder / "limits.db")
    used = tokens.peek(path).quotas[0].used
    assert used == 42 if "v1" in path else used > 0


def test_rules_are_reloaded(client):
    assert client("rules", "/new").status == 200
    (client.folder / "weirgate.toml").write_text(RULES + '[[rule]]\nname = "new"\npath = "/new"\nlimit = "0/1h"')
    eventually(lambda: client("rules", "/new").status == 429)


def test_websockets_hold_a_slot_and_a_shutdown_writes_the_usage(tmp_path):
    with serving("asgi", tmp_path) as client:
        address, headers = f"ws://127.0.0.1:{client.port}", {"X-Setup": "slots"}
        with connect(address, additional_headers=headers, proxy=None) as first:
            assert "r=0" in first.response.headers["RateLimit"]
            with pytest.raises(InvalidStatus, match="429"), connect(address, additional_headers=headers, proxy=None):
                pass
        eventually(lambda: client("slots").status == 200)

        assert client("billed").status == 200
        client.server.child.terminate()
        client.server.child.wait()
    assert Limiter("billed", "1000/month", store="limits.db").usage()[0].client == "127.0.0.1"


@pytest.mark.parametrize("with_rules", [False, True])
def test_wsgi_follows_its_specification(with_rules):
    Path("weirgate.toml").write_text('[[rule]]\nname = "all"\nlimit = ["3/1h", "1 at once"]')
    closed = []

    class Body(list):
        def close(self):
            closed.append(True)

    def app(environ, start_response):
        write = start_response("200 Fine", [("Content-Type", "text/plain")])
        if environ["PATH_INFO"] == "/error":
            try:
                raise KeyError
            except KeyError:
                start_response("500 Sorry", [("Content-Type", "text/plain")], sys.exc_info())
            return [b"sorry"]
        write(b"written, ")
        return Body([b"yielded"])

    settings = {"rules": "weirgate.toml"} if with_rules else {"limit": ["3/1h", "1 at once"]}
    limited = validator(weirgate.wsgi.RateLimitMiddleware(validator(app), store="limits.db", **settings))

    def call(path, reads=True):
        environ, output, statuses = {"PATH_INFO": path, "SCRIPT_NAME": "", "QUERY_STRING": ""}, io.BytesIO(), []
        setup_testing_defaults(environ)
        with contextlib.closing(limited(environ, lambda status, *_: statuses.append(status) or output.write)) as body:
            output.writelines(body if reads else [])
        return statuses[-1], output.getvalue()[:16]

    assert call("/", reads=False)[0] == "200 Fine"
    assert call("/") == ("200 Fine", b"written, yielded")
    assert call("/error") == ("500 Sorry", b"sorry")
    assert call("/")[0] == "429 Too Many Requests"
    assert closed == [True, True]


@pytest.mark.parametrize(
    ("why", "settings"),
    [
        ("give a limit", {"store": "memory"}),
        ("give a store", {"limit": "5/1m"}),
        ("no period", {"limit": "5", "store": "memory"}),
        ("its own store", {"limit": Limiter("api", "5/1m", store=Store("memory")), "store": "memory"}),
        ("not a header's name", {"limit": "5/1m", "store": "memory", "key_header": "X-Key:"}),
        ("X-API-KEY", {"limit": "5/1m", "store": "memory", "key_header": "HTTP_X_API_KEY"}),
        ("key_header=", {"limit": "5/1m", "store": "memory", "key": "X-Key"}),
        ("not an address", {"limit": "5/1m", "store": "memory", "trusted_proxies": "*"}),
        ("without trusted_proxies", {"limit": "5/1m", "store": "memory", "client_ip_header": "X-Real-IP"}),
        ("names no store", {"rules": "weirgate.toml"}),
        ("only store and skip", {"rules": "weirgate.toml", "limit": "5/1m"}),
        ("folder cannot be found", {"rules": "weirgate.toml", "store": "typo/limits.db"}),
        ("missing.toml", {"rules": "missing.toml", "store": "memory"}),
    ],
)
def test_a_bad_setting_raises_at_construction(why, settings):
    Path("weirgate.toml").write_text(RULES)
    with pytest.raises(ConfigError, match=why):
        weirgate.RateLimitMiddleware(None, **settings)


@pytest.mark.parametrize(("root", "path"), [("", "/api/x"), ("/v1", "/v1/api/x"), ("/v1", "/api/x"), ("/a", "/api/x")])
def test_rules_match_the_path_that_the_application_routes_by(root, path):
    Path("weirgate.toml").write_text('store = "memory"\n[[rule]]\nname = "api"\npath = "/api/**"\nlimit = "0/1h"')
    assert asgi_statuses({"rules": "weirgate.toml"}, [{"root_path": root, "path": path}]) == [429]

    statuses, environ = [], {"REQUEST_METHOD": "GET", "SCRIPT_NAME": root, "PATH_INFO": "/api/x"}
    weirgate.wsgi.RateLimitMiddleware(None, rules="weirgate.toml")(environ, lambda status, _: statuses.append(status))
    assert statuses == ["429 Too Many Requests"]


def test_a_key_of_the_client_with_its_port_counts_by_address():
    async def key(scope):
        return scope["client"]

    scopes = [{"client": ("192.0.2.1", port)} for port in (1, 2)]
    assert asgi_statuses({"limit": "1/1h", "store": Store("memory"), "key": key}, scopes) == [200, 429]


def test_the_wrong_kind_of_middleware_says_so_and_a_late_error_is_logged(caplog):
    with pytest.raises(ConfigError, match="weirgate.wsgi"):
        weirgate.RateLimitMiddleware(lambda environ, start_response: [], limit="1/1h", store="memory")
    with pytest.raises(ConfigError, match="weirgate.RateLimitMiddleware"):
        weirgate.wsgi.RateLimitMiddleware(lambda scope, receive, send: None, limit="1/1h", store="memory")
    assert not caplog.text
    with pytest.raises(ConfigError):
        asgi_statuses({"limit": "5/1x", "store": "memory"}, [])
    assert "5/1x" in caplog.text


def asgi_statuses(settings, scopes):
    sent = []

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})

    async def keep(message):
        sent.append(message)

    async def run():
        middleware = weirgate.RateLimitMiddleware(app, **settings)
        for scope in scopes:
            await middleware({"type": "http", "method": "GET", "path": "/", "headers": [], **scope}, None, keep)

    asyncio.run(run())
    return [message["status"] for message in sent if "status" in message]
