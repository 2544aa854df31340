use std::fs;
use std::sync::mpsc;
use std::time::Duration;

use ratecell::ManualClock;
use ratecell::policy::{Policy, PolicyConfig, Watcher};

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

#[test]
fn a_follower_reloads_at_the_second_reading_of_a_change() {
    let (file, policy) =
        (tempfile::NamedTempFile::new().unwrap(), crate::policy("tiers.a.quota = '1/h'").0);
    let mut look = policy.follow(file.path().into());
    for (text, reloads) in [("tiers.a.quota = '2", false), ("tiers.a.quota = '2/h'", true)] {
        fs::write(&file, text).unwrap();
        let results = [(); 3].map(|()| look().map(|result| result.is_ok()));
        assert_eq!(results, [None, Some(reloads), None]);
    }
    assert_eq!(passes(&policy, from("ada"), 9), 2);
}

#[test]
fn a_report_may_drop_its_own_watcher() {
    let (policy, (give, take)) = (crate::policy("tiers.a.quota = '1/s'").0, mpsc::channel());
    let (done, reports) = mpsc::channel();
    let report = move |_| {
        drop::<Watcher>(take.recv().unwrap());
        done.send(()).unwrap();
    };
    give.send(policy.watch("no such file", Duration::from_millis(10), report).unwrap()).unwrap();
    reports.recv().unwrap();
}

/// In a process of its own, since another test's thread could hold a lock at the fork.
#[cfg(target_os = "linux")]
#[test]
#[allow(unsafe_code)]
fn in_a_child_of_fork_a_watcher_says_that_it_has_stopped_and_a_new_one_works() {
    if std::env::var_os("IS_ALONE").is_none() {
        let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
        let output = alone.arg("in_a_child_of_fork").env("IS_ALONE", "1").output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        return assert!(text.contains("ok. 1 passed"), "{text}");
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "tiers.a.quota = '3/min'").unwrap();
    let policy = crate::policy("tiers.a.quota = '1/min'").0;
    let watch = |path: &std::path::Path| {
        let (sender, reports) = mpsc::channel();
        let report = move |result| _ = sender.send(result);
        let watcher = policy.watch(path, Duration::from_millis(10), report).unwrap();
        (watcher, reports.recv_timeout(Duration::from_secs(30)).unwrap())
    };
    let (inherited, _) = watch("no such file".as_ref());

    // SAFETY: the only other busy thread is the watcher's, which now takes no lock but malloc's,
    // and the C library looks after that one.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let passed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            assert!(!inherited.is_running());
            drop(inherited);
            let (watcher, report) = watch(file.path());
            assert!(watcher.is_running() && report.is_ok());
            assert_eq!(passes(&policy, from("ada"), 9), 3);
        }));
        // SAFETY: it ends the process, and has no other condition.
        unsafe { libc::_exit(passed.is_err().into()) }
    }
    let mut status = -1;
    // SAFETY: `status` outlives the call.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    assert_eq!((status, inherited.is_running()), (0, true));
}
