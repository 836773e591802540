//! Data that moves between two processes' own memories, as one operation: a tagged message, a write or a read.
//!
//! The provider registers that memory, through its cache.

use super::Ofi;
use super::endpoint::{Registration, Way};
use super::operation::{Memory, Operation};
use super::{ffi, peer};
use crate::RdmaAddress;
use crate::net::outbox::Loan;
use crate::net::peer_id::endpoint_of;

/// Pre-posted receives must not fill the provider's queue: their data may come behind a transfer that has no receive yet.
const MOST_PREPOSTED: usize = 64;
/// Without RDMA, a read or write needs the peer's processor as a frame does, and is worth its own message from this length.
const SHORTEST_EMULATED: usize = 64 << 10;

/// Each loan comes back among the [`ended`](Self::ended) ones.
impl Ofi {
    /// Names the place for the peer's next bulk transfer that follows a frame.
    pub(in crate::net) fn expect_bulk(&mut self, id: usize, place: Loan) {
        let (number, tag) = self.peer(id).begin_landing();
        self.submit(Operation::on_loan(id, Way::Receive(Some(tag)), place, Some(number)));
    }

    /// Posts the receive for a bulk transfer that no frame will announce, and gives its tag.
    pub(in crate::net) fn prepost(&mut self, id: usize, place: Loan) -> Option<u64> {
        (self.pending_preposted < MOST_PREPOSTED && self.peer(id).is_received_from()).then_some(())?;
        let on_gpu = self.register_if_on_gpu(&place, ffi::RECV)?;
        (self.preposted, self.pending_preposted) = (self.preposted + 1, self.pending_preposted + 1);
        let tag = peer::preposted_tag(self.preposted);
        let mut operation = Operation::on_loan(id, Way::Receive(Some(tag)), place, None);
        operation.on_gpu = on_gpu;
        self.submit(operation);
        Some(tag)
    }

    /// `None` if the data is on a GPU, and is refused.
    pub(in crate::net) fn send_preposted(&mut self, id: usize, tag: u64, data: Loan) -> Option<()> {
        let on_gpu = self.register_if_on_gpu(&data, ffi::SEND)?;
        self.peer(id).begin_preposted();
        let mut operation = Operation::on_loan(id, Way::Send(Some(tag)), data, None);
        operation.on_gpu = on_gpu;
        self.submit(operation);
        Some(())
    }

    pub(in crate::net) fn takes_gpu_memory(&self) -> bool {
        self.endpoint.takes_gpu_memory && !self.is_closed
    }

    /// `None` if it is refused.
    fn register_if_on_gpu(&mut self, (span, _): &Loan, access: u64) -> Option<Option<Registration>> {
        let Some(gpu) = span.gpu else { return Some(None) };
        self.exposures += 1;
        let key = peer::digest(&self.me, b"key", [self.me.rank, self.exposures]);
        self.takes_gpu_memory()
            .then(|| self.endpoint.register_on_gpu(span.as_ptr(), gpu, access, key).ok())?
            .map(Some)
    }

    /// Lets peers read and write the memory until it is withdrawn. Its key is as hard to guess as the provider allows.
    pub(in crate::net) fn expose(&mut self, memory: *mut [u8]) -> Option<RdmaAddress> {
        self.exposures += 1;
        let key = peer::digest(&self.me, b"key", [self.me.rank, self.exposures]);
        let registration = (!self.is_closed).then(|| self.endpoint.register(memory, key).ok())??;
        self.exposed.push(registration);
        self.exposed.last().map(|registration| registration.start)
    }

    pub(in crate::net) fn withdraw(&mut self, start: RdmaAddress) {
        self.exposed.iter().position(|it| it.start == start).map(|at| self.exposed.swap_remove(at));
    }

    /// From which length on a read or write of the peer's memory is better than frames. None if there is no way.
    pub(in crate::net) fn shortest_access(&mut self, id: usize) -> Option<usize> {
        self.peer(id).is_sent_to().then_some(if self.endpoint.has_rdma { 1 } else { SHORTEST_EMULATED })
    }

    /// Starts a read or a write. A short write is injected, so that its source need not be registered.
    pub(in crate::net) fn access(&mut self, id: usize, mut way: Way, loan: Loan) {
        if let Way::Write(place) = way
            && loan.0.len() <= self.endpoint.longest_injected
        {
            way = Way::InjectWrite(place);
        }
        self.submit(Operation::on_loan(id, way, loan, None));
        if !self.endpoint.has_rdma {
            // The access leaves no completion there, so this tells the peer's network thread that it is needed.
            self.peer(id).owes_answer = true;
            self.list(id);
        }
    }

    /// Whether all that the endpoint has lent for sending, writing or reading has come back.
    pub(in crate::net) fn is_settled(&mut self, endpoint: usize) -> bool {
        let is_lent = |it: &&mut Operation| matches!(&it.memory, Memory::Lent(lent) if lent.loan.is_some());
        let lent = self.operations.iter().filter(|it| !it.is_receive() && is_lent(it)).map(|it| it.peer);
        self.ended.iter().map(|it| it.0).chain(lent).all(|id| endpoint_of(id) != endpoint)
    }
}
