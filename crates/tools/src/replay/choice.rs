//! What every call that makes a choice does: it asks what is prescribed, waits for that, and notes what has come.

use super::{explore, log, script};
use std::cell::Cell;
use tutti_job::recording::Kind;
use tutti_mpi::endpoint::EndpointSet;
use tutti_mpi::lock::Guarded;
use tutti_mpi::report::{self, Warning};
use tutti_mpi::world::{self, ThreadLevel};
use tutti_mpi::{Result, progress};
use tutti_sys::arch::thread_id;

/// Of the polls that are prescribed to find nothing, one in so many makes progress.
const POLLS_AN_ADVANCE: u32 = 64;

static SKIPPED_POLLS: Guarded<Cell<u32>> = guarded!(Cell::new(0));
/// The thread that has made the last choice, or 0.
static CHOOSER: Guarded<Cell<usize>> = guarded!(Cell::new(0));
/// The number of the recorded choice that a call waits for.
static AWAITED: Guarded<Cell<Option<usize>>> = guarded!(Cell::new(None));

pub(super) enum Guidance {
    Free,
    /// The call is to find nothing. That has been noted.
    Vain,
    Recorded(Option<u64>),
}

/// Whether a call may return with nothing found.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Manner {
    Wait,
    /// Only if there is nothing: the program may know that there is.
    ExactPoll,
    Poll,
}

/// Whether [`guide`] would do nothing but leave the call free.
#[inline(always)]
pub(super) fn is_only_noted() -> bool {
    CHOOSER.get() == thread_id() && !script::is_on() && !explore::is_on()
}

#[inline]
pub(super) fn guide(kind: Kind, detail: i32, manner: Manner) -> Guidance {
    if CHOOSER.get() != thread_id() {
        change_thread();
    }
    match script::next(kind, detail, manner != Manner::Wait) {
        Some(choice) if choice.kind != Kind::Vain => Guidance::Recorded(choice.value),
        None if !explore::before_choice(manner == Manner::Poll) => Guidance::Free,
        _ => {
            log::count_vain();
            if SKIPPED_POLLS.replace(SKIPPED_POLLS.get().wrapping_add(1)).is_multiple_of(POLLS_AN_ADVANCE) {
                progress::has_news(EndpointSet::open());
            }
            Guidance::Vain
        }
    }
}

#[cold]
fn change_thread() {
    if CHOOSER.replace(thread_id()) != 0 && world::thread_level() == ThreadLevel::Multiple {
        report::warn(Warning::RecordedThreads, || {
            "a second thread makes choices; a recording replays only if the threads take the same turns"
                .into()
        });
    }
}

/// Waits until the outcome that the recording has for this call is possible.
pub(super) fn await_recorded<T>(wait: impl FnOnce() -> T) -> T {
    AWAITED.set(Some(script::position()));
    let result = wait();
    AWAITED.set(None);
    result
}

pub(super) fn awaited() -> Option<usize> {
    AWAITED.get()
}

/// For a call whose only choice is whether it finds what it looks for.
#[inline]
pub(super) fn note_test(count: i32, is_found: bool, is_refused: bool) {
    match (is_found, is_refused) {
        (true, _) => log::push(Kind::Test, count, Some(1)),
        (false, true) => log::push(Kind::Test, count, None),
        (false, false) => log::count_vain(),
    }
}

/// Makes a test of a window or a partition.
pub fn poll(mut test: impl FnMut() -> Result<bool>) -> Result<bool> {
    let result = match guide(Kind::Test, 1, Manner::ExactPoll) {
        Guidance::Vain => return Ok(false),
        Guidance::Recorded(Some(_)) => await_recorded(|| {
            progress::wait_on(EndpointSet::open(), || Some(test()).filter(|it| !matches!(it, Ok(false))))
        }),
        _ => test(),
    };
    note_test(1, matches!(result, Ok(true)), result.is_err());
    result
}
