"""An LLM API that limits each user and each company. Run `uvicorn llm_api:app --workers 4`."""

import asyncio
import os
from collections.abc import AsyncIterator
from pathlib import Path

from fastapi import FastAPI, HTTPException, Request
from fastapi.requests import HTTPConnection
from fastapi.responses import StreamingResponse

import ratecell
from ratecell.asgi import RateLimitMiddleware, Scope

MOST_TOKENS = 4_000
ACCOUNTS = {
    "Bearer demo-ann": {"user": "ann", "company": "acme", "plan": "pro"},
    "Bearer demo-bob": {"user": "bob", "company": "acme", "plan": "free"},
}
HERE, STATE = Path(__file__).parent, os.environ.get("LLM_API_STATE", "/dev/shm/llm-api")
users = ratecell.Policy.from_file(HERE / "llm_users.toml", state=f"{STATE}/users")
companies = ratecell.Policy.from_file(HERE / "llm_companies.toml", state=f"{STATE}/companies")
users.watch()
companies.watch()
api = FastAPI()


def account(scope: Scope) -> dict[str, str]:
    return ACCOUNTS.get(HTTPConnection(scope).headers.get("authorization", ""), {})


@api.post("/chat")
async def chat(request: Request, prompt: str) -> StreamingResponse:
    if not account(request.scope):
        raise HTTPException(401)

    async def tokens() -> AsyncIterator[str]:
        for used, word in enumerate(["Echo:", *prompt.split()][:MOST_TOKENS], start=1):
            ratecell.verdict_of(request.scope).report(used)  # paid even if the client leaves
            await asyncio.sleep(0.02)  # the model at work
            yield f"{word} "

    return StreamingResponse(tokens(), media_type="text/plain")


by_company = RateLimitMiddleware(
    api,
    policy=companies,
    exempt_if=lambda scope: not account(scope),
    key_by=lambda scope: account(scope)["company"],
    cost_by=lambda _: MOST_TOKENS,
)
app = RateLimitMiddleware(
    by_company,
    policy=users,
    key_by=lambda scope: account(scope).get("user"),  # a stranger is known by address
    tier_by=lambda scope: account(scope).get("plan"),
    cost_by=lambda scope: MOST_TOKENS if account(scope) else 1,
)
