//! An endpoint's end of its FIFO. It sorts the frames into a queue for each writer, in private memory.
//!
//! So a frame that must wait for its receive is in nobody else's way. A writer whose queue gets long is held back, as it
//! would be by a full ring.

use crate::channel::{Head, Receipt};
use crate::fifo::{Arrival, Fifo, Reader};
use crate::ring::{Payload, WORDS};
use crate::spares::{Memory, Spares};
use crate::{bytes_at, start_of};
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::NonNull;
use std::rc::Rc;
use tutti_sys::sync::AtomicU64;

/// A writer is held back once its queue has this many bytes, and until it has half as many.
const LONGEST_QUEUE: usize = 64 << 10;
/// An empty queue keeps room for this many frames.
const SPARE_ROOM: usize = 4;
/// For the accounts of traffic, each so many bytes of a payload count as one more frame.
const BYTES_A_FRAME: usize = 8 << 10;

/// Lets one comparison tell whether an endpoint's inboxes need attention: it holds the value that a FIFO's next label has
/// while they do not.
#[derive(Clone)]
pub struct Alert(Rc<Cell<u64>>);

impl Alert {
    /// No label has this value.
    const RAISED: u64 = u64::MAX;

    pub fn raised() -> Self {
        Self(Rc::new(Cell::new(Self::RAISED)))
    }

    pub fn raise(&self) {
        self.0.set(Self::RAISED);
    }

    pub fn lower(&self, label: u64) {
        self.0.set(label);
    }

    #[inline(always)]
    pub fn is_due(&self, label: u64) -> bool {
        self.0.get() != label
    }
}

/// A copy of a frame. Its memory stays in place while the queue grows.
struct Copied {
    kind: u8,
    elsewhere: Option<u8>,
    len: u32,
    /// The words, and from the next unit on the payload.
    memory: NonNull<[MaybeUninit<u128>]>,
}

impl Copied {
    const PAYLOAD_AT: usize = (8 * WORDS).next_multiple_of(size_of::<u128>());

    fn of(frame: &Arrival, spares: &Spares) -> Self {
        let (bytes, elsewhere, len) = match frame.payload {
            Payload::Here(bytes) => (bytes, None, bytes.len()),
            Payload::Elsewhere { place, len } => (&[][..], Some(place), len),
        };
        let memory = NonNull::from(Box::leak(spares.take(Self::PAYLOAD_AT + bytes.len())));
        let start = memory.as_ptr().cast::<u8>();
        // SAFETY: the new memory has room for both.
        unsafe {
            start.copy_from_nonoverlapping(frame.words.as_ptr().cast(), 8 * WORDS);
            tutti_sys::copy::copy(start_of(bytes), start.add(Self::PAYLOAD_AT), bytes.len());
        }
        Self { kind: frame.kind, elsewhere, len: len as u32, memory }
    }

    fn into_memory(self) -> Memory {
        // SAFETY: it is the box that `of` has leaked, and nothing drops it again.
        unsafe { Box::from_raw(ManuallyDrop::new(self).memory.as_ptr()) }
    }

    /// A payload that lies elsewhere counts too, which bounds how much of that memory one slow reader can hold.
    fn footprint(&self) -> usize {
        size_of::<Self>() + Self::PAYLOAD_AT + self.len as usize
    }
}

impl Drop for Copied {
    fn drop(&mut self) {
        // SAFETY: it is the box that `of` has leaked.
        drop(unsafe { Box::from_raw(self.memory.as_ptr()) });
    }
}

#[derive(Default)]
struct Queue {
    frames: RefCell<VecDeque<Copied>>,
    bytes: Cell<usize>,
    is_held_back: Cell<bool>,
    /// Whether the writer has been listed since it was last struck off.
    is_listed: Cell<bool>,
}

pub struct Inbox {
    reader: Reader,
    queues: Box<[OnceCell<Box<Queue>>]>,
    spares: Spares,
    newly_listed: RefCell<Vec<usize>>,
    dead: RefCell<Vec<usize>>,
    /// The frames that this endpoint has sent and received through FIFOs. It wraps round.
    traffic: Cell<u32>,
    alert: Alert,
    wake: Box<dyn Fn(usize)>,
}

