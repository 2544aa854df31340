//! Without the feature `calendar` there is no time zone, and so no quota follows a calendar.

use super::calendar::Unit;
use crate::Error;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Zone {}

impl Zone {
    pub(super) fn named(_: &str) -> Result<Self, Error> {
        Err(Error::new(
            "months and time zones need ratecell's feature `calendar`; without it give days, as in `1000/30day`",
        ))
    }

    pub(super) fn name(self) -> &'static str {
        match self {}
    }

    pub(super) fn end_after(self, _: Unit, _: i64) -> i64 {
        match self {}
    }
}
