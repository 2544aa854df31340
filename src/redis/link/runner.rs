//! Sends one server its calls, a bounded number at a time.
//!
//! Calls that are waiting at the same moment ride in one run of the script, which spares the server
//! most of its cost per call. No call waits for company.
//!
//! A cluster refuses to see keys of different slots declared together, but lets a script use any
//! key that the node holds, and checks that at each command. So a shared run declares none there.
//! A call whose key is elsewhere comes back untouched, and is sent again alone to learn where.

use std::sync::Arc;
use std::time::Duration;

use redis::{RedisError, RedisResult, Value};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::Instant;

use super::command::{Call, LocalClock, Run, TIME_BYTES, UNTOUCHED, result_of};
use super::connection::{Connection, MOST_IN_FLIGHT, explain, fault, too_slow, within};
use super::url::Address;
use crate::Error;
use crate::platform::sync::{AtomicBool, Ordering};

/// The most calls in one run of the script, which keeps the server for about 0.2 ms.
const MOST_COMBINED: usize = 64;
/// How many deadlines a call may wait for its turn: by default 5 s, or a burst of some millions.
const DEADLINES_IN_LINE: u32 = 20;

/// What to do about a call that the server has not run.
#[derive(Clone)]
pub(super) enum Detour {
    Moved(Address),
    Ask(Address),
    TryAgain,
    Demoted,
}

/// Why a call has no reply.
#[derive(Clone)]
pub(super) enum Failure {
    TurnedAway(Detour),
    /// The server answered with an error, or the call was never sent.
    Refused(Error),
    /// The connection is of no more use, and the call may or may not have run.
    Broken(Error),
}

/// The time of the run, the call's own share of the reply, and the text of any error in the run.
pub(super) type Answer = Result<Vec<u8>, Failure>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sending {
    InCompany,
    Alone,
    /// Alone, to the node that is importing the call's slot.
    Asking,
}

pub(super) struct Waiting {
    pub call: Arc<Call>,
    pub sending: Sending,
    pub since: Instant,
    pub caller: oneshot::Sender<Answer>,
}

/// The flags are Relaxed: they guard no data, and a run that misses a change is sent again.
pub(super) struct Runner {
    pub connection: Connection,
    pub clock: LocalClock,
    pub deadline: Duration,
    pub is_cluster: bool,
    /// Cleared if the server turns out to be sharded after all.
    pub holds_every_key: AtomicBool,
    /// Cleared for a while if keys that are not declared keep coming back untouched.
    pub takes_undeclared_keys: AtomicBool,
}

impl Runner {
    /// Sends whatever is waiting, until the node is dropped or the server misses a deadline.
    pub async fn dispatch(self: Arc<Self>, mut line: mpsc::UnboundedReceiver<Waiting>) {
        let (room, mut arrivals) = (Arc::new(Semaphore::new(MOST_IN_FLIGHT)), Vec::new());
        while let Ok(mut places) = Arc::clone(&room).acquire_many_owned(MOST_COMBINED as u32).await
            && line.recv_many(&mut arrivals, MOST_COMBINED).await > 0
            && !room.is_closed()
        {
            let mut start = |run: Vec<Waiting>| {
                let places = places.split(run.len()).expect("there is a place for each arrival");
                tokio::spawn(Arc::clone(&self).answer(run, places));
            };
            let (mut company, now) = (Vec::with_capacity(arrivals.len()), Instant::now());
            // A caller that has given up is not charged, if it can be helped.
            for waiting in arrivals.drain(..).filter(|waiting| !waiting.caller.is_closed()) {
                if now - waiting.since > self.deadline * DEADLINES_IN_LINE {
                    let error = fault(&self.connection.address, "is sent more than it can answer");
                    let _ = waiting.caller.send(Err(Failure::Refused(error)));
                } else if self.can_have_company(&waiting) {
                    company.push(waiting);
                } else {
                    start(vec![waiting]);
                }
            }
            if !company.is_empty() {
                start(company);
            }
        }
    }

    fn can_have_company(&self, Waiting { call, sending, .. }: &Waiting) -> bool {
        // Of a call with several groups, one could be charged and another come back untouched.
        let is_one_group = call.together == call.keys.len();
        *sending == Sending::InCompany
            && !call.is_swap()
            && (self.holds_every_key.load(Ordering::Relaxed)
                || is_one_group && self.takes_undeclared_keys.load(Ordering::Relaxed))
    }