impl Inbox {
    pub fn new(fifo: Fifo, writers: usize, alert: Alert, wake: Box<dyn Fn(usize)>) -> Self {
        let (reader, queues) = (Reader::new(fifo), (0..writers).map(|_| OnceCell::new()).collect());
        let (spares, newly_listed, dead, traffic) = Default::default();
        Self { reader, queues, spares, newly_listed, dead, traffic, alert, wake }
    }

    fn queue(&self, writer: usize) -> &Queue {
        self.queues[writer].get_or_init(Box::default)
    }

    pub fn vacant_label(&self) -> Option<(&AtomicU64, u64)> {
        self.reader.vacant_label()
    }

    pub fn is_fifo_empty(&self) -> bool {
        self.reader.is_empty()
    }

    pub(crate) fn ask_for_attention(&self) {
        self.alert.raise();
    }

    /// For a writer that will never run again. Its frames that are still in the FIFO are dropped.
    pub fn note_death(&self, writer: usize) {
        self.dead.borrow_mut().push(writer);
        self.alert.raise();
    }

    pub(crate) fn is_dead(&self, writer: usize) -> bool {
        self.dead.borrow().contains(&writer)
    }

    pub(crate) fn traffic(&self) -> u32 {
        self.traffic.get()
    }

    /// Adds a frame to the traffic, and tells what it counts as.
    pub fn count(&self, len: usize) -> u32 {
        let frames = 1 + (len / BYTES_A_FRAME) as u32;
        self.traffic.update(|traffic| traffic.wrapping_add(frames));
        self.alert.raise();
        frames
    }

    /// Asks that polls look at this writer's link, unless they do.
    pub(crate) fn list(&self, writer: usize) {
        if !self.queue(writer).is_listed.replace(true) {
            self.newly_listed.borrow_mut().push(writer);
            self.alert.raise();
        }
    }

    pub(crate) fn strike_off(&self, writer: usize) {
        self.queue(writer).is_listed.set(false);
    }

    pub fn take_listed(&self, visit: impl FnMut(usize)) {
        self.newly_listed.borrow_mut().drain(..).for_each(visit);
    }

    /// Moves the frames that have come to their queues.
    pub fn fetch(&self) {
        let take = |frame: Arrival| {
            if self.is_dead(frame.writer) {
                return;
            }
            let (queue, copy) = (self.queue(frame.writer), Copied::of(&frame, &self.spares));
            self.count(copy.len as usize);
            self.list(frame.writer);
            queue.bytes.update(|bytes| bytes + copy.footprint());
            queue.frames.borrow_mut().push_back(copy);
            if queue.bytes.get() > LONGEST_QUEUE && !queue.is_held_back.replace(true) {
                self.reader.fifo.held_back().insert(frame.writer);
            }
        };
        self.reader.read(&self.dead.borrow(), take, &self.wake);
    }

    pub(crate) fn next_kind(&self, writer: usize) -> Option<u8> {
        self.queue(writer).frames.borrow().front().map(|frame| frame.kind)
    }

    /// # Safety
    /// The frame is not used after [`Self::pop`].
    pub(crate) unsafe fn peek(&self, writer: usize) -> Option<Head<'_>> {
        let frames = self.queue(writer).frames.borrow();
        let &Copied { kind, elsewhere, len, memory } = frames.front()?;
        let (start, len) = (memory.as_ptr().cast::<u8>(), len as usize);
        // SAFETY: `Copied::of` has written both, and the caller's contract keeps the memory.
        unsafe {
            let payload = match elsewhere {
                Some(place) => Payload::Elsewhere { place, len },
                None => Payload::Here(bytes_at(start.add(Copied::PAYLOAD_AT), len)),
            };
            Some(Head { kind, words: &*start.cast(), payload, receipt: Receipt::default() })
        }
    }

    pub(crate) fn pop(&self, writer: usize) {
        let queue = self.queue(writer);
        let mut frames = queue.frames.borrow_mut();
        let frame = frames.pop_front().expect("the frame has been seen");
        queue.bytes.update(|bytes| bytes - frame.footprint());
        self.spares.give_back(frame.into_memory());
        if frames.is_empty() {
            frames.shrink_to(SPARE_ROOM);
            self.alert.raise();
        }
        if queue.bytes.get() <= LONGEST_QUEUE / 2 && queue.is_held_back.replace(false) {
            self.reader.fifo.held_back().remove(writer);
            (self.wake)(writer);
        }
    }
}
