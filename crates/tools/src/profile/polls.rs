//! Tests and probes that find nothing. A program may make one every few nanoseconds, so most are not measured.

use super::IS_TRACED;
use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use tutti_mpi::lock::Guarded;
use tutti_mpi::progress;

/// So many are all measured.
const FIRST: u64 = 10_000;
/// Of the later ones, one in so many is. It is a prime, so that places which take turns get their shares.
const PERIOD: u64 = 61;

struct Counts {
    measured: Cell<u64>,
    /// Those that the next measured one stands for.
    skipped: Cell<u64>,
    most_skipped: Cell<u64>,
}

static COUNTS: Guarded<Counts> =
    guarded!(Counts { measured: Cell::new(0), skipped: Cell::new(0), most_skipped: Cell::new(0) });
/// Relaxed: it is set only under the object lock, and others only find it unset.
static IS_SKIPPING: AtomicBool = AtomicBool::new(false);

/// For the start of every call. Tells whether it is a poll that goes unmeasured, and so must not advance anything.
#[inline(always)]
pub(crate) fn skips(is_poll: bool) -> bool {
    let Counts { skipped, most_skipped, .. } = &*COUNTS;
    let skips = is_poll && skipped.get() < most_skipped.get() && progress::is_still();
    IS_SKIPPING.store(skips, Relaxed);
    skips
}

/// Whether this call is such a poll, which has now been in vain.
#[inline(always)]
pub(crate) fn take_skipped() -> bool {
    if !IS_SKIPPING.load(Relaxed) || !tutti_mpi::lock::is_held() {
        return false;
    }
    COUNTS.skipped.update(|polls| polls + 1);
    IS_SKIPPING.store(false, Relaxed);
    true
}

/// For the end of such a poll: whether it has found something that was over already.
#[inline(always)]
pub(crate) fn take_success() -> bool {
    let was_skipping = IS_SKIPPING.load(Relaxed);
    if was_skipping {
        IS_SKIPPING.store(false, Relaxed);
    }
    was_skipping
}

/// How many polls a measured one that was in vain stands for.
pub(super) fn weight() -> u64 {
    let Counts { measured, skipped, most_skipped } = &*COUNTS;
    measured.update(|polls| polls + 1);
    if measured.get() == FIRST && !IS_TRACED.load(Relaxed) {
        most_skipped.set(PERIOD - 1);
    }
    1 + skipped.take()
}
