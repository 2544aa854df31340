//! Tables in a directory. Each policy opens its files anew, as another process would.

use std::path::Path;
use std::time::Duration;

use ratecell::ManualClock;
use ratecell::policy::{Client, Policy, PolicyBuilder, Status};
use tempfile::TempDir;

use crate::{config, from, passes};

const HOUR: Duration = Duration::from_secs(3_600);
const BAN: &str = "ban = { denials = 3, within = '1min', duration = '1h' }";

struct Host(TempDir, ManualClock);

impl Host {
    fn new() -> Self {
        Self(TempDir::new().unwrap(), ManualClock::new())
    }

    fn builder(&self, toml: &str) -> PolicyBuilder {
        Policy::builder(config(&format!("capacity = 100\n{toml}"))).clock(self.1.clone())
    }

    fn mapped(&self, toml: &str) -> Policy {
        self.builder(toml).mapped_in(self.0.path().join("run")).build().unwrap()
    }

    fn saved(&self, toml: &str) -> Policy {
        self.builder(toml).saved_in(self.0.path().join("lib")).build().unwrap()
    }

    /// The start of each table's file name.
    fn labels(&self, directory: &str) -> Vec<String> {
        let mut labels = names(&self.0.path().join(directory));
        labels.retain(|name| !name.starts_with("policy."));
        labels.iter().map(|name| name.split('.').next().unwrap().to_owned()).collect()
    }
}

