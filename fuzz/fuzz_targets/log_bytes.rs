//! Any bytes are read or refused without a panic, whatever the flags. The result does not depend
//! on how the bytes arrive, and no message carries a control character.
#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../src/bin/ratecell/input/mod.rs"]
mod input;

use std::io::Read;

use input::{Options, Traffic};

/// Chosen by the first byte, so that the fuzzer starts inside each format.
const OPENINGS: [&str; 8] = [
    "",
    "192.0.2.1 - ann [31/Jan/2024:13:04:05 +0000] \"GET / HTTP/1.1\" 200 5 \"-\" \"agent\"\n",
    "example.com:80 ::1 - - [31/Jan/2024:13:04:05 +0000] \"",
    "{\"ts\":1706706245.5,\"user\":\"a\",\"bytes\":1,\"request\":{\"client_ip\":\"::1\",\"uri\":\"/\"}}\n",
    "{\"ts\":1706706245,\"ip\":",
    "ip,time,user,bytes,path\n",
    "Client IP;Date;Time;Bytes\na;31.01.2024;",
    "host\ttime\na\t1706706245\n",
];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [flags, cut, rest @ ..] = data else { return };
    let options = Options {
        key: (flags & 8 != 0).then(|| "user".into()),
        time: None,
        cost: (flags & 16 != 0).then(|| "bytes".into()),
        time_format: (flags & 32 != 0).then_some(input::TimeFormat::Spreadsheet),
        zone: jiff::tz::TimeZone::UTC,
        ipv6_prefix: cut % 129,
        routes: flags & 64 != 0,
    };
    let bytes = [OPENINGS[usize::from(flags % 8)].as_bytes(), rest].concat();
    let (front, back) = bytes.split_at(bytes.len().saturating_sub(usize::from(*cut)));
    assert_eq!(read(&bytes[..], &options), read(front.chain(back), &options));
});

/// Time, client and cost.
type Row = (u64, Vec<u8>, u64);

/// The requests and the number of skipped lines.
fn read(bytes: impl Read, options: &Options) -> Option<(Vec<Row>, u64)> {
    let assert_printable =
        |text: String| assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
    let mut traffic = Traffic::default();
    let source = input::read("log", bytes, options, &mut traffic);
    let source = source.map_err(|error| assert_printable(format!("{error:#}"))).ok()?;
    traffic.finish();

    assert_eq!(source.requests, traffic.requests().len() as u64);
    assert_eq!(source.skipped > 0, source.first_skipped.is_some());
    assert!(traffic.requests().is_sorted_by_key(|request| request.time));
    if let Some(first) = source.first_skipped {
        assert_printable(first.to_string());
    }
    let requests = traffic.requests().iter().map(|request| {
        assert!(!traffic.route(request).0.contains(&b' '));
        (request.time, traffic.client_name(request.client).to_vec(), traffic.cost(request))
    });
    Some((requests.collect(), source.skipped))
}
