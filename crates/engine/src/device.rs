//! Messages from a GPU. A short one is staged through the host and sent like any other, and the rest are rendezvous.
//!
//! Within a node an `IPC_HANDLE` goes ahead of the `RTS`, and opens the sender's memory for the receiver to copy from. But ranks
//! that share a GPU take turns on it, so its first rank makes the copies in both directions: it is sent a `PUT_ON_DEVICE`. If it
//! stays outside MPI, the receiver claims that copy back. Between nodes a fabric may take the memory itself. Where none of these works,
//! the receiver sends a `CTS`, and each side stages its end through the host in a pipeline.

use crate::buffer::device::{Copying, fail, note_failure};
use crate::buffer::{Buffer, copy_bytes, tenants};
use crate::endpoint::Engine;
use crate::envelope::Envelope;
use crate::state::{Asked, DirectCopy};
use crate::transfer::Phase;
use crate::wire::{self, Id, Rts, SHORT};
use std::cell::Cell;
use tutti_gpu::{Direction, IpcHandle};
use tutti_transport::{Bytes, Link, Process};

fn bytes_of(handle: &mut IpcHandle) -> &Bytes {
    Cell::from_mut(bytemuck::cast_slice_mut(handle)).as_slice_of_cells()
}

fn handle_in(payload: &Bytes) -> IpcHandle {
    let mut handle = IpcHandle::default();
    copy_bytes(bytes_of(&mut handle), payload);
    handle
}

/// What to send for a buffer on a GPU. If a short one cannot be read, a rendezvous tries again, which can tell the receiver.
#[cold]
#[inline(never)]
pub(crate) fn staged(buffer: Buffer, envelope: Envelope) -> Buffer {
    match (buffer.len() <= SHORT).then(|| buffer.try_staging()) {
        Some(Some(Ok(copy))) => copy,
        // A collective expects its short messages whole.
        Some(Some(Err(cause))) if !envelope.context.is_point_to_point() => fail(cause),
        _ => buffer,
    }
}