fn names(directory: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(directory).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

fn reload(policy: &Policy, toml: &str) {
    policy.reload(config(&format!("capacity = 100\n{toml}"))).unwrap();
}

fn left(policy: &Policy, client: &str) -> u64 {
    policy.peek(from(client)).decision().unwrap().remaining()
}

/// Each differs from the last in what its table's shape depends on.
const SHAPES: [&str; 7] = [
    "",
    "capacity = 500",
    "when_full = 'spill'",
    "algorithm = 'fixed-window'",
    "algorithm = 'sliding-window-log'",
    "algorithm = 'sliding-window-counter'\nsub_buckets = 4",
    "algorithm = 'token-bucket'\nrefill_every = '1day'",
];

fn daily(count: u64, shape: &str) -> String {
    format!("[tiers.free]\nquota = '{count}/day'\n{shape}")
}

#[test]
fn a_saved_policy_survives_in_any_shape_with_its_bans() {
    let host = Host::new();
    let first = host
        .saved(&format!("{BAN}\nrules = [{{ path = '/x', quota = '1/h' }}]\n{}", daily(20, "")));
    assert_eq!([passes(&first, from("ada"), 2), passes(&first, from("bob"), 30)], [2, 20]);
    first.save().unwrap();
    drop(first);
    for (round, shape) in SHAPES.into_iter().enumerate() {
        let policy = host.saved(&format!("{BAN}\n{}", daily(20, shape)));
        assert_eq!(left(&policy, "ada"), 18 - round as u64, "{shape}");
        assert_eq!(policy.check(from("bob")).status(), Status::Banned);
        assert_eq!(passes(&policy, from("ada"), 1), 1);
        policy.save().unwrap();
    }
    assert_eq!(names(&host.0.path().join("lib")), ["policy.saved", "policy.saved-seed"]);
}

#[test]
fn a_save_follows_a_reload_that_renames() {
    let (host, renamed) = (Host::new(), "tiers.basic.quota = '10/day'");
    let policy = host.saved(&daily(10, ""));
    passes(&policy, from("ada"), 4);
    policy.save().unwrap();
    reload(&policy, renamed);
    policy.ban(Client::name("bob"), HOUR).unwrap();
    policy.save().unwrap();
    let next = host.saved(renamed);
    assert_eq!((left(&next, "ada"), next.check(from("bob")).status()), (6, Status::Banned));
}

#[test]
fn mistakes_name_their_cause() {
    let host = Host::new();
    let error = host.builder(&daily(1, "")).build().unwrap().save().unwrap_err();
    assert!(error.to_string().contains("saved_in"), "{error}");

    host.saved(&daily(1, "")).save().unwrap();
    let directory = host.0.path().join("lib");
    let file = directory.join("policy.saved");
    std::fs::write(&file, "something else").unwrap();
    for path in [&directory, &file] {
        let error = host.builder(&daily(1, "")).saved_in(path).build().unwrap_err().to_string();
        assert!(error.contains(file.to_str().unwrap()), "{error}");
    }
    assert_eq!(std::fs::read(file).unwrap(), b"something else");
}

#[cfg(target_os = "linux")]
mod mapped {
    use super::*;

    #[test]
    fn workers_that_start_together_share_budgets_and_bans() {
        let host = Host::new();
        let toml = format!(
            "clients.a-secret-key.quota = '7/day'\n{}",
            daily(100, "limits.b.quota = '150/day'")
        );
        let work = || {
            let policy = host.mapped(&toml);
            [passes(&policy, from("ada"), 60), passes(&policy, from("a-secret-key"), 5)]
        };
        let passed = std::thread::scope(|all| {
            [(); 4].map(|()| all.spawn(work)).map(|it| it.join().unwrap())
        });
        assert_eq!(
            [0, 1].map(|client| passed.iter().map(|it| it[client]).sum::<usize>()),
            [100, 7]
        );
        assert_eq!(host.labels("run"), ["bans", "custom", "free", "free_b"]);

        let [first, second] = [(); 2].map(|()| host.mapped(&toml));
        first.ban(Client::name("bob"), HOUR).unwrap();
        assert_eq!(second.check(from("bob")).status(), Status::Banned);
        second.reset(Client::name("ada"));
        assert_eq!(left(&first, "ada"), 100);
    }

    #[test]
    fn a_new_quota_holds_for_all_with_usage_kept() {
        let host = Host::new();
        let old = host.mapped(&daily(10, ""));
        passes(&old, from("ada"), 4);
        let new = host.mapped(&daily(20, ""));
        assert_eq!([left(&old, "ada"), left(&new, "ada")], [16, 16]);
        reload(&old, &daily(10, ""));
        assert_eq!([left(&old, "ada"), left(&new, "ada")], [6, 6]);
    }

    #[test]
    fn workers_that_reload_one_by_one_lose_no_charge_and_end_in_one_file() {
        let host = Host::new();
        let workers = [(); 2].map(|()| host.mapped(&daily(40, SHAPES[0])));
        for (round, shape) in SHAPES.into_iter().enumerate().skip(1) {
            let toml = daily(40 + round as u64, shape);
            reload(&workers[0], &toml);
            passes(&workers[1], from("ada"), 3);
            reload(&workers[1], &toml);
            passes(&workers[0], from("ada"), 1);
            assert_eq!(left(&workers[1], "ada"), 40 - 3 * round as u64, "{shape}");
            assert_eq!(host.labels("run"), ["bans", "free"]);
        }
    }

    #[test]
    fn a_rolling_deploy_and_its_rollback_keep_debts_and_bans_and_split_no_version() {
        let host = Host::new();
        let [one, two] = [
            format!("{BAN}\n{}", daily(20, "")),
            format!("{}\n{}", BAN.replace('3', "9"), daily(20, SHAPES[3])),
        ];
        let old = host.mapped(&one);
        assert_eq!([passes(&old, from("ada"), 5), passes(&old, from("bob"), 30)], [5, 20]);
        let new = host.mapped(&two);
        assert_eq!((left(&new, "ada"), new.check(from("bob")).status()), (15, Status::Banned));
        passes(&new, from("ada"), 3);
        new.ban(Client::name("eve"), HOUR).unwrap();

        // An old worker starts again in the middle, and then another new one.
        let (old_again, newer) = (host.mapped(&one), host.mapped(&two));
        passes(&newer, from("ada"), 1);
        assert_eq!([&old, &old_again, &new].map(|it| left(it, "ada")), [12, 12, 11]);
        assert_eq!(old.check(from("eve")).status(), Status::Banned);

        drop((new, newer));
        std::fs::write(host.0.path().join("run/notes.table"), "not ours").unwrap();
        assert_eq!(left(&host.mapped(&one), "ada"), 11);
        assert_eq!(host.labels("run"), ["bans", "free", "notes"]);
    }

    #[test]
    fn a_limit_renamed_by_a_reload_meets_the_workers_that_start_with_that_name() {
        let (host, renamed) = (Host::new(), "tiers.basic.quota = '10/day'");
        let old = host.mapped(&daily(10, ""));
        passes(&old, from("ada"), 4);
        let new = host.mapped(renamed);
        reload(&old, renamed);
        passes(&old, from("ada"), 1);
        assert_eq!(left(&new, "ada"), 5);
        assert_eq!(host.labels("run"), ["bans", "free"]);
    }

    #[test]
    fn an_old_versions_save_keeps_the_limits_that_only_the_new_version_has() {
        let host = Host::new();
        let tomls = [
            "tiers.a.quota = '1/s'",
            "tiers.a.quota = '1/s'\ndefault_tier = 'b'\ntiers.b.quota = '5/day'",
        ];
        let [old, new] = tomls.map(|toml| host.saved(toml));
        passes(&new, from("ada"), 3);
        drop(new);
        drop(old);
        assert_eq!(left(&host.saved(tomls[1]), "ada"), 2);
    }

    #[test]
    fn outcomes_and_usage_kept_by_a_reload_are_seen_by_all() {
        let host = Host::new();
        let tiers = "default_tier = 'free'\nkeep_usage = true\ntiers.pro.quota = '100/day'
            tiers.free = { quota = '10/day', refund_on = '5xx' }";
        let [first, second] = [(); 2].map(|()| host.mapped(tiers));
        for status in [200, 503, 200] {
            first.charge(from("ada")).1.answered(status);
        }
        assert_eq!(left(&second, "ada"), 8);
        let moved = format!("{tiers}\nclients.ada = 'pro'");
        reload(&first, &moved);
        assert_eq!(left(&host.mapped(&moved), "ada"), 98);
    }

    #[test]
    fn what_was_saved_outlasts_the_loss_of_the_mapped_directory() {
        let host = Host::new();
        let [run, lib] = ["run", "lib"].map(|name| host.0.path().join(name));
        let start = || host.builder(&daily(24, "")).mapped_in(&run).saved_in(&lib).build().unwrap();
        let policy = start();
        passes(&policy, from("ada"), 9);
        policy.save().unwrap();
        passes(&policy, from("ada"), 1);
        drop(policy);
        assert_eq!(left(&start(), "ada"), 14);
        std::fs::remove_dir_all(&run).unwrap();
        host.1.advance(2 * HOUR);
        assert_eq!(left(&start(), "ada"), 16);
    }

    #[test]
    fn processes_share_permits_and_another_lease_gets_another_file() {
        let (host, toml) = (Host::new(), "[tiers.free]\nquota = '1 in flight'");
        let [first, second] = [(); 2].map(|()| host.mapped(toml));
        let held = first.check(from("ann"));
        assert_eq!(passes(&second, from("ann"), 1), 0);
        assert_eq!(
            passes(&host.mapped(&toml.replace("flight", "flight lease 1h")), from("ann"), 1),
            1
        );
        drop(held);
        assert_eq!(passes(&second, from("ann"), 1), 1);
    }

    /// The clock starts on 1 January.
    #[cfg(feature = "calendar")]
    #[test]
    fn processes_share_a_month_and_another_zone_gets_another_file() {
        let (host, toml) = (Host::new(), "[tiers.free]\nquota = '3/month'");
        let first = host.mapped(toml);
        assert_eq!(passes(&first, from("ann").billing_day(20), 2), 2);
        let peeked = host.mapped(toml).peek(from("ann")).decision().unwrap();
        assert_eq!((peeked.remaining(), peeked.reset_after()), (1, 19 * 24 * HOUR));
        assert_eq!(
            passes(&host.mapped(&toml.replace("month", "month in Asia/Tokyo")), from("ann"), 3),
            1
        );
    }
}

/// Beside each directory are the clients that got 12 of their 20 a day, of 260 that asked.
#[cfg(target_os = "linux")]
#[test]
fn the_directories_of_version_1_keep_every_debt_under_the_new_default() {
    use std::fs;

    for (written_under, kind) in
        [("deny", "run"), ("deny", "lib"), ("spill", "run"), ("spill", "lib")]
    {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/policy/version-1")
            .join(written_under);
        let (host, toml) = (Host::new(), "[tiers.free]\nquota = '20/day'\ncapacity = 16");
        let copy = host.0.path().join(kind);
        fs::create_dir(&copy).unwrap();
        for name in names(&fixture.join(kind)) {
            fs::write(copy.join(&name), fs::read(fixture.join(kind).join(name)).unwrap()).unwrap();
        }
        let policy = if kind == "run" { host.mapped(toml) } else { host.saved(toml) };
        let admitted = fs::read_to_string(fixture.join("admitted")).unwrap();
        let clients = Vec::from_iter(admitted.split_whitespace().map(|it| format!("client {it}")));
        reload(&policy, &toml.replace("16", "1000"));
        for client in &clients {
            let passed = [9, 8].map(|cost| policy.check(from(client).cost(cost)).is_allowed());
            assert_eq!(passed, [false, true], "{client} in {written_under}/{kind}");
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_client_of_both_versions_gets_its_debt_from_a_floor_of_the_old() {
    let host = Host::new();
    let [old_toml, new_toml] =
        ["", "capacity = 200"].map(|line| format!("[tiers.free]\nquota = '100/day'\n{line}"));
    let (old, new) = (host.mapped(&old_toml), host.mapped(&new_toml));
    let names = Vec::from_iter((0..3_000).map(|number| format!("client {number}")));
    assert!(names[..100].iter().all(|name| new.check(from(name)).is_allowed()));
    assert!(names.iter().all(|name| old.check(from(name).cost(4)).is_allowed()));
    let _next_worker = host.mapped(&new_toml);
    assert!(!names.iter().any(|name| new.check(from(name).cost(97)).is_allowed()));
}
