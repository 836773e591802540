//! Frames, bulk transfers and remote memory over libfabric.
//!
//! This file sends and receives packets, and drives the provider. Frames leave by injection where the provider allows, and are
//! read in the buffer that they arrive in.

mod cards;
mod departure;
mod endpoint;
mod ffi;
mod library;
mod operation;
mod peer;
mod transfer;

pub(super) use endpoint::Way;
pub use library::{has_device, locked_memory_hint};

use super::inbox::{Inbox, LONGEST_FRAME, Packet};
use super::outbox::{Loan, Outbox};
use super::peer_id::{endpoint_of, net_id_of};
use super::{Identity, Signal, Watch};
use endpoint::{Endpoint, Registration};
use hashbrown::HashMap;
use operation::{Memory, Operation, Operations};
use peer::{Peer, Trailer};
use std::io;
use std::time::{Duration, Instant};

/// How many buffers wait for packets, and how many more are kept for receiving and for sending.
const BUFFERS: usize = 32;
/// Frames share a packet up to the length that providers send without a handshake of their own.
const SHARED_ROOM: usize = (16 << 10) - Trailer::LEN;
/// With this many packets under way to a peer, frames gather in its outbox.
const MOST_PACKETS: usize = 64;
/// The queue has no descriptor to sleep on, since that would slow every completion. So the network thread looks again
/// after a small part of the time that it has been quiet.
const QUIET_PART: u32 = 16;
const SHORTEST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE_IF_BUSY: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(5);
/// A peer whose bulk transfers may hold up its questions gets a report unasked, at one checkup in so many.
const CHECKUPS_A_REPORT: u32 = 4;

pub struct Ofi {
    me: Identity,
    signal: Signal,
    endpoint: Endpoint,
    pub(super) name: Vec<u8>,
    is_closed: bool,
    checkups: u32,
    operations: Operations,
    /// How many of them wait for packets, and how many are for peers that have not exited.
    posted: usize,
    under_way: usize,
    spare_inbound: Vec<Packet>,
    spare_outbound: Vec<Vec<u8>>,
    /// How many receives have been pre-posted, and how many of those are still pending.
    preposted: u64,
    pending_preposted: usize,
    exposed: Vec<Registration>,
    exposures: usize,
    completed: Vec<(usize, io::Result<usize>)>,
    /// The loans that are over, with their peers.
    pub(super) ended: Vec<(usize, Way, Loan)>,
    peers: HashMap<usize, Peer>,
    /// The peers that may need attention.
    listed: Vec<usize>,
    /// The dead peers that have yet to be written off, and since when.
    dying: Vec<(usize, Instant)>,
    /// When the network thread first found nothing new.
    quiet_since: Option<Instant>,
}

// SAFETY: `THREAD_DOMAIN` lets any thread use the provider's objects, one at a time, and the operations own their memory.
unsafe impl Send for Ofi {}

/// The provider and the domain that a job on several hosts would use. It opens an endpoint, and closes it.
pub fn try_provider(interfaces: Vec<String>, needs_hardware: bool) -> io::Result<String> {
    let secret = tutti_sys::host::random_bytes()?;
    let me = Identity { rank: 0, size: 2, secret, interfaces, ..Identity::default() };
    let ofi = Box::leak(Box::new(Ofi::open(me, Signal::new()?, needs_hardware)?));
    ofi.close();
    Ok(ofi.provider().into())
}

/// A message's sender and its receiver come to the same answer.
fn longest_piece(endpoint: &Endpoint, peer: &Peer, way: Way) -> usize {
    let must_be_safe = peer.is_death_tolerated() && matches!(way, Way::Send(_) | Way::Receive(_));
    if must_be_safe { endpoint.longest_safe_message } else { endpoint.longest_message }
}

impl Ofi {
    /// With `needs_hardware`, it fails unless there is a provider for something faster than sockets.
    pub(super) fn open(me: Identity, signal: Signal, needs_hardware: bool) -> io::Result<Self> {
        let endpoint = Endpoint::open(&me, needs_hardware)?;
        let (is_closed, checkups, operations, posted, under_way, spare_inbound, spare_outbound) =
            Default::default();
        let (preposted, pending_preposted, exposed, exposures, completed, ended, peers, listed) =
            Default::default();
        let mut ofi = Self {
            me,
            signal,
            name: endpoint.name()?,
            endpoint,
            is_closed,
            checkups,
            operations,
            posted,
            under_way,
            spare_inbound,
            spare_outbound,
            preposted,
            pending_preposted,
            exposed,
            exposures,
            completed,
            ended,
            peers,
            listed,
            dying: Vec::new(),
            quiet_since: None,
        };
        ofi.post_buffers().map(|()| ofi)
    }

