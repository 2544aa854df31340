//! What the shipped files import from the modules that need files, and from the roll.

/// A directory of tables on the heap.
pub(super) mod directory {
    use std::cell::RefCell;
    use std::collections::BTreeMap;
    use std::fmt;
    use std::path::Path;

    use ratecell::{Builder, Clock, Error, Limiter};

    use crate::storage::on_heap;

    // Loom's threads share it. No borrow lasts across a step.
    thread_local!(static FILES: RefCell<BTreeMap<String, Limiter>> = RefCell::default());

    pub fn empty() {
        FILES.take();
    }

    fn file(name: &str) -> Option<Limiter> {
        FILES.with_borrow(|files| files.get(name).cloned())
    }

    #[derive(Debug)]
    pub struct Failure {
        pub lacks_room: bool,
        pub is_mismatch: bool,
    }

    impl From<Error> for Failure {
        fn from(error: Error) -> Self {
            panic!("{error}")
        }
    }

    impl fmt::Display for Failure {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "{self:?}")
        }
    }

    pub struct Opened;

    pub type Identity = ();

    pub fn identity(_: &Path) -> Result<Identity, Failure> {
        Ok(())
    }

    impl Opened {
        pub fn is_outdated(&self) -> bool {
            false
        }
    }

    pub struct Attempt<'a>(&'a Clock);

    impl<'a> Attempt<'a> {
        pub fn begin(_: &Path, clock: &'a Clock, _: u32) -> Result<Self, Failure> {
            Ok(Self(clock))
        }

        /// Only the pool is ever replaced. Real copiers take turns on a file's lock, and a model's
        /// thread may not wait. So here each makes a copy, and the first to finish puts it in place.
        pub fn table(
            &mut self,
            name: &str,
            builder: Builder,
            may_replace: bool,
        ) -> Result<Limiter, Failure> {
            let old = file(name);
            if old.is_none() || may_replace && name == "pool" {
                let new = on_heap(builder, self.0);
                let is_wanted = || file(name).is_none_or(|it| it.capacity() < new.capacity());
                if let Some(old) = old.filter(|_| is_wanted()) {
                    ratecell::hooks::take_in(&new, &old);
                }
                if is_wanted() {
                    FILES.with_borrow_mut(|files| files.insert(name.into(), new));
                }
            }
            Ok(file(name).unwrap())
        }

        pub fn finish(self) -> Opened {
            Opened
        }
    }
}

/// No earlier release has left files.
pub(super) mod earlier {
    use std::marker::PhantomData;
    use std::path::Path;

    use ratecell::{Clock, Error};

    use crate::storage::budget::Usage;
    use crate::storage::windows::Name;

    #[derive(Default)]
    pub struct Earlier {
        pub is_present: bool,
    }

    impl Earlier {
        pub fn review(&mut self, _: &Path, _: &Clock) -> Result<(), Error> {
            Ok(())
        }

        pub fn clear(&self) -> Result<usize, Error> {
            Ok(0)
        }

        pub(in crate::storage) fn of<'a>(&self, _: Name<'a>) -> Inherited<'a> {
            Inherited::default()
        }
    }

    #[derive(Default)]
    pub struct Inherited<'a>(PhantomData<&'a ()>);

    impl Inherited<'_> {
        pub(in crate::storage) fn usage(&self) -> Option<Usage> {
            None
        }

        pub fn units(&self, _: u64) -> u64 {
            0
        }

        pub fn add_to_open_window(&self, _: u64) -> Option<u64> {
            None
        }

        pub fn forget(&self, _: u64) {}
    }
}

/// No decision reads the roll, and the fence of a new key there could hide one that a hit lacks.
pub(super) mod roll {
    use std::time::Duration;

    use ratecell::{Builder, Limiter, Quota};

    pub struct Roll(pub Limiter);

    impl Roll {
        pub fn builder(capacity: usize) -> Builder {
            Limiter::builder(Quota::per_second(1), capacity)
        }

        pub fn enter(&self, _: &[u8], _: Duration) {}
    }
}
