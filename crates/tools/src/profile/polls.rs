//! Tests and probes that find nothing. A program may make one every few nanoseconds, so most are not measured.

use super::IS_TRACED;
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use tutti_mpi::progress::skipping;
use tutti_profile::Cost;
use tutti_sys::arch::ticks;

/// So many of a thread's are all measured.
const FIRST: u64 = 10_000;
/// Of the later ones, one in so many is. They are primes, so that places which take turns get their shares.
const PERIODS: [u32; 3] = [61, 251, 1021];
/// After so many samples, the next period serves.
const SAMPLES: u64 = 4000;

per_thread!(static MEASURED: Cell<u64> = Cell::new(0));
per_thread!(static SAMPLED: Cell<u64> = Cell::new(0));
per_thread!(static RUN_BEGAN: Cell<u64> = Cell::new(0));

/// For one that has been measured as any other call is.
pub(super) fn note_measured() {
    if MEASURED.with(|polls| polls.replace(polls.get() + 1)) + 1 == FIRST && !IS_TRACED.load(Relaxed) {
        skipping::start_run(period(0));
        RUN_BEGAN.with(|began| began.set(ticks()));
    }
}

/// The cost of the run whose last poll has taken `time`. It starts the next.
pub(super) fn end_run(time: u64) -> Cost {
    let samples = SAMPLED.with(|samples| samples.replace(samples.get() + 1));
    skipping::start_run(period(samples + 1));
    // Reading the clock takes about as long as such a poll.
    let [first, second, third] = [ticks(), ticks(), ticks()];
    let reading = second.saturating_sub(first).min(third.saturating_sub(second));
    let calls = period(samples).into();
    // The sample may have been interrupted, which the others have not.
    let lasted = third.saturating_sub(RUN_BEGAN.with(|began| began.replace(third)));
    let time = time.saturating_sub(reading).saturating_mul(calls).min(lasted);
    Cost { calls, time, waiting: time, bytes: 0 }
}

fn period(samples: u64) -> u32 {
    PERIODS[((samples / SAMPLES) as usize).min(PERIODS.len() - 1)]
}

#[test]
fn a_run_takes_no_more_time_than_has_passed() {
    let before = ticks();
    end_run(0);
    assert!(end_run(u64::MAX).time <= ticks() - before);
}

#[test]
fn a_sample_stands_for_more_polls_as_they_go_on() {
    let calls = Vec::from_iter((0..4 * SAMPLES).map(|_| end_run(0).calls));
    assert_eq!([calls[0], calls[3999], calls[4000], calls[7999], calls[8000]], [61, 61, 251, 251, 1021]);
    assert_eq!(calls.iter().sum::<u64>(), 4000 * (61 + 251 + 2 * 1021));
}
