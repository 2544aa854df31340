//! Any text either fails to parse with a message, or gives a quota that survives printing and is
//! then refused or enforced at its rate.
#![no_main]

use std::time::Duration;

use ratecell::{Algorithm, Limiter, ManualClock, Quota, Settings};

libfuzzer_sys::fuzz_target!(|text: &str| {
    match text.parse::<Quota>() {
        Ok(quota) => {
            assert_eq!(quota.to_string().parse::<Quota>().ok(), Some(quota), "misprinted");
            assert_eq!(text.to_ascii_uppercase().parse::<Quota>().ok(), Some(quota));
            assert_enforced(quota);
        }
        Err(error) => assert!(error.to_string().contains("100/min"), "no example in {error}"),
    }
});

fn assert_enforced(quota: Quota) {
    let clock = ManualClock::new();
    let Ok(limiter) = Limiter::builder(quota, 1).clock(clock.clone()).build_global() else {
        return;
    };
    let burst = quota.burst_size();
    assert_eq!(limiter.check_n(burst).remaining(), 0, "{quota}");
    if Settings::from(quota).algorithm == Algorithm::FixedWindow {
        // A calendar brings the whole count at once, and its longest month has 31 days and an hour.
        let wait = limiter.check().retry_after().expect("the count is spent");
        assert!(wait <= quota.period() + Duration::from_secs(25 * 3_600), "{wait:?} at {quota}");
        clock.advance(wait - Duration::from_nanos(1));
        assert!(!limiter.check().is_allowed(), "{quota}");
        clock.advance(Duration::from_nanos(1));
        return assert!(limiter.check_n(burst).is_allowed(), "{quota}");
    }
    for cost in [1, burst.div_ceil(3), burst] {
        let exact = (u128::from(cost) * quota.period().as_nanos()).div_ceil(quota.count().into());
        let wait = limiter.check_n(cost).retry_after().expect("the bucket is empty");
        assert!(wait.as_nanos().abs_diff(exact) <= 1, "{wait:?} for {cost} at {quota}");
    }
}
