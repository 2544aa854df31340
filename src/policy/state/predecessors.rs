//! Which limit of the old policy each limit of a new one continues, so that renaming refills nobody.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use crate::policy::compiled::layout::LimitLayout;
use crate::setup::Capability;

/// For each of the `new` limits, the index of the `old` one whose debts it takes over.
pub(crate) fn predecessors(new: &[LimitLayout], old: &[LimitLayout]) -> Vec<Option<usize>> {
    let mut found = vec![None; new.len()];
    let period =
        |limit: &LimitLayout| (limit.table.settings.quota.period(), limit.can(Capability::Permits));
    pair(&mut found, new, old, |limit| (&limit.name, &limit.owner));
    // Renamed within its tier or rule.
    pair(&mut found, new, old, |limit| (&limit.parent, &limit.owner, period(limit)));
    // Its tier or rule renamed. A wrong guess among tiers only carries debts that nobody meets.
    pair(&mut found, new, old, |limit| (&limit.path, &limit.owner, limit.table.settings.quota));
    pair(&mut found, new, old, |limit| (&limit.path, &limit.owner, period(limit)));
    found
}

/// Pairs, in the policies' order, the limits that are still single and agree in `likeness`.
fn pair<'a, K: Hash + Eq>(
    found: &mut [Option<usize>],
    new: &'a [LimitLayout],
    old: &'a [LimitLayout],
    likeness: impl Fn(&'a LimitLayout) -> K,
) {
    let taken: HashSet<usize> = found.iter().flatten().copied().collect();
    let mut single: HashMap<K, Vec<usize>> = HashMap::new();
    for index in (0..old.len()).rev().filter(|index| !taken.contains(index)) {
        single.entry(likeness(&old[index])).or_default().push(index);
    }
    for (limit, found) in new.iter().zip(found).filter(|(_, found)| found.is_none()) {
        *found = single.get_mut(&likeness(limit)).and_then(Vec::pop);
    }
}