    pub(super) fn provider(&self) -> &str {
        &self.endpoint.provider
    }

    pub(super) fn is_hardware(&self) -> bool {
        self.endpoint.is_hardware
    }

    pub(super) fn peer(&mut self, id: usize) -> &mut Peer {
        self.peers.entry(id).or_insert_with(|| Peer::new(&self.me, id))
    }

    fn list(&mut self, id: usize) {
        if !std::mem::replace(&mut self.peer(id).is_listed, true) {
            self.listed.push(id);
        }
    }

    /// Starts an operation now or never, and tells which.
    fn try_start(&mut self, operation: Operation, address: u64) -> io::Result<bool> {
        let number = self.operations.insert(operation);
        let outcome = self.operations.start(number, &mut self.endpoint, address);
        if !matches!(outcome, Ok(true))
            && let Memory::Inbound(buffer) = self.operations.remove(number).memory
        {
            self.keep_inbound(buffer);
        }
        outcome
    }

    /// Starts an operation as soon as the provider has room.
    fn submit(&mut self, mut operation: Operation) {
        let (id, is_receive) = (operation.peer, operation.is_receive());
        let peer = self.peers.get_mut(&id).expect("it has been reached");
        operation.longest_piece = longest_piece(&self.endpoint, peer, operation.way);
        *operation.count_in(&mut peer.under_way) += 1;
        self.under_way += usize::from(!peer.is_written_off);
        let number = self.operations.insert(operation);
        peer.queued[usize::from(is_receive)].push_back(number);
        if peer.is_written_off { self.return_loans(id) } else { self.start_queued(id) }
    }

    /// One that fails is never completed, so that nobody takes it for done while the job is being ended.
    fn start_queued(&mut self, id: usize) {
        let peer = self.peers.get_mut(&id).expect("it has a queue");
        for (queue, is_for_receives) in peer.queued.iter_mut().zip([false, true]) {
            while let Some(&number) = queue.front().filter(|_| !self.is_closed) {
                match self.operations.start(
                    number,
                    &mut self.endpoint,
                    peer.address.unwrap_or(ffi::ADDR_UNSPEC),
                ) {
                    Ok(false) => break,
                    Ok(true) => {}
                    Err(cause) if is_for_receives => self.signal.fail(id, cause),
                    Err(cause) => _ = peer.failure.get_or_insert(cause.to_string()),
                }
                queue.pop_front();
            }
        }
        if peer.needs_attention() {
            self.list(id);
        }
    }

    fn post_buffers(&mut self) -> io::Result<()> {
        while self.posted < BUFFERS {
            let buffer =
                self.spare_inbound.pop().unwrap_or_else(|| Packet::with_room(LONGEST_FRAME + Trailer::LEN));
            let operation = Operation::new(self.me.rank, Way::Receive(None), Memory::Inbound(buffer));
            if !self.try_start(operation, ffi::ADDR_UNSPEC)? {
                break;
            }
            self.posted += 1;
        }
        Ok(())
    }

    fn keep_inbound(&mut self, mut buffer: Packet) {
        if buffer.room().len() >= LONGEST_FRAME + Trailer::LEN && self.spare_inbound.len() < BUFFERS {
            self.spare_inbound.push(buffer);
        }
    }

    /// One at a time, so that those to a peer that is cut off do not pile up. It is not injected, since its failure counts.
    fn send_report(&mut self, id: usize) {
        let peer = &self.peers[&id];
        let Some(address) = peer.address.filter(|_| peer.owes_report() && !peer.is_reporting) else { return };
        let report = Memory::Report(peer.next_report(&self.name));
        match self.try_start(Operation::new(id, Way::Send(None), report), address) {
            Ok(false) => {}
            outcome => {
                self.peer(id).note_reported();
                self.under_way += 1;
                outcome.err().into_iter().for_each(|cause| self.end_report(id, Err(cause)));
            }
        }
    }

    /// Only the first must arrive. A later one may find that the peer has exited.
    fn end_report(&mut self, id: usize, outcome: io::Result<usize>) {
        let Some(peer) = self.peers.get_mut(&id).filter(|peer| !peer.is_written_off) else { return };
        (peer.is_reporting, self.under_way) = (false, self.under_way - 1);
        if let Err(cause) = outcome
            && !peer.is_reached()
        {
            peer.fail(&cause);
        }
    }

