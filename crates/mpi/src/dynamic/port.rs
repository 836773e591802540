//! Ports, and the calls that make an intercommunicator out of a socket.

use super::connection::{self, Connection};
use super::port_name::{PREFIX, without_secret};
use super::{check_root, introduce, remote};
use crate::coll::team;
use crate::comm::Comm;
use crate::info::Info;
use crate::lock::{self, Guarded};
use crate::{Arg, Class, Error, Handle, Result, world};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tutti_sys::arc::BiasedArc;
use tutti_sys::{host, socket, wait};
use tutti_transport::net::tcp::side;

static PORTS: Guarded<RefCell<BTreeMap<Vec<u8>, Rc<Port>>>> = guarded!(RefCell::new(BTreeMap::new()));

pub(super) struct Port {
    pub name: String,
    listener: UnixListener,
    for_other_hosts: Option<side::Listener>,
}

fn this_host() -> String {
    String::from_utf8_lossy(&host::name()).into_owned()
}

pub(super) fn on_this_host(socket: &str) -> String {
    format!("{socket}@{}", this_host())
}

fn after(patience: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(patience?)
}

impl Port {
    pub fn open() -> io::Result<Self> {
        let name = format!("{PREFIX}{:016x}{:016x}", host::random()?, host::random()?);
        Ok(Self { listener: socket::listen(&name)?, name: on_this_host(&name), for_other_hosts: None })
    }

    /// The next client that is still there. None, once the port is closed or `alarm` is readable.
    pub fn next_client(
        &self,
        deadline: Option<Instant>,
        alarm: Option<BorrowedFd>,
    ) -> io::Result<Option<OwnedFd>> {
        let remote = self.for_other_hosts.as_ref();
        let sources =
            Vec::from_iter(alarm.into_iter().chain([self.listener.as_fd()]).chain(remote.map(AsFd::as_fd)));
        let ready = |until| Ok(Some(wait::readable(&sources, until)?).filter(|ready| ready.contains(&true)));
        loop {
            let is_alarmed = connection::attend(deadline, ready)?[0] && alarm.is_some();
            let local = socket::accept(&self.listener)?.map(OwnedFd::from);
            // Another thread may have taken the client.
            let Some(client) = local.or_else(|| Some(remote?.accept()?.into())) else {
                if is_alarmed || alarm.is_none() && self.is_closed() {
                    return Ok(None);
                }
                continue;
            };
            // The client answers unless it has given up waiting.
            let connection = Connection { socket: client.as_fd(), deadline };
            if connection.send(&[]).and_then(|()| connection.receive()).is_ok() {
                return Ok(Some(client));
            }
        }
    }

    fn is_closed(&self) -> bool {
        !PORTS.borrow().contains_key(self.name.as_bytes())
    }
}

pub fn open_port() -> Result<String> {
    let mut port = Port::open().map_err(|cause| error!(Other, "no port can be opened: {cause}"))?;
    // On a host without a network the port still serves that host.
    if let Ok((listener, card)) = remote::listen() {
        (port.name, port.for_other_hosts) = (format!("{}/{card}", port.name), Some(listener));
    }
    let name = port.name.clone();
    PORTS.borrow_mut().insert(name.clone().into(), port.into());
    Ok(name)
}

fn own_port(name: &CStr) -> Result<Rc<Port>> {
    let port = PORTS.borrow().get(name.to_bytes()).cloned();
    port.ok_or_else(|| {
        error!(Port, "port_name is {:?}, which is not an open port of this process", without_secret(name))
    })
}

pub fn close_port(name: &CStr) -> Result {
    socket::stop_listening(&own_port(name)?.listener);
    PORTS.borrow_mut().remove(name.to_bytes());
    Ok(())
}

/// The hint `timeout`, in seconds. 0 stands for no limit.
fn patience(info: Arg<Handle>, default: u32) -> Result<Option<Duration>> {
    let hint = super::arguments::info_of(info)?.and_then(|info| Info::get(&info, "timeout"));
    let parse = |text: String| {
        let limit = tutti_sys::float::quietly(|| Duration::try_from_secs_f64(text.trim().parse().ok()?).ok());
        limit.ok_or_else(|| error!(InfoValue, "timeout is {text:?} in info, but must be a number of seconds"))
    };
    let limit = hint.map_or(Ok(Duration::from_secs(default.into())), parse)?;
    Ok(Some(limit).filter(|limit| !limit.is_zero()))
}

/// Sends words over a socket, and gives those that come back.
fn swap_over(socket: BorrowedFd, words: &[u64]) -> io::Result<Vec<u64>> {
    let connection = Connection { socket, deadline: None };
    connection.send(bytemuck::cast_slice(words))?;
    Ok(connection.receive()?.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect())
}

