//! What is sent to the script and what comes back. Every number is a little-endian double.
//!
//! The request is this process's time, and then parts. A part is: the number of keys that it is for,
//! the operation and the size of its all-or-nothing group (a byte each), the rule's tag, the cost,
//! one more argument, and when the limiter was built.
//!
//! The reply is the server's time, then for each key: its time, the result, and its state. The result
//! is a negative code, or else the units moved. A check moves its cost or nothing, so there any
//! positive number stands for the cost, which lets the script reply with the very bytes it stores.
//!
//! The script travels with the release that reads its replies, so none of this is versioned.

use super::link::{Call, TIME_BYTES};
use super::report::{Report, State};
use super::rule::{Rule, Shape};

const REFUSED: f64 = -1.0;
const FOREIGN: f64 = -2.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operation {
    Peek,
    /// Charges the cost, and as much of `extra` as there is room for.
    Take {
        extra: u64,
    },
    Force,
    Refund {
        charged_at: u64,
    },
    Reset,
}

impl Operation {
    pub const CHECK: Self = Self::Take { extra: 0 };

    fn code_and_argument(self) -> (u8, u64) {
        match self {
            Self::Peek => (0, 0),
            Self::Take { extra } => (1, extra),
            Self::Force => (2, 0),
            Self::Refund { charged_at } => (3, charged_at),
            Self::Reset => (4, 0),
        }
    }
}

/// One key's part of a call.
pub(super) struct Request<'a> {
    pub rule: &'a Rule,
    pub key: &'a str,
    pub operation: Operation,
    pub cost: u64,
    /// When this rule came into force, by this process's clock.
    pub built_at: u64,
}

impl Request<'_> {
    /// `group` counts this key and those after it that pass or fail with it.
    pub fn add_to(&self, call: &mut Call, group: u8) {
        let (code, argument) = self.operation.code_and_argument();
        call.keys.push(self.key.to_owned());
        call.request.reserve(3 + self.rule.tag.len() + 3 * 8);
        call.request.extend([1, code, group]);
        call.request.extend(self.rule.tag);
        for number in [self.cost, argument, self.built_at] {
            // A cost that is too large to be exact stays too large for any limit.
            call.request.extend((number as f64).to_le_bytes());
        }
        call.reply_bytes += report_bytes(self.rule);
    }
}

fn report_bytes(rule: &Rule) -> usize {
    let state = match rule.shape {
        Shape::Bucket { .. } => 2,
        Shape::Windows { counts, .. } => counts,
        Shape::Log => 4,
    };
    8 * (2 + state)
}

/// Reads a reply, whose length the link has checked, in the order of its requests.
pub(super) struct Reply<'a> {
    now: u64,
    rest: &'a [u8],
}

impl<'a> Reply<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let (time, rest) = bytes.split_at(TIME_BYTES);
        Self { now: numbers(time).next().unwrap_or(0), rest }
    }

    /// `None` if the key holds something that no limiter wrote.
    pub fn read(&mut self, request: &Request<'_>) -> Option<Report> {
        let (bytes, rest) = self.rest.split_at(report_bytes(request.rule));
        self.rest = rest;
        let fits = match f64::from_le_bytes(*bytes[TIME_BYTES..].first_chunk()?) {
            FOREIGN => return None,
            result => result != REFUSED,
        };
        let mut numbers = numbers(bytes);
        let mut next = || numbers.next().unwrap_or(0);
        let (time, result) = (next(), next());
        let is_check = request.operation == Operation::CHECK;
        let moved = if is_check && result > 0 { request.cost } else { result };
        let state = match request.rule.shape {
            Shape::Bucket { units, per, step } => {
                let debt = u128::from(next()) * u128::from(per) + u128::from(next());
                State::Bucket { debt, units, per, step }
            }
            Shape::Windows { period, splits, counts } => {
                State::Windows { counts: (0..counts).map(|_| next()).collect(), period, splits }
            }
            Shape::Log => {
                State::Log { used: next(), next_unit_at: next(), fits_at: next(), idle_at: next() }
            }
        };
        Some(Report { fits, cost: request.cost, now: self.now, time, moved, state })
    }
}

/// Capped, so that even a damaged value cannot overflow the arithmetic that follows.
fn numbers(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&number| (f64::from_le_bytes(number) as u64).min(1 << 53))
}
