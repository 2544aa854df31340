import gc
import json
import multiprocessing
import os
import queue
import subprocess
import sys
from ipaddress import ip_address, ip_network

import pytest

from ratecell import ManualClock, Policy

TOKENS = """
default_tier = "free"
[tiers.free]
quota = "10/min"
[tiers.pro.limits]
tokens = { quota = "10000/month", refund_on = "5xx" }
streams = { quota = "2 in flight" }
[[rules]]
name = "chat"
methods = ["POST"]
path = "/chat"
quota = "3/min"
"""


def policy_of(text, **options):
    return Policy.from_toml(f"capacity = 100\n{text}", **{"clock": ManualClock(), **options})


def hourly(count):
    return f"capacity = 100\ntiers.free.quota = '{count}/h'"


def tokens_left(policy):
    return policy.peek("ann", tier="pro").limits["pro.tokens"].remaining


def passes(policy, client, tries, **request):
    return sum(bool(policy.charge(client, **request)) for _ in range(tries))


def test_a_block_settles_tokens_and_gives_its_permit_back():
    policy = policy_of(TOKENS)
    with policy.charge("ann", tier="pro", method="POST", path="/chat", cost=4_000) as verdict:
        assert (verdict.allowed, verdict.tier, verdict.rule) == (True, "pro", "chat")
        assert policy.peek("ann", tier="pro").limits["pro.streams"].remaining == 1
        assert tokens_left(policy) == 6_000
        verdict.settle(1_250)
    assert policy.peek("ann", tier="pro").limits["pro.streams"].remaining == 2
    assert tokens_left(policy) == 8_750
    left = {name: decision.remaining for name, decision in verdict.limits.items()}
    assert left == {"pro.tokens": 6_000, "pro.streams": 1, "chat": 2}


def test_a_verdict_has_the_layers_answer():
    policy = policy_of(TOKENS)
    admitted, refused = policy.charge("ann", cost=10), policy.charge("ann")
    assert (admitted.outcome, admitted.status, admitted.body) == ("allowed", 200, b"")
    assert admitted.headers == {
        "ratelimit": '"free";r=0;t=6',
        "ratelimit-policy": '"free";q=10;w=60',
        "x-ratelimit-limit": "10",
        "x-ratelimit-remaining": "0",
        "x-ratelimit-reset": "1767225660",
    }
    assert (bool(refused), refused.status, refused.retry_after) == (False, 429, 6)
    assert (refused.headers["retry-after"], refused.decision.outcome) == ("6", "limited")
    assert json.loads(refused.body)["violated-policies"] == ["free"]
    assert repr(refused) == "<Verdict limited in tier free, retry in 6.000 s>"


def test_the_reset_field_does_not_move_while_the_work_is_done():
    clock = ManualClock()
    verdict = policy_of(TOKENS, clock=clock).charge("ann", cost=10)
    clock.advance(30)
    assert verdict.headers["x-ratelimit-reset"] == "1767225660"


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_permit_lasts_until_its_verdict_is_closed_or_dropped(is_shared, tmp_path):
    clock = ManualClock()
    policy = policy_of(TOKENS, clock=clock, state=tmp_path if is_shared else None)
    first, second = (policy.charge("ann", tier="pro") for _ in range(2))
    for _ in range(60):
        clock.advance(10)
    assert (first.renew(), passes(policy, "ann", 5, tier="pro")) == (True, 0)
    first.close()
    first.close()
    third = policy.charge("ann", tier="pro")
    assert (bool(third), passes(policy, "ann", 5, tier="pro")) == (True, 0)
    del second
    assert passes(policy, "ann", 5, tier="pro") == 5


def test_an_exception_gives_the_permit_back_and_settles_the_last_report():
    policy = policy_of(TOKENS)
    with pytest.raises(ZeroDivisionError), policy.charge("ann", tier="pro", cost=4_000) as verdict:
        verdict.report(10)
        verdict.report(20)
        raise ZeroDivisionError
    assert tokens_left(policy) == 9_980
    assert policy.peek("ann", tier="pro").limits["pro.streams"].remaining == 2


