//! A fixed table of entries that expire, for what fast mode keeps about each key.
//!
//! Readers take no lock and write nothing shared. Entries change only around a round trip, so
//! writers simply take turns. An entry that finds no room is not kept, which costs round trips and
//! never a wrong decision.

use std::sync::{Arc, PoisonError};

use super::{ArcSwapOption, Mutex, MutexGuard};
use crate::key::KeyHasher;
use crate::{Error, ErrorKind, Key};

/// An entry lives within this many slots of where its hash points.
const REACH: usize = 8;

pub(super) trait Expiring {
    fn hash(&self) -> u64;
    fn is_live(&self, now: u64) -> bool;
}

pub(super) struct Slots<T> {
    slots: Box<[ArcSwapOption<T>]>,
    hasher: KeyHasher,
    writing: Mutex<()>,
}

impl<T: Expiring> Slots<T> {
    pub fn new(capacity: usize) -> Result<Self, Error> {
        let (mut slots, count) = (Vec::new(), capacity.saturating_mul(2).saturating_add(REACH));
        slots.try_reserve_exact(count).map_err(|_| {
            Error::of(ErrorKind::Memory, format!(
                "there is no memory to keep denials or leases for {capacity} keys; lower the local capacity"
            ))
        })?;
        slots.resize_with(count, ArcSwapOption::empty);
        Ok(Self { slots: slots.into(), hasher: KeyHasher::random(), writing: Mutex::new(()) })
    }

    #[inline]
    pub fn hash(&self, key: &impl Key) -> u64 {
        self.hasher.hash(key)
    }

    /// Applies `read` to the live entry for `hash`.
    #[inline]
    pub fn read<R>(
        &self,
        hash: u64,
        now: u64,
        read: impl FnOnce(&Arc<T>) -> Option<R>,
    ) -> Option<R> {
        for slot in self.near(hash) {
            if let Some(entry) = &*slot.load()
                && entry.hash() == hash
            {
                return entry.is_live(now).then(|| read(entry))?;
            }
        }
        None
    }

    /// Keeps `entry` in place of any other for its hash.
    pub fn insert(&self, entry: T, now: u64) {
        let _writing = self.lock();
        if let Some(slot) = self.room_for(entry.hash(), now) {
            slot.store(Some(Arc::new(entry)));
        }
    }

    /// The live entry for `hash`, or else a new one if there is room.
    pub fn get_or_insert(&self, hash: u64, now: u64, new: impl FnOnce() -> T) -> Option<Arc<T>> {
        let existing = || self.read(hash, now, |entry| Some(Arc::clone(entry)));
        existing().or_else(|| {
            let _writing = self.lock();
            existing().or_else(|| {
                let slot = self.room_for(hash, now)?;
                let entry = Arc::new(new());
                slot.store(Some(Arc::clone(&entry)));
                Some(entry)
            })
        })
    }

    /// Puts `new` where `old` is, unless `old` has gone.
    pub fn replace(&self, old: &T, new: T) {
        let _writing = self.lock();
        if let Some(slot) =
            self.find(old.hash(), |entry| entry.is_some_and(|entry| std::ptr::eq(entry, old)))
        {
            slot.store(Some(Arc::new(new)));
        }
    }

    pub fn remove(&self, hash: u64) {
        if self.holding(hash).is_some() {
            let _writing = self.lock();
            if let Some(slot) = self.holding(hash) {
                slot.store(None);
            }
        }
    }

    fn room_for(&self, hash: u64, now: u64) -> Option<&ArcSwapOption<T>> {
        self.holding(hash)
            .or_else(|| self.find(hash, |entry| !entry.is_some_and(|entry| entry.is_live(now))))
    }

    fn holding(&self, hash: u64) -> Option<&ArcSwapOption<T>> {
        self.find(hash, |entry| entry.is_some_and(|entry| entry.hash() == hash))
    }

    fn find(&self, hash: u64, is_wanted: impl Fn(Option<&T>) -> bool) -> Option<&ArcSwapOption<T>> {
        self.near(hash).iter().find(|slot| is_wanted(slot.load().as_deref()))
    }

    #[inline]
    fn near(&self, hash: u64) -> &[ArcSwapOption<T>] {
        let starts = (self.slots.len() - REACH) as u128;
        &self.slots[((u128::from(hash) * starts) >> 64) as usize..][..REACH]
    }

    fn lock(&self) -> MutexGuard<'_, ()> {
        self.writing.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
