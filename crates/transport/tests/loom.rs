//! Every interleaving of a channel and its doorbells, under the C++ memory model.
#![cfg(loom)]

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;
use loom::thread;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use tutti_transport::batons::{BATONS, Batons};
use tutti_transport::channel::{Channel, EXPRESS_KIND};
use tutti_transport::doorbell::Doorbell;
use tutti_transport::express::{Express, Line};
use tutti_transport::ring::{Payload, Ring, Slot};
use tutti_transport::{Bytes, start_of};

const LINE: usize = 64;
const SLOTS: usize = 2;
const CIRCLE: usize = 4 * LINE;
const BATONS_LEN: usize = BATONS as usize * LINE;

#[repr(C)]
struct Raw {
    slots: [[Slot; SLOTS]; 2],
    circles: [std::cell::UnsafeCell<[u8; CIRCLE]>; 2],
    batons: std::cell::UnsafeCell<[u8; BATONS_LEN]>,
}

/// A tiny channel. Loom cannot see raw memory, so a cell stands in for each line and shows it the races.
struct Memory {
    raw: Raw,
    lines: Vec<UnsafeCell<()>>,
    credits: [AtomicU64; 2],
    express: Line,
    bells: [Doorbell; 2],
}

/// One process's end.
struct End {
    memory: Rc<Memory>,
    side: usize,
    channel: Channel,
}

impl End {
    fn new(memory: Rc<Memory>, side: usize) -> Self {
        let Memory { raw, credits, express, .. } = &*memory;
        // SAFETY: each test makes one end for each side, and the ends keep the memory alive.
        let channel = unsafe {
            let ring = |from: usize| Ring::new(&credits[from], &raw.slots[from][..], raw.circles[from].get());
            let (express, batons) =
                (Express::new(express, [side, 1 - side]), Batons::new(raw.batons.get(), side));
            Channel::new(ring(side), ring(1 - side), express, batons)
        };
        Self { memory, side, channel }
    }

    fn touch(&self, payload: &Bytes) {
        let at = start_of(payload).addr().wrapping_sub((&raw const self.memory.raw).addr());
        if at < size_of::<Raw>() {
            self.memory.lines[at / LINE..(at + payload.len()).div_ceil(LINE)]
                .iter()
                .for_each(|line| line.with_mut(|_| ()));
        }
    }

    /// Waits as the library does. A lost wake-up leaves this looping, which loom reports.
    fn wait(&self, mut done: impl FnMut() -> bool) {
        while !done() {
            let ticket = self.memory.bells[self.side].arm();
            if done() {
                break;
            }
            while !self.memory.bells[self.side].has_rung(ticket) {
                thread::yield_now();
            }
        }
        self.memory.bells[1 - self.side].ring();
    }

    fn send(&self, number: usize, len: usize) {
        let fill = |payload: &Bytes| {
            self.touch(payload);
            payload.iter().for_each(|byte| byte.set(number as u8 + 1));
        };
        self.wait(|| self.channel.write(EXPRESS_KIND, words(number), len, fill));
    }

    fn expect(&self, number: usize, len: usize) {
        self.wait(|| {
            let Some(head) = self.channel.peek() else { return false };
            let Payload::Here(payload) = head.payload else { panic!("nothing was staged") };
            self.touch(payload);
            assert_eq!((head.kind, head.words(), payload.len()), (EXPRESS_KIND, words(number), len));
            assert!(payload.iter().all(|byte| byte.get() == number as u8 + 1));
            self.channel.release(head);
            true
        });
    }
}

fn words(number: usize) -> [u64; 2] {
    [9, (number as u64) << 32 | 5]
}

/// Runs `script` on both ends at once.
fn check(preemptions: usize, script: fn(&End)) {
    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(preemptions), 10_000);
    model.check(move || {
        let memory = Rc::new(Memory {
            raw: Raw {
                slots: Default::default(),
                circles: [[0; CIRCLE]; 2].map(Into::into),
                batons: [0; BATONS_LEN].into(),
            },
            lines: (0..size_of::<Raw>() / LINE).map(|_| UnsafeCell::new(())).collect(),
            credits: Default::default(),
            express: Line::default(),
            bells: Default::default(),
        });
        let shared = memory.clone();
        let other = thread::spawn(move || script(&End::new(shared, 1)));
        script(&End::new(memory, 0));
        other.join().unwrap();
    });
}

fn one_way(end: &End, lengths: &[usize]) {
    for (number, &len) in lengths.iter().enumerate() {
        if end.side == 0 { end.send(number, len) } else { end.expect(number, len) }
    }
}

#[test]
fn slots_are_reused_only_after_release() {
    check(2, |end| one_way(end, &[16, 40, 24]));
}

#[test]
fn the_circle_is_reused_only_after_release() {
    check(2, |end| one_way(end, &[65, 128, 100]));
}

#[test]
fn express_frames_keep_their_place_among_the_others() {
    check(2, |end| one_way(end, &[8, 4, 16, 0]));
}

#[test]
fn express_entries_are_reused_only_after_an_answer() {
    check(1, |end| {
        for number in 0..4 {
            end.send(number, 8);
            end.expect(number, 8);
        }
    });
}

#[test]
fn a_baton_goes_there_and_back() {
    check(2, |end| {
        for number in 0..3 {
            if number % 2 == end.side { end.send(number, LINE) } else { end.expect(number, LINE) }
        }
    });
}

#[test]
fn two_wakers_reach_one_sleeper() {
    loom::model(|| {
        let state = Rc::new((Doorbell::default(), [AtomicU64::new(0), AtomicU64::new(0)]));
        let ticket = state.0.arm();
        let wakers = [0, 1].map(|waker| {
            let state = state.clone();
            thread::spawn(move || {
                state.1[waker].store(1, Relaxed);
                state.0.ring();
            })
        });
        let ticket = if state.0.has_rung(ticket) { state.0.arm() } else { ticket };
        let saw_both = state.1.iter().all(|work| work.load(Relaxed) == 1);
        wakers.into_iter().for_each(|waker| waker.join().unwrap());
        assert!(saw_both || state.0.has_rung(ticket));
    });
}
