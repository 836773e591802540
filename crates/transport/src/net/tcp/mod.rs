//! The built-in carrier: one TCP connection for each pair of endpoints that talk.

mod address;
mod handshake;
mod probe;
pub mod side;
mod socket;
mod switchboard;

pub use probe::{Presence, Probe};

use super::inbox::Inbox;
use super::outbox::{Loan, Outbox};
use super::thread::Alarm;
use super::{Address, Carrier, Identity, Signal, Watch};
use crate::ENDPOINTS;
use hashbrown::HashMap;
use rustix::event::{Timespec, epoll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use smallvec::SmallVec;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::TcpStream;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use switchboard::{Connection, Switchboard};

/// With so few connections, reading each costs less than asking which to read, and than keeping the set to ask.
const FEW: usize = 2;
const EVENTS_A_POLL: usize = 64;

/// What a process's carriers have in common: its port, and the switchboard.
struct Common {
    me: Identity,
    addresses: address::Addresses,
    signal: Signal,
    dials: Sender<(usize, Vec<u8>)>,
    switchboard: Alarm,
}

pub struct Tcp {
    common: Arc<Common>,
    connected: Receiver<Connection>,
    /// The same for the carriers that are yet to be made, by their endpoints. Peers may call before then.
    unclaimed: HashMap<usize, Receiver<Connection>>,
    /// A peer that has ended its stream has none.
    streams: HashMap<usize, Option<Arc<TcpStream>>>,
    /// The peers that have one.
    open: Vec<usize>,
    /// The same as a set of descriptors, once there have been more than a few.
    epoll: Option<OwnedFd>,
    departed: Vec<usize>,
}

impl Tcp {
    /// Gives the carrier of endpoint 0. There is either one for all endpoints, or one for each.
    pub fn open(me: Identity, signal: Signal, carriers: usize) -> io::Result<Self> {
        socket::allow_descriptors(me.size);
        let ((listener, addresses), (dials, asked)) = (address::listen(&me)?, channel());
        let (connections, connected): (_, Vec<_>) = (0..carriers).map(|_| channel()).unzip();
        let switchboard = Switchboard::new(me.clone(), addresses.clone(), signal.clone(), connections);
        let common = Arc::new(Common { me, addresses, signal, dials, switchboard: Alarm::new()? });
        let (its, mut connected) = (common.clone(), connected.into_iter());
        let run = move || switchboard.run(&listener, &its.switchboard, &asked);
        tutti_sys::signals::spawn_deaf("tutti-tcp", run)?;
        let first = Self::new(common, connected.next().expect("there is a carrier"));
        Ok(Self { unclaimed: (1..).zip(connected).collect(), ..first })
    }

    fn new(common: Arc<Common>, connected: Receiver<Connection>) -> Self {
        let (unclaimed, streams, open, epoll, departed) = Default::default();
        Self { common, connected, unclaimed, streams, open, epoll, departed }
    }

    pub(super) fn probe(&self, peer: usize, address: &Address) -> Probe {
        Probe::start(&self.common.me, peer, &self.common.addresses.probe_routes_to(&address.tcp))
    }

    fn open_stream(&self, peer: usize) -> &TcpStream {
        self.streams[&peer].as_ref().expect("the peer is among the open ones")
    }

    /// Takes over the connections that the switchboard has made.
    fn adopt(&mut self) {
        while let Ok((peer, stream)) = self.connected.try_recv() {
            if !self.common.signal.is_of_dead(peer) {
                self.streams.insert(peer, Some(stream));
                self.open.push(peer);
                self.update_epoll().unwrap_or_else(|cause| self.common.signal.fail(peer, cause));
            }
        }
    }

    /// For after a connection has been added.
    fn update_epoll(&mut self) -> io::Result<()> {
        let listed = if self.epoll.is_some() { self.open.len() - 1 } else { 0 };
        if self.epoll.is_none() && self.open.len() > FEW {
            self.epoll = Some(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        }
        let Some(epoll) = &self.epoll else { return Ok(()) };
        for &peer in &self.open[listed..] {
            let data = epoll::EventData::new_u64(peer as u64);
            epoll::add(epoll, self.open_stream(peer), data, epoll::EventFlags::IN)?;
        }
        Ok(())
    }

    /// Sends a beginning of the parts, and tells how many bytes that was.
    fn write(&self, peer: usize, parts: &[&[u8]]) -> usize {
        let Some(stream) = self.streams.get(&peer) else { return 0 };
        let all = || parts.iter().map(|part| part.len()).sum();
        let Some(stream) = stream else { return all() };
        let sent = if let [part] = parts {
            rustix::net::send(stream, part, SendFlags::NOSIGNAL)
        } else {
            let slices: SmallVec<[_; 32]> = parts.iter().map(|part| IoSlice::new(part)).collect();
            rustix::net::sendmsg(stream, &slices, &mut Default::default(), SendFlags::NOSIGNAL)
        };
        match sent {
            Ok(sent) => sent,
            Err(Errno::AGAIN | Errno::INTR) => 0,
            Err(cause) => {
                self.report(peer, cause);
                all()
            }
        }
    }

    /// Fills `bulk` and then `frames` as far as bytes have come, and tells how many.
    fn read(&mut self, peer: usize, bulk: &mut [u8], frames: &mut [u8]) -> usize {
        let Some(Some(stream)) = self.streams.get(&peer) else { return 0 };
        let received = if bulk.is_empty() {
            rustix::net::recv(stream, frames, RecvFlags::empty()).map(|(count, _)| count)
        } else {
            rustix::io::readv(stream, &mut [IoSliceMut::new(bulk), IoSliceMut::new(frames)])
        };
        match received {
            Ok(count @ 1..) => return count,
            Err(Errno::AGAIN | Errno::INTR) => return 0,
            Ok(0) => {}
            Err(cause) => self.report(peer, cause),
        }
        self.end_stream(peer);
        0
    }

    fn end_stream(&mut self, peer: usize) {
        if let (Some(Some(stream)), Some(epoll)) = (self.streams.insert(peer, None), &self.epoll) {
            epoll::delete(epoll, stream).ok();
        }
        self.departed.extend(self.open.extract_if(.., |other| *other == peer));
    }

    /// A peer whose kernel ends the connection has exited. If that was wrong of it, its launcher can say more than we can.
    fn report(&self, peer: usize, cause: Errno) {
        if !matches!(cause, Errno::CONNRESET | Errno::PIPE) {
            self.common.signal.fail(peer, cause);
        }
    }
}

impl Carrier for Tcp {
    fn address(&self) -> Address {
        Address { tcp: self.common.addresses.to_bytes(), ..Address::default() }
    }

    fn for_endpoint(&mut self, endpoint: usize) -> Option<Box<dyn Carrier>> {
        let connected = self.unclaimed.remove(&endpoint)?;
        socket::allow_descriptors((ENDPOINTS - self.unclaimed.len()) * self.common.me.size);
        Some(Box::new(Self::new(self.common.clone(), connected)))
    }

    fn knows(&mut self, peer: usize) -> bool {
        self.adopt();
        self.streams.contains_key(&peer)
    }

    fn dial(&mut self, peer: usize, address: &Address) {
        self.common.dials.send((peer, address.tcp.clone())).expect("the switchboard never ends");
        self.common.switchboard.ring();
    }

    fn send(&mut self, peer: usize, outbox: &mut Outbox, returned: &mut Vec<Loan>) -> bool {
        self.adopt();
        outbox.flush(returned, |parts| self.write(peer, parts))
    }

    fn poll(&mut self, peers: &mut Vec<usize>) {
        self.adopt();
        let Some(epoll) = self.epoll.as_ref().filter(|_| self.open.len() > FEW) else {
            return peers.extend(&self.open);
        };
        let mut events = [MaybeUninit::uninit(); EVENTS_A_POLL];
        if let Ok((events, _)) = epoll::wait(epoll, &mut events, Some(&Timespec::default())) {
            peers.extend(events.iter().map(|event| event.data.u64() as usize));
        }
    }

    fn receive(&mut self, peer: usize, bulk: &mut [u8], inbox: &mut Inbox) -> usize {
        let mut count = 0;
        if self.streams.contains_key(&peer) {
            inbox.fill(|room| {
                count = self.read(peer, bulk, room);
                count.saturating_sub(bulk.len())
            });
        }
        count
    }

    fn departed(&self) -> Vec<usize> {
        self.departed.clone()
    }

    fn has_departed(&mut self, peer: usize) -> bool {
        matches!(self.streams.get(&peer), Some(None))
    }

    fn note_death(&mut self, peer: usize) {
        self.end_stream(peer);
        // No address ends the attempts to reach it.
        self.dial(peer, &Address::default());
    }

    fn forget(&mut self, peer: usize) {
        if self.has_departed(peer) {
            self.streams.remove(&peer);
            self.departed.retain(|&other| other != peer);
        }
    }

    fn confirm(&mut self, peer: usize) -> bool {
        self.streams.get(&peer).and_then(Option::as_deref).is_none_or(socket::is_acknowledged)
    }

    fn watch(&mut self, blocked: &[usize], readers: usize, watch: &mut Watch) {
        self.adopt();
        let descriptor = |peer| Some(self.streams.get(peer)?.as_ref()?.as_raw_fd());
        watch.writable.extend(blocked.iter().filter_map(descriptor));
        match &self.epoll {
            _ if readers == 0 => {}
            None => watch.inputs.extend(self.open.iter().filter_map(descriptor)),
            Some(epoll) => watch.inputs.push(epoll.as_raw_fd()),
        }
    }
}
