//! Files that cannot be used, and places where none can be made.

use std::error::Error as _;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::sync::mpsc::TryRecvError;

use ratecell::{Builder, Clock, ErrorKind, Limiter, Quota};

use crate::bytes::{self, BANKS, CHANGER, CHECKSUM, REGION, SPAN_END};
use crate::{MINUTE, Place, assert_fails, damage};

const TEN: Quota = Quota::per_hour(10);

/// A place with one debt in the mapped file `t` and in the saved file `s`.
fn with_both() -> Place {
    let place = Place::new();
    let builder = place.builder(TEN, 4).mapped(place.path("t")).saved_in(place.path("s"));
    let limiter = builder.build().unwrap();
    assert!(limiter.check("ann").is_allowed());
    limiter.save().unwrap();
    place
}

fn user_of(place: &Place, name: &str) -> Builder {
    let (builder, path) = (place.builder(TEN, 4), place.path(name));
    if name == "s" { builder.saved_in(path) } else { builder.mapped(path) }
}

#[track_caller]
fn assert_refused(place: &Place, name: &str, words: &str) {
    let before = fs::read(place.path(name)).unwrap();
    for builder in [user_of(place, name), user_of(place, name).inherit_from(place.path(name))] {
        let result = builder.build();
        assert_eq!(result.as_ref().err().map(|error| error.kind()), Some(ErrorKind::BadFile));
        assert_fails(result, words);
    }
    assert!(before == fs::read(place.path(name)).unwrap());
}

#[test]
fn a_file_of_another_length_is_refused() {
    for name in ["t", "s"] {
        let place = with_both();
        let whole = fs::read(place.path(name)).unwrap();
        for length in (1..400).chain([whole.len() - 8, whole.len() - 1]) {
            fs::write(place.path(name), &whole[..length]).unwrap();
            assert_refused(&place, name, "cut short");
        }
        fs::write(place.path(name), [&whole[..], &[0; 8]].concat()).unwrap();
        assert_refused(&place, name, "damaged");
    }
}

#[test]
fn a_flipped_bit_is_noticed_anywhere_in_a_saved_file_and_in_a_mapped_ones_settings() {
    let place = with_both();
    let saved_words = bytes::read(&place.path("s")).len();
    let in_mapped = (0..=CHECKSUM).chain([SPAN_END + 3, SPAN_END + 4, REGION, CHANGER]);
    let in_mapped = in_mapped.chain(BANKS[0] + 1..BANKS[1]).map(|index| ("t", index));
    for (name, index) in (0..saved_words).map(|index| ("s", index)).chain(in_mapped) {
        let word = bytes::read(&place.path(name))[index];
        bytes::write(&place.path(name), index, &[word ^ 1 << (index * 7 % 64)]);
        assert_refused(&place, name, name);
        bytes::write(&place.path(name), index, &[word]);
    }
}

#[test]
fn a_damaged_time_is_refused_and_the_debts_can_be_inherited() {
    const AN_HOUR_IN_TICKS: u64 = 3_600 * 8_000_000_000;
    for (index, change) in
        [(0, AN_HOUR_IN_TICKS), (0, 1 << 62), (2, AN_HOUR_IN_TICKS), (2, 1 << 63)]
    {
        let place = Place::new();
        let builder = |name| Limiter::builder(Quota::per_day(2), 4).mapped(place.path(name));
        // An unused file whose time does not follow is taken for one from before a reboot.
        let running = builder("t").build().unwrap();
        assert!(running.check("ann").is_allowed());
        let word = bytes::read(&place.path("t"))[SPAN_END + index];
        bytes::write(&place.path("t"), SPAN_END + index, &[word.wrapping_add(change)]);
        assert_fails(builder("t").build(), "its time");
        if change != 1 << 62 {
            let heir = builder("u").inherit_from(place.path("t")).build().unwrap();
            assert_eq!(heir.peek("ann").remaining(), 1);
        }
    }
}

