//! One pipelined connection to one server.
//!
//! Where keys need not share a slot, calls that are waiting at the same moment ride in one run of
//! the script, which spares the server most of its cost per call. No call waits for company.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, ErrorKind, RedisError, RedisResult, Value};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::Settings;
use super::command::{self, Call, LocalClock, TIME_BYTES};
use super::url::Address;
use crate::Error;
use crate::sync::{AtomicBool, Ordering};

/// The most calls in one run of the script, which keeps the server for about 0.2 ms.
const MOST_COMBINED: usize = 64;

/// Why a call has no reply. After the first four, the server has changed nothing.
#[derive(Clone)]
pub(super) enum Failure {
    Moved(Address),
    Ask(Address),
    TryAgain,
    Demoted,
    /// The server answered with an error.
    Refused(Error),
    /// The connection is of no more use, and the call may or may not have run.
    Broken(Error),
}

/// The time of the run, then the call's own share of the reply.
type Answer = Result<Vec<u8>, Failure>;
type Waiting = (Arc<Call>, oneshot::Sender<Answer>);

/// What a server says that it is. One that does not know `HELLO` is taken for a proxy.
#[derive(Default)]
pub(super) struct Hello {
    pub is_cluster: bool,
    pub is_sentinel: bool,
    pub is_replica: bool,
    holds_every_key: bool,
}

/// A connection whose errors name the server and never the password.
#[derive(Clone)]
pub(super) struct Connection {
    pub address: Arc<Address>,
    pipeline: MultiplexedConnection,
}

impl Connection {
    pub async fn open(
        client: RedisResult<redis::Client>,
        address: &Address,
        patience: Duration,
    ) -> Result<Self, Error> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(patience))
            .set_response_timeout(None);
        let client = client.map_err(|cause| explain(address, &cause))?;
        let pipeline = client.get_multiplexed_async_connection_with_config(&config);
        Ok(Self {
            pipeline: pipeline.await.map_err(|cause| explain(address, &cause))?,
            address: Arc::new(address.clone()),
        })
    }

    /// The reply to `command`, which may be an error from the server.
    async fn exchange(&self, command: &Cmd, patience: Duration) -> Result<Value, Error> {
        let mut pipeline = self.pipeline.clone();
        timeout(patience, pipeline.send_packed_command(command))
            .await
            .map_err(|_| too_slow(&self.address, patience))?
            .map_err(|cause| explain(&self.address, &cause))
    }

    pub async fn query<T: redis::FromRedisValue>(
        &self,
        command: &Cmd,
        patience: Duration,
    ) -> Result<T, Error> {
        let reply = self.exchange(command, patience).await?.extract_error();
        reply
            .and_then(|reply| Ok(redis::from_redis_value(reply)?))
            .map_err(|cause| explain(&self.address, &cause))
    }

    pub async fn hello(&self, patience: Duration) -> Result<Hello, Error> {
        let reply = self.exchange(redis::cmd("HELLO").arg(2), patience).await?;
        if let Value::ServerError(error) = &reply
            && error.code() == "NOAUTH"
        {
            return Err(explain(&self.address, &error.clone().into()));
        }
        let fields: HashMap<String, Value> = redis::from_redis_value(reply).unwrap_or_default();
        let says = |field: &str, word: &str| matches!(fields.get(field), Some(Value::BulkString(text)) if text == word.as_bytes());
        Ok(Hello {
            is_cluster: says("mode", "cluster"),
            is_sentinel: says("mode", "sentinel"),
            is_replica: says("role", "replica"),
            holds_every_key: says("mode", "standalone")
                && (says("server", "redis") || says("server", "valkey")),
        })
    }
}

/// Runs the script on a connection.
struct Runner {
    connection: Connection,
    clock: LocalClock,
    /// Cleared if the server turns out to be sharded after all.
    combines: AtomicBool,
}

impl Runner {
    async fn run(&self, calls: &[&Call]) -> Answer {
        let mut pipeline = self.connection.pipeline.clone();
        let by_hash = command::by_hash(calls, &self.clock);
        let mut reply = pipeline.send_packed_command(&by_hash).await;
        if matches!(&reply, Ok(Value::ServerError(error)) if error.code() == "NOSCRIPT") {
            // Nothing ran, so this cannot charge twice.
            let in_full = command::in_full(calls, &self.clock);
            reply = pipeline.send_packed_command(&in_full).await;
        }
        self.read(reply, calls)
    }

    /// Runs a call on the node that is importing its slot.
    async fn run_asking(&self, call: &Call) -> Answer {
        let mut both = redis::pipe();
        both.cmd("ASKING");
        both.add_command(command::in_full(&[call], &self.clock));
        let mut pipeline = self.connection.pipeline.clone();
        let replies = pipeline.send_packed_commands(&both, 1, 1).await;
        let reply = replies.map(|mut replies| replies.pop().unwrap_or(Value::Nil));
        self.read(reply, &[call])
    }

