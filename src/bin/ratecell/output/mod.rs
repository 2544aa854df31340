//! Shows results: as text, as JSON and as a web page.

pub mod html;
pub mod json;
mod tables;
pub mod text;
pub mod units;

use std::time::Duration;

use crate::load::Logs;
use crate::replay::Run;
use crate::suggest::Goal;

pub struct Report<'a> {
    pub logs: &'a Logs,
    /// At least one.
    pub runs: Vec<Run>,
    /// What the runs were chosen to meet, if they are suggestions.
    pub goal: Option<Goal>,
}

impl Report<'_> {
    fn requests(&self) -> u64 {
        self.logs.traffic.requests().len() as u64
    }

    fn clients(&self) -> u64 {
        self.logs.traffic.client_count() as u64
    }

    /// One sentence on what was read.
    fn summary(&self) -> String {
        let (first, last) = self.logs.traffic.span();
        let skipped = match self.logs.skipped() {
            0 => String::new(),
            lines => format!("; {} skipped", units::counted(lines, "line")),
        };
        format!(
            "{} from {}, {} to {} UTC{skipped}",
            units::counted(self.requests(), "request"),
            units::counted(self.clients(), "client"),
            units::instant(first).strftime("%F %T"),
            units::instant(last).strftime("%F %T"),
        )
    }

    /// The run that stands for the rest: the first, or of suggestions the first per minute.
    fn featured(&self) -> &Run {
        let per_minute =
            |run: &&Run| self.goal.is_some() && run.burst_window == Duration::from_secs(60);
        self.runs.iter().find(per_minute).unwrap_or(&self.runs[0])
    }
}
