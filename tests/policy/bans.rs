use std::time::Duration;

use ratecell::observe::Observer;
use ratecell::policy::{Client, Mode, Policy, Status};

use crate::{config, from, passes, policy};

const BANS: &str = r#"
tiers.free.quota = "1/s"
ban = { denials = 3, within = "1min", duration = "10min" }
"#;

fn banned() -> (Policy, ratecell::ManualClock) {
    let (policy, clock) = policy(BANS);
    assert_eq!(passes(&policy, from("ada"), 4), 1);
    assert_eq!(policy.check(from("ada")).status(), Status::Banned);
    (policy, clock)
}

#[test]
fn the_third_denial_begins_a_ban_that_knocking_does_not_lengthen() {
    let (policy, clock) = policy(BANS);
    let began = [(); 5].map(|()| policy.check(from("ada")).began_ban());
    assert_eq!(began, [false, false, false, true, false]);
    assert!(policy.check(from("bob")).is_allowed());

    clock.advance(Duration::from_secs(599));
    assert_eq!(passes(&policy, from("ada"), 10), 0);
    assert_eq!(policy.check(from("ada")).retry_after(), Some(Duration::from_secs(1)));
    clock.advance(Duration::from_secs(1));
    assert_eq!(passes(&policy, from("ada"), 2), 1);
    assert_eq!(policy.check(from("ada")).status(), Status::Limited);
}

#[test]
fn the_denial_that_begins_a_ban_says_how_long_it_is() {
    let (policy, _) = policy(BANS);
    passes(&policy, from("ada"), 3);
    assert_eq!(policy.check(from("ada")).retry_after(), Some(Duration::from_secs(600)));
}

#[test]
fn denials_that_are_far_apart_bring_no_ban() {
    let (policy, clock) = policy(BANS);
    for _ in 0..5 {
        assert_eq!(passes(&policy, from("ada"), 3), 1);
        clock.advance(Duration::from_secs(60));
    }
}

#[test]
fn a_ban_outlasts_reloads() {
    let (policy, clock) = banned();
    clock.advance(Duration::from_secs(5));
    for toml in [BANS.to_owned(), BANS.replace("10min", "1h"), format!("capacity = 50\n{BANS}")] {
        policy.reload(config(&toml)).unwrap();
        assert_eq!(policy.check(from("ada")).status(), Status::Banned, "{toml}");
    }
}

#[test]
fn a_ban_can_be_lifted() {
    let (policy, clock) = banned();
    clock.advance(Duration::from_secs(1));
    policy.unban(Client::name("ada"));
    assert_eq!(passes(&policy, from("ada"), 2), 1);
}

#[test]
fn shadow_bans_nobody_and_suspends_a_ban() {
    let (policy, _) = banned();
    policy.set_mode("free", Mode::Shadow).unwrap();
    assert_eq!([passes(&policy, from("ada"), 9), passes(&policy, from("bob"), 9)], [9, 9]);
    policy.set_mode("free", Mode::Enforce).unwrap();
    assert_eq!(policy.check(from("bob")).status(), Status::Limited);
}

#[test]
fn racing_denials_begin_one_ban() {
    let observer = Observer::new();
    let policy = Policy::builder(config(BANS)).observer(observer.clone()).build().unwrap();
    let names: Vec<String> = (0..200).map(|number| format!("client {number}")).collect();
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| names.iter().for_each(|name| _ = passes(&policy, from(name), 8)));
        }
    });
    assert_eq!(observer.snapshot().bans, 200);
}
