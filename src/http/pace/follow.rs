//! Reading from a response how long its server wants to be left alone.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use http::header::{AGE, DATE, RETRY_AFTER};
use http::{HeaderMap, Response, StatusCode};
use sfv::{BareItem, Dictionary, List, ListEntry, Parser};

use crate::Clock;
use crate::http::fields::{Draft06, FigureNames, XRateLimit};

/// A longer field is not read.
const LONGEST_FIELD: usize = 4_096;
/// A reset above this, which is 31 years, is a Unix time. Above 1,000 times this it is in milliseconds.
const UNIX_TIMES_FROM: Duration = Duration::from_secs(1_000_000_000);

/// What a [`PaceLayer`](super::PaceLayer) makes of responses. It cannot be named outside the crate.
pub trait Feedback<T>: Copy + Send + 'static {
    /// How long to pause after `response`. `clock` gives the Unix time.
    fn pause_after(self, response: &T, clock: &Clock) -> Option<Duration>;
}

impl<T> Feedback<T> for () {
    fn pause_after(self, _: &T, _: &Clock) -> Option<Duration> {
        None
    }
}

/// Marks a [`PaceLayer`](super::PaceLayer) that [follows the server](super::PaceLayer::follow_server).
#[derive(Clone, Copy, Debug)]
pub struct FollowServer {
    pub(super) longest: Duration,
    pub(super) jitter: Duration,
}

impl<B> Feedback<Response<B>> for FollowServer {
    fn pause_after(self, response: &Response<B>, clock: &Clock) -> Option<Duration> {
        let asked = pause_at(response.status(), response.headers(), clock.unix_time())?;
        let share = f64::from(RandomState::new().hash_one(()) as u32) / 2f64.powi(32);
        let jitter = self.jitter.min(self.longest.saturating_sub(asked)).mul_f64(share);
        Some(asked.saturating_add(jitter).min(self.longest))
    }
}

/// How long a response asks its client to send nothing, for a client that is no tower service.
///
/// That is the `Retry-After` of a 4xx or 5xx, or else the time until an exhausted `RateLimit` or
/// `X-RateLimit` quota is reset. Malformed fields are ignored. The server can name any length, so
/// cap it before you [`pause`](crate::Pauser::pause).
pub fn requested_pause(status: StatusCode, fields: &HeaderMap) -> Option<Duration> {
    pause_at(status, fields, Clock::os().unix_time())
}

fn pause_at(status: StatusCode, fields: &HeaderMap, now: Duration) -> Option<Duration> {
    let values = |name: &str| {
        let texts = fields.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
        texts.map(str::trim).filter(|text| text.len() <= LONGEST_FIELD)
    };
    let number = |name: &str| values(name).find_map(seconds);
    // The server's own clock is the one that its times are on.
    let now = values(DATE.as_str()).find_map(date).unwrap_or(now);
    let retry_after = values(RETRY_AFTER.as_str())
        .filter(|_| status.is_client_error() || status.is_server_error())
        .filter_map(|text| seconds(text).or_else(|| Some(date(text)?.saturating_sub(now))));
    let separate =
        [Draft06::ALL, XRateLimit::ALL].into_iter().filter_map(|[_, remaining, reset]| {
            number(remaining.as_str()).filter(Duration::is_zero)?;
            Some(match number(reset.as_str())? {
                reset if reset > UNIX_TIMES_FROM * 1_000 => (reset / 1_000).saturating_sub(now),
                reset if reset > UNIX_TIMES_FROM => reset.saturating_sub(now),
                reset => reset,
            })
        });
    // What a cache kept says nothing of the quota now.
    let is_fresh = || number(AGE.as_str()).is_none_or(|age| age.is_zero());
    let structured = values("ratelimit").filter_map(exhausted_for).max();
    let reset = || structured.or_else(|| separate.max()).filter(|_| is_fresh());
    retry_after.max().or_else(reset).filter(|pause| !pause.is_zero())
}

/// Some servers send fractions.
fn seconds(text: &str) -> Option<Duration> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let seconds = text.parse().ok().filter(|_| is_plain)?;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

fn date(text: &str) -> Option<Duration> {
    httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()
}

/// Reads `"name";r=0;t=30, ...`, or the draft's earlier `remaining=0, reset=30`.
fn exhausted_for(text: &str) -> Option<Duration> {
    let wait = |remaining: Option<&BareItem>, reset: Option<&BareItem>| {
        let whole = |item: Option<&BareItem>| u64::try_from(i64::from(item?.as_integer()?)).ok();
        whole(reset).filter(|_| whole(remaining) == Some(0)).map(Duration::from_secs)
    };
    fn item(entry: &ListEntry) -> Option<&sfv::Item> {
        if let ListEntry::Item(item) = entry { Some(item) } else { None }
    }
    if let Ok(policies) = Parser::new(text).parse::<List>() {
        let items = policies.iter().filter_map(item);
        return items.filter_map(|item| wait(item.params.get("r"), item.params.get("t"))).max();
    }
    let members = Parser::new(text).parse::<Dictionary>().ok()?;
    let member = |name: &str| Some(&item(members.get(name)?)?.bare_item);
    wait(member("remaining"), member("reset"))
}
