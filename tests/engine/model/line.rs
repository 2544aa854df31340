//! Places in line, for one limit or for two at once.

use std::time::Duration;

use ratecell::{Decision, JointReservation, Limits, Outcome, Reservation};

use super::account::Account;
use super::book::{Charge, Entry, nanos};
use super::operations::remove;
use super::script::Shape;
use super::world::{Request, World};

enum Held {
    Single(Box<Reservation>),
    Joint(Box<JointReservation<2>>),
}

pub struct Place {
    held: Held,
    /// Each with its key's accounts from before, and its charge.
    requests: Vec<(Request, Entry, Charge)>,
    id: usize,
    turn: i128,
}

impl World {
    fn max_wait(&self, lane: usize, patience: u8) -> Duration {
        let rule = self.books[lane].rule;
        let half_units = i128::from(patience % 16) * rule.period / rule.count / 2;
        if patience < 128 { Duration::MAX } else { Duration::from_nanos(half_units as u64) }
    }

    /// The balance at which it is a request's turn. A leaky bucket must have drained first.
    fn needed(&self, Request { lane, cost, .. }: Request) -> i128 {
        let rule = self.books[lane].rule;
        if rule.shape == Shape::Leaky && cost > 0 { rule.burst } else { cost.into() }
    }

    fn may_run(&self, request: Request, time: i128) -> bool {
        self.books[request.lane].may_admit(request.key, time, self.needed(request))
    }

    fn must_run(&self, request: Request, time: i128) -> bool {
        self.books[request.lane].must_admit(request.key, time, self.needed(request))
    }

    /// Whether the bucket can overflow before the turn comes. If not, a charge now is the same.
    fn can_leave_a_gap(&self, held: &Held, request: Request) -> bool {
        matches!(held, Held::Joint(_))
            || matches!(self.books[request.lane].rule.shape, Shape::Batches(_))
    }

    pub fn reserve(&mut self, asked: Request, patience: u8) {
        let request = self.estimated(asked);
        let max_wait = self.max_wait(request.lane, patience);
        let waiter = self.limiters[request.lane].waiter().unwrap();
        match waiter.reserve(asked.key, asked.cost, max_wait) {
            Ok(reservation) if self.setup.admits_untracked && self.is_crowded(request.lane) => {
                // A reservation does not tell whether it is tracked, so take it back at once.
                let book = &mut self.books[request.lane];
                book.hold(request.key, self.now, request.cost.into());
                // As after any other cancellation, the turn may stay on record.
                book.note_turn(request.key, self.now, self.now + nanos(reservation.delay()));
                drop(reservation);
            }
            Ok(reservation) => {
                let delay = reservation.delay();
                self.join_line(Held::Single(reservation.into()), &[request], delay, max_wait);
                self.note("reserved");
            }
            Err(refusal) => self.judge_refusal(request, refusal, max_wait),
        }
    }

    pub fn reserve_jointly(&mut self, requests: [Request; 2], patience: u8) {
        let is_bucket = |request: &Request| self.books[request.lane].rule.shape.is_bucket();
        if !self.can_join(requests) || !requests.iter().all(is_bucket) {
            return;
        }
        let ([first, second], requests) = (requests, requests.map(|it| self.estimated(it)));
        let max_wait = self.max_wait(first.lane, patience);
        let limits = Limits::new(requests.map(|request| self.limiters[request.lane].clone()));
        let waiter = limits.unwrap().waiter().unwrap();
        match waiter.reserve([(&first.key, first.cost), (&second.key, second.cost)], max_wait) {
            Ok(reservation) => {
                let delay = reservation.delay();
                self.join_line(Held::Joint(reservation.into()), &requests, delay, max_wait);
                self.note(if delay.is_zero() { "jointly reserved" } else { "jointly held back" });
            }
            Err(refusal) => {
                let index = refusal.refused_by().unwrap();
                let (refuser, other) = (requests[index], requests[1 - index]);
                match (refusal.outcome(), refusal.retry_after()) {
                    (Outcome::Limited, Some(wait)) => {
                        assert!(
                            self.may_run(other, self.now + nanos(wait)),
                            "not the longest wait"
                        );
                    }
                    // The other may have taken the last slot, and given its place back.
                    (Outcome::TableFull, _) => {
                        let book = &mut self.books[other.lane];
                        book.hold(other.key, self.now, other.cost.into());
                        // Beside arrears, the turn of that place stays on record.
                        let (rule, most) = (book.rule, book.entry(other.key).most.clone());
                        if self.now < most.arrears_lapse_at() {
                            book.note_turn(other.key, self.now, most.paid_by(&rule));
                        }
                    }
                    _ => {}
                }
                self.judge_refusal(refuser, refusal, max_wait);
                self.note("jointly refused a place");
            }
        }
        requests.into_iter().for_each(|request| self.compare(request));
    }

