//! Picks the key, time and cost among a table's columns or a JSON object's members, by name.

use super::text::excerpt;
use super::{Layout, Options};

/// Simplified names, best first. Two names of one rank in a file are ambiguous.
type Ranks = &'static [&'static [&'static str]];

const KEYS: Ranks = &[
    // Caddy and Traefik log the client that they resolved beside the peer.
    &["requestclientip", "clienthost"],
    &["requestremoteip", "requestremoteaddr"],
    &[
        "client",
        "clientip",
        "clientaddr",
        "clientaddress",
        "clientipaddress",
        "ip",
        "ipaddr",
        "ipaddress",
        "remote",
        "remoteaddr",
        "remoteaddress",
        "remoteip",
        "remotehost",
        "sourceip",
        "srcip",
        "sourceaddress",
        "cip",
        "userip",
        "visitorip",
        "key",
    ],
    IDENTITIES,
];

const IDENTITIES: &[&str] = &[
    "host",
    "hostname",
    "address",
    "addr",
    "user",
    "userid",
    "username",
    "apikey",
    "clientid",
    "clientname",
    "customer",
    "customerid",
    "tenant",
    "tenantid",
    "account",
    "accountid",
];

const TIMES: Ranks = &[
    // Traefik's `time` is when the line was written, after the response.
    &["startutc"],
    &["startlocal"],
    // nginx's three spellings of one instant, the finest first.
    &["msec"],
    &["timeiso8601"],
    &["timelocal"],
    &["timestamp", "ts", "datetime", "timestampms", "timestamputc", "datetimeutc"],
    &["time", "timems", "timeutc", "unixtime", "epoch", "epochms", "unixtimestamp"],
    &["date", "when", "created", "createdat", "eventtime", "starttime", "logtime", "accesstime"],
    // A duration to nginx, an instant to others.
    &["requesttime"],
];

const DATES: Ranks = &[&["date"], &["day"]];
const METHODS: Ranks = &[&["method", "requestmethod", "httpmethod", "verb", "csmethod"]];
const TARGETS: Ranks = &[
    &["requesturi", "requestpath", "requesturl"],
    &["path", "uri", "url", "endpoint", "csuristem"],
    &["request"],
];

/// A name without case, punctuation or a remark in brackets: `Client IP (v4)` is `clientip`.
pub fn simplify(name: &str) -> String {
    let name = name.split(['(', '[', '（']).next().unwrap_or(name);
    let letters = name.chars().filter(|letter| letter.is_alphanumeric());
    letters.flat_map(char::to_lowercase).collect()
}

/// Why a list of names will not do.
pub enum Mismatch {
    /// The line may not be the header at all. `found` counts which of key and time it did have.
    Missing { found: u8, message: String },
    /// The line is the header, and the user has to choose.
    Unclear(String),
}

/// Indices into the list of names.
pub struct Choice {
    pub key: usize,
    pub time: usize,
    pub date: Option<usize>,
    pub cost: Option<usize>,
    pub method: Option<usize>,
    pub target: Option<usize>,
    pub address: Option<usize>,
    pub in_milliseconds: bool,
    pub layout: Layout,
}

pub fn choose(
    format: &'static str,
    names: &[String],
    options: &Options,
) -> Result<Choice, Mismatch> {
    let simple: Vec<String> = names.iter().map(|name| simplify(name)).collect();
    let quoted = |index: usize| format!("`{}`", excerpt(names[index].as_bytes(), 40));
    let list = |indices: &[usize]| {
        let shown: Vec<String> = indices.iter().take(40).map(|&index| quoted(index)).collect();
        shown.join(", ")
    };
    let missing = |what: &str, flag: &str, given: &Option<String>| {
        let fields = list(&Vec::from_iter(0..names.len()));
        match given {
            Some(name) => format!("{flag} {name}: there is no such field among {fields}"),
            None => format!("none of {fields} is known to be {what}; name it with {flag}"),
        }
    };
    let only = |candidates: &[usize], what: &str, flag: &str| match candidates {
        [index] => Ok(*index),
        _ => Err(Mismatch::Unclear(format!(
            "each of {} could be {what}; choose one with {flag}",
            list(candidates)
        ))),
    };
    let find = |given: &Option<String>, ranks| match given {
        Some(name) => named(name, names, &simple),
        None => best(ranks, &simple),
    };

    let (keys, times) = (find(&options.key, KEYS), find(&options.time, TIMES));
    let absent = match (keys.is_empty(), times.is_empty()) {
        (true, true) => Some((0, missing("the client or the time", "--key and --time", &None))),
        (true, false) => Some((1, missing("the client", "--key", &options.key))),
        (false, true) => Some((1, missing("the time", "--time", &options.time))),
        (false, false) => None,
    };
    if let Some((found, message)) = absent {
        return Err(Mismatch::Missing { found, message });
    }
    let key = only(&keys, "the client", "--key")?;
    let time = only(&times, "the time", "--time")?;
    let cost = match &find(&options.cost, &[])[..] {
        [] if options.cost.is_none() => None,
        [] => return Err(Mismatch::Unclear(missing("", "--cost", &options.cost))),
        costs => Some(only(costs, "the cost", "--cost")?),
    };

    let first = |ranks| best(ranks, &simple).first().copied();
    // Beside an address, a `host` is the server.
    let other_key = best(&[IDENTITIES], &simple)
        .into_iter()
        .find(|&other| options.key.is_none() && other != key && !simple[other].starts_with("host"));
    let time_name = names[time].to_lowercase();
    let last_word =
        time_name.rsplit(|letter: char| !letter.is_alphanumeric()).find(|word| !word.is_empty());
    let shown = |index: usize| excerpt(names[index].as_bytes(), 40);
    Ok(Choice {
        key,
        time,
        date: first(DATES).filter(|&date| date != time),
        cost,
        method: first(METHODS).filter(|_| options.routes),
        target: first(TARGETS).filter(|_| options.routes),
        address: first(KEYS).filter(|_| options.routes),
        in_milliseconds: matches!(last_word, Some("ms" | "millis" | "milliseconds")),
        layout: Layout {
            format,
            key: shown(key),
            time: shown(time),
            other_key: other_key.map(shown),
            has_paths: first(TARGETS).is_some(),
        },
    })
}

/// The fields of the best rank that is present.
fn best(ranks: &[&[&str]], simple: &[String]) -> Vec<usize> {
    let mut found = ranks.iter().map(|rank| matching(simple, |name| rank.contains(&name)));
    found.find(|indices| !indices.is_empty()).unwrap_or_default()
}

/// The fields that a flag means: by exact name, by position from 1, by simplified name, or by the
/// last part of a nested name.
fn named(given: &str, names: &[String], simple: &[String]) -> Vec<usize> {
    let wanted = simplify(given);
    let position = given.parse().ok().filter(|position| (1..=names.len()).contains(position));
    let is_wanted = |name: &str| !name.is_empty() && name == wanted;
    let attempts = [
        Vec::from_iter(position.map(|position| position - 1)),
        matching(names, |name| name == given),
        matching(simple, is_wanted),
        matching(names, |name| {
            name.rsplit_once('.').is_some_and(|(_, last)| is_wanted(&simplify(last)))
        }),
    ];
    attempts.into_iter().find(|indices| !indices.is_empty()).unwrap_or_default()
}

fn matching(names: &[String], test: impl Fn(&str) -> bool) -> Vec<usize> {
    (0..names.len()).filter(|&index| test(&names[index])).collect()
}
