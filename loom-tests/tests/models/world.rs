//! A limiter and its clock, with a method for each step that a model can take.

use std::sync::Mutex;
use std::time::Duration;

use ratecell::hooks::Succession;
use ratecell::{
    Algorithm, Builder, CachedClock, Limiter, Limits, ManualClock, Moment, Quota, Receipt,
    Reservation,
};

use crate::model::Answer;

pub const SEED: u64 = 1;

/// Each way of filling a word. The other buckets use GCRA's.
pub const KINDS: [fn(Builder) -> Builder; 7] =
    [|gcra| gcra, batches, fixed_window, counter, sub_buckets, strict_window, log];

pub fn batches(builder: Builder) -> Builder {
    builder.algorithm(Algorithm::TokenBucket).refill_every(Duration::from_secs(1))
}

pub fn fixed_window(builder: Builder) -> Builder {
    builder.algorithm(Algorithm::FixedWindow)
}

fn counter(builder: Builder) -> Builder {
    builder.algorithm(Algorithm::SlidingWindowCounter)
}

pub fn sub_buckets(builder: Builder) -> Builder {
    counter(builder).sub_buckets(2)
}

fn strict_window(builder: Builder) -> Builder {
    builder.algorithm(Algorithm::StrictWindow).sub_buckets(2)
}

pub fn log(builder: Builder) -> Builder {
    builder.algorithm(Algorithm::SlidingWindowLog)
}

pub struct World {
    pub limiter: Limiter,
    /// A plan or a second table, for the models that need two limiters.
    pub other: Option<Limiter>,
    pub succession: Option<Succession>,
    pub blocks: Option<ratecell::Blocks>,
    clock: ManualClock,
    pub start: Moment,
    receipts: Mutex<Vec<Receipt>>,
    held: Mutex<Vec<Receipt>>,
    reservation: Mutex<Option<Reservation>>,
}

pub fn quota(text: &str) -> Quota {
    text.parse().unwrap()
}

impl World {
    pub fn new(quota: &str) -> Self {
        Self::built(quota, |builder| builder)
    }

    pub fn adjustable(quota: &str) -> Self {
        Self::built(quota, Builder::adjustable)
    }

    pub fn adjustable_with(quota: &str, kind: fn(Builder) -> Builder) -> Self {
        Self::built(quota, |builder| kind(builder).adjustable())
    }

    /// On a clock that the limiter trusts never to step back, as it does the system's.
    pub fn built(text: &str, settings: impl FnOnce(Builder) -> Builder) -> Self {
        let clock = ManualClock::new();
        let builder =
            Limiter::builder(quota(text), 3).seed(SEED).clock(CachedClock::following(&clock));
        Self::over(settings(builder), clock)
    }

    /// On a clock that may step back, so that the horizon can deny.
    pub fn rewindable(text: &str) -> Self {
        Self::rewindable_with(text, |builder| builder)
    }

    pub fn rewindable_with(text: &str, settings: fn(Builder) -> Builder) -> Self {
        let clock = ManualClock::new();
        Self::over(
            settings(Limiter::builder(quota(text), 3).seed(SEED).clock(clock.clone())),
            clock,
        )
    }

    fn over(builder: Builder, clock: ManualClock) -> Self {
        let limiter = builder.build().unwrap();
        Self {
            start: limiter.now(),
            limiter,
            clock,
            other: None,
            succession: None,
            blocks: None,
            receipts: Mutex::default(),
            held: Mutex::default(),
            reservation: Mutex::default(),
        }
    }

    /// Gives it a second table on the same clock, which is charged after the first.
    pub fn with_other(mut self, text: &str, kind: fn(Builder) -> Builder) -> Self {
        let builder =
            Limiter::builder(quota(text), 3).seed(SEED).clock(self.limiter.clock().clone());
        self.other = Some(kind(builder).adjustable().build().unwrap());
        self
    }

    /// Takes steps as part of the set-up.
    pub fn after<T>(self, steps: impl FnOnce(&Self) -> T) -> Self {
        steps(&self);
        self
    }

    /// Takes `slots` of the three for a year, with keys of a plan. Only buckets can have this one.
    pub fn crowded(self, slots: u64) -> Self {
        let plan = self.limiter.plan(quota("1/365d")).unwrap();
        (0..slots).for_each(|key| assert!(plan.check(key).is_allowed()));
        self
    }

    pub fn check(&self, key: &str) -> Answer {
        self.check_n(key, 1)
    }

    pub fn check_n(&self, key: &str, cost: u64) -> Answer {
        self.limiter.check_n(key, cost).into()
    }

    /// With a reading of the clock from before the set-up's steps.
    pub fn check_at_start(&self, key: &str) -> Answer {
        self.limiter.check_at(key, 1, self.start).into()
    }

