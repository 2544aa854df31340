use std::collections::HashMap;
use std::thread;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use ratecell::observe::{Client, Observer, Snapshot};
use ratecell::{Limiter, ManualClock, Quota};

use crate::{Rig, allowed_and_denied, secs};

/// Each client's true allowed and denied requests.
#[derive(Default)]
struct Truth(HashMap<String, (u64, u64)>);

impl Truth {
    fn add(&mut self, client: impl ToString, allowed: bool) {
        let counts = self.0.entry(client.to_string()).or_default();
        *counts = (counts.0 + u64::from(allowed), counts.1 + u64::from(!allowed));
    }

    fn assert_within_bounds_of(&self, snapshot: &Snapshot) {
        let listed: HashMap<_, _> = snapshot.most_throttled.iter().map(|c| (&c.label, c)).collect();
        assert!(listed.keys().all(|label| self.0.contains_key(*label)));
        for (name, &(allowed, denied)) in &self.0 {
            match listed.get(name) {
                Some(client) => assert!(
                    client.allowed <= allowed
                        && (client.denied..=client.denied_at_most).contains(&denied),
                    "{client:?} truly had {allowed} allowed and {denied} denied"
                ),
                None => assert!(denied <= snapshot.others_denied_at_most, "{name} had {denied}"),
            }
        }
    }
}

fn ranking(rig: &Rig) -> Vec<String> {
    let clients = rig.observer.snapshot().most_throttled;
    clients.iter().map(|c| format!("{} {}/{}", c.label, c.denied, c.allowed + c.denied)).collect()
}

#[test]
fn clients_are_ranked_by_denials_with_rates_that_include_what_passed() {
    let rig = Rig::new(Quota::per_hour(10));
    rig.send("polite", 10);
    rig.send("eager", 20);
    rig.send("greedy", 100);

    assert_eq!(ranking(&rig), ["greedy 90/100", "eager 10/20"]);
    let snapshot = rig.observer.snapshot();
    let greedy = &snapshot.most_throttled[0];
    assert_eq!((greedy.rejection_rate(), greedy.denied_at_most), (0.9, 90));
    assert_eq!(greedy.last_denied_at, rig.clock.now());
    assert_eq!(greedy.id, rig.observer.client_id(Client::named(&"greedy")));
    assert_eq!((snapshot.others_denied_at_most, snapshot.displaced_clients), (0, 0));
}

#[test]
fn a_short_list_says_how_much_the_rest_were_denied() {
    let limiter = Limiter::builder(Quota::per_hour(1), 100);
    let rig = Rig::with(limiter, Observer::builder().clients(1_000).top(2));
    (1..=30).for_each(|client| rig.send(&client.to_string(), client + 1));
    assert_eq!(ranking(&rig), ["30 30/31", "29 29/30"]);
    assert_eq!(rig.observer.snapshot().others_denied_at_most, 28);
}

#[test]
fn denials_leave_the_ranking_after_two_windows() {
    let rig = Rig::new(Quota::per_minute(1));
    rig.send("early", 5);
    rig.send("late", 1);
    rig.clock.advance(secs(600));
    rig.send("early", 1);
    rig.send("late", 3);
    assert_eq!(ranking(&rig), ["early 4/6", "late 2/4"]);
    rig.clock.advance(secs(599));
    assert_eq!(ranking(&rig), ["early 4/6", "late 2/4"]);
    rig.clock.advance(secs(1));
    assert_eq!(ranking(&rig), ["late 2/3"]);

    rig.send("late", 3);
    rig.clock.advance(secs(1_200));
    assert_eq!(ranking(&rig), [""; 0]);
}

#[test]
fn a_clock_that_steps_back_loses_nothing() {
    let rig = Rig::new(Quota::per_hour(1));
    rig.send("ada", 3);
    rig.clock.set(rig.clock.now() - secs(7_200));
    rig.send("ada", 2);
    assert_eq!(ranking(&rig), ["ada 4/5"]);
}

#[test]
fn a_flood_of_one_off_keys_does_not_hide_a_heavy_client() {
    let (_, denied) = allowed_and_denied();
    let observer =
        Observer::builder().clients(1_000).clock(ManualClock::new()).seed(3).build().unwrap();
    let memory = observer.memory_bytes();
    for key in 0..100_000u32 {
        observer.record_client(Client::named(&key), &denied);
        if key % 200 == 0 {
            observer.record_client(Client::named(&"heavy"), &denied);
        }
    }
    let heavy = observer.snapshot().most_throttled.remove(0);
    assert_eq!(heavy.label, "heavy");
    assert!((heavy.denied..=heavy.denied_at_most).contains(&500), "{heavy:?}");
    // An eighth of a group's denials is about 1/1,000 of them all.
    assert!(heavy.denied_at_most - heavy.denied <= 100, "{heavy:?}");
    assert_eq!(observer.memory_bytes(), memory);
}

