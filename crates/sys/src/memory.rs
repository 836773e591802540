//! Tells the global allocator which failures its caller reports.

use crate::arch::{LineAligned, thread_id};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// For each hash of a thread's id, a cache line with the id of the thread that is making such an attempt. It guards no other
/// data. It is not thread-local, since the first use of such a variable may itself need memory.
static ATTEMPTS: [Attempt; 64] = [const { Attempt(AtomicUsize::new(0), LineAligned) }; _];

struct Attempt(AtomicUsize, LineAligned);

#[inline]
fn own() -> &'static AtomicUsize {
    &ATTEMPTS[thread_id().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - ATTEMPTS.len().ilog2())].0
}

/// Runs an attempt to allocate whose failure the caller reports. Any other failure ends the process, and so does this one if
/// a thread with the same hash has begun an attempt meanwhile.
#[inline]
pub fn fallibly<T>(attempt: impl FnOnce() -> T) -> T {
    own().store(thread_id(), Relaxed);
    let result = attempt();
    own().store(0, Relaxed);
    result
}

pub fn may_fail() -> bool {
    own().load(Relaxed) == thread_id()
}
