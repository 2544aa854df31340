"""What the ASGI and the WSGI middleware do alike, with no server."""

import asyncio
import gc
import json
import weakref
from ipaddress import ip_address, ip_network
from typing import NamedTuple

import pytest
from fastapi import FastAPI
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.testclient import TestClient

from ratecell import ManualClock, Policy, asgi, verdict_of, wsgi


class Reply(NamedTuple):
    status: int
    headers: list
    body: bytes

    def field(self, name):
        return ", ".join(value for each, value in self.headers if each == name)


class Asgi:
    Middleware = asgi.RateLimitMiddleware

    @staticmethod
    def app(handle):
        async def app(scope, receive, send):
            await send({"type": "http.response.start", "status": handle(scope), "headers": []})
            await send({"type": "http.response.body", "body": b"ok"})

        return app

    @staticmethod
    def call(app, path="/", method="GET", peer="192.0.2.1", headers=(), root=""):
        lines = [(name.encode(), value.encode("latin-1")) for name, value in headers]
        scope = {"type": "http", "method": method, "path": root + path, "root_path": root}
        sent = []

        async def send(message):
            sent.append(message)

        scope |= {"headers": lines, "client": peer and [peer, 4711]}
        asyncio.run(app(scope, asyncio.Event().wait, send))
        fields = [(name.decode(), value.decode()) for name, value in sent[0]["headers"]]
        return Reply(sent[0]["status"], fields, sent[1]["body"])


class Wsgi:
    Middleware = wsgi.RateLimitMiddleware

    @staticmethod
    def app(handle):
        def app(environ, start_response):
            start_response(f"{handle(environ)} Whatever", [])
            yield b"ok"

        return app

    @staticmethod
    def call(app, path="/", method="GET", peer="192.0.2.1", headers=(), root=""):
        environ = {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in headers}
        environ |= {"REQUEST_METHOD": method, "REMOTE_ADDR": peer or "", "SCRIPT_NAME": root}
        environ |= {"PATH_INFO": path.encode().decode("latin-1"), "wsgi.version": (1, 0)}
        started = []
        chunks = app(environ, lambda *start: started.extend(start))
        try:
            body = b"".join(chunks)
        finally:
            getattr(chunks, "close", list)()
        return Reply(int(started[0][:3]), started[1], body)


class Site:
    def __init__(self, protocol, toml, handle=lambda _: 200, groups=(32, 64), **settings):
        self.protocol = protocol
        self.policy = Policy.from_toml(
            f"capacity = 100\n{toml}", group_addresses=groups, clock=ManualClock()
        )
        self.app = protocol.Middleware(protocol.app(handle), policy=self.policy, **settings)

    def get(self, *arguments, **request):
        return self.protocol.call(self.app, *arguments, **request)

    def statuses(self, count, *arguments, **request):
        return [self.get(*arguments, **request).status for _ in range(count)]

    def left(self, client=ip_address("192.0.2.1"), **request):  # noqa: B008
        return self.policy.peek(client, **request).decision.remaining


@pytest.fixture(params=[Asgi, Wsgi])
def site(request):
    return lambda *arguments, **settings: Site(request.param, *arguments, **settings)


ONE = "tiers.free.quota = '1/min'"
HUNDRED = "tiers.free.quota = '100/h'"
LOGIN = f"{HUNDRED}\n[[rules]]\npath = '/login'\nmethods = ['POST']\nquota = '1/h'"


def forwarded(chain):
    return [("x-forwarded-for", chain)]


def test_responses_get_the_fields_and_a_refusal_is_a_problem(site):
    site = site(ONE)
    admitted, refused, head = site.get(), site.get(), site.get(method="HEAD")
    assert (admitted.status, admitted.body) == (200, b"ok")
    assert dict(admitted.headers) == {
        "ratelimit": '"free";r=0;t=60',
        "ratelimit-policy": '"free";q=1;w=60',
        "x-ratelimit-limit": "1",
        "x-ratelimit-remaining": "0",
        "x-ratelimit-reset": "1767225660",
    }
    assert dict(refused.headers) == dict(admitted.headers) | {
        "retry-after": "60",
        "content-type": "application/problem+json",
        "cache-control": "no-store",
        "content-length": str(len(refused.body)),
    }
    assert (refused.status, json.loads(refused.body)["violated-policies"]) == (429, ["free"])
    assert head == (429, refused.headers, b"")
    assert site.get(peer="192.0.2.2").status == 200


