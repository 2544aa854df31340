//! Processes that share a region, of which the first is killed at every step in turn, or not at all.
//! One that is only stopped is a thread that loom has preempted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ratecell::Outcome::{self, Allowed, Limited};
use ratecell::hooks::Process;
use ratecell::{Builder, CachedClock, Limiter, ManualClock};

use crate::floors::fill;
use crate::world::{KINDS, SEED, fixed_window, log, quota};

struct Crash<T: 'static> {
    quota: &'static str,
    kind: fn(Builder) -> Builder,
    set_up: fn(&Limiter),
    /// One for each process.
    threads: &'static [fn(&Process) -> T],
    /// Given a survivor and each thread's answer, which is `None` if it was killed.
    is_required: fn(&Process, &[Option<T>]) -> bool,
}

impl<T: std::fmt::Debug + Send> Crash<T> {
    /// With one preemption besides the death.
    fn check_deaths(self) -> Arc<Self> {
        let stale_loads = usize::from(self.threads.len() == 2);
        let (crash, mut steps) = (Arc::new(self), 0);
        while crash.kills_after(steps, 1, stale_loads) {
            steps += 1;
        }
        assert!(steps > 5, "the first thread does next to nothing");
        crash
    }

    /// Also with two preemptions and no death.
    fn check(self) {
        self.check_deaths().kills_after(usize::MAX, 2, 1);
    }

    fn check_without_a_death(self, preemptions: usize, stale_loads: usize) {
        Arc::new(self).kills_after(usize::MAX, preemptions, stale_loads);
    }

    /// Returns whether the first thread took more steps than that in any schedule.
    fn kills_after(self: &Arc<Self>, steps: usize, preemptions: usize, stale_loads: usize) -> bool {
        let was_killed = Arc::new(AtomicBool::new(false));
        let (crash, seen) = (self.clone(), was_killed.clone());
        loom_atomics::explore(preemptions, self.threads.len(), move |first| {
            seen.fetch_or(crash.race(first, steps, stale_loads), Ordering::Relaxed);
        });
        was_killed.load(Ordering::Relaxed)
    }

    fn race(&self, first: usize, steps: usize, stale_loads: usize) -> bool {
        loom_atomics::clear();
        let clock = CachedClock::following(&ManualClock::new());
        let builder = Limiter::builder(quota(self.quota), 3).seed(SEED).clock(clock).adjustable();
        let processes = Arc::new(Process::start(self.threads.len() as u64, &(self.kind)(builder)));
        (self.set_up)(&processes[0].limiter);
        let threads = self.threads.iter().enumerate().map(|(index, &work)| {
            let processes = processes.clone();
            move || {
                let process = &processes[index];
                if index > 0 {
                    return Some(work(process));
                }
                let answer = loom_atomics::killed_after(steps, || work(process));
                answer.is_none().then(|| process.report_death());
                answer
            }
        });
        let answers = loom_atomics::race(first, stale_loads, threads);
        assert!(
            (self.is_required)(&processes[1], &answers),
            "the requirement fails after {steps} steps, with {answers:?}"
        );
        answers[0].is_none()
    }
}

fn leave_one_slot(limiter: &Limiter) {
    let plan = limiter.plan(quota("1/365d")).unwrap();
    (0..2).for_each(|key| assert!(plan.check(key).is_allowed()));
}

/// Whoever was admitted is in debt, and the slot has gone to exactly one key or is still to be had.
fn the_last_slot_is_used_once(survivor: &Process, answers: &[Option<Outcome>]) -> bool {
    let newcomer = survivor.limiter.check("dan").is_allowed();
    let in_debt = ["ann", "bob", "cid"].map(|key| survivor.limiter.peek(key).outcome() == Limited);
    answers.iter().zip(in_debt).all(|(&answer, in_debt)| in_debt || answer != Some(Allowed))
        && in_debt.into_iter().chain([newcomer]).filter(|&it| it).count() == 1
}

#[test]
fn a_death_while_claiming_the_last_slot() {
    Crash {
        quota: "1/min",
        kind: |gcra| gcra,
        set_up: leave_one_slot,
        threads: &[|p| p.limiter.check("ann").outcome(), |p| p.limiter.check("bob").outcome()],
        is_required: the_last_slot_is_used_once,
    }
    .check();
}

#[test]
fn two_survivors_reclaim_one_slot() {
    Crash {
        quota: "1/min",
        kind: |gcra| gcra,
        set_up: leave_one_slot,
        threads: &[
            |p| p.limiter.check("ann").outcome(),
            |p| p.limiter.check("bob").outcome(),
            |p| p.limiter.check("cid").outcome(),
        ],
        is_required: the_last_slot_is_used_once,
    }
    .check_deaths();
}

#[test]
fn a_death_while_charging_in_every_algorithm() {
    for kind in KINDS {
        Crash {
            quota: "2/2s",
            kind,
            set_up: |_| (),
            threads: &[|p| p.limiter.check("ann").outcome(), |p| p.limiter.check("ann").outcome()],
            is_required: |survivor, answers| {
                let left = (0..2).filter(|_| survivor.limiter.check("ann").is_allowed()).count();
                answers.iter().flatten().all(|&answer| answer == Allowed)
                    && left <= usize::from(answers[0].is_none())
                    && survivor.limiter.keys_in_debt() == 1
            },
        }
        .check_deaths();
    }
}

