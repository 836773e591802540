//! A lock that costs no atomic instruction while one thread alone uses it.
//!
//! The lock is biased to that thread, which enters and leaves with plain loads and stores. Any other thread takes a mutex,
//! revokes the bias, and has the kernel fence the biased thread. These are the two halves of Dekker's protocol, with all
//! the cost on the rare side. A thread that has been alone for a while gets the bias.

use crate::arch::LineAligned;
use crate::sync::{self, AtomicBool, AtomicU32, AtomicUsize, spin_until, thread_id};
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// How many times in a row a thread takes the mutex before it gets the bias.
const STREAK_TO_BIAS: u32 = if cfg!(loom) { 1 } else { 5000 };
/// How many different threads can ever get the bias. Thread ids are multiples of it.
const SLOTS: usize = 8;

/// The lock without any data.
#[derive(Default)]
#[repr(C, align(128))]
pub struct RawLock {
    _line: LineAligned,
    /// The id of the thread that has the bias plus the number of its slot, or 0.
    biased: AtomicUsize,
    /// Whether a thread is inside by its bias. Each has a flag of its own, since one that has just lost the bias may still
    /// set and clear it.
    inside: [AtomicBool; SLOTS],
    mutex: AtomicBool,
    contenders: AtomicU32,
    // The rest belongs to whoever holds the mutex.
    /// The slot that has had the bias last.
    slot: AtomicUsize,
    latest: AtomicUsize,
    streak: AtomicU32,
    slot_owners: [AtomicUsize; SLOTS],
}

/// Holds a [`RawLock`] until it is dropped. It stays on its thread.
pub struct RawGuard<'a>(&'a AtomicBool, PhantomData<*mut ()>);

impl Drop for RawGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // Pairs with the exchange in `try_mutex`, or with the load in `is_vacant`.
        self.0.store(false, Release);
    }
}

impl RawLock {
    #[cfg(not(loom))]
    pub const fn new() -> Self {
        Self {
            _line: LineAligned,
            biased: AtomicUsize::new(0),
            inside: [const { AtomicBool::new(false) }; SLOTS],
            mutex: AtomicBool::new(false),
            contenders: AtomicU32::new(0),
            slot: AtomicUsize::new(0),
            latest: AtomicUsize::new(0),
            streak: AtomicU32::new(0),
            slot_owners: [const { AtomicUsize::new(0) }; SLOTS],
        }
    }

