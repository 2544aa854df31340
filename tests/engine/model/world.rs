//! Real limiters beside their books, and the checks that every limiter has.

use std::collections::BTreeMap;
use std::time::Duration;

use ratecell::{Decision, Limiter, Lockout, ManualClock, Outcome, WhenFull};

use super::account::{Account, Rule};
use super::book::{Book, nanos};
use super::operations::Outstanding;
use super::script::{Action, Setup, Shape, Step};

/// How often each thing of interest happened, so that a test can tell that it tested something.
pub type Tally = BTreeMap<&'static str, usize>;

/// More keys than the smallest table has slots.
const CROWD: u16 = 250;
pub const PLAN: usize = 1;
/// The lane that may have a lockout.
pub const SECOND_LIMITER: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub lane: usize,
    pub key: u16,
    pub cost: u64,
}

/// What a key's lockout is judged by.
#[derive(Debug, Default)]
pub struct Record {
    denials: Vec<i128>,
    locked_until: i128,
}

pub struct World {
    pub setup: Setup,
    pub clock: ManualClock,
    pub now: i128,
    pub limiters: [Limiter; 3],
    pub books: [Book; 3],
    pub records: BTreeMap<u16, Record>,
    pub outstanding: Outstanding,
    tally: Tally,
}

impl World {
    pub fn new(setup: Setup) -> World {
        let clock = ManualClock::new();
        clock.advance(setup.offset);
        let build = |lane: usize| {
            let quota = setup.quotas[lane];
            let mut builder = setup.shapes[lane].builder(quota, setup.capacity).seed(setup.seed);
            if setup.adjustable {
                builder = builder.adjustable();
            }
            // This model is exact, which floors are not. `floods.rs` has the model of those.
            builder = builder.when_full(if setup.admits_untracked {
                WhenFull::Allow
            } else {
                WhenFull::Deny
            });
            if let (SECOND_LIMITER, Some(denials)) = (lane, setup.lockout_after) {
                builder =
                    builder.lockout(Lockout::new(denials, quota.period(), quota.period() * 2));
            }
            builder.clock(clock.clone()).build().unwrap()
        };
        let (first, second) = (build(0), build(SECOND_LIMITER));
        let plan = first.plan(setup.quotas[1]).unwrap();
        World {
            setup,
            now: nanos(clock.now()),
            clock,
            limiters: [first, plan, second],
            books: [0, 1, 2]
                .map(|lane| Book::new(Rule::new(setup.shapes[lane], setup.quotas[lane]))),
            records: BTreeMap::new(),
            outstanding: Outstanding::default(),
            tally: Tally::new(),
        }
    }

    pub fn take(&mut self, Step { action, lane, key, cost }: Step) {
        let rule = self.books[lane].rule;
        let request = Request { lane, key, cost: cost.of(rule.burst) };
        match action {
            Action::Check => _ = self.check(request),
            Action::CheckAt => {
                let limiter = &self.limiters[lane];
                self.judge(request, limiter.check_at(key, request.cost, limiter.now()));
            }
            Action::Peek => _ = self.peek(request),
            Action::Retry => self.retry(request),
            Action::Batch(length) => {
                self.batch(request, (0..length.into()).map(|n: u16| n * n % 5))
            }
            Action::Crowd(which) => {
                let first = u16::from(which) * CROWD + 3;
                self.batch(Request { cost: 1, ..request }, first..first + CROWD);
            }
            Action::CheckInThePast(back) => {
                self.check_in_the_past(request, rule.period * i128::from(back) / 16)
            }
            Action::AdvanceNanos(count) => self.advance(count.into()),
            Action::AdvanceQuarterUnits(count) => {
                self.advance(rule.period * i128::from(count) / rule.count / 4)
            }
            Action::AdvanceSixteenthPeriods(count) => {
                self.advance(rule.period * i128::from(count) / 16)
            }
            Action::AdvanceToBoundary(miss) => {
                let width = match rule.shape {
                    Shape::Batches(every) => every.into(),
                    shape => rule.period / shape.parts(),
                };
                self.advance(width - self.now % width + i128::from(miss));
            }
            _ if self.setup.adjustable => self.operate(action, request, cost),
            _ => _ = self.check(request),
        }
    }

