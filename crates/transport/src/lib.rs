//! Moves frames and bytes between processes, through shared memory or the network. Knows no tags.
//!
//! A frame is a kind, up to seven words and a payload. Frames on one [`Link`] arrive in order. A [`Transport`] has the
//! links of one endpoint.

pub mod bounce;
pub mod channel;
pub mod doorbell;
pub mod fast_box;
pub mod fifo;
pub mod inbox;
pub mod lease;
mod pacing;
pub mod ring;
pub mod route;
mod spares;

#[cfg(not(loom))]
mod link;
#[cfg(not(loom))]
pub mod net;
#[cfg(not(loom))]
mod remote;
#[cfg(not(loom))]
pub mod shm;
#[cfg(all(feature = "simulation", not(loom)))]
pub mod sim;
#[cfg(not(loom))]
mod transport;

pub use channel::FAST_KIND;
#[cfg(not(loom))]
pub use {
    link::{Frame, Link},
    remote::{Completion, RdmaAddress, Span},
    shm::{Common, Direct, Heap, Multicast, Need, Region, RemoteBuffer},
    transport::Transport,
};

/// A rank of this job, or a number that this process has given to a process of another.
pub type Process = u32;

/// The most endpoints that a process can have.
pub const ENDPOINTS: usize = 16;
/// The longest payload of a frame in any job.
pub const LONGEST_PAYLOAD: usize = 64 << 10;
/// The kind of the frame that tells that a bulk transfer without a token is in its place. Nobody may send a frame of this
/// kind or of the one before it.
pub const LANDED: u8 = u8::MAX;

/// Memory that others may hold too: another process, the user's program, or another operand of the same reduction.
pub type Bytes = [std::cell::Cell<u8>];

/// # Safety
/// `len` bytes at `start` stay valid for `'a`.
#[inline(always)]
pub unsafe fn bytes_at<'a>(start: *mut u8, len: usize) -> &'a Bytes {
    // SAFETY: the caller's contract, and `Cell<u8>` is laid out as `u8`.
    unsafe { std::slice::from_raw_parts(start.cast(), len) }
}

#[inline(always)]
pub fn start_of(bytes: &Bytes) -> *mut u8 {
    bytes.as_ptr().cast_mut().cast()
}
