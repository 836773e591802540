//! The object lock. It guards the objects that are plain `Rc` and `Cell`: groups, attributes, windows, files and so on.
//!
//! Messages, collectives and requests do without it, and hold only their endpoint. It is never held while a thread sleeps or
//! user code runs. A thread that needs several locks takes this one first, then a table of requests, then an endpoint.
//!
//! Guarded state checks that its thread holds the lock. What is taken from it is not `Send`, and the closures here are, so it
//! cannot be returned or captured. Nor can it be kept in a thread-local variable: a crate that uses this one must import its
//! `thread_local!`, which takes only what is `Send`.

use crate::thread;
use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use tutti_sys::arch::{LineAligned, thread_id};
use tutti_sys::lock::{RawGuard, RawLock};

static LOCK: RawLock = RawLock::new();
static HOLDER: Holder =
    Holder { _line: LineAligned, thread: AtomicUsize::new(0), guard: UnsafeCell::new(None) };

/// It has a cache line to itself, since every entry writes it.
#[repr(align(128))]
struct Holder {
    _line: LineAligned,
    /// Relaxed: a thread only asks whether it is its own id, which no other thread stores.
    thread: AtomicUsize,
    guard: UnsafeCell<Option<RawGuard<'static>>>,
}

// SAFETY: only the thread that holds the lock uses the guard, which it has put there itself.
unsafe impl Sync for Holder {}

#[inline(always)]
pub fn is_held() -> bool {
    HOLDER.thread.load(Relaxed) == thread_id()
}

#[inline(always)]
fn keep(guard: RawGuard<'static>) {
    HOLDER.thread.store(thread_id(), Relaxed);
    // SAFETY: this thread holds the lock, and the place is empty.
    unsafe { HOLDER.guard.get().write(Some(guard)) };
}

/// # Safety
/// This thread holds the lock.
#[inline(always)]
unsafe fn release() {
    HOLDER.thread.store(0, Relaxed);
    // SAFETY: the caller's contract. The place is written again before it is next read.
    drop(unsafe { HOLDER.guard.get().read().unwrap_unchecked() });
}

/// Holds the lock until it is dropped, unless its thread held it before.
pub struct Held {
    has_locked: bool,
    _stays_on_thread: std::marker::PhantomData<*mut ()>,
}

impl Held {
    #[inline(always)]
    fn new(has_locked: bool) -> Self {
        Self { has_locked, _stays_on_thread: std::marker::PhantomData }
    }
}

impl Drop for Held {
    #[inline(always)]
    fn drop(&mut self) {
        if self.has_locked {
            // SAFETY: this thread has taken the lock, and whatever has released it since has taken it again.
            unsafe { release() }
        }
    }
}

/// # Safety
/// Nothing that is taken from guarded state is used after the result has been dropped.
#[inline(always)]
pub unsafe fn enter() -> Held {
    #[inline(never)]
    fn enter_slowly() -> bool {
        !is_held() && {
            keep(LOCK.lock());
            true
        }
    }
    Held::new(LOCK.enter_by_bias().map(keep).is_some() || enter_slowly())
}

/// For a thread that holds an endpoint, and so must not wait.
///
/// # Safety
/// As for [`enter`].
#[inline(always)]
pub unsafe fn try_enter() -> Option<Held> {
    if is_held() { Some(Held::new(false)) } else { LOCK.try_lock().map(keep).map(|()| Held::new(true)) }
}

#[inline(always)]
pub fn hold<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    // SAFETY: what is not `Send` can neither be returned, nor be stored through a capture or in a thread-local variable.
    let _held = unsafe { enter() };
    work()
}

/// Blocks without the lock, if this thread holds it. No `RefCell` may be borrowed, since another thread may call MPI.
#[inline(always)]
pub fn unlocked<R>(work: impl FnOnce() -> R + Send) -> R {
    // SAFETY: `work` is `Send`, so it has nothing of the guarded state.
    unsafe { without(work) }
}

/// Runs a function of the program's without the lock. It may call MPI, throw or `longjmp`.
#[inline]
pub fn call_out<R>(work: impl FnOnce() -> R + Send) -> R {
    // SAFETY: `work` is `Send`, so it has nothing of the guarded state.
    unsafe { call_out_with_pointers(work) }
}