def test_the_fields_can_be_chosen(site):
    reply = site(ONE, fields=["draft-06", "x-ratelimit-no-reset"]).get()
    assert sorted(reply.headers) == [
        ("ratelimit-limit", "1"),
        ("ratelimit-remaining", "0"),
        ("ratelimit-reset", "60"),
        ("x-ratelimit-limit", "1"),
        ("x-ratelimit-remaining", "0"),
    ]
    assert site(ONE, fields="x-ratelimit-seconds").get().field("x-ratelimit-reset") == "60"
    assert site(ONE, fields=[]).get().headers == []


def test_a_proxy_that_nobody_has_named_gets_the_500_that_names_the_fix(site):
    relayed = {"peer": "10.0.0.5", "headers": forwarded("203.0.113.7")}
    reply = site(ONE).get(**relayed)
    assert (reply.status, b"trust_proxies" in reply.body) == (500, True)
    assert site(ONE, no_proxies=True).statuses(2, **relayed) == [200, 429]


@pytest.mark.parametrize("invented", ["198.51.100.1", "\x01", "\x7f\xff", '"'])
def test_behind_a_trusted_proxy_a_client_cannot_choose_its_address(site, invented):
    site = site(ONE, trust_proxies=[ip_network("10.0.0.0/8")])
    chains = ["203.0.113.7", f"{invented}, 203.0.113.7", "203.0.113.8"]
    replies = [site.get(peer="10.0.0.5", headers=forwarded(chain)) for chain in chains]
    assert [reply.status for reply in replies] == [200, 429, 200]
    assert site.statuses(2, peer="203.0.113.9", headers=forwarded(invented)) == [200, 429]


def test_a_proxy_on_a_unix_socket_needs_an_address(site):
    request = {"peer": None, "headers": [("x-who", "203.0.113.7")]}
    reply = site(ONE).get(**request)
    assert (reply.status, b"peer_address" in reply.body) == (500, True)
    named = site(ONE, peer_address=lambda _: "::1", trust_proxies="::1", proxy_header="X-Who")
    assert named.get(**request).status == 200
    assert named.left(ip_address("203.0.113.7")) == 0


def test_addresses_are_grouped(site):
    site, peers = site(ONE, groups=(24, 64)), ["192.0.2.1", "192.0.2.2", "fe80::1%lo"]
    assert [site.get(peer=peer).status for peer in peers] == [200, 429, 200]
    site.policy.reset(ip_address("192.0.2.9"))
    assert site.get().status == 200


def test_a_key_in_a_header_is_the_policys_client(site):
    site = site(f"deny = ['198.51.100.0/24']\n{ONE}", key_by_header="Authorization")
    keys = [[("authorization", key)] for key in ("Bearer k\xe9y", "bearer  k\xe9y", "Bearer b")]
    assert [site.get(headers=key).status for key in (*keys, [], [])] == [200, 429, 200, 200, 429]
    assert site.left(b"k\xe9y") == 0
    assert site.get(peer="198.51.100.1", headers=[("authorization", "c")]).status == 403


def test_two_different_keys_are_refused():
    site = Site(Asgi, ONE, key_by_header="x-api-key")
    assert site.get(headers=[("x-api-key", "a"), ("x-api-key", "b")]).status == 400


def test_functions_give_the_key_the_tier_the_cost_and_the_billing_day(site):
    site = site(
        f"default_tier = 'free'\n{ONE}\ntiers.pro.quota = '100/month'",
        key_by=lambda _: 42,
        tier_by=lambda _: "pro",
        cost_by=lambda _: 60,
        billing_day_by=lambda _: 3,
    )
    assert site.get().field("ratelimit") == f'"pro";r=40;t={2 * 86_400}'
    assert (site.get().status, site.left("42", tier="pro", billing_day=3)) == (429, 40)