    fn read(&self, reply: RedisResult<Value>, calls: &[&Call]) -> Answer {
        let address = &self.connection.address;
        let expected = TIME_BYTES + calls.iter().map(|call| call.reply_bytes).sum::<usize>();
        let error = match reply {
            Ok(Value::BulkString(bytes)) if bytes.len() == expected => return Ok(bytes),
            Ok(Value::ServerError(error)) => RedisError::from(error),
            Ok(_) => return Err(Failure::Broken(fault(address, "sent a malformed reply"))),
            Err(cause) => return Err(Failure::Broken(explain(address, &cause))),
        };
        let peer = error.redirect_node().and_then(|(endpoint, _slot)| {
            let (host, port) = endpoint.rsplit_once(':')?;
            Some(address.peer(host, port.parse().ok()?))
        });
        Err(match (error.code(), peer) {
            (Some("MOVED"), Some(peer)) => Failure::Moved(peer),
            (Some("ASK"), Some(peer)) => Failure::Ask(peer),
            (Some("TRYAGAIN"), _) => Failure::TryAgain,
            (Some("CROSSSLOT"), _) if calls.len() > 1 => {
                // Relaxed: a caller that misses this is sent back here.
                self.combines.store(false, Ordering::Relaxed);
                Failure::TryAgain
            }
            (Some("READONLY"), _) => Failure::Demoted,
            // Before Redis 7, an error inside a script is wrapped in an ERR.
            _ if error.detail().is_some_and(|text| text.contains("-READONLY")) => Failure::Demoted,
            _ => Failure::Refused(explain(address, &error)),
        })
    }

    /// Sends whatever is waiting as one run, until the node is dropped.
    async fn combine(
        self: Arc<Self>,
        mut queue: mpsc::UnboundedReceiver<Waiting>,
        limit: Duration,
    ) {
        let mut waiting = Vec::new();
        while queue.recv_many(&mut waiting, MOST_COMBINED).await > 0 {
            // A caller that has given up is not charged, if it can be helped.
            waiting.retain(|(_, caller)| !caller.is_closed());
            if !waiting.is_empty() {
                let run = Arc::clone(&self).run_combined(std::mem::take(&mut waiting));
                // Every caller's own deadline comes first. This one only ends the task.
                tokio::spawn(timeout(limit, run));
            }
        }
    }

    async fn run_combined(self: Arc<Self>, waiting: Vec<Waiting>) {
        let calls: Vec<&Call> = waiting.iter().map(|(call, _)| &**call).collect();
        let answer = self.run(&calls).await;
        let mut end = TIME_BYTES;
        for (call, caller) in waiting {
            let share = end..end + call.reply_bytes;
            end = share.end;
            let _ = caller.send(match &answer {
                Ok(reply) => Ok([&reply[..TIME_BYTES], &reply[share]].concat()),
                Err(failure) => Err(failure.clone()),
            });
        }
    }
}

/// A server that has taken the script. Once it has failed it is replaced, never revived.
pub(super) struct Node {
    runner: Arc<Runner>,
    queue: mpsc::UnboundedSender<Waiting>,
    failed: AtomicBool,
}

impl Node {
    /// Connects, and proves that the server runs the script within `patience`.
    pub async fn connect(
        settings: &Settings,
        address: &Address,
        patience: Duration,
    ) -> Result<Self, Error> {
        let client = settings.target.server(address);
        let connection = Connection::open(client, address, settings.patience()).await?;
        let hello = connection.hello(settings.patience()).await?;
        if hello.is_sentinel {
            let advice = "is a sentinel: use redis+sentinel://host:port/name-of-the-primary";
            return Err(fault(address, advice));
        }
        let runner = Arc::new(Runner {
            connection,
            clock: settings.clock.clone(),
            combines: AtomicBool::new(hello.holds_every_key),
        });
        let probe = command::in_full(&[], &runner.clock);
        runner.connection.query::<()>(&probe, patience).await?;

        let (queue, waiting) = mpsc::unbounded_channel();
        tokio::spawn(Arc::clone(&runner).combine(waiting, settings.deadline));
        Ok(Self { runner, queue, failed: AtomicBool::new(false) })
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

    pub async fn run(&self, call: &Arc<Call>, asking: bool) -> Answer {
        if asking {
            return Box::pin(self.runner.run_asking(call)).await;
        }
        // Relaxed: see where it is cleared.
        if !self.runner.combines.load(Ordering::Relaxed) {
            return Box::pin(self.runner.run(&[call])).await;
        }
        let (caller, answer) = oneshot::channel();
        // If the queue is closed, `caller` is dropped and `answer` says so.
        let _ = self.queue.send((Arc::clone(call), caller));
        let gone = |_| Err(Failure::Broken(fault(self.address(), "did not answer")));
        answer.await.unwrap_or_else(gone)
    }
}

pub(super) fn fault(address: &Address, what: &str) -> Error {
    Error::new(format!("Redis at {address} {what}"))
}

pub(super) fn too_slow(address: &Address, patience: Duration) -> Error {
    fault(address, &format!("did not answer within {patience:?}"))
}

fn explain(address: &Address, cause: &RedisError) -> Error {
    match (cause.kind(), cause.code()) {
        // A server that does not know a command repeats its arguments, so say nothing of its reply.
        (ErrorKind::AuthenticationFailed, _) => fault(address, "refused the user or password"),
        (_, Some("NOAUTH")) => fault(
            address,
            "needs a password: :password@host, or ?sentinel_password= for a sentinel",
        ),
        _ => fault(address, &format!("failed: {cause}")),
    }
}
