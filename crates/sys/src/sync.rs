//! The primitives of the lock-free protocols, which `loom` replaces with its models.

#[cfg(not(loom))]
mod real {
    pub use crate::arch::thread_id;
    pub use crate::cpus::can_fence_all_threads as has_heavy_fence;
    pub use std::hint::spin_loop;
    pub use std::sync::atomic::{
        AtomicBool, AtomicI32, AtomicPtr, AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize, fence,
    };
    pub use std::thread::yield_now;

    /// The frequent side of a pair of fences within a process. It is no instruction at all.
    #[inline(always)]
    pub fn light_fence() {
        std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
    }

    /// The rare side. The kernel makes every other thread pass a full fence, which turns a light fence into one.
    pub fn heavy_fence() {
        crate::cpus::fence_all_threads().expect("the kernel has offered this fence");
    }
}

#[cfg(loom)]
mod model {
    pub use loom::hint::spin_loop;
    pub use loom::sync::atomic::{
        AtomicBool, AtomicI32, AtomicPtr, AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize, fence,
    };
    pub use loom::thread::yield_now;

    pub fn thread_id() -> usize {
        loom::thread_local!(static MARK: Box<u128> = Box::new(0));
        MARK.with(|mark| std::ptr::from_ref(&**mark).addr())
    }

    pub fn has_heavy_fence() -> bool {
        true
    }

    /// `membarrier(2)` promises that the pair orders as two full fences do.
    pub fn light_fence() {
        fence(std::sync::atomic::Ordering::SeqCst);
    }
    pub use light_fence as heavy_fence;

    /// No sleep ends by itself, so a lost wake-up is a deadlock.
    pub mod futex {
        use super::AtomicU32;
        use loom::sync::{Condvar, Mutex};

        loom::lazy_static!(static ref SLEEPERS: (Mutex<()>, Condvar) = Default::default(););

        pub fn wait(word: &AtomicU32, expected: u32, _: std::time::Duration) {
            let alone = SLEEPERS.0.lock().unwrap();
            // Relaxed: the mutex orders it with a wake-up, as the kernel does.
            if word.load(std::sync::atomic::Ordering::Relaxed) == expected {
                drop(SLEEPERS.1.wait(alone));
            }
        }

        pub fn wake_all(_: &AtomicU32) {
            let _alone = SLEEPERS.0.lock().unwrap();
            SLEEPERS.1.notify_all();
        }
    }
}

#[cfg(loom)]
pub use model::*;
#[cfg(not(loom))]
pub use real::*;

const SPINS_BEFORE_YIELD: u32 = 64;

/// Waits for something that another thread or process is about to finish.
pub fn spin_until(mut is_done: impl FnMut() -> bool) {
    let mut spins = 0..SPINS_BEFORE_YIELD;
    while !is_done() {
        if spins.next().is_some() { spin_loop() } else { yield_now() }
    }
}