def test_a_function_that_gives_none_leaves_the_default(site):
    nothing = dict.fromkeys(["key_by", "tier_by", "cost_by", "exempt_if"], lambda _: None)
    site = site(HUNDRED, **nothing)
    assert (site.get().status, site.left()) == (200, 99)


def test_an_exempt_request_needs_no_key_and_has_a_verdict(site):
    def handle(call):
        return {"exempt": 204}[verdict_of(call).outcome]

    exempt = site(ONE, handle, exempt_if=lambda _: True, key_by=lambda call: call["user"])
    assert [exempt.get(), exempt.get()] == [(204, [], b"ok")] * 2
    preflight = [("origin", "https://a.example"), ("access-control-request-method", "PUT")]
    site = site(ONE, exempt_preflights=True)
    assert site.statuses(2, method="OPTIONS", headers=preflight) == [200, 200]
    assert site.statuses(2, method="OPTIONS") == [200, 429]


@pytest.mark.parametrize(
    ("setting", "error"),
    [
        ({"key_by": lambda call: call["user"]}, KeyError),
        ({"key_by": lambda _: 1.5}, TypeError),
        ({"key_by": lambda _: ip_network("::/64")}, TypeError),
        ({"tier_by": lambda _: 1}, TypeError),
        ({"cost_by": lambda _: -1}, ValueError),
        ({"exempt_if": lambda _: "no"}, TypeError),
        ({"peer_address": lambda _: "here"}, ValueError),
    ],
)
def test_a_function_that_fails_lets_nothing_through_and_charges_nothing(site, setting, error):
    site = site(HUNDRED, lambda _: pytest.fail("the application was called"), **setting)
    with pytest.raises(error, match="user" if error is KeyError else f"result of {min(setting)}"):
        site.get()
    assert site.left() == 100


@pytest.mark.parametrize(
    "spelling",
    [
        {"path": "/login", "method": "post"},
        {"path": "/a/../Login/", "method": "POST"},
        {"path": "login", "method": "POST"},
        {"path": "/login", "method": "POST", "root": "/api"},
    ],
)
def test_a_rule_meets_its_path_however_that_is_spelled(site, spelling):
    site = site(LOGIN)
    assert [site.get("/login", "POST").status, site.get(**spelling).status] == [200, 429]


@pytest.mark.filterwarnings("ignore:The `root_path` parameter")
def test_rules_hold_under_a_root_path_that_fastapi_sets_itself():
    site, api = Site(Asgi, LOGIN), FastAPI(root_path="/api")
    api.post("/login")(lambda: None)
    app = asgi.RateLimitMiddleware(GZipMiddleware(api), site.policy)
    with TestClient(app) as client:
        assert [client.post(path).status_code for path in ("/api/login", "/login")] == [200, 429]


def test_another_frameworks_root_path_is_left_alone():
    site = Site(Asgi, ONE, lambda scope: 404 if scope["root_path"] else 200)
    site.app.app.root_path = "/srv/app"
    assert site.get().status == 200


def test_a_decoded_path_is_not_decoded_or_cut_again(site):
    site = site(f"{ONE}\n[[rules]]\npath = '/health'\nexempt = true")
    assert site.statuses(2, "/health") == [200, 200]
    paths = ["/Zoë <世界>", "/health?x", "/health#x", "/%68ealth", ""]
    assert [site.get(path).status for path in paths] == [200, 429, 429, 429, 429]


def test_a_request_that_no_rust_server_would_read_is_refused(site):
    site = site(HUNDRED)
    assert site.get("/" + "é" * 20_000).status == 414
    assert site.get(method="G T").status == 400
    assert site.left() == 100


def test_a_grpc_call_is_refused_in_its_own_way(site):
    call = {"method": "POST", "headers": [("content-type", "application/grpc-web")]}
    site = site(ONE)
    assert [site.get(**call).field("grpc-status") for _ in range(2)] == ["", "8"]


def test_only_some_outcomes_count(site):
    answers = iter([200, 200, 200, 401, 403])
    site = site("tiers.free.quota = '2/h'", lambda _: next(answers), count_only=[401, 403])
    assert site.statuses(6) == [200, 200, 200, 401, 403, 429]


