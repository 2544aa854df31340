//! A builder's settings as a file records them, and how two sets of them differ.

use std::fmt::Debug;
use std::time::Duration;

use crate::engine::table::Geometry;
use crate::limiter::builder::Purpose;
use crate::storage::file::SettingsWords;
use crate::time::nanos_in;
use crate::{Algorithm, Builder, Error, Limiter, Lockout, Quota, WhenFull};

/// A file numbers each by its place here, so these lists may only grow at the end.
const ALGORITHMS: [Algorithm; 7] = [
    Algorithm::Gcra,
    Algorithm::TokenBucket,
    Algorithm::LeakyBucket,
    Algorithm::FixedWindow,
    Algorithm::SlidingWindowCounter,
    Algorithm::SlidingWindowLog,
    Algorithm::InFlight,
];
const _: () = assert!(ALGORITHMS.len() == Algorithm::ALL.len() + 1);
const PURPOSES: [Purpose; 3] = [Purpose::Keys, Purpose::OneKey, Purpose::LockoutsAlone];

fn number_of<T: PartialEq>(item: T, list: &[T]) -> u64 {
    list.iter().take_while(|&other| *other != item).count() as u64
}

fn numbered<T: Copy>(number: u64, list: &[T]) -> Option<T> {
    list.get(usize::try_from(number).ok()?).copied()
}

fn rate_from(numbers: [u64; 3]) -> Quota {
    Quota::per_second(1).with_numbers(numbers)
}

impl Builder {
    pub(super) fn quota(&self) -> Quota {
        self.shape.settings.quota
    }

    pub(super) fn to_words(&self) -> SettingsWords {
        let (when_full, shared) = match self.when_full {
            WhenFull::Deny => (0, [0; 3]),
            WhenFull::Allow => (1, [0; 3]),
            WhenFull::Shared(quota) => (2, quota.numbers()),
            WhenFull::Spill => (4, [0; 3]),
        };
        let refill_every = self.shape.settings.refill_every.map_or(0, nanos_in);
        let groups = [
            [
                number_of(self.purpose, &PURPOSES),
                self.capacity as u64,
                number_of(self.shape.settings.algorithm, &ALGORITHMS),
            ],
            self.quota().numbers(),
            [refill_every, self.shape.settings.sub_buckets.unwrap_or(0).into(), when_full],
            shared,
            self.lockout
                .map_or([0; 3], |it| [it.denials, nanos_in(it.period), nanos_in(it.duration)]),
        ];
        let words =
            [groups.as_flattened(), &self.quota().kind_words(), &[self.spilled as u64]].concat();
        std::array::from_fn(|index| words[index])
    }

    /// The earliest version of the format that can hold this table, so that earlier releases can
    /// share as many as possible.
    pub(super) fn file_version(&self) -> u64 {
        if self.when_full == WhenFull::Spill || self.spilled > 0 { 2 } else { 1 }
    }

    /// The settings that a quota change cannot alter. Builders that agree in them can share a file.
    #[cfg(feature = "policy")]
    pub(crate) fn shape_bytes(&self) -> Vec<u8> {
        let (mut builder, settings) = (self.clone(), self.shape.settings);
        let is_log = settings.algorithm == Algorithm::SlidingWindowLog;
        let has_rings = is_log || settings.sub_buckets.is_some();
        let [count, period, _] = settings.quota.numbers();
        let period = if has_rings || !settings.quota.is_rate() { period } else { 0 };
        builder.shape.settings.quota =
            settings.quota.with_numbers([if is_log { count } else { 0 }, period, 0]);
        let [shape @ .., _spilled] = builder.to_words();
        shape.into_iter().flat_map(u64::to_le_bytes).collect()
    }

    /// The settings are not validated yet. `None` if no release wrote them, and an error if this
    /// build or system lacks their calendar.
    pub(super) fn from_words(words: &SettingsWords) -> Option<Result<Self, Error>> {
        let (&spilled, words) = words.split_last()?;
        let (words, &kind) = words.split_last_chunk()?;
        let &[[purpose, capacity, algorithm], quota, [refill, parts, when_full], shared, lockout] =
            words.as_chunks().0
        else {
            return None;
        };
        let mut builder =
            Limiter::builder(rate_from(quota), capacity.try_into().ok()?).adjustable();
        builder.purpose = numbered(purpose, &PURPOSES)?;
        builder.shape.settings.algorithm = numbered(algorithm, &ALGORITHMS)?;
        builder.shape.settings.refill_every = (refill > 0).then(|| Duration::from_nanos(refill));
        builder.shape.settings.sub_buckets =
            Some(parts.try_into().ok()?).filter(|&parts| parts > 0);
        let shared = WhenFull::Shared(rate_from(shared));
        let answers = [WhenFull::Deny, WhenFull::Allow, shared, WhenFull::Deny, WhenFull::Spill];
        builder.when_full = numbered(when_full, &answers)?;
        // Version 1's way to spill has a cell for each key of capacity, and no floors.
        let spilled = if when_full == 3 { capacity } else { spilled };
        builder.spilled = spilled.try_into().ok().filter(|&it| it <= Geometry::MAX_CAPACITY)?;
        let [denials, period, duration] = lockout;
        builder.lockout = (denials > 0).then(|| {
            Lockout::new(denials, Duration::from_nanos(period), Duration::from_nanos(duration))
        });
        Some(builder.quota().with_kind_words(kind).map(|quota| {
            builder.shape.settings.quota = quota;
            builder
        }))
    }

    /// Everything but the quota in which a file's settings, `self`, are not what is `wanted`.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub(super) fn differences_from(&self, wanted: &Self) -> Vec<String> {
        let (has, wants) = (self.described(), wanted.described());
        let pairs = has.into_iter().zip(wants).filter(|(has, wants)| has != wants);
        pairs.map(|((name, has), (_, wants))| format!("its {name} is {has}, not {wants}")).collect()
    }

    fn described(&self) -> [(&'static str, String); 6] {
        fn optional(value: Option<impl Debug>) -> String {
            value.map_or("none".into(), |value| format!("{value:?}"))
        }
        [
            ("capacity", self.capacity.to_string()),
            ("algorithm", self.shape.settings.algorithm.to_string()),
            ("refill interval", optional(self.shape.settings.refill_every)),
            ("number of sub-buckets", self.shape.settings.sub_buckets.unwrap_or(1).to_string()),
            ("answer when full", format!("{:?}", self.when_full)),
            ("lockout", optional(self.lockout)),
        ]
    }
}
