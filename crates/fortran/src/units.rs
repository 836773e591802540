//! Fortran's output units. A job that fails runs no exit handlers, and would lose the program's last words.

use std::ffi::{c_char, c_void};
use std::sync::mpsc;
use std::time::Duration;
use std::{ptr, thread};

/// The call that failed may stand in an output statement, whose unit then stays locked.
const PATIENCE: Duration = Duration::from_secs(1);
const STANDARD_OUTPUT: i32 = 6;

/// The compilers' run-time functions, of which a program has some or none.
#[repr(C)]
struct Runtimes {
    gnu_flush: Option<unsafe extern "C" fn(unit: *const i32)>,
    flang_begin_flush: Option<unsafe extern "C" fn(unit: i32, file: *const c_char, line: i32) -> *mut c_void>,
    flang_end: Option<unsafe extern "C" fn(statement: *mut c_void) -> i32>,
}

// Stable Rust has no weak references, and `dlsym` would not find flang's functions: they are linked into the program,
// which exports them only if a library refers to them.
std::arch::global_asm!(
    ".weak _gfortran_flush_i4, _FortranAioBeginFlush, _FortranAioEndIoStatement",
    ".pushsection .data.rel.ro.TUTTI_RUNTIMES, \"aw\"",
    ".globl TUTTI_RUNTIMES",
    ".balign 8",
    "TUTTI_RUNTIMES: .8byte _gfortran_flush_i4, _FortranAioBeginFlush, _FortranAioEndIoStatement",
    ".popsection",
);

unsafe extern "C" {
    safe static TUTTI_RUNTIMES: Runtimes;
}

pub fn flush() {
    let (running, ended) = mpsc::channel::<()>();
    let flusher = thread::Builder::new().spawn(move || {
        let _running = running;
        // SAFETY: these are the calls that each compiler makes for `FLUSH`. No unit means all of them.
        unsafe {
            if let Some(flush) = TUTTI_RUNTIMES.gnu_flush {
                flush(ptr::null());
            }
            if let Some((begin, end)) = TUTTI_RUNTIMES.flang_begin_flush.zip(TUTTI_RUNTIMES.flang_end) {
                end(begin(STANDARD_OUTPUT, ptr::null(), 0));
            }
        }
    });
    if flusher.is_ok() {
        ended.recv_timeout(PATIENCE).ok();
    }
}
