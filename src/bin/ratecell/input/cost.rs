//! Reads requests' costs, and settles from the whole file what `2.000` means.

use anyhow::{Result, bail};

use super::number::{Decimal, in_thousands};

const NOT_WHOLE: &str = "its cost is not a whole number";
const MARKS: [char; 2] = ['.', ','];

/// Takes `2.000` and `2,000` as thousands. [`finish`](Self::finish) says whether that was safe.
#[derive(Default)]
pub struct CostReader {
    /// Whether any cost showed that the file does not pad its numbers with three decimals.
    unpadded: bool,
    /// For each of [`MARKS`], the first cost that could have it as a decimal mark, and its line.
    doubtful: [Option<(u64, String)>; 2],
    /// For each, whether some cost surely has.
    is_decimal: [bool; 2],
}

impl CostReader {
    pub fn read(&mut self, text: &[u8], line: u64) -> Result<u64, &'static str> {
        // Access logs write this for no bytes.
        if text == b"-" {
            return Ok(0);
        }
        let text = str::from_utf8(text).map_err(|_| NOT_WHOLE)?;
        if let Ok(cost) = text.parse() {
            self.unpadded |= cost > 0;
            return Ok(cost);
        }
        let mark = MARKS.iter().position(|&mark| text.matches(mark).count() == 1);
        let Some(digits) = in_thousands(text) else {
            let number = Decimal::parse(text.as_bytes()).ok_or(NOT_WHOLE)?;
            // Spreadsheets turn to exponents for single large numbers.
            if let Some(mark) = mark.filter(|_| !text.contains(['e', 'E'])) {
                self.is_decimal[mark] = true;
            }
            return number.whole().ok_or(NOT_WHOLE);
        };
        let cost = digits.parse().map_err(|_| NOT_WHOLE)?;
        self.unpadded |= mark.is_none() || !text.ends_with(".000");
        if let Some(mark) = mark {
            self.doubtful[mark].get_or_insert_with(|| (line, text.to_owned()));
        }
        Ok(cost)
    }

    pub fn finish(&self) -> Result<()> {
        for (doubtful, is_decimal) in self.doubtful.iter().zip(self.is_decimal) {
            if let Some((line, text)) = doubtful
                && (is_decimal || !self.unpadded)
            {
                bail!(
                    "line {line}: the cost `{text}` could have decimals or thousands; \
                     give --cost a field of plain whole numbers"
                );
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(texts: &[&str]) -> Result<Vec<Option<u64>>> {
        let mut reader = CostReader::default();
        let costs = (1..).zip(texts).map(|(line, text)| reader.read(text.as_bytes(), line).ok());
        let costs = costs.collect();
        reader.finish().map(|()| costs)
    }

    #[test]
    fn costs_are_read_as_spreadsheets_write_them() {
        for text in ["1200", "1,200", "1.200", "1\u{a0}200", "1200.0", "1.2E+03"] {
            assert_eq!(read(&[text]).unwrap(), [Some(1200)], "{text}");
        }
    }

    #[test]
    fn a_cost_that_is_not_whole_is_refused() {
        for text in ["", "n/a", "-5", "1.5", "0.125", "1,200.000", "1e30", "1e-99"] {
            assert_eq!(read(&[text]).unwrap(), [None], "{text}");
        }
    }

    #[test]
    fn other_costs_show_that_a_point_marks_thousands() {
        for (other, cost) in [("5", 5), ("1.500", 1_500), ("3.000.000", 3_000_000)] {
            assert_eq!(read(&["2.000", other]).unwrap(), [Some(2_000), Some(cost)]);
        }
    }

    #[test]
    fn a_mark_that_may_be_decimal_puts_the_file_in_doubt() {
        for texts in [["2.000", "7.000"], ["2.000", "0"], ["1.250", "0.125"], ["1,250", "3,5"]] {
            let error = read(&texts).unwrap_err().to_string();
            assert!(error.starts_with(&format!("line 1: the cost `{}`", texts[0])), "{error}");
        }
    }
}
