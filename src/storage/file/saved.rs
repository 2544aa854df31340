//! A saved table: the preamble, a body, and a checksum of both.

use std::io::{self, Read};
use std::path::Path;

use super::{Kind, Opened, Preamble, absence, damage, directory_of, failure, open, refusal};
use crate::Error;

fn checksum(preamble: Preamble, body: &[u8]) -> [u8; 8] {
    // The preamble ends in its own CRC, so one CRC over both would not depend on it.
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&preamble.to_bytes()[..Preamble::BYTES - 8]);
    hasher.update(body);
    u64::from(hasher.finalize()).to_le_bytes()
}

/// `None` if there is no such file, but one could be made.
pub(crate) fn find(path: &Path) -> Result<Option<Opened>, Error> {
    match open(path, false)? {
        Some(opened) if opened.preamble.kind != Kind::Saved => {
            Err(refusal(path, "is a mapped table, not a saved one; give `saved_in` another path"))
        }
        None if !directory_of(path).is_dir() => Err(absence(directory_of(path))),
        found => Ok(found),
    }
}

/// All that follows the preamble. Refuses a file of more than `longest` bytes without reading it.
pub(crate) fn read_rest(opened: &Opened, longest: u64) -> Result<Vec<u8>, Error> {
    let &Opened { ref path, ref file, length, .. } = opened;
    if length > longest {
        return Err(damage(path, "it is longer than its table could be"));
    }
    let mut rest = Vec::new();
    rest.try_reserve_exact(usize::try_from(length).unwrap_or(usize::MAX))
        .map_err(io::Error::from)
        .and_then(|()| file.take(length).read_to_end(&mut rest))
        .map_err(|error| failure("read", path, error))?;
    Ok(rest)
}

pub(crate) fn body_in<'a>(
    rest: &'a [u8],
    preamble: Preamble,
    path: &Path,
) -> Result<&'a [u8], Error> {
    match rest.split_last_chunk() {
        Some((body, &stated)) if stated == checksum(preamble, body) => Ok(body),
        _ => Err(damage(path, "it is cut short, or does not match its checksum")),
    }
}

pub(crate) fn to_bytes(preamble: Preamble, lists: &[&[u64]]) -> Vec<u8> {
    let words = lists.iter().map(|list| list.len()).sum::<usize>();
    let mut bytes = Vec::with_capacity(Preamble::BYTES / 8 + words + 1);
    bytes.extend_from_slice(preamble.to_bytes().as_chunks::<8>().0);
    lists.iter().for_each(|list| bytes.extend(list.iter().map(|word| word.to_le_bytes())));
    bytes.push(checksum(preamble, &bytes.as_flattened()[Preamble::BYTES..]));
    bytes.into_flattened()
}
