"""The limiter's features, on each store."""

import asyncio
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from decimal import Decimal

import pytest
import weirgate
from helpers import eventually
from weirgate import Error, Refused


def passes(limiter, key, checks):
    return sum(bool(limiter.check(key)) for _ in range(checks))


def test_quotas_costs_and_plans(limiter):
    api = limiter(["5/1h", "100/1d"])
    first = api.check("a", cost=2)
    assert (first.allowed, first.name, first.limit, first.remaining, first.retry_after) == (True, "api", 5, 3, None)
    assert [(it.quota, it.used) for it in first.quotas] == [("5/1h", 2), ("100/1d", 2)]

    refused = api.check("a", cost=4)
    assert (bool(refused), refused.reason, refused.status, refused.degraded) == (False, "limit_reached", 429, False)
    assert 3500 < refused.retry_after <= 3600
    assert int(refused.headers["retry-after"]) > 3500
    assert api.check("a", cost=6).reason == "cost_too_high"
    assert api.check("a", plan="50/1h").remaining == 47

    assert not api.charge("a", cost=10).spend()
    assert api.charge("a", cost=9).refund().remaining == 1
    api.reset("a")
    assert api.peek("a").remaining == 5


def test_threads_and_tasks_get_exactly_the_limit(limiter):
    api = limiter("100/1h")

    async def race():
        return sum(map(bool, await asyncio.gather(*(api.acheck("a") for _ in range(40)))))

    with ThreadPoolExecutor(8) as pool:
        loops = [pool.submit(asyncio.run, race()) for _ in range(4)]
        threads = [pool.submit(passes, api, "a", 40) for _ in range(4)]
        assert sum(it.result() for it in loops + threads) == 100


def test_a_list_is_all_or_nothing_also_across_stores(limiter):
    users, teams = limiter("5/1h", "users"), limiter("3/1h", "teams")
    elsewhere = weirgate.Limiter("site", "10/1h", store=weirgate.Store("memory"))
    charge = users.charge("a") & elsewhere.charge(()) & teams.charge("t", cost=2)
    assert charge.check()
    assert charge.check().name == "teams"
    assert [it.used for it in charge.peek().quotas] == [1, 1, 2]