    /// A message that does not prove its origin is dropped.
    fn accept(&mut self, packet: &mut Packet) {
        let Some(trailer) = Trailer::take_from(packet) else { return };
        let id = trailer.from as usize;
        let is_genuine = match self.peers.get(&id) {
            Some(peer) => peer.is_origin_of(trailer),
            None => Peer::new(&self.me, id).is_origin_of(trailer),
        };
        if is_genuine {
            self.peer(id).accept(trailer, packet).inspect(|name| self.dial(id, name));
            self.list(id);
        }
    }

    fn complete(&mut self, number: usize, outcome: io::Result<usize>) {
        let operation = self.operations.get(number);
        let (id, is_receive) = (operation.peer, operation.is_receive());
        let peer = self.peers.get_mut(&id).filter(|peer| !peer.is_written_off);
        let is_awaited = peer.is_some();
        if let (Memory::Packet(_) | Memory::Lent(_), Some(peer)) = (&operation.memory, peer) {
            match &outcome {
                Err(cause) if is_receive => return self.signal.fail(id, cause),
                // A send may fail because the peer has exited, so the checkup decides what that means.
                Err(cause) => return peer.fail(cause),
                Ok(_) => peer.has_sign_of_life |= matches!(operation.memory, Memory::Lent(_)),
            }
            if operation.advance() {
                peer.queued[usize::from(is_receive)].push_front(number);
                return self.start_queued(id);
            }
            *operation.count_in(&mut peer.under_way) -= 1;
            self.under_way -= 1;
        }
        let Operation { way, memory, .. } = self.operations.remove(number);
        match memory {
            Memory::Inbound(mut packet) => {
                (packet.len, self.posted) = (outcome.unwrap_or(0).min(packet.room().len()), self.posted - 1);
                self.accept(&mut packet);
                self.keep_inbound(packet);
            }
            Memory::Report(_) => self.end_report(id, outcome),
            Memory::Packet(bytes) => {
                self.spare_outbound.extend((self.spare_outbound.len() < BUFFERS).then_some(bytes))
            }
            Memory::Lent(lent) => {
                self.pending_preposted -= usize::from(is_receive && lent.number.is_none());
                self.ended.extend(lent.loan.filter(|_| is_awaited).map(|loan| (id, way, loan)));
                if is_receive && is_awaited {
                    self.peer(id).end_landing(lent.number);
                    self.list(id);
                }
            }
        }
    }

    /// Lets the provider work, and gives it the reports and operations that wait.
    fn progress(&mut self) {
        if self.is_closed {
            return self.signal.fail(self.me.rank, "it has closed its endpoint, since it is exiting");
        }
        let mut completed = std::mem::take(&mut self.completed);
        if let Err(cause) = self.post_buffers().and_then(|()| self.endpoint.progress(&mut completed)) {
            self.signal.fail(self.me.rank, cause);
        }
        for (number, outcome) in completed.drain(..) {
            self.quiet_since = None;
            self.complete(number, outcome);
        }
        self.completed = completed;
        if !self.dying.is_empty() {
            self.write_off_dying();
        }
        for at in (0..self.listed.len()).rev() {
            let id = self.listed[at];
            self.send_report(id);
            self.start_queued(id);
            let peer = self.peer(id);
            peer.is_listed = peer.needs_attention();
            if !peer.is_listed {
                self.listed.swap_remove(at);
            }
        }
    }

    /// Gives the packet's memory back if the provider has copied it.
    fn send_packet(&mut self, id: usize, mut packet: Vec<u8>) -> Option<Vec<u8>> {
        let (peer, endpoint) = (self.peers.get_mut(&id).expect("it has been reached"), &mut self.endpoint);
        let is_prompt = peer.queued[0].is_empty() && (endpoint.is_hardware || peer.keeps_up());
        peer.seal(&mut packet);
        let address = peer.address.filter(|_| is_prompt && packet.len() <= endpoint.longest_injected);
        // If injecting fails, the send will report why.
        if address.is_some_and(|address| endpoint.inject(address, &packet).unwrap_or(false)) {
            return Some(packet);
        }
        self.submit(Operation::new(id, Way::Send(None), Memory::Packet(packet)));
        None
    }

    /// Sends the oldest frames, and then their bulk transfers. A frame is cut up only if no message can hold it.
    fn send_frames(&mut self, id: usize, outbox: &mut Outbox) {
        let mut packet = self.spare_outbound.pop().unwrap_or_default();
        outbox.take_frames(&mut packet, SHARED_ROOM);
        let room = (longest_piece(&self.endpoint, &self.peers[&id], Way::Send(None)) - Trailer::LEN) / 8 * 8;
        while packet.len() > room {
            self.send_packet(id, packet.drain(..room).collect());
        }
        if let Some(mut packet) = self.send_packet(id, packet) {
            outbox.reuse(&mut packet);
            self.spare_outbound.push(packet);
        }
        while let Some(loan) = outbox.take_bulk() {
            let tag = self.peer(id).begin_bulk();
            self.submit(Operation::on_loan(id, Way::Send(Some(tag)), loan, None));
        }
    }
}

