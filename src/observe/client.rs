//! Who a request came from, and how much of that may be shown.

use std::fmt::{self, Display, Write};
use std::sync::LazyLock;

use crate::Key;
use crate::key::KeyHasher;

/// What ids are hashed under. Its secret is never shown, so an id cannot be used to test guesses at a
/// weak password.
pub(super) static PROCESS_HASHER: LazyLock<KeyHasher> = LazyLock::new(KeyHasher::random);

/// A client's key, and how to show it in snapshots and logs. No client is ever a metric label.
///
/// A label is formatted only when a client enters the ranking or raises an event. It is cut after
/// 44 bytes, and its control characters are escaped.
#[derive(Clone, Copy)]
pub struct Client<'a>(Shown<'a>);

#[derive(Clone, Copy)]
enum Shown<'a> {
    Whole(&'a dyn Key, &'a dyn Display),
    Secret(&'a [u8]),
    Nothing(&'a dyn Key),
}

impl<'a> Client<'a> {
    /// A client that may be shown in full, such as an address or a user name.
    #[inline]
    pub fn named(key: &'a (impl Key + Display)) -> Self {
        Self(Shown::Whole(key, key))
    }

    /// A client known by `key` and shown as `label`, such as an API key and its account's name.
    #[inline]
    pub fn labelled(key: &'a dyn Key, label: &'a dyn Display) -> Self {
        Self(Shown::Whole(key, label))
    }

    /// An API key or another credential. No part of it is kept, and it is shown only by its
    /// [`ClientId`].
    #[inline]
    pub fn secret(key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self(Shown::Secret(key.as_ref()))
    }

    /// As [`secret`](Self::secret), for a key of any type.
    #[inline]
    pub fn opaque(key: &'a dyn Key) -> Self {
        Self(Shown::Nothing(key))
    }

    pub(super) fn id(self, hasher: &KeyHasher) -> ClientId {
        ClientId(match self.0 {
            Shown::Whole(key, _) | Shown::Nothing(key) => hasher.hash(&key),
            Shown::Secret(bytes) => hasher.hash(&bytes),
        })
    }

    pub(super) fn label(self) -> Label {
        let mut label = Label::EMPTY;
        if let Shown::Whole(_, text) = self.0 {
            // An error means that the label was cut short, and it then says so itself.
            let _ = write!(label, "{text}");
        }
        label
    }
}

impl fmt::Debug for Client<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({})", self.label().or_id(self.id(&PROCESS_HASHER)))
    }
}

/// A hash of a client's key under a secret that each process draws, shown as `#` and 16 hex digits.
///
/// It stands for a key that may not be shown, and tells apart clients whose labels are alike.
/// [`Observer::client_id`](super::Observer::client_id) gives the id of a key that you hold.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub(super) u64);

impl Display for ClientId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{:016x}", self.0)
    }
}

impl fmt::Debug for ClientId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

/// Enough for the longest IPv6 prefix, which has 43 characters.
const LABEL_BYTES: usize = 44;
const CUT_MARK: &str = "…";

/// A short line of text, stored inline.
#[derive(Clone, Copy)]
pub(super) struct Label {
    bytes: [u8; LABEL_BYTES],
    len: u8,
    cut: bool,
}

impl Label {
    pub(super) const EMPTY: Self = Self { bytes: [0; LABEL_BYTES], len: 0, cut: false };

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The text, or the id of a client that has none.
    pub(super) fn or_id(&self, id: ClientId) -> String {
        if self.is_empty() { id.to_string() } else { self.text() }
    }

    fn text(&self) -> String {
        let text = String::from_utf8_lossy(&self.bytes[..usize::from(self.len)]);
        text.into_owned() + if self.cut { CUT_MARK } else { "" }
    }

    fn push(&mut self, c: char) -> fmt::Result {
        let free = &mut self.bytes[usize::from(self.len)..];
        self.cut |= c.len_utf8() > free.len();
        if self.cut {
            return Err(fmt::Error);
        }
        self.len += c.encode_utf8(free).len() as u8;
        Ok(())
    }
}

impl Write for Label {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|c| {
            // Unicode's line separators and direction overrides can forge a log line too.
            if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                c.escape_default().try_for_each(|c| self.push(c))
            } else {
                self.push(c)
            }
        })
    }
}