def test_a_charge_is_corrected_once_and_also_after_the_block():
    policy = policy_of(TOKENS)
    with policy.charge("ann", tier="pro", cost=4_000) as verdict:
        verdict.answered(200)
    verdict.settle(5_000)
    verdict.refund()
    assert tokens_left(policy) == 5_000
    policy.charge("ann", tier="pro", cost=1_000).answered(503)
    policy.charge("ann", tier="pro", cost=1_000).refund()
    assert tokens_left(policy) == 5_000


def test_a_month_starts_on_the_clients_billing_day():
    policy = policy_of(TOKENS)
    verdict = policy.charge("ann", tier="pro", billing_day=11)
    assert verdict.limits["pro.tokens"].reset_after == 10 * 86_400


def test_a_shadow_limit_and_a_leaky_bucket_show_in_the_verdict():
    policy = policy_of("""
        [tiers.free]
        quota = "2/min"
        algorithm = "leaky-bucket"
        limits.trial = { quota = "1/h", mode = "shadow" }
    """)
    verdicts = [policy.charge("ann") for _ in range(2)]
    assert [(it.allowed, it.delay, it.shadow_denied) for it in verdicts] == [
        (True, 0, False),
        (True, 30, True),
    ]


def test_text_is_a_name_and_cannot_pose_as_an_address():
    policy = policy_of("allow = ['10.0.0.0/8']\ntiers.free.quota = '1/h'")
    assert passes(policy, "10.0.0.1", 3) == 1
    assert passes(policy, ip_address("10.0.0.1"), 3) == 3
    assert [passes(policy, client, 1) for client in (42, "42", b"42")] == [1, 0, 0]
    assert [passes(policy, ip_address(it), 1) for it in ("2001:db8::1", "2001:db8::2")] == [1, 0]


def test_addresses_are_grouped_alike_in_every_call():
    policy = policy_of("tiers.free.quota = '1/h'", group_addresses=(24, 128))
    addresses = map(ip_address, ["192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8::2"])
    assert [passes(policy, address, 1) for address in addresses] == [1, 0, 1, 1]
    policy.ban(ip_address("192.0.2.3"), 600)
    assert policy.peek(ip_address("192.0.2.4")).outcome == "banned"


def test_a_deny_list_needs_the_address_of_a_named_client():
    policy = policy_of("deny = ['192.0.2.0/24']\ntiers.free.quota = '9/h'")
    requests = [{}, {"address": "192.0.2.1"}, {"address": "fe80::1%lo"}, {"without_address": True}]
    verdicts = [policy.charge("ann", **request) for request in requests]
    assert [(it.outcome, it.status) for it in verdicts] == [
        ("no-address", 500),
        ("blocked", 403),
        ("allowed", 200),
        ("allowed", 200),
    ]


def test_an_operators_calls_reach_every_process_of_a_directory(tmp_path):
    worker, operator = (policy_of(TOKENS, state=tmp_path) for _ in range(2))
    assert passes(worker, "ann", 4) == 4
    operator.ban("ann", 600)
    assert (worker.charge("ann").outcome, worker.peek("ann").retry_after) == ("banned", 600)
    operator.unban("ann")
    assert worker.peek("ann").decision.remaining == 6
    operator.carry_usage("ann", "free", "free")
    assert passes(worker, "ann", 20) == 6
    operator.reset("ann")
    assert passes(worker, "ann", 20) == 10
    operator.clear("free")
    assert passes(worker, "ann", 20) == 10


def test_usage_is_carried_to_another_tier():
    policy = policy_of("default_tier = 'a'\ntiers.a.quota = '9/h'\ntiers.b.quota = '5/h'")
    assert passes(policy, "ann", 3) == 3
    policy.carry_usage("ann", "a", "b")
    assert passes(policy, "ann", 9, tier="b") == 2


