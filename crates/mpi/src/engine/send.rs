//! The sending side: frames leave at once if there is room, and wait in order if not.

use super::transfer::{Id, Phase, Transfer};
use super::wire::{self, Envelope};
use super::{Engine, SHORT, note_activity};
use crate::buffer::Buffer;
use crate::group::Process;
use crate::profile;
use tutti_transport::{Bytes, Link, Staged, ring};

/// Nothing overlaps the copies of a message's first piece and of its last, unless other messages do.
const FEWEST_PIECES: usize = 4;
const LINE: usize = 64;

#[derive(Clone, Copy)]
pub struct Manner {
    /// The send completes only once it has been matched.
    pub synchronous: bool,
    /// The sender stays in MPI until it completes, so the receiver can count on its help.
    pub attended: bool,
    /// So many pairs of ranks have such a message that their rings would not stay in the caches.
    pub spares_ring: bool,
}

impl Manner {
    pub const ATTENDED: Self = Self { synchronous: false, attended: true, spares_ring: false };
    pub const UNATTENDED: Self = Self { attended: false, ..Self::ATTENDED };
}

/// A frame, or the frames of an eager message, waiting for room.
pub(super) enum Opening {
    Control(u8, [u64; 7]),
    Eager(Id),
    Synchronous(Id),
    OneSided(super::one_sided::Queued),
}

/// A matched message that goes through the ring.
pub(super) struct Stream {
    pub send: Id,
    pub receive: u64,
}

impl Engine {
    /// Sends one frame as a whole message, if it can leave now.
    #[inline(always)]
    pub fn put(&mut self, peer: Process, envelope: Envelope, len: usize, fill: impl FnOnce(&Bytes)) -> bool {
        let link = self.open_link(peer);
        let has_left = link.is_some_and(|link| link.post(wire::WHOLE, envelope.to_words(), len, fill));
        has_left.then(|| profile::note_sent(peer, envelope, len)).is_some()
    }

    pub fn put_staged(&mut self, peer: Process, envelope: Envelope, staged: &Staged) -> bool {
        let link = self.open_link(peer);
        let has_left = link.is_some_and(|link| link.post_staged(wire::WHOLE, envelope.to_words(), staged));
        has_left.then(|| profile::note_sent(peer, envelope, staged.len)).is_some()
    }

