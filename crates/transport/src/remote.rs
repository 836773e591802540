//! What a network, real or simulated, does for a transport. [`Link`](crate::Link) and [`Transport`](crate::Transport)
//! describe the methods.

use crate::ring::Words;
use crate::{Bytes, Process};
use std::any::Any;
use std::rc::Rc;
use std::sync::Arc;

/// Bytes that stay valid while this value lives.
pub struct Span {
    bytes: *mut [u8],
    _owner: Option<Arc<dyn Send + Sync>>,
    /// The `CUdevice`, if the bytes are on one.
    pub(crate) gpu: Option<i32>,
}

// SAFETY: the contract of `new` holds on any thread.
unsafe impl Send for Span {}

impl Span {
    /// # Safety
    /// The bytes stay valid until the span is dropped. Nothing else writes them meanwhile, nor reads them if data lands
    /// there.
    pub unsafe fn new(start: *mut u8, len: usize, owner: Option<Arc<dyn Send + Sync>>) -> Self {
        Self { bytes: std::ptr::slice_from_raw_parts_mut(start, len), _owner: owner, gpu: None }
    }

    /// # Safety
    /// As for [`Self::new`]. The processor cannot touch it, so it serves only for a pre-posted receive or as the data for one.
    pub unsafe fn on_gpu(start: usize, len: usize, gpu: i32) -> Self {
        // SAFETY: the caller's contract.
        Self {
            gpu: Some(gpu),
            ..unsafe { Self::new(std::ptr::with_exposed_provenance_mut(start), len, None) }
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn as_ptr(&self) -> *mut [u8] {
        self.bytes
    }
}

/// Where a fabric finds a byte of the memory that a process has exposed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RdmaAddress {
    pub address: u64,
    pub key: u64,
}

impl RdmaAddress {
    pub fn after(self, len: usize) -> Self {
        Self { address: self.address + len as u64, ..self }
    }
}

/// The end of the bulk transfer with this token. Its span has been dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    Sent(u64),
    Landed(u64),
}

pub(crate) trait RemoteLink {
    fn post(&self, kind: u8, words: &[u64], len: usize, fill: &mut dyn FnMut(&Bytes)) -> bool;
    fn has_bulk(&self) -> bool;
    fn post_bulk(&self, kind: u8, words: &[u64], data: Span, token: Option<u64>) -> bool;
    fn is_congested(&self) -> bool;
    /// The oldest frame, which the methods below are about.
    fn peek(&self) -> Option<(u8, &Words, &Bytes)>;
    fn bulk_len(&self) -> usize;
    fn land(&self, place: Span, token: Option<u64>);
    fn release(&self);
}

pub(crate) trait RemoteLinks: Any {
    /// The link to a peer that is known, and the number of its job's rank 0.
    fn connect(&self, peer: Process) -> Option<(Rc<dyn RemoteLink>, Process)>;
    /// Sends what waits, fetches what has come, and adds the peers that may have a frame. Tells whether any bytes moved.
    fn poll(&self, peers: &mut Vec<Process>) -> bool;
    fn end_poll(&self, complete: &mut dyn FnMut(Completion));
    fn is_settled(&self) -> bool;
    fn set_congested(&self, is_congested: bool);
    /// Whether a transport without shared memory finds a multicast buffer free.
    fn grants_multicast(&self) -> bool {
        false
    }
}
