use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use ratecell::Algorithm;
use ratecell::policy::{Mode, Policy, PolicyConfig};

use crate::{config, from, passes, policy};

fn tier(quota: &str, more: &str) -> String {
    format!("[tiers.free]\nquota = '{quota}'\n{more}")
}

#[test]
fn reloading_the_same_policy_refills_nobody() {
    let (policy, _) = policy(&tier("5/min", ""));
    let passed = (0..6).filter(|_| {
        policy.reload(config(&tier("5/min", ""))).unwrap();
        policy.check(from("ada")).is_allowed()
    });
    assert_eq!(passed.count(), 5);
}

#[test]
fn used_units_carry_over_to_a_lower_quota_up_to_its_burst() {
    let (policy, clock) = policy(&tier("100/min", ""));
    passes(&policy, from("heavy"), 50);
    passes(&policy, from("light"), 1);
    policy.reload(config(&tier("10/min", ""))).unwrap();
    assert_eq!(policy.check(from("light")).decision().unwrap().remaining(), 8);
    assert_eq!(passes(&policy, from("heavy"), 5), 0);
    clock.advance(Duration::from_secs(6));
    assert_eq!(passes(&policy, from("heavy"), 5), 1);
}

#[test]
fn used_units_carry_over_between_any_two_algorithms_periods_and_capacities() {
    for old in Algorithm::ALL {
        for new in Algorithm::ALL {
            for (quota, capacity, left) in [("10/h", 100, 6), ("20/h", 100, 16), ("10/day", 900, 6)]
            {
                let limit = |algorithm, capacity| {
                    format!("algorithm = '{algorithm}'\ncapacity = {capacity}")
                };
                let (policy, _) = policy(&tier("10/h", &limit(old, 100)));
                passes(&policy, from("ada"), 4);
                policy.reload(config(&tier(quota, &limit(new, capacity)))).unwrap();
                assert_eq!(passes(&policy, from("ada"), 30), left, "{old} to {new} at {quota}");
            }
        }
    }
}

#[test]
fn naming_a_limit_to_add_a_second_refills_nobody() {
    let (policy, _) = policy(&tier("5/min", ""));
    passes(&policy, from("ada"), 3);
    policy
        .reload(config("[tiers.free.limits]\nday.quota = '99/day'\nminute.quota = '5/min'"))
        .unwrap();
    assert_eq!(passes(&policy, from("ada"), 9), 2);
}

#[test]
fn renaming_tiers_refills_nobody() {
    let (policy, _) =
        policy("default_tier = 'a'\ntiers = { a.quota = '5/min', b.quota = '8/min' }");
    passes(&policy, from("ada"), 3);
    passes(&policy, from("bob").tier("b"), 1);
    policy
        .reload(config("default_tier = 'x'\ntiers = { y.quota = '8/min', x.quota = '6/min' }"))
        .unwrap();
    assert_eq!(
        [passes(&policy, from("ada"), 9), passes(&policy, from("bob").tier("y"), 9)],
        [3, 7]
    );
}

#[test]
fn a_rule_keeps_its_debts_under_another_name_but_not_for_another_path() {
    let toml = |rule| format!("tiers.free.quota = '99/min'\n[[rules]]\nquota = '5/min'\n{rule}");
    for (rule, path, left) in [
        ("path = '/a'\nname = 'named'", "/a", 2),
        ("path = '/a'\nmethods = ['GET', 'PUT']", "/a", 2),
        ("path = '/b'", "/b", 5),
    ] {
        let (policy, _) = policy(&toml("path = '/a'"));
        passes(&policy, from("ada").route("GET", "/a"), 3);
        policy.reload(config(&toml(rule))).unwrap();
        assert_eq!(passes(&policy, from("ada").route("GET", path), 9), left, "{rule}");
    }
}

#[test]
fn debts_follow_rules_and_clients_that_change_places() {
    let toml = |[a, b]: [&str; 2]| {
        format!(
            "tiers.free.quota = '99/min'\nclients = {{ {a}.quota = '4/min', {b}.quota = '4/min' }}\n\
             rules = [{{ path = '/{a}', quota = '3/min' }}, {{ path = '/{b}', quota = '3/min' }}]"
        )
    };
    let (policy, _) = policy(&toml(["a", "b"]));
    let requests =
        [from("a"), from("b"), from("c").route("GET", "/a"), from("c").route("GET", "/b")];
    passes(&policy, requests[0], 1);
    passes(&policy, requests[2], 1);
    policy.reload(config(&toml(["b", "a"]))).unwrap();
    assert_eq!(requests.map(|request| passes(&policy, request, 9)), [3, 4, 2, 3]);
}

