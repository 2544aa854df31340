//! Starts the command in a scratch directory, and makes small logs for it.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;
use tempfile::TempDir;

pub const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/sample.log");
/// 2024-01-31T13:04:00Z, the start of a minute.
pub const START: u64 = 1_706_706_240;

pub struct Scratch(TempDir);

pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.path().join(name), content).unwrap();
        self
    }

    #[cfg(target_os = "linux")]
    pub fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// `line` is split at spaces; a `~` stands for a space within an argument, and `SAMPLE` for
    /// the sample log.
    pub fn command(&self, line: &str) -> Command {
        let argument =
            |word: &str| if word == "SAMPLE" { SAMPLE.into() } else { word.replace('~', " ") };
        let mut command = Command::new(env!("CARGO_BIN_EXE_ratecell"));
        command.args(line.split_whitespace().map(argument)).current_dir(self.0.path());
        command.stdin(Stdio::null());
        command
    }

    pub fn run(&self, line: &str) -> Finished {
        finish(&mut self.command(line))
    }

    pub fn run_on(&self, line: &str, input: &str) -> Finished {
        finish(self.command(line).stdin(fs::File::open(self.0.path().join(input)).unwrap()))
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --json")).json()
    }
}

pub fn finish(command: &mut Command) -> Finished {
    let output = command.output().unwrap();
    Finished {
        status: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

impl Finished {
    #[track_caller]
    pub fn success(&self) -> &str {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        &self.stdout
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(self.success()).unwrap()
    }

    #[track_caller]
    pub fn assert_fails(&self, status: i32, words: &[&str]) {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        assert_eq!(self.stdout, "");
        assert_mentions(&self.stderr, words);
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no {word:?} in:\n{text}");
    }
}

/// One field of every result.
pub fn column(report: &Value, field: &str) -> Value {
    report["results"].as_array().unwrap().iter().map(|result| result[field].clone()).collect()
}

/// A CSV of clients and their seconds after [`START`].
pub fn csv<'a>(requests: impl IntoIterator<Item = (&'a str, u64)>) -> String {
    let row = |(client, second)| format!("{client},{}\n", START + second);
    "client,time\n".to_owned() + &String::from_iter(requests.into_iter().map(row))
}

/// A line of the common log format, `second` seconds after [`START`].
pub fn access(client: &str, second: u64, request: &str) -> String {
    let time = jiff::Timestamp::from_second((START + second) as i64).unwrap();
    format!(
        "{client} - - [{}] \"{request} HTTP/1.1\" 200 512\n",
        time.strftime("%d/%b/%Y:%T +0000")
    )
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// Runs `line` on real logs, which lie outside the repository.
pub fn on_real_logs(names: &[&str], line: &str) -> Value {
    let paths = names.iter().map(|name| crate::real_data::path(name));
    finish(Scratch::new().command(line).arg("--json").args(paths)).json()
}
