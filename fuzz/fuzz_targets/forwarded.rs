//! Whatever a client puts in the forwarding headers, its key is the address that the trusted proxy
//! added, or its own if it came by no proxy.
#![no_main]

use std::net::{IpAddr, SocketAddr};

use http::{HeaderMap, HeaderValue};
use ratecell::http::TrustedProxies;

const CLIENTS: [&str; 2] = ["203.0.113.7:4711", "[2001:db8::17]:4711"];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&choices, sent)) = data.split_first() else { return };
    let [rfc_7239, ipv6, with_port, own_line, two_proxies] =
        std::array::from_fn(|bit| choices >> bit & 1 == 1);
    let name = if rfc_7239 { "forwarded" } else { "x-forwarded-for" };
    let proxies = TrustedProxies::new(["10.0.0.0/8"]).unwrap().header(name).unwrap();
    let proxy = IpAddr::from([10, 0, 0, 1]);
    let client: SocketAddr = CLIENTS[usize::from(ipv6)].parse().unwrap();
    let headers = |lines: &[Vec<u8>]| -> HeaderMap {
        let values = lines.iter().map(|line| HeaderValue::from_bytes(line).unwrap());
        values.map(|value| (name.parse().unwrap(), value)).collect()
    };

    // A server refuses the other control bytes before the layer sees them.
    let legal = |byte: &u8| *byte == b'\t' || !byte.is_ascii_control();
    let mut lines: Vec<Vec<u8>> = (sent.split(|&byte| byte == b'\n'))
        .map(|line| line.iter().copied().filter(legal).collect())
        .collect();
    assert_eq!(proxies.client_address(client.ip(), &headers(&lines)), client.ip());
    // From a trusted peer the text is parsed, which must not panic.
    let _ = proxies.client_address(proxy, &headers(&lines));

    let entry = |node: String| {
        if rfc_7239 { format!(r#"host="a,\"b\\";For="{node}";proto=https"#) } else { node }
    };
    let mut added =
        vec![entry(if with_port { client.to_string() } else { client.ip().to_string() })];
    added.extend(two_proxies.then(|| entry("10.0.0.2".to_owned())));
    for entry in added {
        match lines.last_mut() {
            Some(line) if !own_line => line.extend(format!(", {entry}").bytes()),
            _ => lines.push(entry.into()),
        }
    }
    assert_eq!(proxies.client_address(proxy, &headers(&lines)), client.ip(), "the key was forged");
});
