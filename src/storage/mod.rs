//! Where a limiter's region lives.

#[cfg(feature = "file")]
pub(crate) mod file;
mod heap;
#[cfg(feature = "std")]
mod patience;
#[cfg_attr(not(feature = "std"), path = "single_tickets.rs")]
mod tickets;

use alloc::format;
use alloc::sync::Arc;
use core::panic::RefUnwindSafe;

use crate::engine::{Layout, Region};
use crate::platform::sync::AtomicU64;
use crate::{Error, ErrorKind};
use heap::Heap;

const HUGE_PAGE: usize = 2 << 20;
#[cfg(feature = "std")]
pub(crate) use patience::patiently;
pub(crate) use tickets::Tickets;

/// A region, and the memory that it lies in.
#[derive(Clone)]
pub(crate) struct Storage {
    region: Region<'static>,
    pub(crate) tickets: Tickets,
    memory: Memory,
}

#[derive(Clone)]
enum Memory {
    Heap(Arc<Heap>),
    #[allow(dead_code, reason = "only mapped files are shared")]
    Shared(Arc<dyn SharedMemory>),
}

/// Words that other processes have too.
pub(crate) trait SharedMemory: Send + Sync + RefUnwindSafe {
    /// They never move.
    fn words(&self) -> &[AtomicU64];
    /// The same in every process, and for no other words.
    fn id(&self) -> [u64; 3];
    /// A number that only this process has ever had.
    fn seat(&self) -> u64;
    /// Whether the process that had `seat` will never write again.
    fn has_died(&self, seat: u64) -> bool;
}

impl Storage {
    /// The region is all zeros.
    pub(crate) fn on_heap(layout: &Layout) -> Result<Self, Error> {
        let memory =
            usize::try_from(layout.words()).ok().and_then(Heap::zeroed).ok_or_else(|| {
                let bytes = u128::from(layout.words()) * 8;
                Error::of(
                    ErrorKind::Memory,
                    format!("cannot allocate {bytes} bytes for the table; lower the capacity"),
                )
            })?;
        Ok(Self::over(Memory::Heap(Arc::new(memory)), layout))
    }

    /// The memory must have room for `layout`.
    #[cfg(any(
        all(feature = "file", any(target_os = "linux", target_os = "macos")),
        ratecell_loom
    ))]
    pub(crate) fn shared(memory: Arc<dyn SharedMemory>, layout: &Layout) -> Self {
        Self::over(Memory::Shared(memory), layout)
    }

    fn over(memory: Memory, layout: &Layout) -> Self {
        let words: &[AtomicU64] = match &memory {
            Memory::Heap(heap) => heap,
            Memory::Shared(shared) => shared.words(),
        };
        #[allow(unsafe_code)]
        // SAFETY: the words stay where they are until `memory` is dropped with the region, which
        // is only ever lent for as long as `self` is borrowed.
        let words = unsafe { &*core::ptr::from_ref(words) };
        Self { region: Region::over(words, layout), tickets: Tickets::new(), memory }
    }

    #[inline(always)]
    pub(crate) fn shared_memory(&self) -> Option<&dyn SharedMemory> {
        match &self.memory {
            Memory::Heap(_) => None,
            Memory::Shared(shared) => Some(&**shared),
        }
    }

    /// Orders regions, in a way that all who share two of them agree on. Those of one process
    /// are in the order in which they were built.
    #[inline]
    pub(crate) fn rank(&self) -> (bool, [u64; 3]) {
        match &self.memory {
            Memory::Heap(_) => (false, [self.tickets.region, 0, 0]),
            Memory::Shared(shared) => (true, shared.id()),
        }
    }

    #[inline(always)]
    pub(crate) fn region(&self) -> &Region<'_> {
        &self.region
    }
}