    /// Compares every key's balance once more.
    pub fn audit(mut self) -> Tally {
        for lane in 0..3 {
            for key in self.books[lane].entries.keys().copied().collect::<Vec<_>>() {
                self.compare(Request { lane, key, cost: 0 });
            }
        }
        self.tally
    }

    pub fn note(&mut self, event: &'static str) {
        *self.tally.entry(event).or_default() += 1;
    }

    pub fn advance(&mut self, nanos: i128) {
        self.now += nanos;
        self.clock.advance(Duration::from_nanos(nanos as u64));
    }

    pub fn has_lockout(&self, lane: usize) -> bool {
        lane == SECOND_LIMITER && self.setup.lockout_after.is_some()
    }

    fn check(&mut self, request: Request) -> Decision {
        let decision = self.limiters[request.lane].check_n(request.key, request.cost);
        self.judge(request, decision);
        decision
    }

    fn batch(&mut self, request: Request, keys: impl Iterator<Item = u16>) {
        let requests: Vec<_> = keys.map(|key| (key, request.cost)).collect();
        self.limiters[request.lane].clone().check_batch_n(
            requests.iter().copied(),
            |index, decision| {
                self.judge(Request { key: requests[index].0, ..request }, decision);
            },
        );
    }

    /// Holds a key's balance to the model.
    pub fn compare(&mut self, request: Request) {
        let _ = self.peek(Request { cost: 0, ..request });
    }

    pub fn peek(&mut self, request: Request) -> Decision {
        let Request { lane, key, cost } = request;
        let decision = self.limiters[lane].peek_n(key, cost);
        assert!(!decision.began_lockout());
        if !self.is_set_aside(request, decision) {
            self.books[lane].assert_verdict(key, self.now, cost.into(), decision);
            self.books[lane].assert_figures(key, self.now, decision);
            // Exact even where the model allows a nanosecond.
            let is_limited =
                |cost| self.limiters[lane].peek_n(key, cost).outcome() == Outcome::Limited;
            let remaining = decision.remaining();
            assert!(!is_limited(remaining), "fewer than {remaining} remain");
            assert!(
                !self.limiters[lane].peek_n(key, remaining + 1).is_allowed()
                    || self.is_crowded(lane)
            );
        }
        decision
    }

    fn retry(&mut self, request: Request) {
        let denied = self.check(request);
        if let (Outcome::Limited | Outcome::LockedOut, Some(wait)) =
            (denied.outcome(), denied.retry_after())
        {
            self.advance(nanos(wait) - 1);
            let early = self.peek(request);
            assert_eq!(
                early.retry_after(),
                Some(Duration::from_nanos(1)),
                "{early:?} after {denied:?}"
            );
            self.advance(1);
            let on_time = self.check(request);
            assert!(on_time.is_allowed() || on_time.outcome() == Outcome::TableFull, "{on_time:?}");
            self.note("retried");
        }
    }

    /// A clock that steps back may deny more, and never admits what the true time would not.
    fn check_in_the_past(&mut self, Request { lane, key, cost }: Request, back: i128) {
        // Which window such a charge falls in is open, and so is whether a refund reaches it.
        let has_receipt =
            self.outstanding.receipts.iter().any(|(_, r, _)| (r.lane, r.key) == (lane, key));
        let is_open = has_receipt && !self.books[lane].rule.shape.is_bucket();
        if self.has_lockout(lane) || cost == 0 || is_open {
            return;
        }
        let (now, present) = (self.now, self.clock.now());
        self.clock.set(present - Duration::from_nanos(back as u64));
        let outcome = self.limiters[lane].check_n(key, cost).outcome();
        self.clock.set(present);
        if outcome == Outcome::Allowed {
            let book = &mut self.books[lane];
            assert!(book.may_admit(key, now, cost.into()), "over the limit: {book:?}");
            // The charge counts from some time between the two.
            let (rule, mut least) = (book.rule, book.entry(key).least.clone());
            if least.debt(&rule, now + rule.slack()) == 0 {
                least = Account::default();
            }
            least.charge(&rule, now - back, cost.into());
            book.charge(key, now, cost.into());
            book.entry(key).least = least;
            self.note("admitted in the past");
        }
    }

