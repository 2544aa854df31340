//! A share of requests or of clients, held exactly.

use std::fmt;
use std::str::FromStr;

use crate::input::Decimal;

const WHOLE: u128 = 1_000_000_000_000;

/// Parts in 10^12.
#[derive(Clone, Copy)]
pub struct Share(u128);

impl Share {
    pub const ONE_PERCENT: Self = Self(WHOLE / 100);

    /// The most out of `total` that stay within the share.
    pub fn of(self, total: usize) -> u64 {
        (total as u128 * self.0 / WHOLE) as u64
    }

    pub fn fraction(self) -> f64 {
        self.0 as f64 / WHOLE as f64
    }
}

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let percent = text.trim().strip_suffix('%');
        let number = percent.unwrap_or(text).trim();
        let digits = if percent.is_some() { 10 } else { 12 };
        match Decimal::parse(number.as_bytes()).and_then(|number| number.scaled(digits)) {
            Some(parts @ ..WHOLE) => Ok(Self(parts)),
            Some(_) if percent.is_some() => Err("a share must be below 100%".into()),
            Some(_) => Err(format!("write {number}% for a percentage; a fraction is below 1")),
            None => Err("write a percentage such as 0.5%, or a fraction such as 0.005".into()),
        }
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.0 as f64 / (WHOLE / 100) as f64)
    }
}
