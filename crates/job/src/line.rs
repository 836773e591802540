//! A rank's line of the status board.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use tutti_sys::arch::LineAligned;
use tutti_sys::host::Domains;
use tutti_sys::sync::{AtomicBool, AtomicI32, AtomicU8, AtomicU16, AtomicU32, AtomicU64};

/// How far a rank has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Starting,
    Running,
    Finalized,
    Aborted,
}

/// What one rank shows of itself.
#[cfg_attr(loom, derive(Default))]
#[repr(C, align(128))]
pub struct RankLine {
    _line: LineAligned,
    /// The number of the MPI call that the rank is in, or 0.
    pub call: AtomicU32,
    vain_tests: AtomicU32,
    pub(crate) pid: AtomicI32,
    pub(crate) state: AtomicU32,
    pub(crate) abort_code: AtomicI32,
    pub(crate) wrapped: AtomicBool,
    pub(crate) in_world: AtomicBool,
    pub(crate) life: AtomicU8,
    /// Under `--explore`, the rank lets the others go first. Relaxed: it guards no other data.
    pub is_pausing: AtomicBool,
    pub(crate) has_died: AtomicBool,
    /// The log of deaths has room for every rank: its entry with this line's index.
    pub(crate) log_entry: AtomicU32,
    domains: [AtomicU16; 3],
    pub(crate) is_held: AtomicBool,
    /// In a copy, the process as its own host knows it.
    pub(crate) remote_pid: AtomicI32,
    pub(crate) gpu: AtomicU64,
    /// Who keeps the rank's allocations on a GPU mapped. The crate `tutti-gpu` gives them their meaning.
    #[cfg(not(loom))]
    pub gpu_places: [AtomicU8; 64],
}

impl RankLine {
    /// The process that joined the job as this rank, or 0 while none has.
    pub fn pid(&self) -> i32 {
        // Relaxed: the number guards no other data.
        self.pid.load(Relaxed)
    }

    /// Where the rank was confined when it was started.
    pub fn domains(&self) -> Domains {
        // Relaxed, here and below: they are set before any rank has the board.
        self.domains.each_ref().map(|domain| domain.load(Relaxed))
    }

    pub fn set_domains(&self, domains: Domains) {
        self.domains.iter().zip(domains).for_each(|(place, domain)| place.store(domain, Relaxed));
    }

    pub fn is_runnable(&self) -> bool {
        rustix::process::Pid::from_raw(self.pid()).is_some_and(tutti_sys::family::is_runnable)
    }

    /// How many tests and probes have found nothing, which tells a rank that polls from one that computes.
    pub fn vain_tests(&self) -> u32 {
        // Relaxed, here and below: it is only a sign of life.
        self.vain_tests.load(Relaxed)
    }

    #[inline(always)]
    pub fn count_vain_test(&self) {
        self.vain_tests.store(self.vain_tests().wrapping_add(1), Relaxed);
    }

    /// Whether the rank has called `MPI_Init`, which all must then do. Sessions oblige nobody.
    pub fn is_in_world(&self) -> bool {
        // SeqCst: see `Job::note_exit_without_init`.
        self.in_world.load(SeqCst)
    }

    /// The call with which the rank ends its use of MPI.
    pub fn last_call(&self) -> &'static str {
        if self.is_in_world() { "MPI_Finalize" } else { "MPI_Session_finalize" }
    }

    pub fn state(&self) -> State {
        // Acquire: pairs with `set_state`.
        match self.state.load(Acquire) {
            0 => State::Starting,
            1 => State::Running,
            2 => State::Finalized,
            _ => State::Aborted,
        }
    }

    pub fn set_state(&self, state: State) {
        // Release: pairs with `state`.
        self.state.store(state as u32, Release);
    }

    /// Asks the launcher to end the job with `code` once this process has exited.
    pub fn abort(&self, code: i32) {
        self.abort_code.store(code, Relaxed);
        self.set_state(State::Aborted);
    }

    /// Whether the rank has failed, and waits for a debugger where it would have exited.
    pub fn is_held(&self) -> bool {
        // Acquire: pairs with `Job::hold_rank`.
        self.is_held.load(Acquire)
    }

    /// The exit status of an aborted rank. A status has 8 bits, and 256 must not read as success.
    pub fn abort_status(&self) -> u8 {
        match self.abort_code.load(Relaxed) {
            0 => 0,
            code => (code as u8).max(1),
        }
    }

    /// Whether the rank runs below another program, such as a shell, so that the launcher is not its parent.
    pub fn is_wrapped(&self) -> bool {
        // Acquire: pairs with `Job::take_line`.
        self.wrapped.load(Acquire)
    }
}