impl Engine<'_> {
    #[cold]
    pub(crate) fn keep_ipc_handle(&mut self, peer: Process, send: Id, payload: &Bytes) {
        self.state.ipc_handles.insert((peer, send), handle_in(payload));
    }

    fn send_handle<const N: usize>(
        &mut self,
        peer: Process,
        kind: u8,
        words: [u64; N],
        mut handle: IpcHandle,
    ) {
        let bytes = bytes_of(&mut handle);
        self.post_or_queue(peer, kind, words, bytes.len(), |out| copy_bytes(out, bytes));
    }

    /// Prepares a send whose `RTS` is about to leave.
    pub(crate) fn export_from_device(&mut self, id: Id) {
        let record = &self.state.transfers[id];
        let (peer, is_local) = (record.peer, self.link(record.peer).direct().is_some());
        let Some((streamed, handle)) =
            record.buffer.streamed_from_device(record.len, is_local.then_some(peer))
        else {
            return;
        };
        self.state.transfers[id].buffer = streamed;
        if let Some(handle) = handle {
            self.send_handle(peer, wire::IPC_HANDLE, [id.into()], handle);
        }
    }

    /// Short messages that have come together share one wait.
    #[cold]
    #[inline(never)]
    pub(crate) fn accept_on_device(&mut self, id: Id, bytes: &Bytes) {
        let record = &mut self.state.transfers[id];
        let device = record.buffer.as_on_device().expect("it is on a GPU");
        match device.memory.start_write(bytes) {
            Ok(Some(copying)) => {
                record.phase = Phase::Receiving;
                self.schedule(DirectCopy::ToDevice { receive: id, copying: Box::new(copying) });
            }
            over => {
                device.end_writing(over.map(drop));
                self.complete(id, Phase::Received);
            }
        }
    }

    #[cold]
    pub(crate) fn end_copy_to_device(&mut self, id: Id, copying: &Copying) {
        let record = &mut self.state.transfers[id];
        record.buffer.as_on_device().expect("it is on loan").end_writing(copying.finish());
        record.ending = Some(Phase::Received);
        self.end_loan(id);
    }

    /// Starts moving the data if the receive's buffer is on a GPU, and tells whether it is.
    pub(crate) fn fetch_on_device(&mut self, id: Id, rts: Rts) -> bool {
        let record = &self.state.transfers[id];
        let handles = &mut self.state.ipc_handles;
        let handle = if handles.is_empty() { None } else { handles.remove(&(record.peer, record.send)) };
        if record.buffer.device().is_none() {
            return false;
        }
        let is_started = handle.is_some_and(|it| self.ask_for_copy(id, it) || self.copy_from_peer(id, &it));
        if !(is_started || rts.can_send_tagged() && self.prepost_receive(id, false)) {
            self.receive_through_host(id);
        }
        true
    }

    fn copy_from_peer(&mut self, id: Id, handle: &IpcHandle) -> bool {
        let record = &self.state.transfers[id];
        let copying = record.buffer.start_copy(Direction::Unpack, record.peer, handle, record.moving);
        copying
            .map(|copying| self.schedule(DirectCopy::OnDevice { own: id, receive: None, copying }))
            .is_some()
    }

    /// Leaves the copy to the sender if that is the first rank on the receive's GPU, and tells whether it has.
    fn ask_for_copy(&mut self, id: Id, handle: IpcHandle) -> bool {
        let record = &self.state.transfers[id];
        let (peer, send, len) = (record.peer, record.send, record.moving);
        // A pair has one count of claims, so only its higher rank asks.
        let is_first = |gpu| peer < self.config().me && tenants::is_first_on(gpu, peer);
        let memory = record.buffer.device().filter(|memory| memory.gpu().is_some_and(is_first));
        let Some(own) = memory.and_then(|memory| memory.lend()) else { return false };
        self.state.transfers[id].loans += 1;
        self.note_backlog(peer);
        let state = self.state.peer(peer);
        let number = state.asked_count;
        state.asked_count = number.wrapping_add(1);
        state.asked.push_back(Asked { receive: id, handle, at: self.endpoint.host.now() });
        self.send_handle(peer, wire::PUT_ON_DEVICE, [send.into(), id.into(), len as u64, number.into()], own);
        true
    }

    /// Forgets the copies that the peer has claimed, and makes the others if it has left them for too long.
    pub(crate) fn watch_asked_copies(&mut self, link: &Link) {
        let state = self.state.peer(link.peer());
        let Some(direct) = link.direct().filter(|_| !state.asked.is_empty()) else { return };
        let count = state.asked_count;
        let mut keep_from = |first: u32| {
            state.asked.drain(..state.asked.len() - count.wrapping_sub(first) as usize);
            state.asked.front().map(|oldest| oldest.at)
        };
        let host = &self.endpoint.host;
        let Some(oldest) = keep_from(direct.claimed_requests()).filter(|_| !host.is_in_mpi(link.peer()))
        else {
            return;
        };
        if host.now().saturating_sub(oldest) >= tenants::patience() {
            keep_from(direct.claim_own_requests(count));
            for Asked { receive, handle, .. } in std::mem::take(&mut state.asked) {
                if self.end_loan(receive) && !self.copy_from_peer(receive, &handle) {
                    self.receive_through_host(receive);
                }
            }
        }
        // No frame would wake a wait that had gone to sleep meanwhile.
        self.note_activity();
    }

    fn receive_through_host(&mut self, id: Id) {
        let record = &mut self.state.transfers[id];
        if let Some((streamed, _)) = record.buffer.streamed_from_device(record.moving, None) {
            record.buffer = streamed;
        }
        self.send_cts(id);
    }

    #[cold]
    pub(crate) fn put_on_device(
        &mut self,
        link: &Link,
        [send, receive, len, number]: [u64; 4],
        payload: &Bytes,
    ) {
        if !link.direct().is_some_and(|direct| direct.claim_peers_request(number as u32)) {
            return;
        }
        let (peer, buffer) = (link.peer(), &self.state.transfers[send as Id].buffer);
        match buffer.start_copy(Direction::Pack, peer, &handle_in(payload), len as usize) {
            Some(copying) => {
                self.schedule(DirectCopy::OnDevice { own: send as Id, receive: Some(receive), copying })
            }
            None => self.control(peer, wire::PUT_DONE, [receive, 0]),
        }
    }

    #[cold]
    pub(crate) fn end_put_on_device(&mut self, id: Id, has_worked: bool) {
        if self.end_loan(id) {
            if has_worked { self.conclude(id, Phase::Received) } else { self.receive_through_host(id) }
        }
    }

    #[cold]
    pub(crate) fn end_copy_on_device(
        &mut self,
        id: Id,
        receive: Option<u64>,
        copying: Box<Copying>,
        has_worked: bool,
    ) {
        // The peer may free its memory as soon as it hears.
        drop(copying);
        let (peer, send) = (self.state.transfers[id].peer, self.state.transfers[id].send);
        if let Some(receive) = receive {
            self.control(peer, wire::PUT_DONE, [receive, has_worked.into()]);
            if self.end_loan(id) && has_worked {
                self.conclude(id, Phase::Sent);
            }
        } else {
            if has_worked {
                self.control(peer, wire::FIN, [send.into()]);
            }
            self.end_put_on_device(id, has_worked);
        }
    }

    /// Sends a rendezvous' data as far as there is room, and tells whether the send is over. No fragment is begun before its
    /// bytes are on the host, so the receiver hears of a failure in place of them.
    #[cold]
    pub(crate) fn try_send_from_device(&mut self, link: &Link, id: Id, receive: u64) -> bool {
        loop {
            let longest = self.config().fragment_len();
            let record = &mut self.state.transfers[id];
            let (at, buffer) = (record.moving - record.left, &record.buffer);
            let len = match if record.left == 0 { Ok(0) } else { buffer.prepare_reading() } {
                Ok(ready) => ready.min(record.left).min(longest),
                Err(cause) if !record.envelope.context.is_point_to_point() => fail(cause),
                Err(cause) => {
                    note_failure(Err(cause));
                    self.control(link.peer(), wire::SPOILED, [receive]);
                    break;
                }
            };
            if !link.post(wire::DATA, [receive], len, |out| buffer.read(at, out)) {
                return false;
            }
            record.left -= len;
            if record.left == 0 {
                break;
            }
            self.note_activity();
        }
        self.conclude(id, Phase::Sent);
        true
    }
}
