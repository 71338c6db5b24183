"""Each limiter as its own guide sets it up: 100 a minute for each key, and a function that checks one."""

import uuid
from collections.abc import Awaitable, Callable
from functools import partial

import limits
import limits.aio.strategies
import pyrate_limiter as pyrate
import redis
import redis.asyncio
import throttled
import throttled.asyncio
import weirgate

Check = Callable[[str], object]
AsyncCheck = Callable[[str], Awaitable[object]]

KEYS = [str(uuid.uuid5(uuid.NAMESPACE_OID, str(number))) for number in range(1000)]
ITEM = limits.parse("100/minute")
RATES = [pyrate.Rate(100, pyrate.Duration.MINUTE)]


def ours(store: str) -> weirgate.Limiter:
    # Were the store to fail, refusals would show it.
    return weirgate.Limiter("bench", "100/1m", store=weirgate.Store(store), on_store_failure="deny")


def with_weirgate(store: str) -> Check:
    return ours(store).check


def with_limits(store: str) -> Check:
    storage = limits.storage.storage_from_string("memory://" if store == "memory" else store)
    limiter = limits.strategies.MovingWindowRateLimiter(storage)
    return partial(limiter.hit, ITEM)


def with_throttled(store: str) -> Check:
    """Its sliding window is an estimate from two counters."""
    backend = throttled.MemoryStore(options={"MAX_SIZE": 10_000}) if store == "memory" else throttled.RedisStore(store)
    limiter = throttled.Throttled(using="sliding_window", quota=throttled.per_min(100), store=backend)
    return lambda key: not limiter.limit(key).limited


def with_pyrate(store: str) -> Check:
    """It counts by bucket, so each key has one. They are made beforehand, and nothing expires them."""
    client = None if store == "memory" else redis.Redis.from_url(store)

    def limiter(key: str) -> pyrate.Limiter:
        bucket = pyrate.InMemoryBucket(RATES) if client is None else pyrate.RedisBucket.init(RATES, client, key)
        return pyrate.Limiter(pyrate.SingleBucketFactory(bucket, schedule_leak=False))

    limiters = {key: limiter(key) for key in [*KEYS, "warm"]}
    return lambda key: limiters[key].try_acquire(key, blocking=False)


async def async_weirgate(url: str) -> AsyncCheck:
    return ours(url).acheck


async def async_limits(client: str, url: str) -> AsyncCheck:
    storage = limits.storage.storage_from_string(f"async+{url}", implementation=client)
    limiter = limits.aio.strategies.MovingWindowRateLimiter(storage)
    return partial(limiter.hit, ITEM)


async def async_throttled(url: str) -> AsyncCheck:
    store = throttled.asyncio.RedisStore(url)
    limiter = throttled.asyncio.Throttled(using="sliding_window", quota=throttled.per_min(100), store=store)

    async def check(key: str) -> bool:
        return not (await limiter.limit(key)).limited

    return check


async def async_pyrate(url: str) -> AsyncCheck:
    client, limiters = redis.asyncio.Redis.from_url(url), {}
    for key in [*KEYS, "warm"]:
        bucket = await pyrate.RedisBucket.init(RATES, client, key)
        limiters[key] = pyrate.Limiter(pyrate.SingleBucketFactory(bucket, schedule_leak=False))
    return lambda key: limiters[key].try_acquire_async(key, blocking=False)
