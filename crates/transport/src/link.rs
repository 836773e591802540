//! Frames both ways between one endpoint and the same endpoint of one peer, on this node or another.

use crate::channel::{Channel, Head, Receipt};
use crate::doorbell::Doorbell;
use crate::fifo::Content;
use crate::remote::{RemoteLink, Span};
use crate::ring::{Payload, WORDS, Words};
use crate::route::{Rings, Route};
use crate::shm::{Direct, Multicast};
use crate::{Bytes, Process, start_of};
use std::cell::Cell;
use std::rc::Rc;

/// It shares no cache line with another endpoint's.
#[repr(align(128))]
pub struct Link {
    /// A remote link never has any. So one comparison finds the way of a frame between busy peers.
    rings: Rings,
    /// That of a peer on this node.
    bell: *const Doorbell,
    path: Path,
    pub(crate) peer: Process,
    job_start: Process,
    /// Whether there is a [`Frame`] that is not in a ring. A second one would keep a payload that the first one's release frees.
    is_being_read: Cell<bool>,
}

pub(crate) enum Path {
    Local(Box<Route<Direct>>),
    Remote(Rc<dyn RemoteLink>),
}

/// The oldest frame from a peer, read in place. It stays the oldest until it is released.
pub struct Frame<'a> {
    link: Reading<'a>,
    // No byte of this is padding, which the compiler would copy about with each frame.
    kind: u32,
    words: &'a Words,
    payload: &'a Bytes,
    /// The sender's multicast buffer, if the payload lies in one.
    multicast: Option<u8>,
    receipt: Receipt,
}

struct Reading<'a>(&'a Link);

impl Drop for Reading<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.is_being_read.set(false);
    }
}

impl Frame<'_> {
    #[inline(always)]
    pub fn kind(&self) -> u8 {
        self.kind as u8
    }

    /// Those beyond the number that was sent are meaningless.
    #[inline(always)]
    pub fn words<const N: usize>(&self) -> [u64; N] {
        // Volatile, so that the loads are not merged. The fast box's words have just been stored one by one, and a wider load
        // would wait for those stores.
        // SAFETY: it is a cell's own pointer.
        std::array::from_fn(|index| unsafe { self.words[index].as_ptr().read_volatile() })
    }

    #[inline(always)]
    pub fn payload(&self) -> &Bytes {
        self.payload
    }

    /// The length of the frame's bulk transfer, or 0.
    #[inline]
    pub fn bulk_len(&self) -> usize {
        self.link.0.remote().map_or(0, RemoteLink::bulk_len)
    }

    /// Names the place for the bulk transfer. The peer counts as lost if the frame is released without one of that length.
    ///
    /// Without a token, the link's next frame is of the kind [`LANDED`](crate::LANDED). With one, later frames may get ahead
    /// of the data, and [`Completion::Landed`](crate::Completion::Landed) follows.
    pub fn land(&self, place: Span, token: Option<u64>) {
        self.link.0.remote().expect("the link has bulk transfers").land(place, token);
    }

    /// Makes way for the next frame.
    #[inline(always)]
    pub fn release(self) {
        let link = self.link.0;
        if let Some(place) = self.multicast {
            link.release_multicast(place);
        }
        let Some(channel) = link.rings.incoming() else { return link.release_without_ring() };
        let Self { link: reading, kind, words, payload, receipt, .. } = self;
        std::mem::forget(reading);
        channel.release(Head { kind: kind as u8, words, payload: Payload::Here(payload), receipt });
        // The peer may have gone to sleep on a full ring.
        link.ring_if(true);
    }
}

impl Link {
    pub(crate) fn new(path: Path, peer: Process, job_start: Process) -> Self {
        let bell = if let Path::Local(local) = &path { local.pair.bell() } else { std::ptr::null() };
        Self { rings: Rings::default(), bell, path, peer, job_start, is_being_read: Cell::new(false) }
    }

    /// For a link that has rings.
    #[inline(always)]
    fn ring_if(&self, has_news: bool) -> bool {
        if has_news {
            // SAFETY: the peer is on this node, and the link keeps the memory of its job.
            unsafe { &*self.bell }.ring();
        }
        has_news
    }

