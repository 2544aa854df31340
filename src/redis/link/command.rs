//! Packs calls into one run of the script.

use std::collections::HashSet;
use std::sync::LazyLock;
use std::time::Instant;

use redis::{Cmd, Script};

use crate::ManualClock;

const SOURCE: &str =
    concat!(include_str!("../script/general.lua"), include_str!("../script/main.lua"));
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

/// The script's request and its reply both start with a time.
pub(in crate::redis) const TIME_BYTES: usize = 8;

/// Keys that share a slot, and what the script is to do with them.
#[derive(Default)]
pub(in crate::redis) struct Call {
    pub keys: Vec<String>,
    /// A part for each key. A part's first byte counts the keys that it is for, and is 1 here.
    pub request: Vec<u8>,
    /// The length of this call's share of the script's reply.
    pub reply_bytes: usize,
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
    pub(super) fn micros(&self) -> u64 {
        let time = match self {
            Self::Since(origin) => origin.elapsed(),
            Self::Manual(clock) => clock.now(),
        };
        time.as_micros() as u64
    }
}

pub(super) fn by_hash(calls: &[&Call], clock: &LocalClock) -> Cmd {
    command("EVALSHA", SCRIPT.get_hash(), calls, clock)
}

pub(super) fn in_full(calls: &[&Call], clock: &LocalClock) -> Cmd {
    command("EVAL", SOURCE, calls, clock)
}

fn command(name: &str, script: &str, calls: &[&Call], clock: &LocalClock) -> Cmd {
    let now = clock.micros();
    let request = request(calls, now);
    let keys = || calls.iter().flat_map(|call| &call.keys);
    let bytes = 128 + request.len() + keys().map(String::len).sum::<usize>();
    let mut command = Cmd::with_capacity(keys().count() + 5, bytes);
    command.arg(name).arg(script).arg(keys().count());
    for key in keys() {
        command.arg(key);
    }
    command.arg(&request[..]);
    if let LocalClock::Manual(_) = clock {
        command.arg(now);
    }
    command
}

/// Neighbours that ask the same of one key each share a part. The script reads a part's keys all
/// at once, before it writes any, so they must differ.
fn request(calls: &[&Call], now: u64) -> Vec<u8> {
    let mut request = (now as f64).to_le_bytes().to_vec();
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
