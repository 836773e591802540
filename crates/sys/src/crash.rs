//! Fatal signals for which the program has no handler. They are reported, and then kill the process as they would have.

use crate::caller::Stack;
use crate::handlers::handler_of;
use crate::trace::{self, Addresses};
use crate::{arch, exit, python};
use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::Signal;
use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

const FATAL: [(Signal, &str); 5] = [
    (Signal::SEGV, "SIGSEGV"),
    (Signal::BUS, "SIGBUS"),
    (Signal::FPE, "SIGFPE"),
    (Signal::ILL, "SIGILL"),
    (Signal::ABORT, "SIGABRT"),
];
/// For reporting that a stack has overflowed, which takes reading debug information. It costs no memory until then.
const SPARE_STACK: usize = 1 << 20;

static REPORT: OnceLock<fn(&Crash)> = OnceLock::new();

/// It lives in the handler, so it cannot outlast what the kernel has saved.
pub struct Crash {
    pub signal: Signal,
    /// There is none if the handler that the kernel has called has not asked for it.
    info: Cell<Option<&'static libc::siginfo_t>>,
    context: Cell<Option<&'static libc::ucontext_t>>,
    /// A `RefCell` would stay borrowed when the step that fills it is abandoned.
    addresses: UnsafeCell<Addresses>,
}

/// `report` runs in a signal handler, and ends with [`Crash::die_after`] unless it has nothing to say.
pub fn watch(report: fn(&Crash)) {
    REPORT.get_or_init(|| report);
    for (signal, _) in FATAL.into_iter().filter(|(signal, _)| handler_of(signal.as_raw()) == libc::SIG_DFL) {
        let stack = if signal == Signal::SEGV && has_spare_stack() { libc::SA_ONSTACK } else { 0 };
        // SAFETY: zeros are a valid action, and a handler need not declare all the arguments that `SA_SIGINFO` passes.
        unsafe {
            let mut action: libc::sigaction = zeroed();
            (action.sa_sigaction, action.sa_flags) = (handle as *const () as usize, libc::SA_SIGINFO | stack);
            libc::sigaction(signal.as_raw(), &action, null_mut());
        }
    }
}

fn alternate_stack() -> libc::stack_t {
    // SAFETY: zeros are a valid description, and the call only fills it in.
    unsafe {
        let mut stack = zeroed();
        libc::sigaltstack(null(), &mut stack);
        stack
    }
}

/// It is never unmapped.
fn new_stack() -> Option<*mut c_void> {
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: the mapping is new.
    unsafe { rustix::mm::mmap_anonymous(null_mut(), SPARE_STACK, access, flags) }.ok()
}

/// Gives this thread one, unless it has one.
fn has_spare_stack() -> bool {
    // SAFETY: nothing else uses the memory.
    let install = |ss_sp| unsafe {
        libc::sigaltstack(&libc::stack_t { ss_sp, ss_flags: 0, ss_size: SPARE_STACK }, null_mut()) == 0
    };
    alternate_stack().ss_flags & libc::SS_DISABLE == 0 || new_stack().is_some_and(install)
}

/// A later handler that has got this one from `signal` calls it with only the number, so the rest is found on the stack.
extern "C" fn handle(number: c_int) {
    let Some(signal) = Signal::from_named_raw(number) else { return };
    let stack = alternate_stack();
    if stack.ss_flags & libc::SS_ONSTACK == 0 || stack.ss_size >= SPARE_STACK {
        report(number);
    } else if let Some(larger) = new_stack() {
        // A report would overrun a small stack of the program's own, such as that of Python's `faulthandler`.
        // SAFETY: the new one is whole pages. The report installs no handler that would start at the top of the old one.
        unsafe { arch::call_on_stack(number, report, larger.cast::<u8>().add(SPARE_STACK)) };
    }
    // It is blocked until this handler returns.
    exit::raise_plainly(signal);
}

#[inline(never)]
extern "C" fn report(number: c_int) {
    if let Some((report, signal)) = REPORT.get().zip(Signal::from_named_raw(number)) {
        report(&Crash {
            signal,
            info: None.into(),
            context: None.into(),
            addresses: Addresses::new().into(),
        });
    }
}