#[test]
fn a_later_version_and_other_things_are_named() {
    for name in ["t", "s"] {
        let place = with_both();
        bytes::write(&place.path(name), 1, &[3]);
        assert_refused(&place, name, "format version 3");
        for (content, words) in [("", "is empty"), ("root:x:0:0", "not a ratecell file")] {
            fs::write(place.path(name), content).unwrap();
            assert_refused(&place, name, words);
        }
    }
    let place = with_both();
    assert_fails(place.builder(TEN, 4).mapped(place.path("s")).build(), "is a saved table");
    assert_fails(place.builder(TEN, 4).saved_in(place.path("t")).build(), "is a mapped table");
    assert_fails(place.builder(TEN, 4).saved_in(place.path("")).build(), "not a regular file");
    let status = std::process::Command::new("mkfifo").arg(place.path("pipe")).status().unwrap();
    assert!(status.success());
    assert_fails(user_of(&place, "pipe").build(), "not a regular file");
}

#[test]
fn a_file_that_a_stranger_could_have_planted_is_refused() {
    for name in ["t", "s"] {
        let place = with_both();
        let (path, elsewhere) = (place.path(name), place.path("elsewhere"));
        fs::set_permissions(&path, Permissions::from_mode(0o666)).unwrap();
        assert_refused(&place, name, "every user");
        fs::set_permissions(&path, Permissions::from_mode(0o660)).unwrap();
        user_of(&place, name).build().unwrap();
        fs::rename(&path, &elsewhere).unwrap();
        symlink(&elsewhere, &path).unwrap();
        assert_refused(&place, name, "symbolic link");
        fs::rename(&elsewhere, &path).unwrap();
        // Only root can give a file away.
        if chown(&path, Some(4_321), None).is_ok() {
            assert_refused(&place, name, "belongs to user 4321");
        }
    }
}

#[test]
fn a_table_larger_than_its_tmpfs_is_an_error_from_build() {
    let builder = Limiter::builder(TEN, 1_000_000_000).clock(Clock::os()).adjustable();
    let statistics =
        std::process::Command::new("stat").args(["-fc", "%T %b %S", "/dev/shm"]).output();
    let statistics = String::from_utf8(statistics.unwrap().stdout).unwrap();
    let size: usize =
        statistics.split_whitespace().filter_map(|it| it.parse::<usize>().ok()).product();
    if !statistics.starts_with("tmpfs") || !(2..builder.memory_bytes().unwrap() / 2).contains(&size)
    {
        return crate::leave_out("/dev/shm is no tmpfs, or the table might fit");
    }
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let error = builder.mapped(directory.path().join("t")).build().unwrap_err();
    let cause = error.source().and_then(|it| it.downcast_ref::<io::Error>()).map(io::Error::kind);
    assert_eq!((error.kind(), cause), (ErrorKind::Io, Some(io::ErrorKind::StorageFull)));
    assert!(error.to_string().contains("lower the capacity"));
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}

#[test]
fn no_damage_makes_anything_panic_or_spin() {
    let rounds = std::env::var("RATECELL_DAMAGE_ROUNDS").map_or(700, |it| it.parse().unwrap());
    let (place, (scripts, begun)) = (Place::new(), std::sync::mpsc::channel());
    let directory = place.directory.path().to_owned();
    let runner = std::thread::spawn(move || {
        for mut random in (0..rounds).map(fastrand::Rng::with_seed) {
            let script: Vec<u8> = (0..5 + 12 * random.usize(1..4)).map(|_| random.u8(..)).collect();
            scripts.send(script.clone()).unwrap();
            damage::run(&directory, &script);
        }
    });
    let (count, last) =
        std::iter::from_fn(|| begun.recv_timeout(MINUTE / 3).ok()).enumerate().last().unwrap();
    assert_eq!(begun.try_recv(), Err(TryRecvError::Disconnected), "script {count} spins: {last:?}");
    assert!(runner.join().is_ok(), "script {count} panics: {last:?}");
}