def test_a_permit_is_settled_refunded_or_kept(limiter):
    tokens = limiter(["1000/1h", "1 at once"])
    with tokens.acquire("a", cost=500) as permit:
        assert permit.decision.remaining == 500
        with pytest.raises(Refused), tokens.acquire("a"):
            pass
        assert permit.settle(100)
        with pytest.raises(Error, match="settle"):
            permit.refund()
    with pytest.raises(Error, match="released"):
        permit.settle(1)

    with tokens.acquire("a", cost=500, wait=10) as permit:
        permit.refund()
    with pytest.raises(ZeroDivisionError), tokens.acquire("a", cost=500, wait=10) as permit:
        permit.add_used(20)
        permit.add_used(10 // 0)
    weirgate.flush()
    assert [it.used for it in tokens.peek("a").quotas] == [120, 0]
    with pytest.raises(Error, match="acquire"):
        tokens.check("a")


def test_a_wait_ends_with_room_or_is_refused_at_once(limiter):
    paced, slow = limiter("1/200ms", "paced"), limiter("1/1h", "slow")
    assert all(paced.check("a", wait=timedelta(seconds=30)) for _ in range(2))
    assert asyncio.run(paced.acheck("a", wait="30s"))

    assert slow.check("a")
    with pytest.raises(Refused, match="'slow': limit reached; retry after 3") as raised, slow.acquire("a", wait=1800):
        pass
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (str(copy), copy.retry_after) == (str(raised.value), raised.value.decision.retry_after)


def test_bans_pauses_and_overrides(limiter):
    api = limiter("1/1h", ban=["2h", 86400])
    assert passes(api, "a", 2) == 1
    assert api.check("a").reason == "banned"
    api.ban("b")
    assert sorted((it.offences, it.ttl and round(it.ttl, -2)) for it in api.bans()) == [(0, None), (1, 7200)]
    assert api.remove_ban("a")
    assert api.check("a")

    api.pause("c", 600)
    assert 500 < api.check("c").retry_after <= 600

    api.set_override("d", ["3/1h", "9/1d"], ttl="1h")
    assert api.check("d", plan="2/1h").limit == 3
    assert [it.limit for it in api.overrides()] == [["3/1h", "9/1d"]]
    assert (api.remove_override("d"), api.remove_override("d")) == (True, False)


def test_usage_and_credits(limiter):
    api = limiter(["$1/month", "1000/month"])
    with api.charge("a", cost=100, price=Decimal("0.5"), model="large", label="Acme").acquire() as permit:
        permit.settle(70, price=0.25)
    assert not api.charge("a", price="$0.80").check()
    assert [api.credit("a", "$5", id="one"), api.credit("a", "$5", id="one")] == [True, False]
    assert api.charge("a", price="$0.80", model="large", label="Acme").check()
    assert api.charge("b", price=1e-9).check()

    [usage] = api.usage("a")
    assert (usage.client, usage.model, usage.requests, usage.units) == ("Acme", "large", 2, 71)
    assert usage.dollars == Decimal("1.05")
    assert len(api.usage(first=usage.day)) == 2
    assert api.usage(last=date(2020, 1, 1)) == api.usage(last="2020-01-01") == []
    with pytest.raises(Error, match="price"):
        api.check("a")
    with pytest.raises(Error, match="record_usage"):
        limiter("5/1m", "other").usage()


def test_each_method_has_an_async_twin_that_does_the_same(limiter):
    async def scene(api, prefix):
        async def call(target, method, *args, **kwargs):
            result = getattr(target, prefix + method)(*args, **kwargs)
            assert inspect.isawaitable(result) == bool(prefix)
            result = await result if prefix else result
            return (result.allowed, result.remaining) if isinstance(result, weirgate.Decision) else result

        charge = api.charge("a", cost=3)
        results = [await call(charge, method) for method in ("check", "spend", "refund", "peek", "reset", "peek")]
        for method, arguments in [("settle", [5]), ("refund", [])]:
            async with api.acquire("a") as permit:
                results.append(await call(permit, method, *arguments))
        results.append(await call(api, "credit", "a", 7, id="x"))
        for method, *arguments in [("check", "a"), ("ban", "a"), ("bans",), ("peek", "a"), ("remove_ban", "a")]:
            results.append(await call(api, method, *arguments))
        for method, *arguments in [("set_override", "a", "1/month"), ("overrides",), ("remove_override", "a")]:
            results.append(await call(api, method, *arguments))
        for method, *arguments in [("reset", "a"), ("peek", "a"), ("pause", "a", 60), ("peek", "a"), ("usage",)]:
            results.append(await call(api, method, *arguments))
        return results

    plain, twins = (asyncio.run(scene(limiter("10/month", f"{prefix}name"), prefix)) for prefix in ("", "a"))
    assert plain == twins
    assert plain[:6] == [(True, 7), (True, 4), (True, 7), (True, 7), None, (True, 10)]


def test_settings_reach_the_library(limiter):
    assert passes(limiter("1/1h", "shadow", shadow=True), "a", 3) == 3
    assert "fixed-window" in limiter("5/1h", "fixed", algorithm="fixed-window").check("a").quotas[0].quota

    pool = limiter(None, "pool", capacity="1 at once")
    with pool.acquire("a"), pytest.raises(Refused) as raised, pool.acquire("b", wait=0.05):
        pass
    assert raised.value.reason in ("no_capacity", "over_share")

    slots = limiter("1 at once", "slots", lease=0.2)
    with slots.acquire("a"):
        assert slots.peek("a").remaining == 0
    eventually(lambda: slots.peek("a").remaining == 1)
