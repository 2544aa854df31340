use ratecell::observe::{Client, EventKind, Observer};
use ratecell::{Limiter, Quota};

use crate::{Rig, secs};

/// The intervals in which spikes are raised, when one client sends so many requests in each.
fn spikes_in(intervals: &[&[u64]]) -> Vec<usize> {
    let rig = Rig::new(Quota::per_minute(100));
    let start = rig.clock.now();
    for requests in intervals.concat() {
        rig.send("ada", requests);
        rig.clock.advance(secs(10));
    }
    let snapshot = rig.observer.snapshot();
    assert_eq!(snapshot.spikes, snapshot.events.len() as u64);
    snapshot.events.iter().map(|event| (event.at - start).as_secs() as usize / 10).collect()
}

#[test]
fn twice_the_average_is_no_spike_and_one_more_request_is() {
    assert_eq!(spikes_in(&[&[30; 5], &[60]]), [0usize; 0]);
    assert_eq!(spikes_in(&[&[30; 5], &[61]]), [5]);
}

#[test]
fn a_spike_is_raised_once_and_again_only_after_a_calm_interval() {
    assert_eq!(spikes_in(&[&[30; 30], &[500, 500, 500]]), [30]);
    assert_eq!(spikes_in(&[&[30; 30], &[500, 30, 500]]), [30, 32]);
}

#[test]
fn a_new_client_has_no_average_for_three_intervals() {
    assert_eq!(spikes_in(&[&[1, 1, 500]]), [0usize; 0]);
    assert_eq!(spikes_in(&[&[1, 1, 1, 500]]), [3]);
}

#[test]
fn a_quiet_client_needs_the_minimum() {
    assert_eq!(spikes_in(&[&[1; 5], &[19]]), [0usize; 0]);
    assert_eq!(spikes_in(&[&[1; 5], &[20]]), [5]);
}

#[test]
fn silence_lowers_the_average_and_a_long_one_forgets_it() {
    assert_eq!(spikes_in(&[&[60; 3], &[0; 6], &[41]]), [9]);
    assert_eq!(spikes_in(&[&[60; 3], &[0; 29], &[500]]), [32]);
    assert_eq!(spikes_in(&[&[60; 3], &[0; 30], &[500]]), [0usize; 0]);
}

#[test]
fn the_average_follows_a_lasting_change() {
    assert_eq!(spikes_in(&[&[100; 200], &[20; 120], &[50]]), [320]);
}

#[test]
fn a_burst_over_two_intervals_shows_by_four_times_the_average() {
    assert_eq!(spikes_in(&[&[30; 30], &[60, 60]]), [0usize; 0]);
    assert_eq!(spikes_in(&[&[30; 30], &[60, 63]]), [31]);
}

#[test]
fn each_client_is_measured_against_itself() {
    let observer = Observer::builder().clients(100).spike_interval(secs(2)).spike_minimum(5);
    let rig = Rig::with(Limiter::builder(Quota::per_minute(100), 100), observer);
    for _ in 0..5 {
        rig.send("busy", 500);
        rig.send("calm", 4);
        rig.clock.advance(secs(2));
    }
    rig.clock.advance(secs(1));
    rig.send("busy", 500);
    rig.send("calm", 50);

    let events = rig.observer.snapshot().events;
    let [event] = &events[..] else { panic!("{events:?}") };
    let EventKind::Spike { requests, within, average_per_second, .. } = event.kind else {
        panic!("{event:?}")
    };
    assert_eq!(
        (event.label.as_str(), requests, within, average_per_second),
        ("calm", 9, secs(1), 2.0)
    );
}

#[test]
fn a_ban_is_one_event_even_when_no_clients_are_followed() {
    let rig = Rig::banning(Observer::builder());
    rig.send("ada", 100);
    let snapshot = rig.observer.snapshot();
    let [event] = &snapshot.events[..] else { panic!("{snapshot:?}") };
    assert_eq!((snapshot.bans, event.label.as_str(), event.at), (1, "ada", rig.clock.now()));
    assert!(
        matches!(event.kind, EventKind::Ban { duration, .. } if duration == secs(600)),
        "{event:?}"
    );
    assert_eq!(snapshot.most_throttled, []);
}

#[test]
fn a_flood_of_bans_is_counted_exactly_and_pushes_out_no_spike() {
    let rig = Rig::new(Quota::per_minute(100));
    for requests in [1, 1, 1, 20] {
        rig.send("ada", requests);
        rig.clock.advance(secs(10));
    }
    (0..1_000).for_each(|client: u32| rig.observer.record_ban(Client::named(&client), secs(60)));

    let snapshot = rig.observer.snapshot();
    assert_eq!((snapshot.spikes, snapshot.bans), (1, 1_000));
    let labels: Vec<String> = snapshot.events.into_iter().map(|event| event.label).collect();
    let latest_bans = (968..1_000).map(|client| client.to_string());
    assert_eq!(labels, ["ada".to_owned()].into_iter().chain(latest_bans).collect::<Vec<_>>());
}
