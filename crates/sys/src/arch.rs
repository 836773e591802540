//! What differs between processors.

use std::arch::{asm, naked_asm};
use std::ops::Range;

/// Takes no room, and aligns what holds it to the architecture's longest cache line. AArch64 has lines of 64, 128 and 256 bytes.
#[derive(Default)]
#[cfg_attr(target_arch = "x86_64", repr(align(64)))]
#[cfg_attr(target_arch = "aarch64", repr(align(256)))]
pub struct LineAligned;

pub const CACHE_LINE: usize = align_of::<LineAligned>();

/// A value that shares no cache line with another, nor the pair of 64-byte lines that some processors fetch together.
#[derive(Default)]
#[repr(C, align(128))]
pub struct OwnLines<T>(pub T, pub LineAligned);

impl<T> OwnLines<T> {
    pub const fn new(value: T) -> Self {
        Self(value, LineAligned)
    }
}

/// How far apart such values are.
pub const LINES_APART: usize = align_of::<OwnLines<()>>();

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

/// Tells the compiler that the branch which calls it is rare.
#[cold]
#[inline(always)]
pub fn cold_path() {}

/// The processor's own clock, which is read in less than half the time that the system's takes. Its rate is unknown.
#[inline(always)]
pub fn ticks() -> u64 {
    // SAFETY: reads a counter that Linux lets programs read.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        return std::arch::x86_64::_rdtsc();
        #[cfg(target_arch = "aarch64")]
        {
            let ticks;
            asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nostack, nomem, preserves_flags));
            ticks
        }
    }
}

/// The same, once the loads before it are complete. They would otherwise count as part of what is timed next.
#[inline(always)]
pub fn ticks_after_loads() -> u64 {
    // SAFETY: a barrier has no effect that a program can see.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("lfence", options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("dsb ld; isb", options(nostack, preserves_flags));
    }
    ticks()
}

/// The address of a symbol, or 0 in a process without it. The loader has looked it up already.
macro_rules! weak_address {
    ($symbol:literal) => {{
        let address: usize;
        // SAFETY: reads this library's own table of addresses, where a weak symbol that nothing defines is 0.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!(
                concat!(".weak ", $symbol),
                concat!("mov {}, [rip + ", $symbol, "@GOTPCREL]"),
                out(reg) address,
                options(nostack)
            );
            #[cfg(target_arch = "aarch64")]
            asm!(
                concat!(".weak ", $symbol),
                concat!("adrp {0}, :got:", $symbol),
                concat!("ldr {0}, [{0}, :got_lo12:", $symbol, "]"),
                out(reg) address,
                options(nostack)
            );
        }
        address
    }};
}

/// The address of a function of CPython's, or 0 in a process without Python.
pub(crate) fn python_entry() -> usize {
    weak_address!("Py_GetVersion")
}

/// Where the code from `libmpi.a` lies, which has it all in one section. It is empty in a shared library.
pub(crate) fn archive_code() -> Range<usize> {
    weak_address!("__start_tutti_code")..weak_address!("__stop_tutti_code")
}

/// The instruction that a signal has interrupted.
pub(crate) fn interrupted_at(context: &libc::ucontext_t) -> usize {
    #[cfg(target_arch = "x86_64")]
    return context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize;
    #[cfg(target_arch = "aarch64")]
    return context.uc_mcontext.pc as usize;
}

/// Its stack pointer.
pub(crate) fn interrupted_stack(context: &libc::ucontext_t) -> usize {
    #[cfg(target_arch = "x86_64")]
    return context.uc_mcontext.gregs[libc::REG_RSP as usize] as usize;
    #[cfg(target_arch = "aarch64")]
    return context.uc_mcontext.sp as usize;
}

/// Where the interrupted function returns to.
///
/// # Safety
/// The signal has come before the function's first instruction.
pub(crate) unsafe fn return_address(context: &libc::ucontext_t) -> usize {
    // SAFETY: the call has just pushed the word.
    #[cfg(target_arch = "x86_64")]
    return unsafe { *(interrupted_stack(context) as *const usize) };
    #[cfg(target_arch = "aarch64")]
    return context.uc_mcontext.regs[30] as usize;
}

