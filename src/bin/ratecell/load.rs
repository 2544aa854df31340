//! Opens the files of a run, and tells the user what was doubtful in them.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::args::{Input, Misuse};
use crate::input::{self, Options, Source, Traffic, text::printable};
use crate::output::units::counted;
use crate::progress::Progress;
use crate::read_ahead::ReadAhead;
use crate::tell;

/// A time before this was a small number: perhaps a duration, or milliseconds since the start.
const YEAR_1973: u64 = 100_000_000 * 1_000_000_000;

pub struct Logs {
    pub traffic: Traffic,
    pub sources: Vec<Source>,
}

impl Logs {
    pub fn skipped(&self) -> u64 {
        self.sources.iter().map(|source| source.skipped).sum()
    }
}

/// Reads every file. `routes` keeps what a policy's rules and lists look at.
pub fn load(input: &Input, routes: bool) -> Result<Logs> {
    let standard_input = [PathBuf::from("-")];
    let paths = match &input.files[..] {
        [] if io::stdin().is_terminal() => {
            bail!(Misuse("name a log file, or pipe one to standard input".into()))
        }
        [] => &standard_input,
        paths => paths,
    };
    let options = Options {
        key: input.key.clone(),
        time: input.time.clone(),
        cost: input.cost.clone(),
        time_format: input.time_format.clone(),
        zone: input.zone.clone(),
        ipv6_prefix: input.ipv6_prefix.unwrap_or(128),
        routes,
    };
    // A misspelt last file is reported before the others are read.
    let sizes: Vec<_> =
        paths.iter().map(|path| size(path).context(name(path))).collect::<Result<_>>()?;
    let progress = Progress::reading(sizes.into_iter().sum());

    let mut traffic = Traffic::default();
    let mut read = |path: &Path| {
        let bytes = if is_standard_input(path) {
            ReadAhead::new(io::stdin())?
        } else {
            ReadAhead::new(File::open(path)?)?
        };
        input::read(&name(path), Counted { bytes, progress: &progress }, &options, &mut traffic)
    };
    let sources: Vec<_> =
        paths.iter().map(|path| read(path).context(name(path))).collect::<Result<_>>()?;
    traffic.finish();
    drop(progress);

    if traffic.requests().is_empty() {
        let names: Vec<&str> = sources.iter().map(|source| &*source.name).collect();
        bail!("{}: empty, so there is nothing to replay", names.join(", "));
    }
    sources.iter().for_each(|source| warn(source, routes));
    if traffic.span().0 < YEAR_1973 && input.time_format.is_none() {
        let advice = "if the field is no Unix time, pass --time or --time-format";
        tell("warning", format_args!("some times are read as seconds since 1970; {advice}"));
    }
    Ok(Logs { traffic, sources })
}

/// A path as it is shown.
pub fn name(path: &Path) -> String {
    if is_standard_input(path) {
        return "standard input".into();
    }
    printable(path.as_os_str().as_encoded_bytes())
}

fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

fn size(path: &Path) -> Result<Option<u64>> {
    if is_standard_input(path) {
        return Ok(None);
    }
    let metadata = fs::metadata(path)?;
    if metadata.is_dir() {
        bail!("this is a directory; name the files in it");
    }
    Ok(metadata.is_file().then_some(metadata.len()))
}

fn warn(source: &Source, routes: bool) {
    let name = &source.name;
    let Some(layout) = &source.layout else {
        return tell("warning", format_args!("{name} is empty"));
    };
    if let Some(first) = &source.first_skipped {
        let lines = counted(source.skipped, "unreadable line");
        tell("warning", format_args!("{name}: skipped {lines}; the first is {first}"));
    }
    if let Some(other) = &layout.other_key {
        let key = &layout.key;
        tell(
            "note",
            format_args!("{name}: clients are told apart by `{key}`; --key can choose `{other}`"),
        );
    }
    if routes && !layout.has_paths {
        tell("warning", format_args!("{name} has no paths, so no rule of a policy applies to it"));
    }
}

struct Counted<'a> {
    bytes: ReadAhead,
    progress: &'a Progress,
}

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(buffer).inspect(|&count| self.progress.advance(count as u64))
    }
}
