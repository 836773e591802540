//! The origin's side of the message path: all one-sided traffic to one process, for every window.
//!
//! A call returns when its frames are in the ring, so nothing piles up here however long an epoch is. Frames are
//! numbered, and since they are served in order, an answer to one confirms all before it.

use super::progress_thread::Lateness;
use super::wire::{self, LAYOUTS, Request};
use crate::Handle;
use crate::buffer::{Buffer, copy_bytes};
use crate::endpoint::{self, EndpointId, note_activity, primary};
use crate::group::Process;
use crate::lock::Guarded;
use crate::progress::wait_until;
use crate::recovery;
use crate::sparse::Sparse;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use tutti_datatype::Plan;
use tutti_engine::{Engine, SHORT};
use tutti_sys::arc::BiasedArc;
use tutti_transport::Bytes;

/// Limits on the answers that are under way, which a target must keep while the ring is full.
const MOST_ANSWERS: usize = 128;
const MOST_ANSWER_BYTES: usize = 256 << 10;

static CHANNELS: Guarded<Sparse<Channel>> = guarded!(Sparse::new());

/// The numbers of the last frames of one window to one target.
#[derive(Default)]
pub(super) struct LastFrames {
    pub sent: Cell<u64>,
    /// The last whose answer the origin's buffer waits for.
    pub fetched: Cell<u64>,
    /// The last for which the target reads its memory after it has served the frame.
    pub read_in_bulk: Cell<u64>,
    /// The last before a fence that did not wait for an answer.
    pub fenced: Cell<u64>,
    /// The last that asked whether the target has caught up with a fence.
    pub catching_up: Cell<u64>,
    /// Whether the target is among the window's unsettled ones.
    pub is_listed: Cell<bool>,
}

/// An answer to come, and where its `len` bytes go.
struct Awaited {
    number: u64,
    into: Buffer,
    at: usize,
    len: usize,
}

#[derive(Default)]
pub(super) struct Channel {
    peer: Process,
    sent: Cell<u64>,
    /// The numbers of the last frames that were part of an operation, that wanted an answer, and that got one.
    accessed: Cell<u64>,
    asked: Cell<u64>,
    confirmed: Cell<u64>,
    awaited: RefCell<VecDeque<Awaited>>,
    awaited_bytes: Cell<usize>,
    /// The notices that no call has taken yet: their kind, the peer's window and their last word.
    notices: RefCell<VecDeque<(u8, Handle, u64)>>,
    /// The plans that the peer knows, and the slot to be reused next.
    told: RefCell<[Option<BiasedArc<Plan>>; LAYOUTS]>,
    next_slot: Cell<usize>,
    /// The plans that the peer has told of, and the one that is coming.
    pub heard: RefCell<[Option<BiasedArc<Plan>>; LAYOUTS]>,
    pub description: RefCell<Vec<u8>>,
}

/// Answers the oldest frame from `peer` that wants an answer, with no bytes.
#[inline(always)]
pub(super) fn confirm(engine: &mut Engine, peer: Process) {
    engine.post_or_queue(peer, wire::ANSWER, [], 0, |_| ());
}

