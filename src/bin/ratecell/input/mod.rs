//! Turns logs into [`Traffic`]. Nothing here knows of limiters, so the fuzzer compiles it alone.

mod access;
mod cells;
mod client;
mod cost;
mod detect;
mod fields;
mod json;
mod lines;
mod names;
mod number;
mod sink;
mod table;
pub mod text;
mod time;
mod traffic;

use std::io::{self, Cursor, Read};

use anyhow::{Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use jiff::tz::TimeZone;

use detect::{Detector, Format};
use lines::Lines;
pub use number::Decimal;
use sink::Sink;
pub use sink::Skipped;
pub use time::TimeFormat;
pub use traffic::{Origin, Request, Traffic};

/// What the flags say about reading logs.
pub struct Options {
    pub key: Option<String>,
    pub time: Option<String>,
    pub cost: Option<String>,
    pub time_format: Option<TimeFormat>,
    /// The zone of times that name none.
    pub zone: TimeZone,
    pub ipv6_prefix: u8,
    /// Whether to keep each request's method, path and address, which only a policy looks at.
    pub routes: bool,
}

/// How one file was read.
pub struct Source {
    pub name: String,
    /// `None` for an empty file.
    pub layout: Option<Layout>,
    pub requests: u64,
    pub skipped: u64,
    pub first_skipped: Option<Skipped>,
}

/// A file's format and the fields that were taken from it.
pub struct Layout {
    pub format: &'static str,
    pub key: String,
    pub time: String,
    /// Another field that could as well have named the client.
    pub other_key: Option<String>,
    pub has_paths: bool,
}

/// Adds the requests in one file to `traffic`.
pub fn read(
    name: &str,
    bytes: impl Read,
    options: &Options,
    traffic: &mut Traffic,
) -> Result<Source> {
    let mut lines = Lines::new(unpack(bytes)?);
    let mut sink = Sink::new(options, traffic);
    let mut detector = Detector::default();
    let mut format: Option<Format> = None;

    while let Some(line) = lines.next()? {
        if format.as_ref().is_none_or(|format| format.yields_to(line, options, &sink)) {
            format = detector.examine(line, options, &mut sink)?;
        }
        if let Some(format) = &mut format {
            format.read(line, &mut sink)?;
        }
    }
    match &mut format {
        Some(format) => format.finish(&mut sink)?,
        None => detector.finish(&sink)?,
    }
    if format.is_some() && sink.requests == 0 {
        match &sink.first_skipped {
            Some(first) => bail!("no line is readable; the first is {first}"),
            None => bail!("there is a header, but no request below it"),
        }
    }
    sink.costs.finish()?;
    let source = Source {
        name: name.to_owned(),
        layout: format.map(Format::into_layout),
        requests: sink.requests,
        skipped: sink.skipped,
        first_skipped: sink.first_skipped,
    };
    traffic.number_clients()?;
    Ok(source)
}

/// Undoes gzip, and the UTF-16 that a byte-order mark announces.
fn unpack<'a>(mut bytes: impl Read + 'a) -> Result<impl Read + 'a> {
    let mut magic = Vec::new();
    bytes.by_ref().take(4).read_to_end(&mut magic)?;
    let bytes = Cursor::new(magic.clone()).chain(bytes);
    let plain: Box<dyn Read + 'a> = match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(Gzip(MultiGzDecoder::new(bytes))),
        [b'P', b'K', 3, 4] | [0xd0, 0xcf, 0x11, 0xe0] => {
            bail!("this is a workbook or a zip archive; save it as CSV, or unpack it")
        }
        [0x28, 0xb5, 0x2f, 0xfd] | [0xfd, b'7', b'z', b'X'] | [b'B', b'Z', b'h', _] => {
            bail!("this is compressed, but not with gzip; pipe it through zstdcat, xzcat or bzcat")
        }
        _ => Box::new(bytes),
    };
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain))
}

/// The decoder's own errors do not say that they are about gzip.
struct Gzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|cause| {
            io::Error::new(cause.kind(), format!("its gzip data is cut short or damaged ({cause})"))
        })
    }
}
