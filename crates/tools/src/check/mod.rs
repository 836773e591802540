//! `mpirun --check`: the mistakes that cost too much to look for in every run.
//!
//! The public modules here have the names and signatures of the chapters that they check, so one expression in the API
//! table serves both. Arguments that are wrong in themselves are left to the chapter, which refuses them.
//!
//! A sanitizer needs to know the same buffers. So with one present, the calls are *followed* even if they are not *judged*.

mod arguments;
pub(crate) mod buffering;
pub mod coll;
pub mod comm_create;
mod leaks;
mod ledger;
mod memory;
mod notice;
mod order;
pub mod p2p;
pub mod partitioned;
mod party;
mod pending;
mod phases;
mod report;
pub mod request;
pub mod rma;
mod sanitizers;
mod signature;
mod spans;
mod stand_in;
mod suppressed;
mod suppressions;
mod targets;
pub mod topology;
mod variables;
mod ways;

pub use pending::{Pending, buffer, count_section_copies};
pub(crate) use phases::note_meeting;
pub use tutti_sys::access::Access;

use crate::caller::{self, Call};
use notice::Topic;
use std::cell::{LazyCell, RefCell};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use tutti_engine::Process;
use tutti_job::Settings;
use tutti_mpi::lock::Guarded;
use tutti_mpi::{Handle, observer, world};

/// State that costs nothing until it is used.
type State<T> = Guarded<LazyCell<RefCell<T>>>;

const fn state<T: Default>() -> State<T> {
    // SAFETY: the value is empty until it is used.
    unsafe { Guarded::constant(LazyCell::new(RefCell::default)) }
}

/// Relaxed: it is set in the call that starts MPI, which the program must order itself.
static IS_ON: AtomicBool = AtomicBool::new(false);
/// By the function's number.
static MAY_ORDER: Guarded<LazyCell<Vec<bool>>> =
    guarded!(LazyCell::new(|| tutti_job::call_names().map(may_order).collect()));

/// Whether calls are followed.
#[inline(always)]
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

fn is_judging() -> bool {
    observer::CHECKING.is_on()
}

pub(crate) fn start(settings: &Settings) {
    observer::CHECKING.turn(settings.check);
    IS_ON.store(settings.check || tutti_sys::sanitizer::is_present(), Relaxed);
    if settings.check
        && let Err(error) = suppressed::start(settings)
    {
        tutti_mpi::report::fail(tutti_mpi::report::name_of_call(tutti_mpi::thread::call()), &error, 1);
    }
}

/// Whether a function may order ranks in a way that its own check does not tell [`phases`] of.
fn may_order(name: &str) -> bool {
    const LOCAL: &str = "Type_ Info_ Group_ Status_ Op_ Get_ Pack Unpack Alloc_mem Free_mem Comm_rank Comm_size Comm_group \
        Comm_free Comm_compare Comm_test_ Comm_get_ Comm_set_name Comm_set_attr Comm_set_errhandler Win_set_name Win_set_attr \
        Win_set_errhandler Win_shared_query Win_attach Win_detach Win_get_ Cart_coords Cart_rank Cart_shift";
    const TOLD: &str = "Send Ssend Bsend Rsend Isend Issend Ibsend Irsend Recv Irecv Wait Test Start Request_ Barrier Put Get \
        Accumulate Rput Rget Raccumulate Fetch_ Compare_ Win_create Win_allocate Win_free Win_fence Win_lock Win_unlock \
        Win_flush Win_sync";
    let stem = name.trim_start_matches("MPI_");
    !LOCAL.split(' ').chain(TOLD.split(' ')).any(|start| stem.starts_with(start))
}

/// For the start of any call while MPI runs.
pub(crate) fn enter(number: u32) {
    if is_judging() {
        pending::look_for_unmapped(number);
    }
}

/// For a call from a thread that may not make it.
pub(crate) fn report_thread(number: u32, why: impl FnOnce() -> String) {
    report::finding("thread", caller::locate(number).call, None, why);
}

pub(crate) fn leave(call: Call, made: &[Option<Handle>]) {
    if is_judging() {
        made.iter().flatten().for_each(|&handle| leaks::note_made(handle, call));
        request::attend_to_freed();
        phases::end_call(MAY_ORDER[call.number as usize]);
    }
    if !world::is_running() {
        leaks::report(call);
        suppressed::report_unused();
        sanitizers::forget_all();
    }
}

/// The engine is in use, so this sends nothing.
pub(crate) fn take_notice(peer: Process, words: [u64; 7]) {
    if notice::take_description(peer, words) {
        return;
    }
    match notice::read(words) {
        _ if !is_judging() => {}
        (Topic::Order, call, content) => order::take_notice(peer, call, content),
        (Topic::Arguments, call, content) => arguments::take_notice(peer, call, content),
        (Topic::Access, call, content) => targets::take_notice(peer, call, content),
        (Topic::Ready, call, content) => party::take_ready_notice(peer, call, content),
        (topic, call, content) => ledger::take_notice(topic, peer, call, content),
    }
}
