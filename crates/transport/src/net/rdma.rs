//! What only a fabric can do: move data between two processes' memories with no frame.

use super::Network;
use super::link::NetworkLink;
use super::ofi::{Ofi, Way};
use crate::{Process, RdmaAddress, Span};
use tutti_sys::remote::Direction;

impl Network {
    fn with_fabric<R>(&self, work: impl FnOnce(&mut Ofi) -> Option<R>) -> Option<R> {
        let mut state = self.context.shared.lock();
        let result = state.carrier.ofi().and_then(work);
        self.context.shared.leave(state);
        result
    }

    fn with_link<R>(
        &self,
        peer: Process,
        work: impl FnOnce(&NetworkLink, &mut Ofi) -> Option<R>,
    ) -> Option<R> {
        let link = self.link(self.id_of(peer)?)?;
        self.with_fabric(|ofi| work(&link, ofi))
    }

    /// Pre-posts a receive that the peer's data will fill, if a fabric can take that memory. Gives the tag to put in the CTS.
    /// [`Completion::Landed`](crate::Completion::Landed) follows.
    pub fn prepost(&self, peer: Process, place: Span, token: u64) -> Option<u64> {
        self.with_link(peer, |link, ofi| ofi.prepost(link.id, (place, Some(token))))
    }

    /// Whether the buffers of a pre-posted receive and of its send may be on a GPU.
    pub fn takes_gpu_memory(&self) -> bool {
        self.with_fabric(|ofi| ofi.takes_gpu_memory().then_some(())).is_some()
    }

    /// Sends to the peer's pre-posted receive. [`Completion::Sent`](crate::Completion::Sent) follows, unless the data is on a GPU
    /// and is refused. Tells whether it follows.
    pub fn send_preposted(&self, peer: Process, tag: u64, data: Span, token: u64) -> bool {
        let sent = self.with_link(peer, |link, ofi| {
            Some(ofi.send_preposted(link.id, tag, (data, Some(token))).inspect(|()| link.count(0)))
        });
        sent.expect("a receive is pre-posted only for a peer that has sent over the fabric").is_some()
    }

    /// Lets peers read and write the memory, if a fabric can.
    ///
    /// # Safety
    /// It may be read and written until [`Self::withdraw`].
    pub unsafe fn expose(&self, memory: *mut [u8]) -> Option<RdmaAddress> {
        self.with_fabric(|ofi| ofi.expose(memory))
    }

    pub fn withdraw(&self, start: RdmaAddress) {
        self.context.shared.lock().carrier.ofi().into_iter().for_each(|ofi| ofi.withdraw(start));
    }

    /// From which length on a read or write of the peer's memory is better than frames. None while there is no way.
    pub fn shortest_access(&self, peer: Process) -> Option<usize> {
        self.with_link(peer, |link, ofi| ofi.shortest_access(link.id))
    }

    /// Starts a read or write of memory that the peer has exposed, once [`Self::shortest_access`] has found a way. Gives
    /// its number, from 1 on. The bytes are in use until [`Self::accesses`] has reached that.
    pub fn access(&self, peer: Process, direction: Direction, place: RdmaAddress, local: Span) -> u64 {
        let way = if direction == Direction::Write { Way::Write(place) } else { Way::Read(place) };
        let access = self.with_link(peer, |link, ofi| {
            link.count(0);
            let number = link.accesses.borrow_mut().begin();
            ofi.access(link.id, way, (local, Some(number)));
            Some(number + 1)
        });
        access.expect("a fabric reaches the peer")
    }

    /// The number up to which all reads and writes of the peer's memory are done, at both ends.
    pub fn accesses(&self, peer: Process) -> u64 {
        self.id_of(peer).and_then(|id| self.link(id)).map_or(0, |link| link.accesses.borrow().ended())
    }
}
