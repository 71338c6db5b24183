"""One FastAPI route, limited as $LIMITED_BY says. Each limiter counts by address, and sends its headers."""

import os

import slowapi
import slowapi.middleware
import slowapi.util
import weirgate
from fastapi import FastAPI, Request, Response

LIMITED_BY = os.environ["LIMITED_BY"]
LIMIT = "1000000/second"

app = FastAPI()


async def home(request: Request) -> Response:
    return Response("hello")


if LIMITED_BY.startswith("slowapi"):
    limiter = slowapi.Limiter(slowapi.util.get_remote_address, default_limits=[LIMIT], headers_enabled=True)
    app.state.limiter = limiter
    if LIMITED_BY == "slowapi's decorator":
        home = limiter.limit(LIMIT)(home)
    else:
        app.add_middleware(slowapi.middleware.SlowAPIASGIMiddleware)
elif LIMITED_BY.startswith("weirgate"):
    app.add_middleware(weirgate.RateLimitMiddleware, limit="1000000/1s", store=LIMITED_BY.split()[-1])

app.get("/")(home)