def test_the_denial_that_begins_a_ban_says_so():
    policy = policy_of("ban = { denials = 2, within = '1h', duration = '2h' }\ntiers.a.quota='1/h'")
    assert [policy.charge("ann").began_ban for _ in range(4)] == [False, False, True, False]


@pytest.mark.parametrize("text", ["198.51.100.1", "2001:db8::/64"])
def test_an_operators_call_does_not_guess_whether_text_is_an_address(text):
    policy = policy_of(TOKENS)
    for call in policy.peek, policy.reset, policy.unban, lambda client: policy.ban(client, 60):
        with pytest.raises(ValueError, match="an address or a name"):
            call(text)
    policy.ban(text.encode(), 60)
    assert policy.charge(text).outcome == "banned"


def test_a_reload_keeps_debts_and_a_bad_one_keeps_the_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "policy.toml").write_text(hourly(2))
    policy = Policy.from_file("policy.toml", clock=ManualClock())
    monkeypatch.chdir("/")
    assert (policy.path, passes(policy, "ann", 9)) == (file, 2)
    file.write_text(hourly(5))
    policy.reload()
    assert passes(policy, "ann", 9) == 3
    file.write_text(hourly("many"))
    with pytest.raises(ValueError, match=r"policy\.toml: line 2"):
        policy.reload()
    assert passes(policy, "bob", 9) == 5
    policy.reload_toml(hourly(6))
    assert passes(policy, "ann", 9) == 1


def replace(file, text):
    file.with_suffix(".new").write_text(text)
    file.with_suffix(".new").rename(file)


def test_a_watcher_reports_each_change_and_outlives_errors(tmp_path, caplog):
    (file := tmp_path / "policy.toml").write_text(hourly(2))
    policy, reports = Policy.from_file(file, clock=ManualClock()), queue.Queue()

    def report(error):
        reports.put(error)
        raise RuntimeError("a bug in the report")

    with policy.watch(interval=0.01, report=report):
        replace(file, hourly("many"))
        assert "line 2" in str(reports.get(timeout=30))
        file.unlink()
        assert isinstance(reports.get(timeout=30), FileNotFoundError)
        replace(file, hourly(5))
        assert reports.get(timeout=30) is None
    assert passes(policy, "ann", 9) == 5
    assert "a bug in the report" in caplog.text


def test_a_watcher_that_nobody_keeps_goes_on_in_the_child_of_a_fork(tmp_path):
    (file := tmp_path / "policy.toml").write_text(hourly(2))
    program = f"""if True:
        import gc, os, queue, ratecell
        policy, reports = ratecell.Policy.from_file({str(file)!r}), queue.SimpleQueue()
        policy.watch(interval=0.01, report=reports.put)
        gc.collect()
        if os.fork() == 0:
            with open("new", "w") as new:
                new.write({hourly(5)!r})
            os.rename("new", policy.path)
        else:
            os.wait()
        print(reports.get(timeout=30), policy.peek("ann").decision.limit, flush=True)
    """
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert output == "None 5\nNone 5\n"


def spend(directory, results):
    results.put(passes(Policy.from_toml(hourly(300), state=directory, clock=ManualClock()), 7, 200))


def test_processes_share_a_state_directory(tmp_path):
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    workers = [context.Process(target=spend, args=(tmp_path, results)) for _ in range(4)]
    for worker in workers:
        worker.start()
    assert sum(results.get(timeout=60) for _ in workers) == 300
    for worker in workers:
        worker.join()


