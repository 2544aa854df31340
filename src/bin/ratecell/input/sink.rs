//! Where every format hands its fields: they become a request, or a count of skipped lines.

use std::fmt;

use anyhow::{Result, bail};

use super::cost::CostReader;
use super::lines::Line;
use super::text::excerpt;
use super::time::{TimeFault, TimeReader};
use super::{Options, Origin, Traffic, client};

/// The text of one request's fields. Those that are absent or not wanted are empty.
#[derive(Default)]
pub struct Record<'a> {
    pub key: &'a [u8],
    pub time: &'a [u8],
    /// Used when `time` is only a time of day.
    pub date: &'a [u8],
    pub cost: &'a [u8],
    pub method: &'a [u8],
    /// A path, a URL or a whole request line.
    pub target: &'a [u8],
    /// Where the request came from, if the key is not an address.
    pub address: &'a [u8],
}

/// A line that could not be read.
pub struct Skipped {
    pub line: u64,
    pub reason: &'static str,
    pub text: String,
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.reason)?;
        if !self.text.is_empty() {
            write!(f, "\n    {}", self.text)?;
        }
        Ok(())
    }
}

pub struct Sink<'a> {
    options: &'a Options,
    traffic: &'a mut Traffic,
    pub times: TimeReader,
    pub costs: CostReader,
    pub requests: u64,
    pub skipped: u64,
    pub first_skipped: Option<Skipped>,
    key: Vec<u8>,
    route: Vec<u8>,
}

impl<'a> Sink<'a> {
    pub fn new(options: &'a Options, traffic: &'a mut Traffic) -> Self {
        Self {
            options,
            traffic,
            times: TimeReader::new(options.time_format.clone(), options.zone.clone()),
            costs: CostReader::default(),
            requests: 0,
            skipped: 0,
            first_skipped: None,
            key: Vec::new(),
            route: Vec::new(),
        }
    }

    pub fn skip(&mut self, line: Line<'_>, reason: &'static str) {
        self.skipped += 1;
        self.first_skipped.get_or_insert_with(|| Skipped {
            line: line.number,
            reason,
            text: excerpt(line.text, 160),
        });
    }

    pub fn accept(&mut self, line: Line<'_>, record: &Record<'_>) -> Result<()> {
        let joined;
        let time = match record.time.trim_ascii() {
            time @ ([_, b':', ..] | [_, _, b':', ..]) if !record.date.is_empty() => {
                joined = [record.date.trim_ascii(), b" ", time].concat();
                &joined
            }
            time => time,
        };
        let time = match self.times.read(time) {
            Ok(time) => Ok(time),
            Err(TimeFault::Unreadable(reason)) => Err(reason),
            Err(TimeFault::Ambiguous(doubt)) => {
                bail!("line {}: the time `{}` {doubt}", line.number, excerpt(time, 40))
            }
        };
        let key = record.key.trim_ascii();
        let cost = self
            .options
            .cost
            .as_ref()
            .map(|_| self.costs.read(record.cost.trim_ascii(), line.number));
        match (time, key, cost.transpose()) {
            (Err(reason), ..) | (.., Err(reason)) => self.skip(line, reason),
            (_, b"" | b"-", _) => self.skip(line, "it names no client (see --key)"),
            (Ok(time), _, Ok(cost)) => {
                let route =
                    self.options.routes.then(|| (route(record, &mut self.route), origin(record)));
                let key = client::canonical(key, self.options.ipv6_prefix, &mut self.key);
                self.traffic.push(time, key, cost, route)?;
                self.requests += 1;
            }
        }
        Ok(())
    }
}

fn origin(record: &Record<'_>) -> Origin {
    match client::address(record.key) {
        Some(address) => Origin::Key(address),
        None => client::address(record.address).map_or(Origin::Unknown, Origin::Beside),
    }
}

/// The method, a space and the path.
fn route<'a>(record: &Record<'_>, route: &'a mut Vec<u8>) -> &'a [u8] {
    let (method, path) = method_and_path(record.target.trim_ascii());
    route.clear();
    route.extend_from_slice(method.unwrap_or(record.method.trim_ascii()));
    route.make_ascii_uppercase();
    route.push(b' ');
    route.extend_from_slice(path);
    route
}

/// Takes apart `GET /path?query HTTP/1.1`, `/path?query` or `https://host/path`.
pub fn method_and_path(target: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let mut words = target.split(|&byte| byte == b' ');
    let (method, mut path) = match (words.next(), words.next()) {
        (Some(method), Some(path)) if !method.contains(&b'/') => (Some(method), path),
        _ => (None, target),
    };
    path = &path[..memchr::memchr(b'?', path).unwrap_or(path.len())];
    if let Some(rest) = path.strip_prefix(b"http://").or(path.strip_prefix(b"https://")) {
        path = memchr::memchr(b'/', rest).map_or(b"/", |slash| &rest[slash..]);
    }
    (method, path)
}