/// The fabric's share of a [`Carrier`](super::Carrier)'s work.
impl Ofi {
    /// A process's endpoints have the same address.
    pub(super) fn dial(&mut self, id: usize, name: &[u8]) {
        self.signal.note_call(id);
        let known = self.peer(net_id_of(id)).address;
        match known.map_or_else(|| self.endpoint.insert(name), Ok) {
            Ok(address) => {
                [id, net_id_of(id)].into_iter().for_each(|id| self.peer(id).address = Some(address))
            }
            Err(cause) => self.peer(id).fail(&cause),
        }
    }

    pub(super) fn send(&mut self, id: usize, outbox: &mut Outbox, returned: &mut Vec<Loan>) -> bool {
        let (is_closed, peer) = (self.is_closed, self.peer(id));
        if peer.is_written_off {
            return outbox.flush(returned, |parts| parts.iter().map(|part| part.len()).sum());
        } else if peer.failure.is_some() || is_closed {
            return false;
        } else if !peer.is_reached() {
            if !std::mem::replace(&mut peer.is_greeted, true) {
                self.ask(id);
            }
            return false;
        }
        let has_room = |peer: &Peer| peer.has_credit() && peer.under_way.packets < MOST_PACKETS;
        let has_sent = has_room(peer);
        while !outbox.is_empty() && has_room(&self.peers[&id]) {
            self.send_frames(id, outbox);
        }
        has_sent
    }

    pub(super) fn poll(&mut self, peers: &mut Vec<usize>) {
        self.progress();
        peers.extend(self.listed.iter().filter(|&id| self.peers[id].has_unread()));
    }

    /// Puts the peer's next packet in an inbox that has no whole frame, and tells its length.
    pub(super) fn receive(&mut self, id: usize, inbox: &mut Inbox) -> Option<usize> {
        let packet = self.peers.get_mut(&id)?.read()?;
        let len = packet.len;
        self.keep_inbound(inbox.exchange(packet));
        Some(len)
    }

    /// Takes the buffer of an inbox that has been read, if that is a packet's.
    pub(super) fn take_back(&mut self, id: usize, inbox: &mut Inbox) {
        if self.peer(id).is_received_from() {
            self.keep_inbound(inbox.exchange(Packet::default()));
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.under_way > 0
    }

    /// Asks the peer for a report.
    pub(super) fn ask(&mut self, id: usize) {
        self.peer(id).set_asking(true);
        self.list(id);
    }

    /// See [`Peer::may_exit`].
    pub(super) fn confirm(&mut self, id: usize, first: bool) -> bool {
        self.list(id);
        self.peer(id).may_exit(first)
    }

    /// Answers the peers, even while the program computes.
    pub(super) fn check_up(&mut self) {
        self.checkups = (self.checkups + 1) % CHECKUPS_A_REPORT;
        if self.checkups == 0 {
            for (&id, peer) in &mut self.peers {
                // An answer that has not left by now may be for a peer that has exited. One that lives asks again.
                peer.owes_answer =
                    !peer.may_have_exited() && (peer.has_unread() || peer.under_way.landings > 0);
                if peer.owes_answer && !std::mem::replace(&mut peer.is_listed, true) {
                    self.listed.push(id);
                }
            }
        }
        self.progress();
    }

    pub(super) fn close(&mut self) {
        self.is_closed = true;
        // A region that is bound to the endpoint would keep it open.
        self.exposed.clear();
        // SAFETY: the flag keeps every method from it.
        unsafe { self.endpoint.close() };
    }

    pub(super) fn watch(&mut self, is_blocked: bool, readers: usize, watch: &mut Watch) {
        self.progress();
        let is_busy = is_blocked || self.is_busy();
        let longest = if is_busy { LONGEST_PAUSE_IF_BUSY } else { LONGEST_PAUSE };
        let pause = (self.quiet_since.get_or_insert_with(Instant::now).elapsed() / QUIET_PART)
            .clamp(SHORTEST_PAUSE, longest);
        let unread = self.listed.iter().filter(|&id| self.peers[id].has_unread());
        watch.has_input |=
            self.ended.iter().map(|it| &it.0).chain(unread).any(|&id| endpoint_of(id) < readers);
        if is_busy || readers > 0 {
            watch.end_within(pause);
        }
    }
}
