"""The middleware beside the crate's example gateway, which `.ci/bindings` builds."""

import os
import re
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from ipaddress import ip_address
from pathlib import Path

import pytest
from test_middleware import Asgi, Reply, Wsgi

from ratecell import Policy

pytestmark = pytest.mark.skipif("RATECELL_BUILT" not in os.environ, reason="run .ci/bindings")

POLICY = """
capacity = 100
default_tier = "free"
allow = ["198.51.100.0/24"]
deny = ["192.0.2.0/24"]
ban = { denials = 6, within = "1h", duration = "2h" }
tiers.free.limits = { day.quota = "8/day", streams.quota = "4 in flight" }
tiers.pro.quota = "100/day"
clients."203.0.113.9" = "pro"
rules = [
    { path = "/health", exempt = true },
    { path = "/admin/**", block = true },
    { path = "/export", cost = 9 },
    { name = "login", path = "/login", methods = ["POST"], quota = "1/day" },
]
"""
CHAINS = ["203.0.113.7", "203.0.113.9", "192.0.2.1", "198.51.100.1", "2001:db8::1", "x, 10.0.0.5"]
CALLS = ["GET /", "POST /login", "POST /Login/", "GET /health", "GET /admin/x", "HEAD /export"]


@contextmanager
def gateway(file, *options):
    program = Path(os.environ["RATECELL_BUILT"], "examples/gateway")
    options = ["--listen", "127.0.0.1:0", "--trust-proxy", "127.0.0.1", "--policy", file, *options]
    with subprocess.Popen([program, *options], stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stdout.readline().rpartition(":")[2])
            with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:

                def call(method, path, chain):
                    connection.request(method, path, headers={"x-forwarded-for": chain})
                    response = connection.getresponse()
                    return Reply(response.status, response.getheaders(), response.read())

                yield call
        finally:
            server.kill()


def middleware(protocol, policy):
    app = protocol.Middleware(protocol.app(lambda _: 200), policy, trust_proxies="127.0.0.1")
    return lambda method, path, chain: protocol.call(
        app, path, method, "127.0.0.1", [("x-forwarded-for", chain)]
    )


def limiters_part(reply):
    """Without the figures that depend on the moment."""
    is_refusal = reply.status != 200
    lines = [f"{name}: {value}" for name, value in reply.headers if is_refusal or "rate" in name]
    lines = [re.sub(r"(;t=|after: |reset: )\d+", r"\1", it) for it in lines if it[:5] != "date:"]
    return reply.status, sorted(lines), is_refusal and reply.body


@pytest.fixture
def file(tmp_path):
    (tmp_path / "policy.toml").write_text(POLICY)
    return tmp_path / "policy.toml"


@pytest.mark.parametrize("protocol", [Asgi, Wsgi])
def test_the_middleware_answers_as_the_tower_layer_does(protocol, file):
    python, statuses = middleware(protocol, Policy.from_file(file)), set()
    with gateway(file) as rust:
        for request in [(*call.split(), chain) for call in CALLS * 8 for chain in CHAINS]:
            reply = python(*request)
            assert limiters_part(reply) == limiters_part(rust(*request)), request
            statuses.add(reply.status)
    assert statuses == {200, 403, 429, 500}


def test_python_and_rust_share_a_state_directory(file, tmp_path):
    policy = Policy.from_file(file, state=tmp_path / "state")
    with gateway(file, "--state", tmp_path / "state") as rust:
        turns = [rust, middleware(Asgi, policy), middleware(Wsgi, policy)] * 3
        assert [call("GET", "/", "2001:db8::1").status for call in turns] == [200] * 8 + [429]
        policy.reset(ip_address("2001:db8::2"))
        assert rust("GET", "/", "2001:db8::1").status == 200
        policy.ban(ip_address("2001:db8::1"), 600)
        assert b"banned" in rust("GET", "/", "2001:db8::1").body
