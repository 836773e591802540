//! The library's one lock, which costs nothing until a second thread calls MPI.
//!
//! The lock is biased to the first thread that takes it, which enters and leaves with plain loads and stores. Another
//! thread takes a mutex, withdraws the bias, and has the kernel fence the first thread: the two halves of Dekker's
//! protocol, with all the cost on the rare side. When the first thread has been alone for a while, the bias returns.
//!
//! It is never held while a thread waits or while user code runs.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize, compiler_fence};
use tutti_sys::arch::thread_id;

/// How many times in a row the first thread takes the mutex before the bias returns.
const STREAK_TO_BIAS: u32 = 20_000;
const SPINS_BEFORE_YIELD: u32 = 64;

/// The first thread while it has the bias, or 0.
static BIASED: AtomicUsize = AtomicUsize::new(0);
/// Whether the first thread is inside by its bias. Only that thread writes it.
static INSIDE: AtomicBool = AtomicBool::new(false);
static MUTEX: AtomicBool = AtomicBool::new(false);
static CONTENDERS: AtomicU32 = AtomicU32::new(0);

// The rest belongs to whoever holds the lock.
static FIRST: AtomicUsize = AtomicUsize::new(0);
static STREAK: AtomicU32 = AtomicU32::new(0);
static HELD_BY_MUTEX: AtomicBool = AtomicBool::new(false);
static LAST: AtomicUsize = AtomicUsize::new(0);
static ARE_THREADS_EXPECTED: AtomicBool = AtomicBool::new(true);
static HAS_SEEN_THREADS: AtomicBool = AtomicBool::new(false);
static UNWATCHED: AtomicU32 = AtomicU32::new(0);
/// Where the number of the current call is shown: on the status board, once there is one.
static CALL: AtomicPtr<AtomicU32> = AtomicPtr::new((&raw const UNWATCHED).cast_mut());

/// State that belongs to whoever holds the lock.
pub struct Global<T>(T);

// SAFETY: the crate's functions run only inside `enter`, and use nothing of this crate inside `unlocked`.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    pub const fn new(value: T) -> Self {
        Self(value)
    }
}

impl<T> std::ops::Deref for Global<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// Holds the lock for one MPI call.
pub struct Entered(std::marker::PhantomData<*mut ()>);

/// Takes the lock, and shows `call`, a function's number in the API table, on the status board.
#[inline(always)]
pub fn enter(call: u32) -> Entered {
    acquire(call);
    current_call().store(call, Relaxed);
    Entered(std::marker::PhantomData)
}

impl Drop for Entered {
    #[inline(always)]
    fn drop(&mut self) {
        current_call().store(0, Relaxed);
        release();
    }
}

/// Runs user code, or blocks, without the lock. No `RefCell` may be borrowed, since `work` or another thread may call MPI.
#[inline]
pub fn unlocked<R>(work: impl FnOnce() -> R) -> R {
    struct Reenter(u32);
    impl Drop for Reenter {
        #[inline]
        fn drop(&mut self) {
            std::mem::forget(enter(self.0));
        }
    }
    let _reenter = Reenter(current_call().load(Relaxed));
    release();
    work()
}

/// Whether several threads have been calling MPI lately, or one is about to.
#[inline(always)]
pub fn is_shared() -> bool {
    BIASED.load(Relaxed) == 0
}

/// Whether this is the first thread that called MPI. It may be asked without the lock.
#[inline(always)]
pub fn is_first_thread() -> bool {
    FIRST.load(Relaxed) == thread_id()
}

/// Lets a thread in that waits for the lock.
#[inline]
pub fn give_way() {
    if is_shared() && (CONTENDERS.load(Relaxed) > 0 || !HELD_BY_MUTEX.load(Relaxed)) {
        unlocked(std::thread::yield_now);
    }
}

/// Holds the lock for a thread of the library's own, and hands the bias straight back. `work` must not call [`unlocked`].
pub(crate) fn visit<R>(work: impl FnOnce() -> R) -> R {
    take_mutex();
    let biased = BIASED.load(Relaxed);
    withdraw_bias();
    let result = work();
    // Pairs with the second load in `acquire`.
    BIASED.store(biased, Release);
    // Pairs with the swaps in `take_mutex`.
    MUTEX.store(false, Release);
    result
}