/// The key is under the limiter's quota with so many units in use, and stays so through a change.
fn has_in_use(survivor: &Process, units: u64) -> bool {
    let is_right = || {
        let (peeked, limit) = (survivor.limiter.peek_n("ann", 0), survivor.limiter.quota().count());
        (peeked.limit(), peeked.remaining() + units) == (limit, limit)
    };

    is_right()
        && survivor.try_set_quota(quota("9/h"))
        && is_right()
        && survivor.limiter.quota() == quota("9/h")
}

#[test]
fn a_death_while_changing_the_quota() {
    Crash {
        quota: "4/4s",
        kind: |gcra| gcra,
        set_up: |limiter| assert!(limiter.check("ann").is_allowed()),
        threads: &[|p| p.try_set_quota(quota("3/min")), |p| p.limiter.check("ann").is_allowed()],
        is_required: |survivor, answers| !answers.contains(&Some(false)) && has_in_use(survivor, 2),
    }
    .check();
}

fn two_quota_changes() -> Crash<bool> {
    Crash {
        quota: "4/4s",
        kind: |gcra| gcra,
        set_up: |limiter| assert!(limiter.check("ann").is_allowed()),
        threads: &[|p| p.try_set_quota(quota("3/min")), |p| p.try_set_quota(quota("5/s"))],
        is_required: |survivor, _| has_in_use(survivor, 1),
    }
}

#[test]
fn a_death_while_another_process_changes_the_quota_too() {
    two_quota_changes().check();
}

/// Each slot keeps its key, or is as good as new.
#[test]
fn a_death_while_clearing_a_log() {
    Crash {
        quota: "2/2s",
        kind: log,
        set_up: |limiter| (0..3).for_each(|key| assert!(limiter.check_n(key, 2).is_allowed())),
        threads: &[|p| p.limiter.control().unwrap().clear(), |p| _ = p.limiter.peek("ann")],
        is_required: |Process { limiter, .. }, _| {
            let kept = (0..3).filter(|key| limiter.peek(key).outcome() == Limited).count();
            (kept..3).all(|key| limiter.check_n(10 + key, 2).is_allowed())
        },
    }
    .check();
}

/// Whoever finishes the change must not convert a floor a second time.
#[test]
fn a_death_while_converting_floors() {
    Crash {
        quota: "4/4s",
        kind: |gcra| gcra,
        set_up: |limiter| {
            fill(limiter);
            assert!(limiter.check("bob").began_in_debt());
        },
        threads: &[|p| p.try_set_quota(quota("3/min")), |p| p.try_set_quota(quota("5/s"))],
        is_required: |survivor, _| has_in_use(survivor, 1),
    }
    .check_deaths();
}

/// Ann's debt is kept, and her slot is not lost.
#[test]
fn a_death_while_displacing_a_key() {
    for kind in [|gcra| gcra, log] {
        Crash {
            quota: "8/8s",
            kind,
            set_up: fill,
            threads: &[
                |p| p.limiter.check("bob").is_allowed(),
                |p| p.limiter.check("ann").is_allowed(),
            ],
            is_required: |Process { limiter, .. }, answers| {
                let has_paid = |key, units| limiter.peek_n(key, 0).remaining() + units <= 8;
                let [bob, ann] = [answers[0], answers[1]].map(|it| u64::from(it == Some(true)));
                has_paid("ann", 1 + ann)
                    && has_paid("bob", bob)
                    && limiter.check("bob").is_allowed()
            },
        }
        .check_deaths();
    }
}

#[test]
fn a_quota_change_sees_all_of_the_one_before() {
    two_quota_changes().check_without_a_death(0, 4);
}

/// The first quota, which stands in for a damaged one, has a limit of 9 and must never show.
#[test]
fn a_bank_that_is_being_rewritten_is_not_taken_for_damaged() {
    Crash {
        quota: "9/9s",
        kind: |gcra| gcra,
        set_up: |limiter| {
            limiter.control().unwrap().set_quota(quota("4/4s")).unwrap();
            assert!(limiter.check("ann").is_allowed());
        },
        threads: &[
            |p| ["5/min", "6/h"].iter().all(|text| p.try_set_quota(quota(text))),
            |p| p.limiter.peek("ann").limit() != 9 && p.limiter.quota().count() != 9,
        ],
        is_required: |_, answers| answers[1] == Some(true),
    }
    .check_without_a_death(2, 1);
}

/// Its rule is the new one, while the key's cell may still be under the old.
#[test]
fn a_process_joins_during_a_quota_change() {
    Crash {
        quota: "3/min",
        kind: fixed_window,
        set_up: |limiter| assert!(limiter.check_n("ann", 2).is_allowed()),
        threads: &[
            |p| p.try_set_quota(quota("4/min")),
            |p| {
                let joined = p.join();
                let wait = joined.check_n("ann", 3).retry_after();
                wait.is_some_and(|wait| wait.as_secs() <= 60) && joined.check("ann").is_allowed()
            },
        ],
        is_required: |survivor, answers| {
            answers == [Some(true); 2] && survivor.limiter.peek("ann").remaining() == 1
        },
    }
    .check_without_a_death(2, 1);
}