impl Crash {
    /// Takes steps that [may be abandoned](crate::exit), since the heap or the stack may be corrupt.
    pub fn die_after(&self, step: &dyn Fn() -> bool) {
        exit::by_signal_after(step, self.signal);
    }

    pub fn signal_name(&self) -> &'static str {
        FATAL.iter().find(|(signal, _)| *signal == self.signal).map_or("", |(_, name)| name)
    }

    /// The address that the program has tried to use.
    pub fn address(&self) -> Option<usize> {
        let has_one = |info: &&libc::siginfo_t| {
            [Signal::SEGV, Signal::BUS].contains(&self.signal) && (1..libc::SI_KERNEL).contains(&info.si_code)
        };
        // SAFETY: the kernel has filled the field in for such a fault.
        self.info.get().filter(has_one).map(|info| unsafe { info.si_addr() }.addr())
    }

    /// Whether an instruction has brought it about, as a rule.
    pub fn is_fault(&self) -> bool {
        self.signal != Signal::ABORT
    }

    /// What has gone wrong, in words that follow the address if there is one.
    pub fn cause(&self) -> Option<&'static str> {
        /// A frame that overflows the stack may start with large arrays.
        const NEAR: usize = 1 << 16;
        let stack = arch::interrupted_stack(self.context.get()?);
        let is_near_stack = self.address().is_some_and(|it| it.abs_diff(stack) < NEAR);
        // The codes are those of `sigaction(2)`.
        Some(match (self.signal, self.info.get()?.si_code) {
            (Signal::SEGV, 1 | 2) if is_near_stack => "lies beyond the stack, whose size `ulimit -s` sets",
            (Signal::SEGV, 1) => "is not mapped",
            (Signal::SEGV, 2) => "is protected",
            (Signal::BUS, 1) => "is not aligned",
            (Signal::BUS, 2) => "has no memory or file behind it",
            (Signal::FPE, 1) => "an integer was divided by zero",
            (Signal::FPE, 3) => "a floating-point number was divided by zero",
            (Signal::FPE, 4) => "a floating-point number has overflowed",
            (Signal::FPE, 7) => "a floating-point operation was invalid",
            _ => return None,
        })
    }

    /// Finds what the kernel has saved. A fault that has been raised in a handler is one that the handler passes on.
    fn find_signal_frame(&self) {
        trace::unwind(|frame| {
            // SAFETY: the frame is of this handler's callers.
            let Some((info, context)) = (unsafe { arch::signal_frame(frame.ip().addr(), frame.sp().addr()) })
            else {
                return true;
            };
            self.context.set(Some(context));
            self.info.set(Some(info).filter(|info| info.si_signo == self.signal.as_raw()));
            self.is_fault() && self.info.get().is_some_and(|info| info.si_code == libc::SI_TKILL)
        });
    }

    /// The step that comes before all that asks for the cause or the stack. It allocates nothing.
    pub fn unwind(&self) {
        self.find_signal_frame();
        let Some(context) = self.context.get() else { return };
        // SAFETY: one step runs at a time, and none keeps a reference.
        let (addresses, instruction) = (unsafe { &mut *self.addresses.get() }, arch::interrupted_at(context));
        if self.address() == Some(instruction) {
            // SAFETY: the program has called an address that holds no code.
            addresses.push(unsafe { arch::return_address(context) });
        } else {
            addresses.gather_from(instruction);
        }
    }

    fn addresses(&self) -> &[usize] {
        // SAFETY: as in `unwind`.
        unsafe { &*self.addresses.get() }.as_slice()
    }

    pub fn stack(&self) -> Stack {
        Stack::of_addresses(self.addresses(), python::Thread::current())
    }

    /// Writes files and offsets to standard error, for when the heap is of no more use.
    pub fn print_bare_stack(&self) {
        unsafe extern "C" {
            fn backtrace_symbols_fd(addresses: *const *mut c_void, count: c_int, descriptor: c_int);
        }
        let addresses = self.addresses();
        // SAFETY: the list has that many words, which are looked up and not followed.
        unsafe {
            backtrace_symbols_fd(addresses.as_ptr().cast(), addresses.len() as c_int, libc::STDERR_FILENO)
        };
    }
}
