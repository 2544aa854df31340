//! How messages name the parts of a policy, without showing a client's key.

use std::fmt::Display;
use std::net::IpAddr;

use crate::Error;

const MAX_NAME_BYTES: usize = 128;

/// The line of the file that an item came from, if it came from one.
pub(crate) type LineNumber = Option<usize>;

pub(crate) fn fault(line: LineNumber, key: &str, cause: impl Display) -> Error {
    match line {
        Some(line) => Error::new(format!("line {line}: {key}: {cause}")),
        None => Error::new(format!("{key}: {cause}")),
    }
}

/// Names go into structured header fields, which hold only printable ASCII.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let printable = name.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if printable && (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(format!("the name {name:?} must be 1 to {MAX_NAME_BYTES} printable ASCII characters"))
}

/// A client's key as it may be shown: an address whole, a name shortened.
pub(crate) fn client_label(client: &str) -> String {
    if spells_address(client) { format!("{client:?}") } else { shortened(client) }
}

/// A word that the policy does not know. A long one may be a client's key in the wrong place.
pub(crate) fn word_label(word: &str) -> String {
    if word.len() > 16 { client_label(word) } else { format!("{word:?}") }
}

/// True also of a mistyped address or network, which must not pass for a name.
pub(crate) fn spells_address(client: &str) -> bool {
    let address = client.trim().split('/').next().unwrap_or_default();
    let dotted = address.split('.').count() == 4
        && address.bytes().all(|byte| byte.is_ascii_digit() || b".*:".contains(&byte));
    dotted || address.parse::<IpAddr>().is_ok()
}

/// The end of a name that may be a secret: at most four characters, and at most a quarter of it.
pub(crate) fn shortened(name: &str) -> String {
    let length = name.chars().count();
    let end: String = name.chars().skip(length - (length / 4).min(4)).collect();
    format!("\"...{}\"", end.escape_debug())
}
