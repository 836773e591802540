//! Tests and probes that a profile only samples. They take the plain path, without the object lock.
//!
//! What they moved would be missing from the profile. So they are skipped only if there is nothing to do, and advance nothing.
//! The last of each run is timed on that same path, since any other would be cold, and take several times as long.

use crate::observer::MEASURING;
use std::cell::Cell;
use tutti_sys::arch::{cold_path, ticks, ticks_after_loads};

struct Run {
    /// How many more polls that are in vain belong to it.
    left: Cell<u32>,
    /// One is under way, and has not yet been in vain.
    is_open: Cell<bool>,
    /// When the last one began.
    began: Cell<u64>,
}

per_thread!(static RUN: Run = Run { left: Cell::new(0), is_open: Cell::new(false), began: Cell::new(0) });

/// What has come of a skipped poll.
pub enum Skipped {
    InVain,
    /// It has been in vain for so many [`ticks`], and was the last of its run.
    Last(u64),
    /// It has found something that was over already.
    Found,
}

/// Lets this thread skip so many.
pub fn start_run(polls: u32) {
    RUN.with(|run| run.left.set(polls));
}

/// For the start of a poll. Tells whether it is skipped.
#[inline(always)]
pub fn begin() -> bool {
    RUN.with(
        #[inline(always)]
        |Run { left, is_open, began }| {
            is_open.set(left.get() > 0 && super::is_still());
            if left.get() == 1 {
                cold_path();
                began.set(ticks_after_loads());
            }
            is_open.get()
        },
    )
}

/// For the start of any other call, which a poll's callback may be making.
#[inline(always)]
pub fn interrupt() {
    RUN.with(|run| run.is_open.set(false));
}

/// Whether this call is a skipped poll, which has now been in vain.
#[inline(always)]
pub(super) fn take_failure() -> bool {
    if !MEASURING.is_on() {
        return false;
    }
    cold_path();
    RUN.with(
        #[inline(always)]
        |Run { left, is_open, .. }| {
            let is_skipped = is_open.replace(false);
            left.set(left.get() - u32::from(is_skipped));
            is_skipped
        },
    )
}

#[inline(always)]
pub fn end() -> Skipped {
    RUN.with(
        #[inline(always)]
        |Run { left, is_open, began }| match (is_open.replace(false), left.get()) {
            (true, _) => Skipped::Found,
            (false, 0) => Skipped::Last(ticks().saturating_sub(began.get())),
            (false, _) => Skipped::InVain,
        },
    )
}