    fn judge_refusal(&mut self, request: Request, refusal: Decision, max_wait: Duration) {
        if self.is_set_aside(request, refusal) {
            return;
        }
        let (book, now) = (&self.books[request.lane], self.now);
        book.assert_figures(request.key, now, refusal);
        if i128::from(request.cost) > book.rule.burst {
            return assert_eq!(refusal.outcome(), Outcome::CostTooLarge);
        }
        assert_eq!(refusal.outcome(), Outcome::Limited);
        let wait = refusal.retry_after().unwrap();
        assert!(wait > max_wait, "it was in time");
        book.assert_wait(request.key, now, self.needed(request), wait, "a refusal's wait");
    }

    fn join_line(&mut self, held: Held, requests: &[Request], delay: Duration, max_wait: Duration) {
        let (now, turn) = (self.now, self.now + nanos(delay));
        assert!(delay <= max_wait);
        assert!(requests.iter().all(|&r| self.may_run(r, turn)), "{delay:?} is short");
        let is_long = turn > now && requests.iter().all(|&r| self.must_run(r, turn - 1));
        assert!(!is_long, "{delay:?} is long");

        // A request is charged as of its turn, which may lie between two nanoseconds.
        let slack = i128::from(requests.iter().any(|r| !self.books[r.lane].is_exact(r.key)));
        let (earliest, latest) = match self.can_leave_a_gap(&held, requests[0]) {
            true => ((turn - slack).max(now), turn),
            false => (now, now),
        };
        let id = self.outstanding.reservations_made;
        self.outstanding.reservations_made += 1;
        let mut charged = Vec::new();
        for &request @ Request { lane, key, cost } in requests {
            let book = &mut self.books[lane];
            let (rule, before) = (book.rule, book.entry(key).clone());
            if cost > 0 {
                // Behind an idle bucket, the earlier places are no longer in line.
                let is_idle = book.may_admit(key, now, rule.burst);
                book.hold(key, latest, cost.into());
                let entry = book.entry(key);
                entry.least.charge(&rule, earliest, cost.into());
                entry.most.charge(&rule, latest, cost.into());
                entry.line = if is_idle { Vec::new() } else { before.line.clone() };
                entry.line.push(id);
                book.note_turn(key, now, turn);
            }
            charged.push((request, before, book.last_charge(key, turn - slack)));
        }
        self.outstanding.places.push(Place { held, requests: charged, id, turn });
    }

    pub fn cancel(&mut self, which: u8) {
        let Some(Place { held, requests, id, .. }) = remove(&mut self.outstanding.places, which)
        else {
            return;
        };
        let can_leave_a_gap = self.can_leave_a_gap(&held, requests[0].0);
        drop(held);
        for (request, before, _) in requests.into_iter().filter(|(request, ..)| request.cost > 0) {
            let (now, rule) = (self.now, self.books[request.lane].rule);
            let entry = self.books[request.lane].entry(request.key);
            entry.refunded += i128::from(request.cost);
            let is_last = |place: &Place| entry.line.last() == Some(&place.id);
            if entry.line.last() == Some(&id) {
                entry.line.pop();
                (entry.least, entry.most.full_at) = (before.least, before.most.full_at);
                self.note("cancelled last in line");
            } else if entry.line.contains(&id) && self.outstanding.places.iter().any(is_last) {
                self.note("cancelled with others behind");
            } else {
                // Refunds and changes since then leave it open whether this one is last.
                entry.least.refund(&rule, now, now, request.cost.into(), i128::MAX);
                if can_leave_a_gap {
                    let full_at = entry.least.full_at.min(before.least.full_at);
                    entry.least = Account::bucket(full_at);
                }
                entry.line.clear();
            }
            self.compare(request);
        }
    }

    pub fn collect(&mut self, which: u8) {
        let Some(Place { held, requests, turn, .. }) = remove(&mut self.outstanding.places, which)
        else {
            return;
        };
        // Waiting could carry the clock past a limiter's life, so a distant turn is only kept.
        let waits = turn - self.now < nanos(Duration::from_secs(86_400));
        if waits {
            self.advance((turn - self.now).max(0));
            self.note("waited");
        }
        let receipts = match held {
            Held::Single(place) => vec![if waits { place.wait() } else { place.keep() }],
            Held::Joint(place) => {
                if waits { place.wait() } else { place.keep() }.into_receipts().into()
            }
        };
        for (receipt, (request, _, charge)) in receipts.into_iter().zip(requests) {
            assert_eq!(receipt.cost(), request.cost);
            self.outstanding.receipts.push((receipt, request, Some(charge)));
        }
    }
}
