use ratecell::Quota;
use ratecell::policy::{Limit, Policy, PolicyConfig, Tier};

use crate::{config, from, passes, policy};

fn with_own_limit(network: &str) -> String {
    format!("tiers.free.unlimited = true\nclients.'{network}'.quota = '1/min'\n")
}

#[test]
fn a_clients_own_table_is_sized_for_those_that_can_reach_it() {
    for (network, clients) in [
        ("192.0.2.0/24", 256),
        ("2001:db8::1", 1),
        ("2001:db8::/64", 1),
        ("2001:db8::/56", 256),
        ("2001:db8::/32", 100_000),
        ("64:ff9b::c000:200/120", 256),
    ] {
        let text = config(&with_own_limit(network)).describe().unwrap();
        assert!(text.contains(&format!("(capacity {clients},")), "{text}");
    }
    let (policy, _) = policy(&with_own_limit("2001:db8::/56"));
    let clients = (0..256).map(|number| format!("2001:db8:0:{number:x}::1"));
    assert_eq!(clients.map(|client| passes(&policy, from(&client), 2)).sum::<usize>(), 256);
}

#[test]
fn a_hundred_ipv6_clients_take_under_two_mebibytes() {
    let entry = |number| format!("'2001:db8:{number}::/64'.quota = '1/min'\n");
    let toml =
        format!("tiers.a.unlimited = true\n[clients]\n{}", String::from_iter((0..100).map(entry)));
    assert!(config(&toml).memory_bytes().unwrap() < 2 << 20);
}

#[test]
fn a_policy_over_its_memory_limit_is_refused_before_anything_is_allocated() {
    let tier = Tier::new("free").limit(Limit::new(Quota::per_minute(1)));
    let huge = PolicyConfig::new().tier(tier).capacity(1_000_000_000);
    let allocated = allocation_counter::measure(|| {
        let error = Policy::new(huge.clone()).unwrap_err().to_string();
        assert!(error.starts_with("max_memory: ") && error.contains("4.0 GiB"), "{error}");
    });
    assert!(allocated.bytes_max < 100_000, "{allocated:?}");
    assert!(huge.max_memory(1 << 40).memory_bytes().unwrap() > 30 << 30);
}

#[test]
fn the_memory_limit_that_an_error_suggests_is_enough() {
    let toml = "tiers.free.quota = '1/min'\n";
    let error = PolicyConfig::from_toml(&format!("{toml}max_memory = '1.5 MB'")).unwrap_err();
    let advice = error.to_string().split_once("or set ").unwrap().1.to_owned();
    Policy::new(config(&format!("{toml}{advice}"))).unwrap();
}

#[test]
fn a_kept_verdict_pins_no_table_of_a_later_reload() {
    let version =
        |n: usize| config(&format!("tiers.a = {{ quota = '9/min', capacity = {} }}", 1_000 + n));
    let policy = Policy::new(version(0)).unwrap();
    let (kept, one) = (policy.check(from("ada")), policy.memory_bytes() as i64);
    let allocated = allocation_counter::measure(|| {
        (1..=154).for_each(|n| policy.reload(version(n % 2 + 1)).unwrap())
    });
    assert!(allocated.bytes_current < 2 * one, "{allocated:?} against {one}");
    assert_eq!(kept.tier(), "a");
}

#[test]
fn a_file_whose_max_memory_has_no_room_for_floors_still_opens() {
    let tiers = "[tiers.free]\nquota = '10/min'\ncapacity = 1000000";
    let needed = crate::config(&format!("when_full = 'deny'\n{tiers}")).memory_bytes().unwrap();
    let with = |mib| {
        ratecell::policy::PolicyConfig::from_toml(&format!("max_memory = '{mib}MiB'\n{tiers}"))
    };
    assert!(with(needed.div_ceil(1 << 20)).is_ok() && with(needed >> 20).is_err());
}
