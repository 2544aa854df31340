//! UDP sockets that share a port, and tell when the kernel received each datagram. Unix only.

use std::io::{self, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{
    self, AddressFamily, ControlMessageOwned, MsgFlags, SockFlag, SockType, SockaddrStorage,
    sockopt,
};

/// Linux deals the senders out among all sockets that are bound to one address in this way.
pub fn bind(address: SocketAddr) -> io::Result<UdpSocket> {
    let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    let descriptor = socket::socket(family, SockType::Datagram, SockFlag::empty(), None)?;
    socket::setsockopt(&descriptor, sockopt::ReusePort, &true)?;
    socket::setsockopt(&descriptor, sockopt::ReceiveTimestamp, &true)?;
    socket::bind(descriptor.as_raw_fd(), &SockaddrStorage::from(address))?;
    Ok(descriptor.into())
}

/// A socket that sends to `address`.
pub fn connect(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(if address.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    socket.connect(address).map(|()| socket)
}

/// Waits for a datagram. Returns its length, its sender, and its arrival as a time since the Unix epoch.
pub fn receive(socket: &UdpSocket, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr, Duration)> {
    /// Room for one timestamp with its header, which must be aligned as a word is.
    #[repr(align(8))]
    struct Control([u8; 64]);

    let (mut parts, mut control) = ([IoSliceMut::new(buffer)], Control([0; 64]));
    loop {
        let (descriptor, control) = (socket.as_raw_fd(), Some(&mut control.0[..]));
        let message = match socket::recvmsg::<SockaddrStorage>(
            descriptor,
            &mut parts,
            control,
            MsgFlags::empty(),
        ) {
            Err(Errno::EINTR) => continue,
            result => result?,
        };
        let sender = message.address.and_then(|address| {
            let v4 = address.as_sockaddr_in().map(|&v4| SocketAddr::from(v4));
            v4.or_else(|| address.as_sockaddr_in6().map(|&v6| SocketAddr::from(v6)))
        });
        let (Some(sender), Some(ControlMessageOwned::ScmTimestamp(time))) =
            (sender, message.cmsgs()?.next())
        else {
            return Err(io::Error::other("a datagram came without its sender or its timestamp"));
        };
        return Ok((
            message.bytes,
            sender,
            Duration::new(time.tv_sec() as u64, time.tv_usec() as u32 * 1_000),
        ));
    }
}
