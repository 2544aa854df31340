//! Finds a file's format: the first line that is a request or a header settles it.

use anyhow::{Result, bail};

use super::access::AccessLog;
use super::fields::Mismatch;
use super::json::JsonLines;
use super::lines::{Line, TOO_LONG};
use super::sink::Sink;
use super::table::{SEPARATORS, Table};
use super::{Layout, Options};

/// A file in which none of so many lines is recognised is no log.
const MAX_UNRECOGNISED: u64 = 10_000;
/// So many lines above a header are a title. More are data that lack their header.
const MAX_TITLE: u64 = 30;

pub enum Format {
    Access(AccessLog),
    Json(JsonLines),
    Table(Table),
}

impl Format {
    pub fn read(&mut self, line: Line<'_>, sink: &mut Sink<'_>) -> Result<()> {
        if line.too_long {
            self.finish(sink)?;
            sink.skip(line, TOO_LONG);
            return Ok(());
        }
        match self {
            Self::Table(table) => table.read(line, sink),
            _ if line.is_blank() => Ok(()),
            Self::Access(log) => log.read(line, sink),
            Self::Json(json) => json.read(line, sink),
        }
    }

    pub fn finish(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        match self {
            Self::Table(table) => table.flush(sink),
            Self::Access(_) | Self::Json(_) => Ok(()),
        }
    }

    /// Whether this line is the real header, and what was taken for one was a title such as
    /// `Account,Acme,Date,2024-03-05`.
    pub fn yields_to(&self, line: Line<'_>, options: &Options, sink: &Sink<'_>) -> bool {
        let is_header =
            |separator| matches!(Table::detect(line.text, separator, options), Some(Ok(_)));
        // Every row has the columns that are chosen by number.
        let by_number =
            |flag: &Option<String>| flag.as_ref().is_some_and(|flag| flag.parse::<usize>().is_ok());
        sink.requests == 0
            && line.number <= MAX_TITLE
            && matches!(self, Self::Table(table) if !table.could_hold(line))
            && !by_number(&options.time)
            && SEPARATORS.into_iter().any(is_header)
    }

    pub fn into_layout(self) -> Layout {
        match self {
            Self::Access(log) => log.layout,
            Self::Json(json) => json.choice.layout,
            Self::Table(table) => table.choice.layout,
        }
    }
}

#[derive(Default)]
pub struct Detector {
    /// The line that came nearest to being understood: how near, and what it lacked.
    nearest: Option<(u8, String)>,
}

impl Detector {
    /// The format, if this line shows it. Otherwise the line is skipped.
    pub fn examine(
        &mut self,
        line: Line<'_>,
        options: &Options,
        sink: &mut Sink<'_>,
    ) -> Result<Option<Format>> {
        if line.is_blank() {
            return Ok(None);
        }
        let format = self.recognise(line, options)?;
        match &format {
            Some(Format::Access(_)) => {}
            Some(Format::Json(JsonLines { choice, .. }) | Format::Table(Table { choice, .. })) => {
                if choice.in_milliseconds {
                    sink.times.expect_milliseconds();
                }
            }
            None if line.too_long => sink.skip(line, TOO_LONG),
            None => sink.skip(line, "it is neither a request nor a header"),
        }
        if matches!(format, Some(Format::Table(_))) && sink.skipped <= MAX_TITLE {
            (sink.skipped, sink.first_skipped) = (0, None);
        }
        if format.is_none() && sink.skipped >= MAX_UNRECOGNISED {
            self.finish(sink)?;
        }
        Ok(format)
    }

    /// Says why no format was found, unless the file is empty.
    pub fn finish(&self, sink: &Sink<'_>) -> Result<()> {
        match (&self.nearest, &sink.first_skipped) {
            (Some((_, lack)), _) => bail!("no line is readable; {lack}"),
            (None, Some(first)) => bail!(
                "no line is readable as an access log, JSON lines, or CSV or TSV with a header; \
                 the first is {first}"
            ),
            (None, None) => Ok(()),
        }
    }

    fn recognise(&mut self, line: Line<'_>, options: &Options) -> Result<Option<Format>> {
        if let Some(json) = JsonLines::detect(line.text, options) {
            return Ok(self.weigh(line, json)?.map(Format::Json));
        }
        if line.number <= MAX_TITLE
            && let [b'[' | b'{'] | [b'[', b'{', ..] = line.text.trim_ascii()
        {
            let advice = "this JSON is not one object a line; `jq -c '.[]'` rewrites an array, \
                          and `jq -c .` indented objects";
            self.note(line, 2, advice);
            return Ok(None);
        }
        if AccessLog::recognises(line.text) {
            return AccessLog::new(options).map(|log| Some(Format::Access(log)));
        }
        for separator in SEPARATORS {
            if let Some(table) = Table::detect(line.text, separator, options)
                && let Some(table) = self.weigh(line, table)?
            {
                return Ok(Some(Format::Table(table)));
            }
        }
        Ok(None)
    }

    fn weigh<T>(&mut self, line: Line<'_>, attempt: Result<T, Mismatch>) -> Result<Option<T>> {
        match attempt {
            Ok(format) => return Ok(Some(format)),
            Err(Mismatch::Unclear(message)) => bail!("line {}: {message}", line.number),
            Err(Mismatch::Missing { found, message }) => self.note(line, found, &message),
        }
        Ok(None)
    }

    fn note(&mut self, line: Line<'_>, nearness: u8, lack: &str) {
        if self.nearest.as_ref().is_none_or(|(best, _)| nearness > *best) {
            self.nearest = Some((nearness, format!("line {}: {lack}", line.number)));
        }
    }
}