    async fn answer(self: Arc<Self>, mut waiting: Vec<Waiting>, places: OwnedSemaphorePermit) {
        let calls: Vec<&Call> = waiting.iter().map(|waiting| &*waiting.call).collect();
        let declares_keys = calls.len() == 1 || !self.is_cluster;
        let (run, count) = (Run { calls: &calls, declares_keys }, calls.len());
        let length = TIME_BYTES + calls.iter().map(|call| call.reply_bytes).sum::<usize>();
        let answer = match within(self.deadline, self.send(run, waiting[0].sending)).await {
            Some(Ok(Value::BulkString(held))) if calls[0].is_swap() => {
                let _ = waiting.remove(0).caller.send(Ok(held));
                return;
            }
            Some(reply) => self.read(reply, length, count > 1),
            None => {
                places.semaphore().close();
                Err(Failure::Broken(too_slow(&self.connection.address, self.deadline)))
            }
        };
        let (mut end, mut untouched) = (TIME_BYTES, 0);
        for Waiting { call, caller, .. } in waiting {
            let share = end..end + call.reply_bytes;
            end = share.end;
            let _ = caller.send(answer.as_ref().map_err(Failure::clone).and_then(|reply| {
                let (time, reports) = (&reply[..TIME_BYTES], &reply[share]);
                if declares_keys {
                    Ok([time, reports, &reply[length..]].concat())
                } else if result_of(reports) == UNTOUCHED {
                    untouched += 1;
                    Err(Failure::TurnedAway(Detour::TryAgain))
                } else {
                    Ok([time, reports].concat())
                }
            }));
        }
        if 2 * untouched >= count {
            self.takes_undeclared_keys.store(false, Ordering::Relaxed);
        }
    }

    async fn send(&self, run: Run<'_>, sending: Sending) -> RedisResult<Value> {
        let mut pipeline = self.connection.pipeline.clone();
        if sending == Sending::Asking {
            let mut both = redis::pipe();
            both.cmd("ASKING");
            both.add_command(run.in_full(&self.clock));
            let mut replies = pipeline.send_packed_commands(&both, 1, 1).await?;
            return Ok(replies.pop().unwrap_or(Value::Nil));
        }
        match pipeline.send_packed_command(&run.by_hash(&self.clock)).await? {
            // Nothing ran, so this cannot charge twice.
            Value::ServerError(error) if error.code() == "NOSCRIPT" => {
                pipeline.send_packed_command(&run.in_full(&self.clock)).await
            }
            reply => Ok(reply),
        }
    }

    fn read(&self, reply: RedisResult<Value>, length: usize, is_shared: bool) -> Answer {
        let address = &self.connection.address;
        let error = match reply {
            Ok(Value::BulkString(bytes)) if bytes.len() >= length => {
                // A replica takes no write, so all calls of the run can go elsewhere.
                let is_replica = String::from_utf8_lossy(&bytes[length..]).contains("READONLY ");
                return if is_replica {
                    Err(Failure::TurnedAway(Detour::Demoted))
                } else {
                    Ok(bytes)
                };
            }
            Ok(Value::ServerError(error)) => RedisError::from(error),
            Ok(_) => return Err(Failure::Broken(fault(address, "sent a malformed reply"))),
            Err(cause) => return Err(Failure::Broken(explain(address, &cause))),
        };
        let peer = error.redirect_node().and_then(|(endpoint, _slot)| {
            let (host, port) = endpoint.rsplit_once(':')?;
            Some(address.peer(host, port.parse().ok()?))
        });
        if error.code() == Some("CROSSSLOT") {
            self.holds_every_key.store(false, Ordering::Relaxed);
        }
        Err(Failure::TurnedAway(match (error.code(), peer) {
            (Some("MOVED"), Some(peer)) => Detour::Moved(peer),
            (Some("ASK"), Some(peer)) => Detour::Ask(peer),
            (Some("TRYAGAIN"), _) => Detour::TryAgain,
            // These come before the script runs, and may be about another call's keys.
            (Some("CROSSSLOT" | "NOPERM"), _) if is_shared => Detour::TryAgain,
            (Some("READONLY"), _) => Detour::Demoted,
            _ => return Err(Failure::Refused(explain(address, &error))),
        }))
    }
}
