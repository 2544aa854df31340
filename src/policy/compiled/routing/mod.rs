//! Finds a request's rules without trying them all.
//!
//! Each place in a path (a segment, or the extension) has a *column*, which gives the set of rules
//! that the text there leaves possible. Only the rules in every column's set are then tried, in
//! order. A column may keep a rule that does not match, but never drops one that does.

use std::collections::HashMap;

use super::fnv::Fnv;
use super::layout::RuleLayout;
use super::path::{MAX_SEGMENTS, Segments, normalise, path_of};

pub(super) const MAX_RULES: usize = 1_000;
/// Trying so few rules takes about as many instructions as the columns of a usual policy do.
const TRIED_WITHOUT_COLUMNS: usize = 8;

/// The first rule to match each reading of a path.
///
/// Nobody knows which reading the server takes. It may resolve empty and dot segments, or only
/// ignore case and encoding, or take the path to the letter. They stand in that order.
pub(crate) type Readings = [Option<usize>; 3];

/// A bit for each rule.
#[derive(Clone, Copy, Default)]
struct RuleSet([u64; MAX_RULES.div_ceil(64)]);

impl RuleSet {
    fn insert(&mut self, rule: usize) {
        self.0[rule / 64] |= 1 << (rule % 64);
    }

    fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().flat_map(|(index, &word)| {
            let rest = std::iter::successors(Some(word), |bits| Some(bits & bits.wrapping_sub(1)));
            rest.take_while(|&bits| bits != 0)
                .map(move |bits| index * 64 + bits.trailing_zeros() as usize)
        })
    }
}

struct Column {
    /// The segment's index, or `None` for the extension.
    place: Option<usize>,
    /// The rules that take any text here. Every set in `by_text` includes them.
    any: RuleSet,
    /// By the text's hash. Requests only look up, so they cannot flood it.
    by_text: HashMap<u64, RuleSet, ahash::RandomState>,
    /// Longer text equals no rule's, so no more of it is read.
    longest: usize,
}

impl Column {
    /// `None` if no rule names any text at `place`.
    fn new(rules: &[RuleLayout], place: Option<usize>) -> Option<Self> {
        let texts = rules.iter().map(|RuleLayout { pattern, .. }| match place {
            Some(index) => pattern.segments.get(index)?.as_ref(),
            None => pattern.extension.as_ref(),
        });
        let longest = texts.clone().flatten().map(|text| text.normalised.len()).max()?;
        let by_text = HashMap::with_hasher(ahash::RandomState::new());
        let mut column = Self { place, any: RuleSet::default(), by_text, longest };
        for (rule, _) in texts.clone().enumerate().filter(|(_, text)| text.is_none()) {
            column.any.insert(rule);
        }
        for (rule, text) in texts.enumerate().filter_map(|(rule, text)| Some((rule, text?))) {
            let hash = column.hash(text.normalised.iter().copied());
            column.by_text.entry(hash).or_insert(column.any).insert(rule);
        }
        Some(column)
    }

    /// An extension is known by what follows its last dot.
    fn hash(&self, text: impl Iterator<Item = u8>) -> u64 {
        let add = |hash: Fnv, byte| match (self.place, byte) {
            (None, b'.') => Fnv::START,
            _ => hash.and(byte),
        };
        text.fold(Fnv::START, add).0
    }

    fn possible(&self, path: &Segments<'_>) -> &RuleSet {
        let hash = match self.place {
            Some(index) if index >= path.depth => return &self.any,
            Some(index) => self.hash(normalise(path.first[index]).take(self.longest + 1)),
            None => self.hash(path.ending(self.longest)),
        };
        self.by_text.get(&hash).unwrap_or(&self.any)
    }
}

pub(crate) struct RuleIndex(Vec<Column>);

impl RuleIndex {
    pub(super) fn new(rules: &[RuleLayout]) -> Self {
        let places = (0..MAX_SEGMENTS).map(Some).chain([None]);
        let places = places.filter(|_| rules.len() > TRIED_WITHOUT_COLUMNS);
        Self(places.filter_map(|place| Column::new(rules, place)).collect())
    }

    /// `rules` are those that the index was made from.
    #[inline]
    pub(super) fn find(&self, rules: &[RuleLayout], method: &str, target: &str) -> Readings {
        let path = path_of(target).as_bytes();
        let mut sent = Segments::NONE;
        sent.split_as_sent(path);
        let (lenient, literal) = self.first(rules, method, &sent);
        if sent.is_resolved {
            return [lenient, lenient, literal];
        }
        [self.first(rules, method, &Segments::resolved(path)).0, lenient, literal]
    }

    #[inline]
    fn first(&self, rules: &[RuleLayout], method: &str, path: &Segments<'_>) -> FirstMatches {
        let Some((column, others)) = self.0.split_first() else {
            return first_among(0..rules.len(), rules, method, path);
        };
        let mut possible = *column.possible(path);
        for column in others {
            possible.0.iter_mut().zip(&column.possible(path).0).for_each(|(own, and)| *own &= and);
        }
        first_among(possible.iter(), rules, method, path)
    }
}

/// The first rule that matches, and the first that is also spelled as the path is.
type FirstMatches = (Option<usize>, Option<usize>);

#[inline]
fn first_among(
    candidates: impl Iterator<Item = usize>,
    rules: &[RuleLayout],
    method: &str,
    path: &Segments<'_>,
) -> FirstMatches {
    let mut first = None;
    for index in candidates {
        let rule = &rules[index];
        if rule.pattern.matches(path) && rule.takes_method(method) {
            first = first.or(Some(index));
            if rule.pattern.is_spelled_as(path) {
                return (first, Some(index));
            }
        }
    }
    (first, None)
}

#[cfg(test)]
mod tests;
