//! A server that has taken the script, and what is known of it.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use redis::{InfoDict, Value};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::Link;
use super::command::{Call, Run};
use super::connection::{Connection, explain, fault, too_slow};
use super::runner::{Answer, Failure, Runner, Sending, Waiting};
use super::url::Address;
use crate::platform::sync::{AtomicBool, Ordering};
use crate::{Error, ErrorKind};

/// Declared to servers that run no script without a key. It is neither read nor written.
const PROBE_KEY: &str = "ratecell:{probe}";

/// Words in the errors by which a server refuses writes for a while, whatever the key.
const REFUSALS_OF_WRITES: [&str; 6] =
    ["maxmemory", "MISCONF", "NOREPLICAS", "cluster is down", "loading the dataset", "is busy"];

/// Once it has failed it is replaced, never revived.
pub(super) struct Node {
    runner: Arc<Runner>,
    line: mpsc::UnboundedSender<Waiting>,
    failed: AtomicBool,
    /// A key whose write the server refused, for as long as it would refuse any.
    unwritable_key: ArcSwapOption<String>,
    may_take_undeclared_keys: bool,
    pub evicts_keys: bool,
}

impl Node {
    /// Connects, and proves that the server runs the script within `patience`.
    pub async fn connect(
        link: &Link,
        address: &Address,
        patience: Duration,
    ) -> Result<Self, Error> {
        let (connection, hello) = Connection::greet(link, address).await?;
        if hello.is_sentinel {
            let advice = "is a sentinel: use redis+sentinel://host:port/name-of-the-primary";
            return Err(fault(address, advice));
        }
        let probe = async |keys: Vec<String>| {
            let calls = &[&Call { keys, ..Call::default() }];
            let command = Run { calls, declares_keys: true }.in_full(&link.clock);
            connection.exchange(&command, patience).await.map(Value::extract_error)
        };
        // twemproxy hangs up on a script without keys, and ElastiCache Serverless refuses it.
        let runs_without_keys = hello.is_redis_or_valkey && probe(Vec::new()).await?.is_ok();
        if !runs_without_keys
            && let Err(cause) = probe(vec![PROBE_KEY.to_owned()]).await?
            && cause.redirect_node().is_none()
        {
            let cause = explain(address, &cause);
            return Err(Error::of(
                ErrorKind::Redis,
                format!("{cause} (limits need EVAL, and TIME in scripts)"),
            ));
        }
        let evicts_keys = hello.is_redis_or_valkey && evicts_keys(&connection, patience).await;
        #[cfg(feature = "tracing")]
        if evicts_keys {
            tracing::warn!(%address, "Redis evicts keys, which refills budgets; set maxmemory-policy noeviction");
        }

        let may_take_undeclared_keys =
            hello.is_cluster && runs_without_keys && !link.declares_every_key;
        let runner = Arc::new(Runner {
            connection,
            clock: link.clock.clone(),
            deadline: link.deadline,
            is_cluster: hello.is_cluster,
            holds_every_key: AtomicBool::new(hello.is_redis_or_valkey && hello.is_standalone),
            takes_undeclared_keys: AtomicBool::new(may_take_undeclared_keys),
        });
        let (line, waiting) = mpsc::unbounded_channel();
        tokio::spawn(Arc::clone(&runner).dispatch(waiting));
        Ok(Self {
            runner,
            line,
            failed: AtomicBool::new(false),
            unwritable_key: ArcSwapOption::empty(),
            may_take_undeclared_keys,
            evicts_keys,
        })
    }

    pub fn connection(&self) -> &Connection {
        &self.runner.connection
    }

    pub fn address(&self) -> &Address {
        &self.connection().address
    }

    pub fn has_failed(&self) -> bool {
        // Relaxed: the flag guards no data, and seeing it late costs one more deadline.
        self.failed.load(Ordering::Relaxed)
    }

    pub fn set_failed(&self) {
        // Relaxed: the supervisor is woken afterwards through a `Notify`, which orders this.
        self.failed.store(true, Ordering::Relaxed);
    }

    pub fn holds_every_key(&self) -> bool {
        // Relaxed: see `Runner`.
        self.runner.holds_every_key.load(Ordering::Relaxed)
    }

    pub fn takes_writes(&self) -> bool {
        self.unwritable_key.load().is_none()
    }

    pub fn note_refusal(&self, key: &str, error: &Error) {
        if self.takes_writes() && refuses_writes(&error.to_string()) {
            self.unwritable_key.store(Some(Arc::new(key.to_owned())));
        }
    }

    /// Finds out whether what the server has refused, it now takes.
    pub async fn try_again(&self, patience: Duration) {
        // Relaxed: see `Runner`.
        self.runner.takes_undeclared_keys.store(self.may_take_undeclared_keys, Ordering::Relaxed);
        let Some(key) = self.unwritable_key.load_full() else { return };
        // A write of no bytes is refused like any other, and changes nothing.
        let mut write = redis::cmd("SETRANGE");
        let reply = self.connection().query::<()>(write.arg(&*key).arg(0).arg(""), patience).await;
        if !reply.is_err_and(|error| refuses_writes(&error.to_string())) {
            self.unwritable_key.store(None);
        }
    }

    pub async fn run(&self, call: &Arc<Call>, sending: Sending) -> Answer {
        let (caller, answer) = oneshot::channel();
        // The line is closed once the server has missed a deadline. `answer` then says so.
        let since = Instant::now();
        let _ = self.line.send(Waiting { call: Arc::clone(call), sending, since, caller });
        let gone = |_| Err(Failure::Broken(too_slow(self.address(), self.runner.deadline)));
        answer.await.unwrap_or_else(gone)
    }
}

fn refuses_writes(error: &str) -> bool {
    REFUSALS_OF_WRITES.iter().any(|words| error.contains(words))
}

/// False if the server does not say.
async fn evicts_keys(connection: &Connection, patience: Duration) -> bool {
    let memory = connection.query::<InfoDict>(redis::cmd("INFO").arg("memory"), patience).await;
    memory.is_ok_and(|memory| {
        memory.get::<u64>("maxmemory").is_some_and(|bytes| bytes > 0)
            && memory.get::<String>("maxmemory_policy").is_some_and(|name| name != "noeviction")
    })
}
