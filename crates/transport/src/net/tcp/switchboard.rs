//! The thread that makes connections, whatever the program is doing, and notices when one is cut.

use super::address::Addresses;
use super::handshake::{Awaited, Handshake};
use super::socket;
use crate::net::peer_id::endpoint_of;
use crate::net::thread::Alarm;
use crate::net::{Identity, Signal};
use hashbrown::HashMap;
use rustix::event::{PollFd, PollFlags};
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// An address has this long before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
const CHECKUP: Duration = Duration::from_secs(1);
/// A caller that has proven nothing by then is dropped, as is the oldest of too many. A rank calls again.
const TIME_TO_PROVE: Duration = Duration::from_secs(10);
const MOST_UNPROVEN: usize = 256;

/// A peer's id, and the stream to it.
pub type Connection = (usize, Arc<TcpStream>);

struct Attempt {
    handshake: Handshake,
    /// The address, if this process is the caller.
    route: Option<SocketAddr>,
    began: Instant,
}

impl Attempt {
    fn is_unproven_caller(&self) -> bool {
        matches!(self.handshake.awaited, Awaited::Greeting | Awaited::CallersProof)
    }

    fn calls(&self, peer: usize) -> bool {
        self.route.is_some() && self.handshake.peer == peer
    }
}

/// A peer that this process wants to reach.
struct Dial {
    /// Each address, and why it last failed.
    routes: Vec<(SocketAddr, String)>,
    tried: usize,
    next_try: Instant,
    /// When it began, or a host last took the call.
    last_alive: Instant,
}

pub struct Switchboard {
    me: Identity,
    addresses: Addresses,
    signal: Signal,
    /// To the one carrier, or to that of each endpoint.
    connections: Vec<Sender<Connection>>,
    dials: HashMap<usize, Dial>,
    attempts: Vec<Attempt>,
    /// The carrier closes a stream once its peer has.
    streams: HashMap<usize, Weak<TcpStream>>,
}

impl Switchboard {
    pub fn new(
        me: Identity,
        addresses: Addresses,
        signal: Signal,
        connections: Vec<Sender<Connection>>,
    ) -> Self {
        let (dials, attempts, streams) = Default::default();
        Self { me, addresses, signal, connections, dials, attempts, streams }
    }

    pub fn run(mut self, listener: &TcpListener, alarm: &Alarm, asked: &Receiver<(usize, Vec<u8>)>) {
        // Without this it only takes longer to get the core.
        tutti_sys::cpus::ask_for_short_turns().ok();
        let mut next_checkup = Instant::now();
        loop {
            asked.try_iter().for_each(|(peer, address)| self.add_dial(peer, &address));
            self.try_routes();
            if Instant::now() >= next_checkup {
                self.check_up();
                next_checkup = Instant::now() + CHECKUP;
            }
            let next = self.dials.values().map(|dial| dial.next_try).fold(next_checkup, Instant::min);
            let polls = self.attempts.iter().map(|Attempt { handshake, .. }| {
                let flags =
                    if handshake.awaited == Awaited::Connection { PollFlags::OUT } else { PollFlags::IN };
                PollFd::new(&handshake.stream, flags)
            });
            let polls = polls.chain([PollFd::new(listener, PollFlags::IN)]);
            let mut ready = alarm.sleep(polls, Some(next.saturating_duration_since(Instant::now())));
            let has_caller = ready.pop() == Some(true);
            for (attempt, is_ready) in std::mem::take(&mut self.attempts).into_iter().zip(ready) {
                if is_ready { self.advance(attempt) } else { self.attempts.push(attempt) }
            }
            self.attempts.retain(|it| !self.streams.contains_key(&it.handshake.peer));
            if has_caller {
                self.accept(listener);
            }
        }
    }

    fn add_dial(&mut self, peer: usize, address: &[u8]) {
        let routes: Vec<_> =
            self.addresses.routes_to(address).into_iter().map(|route| (route, "no answer".into())).collect();
        if routes.is_empty() {
            self.dials.remove(&peer);
            self.signal.fail(peer, "it has no address for TCP");
        } else if !self.streams.contains_key(&peer) {
            let now = Instant::now();
            self.dials.insert(peer, Dial { routes, tried: 0, next_try: now, last_alive: now });
        }
    }

