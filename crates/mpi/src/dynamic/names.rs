//! Service names, which all of one user's jobs on a host can see, and through `name_directory` those on other hosts.
//!
//! A name is a socket of its publisher's, where a sleeping thread tells every caller the port. So there is no server to
//! start, and a name cannot outlive its process.
//!
//! Any user can take any socket's name. If one has taken the usual name, the publisher adds a random ending, and callers find
//! that in the kernel's list of sockets.

use super::connection::{Connection, is_hangup};
use super::name_directory::Entry;
use super::port_name::without_secret;
use super::remote;
use crate::Result;
use crate::lock::{self, Guarded};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};
use tutti_sys::hash::stable_hash;
use tutti_sys::{host, signals, socket, wait};
use tutti_transport::net::tcp::side;

/// What `MPI_MAX_PORT_NAME` has room for, in the ABI where it is smallest.
const LONGEST_PORT_NAME: usize = 255;
/// Two processes that publish one name at once both step back, for up to this many microseconds.
const LONGEST_BACKOFF: u64 = 5000;

static PUBLISHED: Guarded<RefCell<BTreeMap<CString, Service>>> = guarded!(RefCell::new(BTreeMap::new()));

struct Service {
    port: CString,
    /// With the card that it has there.
    entry: Option<(Entry, String)>,
    /// Closing it stops the thread.
    stop: PipeWriter,
    /// Hangs up once the thread has closed the socket.
    stopped: Receiver<()>,
}

/// A socket's name is too short for every service name, so it has a hash.
fn socket_name(service: &CStr) -> String {
    format!("tutti-name-{}-{:016x}", socket::user(), stable_hash(service))
}

/// The sockets for a service that this user's processes listen on, but for `own`. Other users' are passed over.
fn publishers(usual: &str, own: Option<&str>) -> impl Iterator<Item = UnixStream> {
    let others = std::iter::once_with(move || socket::names_starting(&format!("{usual}-"))).flatten();
    let names = [usual.to_owned()].into_iter().chain(others).filter(move |name| Some(&name[..]) != own);
    names.filter_map(|name| socket::connect_now(&name).ok())
}

/// Nothing if the publisher has gone.
fn hear_port(socket: BorrowedFd) -> io::Result<Option<Vec<u8>>> {
    unless_gone(Connection { socket, deadline: None }.receive())
}

fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    outcome.map(Some).or_else(|cause| if is_hangup(&cause) { Ok(None) } else { Err(cause) })
}

fn find_port(usual: &str) -> io::Result<Option<Vec<u8>>> {
    publishers(usual, None).find_map(|publisher| hear_port(publisher.as_fd()).transpose()).transpose()
}

fn find_remote_port(card: &str) -> io::Result<Option<Vec<u8>>> {
    // A publisher's thread answers at once. What stays silent has taken over the port of a dead one.
    const PATIENCE: Duration = Duration::from_secs(10);
    match remote::call(card, Some(Instant::now() + PATIENCE)) {
        Err(cause) if cause.kind() == io::ErrorKind::TimedOut => Ok(None),
        called => unless_gone(called)?.map_or(Ok(None), |publisher| hear_port(publisher.as_fd())),
    }
}

/// Takes the entry, unless its publisher lives. Gives the listener for other hosts, and its card.
fn claim_entry(entry: &Entry) -> io::Result<(side::Listener, String)> {
    let (listener, card) = remote::listen()?;
    if let Some(earlier) = entry.read() {
        find_remote_port(&earlier)?.map_or(Ok(()), |_| Err(io::ErrorKind::AlreadyExists))?;
        entry.remove(&earlier);
    }
    entry.write(&card).map(|()| (listener, card))
}

/// A listener that is this user's only one for the service.
fn claim(usual: &str) -> io::Result<UnixListener> {
    while find_port(usual)?.is_none() {
        let unusual = format!("{usual}-{:016x}", host::random()?);
        let listen = |name| socket::listen(name).map(|listener| (listener, name));
        let (listener, name) = listen(usual).or_else(|_| listen(&unusual))?;
        if publishers(usual, Some(name)).next().is_none() {
            return Ok(listener);
        }
        drop(listener);
        let backoff = Duration::from_micros(host::random()? % LONGEST_BACKOFF);
        lock::unlocked(|| std::thread::sleep(backoff));
    }
    Err(io::ErrorKind::AlreadyExists.into())
}

