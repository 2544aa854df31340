import pytest

from ratecell import Limiter, ManualClock


@pytest.fixture
def tokens() -> Limiter:
    return Limiter("100/min", clock=ManualClock())


def test_a_receipt_has_its_decisions_figures(tokens: Limiter) -> None:
    admitted, denied = tokens.charge("ann", 60), tokens.charge("ann", 60)
    assert admitted
    assert repr(admitted) == "<Receipt allowed, 40 of 100 left>"
    assert not denied
    assert (denied.outcome, denied.retry_after, denied.refused_by) == ("limited", 12, None)


@pytest.mark.parametrize(("true_cost", "moved"), [(0, -40), (10, -30), (40, 0), (70, 30)])
def test_a_settlement_corrects_the_charge(tokens: Limiter, true_cost: int, moved: int) -> None:
    assert tokens.charge("ann", 40).settle(true_cost) == moved
    assert tokens.peek("ann").remaining == 100 - true_cost


def test_a_rates_charge_stays_when_its_receipt_ends(tokens: Limiter) -> None:
    tokens.charge("ann", 10)
    with pytest.raises(KeyError), tokens.charge("ann", 20):
        raise KeyError
    assert tokens.peek("ann").remaining == 70


def test_a_charge_is_put_right_only_once(tokens: Limiter) -> None:
    assert tokens.check("ann", 50)
    with tokens.charge("ann", 40) as receipt:
        assert receipt.renew()
        assert (receipt.refund(), receipt.refund(), receipt.renew()) == (40, 0, False)
        with pytest.raises(ValueError, match="closed"):
            receipt.settle(90)
    assert receipt
    assert tokens.peek("ann").remaining == 50


def test_a_denial_has_nothing_to_put_right(tokens: Limiter) -> None:
    with tokens.charge("ann", 101) as denied:
        assert (denied.refund(), denied.renew()) == (0, False)
        with pytest.raises(ValueError, match="denied"):
            denied.settle(1)
    assert tokens.peek("ann").remaining == 100


def test_a_bad_cost_leaves_the_receipt_open(tokens: Limiter) -> None:
    receipt = tokens.charge("ann", 40)
    with pytest.raises(ValueError, match="negative"):
        receipt.settle(-1)
    assert receipt.settle(10**30) > 0
    assert not tokens.check("ann")


def test_a_forced_charge_overdraws(tokens: Limiter) -> None:
    assert tokens.peek("ann").overdraft == 0
    forced = tokens.force("ann", 130)
    assert (forced.allowed, forced.remaining, forced.overdraft) == (True, 0, 30)
    assert not tokens.charge("ann", 0)


@pytest.mark.parametrize("call", [Limiter.charge, Limiter.force])
def test_a_log_refuses_what_needs_refunds(call: object) -> None:
    with pytest.raises(ValueError, match="has no refunds"):
        call(Limiter("5/min", algorithm="sliding-window-log"), "ann")