def test_an_exception_is_a_500_and_gives_the_permit_back(site):
    toml = f"{HUNDRED}\ntiers.free.limits.streams.quota = '1 in flight'"
    for settings, left in ({"refund_on": range(500, 600)}, 100), ({}, 97):
        failing = site(toml, lambda _: 1 / 0, **settings)
        for _ in range(3):
            with pytest.raises(ZeroDivisionError):
                failing.get()
        assert failing.left() == left


def test_a_handler_settles_its_cost_and_a_kept_verdict_holds_no_permit(site):
    kept = []

    def handle(call):
        kept.append(verdict_of(call))
        [kept[-1].settle, kept[-1].report][len(kept) - 1](7)
        return 200

    toml = f"{HUNDRED}\ntiers.free.limits.streams.quota = '1 in flight'"
    site = site(toml, handle, cost_by=lambda _: 50)
    assert (site.statuses(2), site.left()) == ([200, 200], 86)
    with pytest.raises(LookupError, match="has not passed"):
        verdict_of({})


def test_a_sliding_window_log_takes_a_higher_cost(site):
    toml = f"{HUNDRED}\ntiers.free.algorithm = 'sliding-window-log'"
    site = site(toml, lambda call: verdict_of(call).settle(30) or 200)
    assert (site.get().status, site.left()) == (200, 70)


def test_stacked_middleware_merge_their_fields_and_share_a_settlement(site):
    toml = "default_tier = 'user'\ntiers.user.quota = '200/h'\ntiers.company.quota = '60/h'"
    inner = {"key_by": lambda _: "acme", "tier_by": lambda _: "company", "cost_by": lambda _: 50}
    site = site(toml, lambda call: verdict_of(call).settle(20) or 200, **inner)
    site.app = site.protocol.Middleware(site.app, site.policy, cost_by=lambda _: 50, refund_on=429)
    reply = site.get()
    assert reply.field("ratelimit") == '"company";r=10;t=60, "user";r=150;t=18'
    assert (reply.field("x-ratelimit-limit"), reply.field("x-ratelimit-remaining")) == ("60", "10")
    refused = site.get()
    assert (refused.status, refused.field("x-ratelimit-limit")) == (429, "60")
    assert (site.left(), site.left("acme", tier="company")) == (180, 40)


def test_a_leaky_bucket_holds_no_request_for_too_long(site):
    toml = "[tiers.free]\nquota = '1/50ms burst 9'\nalgorithm = 'leaky-bucket'"
    assert site(toml, max_hold=0.06).statuses(3) == [200, 200, 429]
    assert site(toml, max_held=0).statuses(2) == [200, 503]
    assert site(toml.replace("50ms", "61s")).statuses(2) == [200, 429]


def test_a_middleware_in_a_cycle_is_collected(site):
    class Handler:
        def __call__(self, _):
            return 200

    handler = Handler()
    handler.site, alive = site(ONE, handler, cost_by=handler), weakref.ref(handler)
    del handler
    gc.collect()
    assert alive() is None


async def look_up(_):
    return "pro"


@pytest.mark.parametrize(
    ("setting", "error", "words"),
    [
        ({"trust_proxies": ["proxy"]}, ValueError, "trusted proxy"),
        ({"trust_proxies": "0.0.0.0/0"}, ValueError, "every client"),
        ({"proxy_header": "forwarded"}, ValueError, "needs trust_proxies"),
        ({"key_by_header": "a b"}, ValueError, "header's name"),
        ({"key_by_header": "a", "key_by": id}, ValueError, "not both"),
        ({"tier_by": look_up}, TypeError, "tier_by cannot be async"),
        ({"cost_by": 5}, TypeError, "cost_by must be a function"),
        ({"refund_on": "5xx"}, TypeError, r"refund_on takes .* range\(500, 600\)"),
        ({"count_only": [42]}, ValueError, "42"),
        ({"max_hold": -1}, ValueError, "seconds"),
        ({"fields": ["all"]}, ValueError, "draft-10"),
        ({"key": id}, TypeError, "key"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_at_set_up(site, setting, error, words):
    with pytest.raises(error, match=words):
        site(ONE, **setting)
