//! Keeps each tenant of an LLM service within its plan's requests and tokens a minute.
//!
//! A call's tokens are known only once it is over. So it waits for one request and an estimate,
//! and then settles the estimate to what it used, or gives it back if it failed.
//!
//! ```text
//! cargo run --example llm_budget --features tokio
//! ```

use std::time::{Duration, Instant};

use ratecell::{Error, JointWaiter, Limiter, Limits, Quota, Settlement};
use tokio::task::JoinSet;

/// A call that would have to wait longer is refused at once.
const MAX_WAIT: Duration = Duration::from_secs(4);

/// Requests at index 0, and tokens at index 1.
#[derive(Clone)]
struct Plan(JointWaiter<2>);

impl Plan {
    /// Two tables, because plans with equal quotas in one table would be one budget.
    fn new([requests, tokens]: &[Limiter; 2], per_minute: [u64; 2]) -> Result<Self, Error> {
        let requests = requests.plan(Quota::per_minute(per_minute[0]))?;
        let tokens = tokens.plan(Quota::per_minute(per_minute[1]))?;
        Ok(Self(Limits::new([requests, tokens])?.waiter()?))
    }

    /// Runs the call within the tenant's budget, and says what happened.
    async fn serve(&self, tenant: &str, call: Call) -> String {
        let turn = self.0.wait_async([(&tenant, 1), (&tenant, call.estimate)], MAX_WAIT);
        let [_request, estimate] = match turn.await {
            Ok(receipts) => receipts,
            Err(denial) => {
                let limit = if denial.refused_by() == Some(0) { "requests" } else { "tokens" };
                return match denial.retry_after() {
                    Some(wait) => format!("refused: out of {limit} for {wait:.0?}"),
                    None => format!("refused: the plan has only {} {limit}", denial.limit()),
                };
            }
        };
        let Some(used) = call.run().await else {
            return format!("failed; {} tokens given back", estimate.refund());
        };
        match estimate.settle(used) {
            Settlement::Refunded(tokens) => format!("used {used}; {tokens} tokens given back"),
            Settlement::Charged(tokens) => format!("used {used}; {tokens} more tokens charged"),
            _ => format!("used {used}"),
        }
    }
}

/// Stands in for a call to a model.
#[derive(Clone, Copy)]
struct Call {
    /// The prompt's tokens, and a guess at the answer's.
    estimate: u64,
    /// `None` if the call fails.
    used: Option<u64>,
}

impl Call {
    async fn run(self) -> Option<u64> {
        tokio::time::sleep(Duration::from_millis(100)).await;
        self.used
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    // Only plans are checked, so the tables' own quota is never used.
    let table = Limiter::builder(Quota::per_minute(1), 10_000).adjustable();
    let tables = [table.clone().build()?, table.build()?];
    let free = Plan::new(&tables, [3, 10_000])?;
    let paid = Plan::new(&tables, [600, 60_000])?;

    let calls = [
        ("hobbyist", &free, 12_000, Some(11_000)),
        ("hobbyist", &free, 4_000, Some(1_000)),
        ("hobbyist", &free, 500, Some(900)),
        ("hobbyist", &free, 500, None),
        ("hobbyist", &free, 500, Some(400)),
        ("acme", &paid, 60_000, Some(60_000)),
        ("acme", &paid, 1_000, Some(700)),
        ("acme", &paid, 2_000, Some(2_500)),
        ("acme", &paid, 30_000, Some(28_000)),
    ];
    let (started, mut running) = (Instant::now(), JoinSet::new());
    for (tenant, plan, estimate, used) in calls {
        let plan = plan.clone();
        running.spawn(async move {
            let result = plan.serve(tenant, Call { estimate, used }).await;
            let seconds = started.elapsed().as_secs_f64();
            println!("{seconds:.1} s  {tenant:8}  estimate {estimate:5}  {result}");
        });
    }
    running.join_all().await;
    Ok(())
}
