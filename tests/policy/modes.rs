use std::time::Duration;

use ratecell::ManualClock;
use ratecell::observe::Observer;
use ratecell::policy::{Mode, Policy};

use crate::{config, from, passes, policy};

const TRIAL: &str = r#"
[tiers.free]
quota = "5/min"
limits.new = { quota = "2/min", algorithm = "fixed-window", mode = "shadow" }
"#;

#[test]
fn a_shadow_limit_counts_what_it_would_deny_and_denies_nothing() {
    let observer = Observer::new();
    let policy =
        Policy::builder(config(TRIAL)).clock(ManualClock::new()).observer(observer.clone());
    let policy = policy.build().unwrap();
    let verdicts = [(); 6].map(|()| policy.check(from("ada")));
    assert_eq!(verdicts.each_ref().map(|v| v.is_allowed()), [true, true, true, true, true, false]);
    assert_eq!(
        verdicts.each_ref().map(|v| v.shadow_denied()),
        [false, false, true, true, true, true]
    );
    let counts = observer.snapshot().limit("free.new").unwrap();
    assert_eq!((counts.shadow_denied, counts.denied), (4, 0));
}

#[test]
fn a_trial_can_be_enforced_and_rolled_back_at_once() {
    let (policy, _) = policy(TRIAL);
    assert_eq!(passes(&policy, from("ada"), 2), 2);
    policy.set_mode("free.new", Mode::Enforce).unwrap();
    assert_eq!(passes(&policy, from("ada"), 9), 0);
    policy.set_mode("free.new", Mode::Off).unwrap();
    assert_eq!(policy.mode("free.new"), Some(Mode::Off));
    assert_eq!(passes(&policy, from("ada"), 9), 3);
}

#[test]
fn a_limit_that_is_off_is_not_charged() {
    let (policy, _) = policy("tiers.free = { quota = '2/min', mode = 'off' }");
    assert_eq!(passes(&policy, from("ada"), 9), 9);
    policy.set_mode("free", Mode::Enforce).unwrap();
    assert_eq!(passes(&policy, from("ada"), 9), 2);
}

#[test]
fn a_leaky_bucket_in_shadow_delays_nothing() {
    let (policy, _) = policy("tiers.a = { quota = '1/s burst 3', algorithm = 'leaky-bucket' }");
    assert_eq!([(); 2].map(|()| policy.check(from("ada")).delay().as_secs()), [0, 1]);
    policy.set_mode("a", Mode::Shadow).unwrap();
    assert_eq!(policy.check(from("ada")).delay(), Duration::ZERO);
}

fn enforced_at(percent: u8, seed: u64) -> Vec<u32> {
    let toml = format!("tiers.free = {{ quota = '1/min', enforce_percent = {percent} }}");
    let policy =
        Policy::builder(config(&toml)).clock(ManualClock::new()).seed(seed).build().unwrap();
    let is_enforced = |n: &u32| passes(&policy, from(&format!("user-{n}")), 2) == 1;
    (0..5_000).filter(is_enforced).collect()
}

#[test]
fn a_percentage_picks_the_same_clients_everywhere_and_only_grows() {
    let (tenth, half) = (enforced_at(10, 1), enforced_at(50, 1));
    assert_eq!(tenth, enforced_at(10, 2));
    assert!((420..580).contains(&tenth.len()) && (2_380..2_620).contains(&half.len()));
    assert!(tenth.iter().all(|client| half.binary_search(client).is_ok()));
    assert_eq!([enforced_at(0, 1).len(), enforced_at(100, 1).len()], [0, 5_000]);
    // Releases that run side by side must agree on these.
    assert_eq!(tenth[..5], [10, 13, 40, 44, 53]);
}

#[test]
fn an_address_keeps_its_place_in_a_roll_out() {
    for (address, place) in [("192.0.2.1", 9), ("2001:db8::17", 0)] {
        for (percent, allowed) in [(place, 2), (place + 1, 1)] {
            let toml = format!("tiers.a = {{ quota = '1/min', enforce_percent = {percent} }}");
            assert_eq!(passes(&policy(&toml).0, from(address), 2), allowed, "{address}");
        }
    }
}

#[test]
fn a_bad_switch_says_what_is_allowed() {
    let (policy, _) = policy(TRIAL);
    let error = |name, mode| policy.set_mode(name, mode).unwrap_err().to_string();
    assert!(error("new", Mode::Off).ends_with("use one of free, free.new"));
    assert!(error("free", Mode::EnforcePercent(101)).ends_with("use 0 to 100"));
    assert_eq!(policy.mode("free"), Some(Mode::Enforce));
}