/// For a visitor: whether a thread waits for the lock, or has let go of it in the middle of a call.
pub(crate) fn is_program_in_mpi() -> bool {
    CONTENDERS.load(Relaxed) > 0 || current_call().load(Relaxed) != 0
}

/// The number of the call that is under way, or 0.
pub(crate) fn call() -> u32 {
    current_call().load(Relaxed)
}

/// Says whether the program has asked for `MPI_THREAD_MULTIPLE`.
pub(crate) fn expect_threads(are_expected: bool) {
    ARE_THREADS_EXPECTED.store(are_expected, Relaxed);
}

/// Whether another thread may call MPI while this one waits in it.
pub(crate) fn may_threads_call() -> bool {
    ARE_THREADS_EXPECTED.load(Relaxed) || HAS_SEEN_THREADS.load(Relaxed)
}

pub(crate) fn show_calls_at(place: &'static AtomicU32) {
    place.store(current_call().load(Relaxed), Relaxed);
    CALL.store(std::ptr::from_ref(place).cast_mut(), Relaxed);
}

#[inline(always)]
fn current_call() -> &'static AtomicU32 {
    // SAFETY: only `'static` references are stored there.
    unsafe { &*CALL.load(Relaxed) }
}

#[inline(always)]
fn acquire(call: u32) {
    let me = thread_id();
    if BIASED.load(Relaxed) == me {
        INSIDE.store(true, Relaxed);
        // Made a full fence, when it matters, by `fence_all_threads` in `withdraw_bias`.
        compiler_fence(std::sync::atomic::Ordering::SeqCst);
        // Pairs with the store in `visit`.
        if BIASED.load(Acquire) == me {
            return;
        }
        INSIDE.store(false, Relaxed);
    }
    acquire_mutex(me, call);
}

#[inline(always)]
fn release() {
    if HELD_BY_MUTEX.load(Relaxed) {
        HELD_BY_MUTEX.store(false, Relaxed);
        // Pairs with the swaps in `take_mutex`.
        MUTEX.store(false, Release);
    } else {
        // Pairs with the load in `withdraw_bias`.
        INSIDE.store(false, Release);
    }
}

fn take_mutex() {
    // Both swaps pair with the stores in `release` and `visit`.
    if MUTEX.swap(true, Acquire) {
        CONTENDERS.fetch_add(1, Relaxed);
        spin_until(|| !MUTEX.load(Relaxed) && !MUTEX.swap(true, Acquire));
        CONTENDERS.fetch_sub(1, Relaxed);
    }
}

#[cold]
fn acquire_mutex(me: usize, call: u32) {
    // A program that takes turns has ordered the other thread's call before these loads.
    let overlap =
        if ARE_THREADS_EXPECTED.load(Relaxed) || LAST.load(Relaxed) == me { 0 } else { self::call() };
    take_mutex();
    LAST.store(me, Relaxed);
    if FIRST.load(Relaxed) == 0 {
        FIRST.store(me, Relaxed);
        STREAK.store(STREAK_TO_BIAS, Relaxed);
    }
    if FIRST.load(Relaxed) != me {
        STREAK.store(0, Relaxed);
        HAS_SEEN_THREADS.store(true, Relaxed);
        withdraw_bias();
    } else if STREAK.load(Relaxed) < STREAK_TO_BIAS {
        STREAK.store(STREAK.load(Relaxed) + 1, Relaxed);
    } else if tutti_sys::cpus::can_fence_all_threads() {
        BIASED.store(me, Relaxed);
    } else {
        STREAK.store(0, Relaxed);
    }
    HELD_BY_MUTEX.store(true, Relaxed);
    if !ARE_THREADS_EXPECTED.load(Relaxed) && crate::report::warn_of_thread(call, overlap) {
        expect_threads(true);
    }
}

fn withdraw_bias() {
    if BIASED.swap(0, Relaxed) != 0 {
        tutti_sys::cpus::fence_all_threads().expect("the kernel offered this fence");
        // Pairs with the store in `release`.
        spin_until(|| !INSIDE.load(Acquire));
    }
}

pub(crate) fn spin_until(mut done: impl FnMut() -> bool) {
    for _ in 0..SPINS_BEFORE_YIELD {
        if done() {
            return;
        }
        std::hint::spin_loop();
    }
    while !done() {
        std::thread::yield_now();
    }
}
