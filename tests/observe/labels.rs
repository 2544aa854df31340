use std::net::IpAddr;

use ratecell::key::IpPrefix;
use ratecell::observe::{Client, Observer};

use crate::{Rig, secs};

fn label(client: Client<'_>) -> String {
    let observer = Observer::new();
    observer.record_ban(client, secs(1));
    let event = observer.snapshot().events.remove(0);
    event.label.replace(&event.id.to_string(), "<id>")
}

#[test]
fn a_secret_shows_at_most_four_bytes_and_a_quarter() {
    assert_eq!(label(Client::secret("key_0123456789abcdefghijklmnop")), "...mnop");
    assert_eq!(label(Client::secret("abcdefgh")), "...gh");
    assert_eq!(label(Client::secret("abc")), "<id>");
    assert_eq!(label(Client::secret("")), "<id>");
    assert_eq!(label(Client::secret(b"abcdef\n\xff")), r"...\n\xff");
}

#[test]
fn a_secret_is_whole_in_no_debug_output() {
    let key = "key_0123456789abcdefghijklmnop";
    let rig = Rig::banning(Observer::builder().clients(10));
    let (secret, opaque) = (Client::secret(key), Client::opaque(&key));
    rig.send_as(key, secret, 10);
    rig.send_as(key, opaque, 10);
    let text = format!("{secret:?} {opaque:?} {:?} {:?}", rig.observer, rig.observer.snapshot());
    assert!(text.contains("...mnop") && !text.contains("lmnop"), "{text}");
}

#[test]
fn secrets_that_end_alike_stay_two_clients() {
    let rig = Rig::banning(Observer::builder().clients(10));
    for (key, requests) in [("aaaaaaaaaaaa-end", 3), ("bbbbbbbbbbbb-end", 2)] {
        rig.send_as(key, Client::secret(key), requests);
    }
    let clients = rig.observer.snapshot().most_throttled;
    assert_eq!((clients.len(), &clients[0].label), (2, &clients[1].label));
    assert_eq!(clients[1].id, rig.observer.client_id(Client::secret("bbbbbbbbbbbb-end")));
}

#[test]
fn a_client_can_be_shown_under_another_name_or_none() {
    assert_eq!(label(Client::labelled(&"key_123", &"Acme Ltd")), "Acme Ltd");
    assert_eq!(label(Client::opaque(&"key_123")), "<id>");
}

#[test]
fn a_label_cannot_break_a_line_or_steer_a_terminal() {
    assert_eq!(label(Client::named(&"a\r\nb\x1b[2J\u{202e}é\"")), r#"a\r\nb\u{1b}[2J\u{202e}é""#);
}

#[test]
fn a_long_label_is_cut_between_characters_and_an_address_never() {
    assert_eq!(label(Client::named(&"語".repeat(10_000))), "語".repeat(14) + "…");
    let address: IpAddr = "2001:1db8:aaaa:bbbb:cccc:dddd:eeee:fffe".parse().unwrap();
    let prefix = IpPrefix::new(address, 32, 127);
    assert_eq!(label(Client::named(&prefix)), prefix.to_string());
}
