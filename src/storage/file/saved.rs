//! A saved file: the preamble, a body, and a checksum of both.

use std::io::{self, Read, Write};
use std::path::Path;

use super::{Draft, Kind, Opened, Preamble, damage, failure, open, refusal};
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
        None if !super::draft::directory_of(path).is_dir() => {
            Err(super::absence(super::draft::directory_of(path)))
        }
        found => Ok(found),
    }
}

/// Refuses a file of more than `longest` bytes without reading it.
pub(crate) fn read_body(opened: &Opened, longest: u64) -> Result<Vec<u8>, Error> {
    let &Opened { ref path, ref file, preamble, length } = opened;
    if length > longest {
        return Err(damage(path, "it is longer than its table could be"));
    }
    let mut body = Vec::new();
    body.try_reserve_exact(usize::try_from(length).unwrap_or(usize::MAX))
        .map_err(io::Error::from)
        .and_then(|()| file.take(length).read_to_end(&mut body))
        .map_err(|error| failure("read", path, error))?;
    let stated = body.split_off(body.len().saturating_sub(8));
    if stated != checksum(preamble, &body) {
        return Err(damage(path, "it is cut short, or does not match its checksum"));
    }
    Ok(body)
}

/// Once this returns, the file survives a power cut. Until then the old one does. If a save of the
/// same table has begun later and ended first, that one stays.
pub(crate) fn write(
    path: &Path,
    preamble: Preamble,
    list: impl FnOnce() -> Vec<u8>,
) -> Result<(), Error> {
    let began = |found: Option<Opened>| {
        let is_same = |it: &Preamble| (it.seed, it.origin) == (preamble.seed, preamble.origin);
        found.map(|it| it.preamble).filter(is_same).map(|it| it.bearing[1])
    };
    let (last, body) = (began(find(path)?), &list()[..]);
    let write = || {
        let mut draft = Draft::of(path)?;
        for part in [&preamble.to_bytes(), body, &checksum(preamble, body)] {
            draft.file.write_all(part)?;
        }
        draft.file.sync_all()?;
        let latest = began(find(path).unwrap_or_default());
        if latest == last || latest <= Some(preamble.bearing[1]) {
            draft.replace()?;
        }
        #[cfg(unix)]
        std::fs::File::open(super::draft::directory_of(path))?.sync_all()?;
        Ok(())
    };
    write().map_err(|error| failure("save", path, error))
}

#[test]
fn a_slow_save_does_not_replace_one_that_began_after_it() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("saved");
    let at = |time| Preamble {
        version: 1,
        kind: Kind::Saved,
        seed: 1,
        origin: 0,
        boot_id: 0,
        file_id: 0,
        clock_kind: 0,
        bearing: [0, time],
        settings: [0; 21],
    };
    for (slow, quick, stays) in [(1, 2, b"quick"), (4, 3, b"slow!"), (0, 0, b"slow!")] {
        let overtaken = || write(&path, at(quick), || b"quick".into()).map(|()| b"slow!".into());
        write(&path, at(slow), || overtaken().unwrap()).unwrap();
        assert_eq!(read_body(&find(&path).unwrap().unwrap(), 1_000).unwrap(), stays);
    }
}
