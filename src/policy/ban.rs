//! Temporary bans, kept in two ordinary limiters.
//!
//! `strikes` counts a client's denials in a fixed window. `sentences` holds one unit for each ban's
//! length, so a client is banned exactly while that unit is spent, and of several racing denials
//! only one can begin the ban.

use std::time::Duration;

use super::Client;
use super::layout::BanLayout;
use super::store::Environment;
use super::table::{Handover, Table};
use crate::{Error, Outcome};

pub(super) struct Bans {
    strikes: Table,
    sentences: Table,
    duration: Duration,
}

impl Bans {
    pub(super) fn new(
        layout: &BanLayout,
        previous: Option<&Self>,
        environment: &Environment,
        handover: &mut Handover,
    ) -> Result<Self, Error> {
        Ok(Self {
            strikes: handover.table(
                layout.strikes,
                previous.map(|old| &old.strikes),
                environment,
            )?,
            sentences: handover.table(
                layout.sentences,
                previous.map(|old| &old.sentences),
                environment,
            )?,
            duration: layout.terms.duration,
        })
    }

    pub(super) fn time_left(&self, client: Client<'_>) -> Option<Duration> {
        let decision = self.sentences.limiter.peek(client);
        if decision.outcome() == Outcome::Limited { decision.retry_after() } else { None }
    }

    /// Counts a denial, and returns the length of the ban if this one begins it.
    pub(super) fn strike(&self, client: Client<'_>) -> Option<Duration> {
        let strike = self.strikes.check(client, 1);
        // A full table is no evidence against the client.
        let is_last = strike.outcome() != Outcome::TableFull && strike.remaining() == 0;
        (is_last && self.sentences.check(client, 1).is_allowed()).then(|| {
            self.strikes.control.reset(client);
            self.duration
        })
    }

    pub(super) fn lift(&self, client: Client<'_>) {
        self.strikes.control.reset(client);
        self.sentences.control.reset(client);
    }
}