    /// Closes rings that are not needed any more. Tells whether polls must go on looking at this link.
    pub(crate) fn tend(&self) -> bool {
        self.local().is_some_and(|local| local.tend(&self.rings))
    }

    #[inline(always)]
    fn local(&self) -> Option<&Route<Direct>> {
        if let Path::Local(local) = &self.path { Some(local) } else { None }
    }

    #[inline(always)]
    fn remote(&self) -> Option<&dyn RemoteLink> {
        if let Path::Remote(remote) = &self.path { Some(&**remote) } else { None }
    }

    #[inline(always)]
    pub fn peer(&self) -> Process {
        self.peer
    }

    /// This process's number for rank 0 of the peer's job.
    #[inline(always)]
    pub fn job_start(&self) -> Process {
        self.job_start
    }

    /// Whether frames come only through [`Transport::poll`](crate::Transport::poll).
    #[inline(always)]
    pub fn needs_polls(&self) -> bool {
        self.remote().is_some()
    }

    /// Sends a frame, if there is room for it now. `fill` writes the payload in its place.
    #[inline(always)]
    pub fn post<const N: usize>(
        &self,
        kind: u8,
        words: [u64; N],
        len: usize,
        fill: impl FnOnce(&Bytes),
    ) -> bool {
        #[inline(never)]
        fn post_without_ring<const N: usize>(
            link: &Link,
            kind: u8,
            words: &[u64; N],
            len: usize,
            fill: impl FnOnce(&Bytes),
        ) -> bool {
            let mut fill = Some(fill);
            let fill = &mut |payload: &Bytes| _ = fill.take().map(|fill| fill(payload));
            match &link.path {
                Path::Local(local) => local.write(&link.rings, kind, words, len, Content::Fill(fill)),
                Path::Remote(remote) => remote.post(kind, words, len, fill),
            }
        }
        match self.rings.outgoing() {
            Some(channel) => self.ring_if(channel.write(kind, words, len, fill)),
            None => post_without_ring(self, kind, &{ words }, len, fill),
        }
    }

    /// The same for a payload that has been written for several peers. This peer is one of its readers.
    pub fn post_multicast<const N: usize>(&self, kind: u8, words: [u64; N], payload: &mut Multicast) -> bool {
        let (bytes, len) = (payload.bytes(), payload.len());
        if let (Some(local), Some(place)) = (self.local(), payload.place()) {
            let is_posted = match self.rings.outgoing() {
                Some(channel) => self.ring_if(channel.write_elsewhere(kind, words, len, place)),
                None => local.write(&self.rings, kind, &{ words }, len, Content::Elsewhere(place)),
            };
            if is_posted {
                local.pair.count_as_reader(payload);
            }
            return is_posted;
        }
        // SAFETY: both have that length.
        self.post(kind, words, len, |out| unsafe { start_of(out).copy_from(start_of(bytes), len) })
    }

    #[inline]
    pub fn has_bulk(&self) -> bool {
        self.remote().is_some_and(RemoteLink::has_bulk)
    }

    /// Sends a frame with a bulk transfer, whose length becomes its last word. There is always room. Tells whether the data
    /// has left already. If not, and there is a token, [`Completion::Sent`](crate::Completion::Sent) follows.
    pub fn post_bulk<const N: usize>(
        &self,
        kind: u8,
        words: [u64; N],
        data: Span,
        token: Option<u64>,
    ) -> bool {
        assert!(N < WORDS && data.len() > 0);
        self.remote().expect("the link has bulk transfers").post_bulk(kind, &words, data, token)
    }

    /// Whether the pair uses rings, as this end's next frame will, and not FIFOs or the network.
    #[inline]
    pub fn has_rings(&self) -> bool {
        self.rings.outgoing().is_some()
    }

    /// The unit of the bounce buffers, while the link has any.
    #[inline]
    pub fn bounce_block_len(&self) -> Option<usize> {
        self.rings.outgoing().map(Channel::bounce_block_len)
    }

