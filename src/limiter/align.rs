//! Tells a limiter's clock the period of its fixed windows, to keep in step with the wall clock.

use crate::{Algorithm, Limiter, Settings, time};

impl Limiter {
    /// For a new handle on a table, and after each change of quota.
    pub(crate) fn align_windows(&self) {
        let Settings { quota: first, algorithm, .. } = self.shared.shape.settings;
        self.shared.timeline.align_windows(|| match algorithm {
            Algorithm::FixedWindow => {
                // A file that is joined may have had its quota changed. A new table holds only zeros.
                let current = self.engine().current_quota().filter(|quota| quota.count() > 0);
                time::ticks(current.unwrap_or(first).period())
            }
            _ => 0,
        });
    }
}