    /// Answers for the last request.
    pub fn check_batch(&self, requests: &[(&str, u64)]) -> Answer {
        let mut last = Answer::Done;
        self.limiter.check_batch_n(requests.iter().copied(), |_, decision| last = decision.into());
        last
    }

    pub fn peek(&self, key: &str) -> Answer {
        self.peek_n(key, 1)
    }

    pub fn peek_n(&self, key: &str, cost: u64) -> Answer {
        self.limiter.peek_n(key, cost).into()
    }

    /// A key with two slots counts twice, and a slot left reserved or pending counts for ever.
    pub fn slots_taken(&self) -> Answer {
        Answer::Count(self.limiter.keys_in_debt() as u64)
    }

    pub fn advance(&self, seconds: u64) -> Answer {
        self.clock.advance(Duration::from_secs(seconds));
        Answer::Done
    }

    pub fn advance_nanos(&self, nanos: u64) -> Answer {
        self.clock.advance(Duration::from_nanos(nanos));
        Answer::Done
    }

    pub fn rewind(&self, seconds: u64) -> Answer {
        self.clock.set(self.clock.now() - Duration::from_secs(seconds));
        Answer::Done
    }

    /// Keeps the receipt for [`Self::refund`].
    pub fn charge(&self, key: &str, cost: u64) -> Answer {
        let receipt = match self.limiter.ledger().unwrap().charge(key, cost) {
            Ok(receipt) => receipt,
            Err(denial) => return denial.into(),
        };
        let decision = receipt.decision();
        self.receipts.lock().unwrap().push(receipt);
        decision.into()
    }

    /// Takes a permit, and never gives it back.
    pub fn hold(&self, key: &str) -> Answer {
        let permit = self.limiter.ledger().unwrap().charge(key, 1);
        let decision = permit.as_ref().map_or_else(|denial| *denial, Receipt::decision);
        self.held.lock().unwrap().extend(permit);
        decision.into()
    }

    /// The newest receipt.
    pub fn refund(&self) -> Answer {
        let receipt = self.receipts.lock().unwrap().pop();
        Answer::Count(receipt.map_or(0, Receipt::refund))
    }

    /// As [`Self::charge`] of one unit, for a log, which has no ledger.
    pub fn charge_jointly(&self, key: &str) -> Answer {
        let limits = Limits::new([self.limiter.clone()]).unwrap();
        self.receipts.lock().unwrap().extend(limits.charge([(&key, 1)]).unwrap().into_receipts());
        Answer::Done
    }

    /// The newest receipt.
    pub fn settle(&self, true_cost: u64) -> Answer {
        let receipt = self.receipts.lock().unwrap().pop().unwrap();
        let _ = receipt.settle(true_cost);
        Answer::Done
    }

    pub fn refund_oldest(&self) -> Answer {
        let receipt = self.receipts.lock().unwrap().remove(0);
        Answer::Count(receipt.refund())
    }

    /// The newest permit. Answers 1 if it is still held.
    pub fn renew(&self) -> Answer {
        let mut permit = self.receipts.lock().unwrap().pop().unwrap();
        let is_held = permit.renew();
        self.receipts.lock().unwrap().push(permit);
        Answer::Count(is_held.into())
    }

    pub fn reset(&self, key: &str) -> Answer {
        self.limiter.control().unwrap().reset(key);
        Answer::Done
    }

    pub fn clear(&self) -> Answer {
        self.limiter.control().unwrap().clear();
        Answer::Done
    }

    /// The units that the key has left, whether or not there is room for it.
    pub fn left(&self, key: &str) -> Answer {
        Answer::Count(self.limiter.peek_n(key, 0).remaining())
    }

    pub fn pause(&self, key: &str, seconds: u64) -> Answer {
        self.limiter.pauser().unwrap().pause(key, Duration::from_secs(seconds));
        Answer::Done
    }

    pub fn set_quota(&self, text: &str) -> Answer {
        self.limiter.control().unwrap().set_quota(quota(text)).unwrap();
        Answer::Done
    }

    /// Takes a place in line, and answers its delay in seconds. [`Self::cancel`] gives it up.
    pub fn reserve(&self, key: &str) -> Answer {
        let reservation = self.place_in_line(key);
        Answer::Count(self.reservation.lock().unwrap().insert(reservation).delay().as_secs())
    }

    /// Like [`Self::reserve`], for good.
    pub fn queue(&self, key: &str) -> Answer {
        let reservation = self.place_in_line(key);
        let delay = reservation.delay();
        drop(reservation.keep());
        Answer::Count(delay.as_secs())
    }

    pub fn cancel(&self) -> Answer {
        let reservation = self.reservation.lock().unwrap().take();
        drop(reservation);
        Answer::Done
    }

    fn place_in_line(&self, key: &str) -> Reservation {
        self.limiter.waiter().unwrap().reserve(key, 1, Duration::from_secs(3_600)).unwrap()
    }
}
