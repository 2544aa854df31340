//! The feature `serde`.

use ratecell::{Algorithm, Decision, Limits, Quota};
use serde_json::{from_value, json, to_value};

use crate::support::{Kind, Rig, millis, quota};

#[test]
fn quotas_and_algorithms_are_their_text() {
    assert_eq!(to_value(quota("150 per minute burst 300")).unwrap(), json!("150/min burst 300"));
    assert_eq!(from_value::<Quota>(json!("10k/day")).unwrap(), Quota::per_day(10_000));
    for &algorithm in Algorithm::ALL {
        assert_eq!(to_value(algorithm).unwrap(), json!(algorithm.name()));
        assert_eq!(from_value::<Algorithm>(json!(algorithm.name())).unwrap(), algorithm);
    }
    let error = from_value::<Quota>(json!("10/mni")).unwrap_err();
    assert!(error.to_string().contains("not a quota"), "{error}");
}

#[test]
fn a_decision_is_its_figures() {
    let rig = Rig::new(Algorithm::Gcra, "2/s burst 1");
    let _ = rig.check("a");
    let (half, none) = (json!({"secs": 0, "nanos": 500_000_000}), json!({"secs": 0, "nanos": 0}));
    let expected = json!({
        "outcome": "limited", "limit": 1, "remaining": 0, "overdraft": 0,
        "retry_after": half, "reset_after": half, "next_unit_after": half, "delay": none,
        "refused_by": null, "began_lockout": false, "began_in_debt": false,
        "is_degraded": false,
    });
    assert_eq!(to_value(rig.check("a")).unwrap(), expected);
}

#[test]
fn every_decision_comes_back_equal() {
    for kind in Kind::all() {
        let rig = Rig::adjustable(kind, "3/s");
        let limits = Limits::new([rig.limiter.clone()]).unwrap();
        for cost in [1, 2, 1, 9, 0, 1] {
            rig.clock.advance(millis(70));
            for decision in [rig.check_n("a", cost), limits.check("b")] {
                let read: Decision = from_value(to_value(decision).unwrap()).unwrap();
                assert_eq!(read, decision, "{kind:?}");
            }
        }
    }
}
