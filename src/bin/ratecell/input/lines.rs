//! Splits bytes into lines, in bounded memory.

use std::io::{self, Read};

/// The longest line that is read. Servers cap a request's headers far below this.
pub const MAX_LINE: usize = 1 << 20;
pub const TOO_LONG: &str = "it is longer than 1 MiB";

/// Small for the fuzzers, so that their short inputs have lines that span two reads.
const CHUNK: usize = if cfg!(fuzzing) { 256 } else { 1 << 16 };

#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub number: u64,
    /// Without its line end. Empty if the line is too long.
    pub text: &'a [u8],
    pub too_long: bool,
    /// The time that a wrapper gave it, if any.
    pub stamp: &'a [u8],
}

impl<'a> Line<'a> {
    pub fn new(number: u64, text: &'a [u8]) -> Self {
        Self { number, text, too_long: false, stamp: b"" }
    }

    pub fn is_blank(&self) -> bool {
        !self.too_long && self.text.trim_ascii_start().is_empty()
    }
}

/// Lines that end in LF, CRLF or CR.
pub struct Lines<R> {
    reader: R,
    buffer: Vec<u8>,
    /// `buffer[start..end]` has been read and not yet handed out.
    start: usize,
    end: usize,
    number: u64,
    after_cr: bool,
}

impl<R: Read> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, buffer: Vec::new(), start: 0, end: 0, number: 0, after_cr: false }
    }

    pub fn next(&mut self) -> io::Result<Option<Line<'_>>> {
        if self.start == self.end && !self.refill()? {
            return Ok(None);
        }
        if std::mem::take(&mut self.after_cr) && self.buffer[self.start] == b'\n' {
            self.start += 1;
        }
        let mut too_long = false;
        let mut length = 0;
        let terminated = loop {
            let unsearched = &self.buffer[self.start + length..self.end];
            if let Some(at) = memchr::memchr2(b'\n', b'\r', unsearched) {
                length += at;
                self.after_cr = unsearched[at] == b'\r';
                break true;
            }
            length += unsearched.len();
            if length > MAX_LINE {
                (too_long, length, self.start) = (true, 0, self.end);
            }
            if !self.refill()? {
                break false;
            }
        };
        if !terminated && length == 0 && !too_long {
            return Ok(None);
        }
        too_long |= length > MAX_LINE;
        let text = &self.buffer[self.start..][..if too_long { 0 } else { length }];
        self.start += length + usize::from(terminated);
        self.number += 1;
        // Files joined by `cat` keep their byte-order marks.
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        Ok(Some(Line { too_long, ..Line::new(self.number, text) }))
    }

    /// Reads more behind what is left; false at the end of the input.
    fn refill(&mut self) -> io::Result<bool> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.buffer.len() < self.end + CHUNK {
            self.buffer.resize(self.end + CHUNK, 0);
        }
        loop {
            match self.reader.read(&mut self.buffer[self.end..][..CHUNK]) {
                Ok(count) => {
                    self.end += count;
                    return Ok(count > 0);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crlf_split_between_two_reads_is_one_line_end() {
        let mut lines = Lines::new(b"a\r".chain(&b"\nb\rc\n\nd"[..]));
        for (number, text) in (1..).zip(["a", "b", "c", "", "d"]) {
            let line = lines.next().unwrap().unwrap();
            assert_eq!((line.number, line.text), (number, text.as_bytes()));
        }
        assert!(lines.next().unwrap().is_none());
    }

    #[test]
    fn a_line_past_the_limit_is_dropped_without_being_held() {
        let line_of = |length: usize| io::repeat(b'x').take(length as u64).chain(&b"\n"[..]);
        let input = line_of(MAX_LINE)
            .chain(line_of(MAX_LINE + 1))
            .chain(line_of(20 * MAX_LINE))
            .chain(line_of(1));
        let mut lines = Lines::new(input);
        for expected in [(MAX_LINE, false), (0, true), (0, true), (1, false)] {
            let line = lines.next().unwrap().unwrap();
            assert_eq!((line.text.len(), line.too_long), expected);
        }
        assert!(lines.buffer.len() <= MAX_LINE + CHUNK);
    }
}
