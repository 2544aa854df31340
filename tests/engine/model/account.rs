//! What each algorithm means, in exact integers. Times are nanoseconds since the Unix epoch.

use ratecell::Quota;

use super::Shape;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rule {
    pub shape: Shape,
    pub count: i128,
    pub period: i128,
    pub burst: i128,
}

impl Rule {
    pub fn new(shape: Shape, quota: Quota) -> Rule {
        let period = quota.period().as_nanos() as i128;
        Rule { shape, count: quota.count().into(), period, burst: quota.burst_size().into() }
    }

    /// How many nanoseconds the contract lets the limiter be off: none unless a unit of a
    /// continuous bucket takes a fraction of one.
    pub fn slack(&self) -> i128 {
        let continuous = self.shape.is_bucket() && !matches!(self.shape, Shape::Batches(_));
        i128::from(continuous && self.period % self.count != 0)
    }

    /// Where a bucket's refill has got to, in nanoseconds times `count`. A unit is `period` long.
    pub fn refilled(&self, now: i128) -> i128 {
        match self.shape {
            Shape::Batches(every) => (now - now % i128::from(every)) * self.count,
            _ => now * self.count,
        }
    }

    /// The number of the window, or of the sub-bucket, that holds `time`.
    pub fn window(&self, time: i128) -> i128 {
        time * self.shape.parts() / self.period
    }

    /// How much a unit spent at `then` counts at `now`, out of `period`.
    fn weight(&self, then: i128, now: i128) -> i128 {
        let (age, parts) = (self.window(now) - self.window(then), self.shape.parts());
        match self.shape {
            Shape::Log if now - then < self.period => self.period,
            Shape::Fixed | Shape::Counter(_) if age < parts => self.period,
            Shape::Strict(_) if age <= parts => self.period,
            Shape::Counter(_) if age == parts => self.period - now * parts % self.period,
            _ => 0,
        }
    }
}

/// One key. A bucket uses `full_at`, a point on its refill line; a window uses `spent`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Account {
    pub full_at: i128,
    spent: Vec<(i128, i128)>,
    /// No fewer units than cuts have taken off its debt, and no earlier than they lapse.
    arrears: (i128, i128),
}

impl Account {
    pub fn bucket(full_at: i128) -> Account {
        Account { full_at, ..Account::default() }
    }

    /// Units in use, times `period`.
    pub fn debt(&self, rule: &Rule, now: i128) -> i128 {
        let weighed = self.spent.iter().map(|&(then, cost)| cost * rule.weight(then, now));
        (self.full_at - rule.refilled(now)).max(0) + weighed.sum::<i128>()
    }

    pub fn arrears_lapse_at(&self) -> i128 {
        self.arrears.1
    }

    /// Their end is counted from the change at `changed_at`, and rounded up.
    pub fn keep_arrears_until(&mut self, turn: i128, changed_at: i128) {
        self.arrears.1 = self.arrears.1.max(stored_end(turn, changed_at));
    }

    /// A window's units, however little they still weigh.
    pub fn units_on_record(&self) -> i128 {
        self.spent.iter().map(|&(_, cost)| cost).sum()
    }

    /// Whole units to spend; negative after a forced charge or a reservation.
    pub fn balance(&self, rule: &Rule, now: i128) -> i128 {
        (rule.burst * rule.period - self.debt(rule, now)).div_euclid(rule.period)
    }

    /// A time by which the debt is surely paid.
    pub fn paid_by(&self, rule: &Rule) -> i128 {
        let last = self.spent.iter().map(|&(then, _)| then).max().unwrap_or(0);
        match rule.shape {
            Shape::Batches(every) => self.full_at / rule.count + i128::from(every),
            Shape::Log => last + rule.period,
            Shape::Fixed => (rule.window(last) + 1) * rule.period,
            Shape::Counter(_) | Shape::Strict(_) => last + 2 * rule.period,
            _ => self.full_at / rule.count + 1,
        }
    }

