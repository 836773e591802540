//! The program's threads: what each keeps for itself, and the call that it is in.
//!
//! The first thread that calls MPI uses statics, since thread-local storage costs a shared library a function call.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};
use std::thread::LocalKey;
use tutti_sys::arch::thread_id;

// Relaxed, throughout: these tell who may use what, and publish nothing.
static FIRST: AtomicUsize = AtomicUsize::new(0);
static ARE_SEVERAL: AtomicBool = AtomicBool::new(false);
static SHARES_PROGRESS: AtomicBool = AtomicBool::new(false);
static ARE_EXPECTED: AtomicBool = AtomicBool::new(true);
/// The first thread's call, and that of any other thread while threads are not expected.
static FIRST_CALL: AtomicU32 = AtomicU32::new(0);
static UNEXPECTED_CALL: AtomicU32 = AtomicU32::new(0);
static UNWATCHED: AtomicU32 = AtomicU32::new(0);
/// Where the number of the current call is shown: on the status board, once there is one.
static SHOWN: AtomicPtr<AtomicU32> = AtomicPtr::new((&raw const UNWATCHED).cast_mut());
static MISUSE: OnceLock<fn(u32, u32) -> bool> = OnceLock::new();

/// Takes the place of the standard macro in the crates that can hold the object lock, and accepts only types that are `Send`. So
/// nothing that the lock guards outlasts it in a thread's own variable.
///
/// ```
/// tutti_mpi::thread_local!(static KEPT: Option<std::sync::Arc<u8>> = const { None });
/// ```
/// ```compile_fail
/// tutti_mpi::thread_local!(static KEPT: Option<std::rc::Rc<u8>> = const { None });
/// ```
#[macro_export]
macro_rules! thread_local {
    () => {};
    ($(#[$meta:meta])* $visibility:vis static $name:ident: $type:ty = const $value:block $(; $($rest:tt)*)?) => {
        $crate::thread_local!(@check $type; $($($rest)*)?);
        ::std::thread_local!($(#[$meta])* $visibility static $name: $type = const $value);
    };
    ($(#[$meta:meta])* $visibility:vis static $name:ident: $type:ty = $value:expr $(; $($rest:tt)*)?) => {
        $crate::thread_local!(@check $type; $($($rest)*)?);
        ::std::thread_local!($(#[$meta])* $visibility static $name: $type = $value);
    };
    (@check $type:ty; $($rest:tt)*) => {
        const _: fn($type) -> Box<dyn Send> = |value| Box::new(value);
        $crate::thread_local!($($rest)*);
    };
}

thread_local! {
    /// Another thread's call, and whether it has been shown.
    static OTHER_CALL: Cell<(u32, bool)> = const { Cell::new((0, false)) };
}

/// A value of which each thread has its own. `per_thread!` makes one.
pub struct PerThread<T: 'static> {
    first: T,
    others: &'static LocalKey<T>,
    fresh: fn() -> T,
}

// SAFETY: `first` is used only by the thread with the first thread's id. A later thread can have that id only after the
// earlier one has ended, and the C library orders the two.
unsafe impl<T> Sync for PerThread<T> {}

impl<T> PerThread<T> {
    /// # Safety
    /// `first` shares nothing with any other value, as a constant does not. A `T` can hold nothing that the object lock guards.
    #[doc(hidden)]
    pub const unsafe fn new(first: T, others: &'static LocalKey<T>, fresh: fn() -> T) -> Self {
        Self { first, others, fresh }
    }

    #[inline(always)]
    pub fn with<R>(&'static self, work: impl FnOnce(&T) -> R) -> R {
        let spare;
        let value = if is_first() {
            &self.first
        } else if let Some(value) = self.of_other_thread() {
            // SAFETY: it is this thread's, and lasts until the thread's destructors run, which they cannot during `work`.
            unsafe { &*value }
        } else {
            // The program calls MPI from a destructor of its own, after ours.
            spare = Box::new((self.fresh)());
            &*spare
        };
        work(value)
    }

    /// `None` on any thread but the first.
    #[inline(always)]
    pub fn with_first<R>(&'static self, work: impl FnOnce(&T) -> R) -> Option<R> {
        if is_first() { Some(work(&self.first)) } else { None }
    }

    #[inline(never)]
    fn of_other_thread(&self) -> Option<*const T> {
        self.others.try_with(std::ptr::from_ref).ok()
    }
}

/// `per_thread!(static NAME: Type = constant);`
#[macro_export]
macro_rules! per_thread {
    ($(#[$meta:meta])* $visibility:vis static $name:ident: $type:ty = $value:expr) => {
        $(#[$meta])*
        $visibility static $name: $crate::thread::PerThread<$type> = {
            $crate::thread_local!(static OTHERS: $type = const { $value });
            // SAFETY: the value is a constant, and its type is `Send`.
            unsafe { $crate::thread::PerThread::new(const { $value }, &OTHERS, || $value) }
        };
    };
}

#[inline(always)]
pub fn is_first() -> bool {
    FIRST.load(Relaxed) == thread_id()
}

/// Whether a second thread has ever called MPI.
#[inline(always)]
pub fn are_several() -> bool {
    ARE_SEVERAL.load(Relaxed)
}

/// Whether some other thread, the program's or the library's, may advance operations.
#[inline(always)]
pub(crate) fn shares_progress() -> bool {
    SHARES_PROGRESS.load(Relaxed)
}

/// Starts a thread of the library's that advances operations.
pub(crate) fn spawn_for_progress(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    SHARES_PROGRESS.store(true, Relaxed);
    tutti_sys::signals::spawn_deaf(name, || {
        // The first fence can be slow. Within the revocation of a lock's bias, it would hold up the program too.
        tutti_sys::cpus::fence_all_threads().ok();
        tutti_engine::buffer::device::become_progress_thread();
        work()
    })
}

/// Says whether the program has asked for `MPI_THREAD_MULTIPLE`. If it has not, `misuse` gets the call of each thread but the
/// first, and any call that overlaps with it, and tells whether that was a mistake.
pub(crate) fn expect(are_expected: bool, misuse: fn(u32, u32) -> bool) {
    MISUSE.get_or_init(|| misuse);
    ARE_EXPECTED.store(are_expected, Relaxed);
}

pub fn are_expected() -> bool {
    ARE_EXPECTED.load(Relaxed)
}

/// This thread is in an MPI call until it is dropped.
pub struct InCall {
    is_first: bool,
}

/// `call` is the function's number in the API table. Threads that work side by side would fight over the status board's
/// line, so only the first one's call is shown, unless `is_shown`.
#[inline(always)]
pub fn begin_call(call: u32, is_shown: bool) -> InCall {
    let is_first = (FIRST.load(Relaxed) ^ thread_id()) | UNEXPECTED_CALL.load(Relaxed) as usize == 0
        || begin_rare_call(call, is_shown);
    if is_first {
        FIRST_CALL.store(call, Relaxed);
        shown().store(call, Relaxed);
    }
    InCall { is_first }
}

/// Tells whether this is the first thread.
#[inline(never)]
fn begin_rare_call(call: u32, is_shown: bool) -> bool {
    if FIRST.load(Relaxed) == 0 {
        FIRST.compare_exchange(0, thread_id(), Relaxed, Relaxed).ok();
    }
    let (is_first, mut is_shown) = (is_first(), is_shown);
    if !is_first && !are_several() {
        ARE_SEVERAL.store(true, Relaxed);
        SHARES_PROGRESS.store(true, Relaxed);
    }
    if !are_expected() {
        // A program that takes turns has ordered the other thread's call before these loads.
        let of_first = if is_first { 0 } else { FIRST_CALL.load(Relaxed) };
        let of_others = if OTHER_CALL.get().0 == 0 { UNEXPECTED_CALL.load(Relaxed) } else { 0 };
        if MISUSE.get().is_some_and(|misuse| misuse(call, of_first.max(of_others))) {
            ARE_EXPECTED.store(true, Relaxed);
        }
        is_shown = true;
    }
    if !is_first {
        OTHER_CALL.set((call, false));
        if is_shown {
            show_call();
        }
    }
    is_first
}

impl Drop for InCall {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn end_other_call() {
            if let (_, true) = OTHER_CALL.replace((0, false)) {
                shown().store(FIRST_CALL.load(Relaxed), Relaxed);
                set_unexpected_call(0);
            }
        }
        if self.is_first {
            FIRST_CALL.store(0, Relaxed);
            shown().store(0, Relaxed);
        } else {
            end_other_call();
        }
    }
}

/// Puts this thread's call on the status board, if it is not there.
pub(crate) fn show_call() {
    if let (call @ 1.., false) = OTHER_CALL.get() {
        OTHER_CALL.set((call, true));
        shown().store(call, Relaxed);
        set_unexpected_call(if are_expected() { 0 } else { call });
    }
}

/// The number of the call that this thread is in, or 0.
pub fn call() -> u32 {
    if is_first() { FIRST_CALL.load(Relaxed) } else { OTHER_CALL.get().0 }
}

/// Whether some thread is known to be in a call.
pub(crate) fn is_any_in_call() -> bool {
    shown().load(Relaxed) != 0
}

pub(crate) fn show_calls_at(place: &'static AtomicU32) {
    place.store(call(), Relaxed);
    SHOWN.store(std::ptr::from_ref(place).cast_mut(), Relaxed);
}

#[inline(always)]
fn shown() -> &'static AtomicU32 {
    // SAFETY: only `'static` references are stored there.
    unsafe { &*SHOWN.load(Relaxed) }
}

/// Every call reads the word, so it is written only if it changes.
fn set_unexpected_call(call: u32) {
    if UNEXPECTED_CALL.load(Relaxed) != call {
        UNEXPECTED_CALL.store(call, Relaxed);
    }
}
