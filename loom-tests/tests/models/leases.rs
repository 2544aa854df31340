//! Units leased from Redis: each one bought is spent once, or still there.

use std::sync::Arc;

use ratecell::hooks::LeasedKey;

const OPENING_BALANCE: u64 = 2;

#[derive(Clone, Copy)]
enum Step {
    Spend,
    TopUp,
}

fn every_unit_is_accounted_for(steps: [&'static [Step]; 3]) {
    loom_atomics::explore(3, steps.len(), move |first| {
        loom_atomics::clear();
        let key = Arc::new(LeasedKey::holding(OPENING_BALANCE));
        let threads = steps.map(|steps| {
            let key = key.clone();
            move || {
                steps.iter().fold((0, 0), |(spent, bought), step| match step {
                    Step::Spend => (spent + key.spend(), bought),
                    Step::TopUp => (spent, bought + key.top_up(3)),
                })
            }
        });
        let (spent, bought): (Vec<u64>, Vec<u64>) =
            loom_atomics::race(first, 2, threads).into_iter().unzip();
        assert_eq!(
            spent.iter().sum::<u64>() + key.balance(),
            OPENING_BALANCE + bought.iter().sum::<u64>()
        );
    });
}

#[test]
fn spending_against_a_top_up() {
    every_unit_is_accounted_for([&[Step::Spend, Step::Spend], &[Step::Spend], &[Step::TopUp]]);
}

#[test]
fn two_top_ups_race() {
    every_unit_is_accounted_for([&[Step::Spend], &[Step::TopUp], &[Step::TopUp]]);
}
