//! Numbers as logs and spreadsheets write them, read without the rounding of a float.

/// `digits` × 10^`exponent`.
#[derive(Clone, Copy)]
pub struct Decimal {
    digits: u128,
    pub exponent: i32,
}

impl Decimal {
    /// Reads `12`, `12.5`, `12,5` and `1.25e1`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (mut digits, mut count, mut point, mut exponent) = (0u128, 0, None, 0);
        for (at, &byte) in text.iter().enumerate() {
            match byte {
                b'0'..=b'9' if count < 38 => {
                    digits = digits * 10 + u128::from(byte - b'0');
                    count += 1;
                }
                b'.' | b',' if point.is_none() => point = Some(count),
                b'e' | b'E' => {
                    exponent = str::from_utf8(&text[at + 1..]).ok()?.parse::<i8>().ok()?;
                    break;
                }
                _ => return None,
            }
        }
        let exponent = i32::from(exponent) - (count - point.unwrap_or(count));
        (count > 0).then_some(Self { digits, exponent })
    }

    /// The value × 10^`shift`, rounded down.
    pub fn scaled(self, shift: i32) -> Option<u128> {
        let exponent = self.exponent + shift;
        match 10u128.checked_pow(exponent.unsigned_abs()) {
            Some(power) if exponent >= 0 => self.digits.checked_mul(power),
            Some(power) => Some(self.digits / power),
            None => (exponent < 0).then_some(0),
        }
    }

    pub fn whole(self) -> Option<u64> {
        let whole = self.scaled(0)?;
        let back = Self { digits: whole, exponent: 0 };
        let exact = self.exponent >= 0 || back.scaled(-self.exponent) == Some(self.digits);
        u64::try_from(whole).ok().filter(|_| exact)
    }
}

/// The digits of a number grouped as `1,234,567`, `1.234.567` or `1 234 567`.
pub fn in_thousands(text: &str) -> Option<String> {
    let separator = text.chars().find(|letter| ",. '\u{a0}\u{202f}".contains(*letter))?;
    let (first, rest) = text.split_once(separator)?;
    let is_grouped = matches!(first.len(), 1..=3)
        && !first.starts_with('0')
        && rest.split(separator).all(|group| group.len() == 3);
    is_grouped.then(|| text.replace(separator, ""))
}