#[test]
fn a_bad_policy_changes_nothing() {
    let (policy, _) = policy(&tier("5/min", ""));
    passes(&policy, from("ada"), 3);
    assert!(policy.reload(config(&tier("50/min", "")).default_tier("gold")).is_err());
    assert!(policy.reload(PolicyConfig::new()).is_err());
    assert_eq!(passes(&policy, from("ada"), 9), 2);
}

#[test]
fn a_reload_sets_the_modes_and_does_not_wait_for_a_verdict() {
    let (policy, _) = policy(&tier("5/min", ""));
    let held = policy.check(from("ada"));
    policy.set_mode("free", Mode::Off).unwrap();
    policy.reload(config(&tier("9/min", "capacity = 9"))).unwrap();
    assert_eq!(policy.mode("free"), Some(Mode::Enforce));
    assert_eq!(held.limits().next().unwrap().quota().count(), 5);
}

const THREADS: usize = 3;
const RELOADS: usize = 60;
const CLIENTS: [&str; 4] = ["ada", "bob", "192.0.2.1", "2001:db8::1"];

/// Reloads `versions` in turn while other threads spend, with the clock frozen. Returns how many
/// units each client was given, and how many the policy says that it has used.
fn spend_during_reloads(versions: &[String]) -> [(u64, u64); 4] {
    let (policy, _) = policy(&versions[0]);
    let (given, done) = (CLIENTS.map(|_| AtomicUsize::new(0)), AtomicBool::new(false));
    let spend = |policy: &Policy| {
        while !done.load(Relaxed) {
            for (client, given) in CLIENTS.iter().zip(&given) {
                given.fetch_add(passes(policy, from(client), 1), Relaxed);
            }
        }
    };
    std::thread::scope(|threads| {
        (0..THREADS).for_each(|_| _ = threads.spawn(|| spend(&policy)));
        let results = versions.iter().cycle().skip(1).take(RELOADS).map(|version| {
            let before = given[0].load(Relaxed);
            let result = policy.reload(config(version));
            while given[0].load(Relaxed) == before
                && policy.check(from("ada").cost(0)).decision().unwrap().remaining() > 0
            {
                std::thread::yield_now();
            }
            result
        });
        let result: Result<(), _> = results.collect();
        done.store(true, Relaxed);
        result.unwrap();
    });
    std::array::from_fn(|index| {
        let decision = policy.check(from(CLIENTS[index]).cost(0)).decision().unwrap();
        (given[index].load(Relaxed) as u64, decision.limit() - decision.remaining())
    })
}

#[test]
fn new_quotas_under_load_lose_no_debt_and_invent_none() {
    let versions = ["100000000/day", "150000000/day"].map(|quota| tier(quota, "capacity = 64"));
    for (given, used) in spend_during_reloads(&versions) {
        assert_eq!(used, given);
    }
}

#[test]
fn new_tables_under_load_lose_no_debt() {
    for second_limit in ["", "limits.wide = { quota = '900000000/day', capacity = 64 }"] {
        let versions =
            [("gcra", 64), ("fixed-window", 64), ("token-bucket", 2_000)].map(|(name, size)| {
                tier(
                    "100000000/day",
                    &format!("algorithm = '{name}'\ncapacity = {size}\n{second_limit}"),
                )
            });
        for (given, used) in spend_during_reloads(&versions) {
            // Each thread can have one request in the race with each copy.
            let most = given + (THREADS * RELOADS) as u64;
            assert!((given..=most).contains(&used), "given {given}, used {used}");
        }
    }
}

#[test]
fn no_client_exceeds_its_quota_across_reloads_under_load() {
    let versions = [64, 2_000].map(|size| tier("3000/day", &format!("capacity = {size}")));
    for (given, _) in spend_during_reloads(&versions) {
        assert!(given <= 3_000, "given {given}");
    }
}
