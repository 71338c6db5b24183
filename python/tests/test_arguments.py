"""Keys, bad input, and mistakes that would limit nothing."""

import asyncio
import enum
import inspect
import pickle
import uuid
from ipaddress import ip_address
from pathlib import Path

import pytest
import weirgate
from weirgate import ConfigError, Error, Limiter, Refused, Store


def fresh(limit="1/1h"):
    return Limiter("api", limit, store=Store("memory"))


def test_keys_are_equal_or_apart_as_in_rust():
    api, number = fresh(), enum.IntEnum("Number", {"SEVEN": 7}).SEVEN
    groups = [
        ["é", "é".encode()],
        [7, "7", number],
        [-(10**30), str(-(10**30))],
        [("a", "b")],
        [("ab", "")],
        ["ab"],
        [("a", ("b", 1))],
        ["\ud800"],
        ["\ud801"],
        ["x" * 10**6],
        ["1.2.3.4"],
        [ip_address("1.2.3.4"), ip_address("::ffff:1.2.3.4")],
        [ip_address("2001:db8::1"), ip_address("2001:db8::2")],
        [(), ""],
    ]
    for first, *same in groups:
        assert api.check(first)
        assert not any(api.check(key) for key in [first, *same])


@pytest.mark.parametrize("key", [None, ("a", None), True, 1.5, ["a"], uuid.uuid4(), object()])
def test_anything_else_is_no_key(key):
    api = fresh()
    for method in (api.check, api.peek, api.charge, api.acquire, api.ban, api.reset, api.usage):
        with pytest.raises(TypeError, match="a key"):
            method(key)


def test_bad_arguments_of_a_check_say_why():
    api, deep = fresh(), ()
    for _ in range(10_000):
        deep = (deep,)
    for error, why, arguments in [
        (ValueError, "levels", {"key": deep}),
        (ValueError, "not -1", {"cost": -1}),
        (TypeError, "whole number", {"cost": 1.5}),
        (ConfigError, "no period", {"plan": "100"}),
        (ConfigError, "empty", {"plan": []}),
        (ValueError, "seconds", {"wait": -1}),
        (ValueError, "seconds", {"wait": float("nan")}),
        (TypeError, "seconds", {"wait": True}),
    ]:
        with pytest.raises(error, match=why):
            api.check(**{"key": "a", **arguments})
    assert api.check("a", wait=float("inf"))
    api.ban("b", float("inf"))
    assert not api.check("b")


@pytest.mark.parametrize(
    ("why", "arguments"),
    [
        ("no period", {"limit": "100"}),
        ("empty", {"limit": []}),
        ("as a list", {"limit": "100/1h, 5/1m"}),
        ("give a name and a limit", {"limit": None}),
        ("token-bucket", {"algorithm": "leaky"}),
        ("local", {"on_store_failure": "open"}),
        ("up to a day", {"limit": "5/month", "ban": 60}),
        ("limits.db", {"store": "memroy"}),
        ("limits.db", {"store": ""}),
        ("redis://", {"store": "localhost:6379"}),
        ("redis://", {"store": "cache.internal"}),
        ("redis://", {"store": "sqlite:///limits.db"}),
        ("redis://", {"store": "user:hunter2@host/db"}),
        ("port", {"store": "redis://:hunter2@host:port"}),
        ("sslmode", {"store": "postgres://a:hunter2@host/db?sslmode=no"}),
        ("folder cannot be found", {"store": "typo/limits.db"}),
        ("not a shared file", {"store": Path("notes")}),
    ],
)
def test_a_bad_setting_raises_at_construction(why, arguments):
    Path("notes").write_text("mine")
    with pytest.raises(ConfigError, match=why) as raised:
        Limiter(**{"name": "api", "limit": "5/1m", "store": "memory", **arguments})
    assert "hunter2" not in str(raised.value)
    assert [(it.name, it.read_text()) for it in Path().iterdir()] == [("notes", "mine")]


def test_the_store_has_no_default():
    with pytest.raises(TypeError, match="store"):
        Limiter("api", "5/1m")
    with pytest.raises(TypeError, match="limits.db"):
        Limiter("api", "5/1m", store=None)


@pytest.mark.parametrize("store", ["memory", "limits.db"])
def test_a_limiter_that_is_made_for_each_request_still_limits(store):
    name = uuid.uuid4().hex
    assert [bool(Limiter(name, "2/1h", store=store).check("a")) for _ in range(3)] == [True, True, False]


def test_a_path_holds_when_the_working_folder_changes(monkeypatch):
    api = Limiter("api", "1/1h", store="limits.db")
    Path("other").mkdir()
    monkeypatch.chdir("other")
    assert api.check("a")
    assert Limiter("api", "1/1h", store="limits.db").check("a")
    assert not Limiter("api", "1/1h", store="../limits.db").check("a")


def test_a_charge_that_is_never_made_does_not_pass_in_silence():
    api = fresh()
    with pytest.warns(RuntimeWarning, match="never entered"):
        api.acquire("a")
    with pytest.raises(Error, match="with limiter.acquire"):
        assert api.acquire("a")
    with pytest.raises(Error, match="join charges with &"):
        assert (api.charge("a") and api.charge("b")).check()
    with pytest.raises(TypeError):
        api.limit(lambda: None)
    with pytest.raises(ConfigError, match="'usr' is not an argument"):
        api.limit(key=lambda usr: usr)(lambda user: None)
    with pytest.raises(ConfigError, match="key=lambda user: user"):
        api.limit(key="user")(lambda user: None)
    with pytest.raises(TypeError, match="top of a module"):
        pickle.dumps(api)


def test_a_decorator_reads_the_arguments_that_it_names():
    api = fresh("5/1h")

    class Client:
        @api.limit(key=lambda user: user, cost=lambda pages: pages)
        def read(self, user, pages=2):
            """Reads."""
            return pages

    assert [Client().read("a"), Client().read(pages=3, user="a"), Client().read("b")] == [2, 3, 2]
    with pytest.raises(Refused):
        Client().read("a", 1)
    with pytest.raises(TypeError, match="None"):
        Client().read(None)
    assert (Client.read.__doc__, str(inspect.signature(Client().read))) == ("Reads.", "(user, pages=2)")


def test_a_decorated_coroutine_or_generator_holds_its_slot_until_it_ends():
    slots = fresh("1 at once")

    def free():
        return slots.peek(()).remaining

    @slots.limit()
    async def work():
        await asyncio.sleep(0)
        return free()

    @slots.limit()
    def rows():
        yield free()

    @slots.limit()
    async def stream():
        try:
            yield (yield free())
        except KeyError:
            yield "caught"

    async def use():
        items = stream()
        seen = [await anext(items), await items.asend("echo"), await items.athrow(KeyError()), free()]
        return [*seen, [it async for it in items], free(), await work(), free()]

    assert asyncio.run(use()) == [0, "echo", "caught", 0, [], 1, 0, 1]
    assert (list(rows()), free()) == ([0], 1)


def test_all_that_is_public_has_a_docstring():
    for name in set(weirgate.__all__) - {"Key"}:
        item = getattr(weirgate, name)
        members = [it for name, it in vars(item).items() if name[0] != "_"] if inspect.isclass(item) else []
        assert all(it.__doc__ for it in [item, *members]), name
