//! The receiving side: receives and probes, and the messages that meet them.

use crate::buffer::{self, Buffer};
use crate::endpoint::Engine;
use crate::envelope::Envelope;
use crate::error::Error;
use crate::event::{Interest, Traffic, Want};
use crate::state::Assembly;
use crate::status::Status;
use crate::transfer::{ANY_PEER, Fault, Phase, Transfer};
use crate::unexpected::{Body, Content, Message};
use crate::wire::{self, Id, Rts};
use tutti_transport::{Bytes, Frame, Link, Process};

/// What [`Engine::take`] has done.
pub enum Taken {
    Read(usize),
    /// It has dropped a message of this length.
    Misfit(usize),
    Failed(Error),
}

impl<'a> Engine<'a> {
    /// Starts a receive. `peer` is the sender, unless the pattern accepts any.
    #[inline(always)]
    pub fn receive(&mut self, peer: Option<Process>, pattern: Envelope, buffer: Buffer) -> Transfer {
        let peer = peer.unwrap_or(ANY_PEER);
        let fault = self.fault(peer, pattern.context);
        if matches!(fault, None | Some(Fault::Peer))
            && let Some(message) = self.take_unexpected(pattern)
        {
            return self.receive_found(pattern, message, buffer);
        }
        let id = self.state.transfers.open(Phase::Posted, peer, pattern, buffer);
        match fault {
            None => self.state.posted.push(pattern, id),
            Some(fault) => self.complete(id, Phase::Failed(fault)),
        }
        Transfer(id)
    }

    pub fn receive_message(&mut self, message: Message, buffer: Buffer) -> Transfer {
        self.receive_found(message.envelope, message, buffer)
    }

    /// The same with no transfer, if the message is all here. It may then be dropped.
    #[inline]
    pub fn receive_message_directly(&self, message: &Message, buffer: &Buffer) -> Option<Status> {
        let is_plain = !self.endpoint.has_interest(Interest::Traffic) && buffer.device().is_none();
        is_plain.then(|| message.body.write_to(message.envelope, buffer))?
    }

    #[inline(never)]
    fn receive_found(
        &mut self,
        pattern: Envelope,
        Message { envelope, body }: Message,
        buffer: Buffer,
    ) -> Transfer {
        let id = self.state.transfers.open(Phase::Posted, ANY_PEER, pattern, buffer);
        self.deliver(id, envelope, body);
        Transfer(id)
    }

    pub fn probe(&mut self, pattern: Envelope) -> Option<Status> {
        let found = self.state.unexpected.peek(pattern);
        found.map(|(envelope, body)| Status::of_message(envelope, body.len())).or_else(|| self.miss(pattern))
    }

    /// Like a probe, for a message that the caller does not wait for.
    pub fn find_unexpected(&mut self, pattern: Envelope) -> Option<Envelope> {
        self.state.unexpected.peek(pattern).map(|(envelope, _)| envelope)
    }

    pub fn matched_probe(&mut self, pattern: Envelope) -> Option<Message> {
        self.take_unexpected(pattern).or_else(|| self.miss(pattern))
    }

    fn miss<T>(&self, pattern: Envelope) -> Option<T> {
        self.endpoint.note_want(|| Want::Message { pattern, bytes: 0 });
        None
    }

    /// The messages that wait for a receive, oldest first.
    pub fn unexpected(&self) -> impl Iterator<Item = Envelope> {
        self.state.unexpected.envelopes()
    }

    pub fn unexpected_messages(&self) -> usize {
        self.state.unexpected.len()
    }

    pub fn posted_receives(&self) -> usize {
        self.state.posted.len()
    }

    /// Receives a short message straight from its link, with no transfer, if nothing else is going on and the message comes
    /// within `spins` looks. Watching the links notices a frame sooner than a round of polling does.
    #[inline(always)]
    pub fn receive_directly(
        &mut self,
        peer: Option<Process>,
        pattern: Envelope,
        buffer: &Buffer,
        mut spins: u32,
    ) -> Option<Status> {
        if self.endpoint.has_interest(Interest::Traffic) || self.is_hindered(peer, pattern.context) {
            return None;
        }
        if !self.state.unexpected.is_empty() {
            return self.receive_unexpected(pattern, buffer);
        }
        if !self.is_idle() {
            return None;
        }
        let link = match peer {
            Some(peer) => self.transport.link(peer).filter(|link| !link.needs_polls())?,
            None => self.await_any_link(spins)?,
        };
        let frame = loop {
            match link.peek() {
                Some(frame) if matches!(frame.kind(), wire::EAGER | wire::EAGER_SYNC) => break frame,
                Some(_) => return None,
                None => spins = spins.checked_sub(1)?,
            }
            std::hint::spin_loop();
        };
        let (envelope, payload) = (Envelope::from_words(frame.words()), frame.payload());
        if !pattern.accepts(envelope) || !buffer.admits(payload.len()) {
            return None;
        }
        let status = Status::of_message(envelope, payload.len());
        if frame.kind() == wire::EAGER_SYNC {
            let [_, _, send] = frame.words();
            self.control(link.peer(), wire::FIN, [send]);
        }
        buffer.write(0, payload);
        frame.release();
        if peer.is_none() {
            self.transport.pass_turn();
        }
        Some(status)
    }