    /// Holds the decision of a check to the model, and charges the model if it was admitted.
    pub fn judge(&mut self, request: Request, decision: Decision) {
        let Request { lane, key, cost } = request;
        if self.is_set_aside(request, decision) {
            return;
        }
        if self.has_lockout(lane) && !decision.is_allowed() && self.judge_denial(request, decision)
        {
            return;
        }
        let book = &mut self.books[lane];
        book.assert_verdict(key, self.now, cost.into(), decision);
        if decision.is_allowed() {
            book.charge(key, self.now, cost.into());
        }
        book.assert_figures(key, self.now, decision);
        self.note(if decision.is_allowed() { "allowed" } else { "denied" });
    }

    /// Whether a full table or a lockout decided, and not the quota. Checks that it was right to.
    pub fn is_set_aside(&mut self, request: Request, decision: Decision) -> bool {
        let Request { lane, key, cost } = request;
        let record = self.records.get(&key).filter(|_| lane == SECOND_LIMITER);
        if record.is_some_and(|record| self.now < record.locked_until) {
            if cost == 0 {
                assert!(decision.is_allowed());
            } else if decision.outcome() != Outcome::CostTooLarge {
                assert_eq!(decision.outcome(), Outcome::LockedOut);
                self.assert_lockout_wait(request, decision);
                self.note("locked out");
            }
            return true;
        }
        let full =
            if self.setup.admits_untracked { Outcome::Untracked } else { Outcome::TableFull };
        if decision.outcome() == full {
            assert!(cost > 0, "a cost of zero needs no slot");
            self.assert_may_find_no_slot(request);
        }
        decision.outcome() == full
    }

    pub fn assert_may_find_no_slot(&mut self, Request { lane, key, .. }: Request) {
        let book = &self.books[lane];
        assert!(book.may_admit(key, self.now, book.rule.burst), "a key in debt was evicted");
        assert!(self.is_crowded(lane), "the table is full within its capacity");
        self.note("table full");
    }

    /// Whether one more key would exceed the capacity of this lane's table.
    pub fn is_crowded(&self, lane: usize) -> bool {
        let books = if lane == SECOND_LIMITER { &self.books[2..] } else { &self.books[..2] };
        let entries = books.iter().flat_map(|book| book.entries.values());
        entries.filter(|entry| entry.held_until >= self.now).nth(self.setup.capacity - 1).is_some()
    }

    /// Counts a denial towards a lockout, and returns whether it began one.
    fn judge_denial(&mut self, request: Request, decision: Decision) -> bool {
        let (now, is_crowded) = (self.now, self.is_crowded(SECOND_LIMITER));
        let needed = self.setup.lockout_after.unwrap() as usize;
        let period = nanos(self.setup.quotas[SECOND_LIMITER].period());
        if decision.outcome() != Outcome::Limited {
            assert!(!decision.began_lockout());
            return false;
        }
        let entry = self.books[SECOND_LIMITER].entry(request.key);
        entry.held_until = entry.held_until.max(now + 2 * period);
        let record = self.records.entry(request.key).or_default();
        record.denials.push(now);
        let within = |span| record.denials.iter().filter(|&&time| now - time <= span).count();
        if !decision.began_lockout() {
            // Where a period starts is open, but denials at one instant are in one period.
            assert!(within(0) < needed || is_crowded, "no lockout after {record:?}");
            return false;
        }
        assert!(within(period) >= needed, "a lockout after only {record:?}");
        *record = Record { denials: Vec::new(), locked_until: now + 2 * period };
        self.assert_lockout_wait(request, decision);
        true
    }

    fn assert_lockout_wait(&self, Request { lane, key, cost }: Request, decision: Decision) {
        let (book, cost) = (&self.books[lane], i128::from(cost));
        let Some(wait) = decision.retry_after() else { return assert!(cost > book.rule.burst) };
        let (then, locked_until) = (self.now + nanos(wait), self.records[&key].locked_until);
        assert!(then >= locked_until && book.may_admit(key, then, cost), "{wait:?} is short");
        let is_long = then > locked_until && book.must_admit(key, then - 1, cost);
        // A key without a slot may have to wait for one as well.
        let may_lack_a_slot =
            self.is_crowded(lane) && book.may_admit(key, self.now, book.rule.burst);
        assert!(!is_long || may_lack_a_slot, "{wait:?} is long");
    }
}