    /// Tries each peer's addresses in turn, until the time limit.
    fn try_routes(&mut self) {
        let now = Instant::now();
        for (&peer, dial) in self.dials.iter_mut().filter(|(_, dial)| dial.next_try <= now) {
            let (route, _) = dial.routes[dial.tried % dial.routes.len()];
            (dial.tried, dial.next_try) = (dial.tried + 1, now + HEAD_START);
            if self.attempts.iter().any(|it| it.calls(peer) && it.route == Some(route)) {
                continue;
            }
            match socket::dial(route, self.me.patience) {
                Ok(stream) => {
                    let handshake = Handshake::as_caller(stream, peer);
                    self.attempts.push(Attempt { handshake, route: Some(route), began: now });
                }
                Err(cause) => dial.note_failure(route, &cause),
            }
        }
    }

    fn accept(&mut self, listener: &TcpListener) {
        tutti_sys::stdio::reserve_descriptors();
        let stream = match listener.accept() {
            Ok((stream, _)) => stream,
            // The caller stays in the queue, which would wake this thread again at once.
            Err(cause) if cause.raw_os_error() == Some(libc::EMFILE) => {
                return std::thread::sleep(HEAD_START);
            }
            Err(_) => return,
        };
        if self.attempts.iter().filter(|it| it.is_unproven_caller()).count() >= MOST_UNPROVEN {
            self.attempts.extract_if(.., |it| it.is_unproven_caller()).next();
        }
        if socket::prepare(&stream, self.me.patience).is_ok() {
            self.attempts.push(Attempt {
                handshake: Handshake::as_listener(stream),
                route: None,
                began: Instant::now(),
            });
        }
    }

    fn advance(&mut self, mut attempt: Attempt) {
        let outcome = attempt.handshake.advance(&self.me);
        let peer = attempt.handshake.peer;
        if let Err(cause) = outcome {
            if let Some((dial, route)) = self.dials.get_mut(&peer).zip(attempt.route) {
                dial.note_failure(route, &cause);
            }
        } else if attempt.handshake.awaited != Awaited::Nothing {
            self.attempts.push(attempt);
        } else if !self.streams.contains_key(&peer)
            && let Ok(stream) = attempt.handshake.choose(&self.me).map(Arc::new)
        {
            self.dials.remove(&peer);
            self.streams.insert(peer, Arc::downgrade(&stream));
            self.connections[endpoint_of(peer) % self.connections.len()].send((peer, stream)).ok();
            self.signal.note_call(peer);
            self.signal.wake();
        }
    }

    fn check_up(&mut self) {
        let (now, patience) = (Instant::now(), self.me.patience);
        self.streams.retain(|_, stream| stream.strong_count() > 0);
        let is_cut =
            |stream: Arc<TcpStream>| socket::silence(&stream).is_some_and(|silence| silence > patience);
        if let Some((&peer, _)) = self.streams.iter().find(|(_, stream)| stream.upgrade().is_some_and(is_cut))
        {
            self.signal.fail(peer, format!("its host has not answered for {} s", patience.as_secs()));
        }
        self.attempts.retain(|it| !it.is_unproven_caller() || now - it.began < TIME_TO_PROVE);
        for (&peer, dial) in &mut self.dials {
            // A process that is stopped, as in a debugger, is waited for.
            let is_taken = |it: &Attempt| {
                it.calls(peer) && it.handshake.awaited != Awaited::Connection && now - it.began > CHECKUP
            };
            if self.attempts.iter().any(|it| is_taken(it) && socket::silence(&it.handshake.stream).is_none())
            {
                dial.last_alive = now;
            } else if now - dial.last_alive > patience {
                let failures: Vec<_> =
                    dial.routes.iter().map(|(route, why)| format!("{route}: {why}")).collect();
                self.signal
                    .fail(peer, format!("none of its addresses leads there ({})", failures.join("; ")));
            }
        }
    }
}

impl Dial {
    /// The first time round, the next address is tried at once.
    fn note_failure(&mut self, route: SocketAddr, cause: &io::Error) {
        self.routes.iter_mut().filter(|it| it.0 == route).for_each(|it| it.1 = cause.to_string());
        if self.tried < self.routes.len() {
            self.next_try = Instant::now();
        }
    }
}
