//! Divides the time that a log covers into equal steps, for the charts.

use std::time::Duration;

use crate::input::Traffic;

const SECOND: u64 = 1_000_000_000;
const MAX_STEPS: u64 = 300;
/// Steps that read well on a clock, in seconds.
const STEPS: [u64; 13] = [1, 5, 10, 30, 60, 120, 300, 600, 1_800, 3_600, 10_800, 21_600, 43_200];

#[derive(Clone, Copy)]
pub struct Timeline {
    start: u64,
    step: u64,
    pub steps: usize,
}

impl Timeline {
    pub fn covering((first, last): (u64, u64)) -> Self {
        let least = (last - first).div_ceil(MAX_STEPS * SECOND);
        let seconds = STEPS.into_iter().find(|&step| step >= least);
        let step = seconds.unwrap_or(least.next_multiple_of(86_400)) * SECOND;
        let start = first - first % step;
        Self { start, step, steps: ((last - start) / step + 1) as usize }
    }

    pub fn step(&self) -> Duration {
        Duration::from_nanos(self.step)
    }

    pub fn index(&self, time: u64) -> usize {
        ((time - self.start) / self.step) as usize
    }

    pub fn time(&self, index: usize) -> u64 {
        self.start + index as u64 * self.step
    }

    /// The number of requests in each step.
    pub fn requests(&self, traffic: &Traffic) -> Vec<u64> {
        let before =
            |index| traffic.requests().partition_point(|request| request.time < self.time(index));
        (0..self.steps).map(|index| (before(index + 1) - before(index)) as u64).collect()
    }
}
