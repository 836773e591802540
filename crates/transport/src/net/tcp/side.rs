//! TCP connections beside the ranks' links: to a port, to a published name, or to the monitor of a job's waits.
//!
//! A listener has a business card, or *card*, with its addresses and a secret of its own. Only a caller that has it gets through.

use super::address::{self, Addresses};
use super::handshake::{Awaited, Handshake};
use super::socket;
use crate::net::Identity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, poll};
use std::io::{self, ErrorKind};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::time::{Duration, Instant};

const SECRET_LEN: usize = 16;
/// The secret, the port and five addresses. As text, it fits in the name of an MPI port.
const LONGEST_CARD: usize = SECRET_LEN + 2 + 5 * 16;
/// Beyond this many callers that have proven nothing, the oldest is dropped.
const MOST_UNPROVEN: usize = 256;
/// The listener has the lower id, so it is the one to choose among a caller's connections.
const LISTENER: usize = 0;
const CALLER: usize = 1;

/// The user's settings for the network.
#[derive(Clone)]
pub struct Reach {
    /// The names of the interfaces that may be used, or none for all.
    pub interfaces: Vec<String>,
    /// How long a host may be silent.
    pub patience: Duration,
}

fn identity(rank: usize, secret: &[u8; SECRET_LEN], Reach { interfaces, patience }: Reach) -> Identity {
    let secret = std::array::from_fn(|at| secret[at % SECRET_LEN]);
    let me = Identity { rank, secret, interfaces, patience, ..Identity::default() };
    // The names may all be those of a fabric's domains.
    if Addresses::of(&me).is_ok() { me } else { Identity { interfaces: Vec::new(), ..me } }
}

/// Its descriptor is readable when [`Self::accept`] has something to do.
pub struct Listener {
    me: Identity,
    socket: TcpListener,
    card: Vec<u8>,
    unproven: Mutex<Vec<Handshake>>,
    epoll: OwnedFd,
}

impl Listener {
    pub fn open(reach: Reach) -> io::Result<Self> {
        let secret = tutti_sys::host::random_bytes()?;
        let me = identity(LISTENER, &secret, reach);
        let ((socket, addresses), epoll) = (address::listen(&me)?, epoll::create(CreateFlags::CLOEXEC)?);
        epoll::add(&epoll, &socket, EventData::new_u64(0), EventFlags::IN)?;
        let card = secret.into_iter().chain(addresses.to_bytes()).take(LONGEST_CARD).collect();
        Ok(Self { me, socket, card, unproven: Mutex::default(), epoll })
    }

    pub fn card(&self) -> &[u8] {
        &self.card
    }

    /// The next caller that has proven itself. It never waits, and neither does the stream.
    pub fn accept(&self) -> Option<TcpStream> {
        let unproven = &mut *self.unproven.lock().expect("nobody panics with the list");
        tutti_sys::stdio::reserve_descriptors();
        if let Ok((stream, _)) = self.socket.accept()
            && socket::prepare(&stream, self.me.patience).is_ok()
            && epoll::add(&self.epoll, &stream, EventData::new_u64(0), EventFlags::IN).is_ok()
        {
            unproven.drain(..usize::from(unproven.len() >= MOST_UNPROVEN)).for_each(|it| self.unwatch(&it));
            unproven.push(Handshake::as_listener(stream));
        }
        let mut at = 0;
        while let Some(handshake) = unproven.get_mut(at) {
            let is_sound = handshake.advance(&self.me).is_ok();
            if is_sound && handshake.awaited != Awaited::Nothing {
                at += 1;
                continue;
            }
            let ended = unproven.remove(at);
            self.unwatch(&ended);
            if is_sound && let Ok(stream) = ended.choose(&self.me) {
                return Some(stream);
            }
        }
        None
    }

    /// Closing would not do, since a process that the program has forked may have the stream too.
    fn unwatch(&self, handshake: &Handshake) {
        epoll::delete(&self.epoll, &handshake.stream).ok();
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

/// A call to all of a listener's addresses at once.
pub struct Call {
    me: Identity,
    attempts: Vec<Handshake>,
    began: Instant,
}

impl Call {
    pub fn start(card: &[u8], reach: Reach) -> io::Result<Self> {
        let (secret, addresses) = card.split_first_chunk().ok_or(ErrorKind::InvalidInput)?;
        let me = identity(CALLER, secret, reach);
        let routes = Addresses::of(&me)?.routes_to(addresses).into_iter();
        let streams = routes.filter_map(|route| socket::dial(route, me.patience).ok());
        let attempts = streams.map(|stream| Handshake::as_caller(stream, LISTENER)).collect();
        Ok(Self { me, attempts, began: Instant::now() })
    }

    /// The stream, if the listener accepts by `until`. It is refused once no address is left that might lead there.
    pub fn advance(&mut self, until: Option<Instant>) -> io::Result<Option<TcpStream>> {
        let is_dialling = |it: &Handshake| it.awaited == Awaited::Connection;
        let flags = |it| if is_dialling(it) { PollFlags::OUT } else { PollFlags::IN };
        let mut polls = Vec::from_iter(self.attempts.iter().map(|it| PollFd::new(&it.stream, flags(it))));
        if polls.is_empty() {
            return Err(ErrorKind::ConnectionRefused.into());
        }
        let deadline = self.began + self.me.patience;
        let until = until.into_iter().chain(self.attempts.iter().any(is_dialling).then_some(deadline)).min();
        rustix::io::retry_on_intr(|| poll(&mut polls, tutti_sys::wait::time_until(until).as_ref()))?;
        let mut ready = Vec::from_iter(polls.iter().map(|it| !it.revents().is_empty())).into_iter();
        self.attempts.retain_mut(|it| match ready.next() {
            Some(true) => it.advance(&self.me).is_ok(),
            _ => !is_dialling(it) || Instant::now() < deadline,
        });
        let chosen = self.attempts.iter().position(|it| it.awaited == Awaited::Nothing);
        Ok(chosen.map(|at| self.attempts.swap_remove(at).stream))
    }
}

#[test]
fn only_the_card_gets_a_caller_through() {
    let reach = Reach { interfaces: vec!["lo".into()], patience: Duration::from_secs(600) };
    let listener = Listener::open(reach.clone()).unwrap();
    let connect = |card: &[u8]| -> io::Result<[TcpStream; 2]> {
        let (mut call, mut accepted) = (Call::start(card, reach.clone())?, None);
        loop {
            accepted = accepted.or_else(|| listener.accept());
            if let Some(stream) = call.advance(Some(Instant::now() + Duration::from_millis(1)))? {
                return Ok([stream, accepted.unwrap()]);
            }
        }
    };
    let mut wrong = listener.card().to_vec();
    wrong[0] ^= 1;
    assert_eq!(connect(&wrong).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    assert!(connect(&wrong[..9]).is_err());
    let [caller, callee] = connect(listener.card()).unwrap();
    assert_eq!(caller.local_addr().unwrap(), callee.peer_addr().unwrap());
}
