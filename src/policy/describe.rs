//! A policy in plain words.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;
use std::time::Duration;

use super::layout::{Access, Layout, Subject};
use super::request::shortened;
use super::{Mode, PolicyConfig};
use crate::{Error, WhenFull};

/// Long lists of clients and networks are cut to this many.
const LISTED: usize = 20;

impl PolicyConfig {
    /// Validates the policy and adds up the bytes of its tables, without allocating them.
    pub fn memory_bytes(&self) -> Result<usize, Error> {
        Ok(self.layout()?.memory_bytes())
    }

    /// Validates the policy and says what it means and how much memory it takes.
    ///
    /// The text is for people and its wording may change. Clients' names are shortened.
    pub fn describe(&self) -> Result<String, Error> {
        Ok(Description { config: self, layout: self.layout()? }.to_string())
    }
}

struct Description<'a> {
    config: &'a PolicyConfig,
    layout: Layout,
}

impl Display for Description<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.tiers(f)?;
        self.clients(f)?;
        self.rules(f)?;
        self.list(f, "Never limited", Access::Allow)?;
        self.list(f, "Always refused", Access::Deny)?;
        if let Some(ban) = &self.layout.ban {
            writeln!(
                f,
                "Ban: for {} after {} denials within {} ({})",
                span(ban.terms.duration),
                ban.terms.denials,
                span(ban.terms.within),
                size(ban.memory_bytes)
            )?;
        }
        f.write_str("When a table is full: new clients ")?;
        match self.config.when_full {
            WhenFull::Deny => writeln!(f, "are refused")?,
            WhenFull::Allow => writeln!(f, "pass unlimited")?,
            WhenFull::Shared(quota) => writeln!(f, "share {quota}")?,
        }
        let bytes = self.layout.memory_bytes();
        writeln!(f, "Memory: {} ({bytes} bytes), fixed when the policy is loaded", size(bytes))
    }
}

impl Description<'_> {
    fn tiers(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "Tiers")?;
        for (index, tier) in self.layout.tiers[..self.layout.named_tiers].iter().enumerate() {
            let default = if index == self.layout.default_tier { " (default)" } else { "" };
            let unlimited = if tier.limits.is_empty() { ": unlimited" } else { "" };
            writeln!(f, "  {}{default}{unlimited}", tier.name)?;
            self.limits(f, tier.limits.clone())?;
        }
        Ok(())
    }

    fn clients(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let clients = &self.layout.clients;
        if !clients.is_empty() {
            writeln!(f, "Clients")?;
        }
        for (subject, tier) in clients.iter().take(LISTED) {
            match subject {
                Subject::Name(name) => write!(f, "  name {}", shortened(name))?,
                Subject::Network(network) => write!(f, "  {network}")?,
            }
            if *tier < self.layout.named_tiers {
                writeln!(f, ": tier {}", self.layout.tiers[*tier].name)?;
            } else {
                writeln!(f, ": its own limits")?;
                self.limits(f, self.layout.tiers[*tier].limits.clone())?;
            }
        }
        if clients.len() > LISTED {
            writeln!(f, "  and {} more", clients.len() - LISTED)?;
        }
        Ok(())
    }

    fn rules(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.layout.rules.is_empty() {
            writeln!(f, "Rules (the first match applies; other requests cost 1)")?;
        }
        for (rule, written) in self.layout.rules.iter().zip(&self.config.rules) {
            let methods =
                if rule.methods.is_empty() { "any method".into() } else { rule.methods.join(", ") };
            write!(f, "  {methods} {}", written.path.text.escape_debug())?;
            if written.name.is_some() {
                write!(f, " ({})", rule.name)?;
            }
            if rule.exempt {
                writeln!(f, ": exempt")?;
            } else {
                writeln!(f, ": costs {}", rule.cost)?;
            }
            self.limits(f, rule.limits.clone())?;
            let tiers = &self.layout.tiers[..self.layout.named_tiers];
            for limit in tiers.iter().flat_map(|tier| &self.layout.limits[tier.limits.clone()]) {
                let burst = limit.settings.quota.burst_size();
                if rule.cost > burst {
                    writeln!(f, "    warning: never fits in {}, which holds {burst}", limit.name)?;
                }
            }
        }
        Ok(())
    }

    fn limits(&self, f: &mut Formatter<'_>, limits: Range<usize>) -> fmt::Result {
        for limit in &self.layout.limits[limits] {
            let settings = &limit.settings;
            write!(f, "    {}: {}, {}", limit.name, settings.quota, settings.algorithm)?;
            if let Some(interval) = settings.refill_every {
                write!(f, " refilled every {}", span(interval))?;
            }
            if let Some(count) = settings.sub_buckets {
                write!(f, " in {count} sub-buckets")?;
            }
            if limit.mode != Mode::Enforce {
                write!(f, ", {}", limit.mode)?;
            }
            writeln!(f, " (capacity {}, {})", settings.capacity, size(limit.memory_bytes))?;
        }
        Ok(())
    }

    fn list(&self, f: &mut Formatter<'_>, title: &str, access: Access) -> fmt::Result {
        let mut networks = self.layout.lists.iter().filter(|entry| entry.1 == access);
        let shown: Vec<_> =
            networks.by_ref().take(LISTED).map(|entry| entry.0.to_string()).collect();
        match (shown.is_empty(), networks.count()) {
            (true, _) => Ok(()),
            (false, 0) => writeln!(f, "{title}: {}", shown.join(", ")),
            (false, more) => writeln!(f, "{title}: {} and {more} more", shown.join(", ")),
        }
    }
}

fn span(duration: Duration) -> String {
    let whole = |&(seconds, _): &(u64, &str)| {
        duration.subsec_nanos() == 0 && duration.as_secs().is_multiple_of(seconds)
    };
    match [(86_400, "d"), (3_600, "h"), (60, "min")].into_iter().find(whole) {
        Some((seconds, unit)) => format!("{}{unit}", duration.as_secs() / seconds),
        None => format!("{duration:?}"),
    }
}

fn size(bytes: usize) -> String {
    let (shift, unit) = match bytes {
        0..0x10_0000 => (10, "KiB"),
        0x10_0000..0x4000_0000 => (20, "MiB"),
        _ => (30, "GiB"),
    };
    format!("{:.1} {unit}", bytes as f64 / f64::from(1 << shift))
}