impl Channel {
    #[inline(always)]
    pub fn to(peer: Process) -> &'static Self {
        CHANNELS.get(peer as usize).unwrap_or_else(|| Self::open(peer))
    }

    #[cold]
    fn open(peer: Process) -> &'static Self {
        CHANNELS.insert(peer as usize, Self { peer, ..Self::default() })
    }

    /// Waits for something that the peer must do, whether it is in MPI or not.
    #[inline(always)]
    pub fn wait<T>(&self, ready: impl FnMut() -> Option<T>) -> T {
        wait_until(self.waking_target(ready))
    }

    /// Wraps `ready`, so that it wakes the peer's progress thread once it has failed for long.
    #[inline(always)]
    pub fn waking_target<T, F: FnMut() -> Option<T>>(
        &self,
        mut ready: F,
    ) -> impl FnMut() -> Option<T> + use<T, F> {
        let (peer, mut lateness) = (self.peer, Lateness::of(self.peer));
        #[inline(always)]
        move || {
            let value = ready();
            if value.is_none() {
                lateness.grow();
                if recovery::has_failed(peer) {
                    Self::to(peer).write_off();
                }
            }
            value
        }
    }

    /// Counts all frames to a dead peer as answered. Its windows are broken, so the program hears of that.
    #[cold]
    fn write_off(&self) {
        self.awaited.borrow_mut().clear();
        self.awaited_bytes.set(0);
        self.confirmed.set(u64::MAX);
        note_activity();
    }

    /// Sends a frame that needs no answer, and gives its number.
    pub fn tell(&self, kind: u8, window: Handle, word: u64) -> u64 {
        self.wait(|| self.try_tell(kind, window, word))
    }

    /// The same, if the link has room now.
    #[inline]
    pub fn try_tell(&self, kind: u8, window: Handle, word: u64) -> Option<u64> {
        self.post(kind, [window.0.into(), word], 0, |_| ())
    }

    /// Sends a frame that gets an answer, and gives its number.
    pub fn ask(&self, kind: u8, window: Handle, word: u64) -> u64 {
        let number = self.tell(kind, window, word);
        self.expect(Awaited { number, into: Buffer::EMPTY, at: 0, len: 0 });
        number
    }

    /// The same, but a frame that finds no room is queued. It also tells whether that was so.
    pub fn ask_without_waiting(&self, kind: u8, window: Handle, word: u64) -> (u64, bool) {
        let posted = self.try_tell(kind, window, word);
        let number = posted.unwrap_or_else(|| {
            primary(|engine| engine.post_or_queue(self.peer, kind, [window.0.into(), word], 0, |_| ()));
            self.count_sent()
        });
        self.expect(Awaited { number, into: Buffer::EMPTY, at: 0, len: 0 });
        (number, posted.is_none())
    }

    /// The same for a frame with bulk data, which stays as it is until the answer has come.
    pub fn ask_with_bulk(&self, kind: u8, words: [u64; 2], data: Buffer) -> u64 {
        primary(|engine| engine.post_bulk(self.peer, kind, words, data));
        let number = self.count_sent();
        self.expect(Awaited { number, into: Buffer::EMPTY, at: 0, len: 0 });
        number
    }

    /// The same for a frame whose answer, or that answer's bulk data, fills `into`.
    pub fn ask_into(&self, kind: u8, words: [u64; 3], into: Buffer) -> u64 {
        let number = self.wait(|| self.post(kind, words, 0, |_| ()));
        self.expect(Awaited { number, into, at: 0, len: 0 });
        number
    }

    /// Where the bytes of the next answer go.
    pub fn next_destination(&self) -> Buffer {
        self.awaited.borrow().front().expect("an answer was asked for").into.clone()
    }

    /// Sends a piece of an operation, with its bytes of `operand`, and gives its number. What it fetches goes to
    /// `result`.
    ///
    /// With `confirm`, a frame that follows no unconfirmed operation wants an answer, so that a flush right after it sends nothing.
    #[inline(always)]
    pub fn request(
        &self,
        mut request: Request,
        plan: Option<&BiasedArc<Plan>>,
        [operand, result]: [&Buffer; 2],
        confirm: bool,
    ) -> u64 {
        let part = request.update.operand(request.at..request.at + request.len);
        if part.len() > SHORT {
            primary(|engine| engine.fetch_bounce_buffer(self.peer, wire::ACCESS, part.len()));
        }
        let number = self.wait(
            #[inline(always)]
            || {
                if request.fetches && !self.has_room_for_answer() {
                    return None;
                }
                request.wants_answer = request.fetches || confirm && self.has_confirmed(self.accessed.get());
                request.layout = plan.map(|plan| self.slot_of(plan));
                self.post(wire::ACCESS, request.to_words(), part.len(), |out| operand.read(part.start, out))
            },
        );
        self.accessed.set(number);
        if request.wants_answer {
            let len = if request.fetches { request.len } else { 0 };
            self.expect(Awaited { number, into: result.clone(), at: request.at, len });
        }
        number
    }

    #[inline(always)]
    fn post<const N: usize>(
        &self,
        kind: u8,
        words: [u64; N],
        len: usize,
        fill: impl Fn(&Bytes),
    ) -> Option<u64> {
        EndpointId::PRIMARY
            .get()
            .inspect(
                #[inline(always)]
                |engine| engine.post(self.peer, kind, words, len, fill),
            )
            .then(|| self.count_sent())
    }

    #[inline(always)]
    fn count_sent(&self) -> u64 {
        note_activity();
        self.sent.update(|sent| sent + 1);
        self.sent.get()
    }

    #[inline(always)]
    fn has_room_for_answer(&self) -> bool {
        self.awaited.borrow().len() < MOST_ANSWERS && self.awaited_bytes.get() < MOST_ANSWER_BYTES
    }

    #[inline(always)]
    fn expect(&self, awaited: Awaited) {
        self.asked.set(awaited.number);
        self.awaited_bytes.update(|bytes| bytes + awaited.len);
        self.awaited.borrow_mut().push_back(awaited);
    }

    /// The slot in which the peer has `plan`, once it has read what was sent so far.
    #[inline(never)]
    fn slot_of(&self, plan: &BiasedArc<Plan>) -> u8 {
        let mut told = self.told.borrow_mut();
        if let Some(slot) =
            told.iter().position(|known| known.as_ref().is_some_and(|known| BiasedArc::ptr_eq(known, plan)))
        {
            return slot as u8;
        }
        let slot = self.next_slot.replace((self.next_slot.get() + 1) % LAYOUTS);
        told[slot] = Some(plan.clone());
        let mut words = plan.describe();
        let bytes = Cell::from_mut(bytemuck::cast_slice_mut::<_, u8>(&mut words)).as_slice_of_cells();
        let mut pieces = bytes.chunks(endpoint::config().max_payload);
        while let Some(piece) = pieces.next() {
            let words = [slot as u64, (pieces.len() == 0).into()];
            primary(|engine| {
                engine
                    .post_or_queue(self.peer, wire::LAYOUT, words, piece.len(), |out| copy_bytes(out, piece))
            });
        }
        slot as u8
    }

    #[inline(always)]
    pub fn has_confirmed(&self, number: u64) -> bool {
        self.confirmed.get() >= number
    }

    /// Asks for an answer, unless one that will confirm frame `number` has been asked for.
    #[inline(always)]
    pub fn seek_confirmation(&self, number: u64) {
        if self.asked.get() < number {
            self.ask(wire::FLUSH, Handle::NULL, 0);
        }
    }

    #[inline(always)]
    pub fn await_confirmation(&self, number: u64) {
        self.seek_confirmation(number);
        self.wait(|| self.has_confirmed(number).then_some(()));
    }

    #[inline(always)]
    pub fn accept_answer(&self, bytes: &Bytes) {
        let awaited = self.awaited.borrow_mut().pop_front().expect("an answer was asked for");
        if !bytes.is_empty() {
            awaited.into.write(awaited.at, bytes);
        }
        self.awaited_bytes.update(|bytes| bytes - awaited.len);
        self.confirmed.set(awaited.number);
    }

    pub fn accept_notice(&self, kind: u8, window: Handle, word: u64) {
        // The first refusal is the one to report.
        let earlier = if kind == wire::REFUSED { self.take_notice(kind, window) } else { None };
        self.notices.borrow_mut().push_back((kind, window, earlier.unwrap_or(word)));
    }

    pub fn drop_notices(&self, window: Handle) {
        self.notices.borrow_mut().retain(|notice| notice.1 != window);
    }

    #[inline(always)]
    pub fn has_any_notice(&self) -> bool {
        !self.notices.borrow().is_empty()
    }

    #[inline]
    pub fn has_notice(&self, kind: u8, window: Handle) -> bool {
        self.notices.borrow().iter().any(|notice| (notice.0, notice.1) == (kind, window))
    }

    /// The last word of the oldest such notice from the peer's `window`.
    #[inline]
    pub fn take_notice(&self, kind: u8, window: Handle) -> Option<u64> {
        let mut notices = self.notices.borrow_mut();
        let index = notices.iter().position(|notice| (notice.0, notice.1) == (kind, window))?;
        notices.remove(index).map(|notice| notice.2)
    }
}