#[test]
fn the_bounds_hold_while_threads_and_a_reader_race_for_one_group() {
    let (allowed, denied) = allowed_and_denied();
    let observer = Observer::builder().clients(1).clock(ManualClock::new()).build().unwrap();
    let traffic = || (0..60_000u32).map(|i| (if i % 3 == 0 { i % 5 } else { 0 }, i % 4 == 0));
    // Gives each client its label before the race.
    let first = || (0..5).map(|client| (client, false));
    let record = |(client, passes): (u32, bool)| {
        observer.record_client(Client::named(&client), if passes { &allowed } else { &denied });
    };
    first().for_each(record);
    thread::scope(|scope| {
        let threads = [(); 3].map(|()| scope.spawn(|| traffic().for_each(record)));
        while !threads.iter().all(|thread| thread.is_finished()) {
            observer.snapshot();
        }
    });

    let mut truth = Truth::default();
    let all = first().chain((0..3).flat_map(|_| traffic()));
    all.for_each(|(client, passes)| truth.add(client, passes));
    let snapshot = observer.snapshot();
    truth.assert_within_bounds_of(&snapshot);
    let credited: u64 = snapshot.most_throttled.iter().map(|c| c.allowed + c.denied).sum();
    assert_eq!(credited + snapshot.unattributed, 180_005);
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn one_overfull_group_keeps_every_stated_bound(
        windows in prop::collection::vec(
            prop::collection::vec((prop_oneof![0..3u8, 0..60u8], prop::bool::weighted(0.3)), 0..300),
            1..5,
        ),
        top in 1..20usize,
    ) {
        let (allowed, denied) = allowed_and_denied();
        let clock = ManualClock::new();
        let observer = Observer::builder().clients(8).top(top).clock(clock.clone()).seed(4).build().unwrap();
        for window in &windows {
            clock.advance(secs(600));
            for (client, passes) in window {
                observer.record_client(Client::named(client), if *passes { &allowed } else { &denied });
            }
        }

        let mut truth = Truth::default();
        let reported = windows.iter().rev().take(2).flatten();
        reported.for_each(|&(client, passes)| truth.add(client, passes));
        let snapshot = observer.snapshot();
        truth.assert_within_bounds_of(&snapshot);

        let gap = truth.0.values().map(|counts| counts.1).sum::<u64>() / 8;
        for client in &snapshot.most_throttled {
            prop_assert!(client.denied_at_most - client.denied <= gap, "{client:?} against {gap}");
        }
        if snapshot.most_throttled.len() < top {
            prop_assert!(snapshot.others_denied_at_most <= gap);
        }
    }
}

#[test]
#[ignore = "needs the files in RATECELL_DATA"]
fn a_real_log_is_ranked_exactly_with_room_and_within_bounds_without() {
    let log = std::fs::read(crate::real_data::path("nasa-1995-08-01.tsv")).unwrap();
    let log = String::from_utf8_lossy(&log);
    let clock = ManualClock::new();
    clock.set(secs(807_256_800));
    let limiter =
        Limiter::builder(Quota::per_minute(7), 10_000).clock(clock.clone()).build().unwrap();
    let observers = [10_000, 64].map(|clients| {
        let builder = Observer::builder().clients(clients).window(secs(86_400));
        builder.clock(clock.clone()).seed(5).build().unwrap()
    });
    let mut truth = Truth::default();
    for line in log.lines().skip(1) {
        let fields: Vec<&str> = line.split('\t').collect();
        clock.set(secs(fields[2].parse().unwrap()));
        let decision = limiter.check(fields[0]);
        truth.add(fields[0], decision.is_allowed());
        observers.iter().for_each(|o| o.record_client(Client::named(&fields[0]), &decision));
    }
    assert_eq!(truth.0.values().map(|counts| counts.1).sum::<u64>(), 954);

    let [roomy, cramped] = observers.map(|observer| observer.snapshot());
    assert_eq!((roomy.displaced_clients, roomy.most_throttled.len()), (0, 20));
    for client in &roomy.most_throttled {
        assert_eq!((client.allowed, client.denied), truth.0[&client.label]);
        assert_eq!(client.denied, client.denied_at_most);
    }
    assert!(cramped.displaced_clients > 0);
    assert_eq!(cramped.most_throttled[0].label, roomy.most_throttled[0].label);
    truth.assert_within_bounds_of(&roomy);
    truth.assert_within_bounds_of(&cramped);
}
