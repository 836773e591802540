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

/// Starts fetching a cache line that will be read soon. Any address will do.
#[inline(always)]
pub fn prefetch_to_read<T>(address: *const T) {
    // SAFETY: a prefetch has no effect that a program can see, and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetcht0 [{}]", in(reg) address.addr(), options(nostack, nomem, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nostack, nomem, preserves_flags));
    }
}

/// Pushes a cache line that another core will read soon out to the cache that they share, if the processor can.
#[inline(always)]
pub fn hand_over<T>(address: *const T) {
    // SAFETY: as for a prefetch. A processor that lacks the instruction does nothing.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!("cldemote [{}]", in(reg) address.addr(), options(nostack, preserves_flags));
    }
    let _ = address;
}

/// Starts taking a cache line from other cores, to be written soon. Any address will do.
#[inline(always)]
pub fn prefetch_to_write<T>(address: *const T) {
    // SAFETY: as above.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetchw [{}]", in(reg) address.addr(), options(nostack, nomem, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{}]", in(reg) address.addr(), options(nostack, nomem, preserves_flags));
    }
}
