//! Which answers to a request leave its charge standing.

use std::fmt;

/// By HTTP status. The default counts every request.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Outcomes {
    pub(crate) count_only: Option<Vec<u16>>,
    pub(crate) refund_on: Vec<u16>,
}

impl Outcomes {
    pub(crate) fn counts_all(&self) -> bool {
        self.count_only.is_none() && self.refund_on.is_empty()
    }

    pub(crate) fn counts(&self, status: u16) -> bool {
        self.count_only.as_ref().is_none_or(|counted| counted.contains(&status))
            && !self.refund_on.contains(&status)
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        let mut listed = self.count_only.iter().flatten().chain(&self.refund_on);
        if let Some(wrong) = listed.find(|status| !(100..=599).contains(*status)) {
            return Err(format!("{wrong} is not an HTTP status; they run from 100 to 599"));
        }
        if !(100..=599).any(|status| self.counts(status)) {
            return Err("count_only and refund_on leave no status to count".to_owned());
        }
        Ok(())
    }
}

/// A clause for each setting, with a comma before it.
impl fmt::Display for Outcomes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(counted) = &self.count_only {
            write!(f, ", counting only {}", ranges(counted))?;
        }
        if !self.refund_on.is_empty() {
            write!(f, ", refunded on {}", ranges(&self.refund_on))?;
        }
        Ok(())
    }
}

fn ranges(statuses: &[u16]) -> String {
    let mut sorted = statuses.to_vec();
    sorted.sort_unstable();
    sorted.dedup();
    let runs = sorted.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first} to {last}"),
        lone => lone[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(" and ")
}
