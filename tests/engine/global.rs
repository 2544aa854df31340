//! The limiter without keys.

use ratecell::{GlobalLimiter, Outcome};

use crate::support::*;

#[test]
fn it_decides_as_one_key_of_a_keyed_limiter_does() {
    for kind in Kind::all() {
        let rig = Rig::new(kind, "7/s");
        let builder = kind.builder(quota("7/s"), 1).clock(rig.clock.clone());
        let global = builder.build_global().unwrap();
        for step in 0..2_000u64 {
            rig.clock.advance(millis(step * step % 397));
            let cost = step * 5 % 9;
            assert_eq!(figures(global.peek()), figures(rig.peek(())), "{kind:?}");
            assert_eq!(figures(global.peek_n(cost)), figures(rig.peek_n((), cost)), "{kind:?}");
            assert_eq!(figures(global.check_n(cost)), figures(rig.check_n((), cost)), "{kind:?}");
        }
    }
}

#[test]
fn its_clones_share_one_budget() {
    let global = GlobalLimiter::new(quota("2/day")).unwrap();
    let outcomes = [global.check(), global.clone().check(), global.check()].map(|d| d.outcome());
    assert_eq!(outcomes, [Outcome::Allowed, Outcome::Allowed, Outcome::Limited]);
}