/// The same for a function that gets the program's own memory.
///
/// # Safety
/// `work` uses nothing that has been taken from guarded state.
#[inline]
pub unsafe fn call_out_with_pointers<R>(work: impl FnOnce() -> R) -> R {
    struct Resume(u32);
    impl Drop for Resume {
        #[inline]
        fn drop(&mut self) {
            if thread::call() != self.0 {
                std::mem::forget(thread::begin_call(self.0, false));
            }
        }
    }
    let _resume = Resume(thread::call());
    // SAFETY: the caller's contract.
    unsafe { without(work) }
}

/// # Safety
/// `work` uses nothing that has been taken from guarded state.
#[inline(always)]
unsafe fn without<R>(work: impl FnOnce() -> R) -> R {
    struct Relock(bool);
    impl Drop for Relock {
        #[inline(always)]
        fn drop(&mut self) {
            if self.0 {
                keep(LOCK.lock());
            }
        }
    }
    let relock = Relock(is_held());
    if relock.0 {
        // SAFETY: it is held.
        unsafe { release() }
    }
    work()
}

/// Lets a thread in that waits for the lock, if this one holds it.
#[inline(always)]
pub fn give_way() {
    if LOCK.is_contended() && is_held() {
        unlocked(std::thread::yield_now);
    }
}

/// Holds the lock during each `fork`, so that the child does not find it held by a thread that it lacks.
pub(crate) fn hold_during_forks() {
    thread_local!(static HAS_LOCKED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
    extern "C" fn before() {
        // A thread that forks within a call, as from a signal handler, may hold an endpoint and must not wait.
        if thread::call() == 0 && !is_held() {
            keep(LOCK.lock());
            HAS_LOCKED.set(true);
        }
    }
    extern "C" fn in_parent() {
        if HAS_LOCKED.take() {
            // SAFETY: `before` has taken it.
            unsafe { release() }
        }
    }
    extern "C" fn in_child() {
        if HAS_LOCKED.take() {
            // SAFETY: `before` has taken it, and the child has only this thread.
            unsafe {
                release();
                LOCK.forget_other_threads();
            }
        }
    }
    tutti_sys::fork::add_handlers(before, in_parent, in_child);
}

/// Whether some thread waits for the lock.
pub(crate) fn is_wanted() -> bool {
    LOCK.is_contended()
}

/// State that belongs to whoever holds the lock. It may be moved and dropped without.
pub struct Guarded<T>(ManuallyDrop<T>);

// SAFETY: the value is made, used and dropped only under the lock, and the module's comment says why it is not used elsewhere.
unsafe impl<T> Sync for Guarded<T> {}
// SAFETY: as above.
unsafe impl<T> Send for Guarded<T> {}

impl<T> Guarded<T> {
    #[inline(always)]
    pub fn new(value: T) -> Self {
        ensure_held();
        Self(ManuallyDrop::new(value))
    }

    /// For `guarded!`.
    ///
    /// # Safety
    /// The value shares nothing with any other, as a constant does not.
    #[doc(hidden)]
    pub const unsafe fn constant(value: T) -> Self {
        Self(ManuallyDrop::new(value))
    }
}

/// The value of a static that is [`Guarded`].
#[macro_export]
macro_rules! guarded {
    ($value:expr) => {{
        // SAFETY: the value is a constant.
        unsafe { $crate::lock::Guarded::constant(const { $value }) }
    }};
}

#[inline(always)]
fn ensure_held() {
    #[cold]
    #[inline(never)]
    fn fail() -> ! {
        panic!("guarded state is used without the object lock")
    }
    if !is_held() {
        fail();
    }
}

impl<T> std::ops::Deref for Guarded<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        ensure_held();
        &self.0
    }
}

impl<T> std::ops::DerefMut for Guarded<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        ensure_held();
        &mut self.0
    }
}

impl<T> Drop for Guarded<T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the value is dropped once, and all of it under the lock.
        unsafe {
            let _held = enter();
            ManuallyDrop::drop(&mut self.0);
        }
    }
}