    /// A link on which a frame comes within about `spins` looks at links, unless frames may come in other ways too.
    #[inline(never)]
    fn await_any_link(&self, spins: u32) -> Option<&'a Link> {
        for _ in 0..=spins / (self.transport.polled_links() as u32).max(1) {
            if self.transport.is_poll_due() {
                break;
            }
            if let Some(link) = self.transport.first_ready() {
                return Some(link);
            }
            std::hint::spin_loop();
        }
        None
    }

    /// The same for a short message that has come before its receive.
    #[inline(always)]
    fn receive_unexpected(&mut self, pattern: Envelope, buffer: &Buffer) -> Option<Status> {
        let (status, footprint) = self.state.unexpected.consume(
            pattern,
            #[inline(always)]
            |envelope, body| Some((body.write_to(envelope, buffer)?, body.footprint())),
        )?;
        self.count_taken(footprint);
        Some(status)
    }

    /// Lets `read` see the next message from `peer` with this envelope where it lies, if it has come and `fits` accepts its length.
    #[inline(always)]
    pub fn take(
        &mut self,
        peer: Process,
        envelope: Envelope,
        fits: impl Fn(usize) -> bool,
        read: impl FnOnce(&Bytes),
    ) -> Option<Taken> {
        let link = self.link(peer);
        loop {
            let fault = self.fault(peer, envelope.context);
            if !self.state.unexpected.is_empty()
                && matches!(fault, None | Some(Fault::Peer))
                && let Some(message) = self.take_unexpected_rarely(envelope)
            {
                let bytes = message
                    .body
                    .bytes()
                    .filter(|bytes| message.body.waiting_send().is_none() && fits(bytes.len()));
                let len = bytes.inspect(|bytes| read(bytes)).map(<[_]>::len);
                return Some(len.map_or_else(|| Taken::Misfit(self.discard(message)), Taken::Read));
            }
            // Polls drop a failed peer's frames, so the next one may not be the one that is meant.
            if let Some(fault) = fault {
                return Some(Taken::Failed(fault.error(peer)));
            }
            let frame = link.peek()?;
            let len = frame.payload().len();
            if frame.kind() == wire::EAGER && Envelope::arrived(link, &frame) == envelope && fits(len) {
                read(frame.payload());
                frame.release();
                self.note_activity();
                return Some(Taken::Read(len));
            }
            drop(frame);
            self.dispatch_next(link).then_some(())?;
        }
    }

    #[inline(never)]
    fn take_unexpected_rarely(&mut self, envelope: Envelope) -> Option<Message> {
        self.take_unexpected(envelope).inspect(|_| self.note_activity())
    }

    #[cold]
    fn discard(&mut self, message: Message) -> usize {
        let len = message.body.len();
        let transfer = self.receive_message(message, Buffer::EMPTY);
        self.detach(transfer);
        len
    }

    /// Handles the first frame of a message, other than a whole eager one that has a receive.
    #[inline(never)]
    pub(crate) fn begin_message(&mut self, link: &Link, frame: &Frame, receive: Option<Id>) {
        let (peer, envelope, payload) = (link.peer(), Envelope::arrived(link, frame), frame.payload());
        let [_, _, third] = frame.words();
        let body = |content| Body::from_peer(peer, content);
        match (frame.kind(), receive) {
            (wire::EAGER, _) => _ = self.keep(envelope, Body::copy_of(payload)),
            (wire::EAGER_SYNC, Some(id)) => {
                self.control(peer, wire::FIN, [third]);
                self.accept_whole(id, envelope, payload);
            }
            (wire::EAGER_SYNC, None) => {
                self.keep(envelope, body(Content::Synchronous(third as Id, buffer::boxed(payload))));
            }
            (wire::SYNC_BULK, _) => {
                self.begin_assembly(peer, envelope, frame.bulk_len(), receive, Some(third as Id));
                if let Some(id) = receive {
                    self.control(peer, wire::MATCHED, [third, self.lands_in_place(id).into()]);
                }
                self.land_eager(peer, frame);
            }
            (wire::EAGER_FIRST, _) => {
                let (len, payload) = wire::unskewed(third, payload);
                self.begin_assembly(peer, envelope, len as usize, receive, None);
                if frame.bulk_len() > 0 { self.land_eager(peer, frame) } else { self.assemble(peer, payload) }
            }
            (_, receive) => {
                let rts = Rts::from_words(frame.words());
                self.state.peer(peer).awaits_early_data = None;
                match receive {
                    Some(id) => self.answer_rts(id, peer, envelope, rts, true),
                    None => _ = self.keep(envelope, body(Content::Rendezvous(rts))),
                }
            }
        }
    }

    fn begin_assembly(
        &mut self,
        peer: Process,
        envelope: Envelope,
        len: usize,
        receive: Option<Id>,
        send: Option<Id>,
    ) {
        let assembly = match receive {
            Some(id) => Assembly::Matched(self.accept(id, peer, envelope, len)),
            None => Assembly::Unexpected { envelope, buffer: self.reserve(len), filled: 0, send },
        };
        self.state.peer(peer).assembly = Some(assembly);
    }

    /// Memory for a message that is on its way already.
    pub(crate) fn scratch(&self, len: usize) -> Buffer {
        Buffer::scratch(len).unwrap_or_else(|error| self.endpoint.host.fail(error))
    }

    /// Takes the next fragment of an eager message.
    pub(crate) fn assemble(&mut self, peer: Process, fragment: &Bytes) {
        match self.state.peer(peer).assembly.as_mut().expect("a fragment follows a first one") {
            &mut Assembly::Matched(id) => self.accept_fragment(id, fragment),
            Assembly::Unexpected { buffer, filled, .. } => {
                buffer.write(*filled, fragment);
                *filled += fragment.len();
                if *filled == buffer.len() {
                    self.end_assembly(peer);
                }
            }
        }
    }

    pub(crate) fn end_assembly(&mut self, peer: Process) {
        if let Some(Assembly::Unexpected { envelope, buffer, send, .. }) =
            self.state.peer(peer).assembly.take()
        {
            let len = buffer.len();
            self.deliver_or_keep(envelope, Body::from_peer(peer, Content::Assembled(buffer, send)));
            // Only now, since a dip below the budget would undo its raises.
            self.end_reservation(len);
        }
    }

    pub(crate) fn deliver_or_keep(&mut self, envelope: Envelope, body: Body) {
        match self.state.posted.take(envelope) {
            Some(id) => self.deliver(id, envelope, body),
            None => _ = self.keep(envelope, body),
        }
    }

    /// Keeps a message that `fill` writes.
    #[inline(always)]
    pub(crate) fn keep_whole(&mut self, envelope: Envelope, len: usize, fill: impl FnOnce(&Bytes)) {
        fill(self.keep(envelope, Body::with_room(len)).bytes().expect("it is all here"));
    }

    pub(crate) fn deliver(&mut self, id: Id, envelope: Envelope, body: Body) {
        if let Body::Other(other) = &body {
            match **other {
                (peer, Content::Rendezvous(rts)) => return self.answer_rts(id, peer, envelope, rts, false),
                (_, Content::Loopback(send, _)) => return self.copy_to_self(send, id, envelope),
                (peer, Content::Synchronous(send, _)) => self.control(peer, wire::FIN, [send.into()]),
                (peer, Content::Assembled(_, Some(send))) => {
                    self.control(peer, wire::MATCHED, [send.into(), false.into()])
                }
                (_, Content::Assembled(_, None)) => {}
            }
        }
        self.accept_whole(id, envelope, body.bytes().expect("the others have returned"));
    }

    /// Ties a receive to a message whose bytes are yet to come.
    pub(crate) fn accept(&mut self, id: Id, peer: Process, envelope: Envelope, len: usize) -> Id {
        let record = &mut self.state.transfers[id];
        self.endpoint.note_traffic(|| Traffic::Matched { pattern: record.envelope, message: envelope });
        (record.phase, record.peer, record.envelope) = (Phase::Receiving, peer, envelope);
        (record.len, record.moving, record.left) = (len, len, len);
        id
    }

    #[inline(always)]
    pub(crate) fn accept_whole(&mut self, id: Id, envelope: Envelope, bytes: &Bytes) {
        let record = &mut self.state.transfers[id];
        self.endpoint.note_traffic(|| Traffic::Matched { pattern: record.envelope, message: envelope });
        (record.envelope, record.len) = (envelope, bytes.len());
        let bytes = &bytes[..bytes.len().min(record.buffer.len())];
        if record.buffer.device().is_some() && bytes.len() <= wire::SHORT {
            return self.accept_on_device(id, bytes);
        }
        record.buffer.write(0, bytes);
        self.complete(id, Phase::Received);
    }

    /// What does not fit the receive's buffer is dropped.
    pub(crate) fn accept_fragment(&mut self, id: Id, fragment: &Bytes) {
        let record = &self.state.transfers[id];
        let at = record.moving - record.left;
        if let Some(room) = record.buffer.len().checked_sub(at) {
            record.buffer.write_part(record.moving, at, &fragment[..fragment.len().min(room)]);
        }
        self.count_arrived(id, fragment.len());
    }

    pub(crate) fn count_arrived(&mut self, id: Id, len: usize) {
        let record = &mut self.state.transfers[id];
        record.left -= len;
        if record.left == 0 {
            self.conclude(id, Phase::Received);
        }
    }
}
