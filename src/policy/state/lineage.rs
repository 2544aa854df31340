//! Which earlier limit each limit of a policy continues, so that renaming refills nobody.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use crate::Quota;
use crate::policy::compiled::fnv::Fnv;
use crate::policy::compiled::layout::{LimitLayout, Subject};

/// What a limit is recognised by. It holds no client's name, so it can be stored.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Likeness {
    pub(crate) name: String,
    /// The name of its tier or rule.
    pub(crate) parent: String,
    /// A hash of the client whose own limit it is, or zero.
    pub(crate) owner: u64,
    /// A hash of its rule's path, or zero.
    pub(crate) route: u64,
    /// In nanoseconds. Zero for a limit on requests in flight.
    pub(crate) period: u64,
    pub(crate) count: u64,
}

impl Likeness {
    pub(crate) fn of(limit: &LimitLayout, hash_owner: impl Fn(&Subject) -> u64) -> Self {
        let hash_path = |path: &String| path.bytes().fold(Fnv::START, Fnv::and).0;
        Self {
            name: limit.name.clone(),
            parent: limit.parent.clone(),
            owner: limit.owner.as_ref().map_or(0, hash_owner),
            route: limit.path.as_ref().map_or(0, hash_path),
            period: 0,
            count: 0,
        }
        .with_quota(limit.table.settings.quota)
    }

    pub(crate) fn with_quota(self, quota: Quota) -> Self {
        let [count, period, _] = quota.numbers();
        Self { period: if quota.is_in_flight() { 0 } else { period }, count, ..self }
    }
}

/// For each of the `new` limits, the index in `old` of the one whose debts it takes over.
///
/// Each of `old` comes with the place where its debts are kept. A place may be listed under several
/// names that it has had, the latest first. No two limits of one owner get the same place.
pub(crate) fn predecessors<P: Hash + Eq>(
    new: &[Likeness],
    old: &[(Likeness, P)],
) -> Vec<Option<usize>> {
    let mut pairs = Pairs { new, old, found: vec![None; new.len()], taken: HashSet::new() };
    // A limit that has not changed keeps its place, whatever that place was once called.
    let mut places = HashSet::new();
    let is_latest = |&at: &usize| places.insert((old[at].0.owner, &old[at].1));
    let latest = Vec::from_iter((0..old.len()).filter(is_latest));
    pairs.among(latest.clone(), |limit| (&limit.name, limit.period));
    pairs.by(|limit| (&limit.name, limit.period));
    // Renamed within its tier or rule, as when a second limit is added there.
    pairs.by(|limit| (&limit.parent, limit.period));
    // Given another period. Permits are no debts, so a rate never continues a limit on them.
    pairs.by(|limit| (&limit.name, limit.period == 0));
    // Its tier or rule renamed. A wrong guess among tiers only carries debts that nobody meets.
    pairs.by(|limit| (limit.route, limit.period, limit.count));
    pairs.by(|limit| (limit.route, limit.period));
    // Renamed within its tier or rule, and given another period.
    pairs.by(|limit| (&limit.parent, limit.period == 0));
    // Its tier or rule renamed, and another period: one that has gone gives way to one that is new.
    let mut staying = HashSet::<&String>::from_iter(latest.iter().map(|&at| &old[at].0.parent));
    staying = new.iter().filter_map(|limit| staying.get(&limit.parent).copied()).collect();
    let gone = latest.into_iter().filter(|&at| !staying.contains(&old[at].0.parent)).collect();
    pairs.among(gone, |limit| (limit.route, limit.period == 0, staying.contains(&limit.parent)));
    pairs.found
}

struct Pairs<'a, P> {
    new: &'a [Likeness],
    old: &'a [(Likeness, P)],
    found: Vec<Option<usize>>,
    taken: HashSet<(u64, &'a P)>,
}

impl<'a, P: Hash + Eq> Pairs<'a, P> {
    fn by<K: Hash + Eq>(&mut self, trait_of: impl Fn(&'a Likeness) -> K) {
        self.among((0..self.old.len()).collect(), trait_of);
    }

    /// Pairs the new limits that are still single with those of the old `candidates` that agree in
    /// their owner and in `trait_of`. The longest periods go first, since theirs are the debts that
    /// matter. Otherwise the policies' order holds.
    fn among<K: Hash + Eq>(
        &mut self,
        mut candidates: Vec<usize>,
        trait_of: impl Fn(&'a Likeness) -> K,
    ) {
        let (new, old) = (self.new, self.old);
        let mut single = Vec::from_iter((0..new.len()).filter(|&at| self.found[at].is_none()));
        if single.is_empty() {
            return;
        }
        single.sort_by_key(|&at| Reverse(new[at].period));
        candidates.sort_by_key(|&at| (old[at].0.period, Reverse(at)));
        let mut alike: HashMap<(u64, K), Vec<usize>> = HashMap::new();
        for at in candidates {
            alike.entry((old[at].0.owner, trait_of(&old[at].0))).or_default().push(at);
        }
        for at in single {
            let owner = new[at].owner;
            let Some(alike) = alike.get_mut(&(owner, trait_of(&new[at]))) else { continue };
            self.found[at] = std::iter::from_fn(|| alike.pop())
                .find(|&it| self.taken.insert((owner, &old[it].1)));
        }
    }
}
