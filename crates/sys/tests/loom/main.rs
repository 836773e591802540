//! The protocols that stand on `sync` alone, under `loom`, which tries the orders that the memory model allows.
//!
//! The crates above this one cannot be built on `loom`'s atomics, so the models include their protocols' files.
#![cfg(loom)]

mod board;
mod count;
mod job;
mod lock;
mod published;
mod window;

use loom::cell::UnsafeCell;
use loom::thread::{self, JoinHandle};
use std::rc::Rc;
// The included files take these from their crates.
use board::line::{RankLine, State};
use job::Job;
use tutti_sys::sync;
type Result = std::result::Result<(), ()>;

/// What a protocol protects. `loom` fails the model if a write and another access are not ordered.
#[derive(Default)]
struct Data(UnsafeCell<u32>);

impl Data {
    fn get(&self) -> u32 {
        // SAFETY: nobody writes now, which is what the model checks.
        self.0.with(|value| unsafe { *value })
    }

    fn increment(&self) {
        // SAFETY: nobody else reads or writes now, which is what the model checks.
        self.0.with_mut(|value| unsafe { *value += 1 });
    }
}

fn model(preemptions: usize, run: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(run);
}

/// Whoever finds `is_shown` must find all that `show` has written, and all that came before it.
fn check<T: Default + 'static>(show: fn(&T), is_shown: fn(&T) -> bool, is_whole: fn(&T) -> bool) {
    model(2, move || {
        let shared = Rc::<(T, Data)>::default();
        let reader = spawn(&shared, move |(part, earlier)| {
            sync::spin_until(|| is_shown(part));
            assert!(is_whole(part));
            assert_eq!(earlier.get(), 1);
        });
        shared.1.increment();
        show(&shared.0);
        reader.join().unwrap();
    });
}

/// The threads of a model take turns on one real thread, so `Rc` is enough, and it orders nothing.
fn spawn<T: 'static, R: 'static>(shared: &Rc<T>, run: impl FnOnce(&T) -> R + 'static) -> JoinHandle<R> {
    let shared = shared.clone();
    thread::spawn(move || run(&shared))
}
