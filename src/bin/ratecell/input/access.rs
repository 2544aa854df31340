//! Apache's and nginx's common, combined and virtual-host logs:
//!
//! `[vhost] client ident user [time] "request" status bytes ["referer" "agent" ["forwarded"]]`

use anyhow::{Result, bail};
use memchr::{memchr_iter, memchr2, memrchr};

use super::fields::simplify;
use super::lines::Line;
use super::sink::{Record, Sink, method_and_path};
use super::{Layout, Options};

#[derive(Clone, Copy)]
enum Field {
    Client,
    User,
    Vhost,
    Time,
    Method,
    Path,
    /// The nth word or quoted string after the time.
    Tail(usize),
}

const REQUEST: Field = Field::Tail(0);

/// Each field's own name, then nginx's and others in common use.
const FIELDS: &[(&[&str], Field)] = &[
    (&["client", "ip", "clientip", "remoteaddr", "host"], Field::Client),
    (&["user", "remoteuser"], Field::User),
    (&["vhost", "servername"], Field::Vhost),
    (&["time", "timelocal"], Field::Time),
    (&["method", "requestmethod"], Field::Method),
    (&["path", "uri", "url"], Field::Path),
    (&["status"], Field::Tail(1)),
    (&["bytes", "size", "bodybytessent"], Field::Tail(2)),
    (&["referer", "referrer", "httpreferer"], Field::Tail(3)),
    (&["agent", "useragent", "httpuseragent"], Field::Tail(4)),
    (&["forwarded", "xforwardedfor", "httpxforwardedfor"], Field::Tail(5)),
];

pub struct AccessLog {
    key: Field,
    time: Field,
    cost: Option<Field>,
    routes: bool,
    pub layout: Layout,
}

impl AccessLog {
    pub fn recognises(text: &[u8]) -> bool {
        Entry::split(text).is_some()
    }

    pub fn new(options: &Options) -> Result<Self> {
        let (key_name, key) = field("--key", options.key.as_deref().unwrap_or("client"))?;
        let (time_name, time) = field("--time", options.time.as_deref().unwrap_or("time"))?;
        let cost = options.cost.as_deref().map(|name| field("--cost", name));
        Ok(Self {
            key,
            time,
            cost: cost.transpose()?.map(|(_, field)| field),
            routes: options.routes,
            layout: Layout {
                format: "access log",
                key: key_name.to_owned(),
                time: time_name.to_owned(),
                other_key: None,
                has_paths: true,
            },
        })
    }

    pub fn read(&self, line: Line<'_>, sink: &mut Sink<'_>) -> Result<()> {
        let Some(entry) = Entry::split(line.text) else {
            sink.skip(line, "it is not a line of an access log");
            return Ok(());
        };
        let record = Record {
            key: entry.get(self.key),
            time: entry.get(self.time),
            cost: self.cost.map_or(b"", |cost| entry.get(cost)),
            target: if self.routes { entry.get(REQUEST) } else { b"" },
            address: entry.client,
            ..Record::default()
        };
        sink.accept(line, &record)
    }
}

fn field(flag: &str, name: &str) -> Result<(&'static str, Field)> {
    let simple = simplify(name);
    match FIELDS.iter().find(|(names, _)| names.contains(&&*simple)) {
        Some((names, field)) => Ok((names[0], *field)),
        None => {
            let names: Vec<&str> = FIELDS.iter().map(|(names, _)| names[0]).collect();
            bail!("{flag} {name}: an access log's fields are {}", names.join(", "))
        }
    }
}

/// A line, split only as far as its time. What follows is split when a flag asks for it.
struct Entry<'a> {
    vhost: &'a [u8],
    client: &'a [u8],
    user: &'a [u8],
    time: &'a [u8],
    tail: &'a [u8],
}

impl<'a> Entry<'a> {
    fn split(text: &'a [u8]) -> Option<Self> {
        // A user's name may hold brackets, but servers escape its quotes.
        let close = memchr_iter(b']', text).find(|&at| text[at..].starts_with(b"] \""))?;
        let open = memrchr(b'[', &text[..close])?;
        let head = text[..open].trim_ascii();

        // Clients choose the user name, spaces and all, so it is found from the left: it follows
        // the ident field, which is `-` nearly always.
        let (front, user) = match head.windows(3).position(|three| three == b" - ") {
            Some(at) => (&head[..at + 2], &head[at + 3..]),
            None => last_word(head),
        };
        let (front, _ident) = last_word(front);
        let (mut vhost, mut client) = last_word(front);
        // Behind a proxy, the client may be a forwarded list.
        while vhost.ends_with(b",") {
            (vhost, client) = last_word(vhost);
        }
        (!client.is_empty()).then_some(Self {
            vhost,
            client: client.strip_suffix(b",").unwrap_or(client),
            user,
            time: &text[open + 1..close],
            tail: &text[close + 2..],
        })
    }

    fn get(&self, field: Field) -> &'a [u8] {
        match field {
            Field::Client => self.client,
            Field::User => self.user,
            Field::Vhost => self.vhost,
            Field::Time => self.time,
            Field::Method => method_and_path(self.get(REQUEST)).0.unwrap_or_default(),
            Field::Path => method_and_path(self.get(REQUEST)).1,
            Field::Tail(index) => {
                first_item((0..index).fold(self.tail, |rest, _| first_item(rest).1)).0
            }
        }
    }
}

/// What precedes the last word, and that word.
fn last_word(text: &[u8]) -> (&[u8], &[u8]) {
    match text.iter().rposition(|&byte| byte == b' ') {
        Some(space) => (text[..space].trim_ascii_end(), &text[space + 1..]),
        None => (b"", text),
    }
}

/// The first word or quoted string, and what follows. A string that is never closed runs to the end.
fn first_item(text: &[u8]) -> (&[u8], &[u8]) {
    let text = text.trim_ascii_start();
    let Some(quoted) = text.strip_prefix(b"\"") else {
        return text.split_at(memchr::memchr(b' ', text).unwrap_or(text.len()));
    };
    let mut from = 0;
    while let Some(found) = quoted.get(from..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
        let at = from + found;
        match quoted[at..] {
            [b'"'] | [b'"', b' ', ..] => return (&quoted[..at], &quoted[at + 1..]),
            [b'"', ..] => from = at + 1,
            _ => from = at + 2,
        }
    }
    (quoted, b"")
}