    /// This thread must not hold the lock already.
    #[inline(always)]
    pub fn lock(&self) -> RawGuard<'_> {
        self.enter_by_bias().unwrap_or_else(|| self.lock_by_mutex())
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<RawGuard<'_>> {
        self.enter_by_bias().or_else(|| self.try_lock_by_mutex())
    }

    /// Leaves the lock free, whatever the threads that a forked child lacks were doing to get it.
    ///
    /// # Safety
    /// The process has one thread, which held the lock at the fork and has released it since.
    pub unsafe fn forget_other_threads(&self) {
        // Relaxed: there is no other thread.
        self.inside.iter().chain([&self.mutex]).for_each(|flag| flag.store(false, Relaxed));
        self.contenders.store(0, Relaxed);
    }

    /// Whether some other thread is waiting for the lock. It is a hint.
    #[inline(always)]
    pub fn is_contended(&self) -> bool {
        self.contenders.load(Relaxed) > 0
    }

    /// Whether one thread has had the lock to itself lately. It is a hint.
    #[inline(always)]
    pub fn is_biased(&self) -> bool {
        self.biased.load(Relaxed) != 0
    }

    /// `None` unless this thread has the bias, and does not hold the lock already.
    #[inline(always)]
    pub fn enter_by_bias(&self) -> Option<RawGuard<'_>> {
        // Relaxed, here and below: only this thread gives itself the bias, and it has synchronised by the mutex then.
        let biased = self.biased.load(Relaxed);
        let inside = &self.inside[biased % SLOTS];
        if biased ^ thread_id() >= SLOTS || inside.load(Relaxed) {
            return None;
        }
        inside.store(true, Relaxed);
        // Pairs with the heavy fence in `revoke_bias`: that thread sees the flag, or this one sees the bias gone.
        sync::light_fence();
        let guard = RawGuard(inside, PhantomData);
        (self.biased.load(Relaxed) == biased).then_some(guard)
    }

    #[cold]
    #[inline(never)]
    fn lock_by_mutex(&self) -> RawGuard<'_> {
        let biased = self.biased.load(Relaxed);
        assert!(biased ^ thread_id() >= SLOTS, "a thread has taken a lock that it holds");
        self.try_lock_by_mutex().unwrap_or_else(|| {
            self.contenders.fetch_add(1, Relaxed);
            spin_until(|| self.try_mutex());
            self.revoke_bias();
            spin_until(|| self.is_vacant());
            self.contenders.fetch_sub(1, Relaxed);
            self.count_streak(RawGuard(&self.mutex, PhantomData))
        })
    }

    #[cold]
    #[inline(never)]
    fn try_lock_by_mutex(&self) -> Option<RawGuard<'_>> {
        let mutex = self.try_mutex().then(|| RawGuard(&self.mutex, PhantomData))?;
        self.revoke_bias();
        self.is_vacant().then(|| self.count_streak(mutex))
    }

    fn try_mutex(&self) -> bool {
        // Pairs with the store when a guard is dropped.
        !self.mutex.load(Relaxed) && self.mutex.compare_exchange(false, true, Acquire, Relaxed).is_ok()
    }

    fn revoke_bias(&self) {
        if self.biased.load(Relaxed) != 0 {
            self.biased.store(0, Relaxed);
            // Pairs with the light fence in `enter_by_bias`.
            sync::heavy_fence();
        }
    }

    /// Whether the thread that had the bias has left.
    fn is_vacant(&self) -> bool {
        // Pairs with the store when a guard is dropped.
        !self.inside[self.slot.load(Relaxed)].load(Acquire)
    }

    /// Gives this thread the bias if it is the first, or has been alone for long. It then lets go of the mutex.
    fn count_streak<'a>(&'a self, mutex: RawGuard<'a>) -> RawGuard<'a> {
        let (me, latest) = (thread_id(), self.latest.load(Relaxed));
        let streak = if latest == me { self.streak.load(Relaxed) + 1 } else { 0 };
        self.latest.store(me, Relaxed);
        self.streak.store(streak % STREAK_TO_BIAS, Relaxed);
        if latest != 0 && streak < STREAK_TO_BIAS || me % SLOTS != 0 || !sync::has_heavy_fence() {
            return mutex;
        }
        let is_mine = |owner: &AtomicUsize| [0, me].contains(&owner.load(Relaxed));
        let Some(slot) = self.slot_owners.iter().position(is_mine) else { return mutex };
        self.slot_owners[slot].store(me, Relaxed);
        self.slot.store(slot, Relaxed);
        self.inside[slot].store(true, Relaxed);
        self.biased.store(me + slot, Relaxed);
        RawGuard(&self.inside[slot], PhantomData)
    }
}

/// A value behind a [`RawLock`].
#[derive(Default)]
#[repr(C)]
pub struct Lock<T> {
    raw: RawLock,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, and there is one guard at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T> {
    value: &'a UnsafeCell<T>,
    _held: RawGuard<'a>,
}

#[cfg(loom)]
impl<T: Default> Lock<T> {
    /// The real one is `const`, which no atomic of a model can be.
    pub fn new(value: T) -> Self {
        let lock = Self::default();
        *lock.lock() = value;
        lock
    }
}

impl<T> Lock<T> {
    #[cfg(not(loom))]
    pub const fn new(value: T) -> Self {
        Self { raw: RawLock::new(), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        Guard { _held: self.raw.lock(), value: &self.value }
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        Some(Guard { _held: self.raw.try_lock()?, value: &self.value })
    }

    #[inline(always)]
    pub fn is_contended(&self) -> bool {
        self.raw.is_contended()
    }

    #[inline(always)]
    pub fn is_biased(&self) -> bool {
        self.raw.is_biased()
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard, and it is borrowed.
        unsafe { &mut *self.value.get() }
    }
}
