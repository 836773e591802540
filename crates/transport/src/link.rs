//! Frames both ways between this process and one peer, on this host or another.
//!
//! The paths that every frame takes do not ask where the peer is. A link over the network has rings too, and a doorbell
//! that is always armed: the cold path that would wake a sleeper moves the frame instead.

use crate::Bytes;
use crate::channel::{Channel, Head};
use crate::net::Far;
use crate::ring::Payload;
use crate::shm::{Door, Near, Reach, Region, Staged};
use std::sync::atomic::Ordering::Relaxed;

pub struct Link {
    channel: Channel,
    door: &'static Door,
    peer: usize,
    first: usize,
    end: End,
}

pub(crate) enum End {
    Near(Near),
    Far(&'static Far),
}

/// The oldest frame from a peer, read in place.
pub struct Frame<'a> {
    link: &'a Link,
    head: Head<'a>,
}

impl Frame<'_> {
    #[inline(always)]
    pub fn kind(&self) -> u8 {
        self.head.kind
    }

    #[inline(always)]
    pub fn words<const N: usize>(&self) -> [u64; N] {
        self.head.words()
    }

    #[inline(always)]
    pub fn payload(&self) -> &Bytes {
        match self.head.payload {
            Payload::Here(bytes) => bytes,
            Payload::Elsewhere { place, len } => self.link.payload_elsewhere(place, len),
        }
    }

    /// Makes way for the next frame.
    #[inline(always)]
    pub fn release(self) {
        if let Payload::Elsewhere { place, .. } = self.head.payload {
            self.link.release_elsewhere(place);
        }
        self.link.channel.release(self.head);
        // The peer may have gone to sleep on a full ring.
        if self.link.door.bell.is_armed() {
            self.link.tell_of_room();
        }
    }
}

impl Link {
    pub(crate) fn new(channel: Channel, door: &'static Door, [first, peer]: [usize; 2], end: End) -> Self {
        Self { channel, door, peer, first, end }
    }

    /// The rest of a link to a process on this host.
    #[inline]
    pub fn near(&self) -> Option<&Near> {
        if let End::Near(near) = &self.end { Some(near) } else { None }
    }

    /// The rest of a link over the network.
    #[inline]
    pub fn far(&self) -> Option<&'static Far> {
        if let End::Far(far) = self.end { Some(far) } else { None }
    }

    /// This process's number for rank 0 of the peer's job: 0 unless the link crosses a bridge.
    #[inline(always)]
    pub fn first(&self) -> usize {
        self.first
    }

    #[inline(always)]
    pub fn peer(&self) -> usize {
        self.peer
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
        self.ring_if(self.channel.write(kind, words, len, fill), N)
    }

    /// Sends a frame whose payload is on this process's stage, if there is room for it now.
    pub fn post_staged<const N: usize>(&self, kind: u8, words: [u64; N], staged: &Staged) -> bool {
        self.ring_if(self.channel.write_elsewhere(kind, words, staged.len, staged.place), N)
    }

    #[inline(always)]
    fn ring_if(&self, posted: bool, words: usize) -> bool {
        if posted && self.door.bell.is_armed() {
            self.tell_of_frame(words);
        }
        posted
    }

    #[inline]
    pub fn is_congested(&self) -> bool {
        self.door.is_congested.load(Relaxed)
    }

    /// Wakes a peer on this host without a frame.
    pub fn wake(&self) {
        self.near().inspect(|_| self.door.bell.ring());
    }

    /// A peer on another host has its helper woken by the frames themselves.
    pub fn wake_helper(&self) {
        self.door.helper_bell.ring();
    }

    #[inline(always)]
    pub fn has_frame(&self) -> bool {
        self.channel.is_ready()
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<Frame<'_>> {
        Some(Frame { link: self, head: self.channel.peek()? })
    }

    /// How to get at `len` bytes of a region that the peer described, if there is a way.
    pub fn reach(&self, region: Region, len: usize) -> Option<Reach> {
        self.near()?.reach(region, len)
    }

    #[inline(never)]
    fn payload_elsewhere(&self, place: u8, len: usize) -> &Bytes {
        match &self.end {
            End::Near(near) => near.stage().payload(place, len),
            End::Far(far) => far.payload(),
        }
    }

    #[inline(never)]
    fn release_elsewhere(&self, place: u8) {
        self.near().inspect(|near| near.stage().release(place));
    }

    #[cold]
    #[inline(never)]
    fn tell_of_frame(&self, words: usize) {
        self.far().map_or_else(|| self.wake(), |far| far.forward(words));
    }

    #[cold]
    #[inline(never)]
    fn tell_of_room(&self) {
        self.far().map_or_else(|| self.wake(), Far::release);
    }
}