    /// The link to `peer`, unless earlier frames must go first.
    #[inline(always)]
    pub(super) fn open_link(&mut self, peer: Process) -> Option<&'static Link> {
        let link = self.link(peer);
        self.peers[peer as usize].openings.is_empty().then_some(link)
    }

    /// Starts a send. There is no transfer if it is over already.
    #[inline(always)]
    pub fn send(
        &mut self,
        peer: Process,
        envelope: Envelope,
        buffer: &Buffer,
        manner: Manner,
    ) -> Option<Transfer> {
        let len = buffer.len();
        if len <= SHORT && !manner.synchronous && self.put(peer, envelope, len, |out| buffer.read(0, out)) {
            return None;
        }
        self.send_in_steps(peer, envelope, buffer.clone(), manner)
    }

    #[inline(never)]
    fn send_in_steps(
        &mut self,
        peer: Process,
        envelope: Envelope,
        buffer: Buffer,
        manner: Manner,
    ) -> Option<Transfer> {
        profile::note_sent(peer, envelope, buffer.len());
        let link = self.link(peer);
        let is_optional = !self.must_offer(link, &buffer, manner);
        let is_offered = !is_optional || self.may_offer(link, &buffer);
        let phase = if is_offered || manner.synchronous { Phase::Unmatched } else { Phase::Sending };
        let id = self.transfers.open(phase, peer, envelope, buffer);
        if is_offered {
            self.offer(id, manner, is_optional);
        } else if manner.synchronous || !self.lend_eager(link, id) {
            self.enqueue(
                peer,
                if manner.synchronous { Opening::Synchronous(id) } else { Opening::Eager(id) },
            );
        }
        let transfer = Transfer(id);
        if !self.is_over(&transfer) {
            return Some(transfer);
        }
        self.detach(transfer);
        None
    }

    /// Sends the checker's words now or later, ahead of all that follows.
    pub fn notify(&mut self, peer: Process, words: [u64; 7]) {
        self.control(peer, wire::NOTICE, words);
    }

    pub(super) fn control<const N: usize>(&mut self, peer: Process, kind: u8, words: [u64; N]) {
        if !self.open_link(peer).is_some_and(|link| link.post(kind, words, 0, |_| ())) {
            self.enqueue(
                peer,
                Opening::Control(kind, std::array::from_fn(|at| words.get(at).copied().unwrap_or(0))),
            );
        }
    }

    pub(super) fn enqueue(&mut self, peer: Process, opening: Opening) {
        self.peers[peer as usize].openings.push_back(opening);
        self.push(peer);
    }

    /// Sends the first `len` bytes of a matched message through the ring.
    pub(super) fn stream(&mut self, peer: Process, stream: Stream, len: usize) {
        let record = &mut self.transfers[stream.send];
        (record.phase, record.len, record.left) = (Phase::Sending, len, len);
        let link = self.link(peer);
        if !self.lend_stream(link, &stream) {
            self.transfers[stream.send].is_racing = link.near().is_some() && self.races.awaits_send();
            self.peers[peer as usize].streams.push_back(stream);
            self.push(peer);
        }
    }

    pub(super) fn push_backlogs(&mut self) {
        for at in (0..self.backlogged.len()).rev() {
            let peer = self.backlogged[at];
            if self.push(peer) {
                self.peers[peer as usize].is_listed_as_backlogged = false;
                self.backlogged.swap_remove(at);
            }
        }
    }

    /// Sends what there is room for, and tells whether that was all.
    fn push(&mut self, peer: Process) -> bool {
        let link = self.link(peer);
        let is_all = self.push_openings(link) && self.push_streams(link);
        if !is_all && !std::mem::replace(&mut self.peers[peer as usize].is_listed_as_backlogged, true) {
            self.backlogged.push(peer);
        }
        is_all
    }

    fn push_openings(&mut self, link: &Link) -> bool {
        while let Some(opening) = self.peers[link.peer()].openings.front() {
            let has_left = match *opening {
                Opening::Control(kind, words) => link.post(kind, words, 0, |_| ()),
                Opening::OneSided(ref frame) => frame.post(link),
                Opening::Synchronous(id) => {
                    let record = &self.transfers[id];
                    let [context, rest] = record.envelope.to_words();
                    link.post(wire::SYNCHRONOUS, [context, rest, id.into()], record.len, |out| {
                        record.buffer.read(0, out)
                    })
                }
                Opening::Eager(id) => {
                    let ([context, rest], len) =
                        (self.transfers[id].envelope.to_words(), self.transfers[id].len);
                    self.push_pieces(id, |at, piece, fill| match at {
                        0 if piece == len => link.post(wire::WHOLE, [context, rest], piece, fill),
                        0 => link.post(wire::FIRST, [context, rest, len as u64], piece, fill),
                        _ => link.post(wire::MORE, [], piece, fill),
                    })
                }
            };
            if !has_left {
                return false;
            }
            self.peers[link.peer()].openings.pop_front();
            note_activity();
        }
        true
    }

    fn push_streams(&mut self, link: &Link) -> bool {
        while let Some(&Stream { send, receive }) = self.peers[link.peer()].streams.front() {
            if !self.push_pieces(send, |_, piece, fill| link.post(wire::DATA, [receive], piece, fill)) {
                return false;
            }
            self.peers[link.peer()].streams.pop_front();
        }
        true
    }

    /// Posts the send's pieces, at least one, by their offset and length. Completes it after the last.
    #[inline]
    fn push_pieces(&mut self, id: Id, post: impl Fn(usize, usize, &dyn Fn(&Bytes)) -> bool) -> bool {
        let len = self.transfers[id].len;
        let dense = self.transfers[id].buffer.dense().filter(|_| len > self.piece_len());
        // Copies are faster from the start of a cache line, so the bytes before one go ahead, in slots.
        let head = dense.map_or(0, |start| start.align_offset(LINE));
        let (each, record) = (self.even_piece(len - head), &mut self.transfers[id]);
        loop {
            let at = len - record.left;
            let piece =
                if at < head { (head - at).min(ring::room_in_slot(3)) } else { record.left.min(each) };
            if !post(at, piece, &|out| record.buffer.read(at, out)) {
                return false;
            }
            note_activity();
            record.left -= piece;
            if record.left == 0 {
                self.arrive(id, Phase::Sent);
                return true;
            }
        }
    }

    /// Pieces of one length suit the batons, which come back in the opposite order.
    #[inline]
    fn even_piece(&self, len: usize) -> usize {
        let longest = self.piece_len();
        if len <= longest {
            return len;
        }
        let is_alone = self.transfers.under_way() == 1;
        let count = len.div_ceil(longest).max(if is_alone { FEWEST_PIECES } else { 1 });
        len.div_ceil(count).next_multiple_of(LINE)
    }

    /// The pieces of a pipeline: short enough that the reader starts early, and long enough that the cost of each is small
    /// beside its copy. One fills a baton.
    #[inline]
    pub fn piece_len(&self) -> usize {
        (self.host().max_payload() / 2).max(SHORT)
    }
}
