//! Every interleaving of the ring and the doorbell, under the C++ memory model.
#![cfg(loom)]

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;
use loom::thread;
use std::rc::Rc;
use tutti_transport::doorbell::Doorbell;
use tutti_transport::ring::{Payload, Reader, Ring, Slot, Writer};
use tutti_transport::{Bytes, start_of};

const SLOTS: usize = 2;
const CIRCLE: usize = 256;
const LINE: usize = 64;

/// A tiny ring. Loom cannot see raw memory, so a cell stands in for each line and shows it the races.
struct Memory {
    credit: AtomicU64,
    slots: [Slot; SLOTS],
    circle: std::cell::UnsafeCell<[u8; CIRCLE]>,
    lines: [UnsafeCell<()>; SLOTS + CIRCLE / LINE],
    readers_bell: Doorbell,
    writers_bell: Doorbell,
}

impl Memory {
    fn new() -> Rc<Self> {
        Rc::new(Self {
            credit: AtomicU64::new(0),
            slots: Default::default(),
            circle: [0; CIRCLE].into(),
            lines: Default::default(),
            readers_bell: Doorbell::default(),
            writers_bell: Doorbell::default(),
        })
    }

    fn ring(&self) -> Ring {
        // SAFETY: each test makes one writer and one reader, which keep the memory alive.
        unsafe { Ring::new(&self.credit, &self.slots[..], self.circle.get()) }
    }

    fn touch(&self, frame: usize, payload: &Bytes) {
        self.lines[frame % SLOTS].with_mut(|_| ());
        let at = start_of(payload).addr().wrapping_sub(self.circle.get().addr());
        if at < CIRCLE {
            (at / LINE..(at + payload.len()).div_ceil(LINE))
                .for_each(|line| self.lines[SLOTS + line].with_mut(|_| ()));
        }
    }
}

/// Waits as the library does. A lost wake-up leaves this looping, which loom reports.
fn wait(bell: &Doorbell, mut done: impl FnMut() -> bool) {
    while !done() {
        let ticket = bell.arm();
        if done() {
            return;
        }
        while !bell.has_rung(ticket) {
            thread::yield_now();
        }
    }
}

fn pass(lengths: &'static [usize]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let memory = Memory::new();
        let shared = memory.clone();
        let writing = thread::spawn(move || {
            let writer = Writer::new(shared.ring());
            for (frame, &len) in lengths.iter().enumerate() {
                let fill = |payload: &Bytes| {
                    shared.touch(frame, payload);
                    payload.iter().for_each(|byte| byte.set(frame as u8 + 1));
                };
                wait(&shared.writers_bell, || writer.write(7, [frame as u64], len, fill));
                shared.readers_bell.ring();
            }
        });
        let reader = Reader::new(memory.ring());
        for (frame, &len) in lengths.iter().enumerate() {
            wait(&memory.readers_bell, || reader.peek().is_some());
            let head = reader.peek().unwrap();
            let Payload::Here(payload) = head.payload else { panic!("nothing was staged") };
            memory.touch(frame, payload);
            assert_eq!((head.kind, head.words(), payload.len()), (7, [frame as u64], len));
            assert!(payload.iter().all(|byte| byte.get() == frame as u8 + 1));
            reader.release(head);
            memory.writers_bell.ring();
        }
        writing.join().unwrap();
    });
}

#[test]
fn slots_are_reused_only_after_release() {
    pass(&[8, 0, 48]);
}

#[test]
fn the_circle_is_reused_only_after_release() {
    pass(&[64, 128, 100]);
}

#[test]
fn two_wakers_reach_one_sleeper() {
    loom::model(|| {
        let state = Rc::new((Doorbell::default(), [AtomicU64::new(0), AtomicU64::new(0)]));
        let ticket = state.0.arm();
        let wakers = [0, 1].map(|waker| {
            let state = state.clone();
            thread::spawn(move || {
                state.1[waker].store(1, std::sync::atomic::Ordering::Relaxed);
                state.0.ring();
            })
        });
        let ticket = if state.0.has_rung(ticket) { state.0.arm() } else { ticket };
        let saw_both = state.1.iter().all(|work| work.load(std::sync::atomic::Ordering::Relaxed) == 1);
        wakers.into_iter().for_each(|waker| waker.join().unwrap());
        assert!(saw_both || state.0.has_rung(ticket));
    });
}
