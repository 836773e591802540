//! Findings, which fail the job when it ends, and notes, which do not.

use super::{State, state, suppressed};
use crate::caller::Call;
use hashbrown::HashSet;
use std::ffi::{c_int, c_void};
use std::sync::Once;
use tutti_mpi::group::Process;
use tutti_mpi::{Error, report, world};
use tutti_sys::hash::stable_hash;

const STATUS: c_int = tutti_job::watch::FINDING_STATUS as c_int;

/// A label, a kind, and the calls.
type Key = (&'static str, &'static str, Call, Option<Call>);

static SEEN: State<HashSet<Key>> = state();

/// Reports a mistake of one `kind` in `call`, perhaps together with another, unless that has been reported already.
#[cold]
pub fn finding(kind: &'static str, call: Call, other: Option<Call>, why: impl FnOnce() -> String) {
    finding_of(world::process(), kind, call, other, why)
}

/// The same for a call that another rank has made.
#[cold]
pub fn finding_of(
    rank: Process,
    kind: &'static str,
    call: Call,
    other: Option<Call>,
    why: impl FnOnce() -> String,
) {
    if !is_wanted("check", kind, call, other) {
        return;
    }
    fail_at_exit();
    if claim(kind, call, other) {
        print("check", rank, call, &(why() + &trail(call, other)));
    }
}

/// For a finding that is complete, and known to be new.
pub fn finding_in_words(text: &str) {
    fail_at_exit();
    report::say(&format!("check: {text}"));
}

/// Reports once what is allowed, but seldom meant.
#[cold]
pub fn note(kind: &'static str, call: Call, why: impl FnOnce() -> String) {
    if is_wanted("note", kind, call, None) && claim(kind, call, None) {
        print("note", world::process(), call, &(why() + &trail(call, None)));
    }
}

/// For a mistake that the process would not survive.
pub fn fatal(call: Call, error: Error) -> ! {
    report::fail(call.name(), &error, STATUS)
}

/// Whether a report is new in this process, and not suppressed.
fn is_wanted(label: &'static str, kind: &'static str, call: Call, other: Option<Call>) -> bool {
    super::is_judging()
        && SEEN.borrow_mut().insert((label, kind, call, other))
        // Both are asked about, so that an entry for either counts as used.
&& [call].into_iter().chain(other).filter(|&call| suppressed::is_suppressed(kind, call)).count() == 0
}

/// Whether this process is the first on its host to make the report. If so, it lists it for later runs.
fn claim(kind: &'static str, call: Call, other: Option<Call>) -> bool {
    // Either of two calls may be the one that comes second.
    let hash = |call| stable_hash((kind, call));
    let is_first = world::job().diagnostics().claim_finding(hash(Some(call)).wrapping_add(hash(other)));
    if is_first {
        suppressed::write_entry(kind, call, other);
    }
    is_first
}

/// How the program has come to the calls, in lines that each follow a line break.
fn trail(call: Call, other: Option<Call>) -> String {
    let Some(other) = other.filter(|&other| other != call) else { return report::trail(&call.site.stack()) };
    let below_name = |call: Call| match report::trail(&call.site.stack()) {
        trail if trail.is_empty() => trail,
        trail => format!("\n  {}:{}", call.name(), trail.replace('\n', "\n  ")),
    };
    below_name(call) + &below_name(other)
}

fn print(label: &str, rank: Process, call: Call, why: &str) {
    report::say(&format!("{label}: rank {rank}: {call}\n  {why}"));
}

/// Turns success into failure under any launcher, and lets the program run to its end first.
fn fail_at_exit() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn change_status(status: c_int, pid: *mut c_void) {
        // A child that the rank has forked has the same handlers.
        if status == 0 && pid.addr() == std::process::id() as usize {
            // SAFETY: the C library goes on with the remaining handlers, and uses the last status.
            unsafe { libc::exit(STATUS) }
        }
    }
    world::job().diagnostics().fail_check();
    static ONCE: Once = Once::new();
    let pid = || std::ptr::without_provenance_mut(std::process::id() as usize);
    // SAFETY: the library is never unloaded.
    ONCE.call_once(|| _ = unsafe { on_exit(change_status, pid()) });
}
