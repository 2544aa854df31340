//! Numbers as people read them.

use std::time::Duration;

use indicatif::BinaryBytes;
use jiff::Timestamp;

/// `30,969`
pub fn number(value: impl Into<u128>) -> String {
    let value = value.into();
    match value / 1_000 {
        0 => value.to_string(),
        thousands => format!("{},{:03}", number(thousands), value % 1_000),
    }
}

/// `1 client`, `2 clients`
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// A share that is not zero never prints as zero.
pub fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole as f64 {
        _ if part == 0 => "0%".into(),
        ..0.01 => "<0.01%".into(),
        share => format!("{share:.2}%"),
    }
}

pub fn bytes(count: usize) -> String {
    BinaryBytes(count as u64).to_string()
}

/// A measured time, to two units.
pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        _ if time.is_zero() => "0s".into(),
        0 => format!("{}ms", time.as_nanos().div_ceil(1_000_000)),
        1..60 => format!("{:.1}s", time.as_secs_f64()),
        seconds @ ..3_600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h {:02}m", seconds / 3_600, seconds / 60 % 60),
        seconds => format!("{}d {:02}h", number(seconds / 86_400), seconds / 3_600 % 24),
    }
}

/// A set time, exactly, as a quota or a policy file takes it: `10s`, `1min`.
pub fn period(time: Duration) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1_000, "s"), (1, "ms")];
    let nanos = time.as_nanos();
    match units.into_iter().find(|(millis, _)| nanos.is_multiple_of(millis * 1_000_000)) {
        Some((millis, unit)) => format!("{}{unit}", time.as_millis() / millis),
        None => format!("{nanos}ns"),
    }
}

pub fn instant(nanos: u64) -> Timestamp {
    Timestamp::from_nanosecond(nanos.into()).unwrap_or(Timestamp::MAX)
}
