//! Asking whether a peer's process runs, with the first half of a handshake. It makes no connection for frames.

use super::handshake::{Awaited, Handshake};
use super::socket;
use crate::net::Identity;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// After this long, addresses that have not taken the call lead nowhere. A lost packet has been sent again by then.
const TIME_TO_CONNECT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Presence {
    /// Its host does not answer, or has yet to.
    #[default]
    Unknown,
    Running,
    /// Its kernel has taken the call, but it has not, as in a debugger.
    Stopped,
    /// Its port is closed.
    Absent,
}

pub struct Probe {
    me: Identity,
    calls: Vec<Handshake>,
    is_refused: bool,
    began: Instant,
}

impl Probe {
    pub(super) fn start(me: &Identity, peer: usize, routes: &[SocketAddr]) -> Self {
        let mut probe = Self { me: me.clone(), calls: Vec::new(), is_refused: false, began: Instant::now() };
        for &route in routes {
            match socket::dial(route, me.patience) {
                Ok(stream) => probe.calls.push(Handshake::as_prober(stream, peer)),
                Err(cause) => probe.note_failure(&cause),
            }
        }
        probe
    }

    fn note_failure(&mut self, cause: &io::Error) {
        self.is_refused |= cause.kind() == ErrorKind::ConnectionRefused;
    }

    /// What is known by now, and whether that is all.
    pub fn advance(&mut self) -> (Presence, bool) {
        let mut is_taken = false;
        for mut call in std::mem::take(&mut self.calls) {
            let had_greeted = call.awaited == Awaited::ListenersProof;
            let outcome = match call.stream.peer_addr() {
                Err(_) if !had_greeted => {
                    call.stream.take_error().and_then(|error| error.map_or(Ok(()), Err))
                }
                _ => call.advance(&self.me),
            };
            match (outcome, call.awaited) {
                (Err(cause), _) => self.note_failure(&cause),
                (_, Awaited::Nothing) => return (Presence::Running, true),
                (_, Awaited::Connection) if self.began.elapsed() > TIME_TO_CONNECT => {}
                _ if socket::silence(&call.stream).is_some() => {}
                _ => {
                    is_taken |= had_greeted;
                    self.calls.push(call);
                }
            }
        }
        match &self.calls[..] {
            _ if is_taken => (Presence::Stopped, false),
            [] if self.is_refused => (Presence::Absent, true),
            calls => (Presence::Unknown, calls.is_empty()),
        }
    }
}
