//! One JSON object a line, as nginx, Caddy and Traefik write.

use std::borrow::Cow;
use std::fmt;

use anyhow::Result;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::Options;
use super::fields::{self, Choice, Mismatch};
use super::lines::Line;
use super::sink::{Record, Sink};

/// How deep a field may lie. Caddy's deepest, `request.headers.X-Api-Key`, is at 3.
const MAX_DEPTH: usize = 6;
/// With the names cut short, this bounds what one line's list of fields can take.
const MAX_FIELDS: usize = 2_000;
const MAX_NAME: usize = 256;

const CADDYS_OWN: &str = "it is one of Caddy's own messages, not a line of its access log";

pub struct JsonLines {
    /// The way to each field of the line that the choice was made from.
    paths: Vec<Vec<String>>,
    pub choice: Choice,
}

impl JsonLines {
    /// `None` if the line is no JSON object.
    pub fn detect(text: &[u8], options: &Options) -> Option<Result<Self, Mismatch>> {
        with_object(text, |object| {
            if object.is_caddys_own() {
                return Err(Mismatch::Missing { found: 0, message: CADDYS_OWN.into() });
            }
            let mut paths = Vec::new();
            collect_paths(object, &mut Vec::new(), &mut paths);
            let names: Vec<String> = paths.iter().map(|path| path.join(".")).collect();
            fields::choose("JSON lines", &names, options).map(|choice| Self { paths, choice })
        })
    }

    pub fn read(&self, line: Line<'_>, sink: &mut Sink<'_>) -> Result<()> {
        let Choice { key, time, date, cost, method, target, address, .. } = self.choice;
        let accepted = with_object(line.text, |object| {
            if object.is_caddys_own() {
                sink.skip(line, CADDYS_OWN);
                return Ok(());
            }
            let values =
                [Some(key), Some(time), date, cost, method, target, address].map(|field| {
                    field.and_then(|field| object.find(&self.paths[field])).unwrap_or_default()
                });
            let [key, time, date, cost, method, target, address] =
                values.each_ref().map(|value| value.as_bytes());
            sink.accept(line, &Record { key, time, date, cost, method, target, address })
        });
        accepted.unwrap_or_else(|| {
            sink.skip(line, "it is not a JSON object");
            Ok(())
        })
    }
}

fn with_object<T>(text: &[u8], action: impl FnOnce(&Object<'_>) -> T) -> Option<T> {
    let text = text.trim_ascii();
    let text = text.strip_suffix(b",").unwrap_or(text);
    if !text.starts_with(b"{") {
        return None;
    }
    let text = String::from_utf8_lossy(text);
    if let Some(object) = Object::parse(&text) {
        return Some(action(&object));
    }
    // Without `escape=json`, nginx writes a quote as \x22.
    Object::parse(&text.replace("\\x", "\\u00")).map(|object| action(&object))
}

fn collect_paths(object: &Object<'_>, path: &mut Vec<String>, paths: &mut Vec<Vec<String>>) {
    for (Text(name), value) in &object.0 {
        if name.len() > MAX_NAME || paths.len() == MAX_FIELDS {
            continue;
        }
        path.push(name.to_string());
        match Object::parse(value.get()) {
            Some(inner) if path.len() < MAX_DEPTH => collect_paths(&inner, path, paths),
            Some(_) => {}
            None => paths.push(path.clone()),
        }
        path.pop();
    }
}

/// An object's members. Values stay unparsed, so that a time keeps all its digits.
struct Object<'a>(Vec<(Text<'a>, &'a RawValue)>);

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Object<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        text.starts_with('{').then(|| serde_json::from_str(text).ok())?
    }

    /// Caddy writes these among its requests. Some name an address that it listens on, and an
    /// error repeats the request that caused it.
    fn is_caddys_own(&self) -> bool {
        match self.find(&["logger"]).as_deref() {
            None => false,
            // Other programs may give their access log this name.
            Some("http") => self.find(&["addr"]).is_some(),
            Some(logger) => {
                matches!(logger.split('.').next(), Some("admin" | "http" | "tls"))
                    && !logger.contains(".access")
            }
        }
    }

    fn find(&self, path: &[impl AsRef<str>]) -> Option<Cow<'a, str>> {
        let (first, rest) = path.split_first()?;
        let first = first.as_ref();
        let (_, value) = self.0.iter().find(|(Text(name), _)| name.eq_ignore_ascii_case(first))?;
        let mut value = value.get();
        if !rest.is_empty() {
            return Self::parse(value)?.find(rest);
        }
        // Caddy logs each header as a list.
        if value.starts_with('[') {
            value = serde_json::from_str::<Vec<&RawValue>>(value).ok()?.first()?.get();
        }
        match value.as_bytes().first()? {
            b'"' => serde_json::from_str(value).ok().map(|Text(text)| text),
            b'-' | b'0'..=b'9' => Some(Cow::Borrowed(value)),
            _ => None,
        }
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;

        impl<'de> Visitor<'de> for Members {
            type Value = Object<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(24);
                while let Some(member) = map.next_entry()? {
                    members.push(member);
                }
                Ok(Object(members))
            }
        }

        deserializer.deserialize_map(Members)
    }
}
