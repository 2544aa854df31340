//! Whether anything else uses the host, by the kernel's counts of CPU time.
//!
//! All of the host's CPUs count, and not only ours, because they share caches and memory.

use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::harness::threads::cpus;

/// `/proc` counts in hundredths of a second, whatever the kernel's own tick.
const TICKS_PER_SECOND: f64 = 100.0;
/// The CPUs that others may keep busy without a warning. One thread that loses a quarter of its CPU
/// shows in the figures.
const TOLERATED_CPUS: f64 = 0.25;
/// What more is tolerated for each CPU of the host: a large idle host has more chores, and the
/// kernel only samples the CPUs' time while it measures ours exactly.
const TOLERATED_PER_CPU: f64 = 0.01;
const LOOK_BEFORE: Duration = Duration::from_millis(300);

pub fn warnings_before() -> impl Iterator<Item = String> {
    let busy = Watch::start().and_then(|watch| {
        thread::sleep(LOOK_BEFORE);
        watch.warning("before the run")
    });
    let allowed = thread::available_parallelism().map_or(cpus(), usize::from);
    let throttled = (allowed < cpus()).then(|| {
        format!("a cgroup gives this process the time of only {allowed} of its {} CPUs.", cpus())
    });
    busy.into_iter().chain(throttled)
}

pub struct Watch {
    began: Instant,
    at_start: Ticks,
}

impl Watch {
    /// `None` where there is no `/proc`.
    pub fn start() -> Option<Self> {
        Some(Self { began: Instant::now(), at_start: Ticks::read()? })
    }

    /// Call this after waiting for any child process, whose time counts as ours only then.
    pub fn warning(&self, when: &str) -> Option<String> {
        let complaint = Ticks::read()?.complaint(&self.at_start, self.began.elapsed())?;
        Some(format!("the host was busy {when}: {complaint}."))
    }
}

/// CPU time so far.
struct Ticks {
    /// Of all processes, without interrupts.
    busy: f64,
    /// What a hypervisor gave to other guests while this one wanted to run.
    stolen: f64,
    /// Of this process and its finished children.
    ours: f64,
    cpus: usize,
}

impl Ticks {
    fn read() -> Option<Self> {
        let read = |path| fs::read_to_string(path).ok();
        Self::parse(&read("/proc/stat")?, &read("/proc/self/stat")?)
    }

    /// The fields are those of proc_stat(5) and proc_pid_stat(5).
    fn parse(host: &str, process: &str) -> Option<Self> {
        let numbers = |text: &str, skip, take| -> Option<Vec<f64>> {
            text.split_whitespace().skip(skip).take(take).map(|it| it.parse().ok()).collect()
        };
        let [user, nice, system, _idle, _iowait, _irq, _softirq, stolen] = numbers(host, 1, 8)?[..]
        else {
            return None;
        };
        // The process's name may hold spaces. `utime`, `stime`, `cutime` and `cstime` follow it.
        let ours = numbers(process.rsplit_once(')')?.1, 11, 4)?.iter().sum();
        let cpus = host.lines().skip(1).filter(|line| line.starts_with("cpu")).count();
        Some(Self { busy: user + nice + system, stolen, ours, cpus })
    }

    fn complaint(&self, before: &Self, elapsed: Duration) -> Option<String> {
        let in_cpus = |ticks: f64| ticks.max(0.0) / TICKS_PER_SECOND / elapsed.as_secs_f64();
        let others = in_cpus((self.busy - before.busy) - (self.ours - before.ours));
        let stolen = in_cpus(self.stolen - before.stolen);
        (others + stolen > TOLERATED_CPUS + TOLERATED_PER_CPU * self.cpus as f64).then(|| {
            format!("other processes used {others:.1} CPUs, and the hypervisor took {stolen:.1}")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn complaint_after_ten_seconds(busy: u32, stolen: u32, children: u32) -> Option<String> {
        let ticks = |busy, stolen, children| {
            let host = format!("cpu  {busy} 0 7 900 1 2 3 {stolen} 0 0\ncpu0 0\ncpu1 0\nintr 5\n");
            let process = format!("9 (a) b) R 1 9 9 0 -1 0 80 0 0 0 4 2 {children} 0 20 0 1");
            Ticks::parse(&host, &process).unwrap()
        };
        ticks(busy, stolen, children).complaint(&ticks(0, 0, 0), Duration::from_secs(10))
    }

    #[test]
    fn our_own_time_is_no_reason_to_warn() {
        assert_eq!(complaint_after_ten_seconds(2_000, 10, 1_950), None);
    }

    #[test]
    fn other_processes_and_stolen_time_are() {
        assert!(complaint_after_ten_seconds(2_000, 0, 1_500).unwrap().contains("used 0.5 CPUs"));
        assert!(complaint_after_ten_seconds(1_000, 400, 1_000).unwrap().contains("took 0.4"));
    }
}
