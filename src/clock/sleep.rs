//! An async wait on either kind of clock.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::ManualClock;
use super::manual::alarms::Alarm;

#[derive(Debug)]
pub(crate) enum Sleep {
    Over,
    Timer(Pin<Box<tokio::time::Sleep>>),
    Manual(ManualClock, Duration, Option<Alarm>),
}

impl Sleep {
    pub(super) fn lasting(duration: Duration) -> Self {
        if duration.is_zero() {
            Self::Over
        } else {
            Self::Timer(Box::pin(tokio::time::sleep(duration)))
        }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        match self.get_mut() {
            Self::Over => Poll::Ready(()),
            Self::Timer(timer) => timer.as_mut().poll(context),
            Self::Manual(clock, time, alarm) => {
                *alarm = clock.wake_at(*time, context.waker());
                if alarm.is_some() { Poll::Pending } else { Poll::Ready(()) }
            }
        }
    }
}
