//! The MPIR interface, by which a parallel debugger finds the ranks. It reads these symbols in the process that the user started.
//!
//! A debugger that starts `mpirun` sets `MPIR_being_debugged`, and stops at `MPIR_Breakpoint`. The ranks wait in `MPI_Init` until
//! it goes on from there. One that attaches later finds the table filled.

#![allow(non_upper_case_globals, non_snake_case, reason = "the interface has these names")]

use super::program::c_string;
use serde::{Deserialize, Serialize};
use std::ffi::{OsString, c_char, c_int};
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicPtr};
use tutti_job::Job;
use tutti_sys::socket;

const DEBUG_SPAWNED: c_int = 1;

#[repr(C)]
struct MPIR_PROCDESC {
    host_name: *const c_char,
    executable_name: *const c_char,
    pid: c_int,
}

// Relaxed, throughout: a debugger reads and writes them while this process is stopped.
#[unsafe(no_mangle)]
static MPIR_being_debugged: AtomicI32 = AtomicI32::new(0);
#[unsafe(no_mangle)]
static MPIR_debug_state: AtomicI32 = AtomicI32::new(0);
#[unsafe(no_mangle)]
static MPIR_proctable: AtomicPtr<MPIR_PROCDESC> = AtomicPtr::new(std::ptr::null_mut());
#[unsafe(no_mangle)]
static MPIR_proctable_size: AtomicI32 = AtomicI32::new(0);
/// That it is there says that this process is no rank.
#[unsafe(no_mangle)]
static MPIR_i_am_starter: AtomicI32 = AtomicI32::new(1);
/// That it is there says that this process releases the ranks, so that the debugger need not attach to all.
#[unsafe(no_mangle)]
static MPIR_partial_attach_ok: AtomicI32 = AtomicI32::new(1);

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn MPIR_Breakpoint() {
    // No code reads these, and the linker would drop them.
    std::hint::black_box((
        &MPIR_i_am_starter,
        &MPIR_partial_attach_ok,
        &MPIR_debug_state,
        &MPIR_proctable,
        &MPIR_proctable_size,
    ));
}

pub fn is_debugged() -> bool {
    // The compiler cannot know that a debugger writes it.
    std::hint::black_box(&MPIR_being_debugged).load(Relaxed) != 0
}

/// A rank's process, and the file that it runs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Started {
    pub rank: usize,
    pub pid: i32,
    pub program: OsString,
}

/// The supervisor's end, at which the ranks are collected.
pub struct ProcTable {
    front: UnixStream,
    started: Vec<Started>,
}

/// Gives the supervisor's end and the front's.
pub fn channel() -> io::Result<(ProcTable, UnixStream)> {
    UnixStream::pair().map(|(front, other)| (ProcTable { front, started: Vec::new() }, other))
}

impl ProcTable {
    /// Tells the front, once all ranks have started.
    pub fn add(&mut self, job: &Job, more: Vec<Started>) {
        self.started.extend(more);
        if self.started.len() == job.size() {
            self.started.sort_by_key(|it| it.rank);
            let table: Vec<_> =
                self.started.drain(..).map(|it| (job.host_name(job.host_of(it.rank)), it)).collect();
            // It fails only when the front has ended, of which the supervisor hears next.
            socket::write_message(&self.front, &postcard::to_stdvec(&table).expect("it is plain data")).ok();
        }
    }
}

/// For the front, when the supervisor has written or ended. It returns once any debugger has attached to the ranks.
pub fn publish(supervisor: &UnixStream) {
    let message = socket::read_message(supervisor).unwrap_or_default();
    let Ok(table) = postcard::from_bytes::<Vec<(&str, Started)>>(&message) else { return };
    let describe = |(host, started): (&str, Started)| MPIR_PROCDESC {
        host_name: c_string(host).into_raw(),
        executable_name: c_string(started.program).into_raw(),
        pid: started.pid,
    };
    let table = table.into_iter().map(describe).collect::<Vec<_>>().leak();
    MPIR_proctable.store(table.as_mut_ptr(), Relaxed);
    MPIR_proctable_size.store(table.len() as c_int, Relaxed);
    MPIR_debug_state.store(DEBUG_SPAWNED, Relaxed);
    if is_debugged() {
        MPIR_Breakpoint();
    }
}