    /// Whether a payload of `len` bytes would have to take the ring, although a frame of one of these kinds waits to be read, or
    /// is being read. Bounce buffers are likely to come with it or behind it.
    #[inline]
    pub fn awaits_bounce_buffer(&self, len: usize, kinds: &[u8]) -> bool {
        self.rings.outgoing().is_some_and(|channel| channel.lacks_bounce_buffer(len))
            && self.rings.incoming().and_then(Channel::peek).is_some_and(|head| kinds.contains(&head.kind))
    }

    /// Whether the peer asks that long messages be held back.
    #[inline]
    pub fn is_congested(&self) -> bool {
        match &self.path {
            Path::Local(local) => local.pair.is_congested(),
            Path::Remote(remote) => remote.is_congested(),
        }
    }

    /// The way into the memory of another process of this node.
    #[inline]
    pub fn direct(&self) -> Option<&Direct> {
        Some(&self.local()?.pair).filter(|direct| !direct.is_loopback())
    }

    /// Wakes a peer on this node without a frame.
    pub fn wake(&self) {
        self.local().inspect(|local| local.pair.bell().ring());
    }

    /// A remote peer has its progress thread woken by the frames themselves.
    pub fn wake_progress_thread(&self) {
        self.local().inspect(|local| local.pair.progress_bell().ring());
    }

    #[inline(always)]
    pub fn has_frame(&self) -> bool {
        match self.rings.incoming() {
            Some(channel) => channel.is_ready(),
            None => self.has_frame_without_ring(),
        }
    }

    #[inline(always)]
    pub fn has_frame_in_ring(&self) -> bool {
        self.rings.incoming().is_some_and(Channel::is_ready)
    }

    #[inline(never)]
    fn has_frame_without_ring(&self) -> bool {
        match &self.path {
            Path::Local(local) => local.has_frame(&self.rings),
            Path::Remote(remote) => remote.peek().is_some(),
        }
    }

    /// A link has one frame at a time, and may panic if it is asked for a second.
    #[inline(always)]
    pub fn peek(&self) -> Option<Frame<'_>> {
        match self.rings.incoming() {
            Some(channel) => Some(self.frame(channel.peek()?)),
            None => {
                // Taken apart, so that the other arm's frame need not lie in memory too.
                let Frame { link, kind, words, payload, multicast, receipt } = self.peek_without_ring()?;
                std::mem::forget(link);
                Some(Frame { link: Reading(self), kind, words, payload, multicast, receipt })
            }
        }
    }

    #[inline(always)]
    fn frame<'a>(&'a self, Head { kind, words, payload, receipt }: Head<'a>) -> Frame<'a> {
        let (payload, multicast) = match payload {
            Payload::Here(bytes) => (bytes, None),
            Payload::Elsewhere { place, len } => (self.multicast_payload(place, len), Some(place)),
        };
        Frame { link: Reading(self), kind: kind.into(), words, payload, multicast, receipt }
    }

    #[inline(never)]
    fn peek_without_ring(&self) -> Option<Frame<'_>> {
        let head = match &self.path {
            // SAFETY: releasing a frame consumes it, and the check below allows no second one.
            Path::Local(local) => unsafe { local.peek(&self.rings) }?,
            Path::Remote(remote) => {
                let (kind, words, payload) = remote.peek()?;
                Head { kind, words, payload: Payload::Here(payload), receipt: Receipt::default() }
            }
        };
        // The rings may have opened just now.
        assert!(
            !self.is_being_read.replace(self.rings.incoming().is_none()),
            "the link's frame is being read already"
        );
        Some(self.frame(head))
    }

    #[inline(never)]
    fn release_without_ring(&self) {
        match &self.path {
            Path::Local(local) => local.release(&self.rings),
            Path::Remote(remote) => remote.release(),
        }
    }

    #[inline(never)]
    fn release_multicast(&self, place: u8) {
        self.local().inspect(|local| local.pair.release_multicast(place));
    }

    #[inline(never)]
    fn multicast_payload(&self, place: u8, len: usize) -> &Bytes {
        self.local().expect("only shared memory has such frames").pair.multicast_buffers().payload(place, len)
    }
}
