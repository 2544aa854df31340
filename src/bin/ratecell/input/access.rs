//! Apache's and nginx's common, combined and virtual-host logs:
//!
//! `[vhost] client ident user [time] "request" status bytes ["referer" "agent" ["forwarded"]]`
//!
//! Some write the virtual host after the client.

use anyhow::{Result, bail};
use memchr::{memchr_iter, memchr2, memrchr};

use super::fields::{CORE_ROLES, filter_hint, simplify};
use super::json::scan::find_nearby;
use super::lines::Line;
use super::sink::{Record, Sink, method_and_path};
use super::{Attribute, Layout, Options, client};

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
    /// The nth of [`AccessLine::columns`], for what a server's own format adds.
    Column(usize),
}

pub const NAME: &str = "access log";

const MAX_COLUMNS: usize = 40;
const REQUEST: Field = Field::Tail(0);
/// The usual field of each of [`Attribute::ALL`].
const ATTRIBUTES: [Field; 4] = [REQUEST, Field::Tail(4), Field::Tail(1), REQUEST];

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
    attributes: [Field; 4],
    /// Whether the last line that could tell had the client before the virtual host.
    client_is_first: bool,
    pub layout: Layout,
}

impl AccessLog {
    pub fn recognises(text: &[u8]) -> bool {
        AccessLine::split(text).is_some()
    }

    pub fn new(options: &Options) -> Result<Self> {
        let (key_name, key) = field("key", options.key.as_deref().unwrap_or("client"))?;
        let (time_name, time) = field("time", options.time.as_deref().unwrap_or("time"))?;
        let cost = options.cost.as_deref().map(|name| field("cost", name));
        let mut attributes = ATTRIBUTES;
        for (attribute, name) in Attribute::ALL.into_iter().zip(&options.attribute_fields) {
            if let Some(name) = name {
                attributes[attribute as usize] = field(attribute.name(), name)?.1;
            }
        }
        Ok(Self {
            key,
            time,
            cost: cost.transpose()?.map(|(_, field)| field),
            attributes,
            client_is_first: false,
            layout: Layout {
                format: NAME,
                key: key_name,
                time: time_name,
                has: [true; 4],
                ..Layout::default()
            },
        })
    }

    /// Every field of a line, with its text.
    pub fn fields(&self, text: &[u8]) -> Vec<(String, Vec<u8>)> {
        let Some(mut entry) = AccessLine::split(text) else { return Vec::new() };
        entry.sort_out_vhost(self.client_is_first);
        let named = |(names, field): &(&[&str], _)| (names[0].into(), entry.get(*field).into());
        // An address with a port is an upstream server's or a virtual host's.
        let is_other = |(_, text): &(usize, &[u8])| {
            *text != entry.client && memchr_iter(b':', text).count() != 1
        };
        let numbered = (1..).zip(entry.columns()).filter(is_other);
        let numbered = numbered.map(|(number, text)| (number.to_string(), text.into()));
        FIELDS.iter().map(named).chain(numbered).collect()
    }

    pub fn read(&mut self, line: Line<'_>, sink: &mut Sink<'_>) -> Result<()> {
        let Some(mut entry) = AccessLine::split(line.text) else {
            sink.skip(line, "it is not a line of an access log");
            return Ok(());
        };
        self.client_is_first = entry.sort_out_vhost(self.client_is_first);
        let mut record = Record {
            key: entry.get(self.key),
            time: entry.get(self.time),
            cost: self.cost.map_or(b"", |cost| entry.get(cost)),
            address: entry.client,
            ..Record::default()
        };
        if sink.roles_wanted() > CORE_ROLES {
            let items = entry.items::<5>();
            [record.target, record.agent, record.status, record.method] =
                self.attributes.map(|field| match field {
                    Field::Tail(index @ ..5) => items[index],
                    other => entry.get(other),
                });
        }
        sink.accept(line, &record)
    }
}

