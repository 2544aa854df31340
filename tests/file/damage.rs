//! Damages a file as a script of bytes says, and then does all that can be done with it. Nothing may
//! panic or spin, and a file that is refused must be left alone. The fuzzer runs this too.

use std::fs;
use std::hint::black_box;
use std::path::Path;
use std::time::Duration;

use ratecell::{
    Algorithm, Builder, Clock, Decision, ErrorKind, Limiter, Limits, Lockout, ManualClock, Quota,
    WhenFull,
};

use crate::bytes::{self, BANKS, CHANGER, SPAN_END};

const MINUTE: Duration = Duration::from_secs(60);
const TEN: Quota = Quota::per_hour(10);
const KEYS: u64 = 12;

fn settings(choice: u8) -> Builder {
    let builder = Limiter::builder(TEN, 4);
    let builder = match choice % 8 {
        2 if choice >= 128 => Limiter::builder(Quota::in_flight(10, 30 * MINUTE), 4),
        #[cfg(feature = "calendar")]
        3 if choice >= 128 => Limiter::builder(Quota::per_month(10), 4),
        4 if choice >= 128 => builder.algorithm(Algorithm::StrictWindow),
        0 => builder.algorithm(Algorithm::TokenBucket).refill_every(6 * MINUTE),
        1 => builder.algorithm(Algorithm::SlidingWindowCounter).sub_buckets(6),
        other => builder.algorithm(Algorithm::ALL[usize::from(other - 2)]),
    };
    let when_full = [WhenFull::Deny, WhenFull::Allow, WhenFull::Shared(TEN), WhenFull::Spill];
    let builder = match choice & 32 {
        0 => builder,
        _ => builder.lockout(Lockout::new(2, MINUTE, 5 * MINUTE)),
    };
    builder.when_full(when_full[usize::from(choice / 8 % 4)]).adjustable().seed(1)
}

