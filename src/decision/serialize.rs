//! With the feature `serde`, a decision is written as its figures.

use core::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Decision, Figures, Outcome};

/// Named after the methods of [`Decision`].
#[derive(Serialize, Deserialize)]
#[serde(rename = "Decision")]
struct Fields {
    outcome: Outcome,
    limit: u64,
    remaining: u64,
    overdraft: u64,
    retry_after: Option<Duration>,
    reset_after: Duration,
    next_unit_after: Duration,
    delay: Duration,
    refused_by: Option<usize>,
    began_lockout: bool,
    #[serde(default)]
    began_in_debt: bool,
    is_degraded: bool,
}

impl Serialize for Decision {
    fn serialize<S: Serializer>(&self, sink: S) -> Result<S::Ok, S::Error> {
        let fields = Fields {
            outcome: self.outcome(),
            limit: self.limit(),
            remaining: self.remaining(),
            overdraft: self.overdraft(),
            retry_after: self.retry_after(),
            reset_after: self.reset_after(),
            next_unit_after: self.next_unit_after(),
            delay: self.delay(),
            refused_by: self.refused_by(),
            began_lockout: self.began_lockout(),
            began_in_debt: self.began_in_debt(),
            is_degraded: self.is_degraded(),
        };
        fields.serialize(sink)
    }
}

impl<'de> Deserialize<'de> for Decision {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let fields = Fields::deserialize(source)?;
        let mut decision = Self::known(Figures {
            outcome: fields.outcome,
            limit: fields.limit,
            remaining: fields.remaining,
            overdraft: fields.overdraft,
            retry_after: fields.retry_after,
            reset_after: fields.reset_after,
            next_unit_after: fields.next_unit_after,
            delay: fields.delay,
        });
        if let Some(index) = fields.refused_by {
            decision = decision.with_refused_by(index);
        }
        if fields.began_lockout {
            decision = decision.beginning_lockout();
        }
        if fields.began_in_debt {
            decision = decision.beginning_in_debt();
        }
        Ok(if fields.is_degraded { decision.degraded() } else { decision })
    }
}