/// What the kernel has saved for a signal, if `code` is where handlers return to. The information has been filled in only
/// for a handler that asks for it.
///
/// # Safety
/// A frame of this thread returns to `code`, with the stack pointer `stack`, and lasts for `'a`.
pub(crate) unsafe fn signal_frame<'a>(
    code: usize,
    stack: usize,
) -> Option<(&'a libc::siginfo_t, &'a libc::ucontext_t)> {
    // The instructions that call `rt_sigreturn`, and the offsets in the kernel's `rt_sigframe`.
    #[cfg(target_arch = "x86_64")]
    let (sigreturn, info, context) = ([0x48, 0xc7, 0xc0, 0x0f, 0x00, 0x00, 0x00, 0x0f, 0x05], 304, 0);
    #[cfg(target_arch = "aarch64")]
    let (sigreturn, info, context) = ([0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4], 0, 128);
    // SAFETY: the kernel has made the frame that returns to those instructions.
    unsafe {
        has_code(code, &sigreturn)
            .then(|| (&*((stack + info) as *const _), &*((stack + context) as *const _)))
    }
}

/// Whether a signal has interrupted a futex wait with no time limit, which the kernel has set up to be repeated.
pub(crate) fn is_in_futex_wait(context: &libc::ucontext_t) -> bool {
    let state = &context.uc_mcontext;
    #[cfg(target_arch = "x86_64")]
    let (number, next, system_call) =
        (state.gregs[libc::REG_RAX as usize], state.gregs[libc::REG_RIP as usize] as usize, [0x0f, 0x05]);
    #[cfg(target_arch = "aarch64")]
    let (number, next, system_call) = (state.regs[8] as i64, state.pc as usize, [0x01, 0x00, 0x00, 0xd4]);
    // SAFETY: that is where the thread goes on.
    number == libc::SYS_futex && unsafe { has_code(next, &system_call) }
}

/// # Safety
/// An instruction lies at `address`.
unsafe fn has_code(address: usize, code: &[u8]) -> bool {
    // SAFETY: each byte is read only if the ones before it match.
    code.iter().enumerate().all(|(at, &byte)| unsafe { *(address as *const u8).add(at) } == byte)
}

/// Calls `work(number)` on another stack. An unwinder finds the way back to this one.
///
/// # Safety
/// `top` is the end of memory that is large enough for the call, and is aligned to 16 bytes.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn call_on_stack(number: i32, work: extern "C" fn(i32), top: *mut u8) {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        "push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
        "mov rbp, rsp; .cfi_def_cfa_register rbp",
        "mov rsp, rdx; call rsi",
        "leave; .cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-16]!; .cfi_def_cfa_offset 16; .cfi_offset x29, -16; .cfi_offset x30, -8",
        "mov x29, sp; .cfi_def_cfa_register x29",
        "mov sp, x2; blr x1; mov sp, x29",
        "ldp x29, x30, [sp], #16; .cfi_def_cfa sp, 0; .cfi_restore x29; .cfi_restore x30",
        "ret",
        ".cfi_endproc",
    );
}

/// DWARF's numbers for the two registers.
pub(crate) const STACK_POINTER: u16 = if cfg!(target_arch = "x86_64") { 7 } else { 31 };
pub(crate) const FRAME_POINTER: u16 = if cfg!(target_arch = "x86_64") { 6 } else { 29 };

/// What a function goes on with when a call has returned.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Registers {
    pub address: usize,
    pub stack: usize,
    pub frame: usize,
}

/// Those of the caller, after this very call.
#[unsafe(naked)]
pub(crate) extern "C" fn read_registers(registers: &mut Registers) {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        "mov rax, [rsp]; mov [rdi], rax",
        "lea rax, [rsp + 8]; mov [rdi + 8], rax",
        "mov [rdi + 16], rbp; ret",
        ".cfi_endproc",
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(".cfi_startproc", "mov x1, sp; stp x30, x1, [x0]; str x29, [x0, #16]; ret", ".cfi_endproc");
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

/// Makes one of valgrind's client requests, which have two arguments here. On a real processor it does nothing, and gives 0.
#[inline(always)]
pub fn ask_valgrind([request, first, second]: [usize; 3]) -> usize {
    let (words, mut answer) = ([request, first, second, 0, 0, 0], 0usize);
    // SAFETY: the rotations add up to whole turns, and the last instruction changes nothing.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") words.as_ptr(), inout("rdx") answer, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61", "orr x10, x10, x10",
            in("x4") words.as_ptr(), inout("x3") answer, options(nostack));
    }
    answer
}