/// A mapped and a saved file that the first release wrote, and their settings.
struct OldFiles([&'static [u8]; 2], fn() -> Builder);

macro_rules! old_files {
    ($name:literal, $settings:expr) => {{
        let mapped = include_bytes!(concat!("version-1/", $name, ".mapped"));
        let saved = include_bytes!(concat!("version-1/", $name, ".saved"));
        OldFiles([mapped, saved], || $settings)
    }};
}

const OLD_FILES: [OldFiles; 11] = [
    old_files!("0", settings(2).lockout(Lockout::new(1, MINUTE, 540 * MINUTE))),
    old_files!("1", settings(3)),
    old_files!("2", settings(0)),
    old_files!("3", settings(4)),
    old_files!("4", settings(5).when_full(WhenFull::Shared(TEN))),
    old_files!("5", settings(6)),
    old_files!("6", settings(1)),
    old_files!("7", settings(7)),
    old_files!("spilled-gcra", spilled(Algorithm::Gcra)),
    old_files!("spilled-fixed-window", spilled(Algorithm::FixedWindow)),
    old_files!("spilled-sliding-window-counter", spilled(Algorithm::SlidingWindowCounter)),
];

fn spilled(algorithm: Algorithm) -> Builder {
    Limiter::builder(Quota::per_day(20), 16).algorithm(algorithm).adjustable()
}

/// Five bytes choose the file and the limiters, and each twelve after them damage some words.
/// `fuzz/seeds` writes such scripts.
pub fn run(directory: &Path, script: &[u8]) {
    let Some((&[age, made_as, opened_as, ways, keys], strokes)) = script.split_first_chunk() else {
        return;
    };
    let [is_saved, is_resealed, is_rebooted, is_in_use, inherits, is_changed] =
        std::array::from_fn(|bit| ways >> bit & 1 == 1);
    let is_in_use = is_in_use && !is_saved;
    let old = (age >= 192).then(|| &OLD_FILES[usize::from(age) % OLD_FILES.len()]);
    let made_as = || old.map_or_else(|| settings(made_as), |OldFiles(_, settings)| settings());
    let (path, clock) = (directory.join("table"), ManualClock::new());
    // Just after the old files were last used.
    clock.set(Duration::from_secs(1_728_000_000) + 22 * MINUTE);
    let in_the_file = |builder: Builder| {
        let builder = match (old, ways >> 6) {
            (None, 0) => builder,
            (None, 1) => builder.clock(Clock::os()),
            _ => builder.clock(clock.clone()),
        };
        match is_saved {
            true => builder.saved_in(&path),
            false if inherits => builder.mapped(&path).inherit_from(&path),
            false => builder.mapped(&path),
        }
    };
    let _ = fs::remove_file(&path);
    if let Some(OldFiles(files, _)) = old {
        fs::write(&path, files[usize::from(is_saved)]).unwrap();
        // A file that names no boot is joined as it lies.
        bytes::write(&path, bytes::BOOT_ID, &[0, 0]);
        bytes::reseal(&path, is_saved);
    }
    // A limiter would write a saved file anew, in today's format.
    let first = (old.is_none() || !is_saved).then(|| in_the_file(made_as()).build().unwrap());
    if let Some(first) = &first {
        run_up_debts(first, keys, is_changed);
        if is_saved {
            first.save().unwrap();
        } else if is_rebooted {
            bytes::reboot(&path);
        }
    }
    // Dropped before the damage is done, since a limiter saves once more as it goes.
    let user = first.filter(|_| is_in_use);
    strike(&path, strokes, is_in_use);
    if let Some(user) = user {
        return exercise(&user, &clock);
    }
    if is_resealed {
        bytes::reseal(&path, is_saved);
    }
    let before = fs::read(&path).unwrap();
    let opened_as = if is_saved || inherits { settings(opened_as) } else { made_as() };
    match in_the_file(opened_as).build() {
        Ok(limiter) => exercise(&limiter, &clock),
        Err(error) if error.kind() == ErrorKind::BadFile => {
            assert!(before == fs::read(&path).unwrap(), "changed, though {error}");
        }
        Err(_) => {}
    }
    if let Ok(limiter) = Limiter::open(&path) {
        black_box(limiter.check(0).remaining());
    }
}

fn run_up_debts(limiter: &Limiter, keys: u8, changes_quota: bool) {
    for key in 0..keys.into() {
        let _ = limiter.check_n(key, key % 10 + 1);
    }
    let _ = limiter.plan(limiter.quota()).unwrap().check(0);
    let _ = [(); 3].map(|()| limiter.check_n(1, 10));
    if changes_quota {
        let quotas = [limiter.quota().with_count(20), Quota::new(20, 120 * MINUTE)];
        drop(quotas.map(|quota| limiter.control().unwrap().set_quota(quota)));
    }
}

fn strike(path: &Path, strokes: &[u8], is_in_use: bool) {
    let old = bytes::read(path);
    let mut words = old.clone();
    for &[low, high, how, reach, ref value @ ..] in strokes.as_chunks::<12>().0.iter().take(16) {
        let value = u64::from_le_bytes(*value);
        // Headers are few words, and get half of all strokes.
        let among = if how & 128 == 0 { words.len() } else { words.len().min(256) };
        let start = usize::from(u16::from_le_bytes([low, high])) % among;
        let length = if how & 64 == 0 { 1 } else { 4 * usize::from(reach) };
        for (offset, word) in words.iter_mut().skip(start).take(length).enumerate() {
            *word = match how % 8 {
                0 => value,
                1 => value.wrapping_mul(2 * offset as u64 + 1).rotate_left(offset as u32),
                2 => *word ^ 1 << (value % 64),
                3 => word.wrapping_add_signed((value as i8).into()),
                4 => value >> (reach % 64),
                5 => u64::MAX >> (value % 4),
                // Leaves tags, so that the keys meet the damage.
                _ if (start + offset) % 8 < 4 => *word,
                _ => *word & !(u64::MAX >> 2) | value >> 2,
            };
        }
    }
    // To forge a seal or the time, or to take the turn in a living process's name, is no accident.
    let seals = BANKS.into_iter().flat_map(|bank| [bank + 11, bank + 12]);
    for index in seals.chain([SPAN_END + 1, CHANGER]).filter(|_| is_in_use) {
        words[index] = old[index];
    }
    bytes::write(path, 0, &words);
}

fn read(decision: Decision) {
    black_box((decision.remaining(), decision.retry_after(), decision.reset_after()));
    black_box((decision.next_unit_after(), decision.delay()));
}

fn exercise(limiter: &Limiter, clock: &ManualClock) {
    let (control, plan) = (limiter.control().unwrap(), limiter.plan(limiter.quota()));
    let joint = Limits::new([limiter.clone(), limiter.clone()]);
    for round in 0..3 {
        for key in (0..KEYS).chain([300, 301, 302]) {
            read(limiter.peek(key));
            read(limiter.check_n(key, key % 12));
            let _ = plan.as_ref().map(|plan| read(plan.check(key)));
            let _ = joint.as_ref().map(|joint| read(joint.check(key)));
            drop(limiter.waiter().unwrap().reserve(key, 1, 60 * MINUTE));
            if let Ok(ledger) = limiter.ledger() {
                let _ = ledger.charge(key, 2).map(|receipt| receipt.settle(key % 4));
                read(ledger.force(key, 1));
            }
        }
        limiter.check_batch(0..KEYS, |_, decision| read(decision));
        if limiter.when_full() == WhenFull::Spill {
            // Enough to displace keys in most lines.
            limiter.check_batch((0..150).map(|key| (round, key)), |_, decision| read(decision));
        }
        black_box((limiter.keys_in_debt(), limiter.quota(), limiter.save().is_ok()));
        match round {
            0 => drop(
                [Quota::new(10, 30 * MINUTE), limiter.quota().with_count(5)]
                    .map(|quota| control.set_quota(quota)),
            ),
            1 => (0..KEYS).for_each(|key| control.reset(key)),
            _ => control.clear(),
        }
        clock.advance(25 * MINUTE);
    }
}
