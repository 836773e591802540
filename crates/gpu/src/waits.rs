//! The points at which a context's streams stop for enqueued calls.
//!
//! Loading a kernel may wait for all work of the context. That would never end if a stream's call needs the thread that
//! loads, or the endpoint which that holds.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use tutti_sys::published::Published;

/// Each has the word that a stream watches, and the value that lets it go on. The oldest come first.
#[derive(Default)]
pub struct Waits(Mutex<VecDeque<(&'static Published<AtomicU32>, u32)>>);

impl Waits {
    /// For before the stream is told to wait.
    pub fn add(&self, word: &'static Published<AtomicU32>, value: u32) {
        let mut all = self.0.lock().unwrap();
        drop_passed(&mut all);
        all.push_back((word, value));
    }

    /// Does the work if no stream waits, and lets none begin to meanwhile.
    pub fn if_none<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let mut all = self.0.lock().unwrap();
        drop_passed(&mut all);
        all.is_empty().then(work)
    }
}

fn drop_passed(all: &mut VecDeque<(&Published<AtomicU32>, u32)>) {
    // The driver compares in the same way.
    while all.pop_front_if(|(word, value)| word.get().wrapping_sub(*value) as i32 >= 0).is_some() {}
}
