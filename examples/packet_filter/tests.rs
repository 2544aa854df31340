//! Real datagrams on loopback, where Linux lets a sender take any address in 127.0.0.0/8.

use std::time::SystemTime;

use super::*;

const ANY_PORT: &str = "127.0.0.1:0";

fn upstream() -> (UdpSocket, SocketAddr) {
    let socket = UdpSocket::bind(ANY_PORT).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

/// Sends a datagram that costs `bytes`.
fn send(from: &str, bytes: u32, to: SocketAddr) {
    let payload = vec![0; (bytes - HEADER_BYTES) as usize];
    UdpSocket::bind((from, 0)).unwrap().send_to(&payload, to).unwrap();
}

fn cost_of_next(upstream: &UdpSocket) -> u32 {
    upstream.recv(&mut [0; 1 << 16]).unwrap() as u32 + HEADER_BYTES
}

#[test]
fn each_limit_drops_its_own_excess_and_senders_are_ranked_by_bytes() {
    let filter = Filter::new([3_000, 5_000, 7_000].map(Quota::per_day)).unwrap();
    let ((upstream, to), socket) = (upstream(), socket::bind(ANY_PORT.parse().unwrap()).unwrap());
    let packets = [
        ("127.0.1.1", 2_900),
        ("127.0.1.1", 200), // over the sender's limit, thrice
        ("127.0.1.1", 200),
        ("127.0.1.1", 200),
        ("127.0.1.2", 2_500), // over the network's
        ("127.0.1.2", 2_000),
        ("127.0.2.1", 2_200), // over everybody's
        ("127.0.2.1", 2_100),
    ];
    for (from, bytes) in packets {
        send(from, bytes, socket.local_addr().unwrap());
        filter.pass_one(&socket, &socket::connect(to).unwrap(), &mut [0; 1 << 16]).unwrap();
    }
    assert_eq!([(); 3].map(|()| cost_of_next(&upstream)), [2_900, 2_000, 2_100]);
    let expected = [
        "127.0.1.2: 2500 bytes dropped, 2000 passed",
        "127.0.2.1: 2200 bytes dropped, 2100 passed",
        "127.0.1.1: 600 bytes dropped, 2900 passed",
    ];
    assert_eq!(filter.heaviest(), expected);
}

/// Only the kernel's clock can stamp a packet, so this one sleeps. Longer sleeps do no harm.
#[test]
fn a_sender_within_its_limit_loses_nothing_while_the_filter_is_stalled() {
    let one_packet_in_5_ms = Quota::per_second(200_000).burst(1_000);
    let filter = Filter::new([one_packet_in_5_ms; 3]).unwrap();
    let ((upstream, to), socket) = (upstream(), socket::bind(ANY_PORT.parse().unwrap()).unwrap());
    let send_and_pause = || {
        send("127.0.0.1", 1_000, socket.local_addr().unwrap());
        thread::sleep(Duration::from_millis(10));
    };
    // Linux begins to stamp packets as they arrive a moment after a socket first asks for that.
    let is_stamped_on_arrival = |_| {
        send_and_pause();
        let read_at = SystemTime::UNIX_EPOCH.elapsed().unwrap();
        socket::receive(&socket, &mut [0; 1 << 16]).unwrap().2 < read_at
    };
    assert!((0..1_000).any(is_stamped_on_arrival));

    (0..10).for_each(|_| send_and_pause());
    (0..10).for_each(|_| {
        filter.pass_one(&socket, &socket::connect(to).unwrap(), &mut [0; 1 << 16]).unwrap()
    });
    assert_eq!(filter.heaviest(), [""; 0]);
    assert_eq!([(); 10].map(|()| cost_of_next(&upstream)), [1_000; 10]);
}

#[test]
fn all_threads_serve_one_port_and_share_the_budgets() {
    let filter = Filter::new([1_000, 100_000, 100_000].map(Quota::per_day)).unwrap();
    let (upstream, to) = upstream();
    let listen = filter.start(ANY_PORT.parse().unwrap(), to).unwrap();
    // Each datagram has a source port of its own, so they are spread over the threads.
    for _ in 0..10 {
        send("127.0.3.1", 100, listen);
        assert_eq!(cost_of_next(&upstream), 100);
    }
    (0..10).for_each(|_| send("127.0.3.1", 100, listen));
    let all_are_dropped = |_| {
        thread::sleep(Duration::from_millis(1));
        filter.heaviest() == ["127.0.3.1: 1000 bytes dropped, 1000 passed"]
    };
    assert!((0..10_000).any(all_are_dropped), "{:?}", filter.heaviest());
}
