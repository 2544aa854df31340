import os

from fastapi import FastAPI, Request

import ratecell

api = FastAPI()
toml = "capacity = 100\ntiers.free.quota = '3/day'\nrules = [{ path = '/limiter', exempt = true }]"
policy = ratecell.Policy.from_toml(toml, saved_in=os.environ["STATE"])
limiter = ratecell.Limiter("3/day", 100, saved_in=os.environ["STATE"] + "/limiter")
app = ratecell.asgi.RateLimitMiddleware(api, policy=policy)


@api.get("/")
def left(request: Request):
    return ratecell.verdict_of(request.scope).decision.remaining


@api.get("/limiter")
def left_in_limiter():
    return limiter.check("ann").remaining
