//! What differs between processors.

use std::arch::asm;

/// A number that no other living thread has, and never 0. Unlike a thread-local in a shared library, it costs no call.
#[inline(always)]
pub fn thread_id() -> usize {
    let id: usize;
    // SAFETY: reads the thread pointer, which the C library sets up before a thread runs.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, fs:0", out(reg) id, options(nostack, pure, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, tpidr_el0", out(reg) id, options(nostack, pure, nomem, preserves_flags));
    }
    id
}
