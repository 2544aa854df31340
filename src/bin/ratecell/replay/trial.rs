//! A light replay of a policy, which counts only what a search for its quotas needs.

use std::ops::ControlFlow;

use anyhow::Result;
use hashbrown::{HashMap, HashSet};
use ratecell::Outcome;
use ratecell::policy::{Mode, Policy, PolicyConfig, Status};

use super::{Budget, Replayer, SEED};

/// Some requests, and the clients that sent them.
#[derive(Default)]
pub struct Senders {
    pub requests: u64,
    pub clients: HashSet<u32>,
}

impl Senders {
    fn add(&mut self, client: u32) {
        self.requests += 1;
        self.clients.insert(client);
    }

    pub fn is_within(&self, budget: Budget) -> bool {
        budget.allows((self.requests, self.clients.len() as u64))
    }
}

#[derive(Default)]
pub struct LimitTrial {
    pub met: Senders,
    pub denied: Senders,
}

#[derive(Default)]
pub struct Trial {
    /// By name, the limits that any request came under.
    pub limits: HashMap<String, LimitTrial>,
    /// Limited or banned. No quota changes what the deny list or a full table refuses.
    pub denied: Senders,
}

impl Replayer<'_> {
    /// The limits named in `in_shadow` are put there, so that each is charged as if it were alone.
    pub fn try_policy(&self, config: &PolicyConfig, in_shadow: &[&str]) -> Result<Trial> {
        let build = |clock| {
            let policy = Policy::builder(config.clone()).clock(clock).seed(SEED).build()?;
            in_shadow.iter().try_for_each(|name| policy.set_mode(name, Mode::Shadow))?;
            Ok(policy)
        };
        let mut trial = Trial::default();
        self.drive(self.everyone(), None, build, |policy, _, request| {
            let verdict = self.ask(policy, request);
            if matches!(verdict.status(), Status::Limited | Status::Banned) {
                trial.denied.add(request.client);
            }
            for limit in verdict.limits() {
                let counts = trial.limits.entry_ref(limit.name()).or_default();
                counts.met.add(request.client);
                let decision = limit.decision();
                if !decision.is_allowed() && decision.outcome() != Outcome::TableFull {
                    counts.denied.add(request.client);
                }
            }
            ControlFlow::<()>::Continue(())
        })?;
        Ok(trial)
    }
}
