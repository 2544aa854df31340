//! Any text either fails to parse with a message, or gives a quota that survives printing and is
//! then refused or enforced at its rate.
#![no_main]

use ratecell::{Limiter, ManualClock, Quota};

libfuzzer_sys::fuzz_target!(|text: &str| {
    match text.parse::<Quota>() {
        Ok(quota) => {
            assert_eq!(quota.to_string().parse::<Quota>().ok(), Some(quota));
            assert_eq!(text.to_ascii_uppercase().parse::<Quota>().ok(), Some(quota));
            assert_enforced(quota);
        }
        Err(error) => assert!(error.to_string().contains("100/min"), "no example in {error}"),
    }
});

fn assert_enforced(quota: Quota) {
    let Ok(limiter) = Limiter::builder(quota, 1).clock(ManualClock::new()).build_global() else {
        return;
    };
    let burst = quota.burst_size();
    assert_eq!(limiter.check_n(burst).remaining(), 0, "{quota}");
    for cost in [1, burst.div_ceil(3), burst] {
        let exact = (u128::from(cost) * quota.period().as_nanos()).div_ceil(quota.count().into());
        let wait = limiter.check_n(cost).retry_after().expect("the bucket is empty");
        assert!(wait.as_nanos().abs_diff(exact) <= 1, "{wait:?} for {cost} at {quota}");
    }
}
