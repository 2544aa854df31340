//! `check`, and `replay --policy`.

use serde_json::json;

use crate::support::{Scratch, access, assert_mentions, column, csv};

const POLICY: &str = r#"
default_tier = "free"
allow = ["10.0.0.0/8", "2001:db8::7"]
deny = ["203.0.113.0/24"]

[tiers.free]
quota = "4/min"

[tiers.free.limits.trial]
quota = "1/min"
mode = "shadow"

[tiers.pro]
quota = "100/min"

[clients]
"192.0.2.9" = "pro"

[[rules]]
methods = ["POST"]
path = "/export"
cost = 3
"#;

fn scratch(requests: &[(&str, &str, usize)]) -> Scratch {
    let log = String::from_iter(
        requests.iter().map(|(client, request, times)| access(client, 0, request).repeat(*times)),
    );
    Scratch::new().with("policy.toml", POLICY).with("log", log)
}

#[test]
fn check_says_what_a_policy_means_and_takes() {
    let bytes = ratecell::policy::PolicyConfig::from_toml(POLICY).unwrap().memory_bytes().unwrap();
    let finished = scratch(&[]).run("check policy.toml");
    assert_mentions(
        finished.success(),
        &["free", "4/min", "shadow", "/export", &bytes.to_string()],
    );
}

#[test]
fn a_bad_policy_is_reported_with_its_line_and_key() {
    let scratch = Scratch::new().with("bad.toml", "[tiers.free]\nqouta = '1/s'\n");
    for line in ["check bad.toml", "replay SAMPLE --policy bad.toml"] {
        scratch.run(line).assert_fails(1, &["bad.toml", "line 2", "qouta", "quota"]);
    }
    scratch.run("check absent.toml").assert_fails(1, &["absent.toml"]);
}

#[test]
fn tiers_rules_lists_and_shadow_limits_all_apply() {
    let scratch = scratch(&[
        ("192.0.2.1", "GET /export", 5),
        ("192.0.2.2", "POST /export?all", 3),
        ("192.0.2.9", "GET /", 6),
        ("10.1.2.3", "GET /", 7),
        ("203.0.113.5", "GET /", 8),
    ]);
    let report = scratch.json("replay log -p policy.toml");
    let result = &report["results"][0];
    let counts = ["denied", "limited", "blocked", "exempt", "shadow_denied", "clients_affected"];
    assert_eq!(counts.map(|field| &result[field]), [11, 3, 8, 7, 4, 3]);
    assert_eq!(
        result["limits"],
        json!([
            { "name": "free", "quota": "4/min", "requests": 8, "denied": 3, "shadow_denied": 0, "capacity": 2 },
            { "name": "free.trial", "quota": "1/min", "requests": 8, "denied": 0, "shadow_denied": 7, "capacity": 1 },
            { "name": "pro", "quota": "100/min", "requests": 6, "denied": 0, "shadow_denied": 0, "capacity": 1 },
        ])
    );
    assert_mentions(
        scratch.run("replay log -p policy.toml").success(),
        &["free.trial", "8 requests came from the deny list"],
    );
}

#[test]
fn a_policy_groups_ipv6_by_64_and_its_lists_see_the_whole_address() {
    let scratch = scratch(&[
        ("2001:db8::1", "GET /", 3),
        ("2001:db8::2", "GET /", 3),
        ("2001:db8::7", "GET /", 9),
    ]);
    for (flags, denied) in [("", 2), ("--ipv6-prefix 64", 2), ("--ipv6-prefix 128", 0)] {
        let report = scratch.json(&format!("replay log -p policy.toml {flags}"));
        assert_eq!([&report["results"][0]["denied"], &report["results"][0]["exempt"]], [denied, 9]);
    }
}

#[test]
fn the_lists_apply_to_clients_known_by_name() {
    let log = access("203.0.113.5", 0, "GET /").replace("- -", "- ann");
    let report = scratch(&[]).with("log", log).json("replay log -p policy.toml --key user");
    assert_eq!(report["results"][0]["blocked"], 1);
}

#[test]
fn what_a_log_lacks_for_a_policy_is_pointed_out() {
    let finished = scratch(&[]).with("log", csv([("ann", 0)])).run("replay log -p policy.toml");
    finished.success();
    assert_mentions(&finished.stderr, &["no paths", "without an address"]);
}

#[test]
fn bans_run_on_the_logs_clock() {
    let policy =
        "ban = { denials = 2, within = '1min', duration = '10min' }\n[tiers.free]\nquota = '1/min'";
    let log = csv([0, 1, 2, 300, 700].map(|second| ("a", second)));
    let report = Scratch::new()
        .with("policy.toml", policy)
        .with("log", log)
        .json("replay log -p policy.toml");
    assert_eq!(
        ["allowed", "limited", "banned"].map(|field| &report["results"][0][field]),
        [2, 2, 1]
    );
}

#[test]
fn a_policy_of_one_quota_matches_that_quota() {
    let scratch = Scratch::new().with("policy.toml", "[tiers.free]\nquota = '7/min'");
    let report = scratch.json("replay SAMPLE -q 7/min -p policy.toml");
    assert_eq!(column(&report, "algorithm"), json!(["gcra", "policy"]));
    assert_ne!(report["results"][0]["denied"], 0);
    for field in [
        "denied",
        "clients_affected",
        "throttled_seconds",
        "worst_burst",
        "capacity",
        "top_clients",
    ] {
        assert_eq!(report["results"][0][field], report["results"][1][field], "{field}");
    }
}
