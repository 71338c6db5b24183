"""The storage for the `limits` package, against that package's own storage in memory."""

import time

import limits
import pytest
import weirgate.limits
from limits.strategies import STRATEGIES


def storage():
    return limits.storage.storage_from_string("weirgate+file://limits.db")


@pytest.mark.parametrize("strategy", STRATEGIES.values())
def test_each_strategy_decides_as_in_memory(strategy):
    item, other = limits.parse("5/2 hours"), limits.parse("1/day")

    def scene(new_storage):
        def limiter():
            return strategy(new_storage())

        results = [limiter().get_window_stats(item, "a").remaining]
        for cost in (1, 2, 9, 2, 1):
            results += [limiter().test(item, "a", cost=cost), limiter().hit(item, "a", cost=cost)]
            results.append(limiter().get_window_stats(item, "a").remaining)
        results += [limiter().hit(item, "b"), limiter().hit(other, "a"), limiter().hit(other, "a")]
        limiter().clear(item, "a")
        results += [limiter().get_window_stats(item, key).remaining for key in "ab"]
        new_storage().reset()
        return [*results, limiter().hit(other, "a"), new_storage().check()]

    memory = limits.storage.MemoryStorage()
    assert scene(storage) == scene(lambda: memory)


@pytest.mark.parametrize("name", STRATEGIES)
def test_the_reset_time_is_when_a_request_passes_again(name):
    limiter, item = STRATEGIES[name](storage()), limits.parse("2/hour")
    began = time.time()
    assert limiter.hit(item, "a")
    first = time.time()
    time.sleep(0.2)
    assert limiter.hit(item, "a")
    second = time.time()
    reset = limiter.get_window_stats(item, "a").reset_time - 3600
    # The strategy that estimates asks only for the end of the whole window.
    assert began - 0.01 <= reset <= (second if name == "sliding-window-counter" else first) + 0.1


def test_keys_of_any_form_work_and_a_reset_leaves_other_limiters_alone():
    own, plain = weirgate.Limiter("api", "1/1h", store="limits.db"), storage()
    assert own.check("a")
    assert [plain.incr("any", 60), plain.incr("any", 60, amount=2), plain.get("any"), plain.get("no")] == [1, 3, 3, 0]
    assert plain.reset() == 1
    assert not own.check("a")
    for uri in ("weirgate+file://", "weirgate+file://a.db?timeout=1"):
        with pytest.raises(weirgate.ConfigError, match="name a file"):
            limits.storage.storage_from_string(uri)
