//! Packs calls into one run of the script.

use std::collections::HashSet;
use std::sync::LazyLock;
use std::time::Instant;

use redis::{Cmd, Script};

use crate::ManualClock;

const SOURCE: &str = concat!(
    include_str!("../script/log.lua"),
    include_str!("../script/general.lua"),
    include_str!("../script/main.lua")
);
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));
const SWAP: &str = include_str!("../script/swap.lua");

/// The script's request and its reply both start with a time.
pub(in crate::redis) const TIME_BYTES: usize = 8;

/// The result for a key that met an error before anything of its group was written.
pub(super) const UNTOUCHED: f64 = -3.0;

/// The result in a key's report, which follows its time.
pub(in crate::redis) fn result_of(report: &[u8]) -> f64 {
    report.as_chunks().0.get(1).map_or(UNTOUCHED, |&bytes| f64::from_le_bytes(bytes))
}

/// Keys that one server holds, and what the script is to do with them.
#[derive(Default)]
pub(in crate::redis) struct Call {
    pub keys: Vec<String>,
    /// How many of the keys pass or fail with the first.
    pub together: usize,
    /// A part for each key. A part's first byte counts the keys that it is for, and is 1 here.
    pub request: Vec<u8>,
    /// The length of this call's share of the script's reply.
    pub reply_bytes: usize,
    /// Makes it a swap: the one key is set to `request` if it holds this. A swap goes alone, and
    /// its whole reply is what the key held.
    pub expected: Option<Vec<u8>>,
}

impl Call {
    pub(super) fn is_swap(&self) -> bool {
        self.expected.is_some()
    }
}

/// This process's time. Only differences are used, since the server's may differ.
#[derive(Clone)]
pub(in crate::redis) enum LocalClock {
    Since(Instant),
    /// Stands in for the server's clock as well.
    Manual(ManualClock),
}

impl LocalClock {
    #[inline]
    pub fn micros(&self) -> u64 {
        let time = match self {
            Self::Since(origin) => origin.elapsed(),
            Self::Manual(clock) => clock.now(),
        };
        time.as_micros() as u64
    }
}

/// One run of the script.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    pub calls: &'a [&'a Call],
    /// If not, the keys go as plain arguments, so that a cluster lets their slots differ.
    pub declares_keys: bool,
}

impl Run<'_> {
    pub fn by_hash(self, clock: &LocalClock) -> Cmd {
        self.command("EVALSHA", SCRIPT.get_hash(), clock)
    }

    pub fn in_full(self, clock: &LocalClock) -> Cmd {
        self.command("EVAL", SOURCE, clock)
    }

    fn command(self, name: &str, script: &str, clock: &LocalClock) -> Cmd {
        if let [Call { keys, request, expected: Some(expected), .. }] = self.calls {
            // Too short and too rare to be worth sending by its hash.
            let mut command = redis::cmd("EVAL");
            command.arg(SWAP).arg(1).arg(keys).arg(&expected[..]).arg(&request[..]);
            return command;
        }
        let now = clock.micros();
        let request = request(self.calls, now);
        let keys = || self.calls.iter().flat_map(|call| &call.keys);
        let bytes = 128 + request.len() + keys().map(String::len).sum::<usize>();
        let mut command = Cmd::with_capacity(keys().count() + 5, bytes);
        let declared = if self.declares_keys { keys().count() } else { 0 };
        command.arg(name).arg(script).arg(declared);
        keys().take(declared).fold(&mut command, Cmd::arg).arg(&request[..]);
        match clock {
            LocalClock::Manual(_) => _ = command.arg(now),
            LocalClock::Since(_) if !self.declares_keys => _ = command.arg(""),
            LocalClock::Since(_) => {}
        }
        keys().skip(declared).fold(&mut command, Cmd::arg);
        command
    }
}

/// Neighbours that ask the same of one key each share a part. The script reads a part's keys all
/// at once, before it writes any, so they must differ.
fn request(calls: &[&Call], now: u64) -> Vec<u8> {
    let time = (now as f64).to_le_bytes();
    if let [lone] = calls {
        return [&time, &lone.request[..]].concat();
    }
    let mut request = time.to_vec();
    let (mut last_at, mut last, mut its_keys) = (0, &[][..], HashSet::with_capacity(calls.len()));
    for call in calls {
        let is_alike = call.keys.len() == 1 && call.request == last && request[last_at] < u8::MAX;
        if is_alike && its_keys.insert(&call.keys[0]) {
            request[last_at] += 1;
        } else {
            (last_at, last) = (request.len(), &call.request);
            request.extend_from_slice(last);
            its_keys.clear();
            its_keys.extend(call.keys.first());
        }
    }
    request
}