fn field(flag: &str, name: &str) -> Result<(String, Field)> {
    if let Ok(number @ 1..=MAX_COLUMNS) = name.parse() {
        return Ok((number.to_string(), Field::Column(number - 1)));
    }
    let simple = simplify(name);
    if let Some((names, field)) = FIELDS.iter().find(|(names, _)| names.contains(&&*simple)) {
        return Ok((names[0].into(), *field));
    }
    let names: Vec<&str> = FIELDS.iter().map(|(names, _)| names[0]).collect();
    let (names, hint) = (names.join(", "), filter_hint(flag));
    bail!(
        "--{flag} {name}: an access log's fields are {names} or a number from 1, and --log-format can name others{hint}"
    )
}

/// A line, split only as far as its time. What follows is split when a flag asks for it.
struct AccessLine<'a> {
    /// All that precedes the time.
    head: &'a [u8],
    vhost: &'a [u8],
    client: &'a [u8],
    user: &'a [u8],
    time: &'a [u8],
    tail: &'a [u8],
}

impl<'a> AccessLine<'a> {
    #[inline]
    fn split(text: &'a [u8]) -> Option<Self> {
        // Nearly every line starts so: `client - - [31/Jan/2024:13:04:05 +0000] "`.
        let (client, rest) = text.split_at(find_nearby(b' ', text)?);
        if let Some(rest) = rest.strip_prefix(b" - - [")
            && let Some((time @ [b'0'..=b'3', ..], [b']', b' ', b'"', ..])) =
                rest.split_at_checked(26)
            && !matches!(client, [] | [.., b','])
        {
            let head = &text[..client.len() + 4];
            return Some(Self { head, vhost: b"", client, user: b"-", time, tail: &rest[28..] });
        }
        Self::split_any(text)
    }

    fn split_any(text: &'a [u8]) -> Option<Self> {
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
            head,
            vhost,
            client: client.strip_suffix(b",").unwrap_or(client),
            user,
            time: &text[open + 1..close],
            tail: &text[close + 2..],
        })
    }

    /// Puts the client and the virtual host in their places, and says if the client was first.
    /// Where both are addresses, they stand as they did before.
    fn sort_out_vhost(&mut self, client_was_first: bool) -> bool {
        if self.vhost.is_empty() {
            return client_was_first;
        }
        // Apache writes a virtual host with its port, and it may be an address.
        let has_port = memchr_iter(b':', self.vhost).count() == 1;
        let client_is_first =
            !has_port && is_address(self.vhost) && (client_was_first || !is_address(self.client));
        if client_is_first {
            std::mem::swap(&mut self.vhost, &mut self.client);
        }
        client_is_first
    }

    /// The first words and quoted strings after the time.
    fn items<const N: usize>(&self) -> [&'a [u8]; N] {
        let (mut items, mut rest) = ([&b""[..]; N], self.tail);
        for item in &mut items {
            (*item, rest) = first_item(rest);
        }
        items
    }

    /// Every word and quoted string, with the time as one. `name=` and brackets come off.
    fn columns(&self) -> impl Iterator<Item = &'a [u8]> {
        let items = |mut rest: &'a [u8]| {
            std::iter::from_fn(move || {
                let item;
                (item, rest) = first_item(Some(rest).filter(|rest| !rest.is_empty())?);
                Some(bare(item))
            })
        };
        items(self.head).chain([self.time]).chain(items(self.tail)).take(MAX_COLUMNS)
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
            Field::Column(index) => self.columns().nth(index).unwrap_or_default(),
        }
    }
}

/// Whether a word that is an address or a host's name is the address.
fn is_address(word: &[u8]) -> bool {
    let is_dotted = word.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.'));
    is_dotted || memchr2(b':', b',', word).is_some() && client::address(word).is_some()
}

/// `192.0.2.1` from `xff="192.0.2.1"`, `(192.0.2.1)` or `(192.0.2.1,`.
fn bare(item: &[u8]) -> &[u8] {
    let name = item.iter().take_while(|byte| byte.is_ascii_alphabetic() || b"_-".contains(byte));
    let mut value = match &item[name.count()..] {
        [b'=', value @ ..] if !matches!(value, [] | [b'=']) => value,
        _ => item,
    };
    while let [b'"' | b'(' | b'[', rest @ ..] | [rest @ .., b'"' | b')' | b']' | b','] = value {
        value = rest;
    }
    value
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
