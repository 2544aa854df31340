use std::fs;
use std::sync::mpsc;
use std::time::Duration;

use ratecell::ManualClock;
use ratecell::policy::{Policy, PolicyConfig};

use crate::{from, passes};

#[test]
fn a_changed_file_is_reloaded_and_a_bad_one_is_only_reported() {
    let directory = tempfile::tempdir().unwrap();
    let (path, draft) = (directory.path().join("policy.toml"), directory.path().join("draft"));
    let save = |quota: &str| {
        fs::write(&draft, format!("[tiers.free]\nquota = '{quota}'")).unwrap();
        fs::rename(&draft, &path).unwrap();
    };
    save("2/min");
    let config = PolicyConfig::from_file(&path).unwrap();
    let policy = Policy::builder(config).clock(ManualClock::new()).build().unwrap();
    assert_eq!(passes(&policy, from("ada"), 9), 2);

    // A change between the load and the watch is not missed.
    save("3/min");
    let (sender, reports) = mpsc::channel();
    let report = move |result| sender.send(result).unwrap();
    let watcher = policy.watch(&path, Duration::from_millis(10), report).unwrap();
    let next = || reports.recv_timeout(Duration::from_secs(30)).unwrap();
    next().unwrap();
    assert_eq!(passes(&policy, from("ada"), 9), 1);

    save("9/mni");
    assert!(next().unwrap_err().to_string().contains("policy.toml: line 2: tiers.free.quota"));
    fs::remove_file(&path).unwrap();
    assert!(next().unwrap_err().to_string().contains("policy.toml: "));
    assert_eq!([passes(&policy, from("ada"), 9), passes(&policy, from("bob"), 9)], [0, 3]);

    save("5/min");
    next().unwrap();
    assert_eq!(passes(&policy, from("ada"), 9), 2);
    drop(watcher);
    assert_eq!(reports.iter().count(), 0);
}
