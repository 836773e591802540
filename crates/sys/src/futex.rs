//! Sleeping on a word, which may lie in memory shared between processes.

use rustix::thread::futex::{self, Flags, Timespec};
use std::sync::atomic::AtomicU32;
use std::time::Duration;

/// Sleeps while `word` holds `expected`, for at most `limit`. May return early.
pub fn wait(word: &AtomicU32, expected: u32, limit: Duration) {
    futex::wait(word, Flags::empty(), expected, Timespec::try_from(limit).ok().as_ref()).ok();
}

pub fn wake_all(word: &AtomicU32) {
    futex::wake(word, Flags::empty(), i32::MAX as u32).ok();
}
