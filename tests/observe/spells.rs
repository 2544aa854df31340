use std::time::Duration;

use ratecell::observe::{Client, Observer};
use ratecell::{Limiter, Quota};

use crate::{Rig, millis, secs};

/// The number and the total length of the finished spells.
fn finished(rig: &Rig) -> (u64, Duration) {
    let spells = rig.observer.snapshot().throttled_time;
    (spells.count, spells.sum)
}

#[test]
fn a_client_that_gives_up_was_throttled_until_it_could_have_sent_again() {
    let rig = Rig::new(Quota::per_minute(1));
    rig.send("ada", 1);
    rig.clock.advance(secs(15));
    rig.send("ada", 1);

    rig.clock.advance(secs(20));
    let snapshot = rig.observer.snapshot();
    assert_eq!((snapshot.throttled_now, snapshot.throttled_time.count), (1, 0));
    assert_eq!(snapshot.most_throttled[0].throttled_for, Some(secs(20)));

    rig.clock.advance(secs(300));
    let snapshot = rig.observer.snapshot();
    assert_eq!((snapshot.throttled_now, snapshot.most_throttled[0].throttled_for), (0, None));
    assert_eq!(finished(&rig), (1, secs(45)));
}

#[test]
fn a_client_that_keeps_pushing_has_one_spell_though_some_requests_pass() {
    let rig = Rig::new(Quota::per_second(1));
    for _ in 0..1_000 {
        rig.send("ada", 1);
        rig.clock.advance(millis(100));
    }
    assert_eq!(rig.counter.counts().allowed, 100);
    rig.clock.advance(secs(5));
    assert_eq!(finished(&rig), (1, millis(99_900)));
}

#[test]
fn a_pause_of_over_a_second_starts_a_new_spell() {
    for (pause, expected) in [(millis(1_000), (1, secs(121))), (millis(1_001), (2, secs(120)))] {
        let rig = Rig::new(Quota::per_minute(1));
        rig.send("ada", 2);
        rig.clock.advance(secs(60) + pause);
        rig.send("ada", 2);
        rig.clock.advance(secs(100));
        assert_eq!(finished(&rig), expected);
    }
}

#[test]
fn a_ban_is_one_spell() {
    let rig = Rig::banning(Observer::builder().clients(10));
    rig.send("ada", 10);
    rig.clock.advance(secs(700));
    assert_eq!(finished(&rig), (1, secs(600)));
}

#[test]
fn a_cost_that_can_never_fit_is_a_denial_but_no_spell() {
    let rig = Rig::new(Quota::per_minute(1));
    rig.observer.record_client(Client::named(&"ada"), &rig.limiter.check_n("ada", 2));
    let snapshot = rig.observer.snapshot();
    assert_eq!((snapshot.most_throttled[0].denied, snapshot.throttled_now), (1, 0));
}

#[test]
fn displaced_clients_spells_are_still_counted() {
    let rig =
        Rig::with(Limiter::builder(Quota::per_minute(1), 1_000), Observer::builder().clients(8));
    (0..100).for_each(|client| rig.send(&client.to_string(), 2));
    let snapshot = rig.observer.snapshot();
    assert_eq!((snapshot.throttled_now, snapshot.displaced_clients), (16, 84));
    rig.clock.advance(secs(62));
    assert_eq!(finished(&rig), (100, secs(6_000)));

    rig.clock.advance(secs(3_600));
    (100..116).for_each(|client| rig.send(&client.to_string(), 1));
    assert_eq!(rig.observer.snapshot().displaced_clients, 84, "long-gone clients are no loss");
}

#[test]
fn a_quantile_is_the_bound_of_the_bucket_that_holds_it() {
    let rig = Rig::new(Quota::per_minute(1));
    assert_eq!(rig.observer.snapshot().throttled_time.quantile(0.5), None);
    let lengths = [millis(3), millis(10), millis(11), secs(60), secs(61), secs(200_000)];
    for (client, &length) in lengths.iter().enumerate() {
        let limiter =
            Limiter::builder(Quota::new(1, length), 1).clock(rig.clock.clone()).build().unwrap();
        for _ in 0..2 {
            rig.observer.record_client(Client::named(&client), &limiter.check(()));
        }
    }
    rig.clock.advance(secs(300_000));

    let spells = rig.observer.snapshot().throttled_time;
    let quantiles = [0.0, 0.3, 0.5, 0.6, 0.8, 1.0].map(|q| spells.quantile(q).unwrap());
    assert_eq!(
        quantiles,
        [millis(10), millis(10), millis(100), secs(60), secs(120), Duration::MAX]
    );
    assert_eq!(spells.sum, lengths.iter().sum());
}
