use std::sync::Barrier;
use std::{fmt, panic, thread};

use ratecell::observe::{Client, Observer};
use ratecell::{ManualClock, Quota};

use crate::{Rig, allowed_and_denied, secs};

/// Runs a function while it is being displayed, which the observer does inside a client's group.
struct OnDisplay<F>(F);

impl<F: Fn()> fmt::Display for OnDisplay<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0();
        f.write_str("ada")
    }
}

#[test]
fn recording_never_allocates() {
    let rig = Rig::banning(Observer::builder().clients(8));
    let names: Vec<String> = (0..100).map(|client| format!("client-{client}-{:50}", "")).collect();
    let traffic = || {
        for requests in [1, 1, 1, 30] {
            rig.send("ada", requests);
            rig.clock.advance(secs(10));
        }
        for name in &names {
            rig.send(name, 5);
            rig.send_as(name, Client::secret(name), 5);
            rig.clock.advance(secs(30));
        }
    };
    // A thread's first count registers a destructor, for which some platforms allocate.
    rig.counter.record_allowed();
    assert_eq!(allocation_counter::measure(traffic).count_total, 0);

    let seen = rig.observer.snapshot();
    let paths_taken = [seen.spikes, seen.bans, seen.displaced_clients, seen.throttled_time.count];
    assert!(!paths_taken.contains(&0), "{paths_taken:?}");
}

#[test]
fn memory_is_as_reported_and_under_400_bytes_a_client() {
    let mut observer = None;
    let builder = Observer::builder().clients(10_000).clock(ManualClock::new());
    let held =
        allocation_counter::measure(|| observer = builder.build().ok()).bytes_current as usize;
    let reported = observer.unwrap().memory_bytes();
    assert!(held.abs_diff(reported) < 1_024, "holds {held}, reports {reported}");
    assert!(held < 400 * 10_000, "{held}");
}

#[test]
fn a_stopped_thread_delays_nobody_and_its_clients_requests_still_count() {
    let (allowed, denied) = allowed_and_denied();
    let observer = Observer::builder().clients(1).clock(ManualClock::new()).build().unwrap();
    let (stopped, resume) = (Barrier::new(2), Barrier::new(2));
    thread::scope(|scope| {
        scope.spawn(|| {
            let stall = OnDisplay(|| {
                stopped.wait();
                resume.wait();
            });
            observer.record_client(Client::labelled(&"ada", &stall), &denied);
        });
        stopped.wait();
        for (name, decision, requests) in
            [("ada", denied, 99), ("ada", allowed, 25), ("bob", denied, 7)]
        {
            (0..requests).for_each(|_| observer.record_client(Client::named(&name), &decision));
        }
        resume.wait();
    });

    let snapshot = observer.snapshot();
    let [ada] = &snapshot.most_throttled[..] else { panic!("{snapshot:?}") };
    assert_eq!((ada.allowed, ada.denied, ada.denied_at_most), (25, 100, 107));
    assert_eq!((snapshot.unattributed, snapshot.others_denied_at_most), (7, 7));
}

#[test]
fn a_label_that_panics_leaves_the_observer_working() {
    let rig = Rig::new(Quota::per_minute(1));
    let broken = OnDisplay(|| panic!("a user's Display"));
    let send = panic::AssertUnwindSafe(|| rig.send_as("ada", Client::labelled(&"ada", &broken), 2));
    assert!(panic::catch_unwind(send).is_err());

    rig.send("ada", 1);
    let ada = rig.observer.snapshot().most_throttled.remove(0);
    assert_eq!((ada.label.as_str(), ada.allowed, ada.denied), ("ada", 1, 2));
}
