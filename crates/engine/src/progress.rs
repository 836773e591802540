//! A poll: every frame that has come goes to its handler, and what has waited for room is sent.

use crate::endpoint::{ActiveMessage, Engine};
use crate::envelope::Envelope;
use crate::transfer::{Fault, Phase, Transfer};
use crate::wire::{self, Id};
use tutti_gpu::watch::has_found_driver;
use tutti_transport::{Frame, Link, Process};

/// A busy peer cannot keep a poll from the others for longer than this many frames.
const FRAMES_A_POLL: usize = 128;
/// Nor can it keep the others from a poll for more than this many tests and waits.
const FINDS_A_POLL: u8 = 8;

/// Which messages without a receive are copied to the unexpected queue. The others stay with the transport.
#[derive(Clone, Copy)]
enum Keep {
    Nothing,
    PointToPoint,
    WithinBudget,
    All,
}

impl Engine<'_> {
    /// Whether a poll would surely find nothing to do.
    #[inline(always)]
    pub fn is_still(&self) -> bool {
        self.transport.is_still() && self.state.backlogged.is_empty()
    }

    /// Whether the frames that [`take`](Self::take) waits for come without a poll, and nothing else waits for one.
    #[inline(always)]
    pub fn can_skip_polls(&self) -> bool {
        self.is_idle() && !self.transport.needs_polls()
    }

    /// With `spares_collectives`, their frames stay in the rings, where their collective will read them without a copy.
    #[inline]
    pub fn poll(&mut self, spares_collectives: bool) {
        self.state.finds_without_poll = 0;
        if !spares_collectives {
            self.state.flow.held_back.clear();
        }
        while let Some(peer) = self.transport.next_incoming() {
            self.link(peer);
        }
        let (transport, completed) = (self.transport, self.state.transfers.completed);
        let has_moved_bytes = transport.poll(
            #[inline(always)]
            |link| {
                let before = self.state.transfers.completed;
                self.drain(link, spares_collectives, completed);
                self.state.transfers.completed != before
            },
        );
        if has_moved_bytes {
            self.note_activity();
        }
        if !self.state.backlogged.is_empty() {
            self.send_backlogs();
        }
        if transport.needs_polls() {
            transport.end_poll(&mut |completion| self.end_bulk(completion));
        }
    }

    /// Receives the link's next frames while they are whole messages with a posted receive, as most are, and tells how many.
    /// It leaves no copy due, which a buffer on a GPU would.
    #[inline(never)]
    fn accept_posted(&mut self, link: &Link) -> usize {
        let mut frames = 0;
        while frames < FRAMES_A_POLL
            && self.state.faults.is_none()
            && !has_found_driver()
            && let Some(frame) = link.peek()
            && frame.kind() == wire::EAGER
            && let envelope = Envelope::arrived(link, &frame)
            && let Some(id) = self.state.posted.take(envelope)
        {
            self.accept_whole(id, envelope, frame.payload());
            frame.release();
            frames += 1;
            if self.state.posted.len() == 0 {
                break;
            }
        }
        frames
    }

    /// For a test of a receive. Looking at its sender's link finds a short message much sooner than a poll does.
    #[inline(always)]
    pub fn look_for(&mut self, transfer: &Transfer) {
        let record = &self.state.transfers[transfer.0];
        if record.phase == Phase::Posted
            && let Some(link) = self.transport.link(record.peer)
            && link.has_frame_in_ring()
            && self.state.finds_without_poll < FINDS_A_POLL
            // Any other transfer has work for a poll.
            && self.state.transfers.under_way == self.state.posted.len()
        {
            self.state.finds_without_poll += 1;
            self.accept_posted(link);
        }
    }

    #[inline(never)]
    fn drain(&mut self, link: &Link, spares_collectives: bool, completed_before: u32) {
        let mut frames = 0;
        while frames < FRAMES_A_POLL {
            if self.state.posted.len() > 0 {
                frames += self.accept_posted(link);
                if !link.has_frame() {
                    return;
                }
            }
            frames += 1;
            // Once the caller has something to go on with, messages that nobody has asked for stay in the ring. That saves
            // a copy, and holds back a sender that runs ahead.
            let keep = match spares_collectives {
                _ if self.state.transfers.completed != completed_before => Keep::Nothing,
                true => Keep::PointToPoint,
                false => Keep::WithinBudget,
            };
            if !self.dispatch_and_resume(link, keep) {
                return;
            }
        }
    }

    /// For a caller that waits for a frame behind this one.
    #[inline(always)]
    pub(crate) fn dispatch_next(&mut self, link: &Link) -> bool {
        self.dispatch_and_resume(link, Keep::All)
    }

    /// For before a long active message. Serves the peer's next ones of that kind, if their bounce buffers would spare it the ring.
    pub fn fetch_bounce_buffer(&mut self, peer: Process, kind: u8, len: usize) {
        /// More than the one that is sent, so that frames in the ring do not stay in the way.
        const MOST_FRAMES: usize = 2;
        let link = self.link(peer);
        for _ in 0..MOST_FRAMES {
            if !(link.awaits_bounce_buffer(len, &[kind]) && self.dispatch_and_resume(link, Keep::Nothing)) {
                return;
            }
        }
    }

    #[inline(always)]
    fn dispatch_and_resume(&mut self, link: &Link, keep: Keep) -> bool {
        let has_left = self.dispatch(link, keep);
        if has_left && !self.state.backlogged.is_empty() {
            self.resume_data(link);
        }
        has_left
    }

    /// Handles the link's next frame, and tells whether one has left it.
    #[inline(never)]
    fn dispatch(&mut self, link: &Link, keep: Keep) -> bool {
        let Some(frame) = link.peek() else { return false };
        if self.has_failed(link.peer()) {
            // Its transfers are over, and their ids may be others' by now.
            self.discard_bulk(&frame);
        } else if frame.kind() > wire::RTS {
            if !self.dispatch_unmatched(link, &frame) {
                return false;
            }
        } else {
            let envelope = Envelope::arrived(link, &frame);
            match (self.state.posted.take(envelope), keep) {
                (Some(id), _) if frame.kind() == wire::EAGER => {
                    self.accept_whole(id, envelope, frame.payload())
                }
                (None, Keep::Nothing) => return false,
                (None, Keep::PointToPoint) if !envelope.context.is_point_to_point() => return false,
                (None, Keep::PointToPoint | Keep::WithinBudget)
                    if self.is_too_soon(&frame) || !self.admits(link.peer()) =>
                {
                    return false;
                }
                (receive, _) => self.begin_message(link, &frame, receive),
            }
        }
        frame.release();
        self.note_activity();
        true
    }

    /// Handles a frame that needs no matching, unless it is an active message that must wait.
    #[inline(never)]
    fn dispatch_unmatched(&mut self, link: &Link, frame: &Frame) -> bool {
        let (peer, [first, second, third]) = (link.peer(), frame.words());
        let id = first as Id;
        match frame.kind() {
            wire::EAGER_MORE => self.assemble(peer, frame.payload()),
            wire::CTS => self.answer_cts(link, frame.words()),
            wire::TAGGED_CTS => self.answer_tagged_cts(peer, frame.words()),
            wire::MATCHED => {
                self.note_match(peer, second != 0);
                self.conclude(id, Phase::Sent);
            }
            wire::DATA if frame.bulk_len() > 0 => self.land_data(id, frame),
            wire::DATA => self.accept_fragment(id, wire::unskewed(first, frame.payload()).1),
            wire::EARLY_DATA => self.accept_early_data(peer, wire::unskewed(first, frame.payload()).1),
            wire::PUT_PART => self.claim_part(link, frame.words()),
            wire::PART_DONE if self.end_loan(id) => self.count_copied(id, second as usize, third != 0),
            wire::PART_DONE => {}
            wire::FIN => self.answer_fin(id),
            wire::CANCEL => {
                self.state.ipc_handles.remove(&(peer, id));
                if self.withdraw_unexpected(peer, id) {
                    self.refuse(peer, id, None);
                }
            }
            wire::CANCELLED => self.end_unmatched(id, Fault::ALL.get(second as usize).copied()),
            wire::IPC_HANDLE => self.keep_ipc_handle(peer, id, frame.payload()),
            wire::PUT_ON_DEVICE => self.put_on_device(link, frame.words(), frame.payload()),
            wire::PUT_DONE => self.end_put_on_device(id, second != 0),
            wire::SPOILED => self.conclude(id, Phase::Spoiled),
            wire::BACKLOG => self.state.flow.has_heard_of_backlog = true,
            wire::LANDED => return self.end_landing(peer),
            wire::FIRST_ACTIVE_MESSAGE.. => {
                return self.endpoint.host.serve(self, peer, ActiveMessage::Frame(frame));
            }
            kind => unreachable!("no frame is of kind {kind}"),
        }
        true
    }
}