    pub fn charge(&mut self, rule: &Rule, now: i128, cost: i128) {
        if rule.shape.is_bucket() {
            self.full_at = self.full_at.max(rule.refilled(now)) + cost * rule.period;
        } else {
            self.spent.retain(|&(then, _)| rule.weight(then, now) > 0);
            self.spent.push((now, cost));
        }
    }

    /// Gives back what was charged at `then`, from a bucket no more than `unpaid`, and returns how
    /// much that was. Those two are times `period`.
    pub fn refund(&mut self, rule: &Rule, now: i128, then: i128, cost: i128, unpaid: i128) -> i128 {
        let before = self.debt(rule, now);
        if rule.shape.is_bucket() {
            self.full_at -= before.min(cost * rule.period).min(unpaid.max(0));
        } else if rule.window(then) == rule.window(now) {
            let current = |(time, _): &&mut (i128, i128)| rule.window(*time) == rule.window(now);
            take(self.spent.iter_mut().filter(current), cost);
        }
        before - self.debt(rule, now)
    }

    /// Carries the units in use over to a new quota. The caller says which way to round, since a
    /// bucket's debt may end between two nanoseconds, and arrears count anywhere from whole to nothing.
    pub fn carry_over(&mut self, old: &Rule, new: &Rule, now: i128, round_up: bool) {
        let (arrears, lapse) = if round_up && now < self.arrears.1 { self.arrears } else { (0, 0) };
        let (up, growth) = (i128::from(round_up), (new.burst - old.burst).max(0));
        let (mut left, mut paid_at) = (arrears, self.paid_by(old));
        if old.shape.is_bucket() {
            let read_at = if round_up { now - old.slack() } else { now + old.slack() };
            let debt = self.debt(old, read_at) + arrears * old.period;
            let step = if matches!(old.shape, Shape::Batches(_)) { 1 } else { new.count };
            let steps = (debt * new.period + up * (old.period * step - 1)) / (old.period * step);
            paid_at = match old.shape {
                Shape::Batches(every) => {
                    let batch = i128::from(every) * old.count;
                    (self.full_at + batch - 1) / batch * i128::from(every)
                }
                _ => (self.full_at + up * (old.count - 1)) / old.count + (2 * up - 1) * old.slack(),
            };
            let (with_burst, as_before) =
                (new.refilled(now) + new.burst * new.period, paid_at.max(lapse) * new.count);
            // Past the burst, what shows is rounded up so as to leave whole units, or down by 2^-19.
            let latest = match round_up {
                _ if as_before <= with_burst => with_burst,
                true => as_before + new.period + new.count,
                false => with_burst.max(as_before - (as_before - new.refilled(now)) / 500_000),
            };
            self.full_at = (new.refilled(now) + steps * step).min(latest);
            left = (debt + old.period - 1) / old.period - new.burst;
        } else {
            self.spent.retain(|&(then, _)| old.weight(then, now) > 0);
            let used = self.units_on_record();
            if old.period != new.period {
                self.spent = vec![(now, (used + arrears.min(growth)).min(new.burst))];
                left = used + arrears - new.burst;
            } else if arrears > 0 {
                self.spent.push((now, arrears.min(growth).min(new.burst - used).max(0)));
            }
            self.spent.retain(|&(_, cost)| cost > 0);
        }
        // Arrears need take no more room than a larger burst adds.
        left = left.max(arrears - growth);
        // The amount of arrears is stored to one part in 2^23, rounded up.
        left += left >> 23;
        let end = paid_at.max(lapse);
        self.arrears = if left > 0 { (left + 1, stored_end(end, now)) } else { (0, 0) };
    }
}

/// The end of arrears is stored to about one part in two million, rounded up.
fn stored_end(end: i128, changed_at: i128) -> i128 {
    end + (end - changed_at) / 1_000_000 + 1
}

fn take<'a>(entries: impl Iterator<Item = &'a mut (i128, i128)>, mut units: i128) {
    for (_, cost) in entries {
        let taken = units.min(*cost);
        *cost -= taken;
        units -= taken;
    }
}
