//! Recorded traffic and other limiters' own test vectors.

use std::time::Duration;

use ratecell::{Algorithm, Limiter, ManualClock, Quota};
use serde_json::Value;

use crate::support::*;

fn read(name: &str) -> String {
    std::fs::read_to_string(crate::real_data::path(name)).unwrap()
}

#[test]
#[ignore = "needs the files in RATECELL_DATA"]
fn buckets_agree_with_other_limiters_vectors() {
    let vectors = read("peer-vectors.jsonl");
    assert_eq!(vectors.lines().count(), 18);
    let number = |value: &Value| value.as_u64().unwrap();
    let nanos = |value: &Value| Duration::from_nanos(number(value));
    for line in vectors.lines() {
        let vector: Value = serde_json::from_str(line).unwrap();
        let rate = Quota::new(number(&vector["rate"][0]), nanos(&vector["rate"][1]));
        for algorithm in BUCKETS {
            let builder = Limiter::builder(rate.burst(number(&vector["burst"])), 1);
            let rig = Rig::build(builder.algorithm(algorithm));
            for step in vector["steps"].as_array().unwrap() {
                let decision = rig.at(nanos(&step["at_ns"])).check_n("a", number(&step["cost"]));
                let place = format!("{algorithm}, {}, {step}", vector["source"]);
                assert_eq!(step["allowed"], decision.is_allowed(), "{place}");
                if let Some(remaining) = step.get("remaining") {
                    assert_eq!(decision.remaining(), number(remaining), "{place}");
                }
                if let Some(wait) = step.get("retry_after_ns") {
                    assert_eq!(decision.retry_after(), Some(nanos(wait)), "{place}");
                }
            }
        }
    }
}

/// Denials at 7/min: the three buckets, GCRA with a burst of 3, then the three windows.
fn denials(mut requests: Vec<(u64, &str)>) -> Vec<usize> {
    requests.sort_by_key(|&(time, _)| time);
    let runs = BUCKETS.map(|algorithm| (algorithm, "7/min")).into_iter();
    let runs = runs.chain([(Algorithm::Gcra, "7/min burst 3")]);
    let runs = runs.chain(WINDOWS.map(|algorithm| (algorithm, "7/min")));
    runs.map(|(algorithm, text)| {
        let clock = ManualClock::new();
        clock.set(secs(requests[0].0));
        // Far fewer slots than clients, so that the counts also depend on reusing slots.
        let builder = Kind::from(algorithm).builder(quota(text), 100);
        let limiter = builder.clock(clock.clone()).build().unwrap();
        let denied = requests.iter().filter(|&&(time, client)| {
            clock.set(secs(time));
            !limiter.check(client).is_allowed()
        });
        denied.count()
    })
    .collect()
}

#[test]
#[ignore = "needs the files in RATECELL_DATA"]
fn a_day_of_nasa_traffic_gets_the_exact_denials() {
    let log = read("nasa-1995-08-01.tsv");
    let requests = log.lines().skip(1).map(|line| {
        let fields: Vec<&str> = line.split('\t').collect();
        (fields[2].parse().unwrap(), fields[0])
    });
    assert_eq!(denials(requests.collect()), [954, 954, 954, 7_300, 1_696, 2_786, 2_940]);
}

#[test]
#[ignore = "needs the files in RATECELL_DATA"]
fn the_elastic_log_gets_the_exact_denials() {
    const MAY_2015: u64 = 1_430_438_400;
    let log = read("elastic-2015.log");
    let requests = log.lines().map(|line| {
        let (client, _) = line.split_once(' ').unwrap();
        // Every stamp reads like `17/May/2015:10:05:03 +0000`.
        let (_, stamp) = line.split_once('[').unwrap();
        let [day, hour, minute, second] =
            [0, 12, 15, 18].map(|at| stamp[at..at + 2].parse::<u64>().unwrap());
        (MAY_2015 + (day - 1) * 86_400 + hour * 3_600 + minute * 60 + second, client)
    });
    assert_eq!(denials(requests.collect()), [1_455, 1_455, 1_455, 2_078, 2_176, 2_176, 2_176]);
}