fn serve(listener: UnixListener, remote: Option<side::Listener>, port: &CStr, stop: &io::PipeReader) {
    let sources =
        Vec::from_iter([stop.as_fd(), listener.as_fd()].into_iter().chain(remote.iter().map(AsFd::as_fd)));
    // A caller that has gone needs no answer.
    while wait::readable(&sources, None).is_ok_and(|ready| !ready[0]) {
        if let Ok(Some(caller)) = socket::accept(&listener) {
            socket::write_message(caller, port.to_bytes()).ok();
        }
        if let Some(caller) = remote.as_ref().and_then(side::Listener::accept) {
            socket::write_message(caller, port.to_bytes()).ok();
        }
    }
}

fn start_service(service: &CStr, port: &CStr) -> io::Result<Service> {
    let name = socket_name(service);
    let (listener, answer) = (claim(&name)?, port.to_owned());
    let (mut remote, mut claimed) = (None, None);
    if let Some(entry) = Entry::named(&name).filter(Entry::is_to_be_written) {
        match claim_entry(&entry) {
            Ok((listener, card)) => (remote, claimed) = (Some(listener), Some((entry, card))),
            Err(cause) if entry.is_asked_for || cause.kind() == io::ErrorKind::AlreadyExists => {
                return Err(cause);
            }
            // Without a home to write to, the name serves this host. A lookup that fails says what to do.
            Err(_) => {}
        }
    }
    let ((stop_order, stop), (running, stopped)) = (io::pipe()?, channel());
    signals::spawn_deaf("tutti-name", move || {
        serve(listener, remote, &answer, &stop_order);
        drop(running);
    })?;
    Ok(Service { port: port.into(), entry: claimed, stop, stopped })
}

pub fn publish(service: &CStr, port: &CStr) -> Result {
    let len = port.count_bytes();
    ensure!(
        len <= LONGEST_PORT_NAME,
        Port,
        "port_name is {len} bytes long, but the limit is {LONGEST_PORT_NAME}"
    );
    let started = start_service(service, port).map_err(|cause| match cause.kind() {
        io::ErrorKind::AlreadyExists => {
            error!(Service, "service_name is {service:?}, which is published already")
        }
        _ => error!(Service, "service_name {service:?} cannot be published: {cause}"),
    })?;
    PUBLISHED.borrow_mut().insert(service.into(), started);
    Ok(())
}

pub fn unpublish(service: &CStr, port: &CStr) -> Result {
    let mut published = PUBLISHED.borrow_mut();
    let known = published.get(service).map(|known| &known.port);
    let known = known.ok_or_else(|| {
        error!(Service, "service_name is {service:?}, which this process has not published")
    })?;
    ensure!(
        **known == *port,
        Service,
        "port_name is {:?}, but {service:?} was published with {:?}",
        without_secret(port),
        without_secret(known)
    );
    published.remove(service).into_iter().for_each(Service::end);
    Ok(())
}

impl Service {
    fn end(mut self) {
        self.entry.iter().for_each(|(entry, card)| entry.remove(card));
        // A byte, since a process that the program has forked may hold the pipe open.
        io::Write::write_all(&mut self.stop, &[0]).ok();
        self.stopped.recv().ok();
    }
}

pub(super) fn unpublish_all() {
    PUBLISHED.take().into_values().for_each(Service::end);
}

pub fn lookup(service: &CStr) -> Result<Vec<u8>> {
    let name = socket_name(service);
    let elsewhere =
        || Entry::named(&name).and_then(|entry| entry.read()).map_or(Ok(None), |it| find_remote_port(&it));
    let port = find_port(&name)
        .and_then(|port| if port.is_some() { Ok(port) } else { elsewhere() })
        .map_err(|cause| error!(Name, "service_name {service:?} cannot be looked up: {cause}"))?;
    let advice = "for a publisher on another host, give both jobs one TUTTI_NAME_DIRECTORY";
    port.ok_or_else(|| error!(Name, "service_name is {service:?}, which nobody has published; {advice}"))
}