def test_debts_and_bans_are_saved(tmp_path):
    policy = policy_of(TOKENS, saved_in=tmp_path)
    assert passes(policy, "ann", 4) == 4
    policy.ban("bob", 600)
    policy.save()
    later = policy_of(TOKENS, saved_in=tmp_path)
    assert (passes(later, "ann", 20), later.charge("bob").outcome) == (6, "banned")
    del policy, later
    gc.collect()
    assert passes(policy_of(TOKENS, saved_in=tmp_path), "ann", 20) == 0


def test_a_policy_that_is_still_in_use_is_saved_at_exit(tmp_path):
    (file := tmp_path / "policy.toml").write_text(hourly(2))
    program = """if True:
        import ratecell, sys
        policy = ratecell.Policy.from_file(sys.argv[1], saved_in=sys.argv[2])
        policy.watch()
        print(policy.charge("ann").outcome, end="")
    """
    command = [sys.executable, "-c", program, file, tmp_path / "saved"]
    outcomes = [subprocess.check_output(command, text=True) for _ in range(3)]
    assert outcomes == ["allowed", "allowed", "limited"]


def test_metrics_name_their_worker():
    policy = policy_of(TOKENS)
    passes(policy, "ann", 12)
    lines, worker = policy.metrics().splitlines(), f'worker="{os.getpid()}"'
    denied = 'ratecell_limit_requests_total{limit="free",decision="denied",outcome="limited"'
    assert f"{denied},{worker}}} 2" in lines
    assert f'ratecell_table_keys{{limit="free",{worker}}} 1' in lines
    assert all(worker in line or line.startswith("# ") for line in lines)


def test_warnings_are_logged_at_a_load_and_a_reload(caplog):
    text = "allow = ['0.0.0.0/0']\ntiers.free.quota = '1/h'"
    policy = policy_of(text)
    policy.reload_toml(text)
    assert caplog.messages == [f"questionable policy: {policy.warnings[0]}"] * 2
    assert policy.memory_bytes > 1_000_000


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda _: Policy.from_file("/no/such.toml"), FileNotFoundError, "/no/such.toml"),
        (lambda _: Policy.from_toml("tiers.a.quoat = '1/s'"), ValueError, "line 1"),
        (lambda _: Policy.from_toml(hourly(1), state=__file__), OSError, "test_policy"),
        (lambda _: policy_of(TOKENS, group_addresses=(33, 64)), ValueError, "at most 32"),
        (lambda it: it.ban(ip_network("192.0.2.0/24"), 1), TypeError, "deny list"),
        (lambda it: it.charge(None), TypeError, "a client is .* not NoneType"),
        (lambda it: it.charge(("a", "b")), TypeError, "a client is .* not tuple"),
        (lambda it: it.charge("ann", cost=-1), ValueError, "negative"),
        (lambda it: it.charge("ann", path="/chat"), ValueError, "both the method and the path"),
        (lambda it: it.charge("ann", method="GET"), ValueError, "both the method and the path"),
        (lambda it: it.charge("ann", address="here"), ValueError, "not an IP address"),
        (lambda it: it.charge("ann", billing_day=32), ValueError, "1 to 31"),
        (lambda it: it.peek("ann").settle(-1), ValueError, "negative"),
        (lambda it: it.ban("ann", -1), ValueError, "seconds"),
        (lambda it: it.clear("paid"), ValueError, "no limit"),
        (lambda it: it.carry_usage("ann", "free", "paid"), ValueError, "paid"),
        (lambda it: it.reload(), ValueError, "not read from a file"),
        (lambda it: it.watch(), ValueError, "not read from a file"),
        (lambda it: it.watch("policy.toml", interval=0), ValueError, "interval"),
        (lambda it: it.watch("policy.toml", report="log"), TypeError, "report"),
        (lambda it: it.save(), ValueError, "saved_in"),
    ],
)
def test_mistakes_raise_ordinary_exceptions_and_charge_nothing(call, error, words):
    policy = policy_of(TOKENS)
    with pytest.raises(error, match=words):
        call(policy)
    assert policy.peek("ann").decision.remaining == 10
