//! No reload, restart or rollback forgives a debt, wherever a policy keeps its tables.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ratecell::policy::{Client, Policy, PolicyConfig};
use ratecell::{Error, ManualClock};
use tempfile::TempDir;

use crate::{config, from, passes};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keep {
    Heap,
    Mapped,
    Saved,
    Both,
}

pub const KEEPS: [Keep; 4] = [Keep::Heap, Keep::Mapped, Keep::Saved, Keep::Both];

pub struct Host {
    pub directory: TempDir,
    pub clock: ManualClock,
    pub keep: Keep,
}

impl Host {
    pub fn new(keep: Keep) -> Self {
        let directory = tempfile::tempdir_in("/dev/shm").unwrap();
        Self { directory, clock: ManualClock::new(), keep }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn try_start(&self, config: PolicyConfig) -> Result<Policy, Error> {
        let builder = Policy::builder(config).clock(self.clock.clone());
        match self.keep {
            Keep::Heap => builder,
            Keep::Mapped => builder.mapped_in(self.path("run")),
            Keep::Saved => builder.saved_in(self.path("lib")),
            Keep::Both => builder.mapped_in(self.path("run")).saved_in(self.path("lib")),
        }
        .build()
    }

    pub fn start(&self, toml: &str) -> Policy {
        self.try_start(small(toml)).unwrap()
    }

    /// Stops the process and starts the next. With both kinds of directory, the machine restarts too.
    /// On the heap, only a reload keeps anything.
    pub fn restart(&self, old: Policy, toml: &str) -> Policy {
        if self.keep == Keep::Heap {
            old.reload(small(toml)).unwrap();
            return old;
        }
        drop(old);
        if self.keep == Keep::Both {
            fs::remove_dir_all(self.path("run")).unwrap();
        }
        self.start(toml)
    }

    pub fn files(&self) -> Vec<PathBuf> {
        let mut files =
            Vec::from_iter(fs::read_dir(self.path("run")).unwrap().map(|it| it.unwrap().path()));
        files.sort();
        files
    }
}

pub fn small(toml: &str) -> PolicyConfig {
    config(&format!("capacity = 20\n{toml}"))
}

fn left(policy: &Policy, client: &str) -> u64 {
    policy.peek(from(client)).decision().unwrap().remaining()
}

#[test]
fn an_edit_and_its_rollback_refill_nobody() {
    let paid = "tiers.paid.quota = '1000/30days'";
    let rule = |methods| {
        format!(
            "tiers.all.quota = '9000/s'\nrules = [{{ path = '/x', methods = {methods}, quota = '1000/30days' }}]"
        )
    };
    let mut edits = vec![(rule("['POST']"), rule("['POST', 'PUT']"))];
    edits.extend(
        [
            "tiers.paid.quota = '10/30days'",
            "tiers.paid = { quota = '10/30days', algorithm = 'sliding-window-log' }",
            "tiers.paid = { quota = '10/30days', algorithm = 'fixed-window', when_full = 'deny' }",
            "tiers.paid.limits = { month.quota = '1000/30days', second.quota = '5000/s' }",
            "tiers.paid.limits = { month.quota = '1000/31days', second.quota = '5000/s' }",
            "tiers.paid = { quota = '5000/s', limits.month.quota = '1000/30days' }",
            "tiers.pro.quota = '1000/30days'",
            "tiers.pro.quota = '1000/31days'",
        ]
        .map(|edit| (paid.to_owned(), edit.to_owned())),
    );
    for (keep, (before, after)) in
        KEEPS.into_iter().flat_map(|keep| edits.iter().map(move |it| (keep, it)))
    {
        let (host, request) = (Host::new(keep), from("ada").route("POST", "/x"));
        let mut policy = host.start(before);
        let mut passed = vec![passes(&policy, request, 1_100)];
        for toml in [after, before] {
            policy = host.restart(policy, toml);
            passed.push(passes(&policy, request, 20));
        }
        for toml in [after, before] {
            policy.reload(small(toml)).unwrap();
            passed.push(passes(&policy, request, 20));
        }
        assert_eq!(passed, [1_000, 0, 0, 0, 0], "{keep:?} {after}");
    }
}

#[test]
fn a_rate_that_gives_its_name_to_a_limit_in_flight_keeps_its_debts_for_a_rollback() {
    for keep in [Keep::Mapped, Keep::Saved, Keep::Both] {
        let (host, rate) = (Host::new(keep), "tiers.paid.quota = '1000/30days'");
        let policy = host.start(rate);
        assert_eq!(passes(&policy, from("ada"), 1_100), 1_000);
        let policy = host.restart(policy, "tiers.paid.quota = '4 in flight'");
        assert_eq!(passes(&host.restart(policy, rate), from("ada"), 20), 0, "{keep:?}");
    }
}

#[test]
fn a_name_that_comes_back_does_not_take_the_table_of_the_limit_that_had_it() {
    let host = Host::new(Keep::Mapped);
    let policy = host.start("tiers.pro.quota = '10/day'");
    assert_eq!(passes(&policy, from("ada"), 20), 10);
    let policy = host.restart(policy, "tiers.team.quota = '10/day'");
    let policy = host.restart(
        policy,
        "default_tier = 'team'\ntiers.pro.quota = '10/day'\ntiers.team.quota = '10/day'",
    );
    assert_eq!(
        [passes(&policy, from("ada"), 20), passes(&policy, from("ada").tier("pro"), 20)],
        [0, 10]
    );
}

#[test]
fn a_limit_added_to_a_tier_does_not_continue_a_removed_tier_of_another_period() {
    let host = Host::new(Keep::Mapped);
    let old = host.start("default_tier = 'a'\ntiers.a.quota = '99/s'\ntiers.b.quota = '10/day'");
    let _new = host.start("tiers.a.limits = { second.quota = '99/s', hour.quota = '500/h' }");
    assert_eq!(passes(&old, from("ada").tier("b"), 20), 10);
}

#[test]
fn workers_of_two_quotas_that_restart_in_turn_give_one_budget() {
    let (host, tomls) =
        (Host::new(Keep::Mapped), [100, 50].map(|it| format!("tiers.a.quota = '{it}/30days'")));
    let mut workers = tomls.each_ref().map(|toml| host.start(toml));
    let mut passed = 0;
    for turn in (0..2).cycle().take(40) {
        workers[turn] = host.start(&tomls[turn]);
        passed += passes(&workers[turn], from("ada"), 200);
    }
    assert_eq!(passed, 100);
}

#[test]
fn a_capacity_too_small_for_the_debts_loses_none() {
    for (keep, when_full) in KEEPS.into_iter().flat_map(|keep| [(keep, "spill"), (keep, "deny")]) {
        let host = Host::new(keep);
        let sized = |capacity| {
            format!(
                "tiers.a = {{ quota = '10/day', capacity = {capacity}, when_full = '{when_full}' }}"
            )
        };
        let clients = Vec::from_iter((0..2_000).map(|it| format!("client {it}")));
        let policy = host.start(&sized(2_000));
        assert!(clients.iter().all(|it| policy.check(from(it).cost(9)).is_allowed()));
        policy.reload(small(&sized(10))).unwrap();
        let policy = host.restart(host.restart(policy, &sized(5)), &sized(2_500));
        assert!(clients.iter().all(|it| left(&policy, it) == 1), "{keep:?} {when_full}");
        assert_eq!(left(&policy, "newcomer"), 10);
    }
}

#[test]
fn versions_that_differ_in_capacity_end_up_in_one_table() {
    let host = Host::new(Keep::Mapped);
    let sized =
        |capacity| host.start(&format!("tiers.a = {{ quota = '10/day', capacity = {capacity} }}"));
    let (_old, new, old_again) = (sized(10), sized(500), sized(10));
    assert_eq!(passes(&new, from("ada"), 20) + passes(&old_again, from("ada"), 20), 10);
}

#[test]
fn a_limit_that_is_removed_keeps_its_file_until_its_debts_are_paid() {
    let (host, other) = (Host::new(Keep::Mapped), "tiers.a.quota = '1/s'");
    let both = format!("{other}\ndefault_tier = 'b'\ntiers.b.quota = '10/day'");
    assert_eq!(passes(&host.start(&both), from("ada"), 20), 10);
    drop(host.start(other));
    assert_eq!(passes(&host.start(&both), from("ada"), 20), 0);
    let files = host.files().len();
    host.clock.advance(Duration::from_secs(2 * 86_400));
    drop(host.start(other));
    assert_eq!(host.files().len(), files - 1);
}

#[test]
fn an_old_instance_that_saves_late_loses_nothing_to_the_new_one() {
    let host = Host::new(Keep::Saved);
    let old = host.start("tiers.a.quota = '10/day'");
    let new = host.start("tiers.a.limits = { day.quota = '10/day', second.quota = '99/s' }");
    assert_eq!([passes(&old, from("ada"), 7), passes(&new, from("bob"), 4)], [7, 4]);
    old.ban(Client::name("eve"), Duration::from_secs(600)).unwrap();
    new.ban(Client::name("eve"), Duration::from_secs(1)).unwrap();
    drop(old);
    drop(new);
    host.clock.advance(Duration::from_secs(60));
    let next = host.start("tiers.a.quota = '10/day'");
    assert_eq!(["ada", "bob", "eve"].map(|it| passes(&next, from(it), 20)), [3, 6, 0]);
}

/// Its first limit is raised, its second needs a new file, and its third more room than there is.
pub const TOO_LARGE: &str = "max_memory = '900GiB'\ndefault_tier = 'a'\ntiers.a.quota = '5000/day'
    tiers.b = { quota = '1/s', capacity = 5000 }\ntiers.c = { quota = '1/s', capacity = 1000000000 }";

/// Runs the test in a process of its own, under that limit of the shell's `ulimit`.
pub fn under_ulimit(limit: &str, name: &str, test: impl FnOnce()) {
    if std::env::var_os("RATECELL_TEST_IS_ALONE").is_some() {
        return test();
    }
    let script = format!("trap '' XFSZ; ulimit {limit} && exec \"$0\" --exact {name} --nocapture");
    let mut command = std::process::Command::new("sh");
    command
        .args(["-c", &script])
        .arg(std::env::current_exe().unwrap())
        .env("RATECELL_TEST_IS_ALONE", "1");
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(said.contains("ok. 1 passed"), "{said}");
    print!("{said}");
}

#[test]
fn a_start_or_reload_that_runs_out_of_room_changes_nothing() {
    under_ulimit(
        "-f 20000",
        "deploys::a_start_or_reload_that_runs_out_of_room_changes_nothing",
        || {
            let (host, toml) = (Host::new(Keep::Mapped), "tiers.a.quota = '100/day'");
            let running = host.start(toml);
            let before = (host.files(), fs::read(host.path("run/policy.layout")).unwrap());
            for error in
                [host.try_start(small(TOO_LARGE)).err(), running.reload(small(TOO_LARGE)).err()]
            {
                assert!(error.unwrap().to_string().contains("cannot allocate"));
                assert_eq!(
                    (host.files(), fs::read(host.path("run/policy.layout")).unwrap()),
                    before
                );
            }
            assert_eq!(passes(&running, from("ada"), 5_000), 100);
            assert_eq!(passes(&host.start(toml), from("ada"), 5_000), 0);
        },
    );
}

#[test]
fn starts_that_are_killed_at_any_time_forgive_nothing_and_leave_nothing() {
    const NAME: &str =
        "deploys::starts_that_are_killed_at_any_time_forgive_nothing_and_leave_nothing";
    let version = |number: usize| {
        let (name, count) = [("a", 100), ("b", 50)][number % 2];
        let algorithm = ["gcra", "fixed-window", "sliding-window-log"][number % 3];
        small(&format!("tiers.{name} = {{ quota = '{count}/day', algorithm = '{algorithm}' }}"))
    };
    let start = |path: &Path, number| {
        Policy::builder(version(number)).clock(ManualClock::new()).mapped_in(path).build().unwrap()
    };
    if let Some(path) = std::env::var_os("RATECELL_TEST_DIRECTORY") {
        eprintln!();
        return (0..100_000)
            .for_each(|number| start(path.as_ref(), number).reload(version(number + 3)).unwrap());
    }
    let (host, mut random) = (Host::new(Keep::Mapped), fastrand::Rng::with_seed(1));
    assert_eq!(passes(&start(&host.path("run"), 0), from("ada"), 70), 70);
    let files = host.files().len();
    for _ in 0..60 {
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        command
            .args(["--exact", NAME, "--nocapture"])
            .env("RATECELL_TEST_DIRECTORY", host.path("run"));
        let mut child = command
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::piped())
            .spawn()
            .unwrap();
        std::io::Read::read_exact(child.stderr.as_mut().unwrap(), &mut [0]).unwrap();
        std::thread::sleep(Duration::from_micros(random.u64(..30_000)));
        assert_eq!(child.try_wait().unwrap(), None);
        child.kill().and_then(|()| child.wait()).unwrap();
        // A process that dies in the middle of a cut can leave one key's debt counted twice.
        assert!(left(&start(&host.path("run"), 0), "ada") <= 30);
    }
    assert!(host.files().iter().all(|file| file.extension().unwrap() != "draft"));
    assert!(host.files().len() <= files + 1, "{:?}", host.files());
}

#[test]
fn many_limits_take_few_descriptors() {
    under_ulimit("-n 30", "deploys::many_limits_take_few_descriptors", || {
        let host = Host::new(Keep::Both);
        let version = |algorithm| {
            let own = (0..300).map(|it| {
                format!("clients.c{it} = {{ quota = '10/day', algorithm = '{algorithm}' }}\n")
            });
            String::from_iter(own) + "tiers.a.quota = '1/s'"
        };
        let old = host.start(&version("gcra"));
        assert_eq!(passes(&old, from("c7"), 4), 4);
        old.reload(small(&version("fixed-window"))).unwrap();
        old.save().unwrap();
        assert_eq!(left(&host.start(&version("fixed-window")), "c7"), 6);
    });
}

#[test]
fn one_of_a_directorys_tables_opens_by_its_path() {
    let host = Host::new(Keep::Mapped);
    let policy = host.start("tiers.a.quota = '10/day'");
    let table = ratecell::Limiter::open(&host.files()[0]).unwrap();
    table.control().unwrap().set_quota("3/day".parse().unwrap()).unwrap();
    assert_eq!(passes(&policy, from("ada"), 20), 3);
}