fn broken(class: Class, cause: &io::Error) -> Error {
    match connection::is_hangup(cause) {
        true => Error::new(class, format_args!("the other side has gone away while the two were connecting")),
        false => Error::new(class, format_args!("the socket to the other side cannot be used: {cause}")),
    }
}

/// The intercommunicator to the group at the other end of the socket that `reach` gives on `root`.
pub(super) fn meet(
    comm: &Comm,
    root: usize,
    class: Class,
    mut reach: impl FnMut() -> Result<OwnedFd>,
) -> Result<BiasedArc<Comm>> {
    let mut reached = None;
    let mut swap = |words: &[u64]| {
        let socket = match &reached {
            Some(socket) => socket,
            None => &*reached.insert(reach()?),
        };
        swap_over(socket.as_fd(), words).map_err(|cause| broken(class, &cause))
    };
    let (context, remote) = introduce(&team::blocking(comm), root, &mut swap, class)?;
    comm.join_to(context, remote)
}

pub fn accept(name: Arg<super::Text>, info: Arg<Handle>, root: i32, comm: &Comm) -> Result<Handle> {
    let reach = || {
        let name = name.read()?;
        let (port, patience) = (own_port(name)?, patience(info, 0)?);
        let failure = |cause: &dyn std::fmt::Display| {
            error!(Port, "no client has connected to {}: {cause}", without_secret(name))
        };
        let client = port.next_client(after(patience), None).map_err(|cause| failure(&cause))?;
        client.ok_or_else(|| failure(&"another thread has closed the port"))
    };
    Ok(meet(comm, check_root(comm, root)?, Class::Port, reach)?.handle())
}

/// Waits until the port's owner accepts this process.
pub(super) fn call(name: &str, patience: Option<Duration>) -> Result<OwnedFd> {
    let (name, card) = name.split_once('/').unwrap_or((name, ""));
    // The card has a secret, which must not get into a log.
    let refusal = |cause: &dyn std::fmt::Display| error!(Port, "port_name is {name:?}, {cause}");
    let (socket_name, host) = (name.split_once('@').filter(|(socket, _)| socket.starts_with(PREFIX)))
        .ok_or_else(|| refusal(&"which is not a name that MPI_Open_port has given"))?;
    let (deadline, is_here) = (after(patience), host == this_host());
    let greet = |server: OwnedFd| {
        let connection = Connection { socket: server.as_fd(), deadline };
        connection.receive()?;
        connection.send(&[]).map(|()| server)
    };
    let server = match is_here {
        true => lock::unlocked(|| socket::connect(socket_name)).map(OwnedFd::from),
        false => remote::call(card, deadline),
    };
    server.and_then(greet).map_err(|cause| match patience {
        _ if cause.kind() == io::ErrorKind::InvalidInput => {
            refusal(&"which is on another host, and whose end has no address of that host")
        }
        _ if connection::is_hangup(&cause) && !is_here => {
            refusal(&"which has been closed, or whose process has ended, or whose host cannot be reached")
        }
        _ if connection::is_hangup(&cause) => refusal(&"which has been closed, or whose process has ended"),
        Some(patience) if cause.kind() == io::ErrorKind::TimedOut => {
            refusal(&format_args!("where nobody has called MPI_Comm_accept within {patience:?}"))
        }
        _ => refusal(&format_args!("which cannot be reached: {cause}")),
    })
}

pub fn connect(name: Arg<super::Text>, info: Arg<Handle>, root: i32, comm: &Comm) -> Result<Handle> {
    let reach = || call(&name.read()?.to_string_lossy(), patience(info, world::settings()?.connect_seconds)?);
    Ok(meet(comm, check_root(comm, root)?, Class::Port, reach)?.handle())
}

/// The null handle, as the standard has it, if the socket is in order but the two cannot be connected.
pub fn join(fd: i32) -> Result<Handle> {
    ensure!(fd >= 0, Arg, "fd is {fd}, but must be a connected socket");
    let own = Comm::find(Comm::SELF).ok_or_else(|| error!(Other, "MPI_Init has not been called"))?;
    // SAFETY: the user lends the descriptor for the call, and one that is not open only gives an error.
    let (socket, is_broken) = (unsafe { BorrowedFd::borrow_raw(fd) }, Cell::new(false));
    let mut swap = |words: &[u64]| {
        swap_over(socket, words).map_err(|cause| {
            is_broken.set(true);
            error!(Arg, "fd is {fd}, but {}", broken(Class::Arg, &cause).cause())
        })
    };
    match introduce(&team::blocking(&own), 0, &mut swap, Class::Other) {
        Ok((context, remote)) => Ok(own.join_to(context, remote)?.handle()),
        Err(error) if is_broken.get() => Err(error),
        Err(_) => Ok(Handle::NULL),
    }
}
