//! The limits that shared state has been kept for, and under which names. A start is a reload from there.
//!
//! It is stored as text: a title, and a line for each limit with fields between tabs.

use std::collections::{HashMap, HashSet};
use std::fmt;

use super::lineage::{Likeness, predecessors};

const TITLE: &str = "ratecell layout 1";
/// How many of its names a place is remembered under. Versions that far back can be rolled back to.
const NAMES_OF_A_PLACE: usize = 8;

/// Limits, the latest first, each with the name of the place where its debts are.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Record(pub(crate) Vec<(Likeness, String)>);

impl Record {
    /// The place of each of `limits`. One that continues none gets the first name that is free, of
    /// those that `fresh` gives for its index and 0, 1, 2 and so on.
    pub(crate) fn places(
        &self,
        limits: &[Likeness],
        fresh: impl Fn(usize, u64) -> String,
    ) -> Vec<String> {
        let known = self.0.iter().map(|(limit, place)| (limit.owner, place.clone()));
        let mut in_use: HashSet<_> = known.collect();
        let place = |(index, found): (usize, Option<usize>)| match found {
            Some(found) => self.0[found].1.clone(),
            None => (0..)
                .map(|attempt| fresh(index, attempt))
                .find(|place| in_use.insert((limits[index].owner, place.clone())))
                .unwrap_or_default(),
        };
        predecessors(limits, &self.0).into_iter().enumerate().map(place).collect()
    }

    /// The record once `limits` are in `places`. It remembers the earlier limits that `is_kept` accepts.
    pub(crate) fn followed_by(
        &self,
        limits: &[Likeness],
        places: &[String],
        is_kept: impl Fn(&str) -> bool,
    ) -> Self {
        let earlier = self.0.iter().filter(|(_, place)| is_kept(place));
        let all = limits.iter().zip(places).chain(earlier.map(|(limit, place)| (limit, place)));
        let (mut seen, mut names) = (HashSet::new(), HashMap::new());
        let kept = all.filter(|&(limit, place)| {
            seen.insert((limit.owner, &limit.name, limit.period)) && {
                let count =
                    names.entry((limit.owner, place)).and_modify(|it| *it += 1).or_insert(1);
                *count <= NAMES_OF_A_PLACE
            }
        });
        Self(kept.map(|(limit, place)| (limit.clone(), place.clone())).collect())
    }

    /// `None` if it is damaged, or a later release's.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let entry = |line: &str| {
            let [name, parent, owner, route, period, count, place] =
                Vec::from_iter(line.split('\t')).try_into().ok()?;
            let [owner, route] = [owner, route].map(|hash| u64::from_str_radix(hash, 16).ok());
            let (period, count) = (period.parse().ok()?, count.parse().ok()?);
            let (name, parent) = (name.to_owned(), parent.to_owned());
            Some((
                Likeness { name, parent, owner: owner?, route: route?, period, count },
                place.to_owned(),
            ))
        };
        let mut lines = text.lines();
        (lines.next()? == TITLE).then(|| lines.map(entry).collect::<Option<_>>().map(Self))?
    }
}

/// Names are printable ASCII, so none holds a tab.
impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{TITLE}")?;
        for (Likeness { name, parent, owner, route, period, count }, place) in &self.0 {
            writeln!(f, "{name}\t{parent}\t{owner:x}\t{route:x}\t{period}\t{count}\t{place}")?;
        }
        Ok(())
    }
}
