//! A word that tells other threads or processes that something is ready.

use crate::sync::{AtomicBool, AtomicI32, AtomicPtr, AtomicU16, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

/// Whoever reads a value from it sees all that the writer of that value had done before. After a run of updates, that holds for
/// each of their writers.
///
/// Every write here releases, and pairs with every read, which acquires.
#[derive(Default)]
#[repr(transparent)]
pub struct Published<A>(A);

impl<A> Published<A> {
    pub const fn new(word: A) -> Self {
        Self(word)
    }
}

macro_rules! words {
    ($($atomic:ty: $value:ty),+) => {$(
        impl Published<$atomic> {
            #[inline(always)]
            pub fn get(&self) -> $value {
                self.0.load(Acquire)
            }

            #[inline(always)]
            pub fn set(&self, value: $value) {
                self.0.store(value, Release);
            }

            #[inline(always)]
            pub fn replace(&self, value: $value) -> $value {
                self.0.swap(value, AcqRel)
            }

            /// Gives the new value. `change` may run more than once.
            pub fn update(&self, change: impl Fn($value) -> $value) -> $value {
                let (Ok(old) | Err(old)) = self.0.fetch_update(AcqRel, Acquire, |old| Some(change(old)));
                change(old)
            }
        }
    )+};
}

words!(AtomicBool: bool, AtomicU16: u16, AtomicU32: u32, AtomicI32: i32, AtomicU64: u64, AtomicUsize: usize);
words!(AtomicPtr<AtomicUsize>: *mut AtomicUsize);
