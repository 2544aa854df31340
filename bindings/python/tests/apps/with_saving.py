import os

from fastapi import FastAPI, Request

import ratecell

api = FastAPI()
toml = "capacity = 100\ntiers.free.quota = '3/day'"
policy = ratecell.Policy.from_toml(toml, saved_in=os.environ["STATE"])
app = ratecell.asgi.RateLimitMiddleware(api, policy=policy)


@api.get("/")
def left(request: Request):
    return ratecell.verdict_of(request.scope).decision.remaining
