//! Requests written by independent writers, with any text in their other fields, read back whole.
#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../src/bin/ratecell/input/mod.rs"]
mod input;

use input::{Options, Traffic};
use jiff::Timestamp;

/// A client, a time, a cost and free text.
type Row = (u8, u32, u64, String);

/// Thirteen bytes of numbers, and then text up to a byte of 255, which UTF-8 never has.
fn next_row(bytes: &mut &[u8]) -> Option<Row> {
    let (&client, rest) = bytes.split_first()?;
    let (&time, rest) = rest.split_first_chunk()?;
    let (&cost, rest) = rest.split_first_chunk()?;
    let mut parts = rest.splitn(2, |&byte| byte == 255);
    let text = String::from_utf8_lossy(parts.next()?).into_owned();
    *bytes = parts.next().unwrap_or_default();
    Some((client, u32::from_le_bytes(time), u64::from_le_bytes(cost), text))
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&style, mut rest)) = data.split_first() else { return };
    let mut rows = Vec::from_iter(std::iter::from_fn(|| next_row(&mut rest)));
    // Small numbers are not surely seconds, and a cell holds at most 100 lines.
    rows.retain(|(_, time, _, text)| *time > 100_000 && text.matches(['\n', '\r']).count() < 99);
    let lines = [json_lines(&rows), access_log(&rows), squid_log(&rows), w3c_log(&rows)];
    let wrapped = lines.each_ref().map(|log| wrap(style, log));
    for log in [table(style, &rows)].into_iter().chain(lines).chain(wrapped) {
        let options = Options {
            key: None,
            time: None,
            cost: Some("bytes".into()),
            time_format: None,
            zone: jiff::tz::TimeZone::UTC,
            ipv6_prefix: 128,
            routes: true,
            attribute_fields: Default::default(),
            log_format: None,
            filter: None,
            attributes_up_to: usize::MAX,
            show_keys: false,
        };
        let mut traffic = Traffic::default();
        let skipped =
            input::read("log", &log[..], &options, &mut traffic).map(|source| source.skipped);
        assert!(rows.is_empty() || skipped.unwrap() == 0, "a line was skipped");
        let read = traffic.requests().iter().map(|request| {
            (traffic.client_name(request.client).to_vec(), request.time, traffic.cost(request))
        });
        let written = rows.iter().map(|&(client, time, cost, _)| {
            (address(client).into_bytes(), u64::from(time) * 1_000_000_000, cost)
        });
        assert_eq!(Vec::from_iter(read), Vec::from_iter(written), "a request was misread");
    }
});

fn address(client: u8) -> String {
    format!("192.0.2.{client}")
}

fn table(style: u8, rows: &[Row]) -> Vec<u8> {
    let mut writer = csv::WriterBuilder::new()
        .delimiter(b",;\t|"[usize::from(style % 4)])
        .quote_style(if style & 4 == 0 {
            csv::QuoteStyle::Necessary
        } else {
            csv::QuoteStyle::Always
        })
        .terminator(if style & 8 == 0 {
            csv::Terminator::CRLF
        } else {
            csv::Terminator::Any(b'\n')
        })
        .from_writer(Vec::new());
    writer.write_record(["Client IP", "Note", "Time", "Bytes"]).unwrap();
    for (client, time, cost, text) in rows {
        writer
            .write_record([&address(*client), text, &time.to_string(), &cost.to_string()])
            .unwrap();
    }
    writer.into_inner().unwrap()
}

fn json_lines(rows: &[Row]) -> Vec<u8> {
    let line = |(client, time, cost, text): &Row| {
        let request = serde_json::json!({ "client_ip": address(*client), "uri": text });
        format!("{}\n", serde_json::json!({ "ts": time, "request": request, "bytes": cost }))
    };
    String::from_iter(rows.iter().map(line)).into_bytes()
}

fn access_log(rows: &[Row]) -> Vec<u8> {
    let line = |(client, time, cost, text): &Row| {
        let time = Timestamp::from_second((*time).into()).unwrap().strftime("%d/%b/%Y:%T +0000");
        // Apache escapes text in this way. A client also chooses the user name that is logged.
        let text = text.as_bytes().escape_ascii();
        format!(
            "{} - u{text} [{time}] \"GET /{text} HTTP/1.1\" 200 {cost} \"-\" \"{text}\"\n",
            address(*client)
        )
    };
    String::from_iter(rows.iter().map(line)).into_bytes()
}

fn squid_log(rows: &[Row]) -> Vec<u8> {
    let line = |(client, time, cost, text): &Row| {
        let (client, path) = (address(*client), without_spaces(text));
        format!("{time}.000 {:6} {client} TCP_MISS/200 {cost} GET /{path} - NONE/- -\n", text.len())
    };
    String::from_iter(rows.iter().map(line)).into_bytes()
}

fn w3c_log(rows: &[Row]) -> Vec<u8> {
    let line = |(client, time, cost, text): &Row| {
        let time = Timestamp::from_second((*time).into()).unwrap().strftime("%F %T");
        format!("{time} /{} {} {cost}\n", without_spaces(text), address(*client))
    };
    let header = "#Fields: date time cs-uri-stem c-ip sc-bytes\n".to_owned();
    String::from_iter([header].into_iter().chain(rows.iter().map(line))).into_bytes()
}

fn without_spaces(text: &str) -> String {
    text.as_bytes().escape_ascii().to_string().replace(' ', "+")
}

/// The log as a collector keeps it. Container runtimes split each line into pieces.
fn wrap(style: u8, log: &[u8]) -> Vec<u8> {
    const TIME: &str = "2024-01-31T13:04:05Z";
    let mut wrapped = String::new();
    for line in str::from_utf8(log).unwrap().split_inclusive('\n') {
        let letters = Vec::from_iter(line.chars());
        let pieces = letters.chunks(1 + usize::from(style / 4)).map(String::from_iter);
        match style % 4 {
            0 => wrapped.extend(pieces.map(|piece| match piece.ends_with('\n') {
                true => format!("{TIME} stdout F {piece}"),
                false => format!("{TIME} stdout P {piece}\n"),
            })),
            1 => wrapped.extend(pieces.map(|piece| {
                format!("{}\n", serde_json::json!({ "log": piece, "stream": "stdout" }))
            })),
            2 => wrapped += &format!("<190>1 {TIME} web1 app - - - {line}"),
            _ => wrapped += &format!("web-1  | {TIME} {line}"),
        }
    }
    wrapped.into_bytes()
}
