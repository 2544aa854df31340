//! Tables in files.

#[cfg(target_os = "linux")]
mod bad;
#[cfg(target_os = "linux")]
mod bytes;
#[cfg(target_os = "linux")]
mod changes;
#[cfg(target_os = "linux")]
mod children;
#[cfg(target_os = "linux")]
mod clocks;
#[cfg(target_os = "linux")]
mod crashes;
#[cfg(target_os = "linux")]
mod damage;
#[cfg(target_os = "linux")]
mod floors;
#[cfg(target_os = "linux")]
mod forks;
#[cfg(target_os = "linux")]
mod format;
#[cfg(target_os = "linux")]
mod kinds;
#[cfg(target_os = "linux")]
mod mapped;
mod saved;

use std::path::PathBuf;
use std::time::Duration;

use ratecell::{Algorithm, Builder, Error, Limiter, ManualClock, Quota};
use tempfile::TempDir;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3_600);
/// A midnight.
const START: Duration = Duration::from_secs(20_000 * 86_400);

/// A directory, and a clock for the limiters in it.
struct Place {
    directory: TempDir,
    clock: ManualClock,
}

impl Place {
    fn new() -> Self {
        let clock = ManualClock::new();
        clock.set(START);
        // Saving waits for the disk, unless there is none.
        let directory = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        Self { directory, clock }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn builder(&self, quota: Quota, capacity: usize) -> Builder {
        Limiter::builder(quota, capacity).clock(self.clock.clone())
    }

    fn names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(&self.directory).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

/// Every way of counting. They take periods of whole hours, and counts that are multiples of ten.
const SHAPES: [fn(Builder) -> Builder; 9] = [
    |it| it.algorithm(Algorithm::Gcra),
    |it| it.algorithm(Algorithm::TokenBucket),
    |it| it.algorithm(Algorithm::TokenBucket).refill_every(6 * MINUTE),
    |it| it.algorithm(Algorithm::LeakyBucket),
    |it| it.algorithm(Algorithm::FixedWindow),
    |it| it.algorithm(Algorithm::SlidingWindowCounter),
    |it| it.algorithm(Algorithm::SlidingWindowCounter).sub_buckets(6),
    |it| it.algorithm(Algorithm::SlidingWindowLog),
    |it| it.algorithm(Algorithm::StrictWindow),
];

#[track_caller]
fn assert_fails<T>(result: Result<T, Error>, words: &str) {
    let message = result.err().expect("it should have failed").to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

/// Says that the calling test cannot run on this machine. `.ci/run` repeats such lines at its end.
#[cfg(target_os = "linux")]
fn leave_out(reason: &str) {
    use std::io::Write;
    let line = format!("left out {}: {reason}\n", std::thread::current().name().unwrap());
    // Not `eprintln!`, whose output a passing test would swallow.
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}
