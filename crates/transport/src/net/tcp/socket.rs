//! The options of a connection, and what the kernel knows of its health.

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

/// So many unanswered probes or retransmissions in a row are more than bad luck.
const PROBES: u8 = 5;
const RETRANSMISSIONS: u8 = 3;
/// The kernel's own limit, which would end the connection whatever the settings say.
const MOST_PROBES: u32 = 127;
const PROGRAMS_DESCRIPTORS: u64 = 512;

pub fn new(address: SocketAddr) -> io::Result<OwnedFd> {
    tutti_sys::stdio::reserve_descriptors();
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(family, SocketType::STREAM, flags, None)?;
    // BBR paces its packets by the rate that it has last seen, which holds back a long message after a lull. Which others
    // may be chosen is up to the host.
    if sockopt::tcp_congestion(&socket).is_ok_and(|name| name.starts_with("bbr")) {
        _ = ["cubic", "reno"].into_iter().find(|name| sockopt::set_tcp_congestion(&socket, name).is_ok());
    }
    Ok(socket)
}

/// Starts connecting. The stream becomes writable when that has ended, well or not.
pub fn dial(address: SocketAddr, patience: Duration) -> io::Result<TcpStream> {
    let stream = TcpStream::from(new(address)?);
    match rustix::net::connect(&stream, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => prepare(&stream, patience).map(|()| stream),
        Err(cause) => Err(cause.into()),
    }
}

/// The peer's kernel answers the probes, whatever its process is doing.
pub fn prepare(stream: &TcpStream, patience: Duration) -> io::Result<()> {
    let interval = Duration::from_secs((patience.as_secs() / 10).clamp(1, 3600));
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    sockopt::set_tcp_keepidle(stream, 2 * interval)?;
    sockopt::set_tcp_keepintvl(stream, interval)?;
    sockopt::set_tcp_keepcnt(stream, MOST_PROBES)?;
    Ok(sockopt::set_socket_keepalive(stream, true)?)
}

/// For how long the peer's host has not answered, if it has been asked again and again.
///
/// `TCP_USER_TIMEOUT` cannot serve: it also ends a connection whose receiver is merely too busy to read.
pub fn silence(stream: &TcpStream) -> Option<Duration> {
    // SAFETY: zeros are a valid record, and the kernel writes no more than its length.
    let info = unsafe {
        let (mut info, mut len) = (std::mem::zeroed::<libc::tcp_info>(), size_of::<libc::tcp_info>() as u32);
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &mut len,
        );
        info
    };
    let is_unanswered = info.tcpi_probes >= PROBES || info.tcpi_retransmits >= RETRANSMISSIONS;
    is_unanswered.then(|| Duration::from_millis(info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv).into()))
}

/// Whether the peer's kernel has acknowledged every byte. It keeps those for its process whatever happens here. The others
/// are lost if this process exits with input unread or more input comes, since that resets the connection.
pub fn is_acknowledged(stream: &TcpStream) -> bool {
    let mut unacknowledged: libc::c_int = 0;
    // SAFETY: each call gets an integer, as it expects. For a socket `TIOCOUTQ` is `SIOCOUTQ`.
    unsafe {
        // The peer may be waiting for the same, and the kernel would delay its acknowledgement by 40 ms.
        let (on, len): (libc::c_int, _) = (1, size_of::<libc::c_int>() as u32);
        libc::setsockopt(
            stream.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_QUICKACK,
            (&raw const on).cast(),
            len,
        );
        libc::ioctl(stream.as_raw_fd(), libc::TIOCOUTQ, &raw mut unacknowledged);
    }
    unacknowledged == 0
}

/// Raises the soft limit on open files if a connection to each of `peers` would crowd the program. If the hard limit is
/// too low, that shows only once they are really made.
pub fn allow_descriptors(peers: usize) {
    let (limit, wanted) = (getrlimit(Resource::Nofile), 2 * peers as u64 + PROGRAMS_DESCRIPTORS);
    if limit.current.is_some_and(|current| current < wanted) {
        let current = Some(limit.maximum.map_or(wanted, |maximum| maximum.min(wanted)));
        setrlimit(Resource::Nofile, Rlimit { current, ..limit }).ok();
    }
}
