//! A program's start and its ends.

use crate::comm::Comm;
use crate::entry::{fail, without_unwinding};
use crate::error::place;
use crate::frames;
use crate::runtime::Runtime;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use tutti_mpi::{report, world};
use tutti_sys::caller::{self, Stack};

/// What the closure of [`run`] returns, so that `?` works on any error.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Starts MPI, runs `program` on `MPI_COMM_WORLD`, ends MPI, and gives the program's value.
///
/// If `program` returns an error, or any thread panics, the whole job ends with a report that names this rank. So no other rank
/// is left waiting. If a communicator, a window or a file outlives `program`, MPI ends when the last of them is dropped.
///
/// # Panics
/// If the process has called it before.
///
/// ```
/// let ranks = tutti::run(|world| Ok(world.size()));
/// assert_eq!(ranks, 1);
/// ```
#[track_caller]
pub fn run<T>(program: impl FnOnce(&Comm) -> Outcome<T>) -> T {
    // Relaxed: it only picks one caller, so that two threads never start MPI at once.
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    assert!(
        !HAS_RUN.swap(true, Relaxed),
        "tutti::run has been called before, and MPI starts once in a process: in tests, use tutti::test"
    );
    prepare();
    let world = match Runtime::start() {
        Ok(runtime) => Comm::world(runtime),
        Err(error) => report::end_job_with(&error.to_string()),
    };
    without_unwinding(|| program(&world)).unwrap_or_else(|error| fail(error))
}

/// Ends the job with an exit status, as `MPI_Abort` does.
pub fn abort(code: i32) -> ! {
    report::abort(code)
}

fn prepare() {
    tutti_sys::sanitizer::detect();
    tutti_tools::install();
    tutti_mpi::buffer::device::keep_to_host();
    tutti_mpi::memory::install_fork_handlers();
    caller::hide_own_frames_with(frames::hide_own);
    let earlier = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !world::is_running() {
            return earlier(panic);
        }
        let text = panic.payload_as_str().unwrap_or("it has no text").replace('\n', "\n  ");
        let place = panic.location().map(place).unwrap_or_default();
        fail(format_args!("panicked {place}\n  {text}{}", report::trail(&Stack::here())))
    }));
}
