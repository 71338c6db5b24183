"""A permit for each call of a function."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from contextlib import aclosing
from typing import Any, TypeVar, cast

from ._charge import Acquiring
from ._errors import ConfigError

F = TypeVar("F", bound=Callable[..., Any])


def _reader(given: object, function: Callable[..., Any]) -> Callable[[Mapping[str, Any]], Any]:
    """Makes a value, or a function of some of the decorated function's arguments, a function of all of them."""
    if not callable(given):
        return lambda _: given
    known = inspect.signature(function).parameters
    wanted = inspect.signature(given).parameters.values()
    if any(it.kind is it.VAR_KEYWORD for it in wanted):
        return lambda arguments: given(**arguments)
    for it in wanted:
        if it.name not in known and it.default is it.empty:
            raise ConfigError(f"{it.name!r} is not an argument of the decorated function, which has {list(known)}")
    names = [it.name for it in wanted if it.name in known]
    return lambda arguments: given(**{name: arguments[name] for name in names})


def decorate(function: F, limiter: Callable[..., Acquiring], key: object, cost: object, plan: object) -> F:
    """A generator keeps its permit until it ends."""
    signature = inspect.signature(function)
    if isinstance(key, str) and key in signature.parameters:
        raise ConfigError(
            f"key={key!r} is one key for all calls; to count by the argument, write key=lambda {key}: {key}"
        )
    key_of, cost_of, plan_of = (_reader(given, function) for given in (key, cost, plan))

    def acquire(*args: Any, **kwargs: Any) -> Acquiring:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return limiter(key_of(bound.arguments), cost=cost_of(bound.arguments), plan=plan_of(bound.arguments))

    def plain(*args: Any, **kwargs: Any) -> Any:
        with acquire(*args, **kwargs):
            return function(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        async with acquire(*args, **kwargs):
            return await function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with acquire(*args, **kwargs):
            return (yield from function(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        async with acquire(*args, **kwargs), aclosing(function(*args, **kwargs)) as items:
            # What `yield from` would do. A dependency in FastAPI gets its route's exception this way.
            step = items.asend(None)
            while True:
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = items.asend((yield item))
                except Exception as error:  # noqa: BLE001
                    step = items.athrow(error)

    wrapper: Callable[..., Any] = plain
    if inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.isasyncgenfunction(function):
        wrapper = async_generator
    return cast(F, functools.wraps(function)(wrapper))
