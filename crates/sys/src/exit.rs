//! Ending this process whatever state it is in.
//!
//! The last steps need locks of the C library, the allocator and the dynamic loader. Another thread may hold one for
//! ever, and so may this one, below a signal handler. So a timer's signal watches the steps. Its handler abandons a
//! step that is stuck by never returning, and takes the rest itself.

use crate::signals::{is_ignored, restore_default, set_of};
use crate::{arch, threads};
use rustix::process::Signal;
use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU8, AtomicU32};

/// Debuggers pass it on silently, and hardly any program uses it.
pub(crate) const TICK: Signal = Signal::VTALARM;
const TICK_NANOSECONDS: i64 = 100_000_000;
/// A step is abandoned once so many ticks in a row have found it waiting for a lock.
const LOCK_TICKS: u32 = 3;
/// Or once it has taken so many: it may be reading debug information, or writing to a slow reader.
const STEP_TICKS: u32 = 50;
/// These abandon a step too, since a crash handler may have brought the process here with a corrupt heap.
const FAULTS: [Signal; 3] = [Signal::SEGV, Signal::BUS, Signal::ABORT];

/// Does the next piece of work and tells whether there was one. It must count a piece as done before it starts on it.
type Step<'a> = &'a dyn Fn() -> bool;

#[derive(Clone, Copy)]
enum End<'a> {
    Exit(&'a AtomicU8),
    Signal(Signal),
}

struct Plan<'a> {
    step: Step<'a>,
    end: End<'a>,
    ticks: AtomicU32,
    ticks_at_lock: AtomicU32,
}

// Relaxed, throughout: only the thread that has claimed `ENDER`, and its handlers, use the rest.
static ENDER: AtomicI32 = AtomicI32::new(0);
static PLAN: AtomicPtr<Plan> = AtomicPtr::new(null_mut());

/// Takes steps until none is left, and exits with the `status` that they leave. No exit handler runs.
/// If another thread is doing so already, this one waits for that.
pub fn after(step: Step, status: &AtomicU8) -> ! {
    let plan = Plan { step, end: End::Exit(status), ticks: 0.into(), ticks_at_lock: 0.into() };
    adopt(&plan);
    go_on()
}

/// The same for the handler of a fatal signal, which then kills the process. Unless a step was abandoned, that happens
/// once the handler has returned, so that a core dump shows the program as the signal has found it.
pub(crate) fn by_signal_after(step: Step, signal: Signal) {
    let plan = Plan { step, end: End::Signal(signal), ticks: 0.into(), ticks_at_lock: 0.into() };
    adopt(&plan);
    take_steps(&plan);
    accept_only(&[]);
    PLAN.store(null_mut(), Relaxed);
    raise_plainly(signal);
}

/// The caller withdraws the plan before it returns.
fn adopt(plan: &Plan) {
    if ENDER.compare_exchange(0, threads::current(), Relaxed, Relaxed).is_err() {
        give_way();
        go_on();
    }
    PLAN.store(std::ptr::from_ref(plan).cast_mut().cast(), Relaxed);
    start_ticking();
}

/// A step that stops this thread if a debugger traces it. A tracer hears even of a signal that is ignored.
pub fn stop_in_debugger() {
    // SAFETY: no handler is installed, and the set is initialised.
    unsafe {
        libc::signal(libc::SIGTRAP, libc::SIG_IGN);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set_of(&[Signal::TRAP]), null_mut());
        libc::raise(libc::SIGTRAP);
    }
}

/// A step that lasts until the user ends the process.
pub fn wait_to_be_ended() -> ! {
    let endings = [Signal::HUP, Signal::INT, Signal::TERM];
    endings.into_iter().filter(|&signal| !is_ignored(signal)).for_each(restore_default);
    accept_only(&endings);
    loop {
        // SAFETY: the call touches no memory.
        unsafe { libc::pause() };
    }
}

pub(crate) fn raise_plainly(signal: Signal) {
    restore_default(signal);
    // SAFETY: the call touches no memory.
    unsafe { libc::raise(signal.as_raw()) };
}

/// Blocks all other signals in this thread.
fn accept_only(signals: &[Signal]) {
    // SAFETY: the set is written before it is read.
    unsafe {
        let mut blocked = zeroed();
        libc::sigfillset(&mut blocked);
        signals.iter().for_each(|signal| _ = libc::sigdelset(&mut blocked, signal.as_raw()));
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, null_mut());
    }
}

/// Never returns if another thread is ending the process.
pub fn give_way() {
    let is_ours = |thread| threads::exists(thread) && thread != threads::current();
    while Some(ENDER.load(Relaxed)).filter(|&thread| thread != 0).is_some_and(is_ours) {
        // SAFETY: the call touches no memory.
        unsafe { libc::pause() };
    }
}

fn plan() -> Option<&'static Plan<'static>> {
    // SAFETY: the plan lies in a frame of this thread's, which withdraws it if it returns.
    unsafe { PLAN.load(Relaxed).as_ref() }
}

fn take_steps(plan: &Plan) {
    loop {
        plan.ticks.store(0, Relaxed);
        plan.ticks_at_lock.store(0, Relaxed);
        if !(plan.step)() {
            return;
        }
    }
}

fn go_on() -> ! {
    let status = match plan().inspect(|plan| take_steps(plan)).map(|plan| plan.end) {
        None => 1,
        Some(End::Exit(status)) => status.load(Relaxed),
        Some(End::Signal(signal)) => {
            raise_plainly(signal);
            accept_only(&[signal]);
            128 + signal.as_raw() as u8
        }
    };
    // SAFETY: ends the process. ThreadSanitizer's `_exit` would object to a thread that is in the library.
    unsafe { libc::syscall(libc::SYS_exit_group, c_int::from(status)) };
    unreachable!("the process has ended")
}

/// Also keeps the program's handlers from running in this thread, and a closed pipe from killing the process.
fn start_ticking() {
    let handled = [TICK, FAULTS[0], FAULTS[1], FAULTS[2]];
    let period = libc::timespec { tv_sec: 0, tv_nsec: TICK_NANOSECONDS };
    let times = libc::itimerspec { it_interval: period, it_value: period };
    // SAFETY: zeros are valid for all three structures, and each call gets what it takes. The timer's calls go straight
    // to the kernel, since older C libraries allocate in theirs.
    unsafe {
        let (mut action, mut event): (libc::sigaction, libc::sigevent) = zeroed();
        action.sa_sigaction = on_tick as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_NODEFER;
        handled.iter().for_each(|signal| _ = libc::sigaction(signal.as_raw(), &action, null_mut()));
        accept_only(&handled);
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, TICK.as_raw());
        event.sigev_notify_thread_id = threads::current();
        let mut timer: c_int = 0;
        if libc::syscall(libc::SYS_timer_create, libc::CLOCK_MONOTONIC, &raw mut event, &raw mut timer) == 0 {
            libc::syscall(libc::SYS_timer_settime, timer, 0, &raw const times, null_mut::<c_void>());
        }
    }
}

extern "C" fn on_tick(signal: c_int, _: *mut libc::siginfo_t, context: &libc::ucontext_t) {
    give_way();
    let Some(plan) = plan() else { return };
    let at_lock = if arch::is_in_futex_wait(context) { plan.ticks_at_lock.load(Relaxed) + 1 } else { 0 };
    plan.ticks_at_lock.store(at_lock, Relaxed);
    if signal != TICK.as_raw() || at_lock >= LOCK_TICKS || plan.ticks.fetch_add(1, Relaxed) >= STEP_TICKS {
        go_on();
    }
}
