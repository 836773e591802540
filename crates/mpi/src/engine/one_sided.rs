//! What one-sided communication needs of the engine: frames that bypass matching, and ways to reach a peer.

use super::Engine;
use super::send::Opening;
use crate::group::Process;
use std::cell::Cell;
use tutti_transport::{Bytes, Link, Reach, Region};

/// Frames of this kind and the later ones go to `rma::serve`.
pub const ONE_SIDED: u8 = 64;

/// A frame that waits for room.
pub(super) struct Queued {
    kind: u8,
    words: [u64; 2],
    payload: Box<Bytes>,
}

impl Queued {
    pub fn post(&self, link: &Link) -> bool {
        link.post(self.kind, self.words, self.payload.len(), |out| {
            crate::buffer::copy_bytes(out, &self.payload)
        })
    }
}

impl Engine {
    /// Sends a frame, if it can leave now.
    #[inline(always)]
    pub fn post<const N: usize>(
        &mut self,
        peer: Process,
        kind: u8,
        words: [u64; N],
        len: usize,
        fill: impl FnOnce(&Bytes),
    ) -> bool {
        self.open_link(peer).is_some_and(|link| link.post(kind, words, len, fill))
    }

    /// Sends a frame of at most two words now or later. `fill` runs once, now.
    #[inline(always)]
    pub fn post_or_queue<const N: usize>(
        &mut self,
        peer: Process,
        kind: u8,
        words: [u64; N],
        len: usize,
        fill: impl Fn(&Bytes),
    ) {
        const { assert!(N <= 2) };
        if !self.post(peer, kind, words, len, &fill) {
            self.queue(peer, kind, std::array::from_fn(|at| words.get(at).copied().unwrap_or(0)), len, &fill);
        }
    }

    #[cold]
    fn queue(&mut self, peer: Process, kind: u8, words: [u64; 2], len: usize, fill: &dyn Fn(&Bytes)) {
        let payload = vec![Cell::new(0); len].into_boxed_slice();
        fill(&payload);
        self.enqueue(peer, Opening::OneSided(Queued { kind, words, payload }));
    }

    /// Whether each of the two can map the other's heap.
    pub fn is_on_host(&self, peer: Process) -> bool {
        match self.neighbor_of(peer) {
            Some(neighbor) => neighbor.line(peer).is_some(),
            None => crate::world::job().local_index(peer as usize).is_some(),
        }
    }

    pub fn reach(&mut self, peer: Process, region: Region, len: usize) -> Option<Reach> {
        if peer == crate::world::process() {
            return Some(Reach::Mapped(std::ptr::with_exposed_provenance_mut(region.address)));
        }
        self.link(peer).reach(region, len)
    }

    /// The same for memory that the program has asked to share, which it may even if `TUTTI_TRANSPORT` forces the network.
    pub fn reach_on_host(&mut self, peer: Process, region: Region, len: usize) -> Option<Reach> {
        if self.is_far(peer) {
            self.side_link(peer)?.reach(region, len)
        } else {
            self.reach(peer, region, len)
        }
    }

    /// Wakes a peer on this host that waits for something other than a frame.
    pub fn wake(&mut self, peer: Process) {
        if self.is_far(peer) { _ = self.side_link(peer).map(Link::wake) } else { self.link(peer).wake() }
    }

    pub fn wake_helper_of(&mut self, peer: Process) {
        self.link(peer).wake_helper();
    }
}
