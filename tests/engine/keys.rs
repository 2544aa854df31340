//! Which values are one key.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};

use ratecell::key::{Hashed, IpPrefix, KeyWriter, stable_bytes};
use ratecell::{Algorithm, Key, Limiter, Outcome};

use crate::support::*;

/// Whether two keys share a budget. Their stable bytes must say the same.
#[track_caller]
fn same(first: impl Key, second: impl Key) -> bool {
    let rig = Rig::new(Algorithm::Gcra, "1/h");
    rig.drain(&first);
    let shared = !rig.check(&second).is_allowed();
    assert_eq!(stable_bytes(first) == stable_bytes(second), shared, "stable bytes disagree");
    shared
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[test]
fn equal_integers_of_any_width_are_one_key() {
    assert!(same(7u8, 7u64) && same(7u16, 7u64) && same(7u32, 7u64) && same(7usize, 7u64));
    assert!(same(7i8, 7u64) && same(7i16, 7u64) && same(7i32, 7u64) && same(7i64, 7u64));
    assert!(same(7u128, 7u64) && same(7i128, 7u64) && same(7isize, 7u64));
    assert!(same(-7i8, -7i64) && same(-7i128, -7i32) && same(i64::MIN, i128::from(i64::MIN)));
    assert!(same(u64::MAX, i128::from(u64::MAX)) && same(1u128 << 100, 1i128 << 100));
    assert!(same((7u8, "a"), (7i64, String::from("a"))));
}

#[test]
fn integers_with_the_same_bits_are_not() {
    assert!(!same(-1i64, u64::MAX) && !same(-1i8, u8::MAX) && !same(-1i32, u32::MAX));
    assert!(!same(-1i128, u128::MAX) && !same(i64::MIN, 1u64 << 63) && !same(-7, 7));
    assert!(!same((1u128 << 64) + 7, 7u64) && !same(1u128 << 64, (1u64, 0u64)));
}

#[test]
fn text_is_one_key_however_it_is_owned() {
    let borrowed: &&str = &"alice";
    assert!(same("alice", String::from("alice")) && same("alice", borrowed));
    assert!(same(b"alice".as_slice(), b"alice".to_vec()) && same(b"alice", b"alice".to_vec()));
    assert!(!same("alice", "Alice") && !same("7", 7) && !same("", ()) && !same(0, ()));
    assert!(same((), ()));
}

#[test]
fn every_byte_of_a_key_counts() {
    let rig = Rig::build(Limiter::builder(quota("1/h"), 10_000));
    for length in 0..100 {
        let zeros = vec![0u8; length];
        assert!(rig.check(&zeros).is_allowed(), "{length} zeros");
        for position in 0..length {
            let mut bytes = zeros.clone();
            bytes[position] = 1;
            assert!(rig.check(&bytes).is_allowed(), "byte {position} of {length}");
        }
    }
    let long = "x".repeat(1 << 20);
    assert!(!same(format!("{long}a{long}"), format!("{long}b{long}")));
}

#[test]
fn the_fields_of_a_tuple_do_not_run_together() {
    assert!(!same(("ab", "c"), ("a", "bc")) && !same(("ab", ""), ("", "ab")));
    assert!(!same(("a", "b"), "ab") && !same(("a", ""), "a") && !same(("a\0", "b"), ("a", "\0b")));
    assert!(!same((1, 2), (2, 1)) && !same((1, 1), (2, 2)) && !same((1, 0), 1));
}

#[test]
fn an_ipv4_address_and_its_mapped_form_are_one_key() {
    let v4 = Ipv4Addr::new(192, 0, 2, 1);
    assert!(same(v4, IpAddr::V4(v4)) && same(v4, v4.to_ipv6_mapped()));
    assert!(same(ip("192.0.2.1"), ip("::ffff:192.0.2.1")));
    assert!(!same(ip("::ffff:192.0.2.1"), ip("::ffff:192.0.2.2")));
    assert!(!same(ip("0.0.0.1"), ip("::1")) && !same(v4, u32::from(v4)));
}

#[test]
fn a_socket_address_is_its_address_and_its_port() {
    let socket = |text: &str| text.parse::<SocketAddr>().unwrap();
    assert!(same(socket("192.0.2.1:53"), (ip("192.0.2.1"), 53)));
    assert!(same(socket("192.0.2.1:53"), socket("[::ffff:192.0.2.1]:53")));
    assert!(same(socket("192.0.2.1:53"), "192.0.2.1:53".parse::<SocketAddrV4>().unwrap()));
    assert!(same(socket("[fe80::1]:53"), "[fe80::1%2]:53".parse::<SocketAddrV6>().unwrap()));
    assert!(!same(socket("192.0.2.1:53"), socket("192.0.2.1:54")));
    assert!(!same(socket("192.0.2.1:53"), socket("192.0.2.2:53")));
    assert!(!same(socket("192.0.2.1:0"), ip("192.0.2.1")));
}

#[test]
fn a_prefix_groups_addresses() {
    let client = |text| IpPrefix::client(ip(text));
    assert!(same(client("2001:db8::1"), client("2001:db8::ffff:ffff:ffff:ffff")));
    assert!(!same(client("2001:db8::1"), client("2001:db8:0:1::1")));
    assert!(same(client("::ffff:192.0.2.1"), client("192.0.2.1")));
    assert!(!same(client("::ffff:192.0.2.1"), client("::ffff:192.0.2.2")));

    let prefix = |text, v4, v6| IpPrefix::new(ip(text), v4, v6);
    assert!(same(prefix("192.0.2.1", 24, 48), prefix("::ffff:192.0.2.255", 24, 48)));
    assert!(!same(prefix("192.0.2.1", 24, 48), prefix("192.0.3.1", 24, 48)));
    assert!(same(prefix("192.0.2.1", 0, 0), prefix("203.0.113.9", 0, 0)));
    assert!(!same(prefix("192.0.2.1", 0, 0), prefix("2001:db8::1", 0, 0)));
    assert!(!same(prefix("2001:db8::1", 255, 255), prefix("2001:db8::", 255, 255)));
    assert_eq!(prefix("192.0.2.77", 24, 48).to_string(), "192.0.2.0/24");
}

#[test]
fn users_types_are_keys() {
    struct Caller(u32, &'static str);

    impl Key for Caller {
        fn write_key(&self, out: &mut KeyWriter<'_>) {
            self.0.write_key(out);
            self.1.write_key(out);
        }
    }

    #[derive(Hash)]
    enum Route {
        Login,
        Search(&'static str),
    }

    assert!(same(Caller(1, "a"), Caller(1, "a")));
    assert!(same(Caller(1, "a"), &Caller(1, "a") as &dyn Key));
    assert!(!same(Caller(1, "a"), Caller(2, "a")) && !same(Caller(1, "a"), Caller(1, "b")));
    assert!(same(Hashed(Route::Search("x")), Hashed(Route::Search("x"))));
    assert!(!same(Hashed(Route::Search("x")), Hashed(Route::Search("y"))));
    assert!(!same(Hashed(Route::Search("x")), Hashed(Route::Login)));
    assert!(!same(Hashed(("ab", "c")), Hashed(("a", "bc"))));
}

fn assert_each_has_its_own_budget<K: Key>(key: impl Fn(u64) -> K) {
    const CAPACITY: u64 = 20_000;
    for seed in [0, 1, 42, u64::MAX] {
        let rig = Rig::build(Limiter::builder(quota("1/h"), CAPACITY as usize).seed(seed));
        for n in 0..CAPACITY {
            assert_eq!(rig.check(key(n)).outcome(), Outcome::Allowed, "key {n}, seed {seed}");
        }
    }
}

#[test]
fn integers_that_differ_only_in_high_bits_spread_over_the_table() {
    assert_each_has_its_own_budget(|n| n << 32);
    assert_each_has_its_own_budget(|n| n << 48);
    assert_each_has_its_own_budget(|n| u128::from(n) << 112);
    assert_each_has_its_own_budget(|n| (n % 128, n / 128));
}

#[test]
fn ipv6_prefixes_spread_over_the_table() {
    let network = |n| Ipv6Addr::from((0x2001_0db8_u128 << 96) | (u128::from(n) << 64));
    assert_each_has_its_own_budget(network);
    assert_each_has_its_own_budget(|n| IpPrefix::client(network(n).into()));
}

#[test]
fn a_seed_repeats_a_run_and_the_default_does_not() {
    let winners = |builder: ratecell::Builder| {
        let rig = Rig::build(builder);
        (0..2_000).filter(|key| rig.check(key).is_allowed()).collect::<Vec<_>>()
    };
    let builder = Limiter::builder(quota("1/h"), 100);
    assert_eq!(winners(builder.clone().seed(1)), winners(builder.clone().seed(1)));
    assert_ne!(winners(builder.clone().seed(1)), winners(builder.clone().seed(2)));
    assert_ne!(winners(builder.clone()), winners(builder));
}

#[test]
fn keys_whose_parts_are_swapped_around_an_empty_one_are_two_keys() {
    let rig = Rig::new(ratecell::Algorithm::Gcra, "1/h");
    assert!(rig.check(("", 0_u64)).is_allowed());
    assert!(rig.check((0_u64, "")).is_allowed());
}
