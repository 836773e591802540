//! Every interleaving of a channel, a FIFO, the change between them and a doorbell, under the C++ memory model.
#![cfg(loom)]

mod shm;

use loom::cell::UnsafeCell;
use loom::sync::Notify;
use loom::sync::atomic::{AtomicU32, AtomicU64};
use loom::thread;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use tutti_transport::bounce::{BOUNCE_BLOCKS, BounceBuffers};
use tutti_transport::channel::{Channel, FAST_KIND};
use tutti_transport::doorbell::Doorbell;
use tutti_transport::fast_box::{FastBox, Line};
use tutti_transport::fifo::{self, Content, Fifo};
use tutti_transport::inbox::{Alert, Inbox};
use tutti_transport::lease::Lease;
use tutti_transport::ring::{Payload, Ring, Slot};
use tutti_transport::route::{Pair, Policy, Rings, Route};
use tutti_transport::{Bytes, ENDPOINTS, LONGEST_PAYLOAD, bytes_at, start_of};

const LINE: usize = 64;
const SLOTS: usize = 2;
const BUFFER: usize = 4 * LINE;
const BOUNCE_LEN: usize = BOUNCE_BLOCKS as usize * LINE;

#[repr(C)]
struct Raw {
    slots: [[Slot; SLOTS]; 2],
    buffers: [std::cell::UnsafeCell<[u8; BUFFER]>; 2],
    bounce: std::cell::UnsafeCell<[u8; BOUNCE_LEN]>,
}

/// A tiny channel. Loom cannot see raw memory, so a cell stands in for each line and shows it the races.
struct Memory {
    /// Loom's stacks are small.
    raw: Box<Raw>,
    lines: Vec<UnsafeCell<()>>,
    credits: [AtomicU64; 2],
    fast_box: Line,
}

/// One process's end.
struct End {
    memory: Rc<Memory>,
    side: usize,
    channel: Channel,
}

impl Memory {
    fn new() -> Self {
        Self {
            raw: Box::new(Raw {
                slots: Default::default(),
                buffers: [[0; BUFFER]; 2].map(Into::into),
                bounce: [0; BOUNCE_LEN].into(),
            }),
            lines: (0..size_of::<Raw>() / LINE).map(|_| UnsafeCell::new(())).collect(),
            credits: Default::default(),
            fast_box: Line::default(),
        }
    }

    fn ring(&self, index: usize) -> Ring {
        // SAFETY: each test uses it for one ring or FIFO, and keeps the memory alive.
        unsafe { Ring::new(&self.credits[index], &self.raw.slots[index][..], self.raw.buffers[index].get()) }
    }

    fn channel(&self, side: usize) -> Channel {
        // SAFETY: each test makes one end for each side, and keeps the memory alive.
        let (fast_box, bounce) = unsafe {
            (
                FastBox::new(&self.fast_box, [side, 1 - side], true, Some(0)),
                BounceBuffers::new(self.raw.bounce.get(), side, true),
            )
        };
        Channel::new(self.ring(side), self.ring(1 - side), fast_box, bounce)
    }

    fn touch(&self, payload: &Bytes) {
        let at = start_of(payload).addr().wrapping_sub((&raw const *self.raw).addr());
        if at < size_of::<Raw>() {
            self.lines[at / LINE..(at + payload.len()).div_ceil(LINE)]
                .iter()
                .for_each(|line| line.with_mut(|_| ()));
        }
    }
}

impl End {
    fn new(memory: Rc<Memory>, side: usize) -> Self {
        Self { channel: memory.channel(side), memory, side }
    }

    fn send(&self, number: usize, len: usize) {
        let fill = |payload: &Bytes| {
            self.memory.touch(payload);
            payload.iter().for_each(|byte| byte.set(number as u8 + 1));
        };
        spin(|| self.channel.write(FAST_KIND, words(number), len, fill));
    }

    fn expect(&self, number: usize, len: usize) {
        spin(|| {
            let Some(head) = self.channel.peek() else { return false };
            let Payload::Here(payload) = head.payload else { panic!("nothing was multicast") };
            self.memory.touch(payload);
            assert_eq!(
                (head.kind, [0, 1].map(|at| head.words[at].get()), payload.len()),
                (FAST_KIND, words(number), len)
            );
            assert!(payload.iter().all(|byte| byte.get() == number as u8 + 1));
            self.channel.release(head);
            true
        });
    }
}

fn spin(mut is_done: impl FnMut() -> bool) {
    while !is_done() {
        thread::yield_now();
    }
}

fn words(number: usize) -> [u64; 2] {
    [9, (number as u64) << 32 | 5]
}

fn model(preemptions: usize, run: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(preemptions), 10_000);
    model.check(run);
}

/// Runs `script` on both ends at once.
fn check(preemptions: usize, script: fn(&End)) {
    model(preemptions, move || {
        let memory = Rc::new(Memory::new());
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
fn the_payload_buffer_is_reused_only_after_release() {
    check(2, |end| one_way(end, &[65, 128, 100]));
}

#[test]
fn fast_box_frames_keep_their_place_among_the_others() {
    check(2, |end| one_way(end, &[8, 4, 16, 0]));
}

#[test]
fn fast_box_entries_are_reused_only_after_an_answer() {
    check(1, |end| {
        for number in 0..4 {
            end.send(number, 8);
            end.expect(number, 8);
        }
    });
}

#[test]
fn a_bounce_buffer_goes_there_and_back() {
    check(2, |end| {
        for number in 0..3 {
            if number % 2 == end.side { end.send(number, LINE) } else { end.expect(number, LINE) }
        }
    });
}

/// Two tiny FIFOs.
struct Fifos {
    memory: Memory,
    /// For each, the latest reservation, those overtaken, and its two bitmaps.
    words: [(AtomicU64, [AtomicU64; SLOTS], [[AtomicU64; 1]; 2]); 2],
}

impl Fifos {
    fn new() -> Self {
        Self { memory: Memory::new(), words: Default::default() }
    }

    fn get(&self, reader: usize) -> Fifo {
        let (latest, overtaken, [waiting, held_back]) = &self.words[reader];
        // SAFETY: each test has one reader for it, and keeps the memory alive.
        unsafe { Fifo::new(self.memory.ring(reader), latest, overtaken.as_ptr(), [waiting, held_back]) }
    }
}

/// A writer that finds no room tries again only once it has been woken.
#[test]
fn writers_of_a_fifo_keep_apart_and_are_woken_when_there_is_room() {
    const LENGTHS: [&[usize]; 2] = [&[128, 16], &[65]];
    model(2, || {
        let shared = Rc::new((Fifos::new(), [(); 2].map(|()| Notify::new())));
        let writers = [0, 1].map(|writer| {
            let shared = shared.clone();
            thread::spawn(move || {
                let (fifos, wake_ups) = &*shared;
                for &len in LENGTHS[writer] {
                    let fill = &mut |payload: &Bytes| {
                        fifos.memory.touch(payload);
                        payload.iter().for_each(|byte| byte.set(len as u8));
                    };
                    while !fifos.get(0).write(writer, 1, &[len as u64], len, Content::Fill(fill)) {
                        wake_ups[writer].wait();
                    }
                }
            })
        });
        let (fifos, wake_ups) = &*shared;
        let (reader, mut lengths) = (fifo::Reader::new(fifos.get(0)), [vec![], vec![]]);
        spin(|| {
            let take = |frame: fifo::Arrival| {
                let Payload::Here(payload) = frame.payload else { panic!("nothing was multicast") };
                fifos.memory.touch(payload);
                assert!(payload.iter().all(|byte| u64::from(byte.get()) == frame.words[0].get()));
                lengths[frame.writer].push(payload.len());
            };
            reader.read(&[], take, |writer| wake_ups[writer].notify());
            lengths.concat().len() == LENGTHS.concat().len()
        });
        assert_eq!(lengths, LENGTHS);
        writers.into_iter().for_each(|writer| writer.join().unwrap());
    });
}

#[test]
fn the_slot_of_a_dead_writer_is_skipped_and_no_other() {
    model(2, || {
        let fifos = Rc::new(Fifos::new());
        let [for_dying, for_living] = [fifos.clone(), fifos.clone()];
        let dying = thread::spawn(move || {
            let die = &mut |_: &Bytes| resume_unwind(Box::new(()));
            _ = catch_unwind(AssertUnwindSafe(|| for_dying.get(0).write(0, 1, &[], 128, Content::Fill(die))));
        });
        let living = thread::spawn(move || {
            for number in 1..3 {
                let fill = &mut |payload: &Bytes| payload[0].set(number);
                spin(|| for_living.get(0).write(1, 1, &[], 64, Content::Fill(fill)));
            }
        });
        dying.join().unwrap();
        let (reader, mut numbers) = (fifo::Reader::new(fifos.get(0)), vec![]);
        spin(|| {
            let take = |frame: fifo::Arrival| match frame.payload {
                Payload::Here(payload) => numbers.push(payload[0].get()),
                Payload::Elsewhere { .. } => panic!("nothing was multicast"),
            };
            reader.read(&[0], take, |_| ());
            numbers == [1, 2]
        });
        living.join().unwrap();
    });
}

/// The memory of two endpoints. Clearing the rings moves on to the next of `rings`.
struct Node {
    fifos: Fifos,
    rings: [Memory; 2],
    clearings: UnsafeCell<usize>,
    state: AtomicU32,
    counts: [AtomicU32; 2],
}

struct Side(Rc<Node>, usize);

impl Side {
    fn rings(&self) -> &Memory {
        // SAFETY: loom checks that nobody writes it meanwhile.
        &self.0.rings[self.0.clearings.with(|clearings| unsafe { *clearings })]
    }
}

impl Pair for Side {
    fn lease(&self) -> Lease<'_> {
        Lease { state: &self.0.state, counts: [self.1, 1 - self.1].map(|side| &self.0.counts[side]) }
    }

    fn map(&self) -> Channel {
        self.rings().channel(self.1)
    }

    fn clear(&self) {
        self.rings().lines.iter().for_each(|line| line.with_mut(|_| ()));
        // SAFETY: loom checks that nobody uses it meanwhile.
        self.0.clearings.with_mut(|clearings| unsafe { *clearings += 1 });
    }

    fn unmap(&self) {}

    fn wake_peer(&self) {}
}

/// An endpoint that wants rings at once, and gives them up as soon as any time has passed.
struct Endpoint {
    inbox: Rc<Inbox>,
    route: Route<Side>,
    rings: Rings,
}

impl Endpoint {
    fn new(node: Rc<Node>, side: usize) -> Self {
        let inbox = Rc::new(Inbox::new(node.fifos.get(side), 2, Alert::raised(), Box::new(|_| ())));
        let (fifo, policy) = (node.fifos.get(1 - side), Policy { most: 2, busy: 0, window: 9, quiet: 0 });
        let route = Route::new(Side(node, side), inbox.clone(), fifo, [side, 1 - side], policy);
        Self { inbox, route, rings: Rings::default() }
    }

    /// Tells whether there is more to tend.
    fn tend(&self) -> bool {
        self.inbox.fetch();
        self.route.tend(&self.rings)
    }

    fn touch(&self, payload: &Bytes) {
        self.route.pair.0.rings.iter().for_each(|memory| memory.touch(payload));
    }

    fn send(&self, number: u64) {
        let fill = &mut |payload: &Bytes| self.touch(payload);
        spin(|| self.route.write(&self.rings, 1, &[number], 16, Content::Fill(fill)));
    }

    fn expect(&self, number: u64) {
        spin(|| {
            self.tend();
            // SAFETY: it is not used after its release.
            let Some(head) = (unsafe { self.route.peek(&self.rings) }) else { return false };
            let Payload::Here(payload) = head.payload else { panic!("nothing was multicast") };
            self.touch(payload);
            assert_eq!(head.words[0].get(), number);
            self.route.release(&self.rings);
            true
        });
    }

    fn go_quiet(&self) {
        self.route.tend(&self.rings);
        self.inbox.count(0);
        self.route.tend(&self.rings);
    }
}

/// Runs `script` on both sides at once, and then `at_end`.
fn check_routes(preemptions: usize, script: fn(&Endpoint, usize), at_end: fn(&Node)) {
    fn with_long_stack(run: impl FnOnce() + 'static) -> thread::JoinHandle<()> {
        /// Loom's threads take turns on one thread of the system.
        struct Sendable<T>(T);
        // SAFETY: as above.
        unsafe impl<T> Send for Sendable<T> {}
        let run = Sendable(run);
        thread::Builder::new().stack_size(1 << 15).spawn(move || ({ run }.0)()).unwrap()
    }
    let run = move || {
        let (fifos, rings, (state, counts)) =
            (Fifos::new(), [(); 2].map(|()| Memory::new()), Default::default());
        let node = Rc::new(Node { fifos, rings, clearings: UnsafeCell::new(0), state, counts });
        let shared = node.clone();
        let other = with_long_stack(move || script(&Endpoint::new(shared, 1), 1));
        script(&Endpoint::new(node.clone(), 0), 0);
        other.join().unwrap();
        at_end(&node);
    };
    model(preemptions, move || with_long_stack(run).join().unwrap());
}

#[test]
fn frames_keep_their_order_as_rings_close_and_open_again() {
    let script = |end: &Endpoint, side| {
        if side == 1 {
            return (0..3).for_each(|number| end.expect(number));
        }
        end.send(0);
        end.go_quiet();
        end.send(1);
        spin(|| !end.tend());
        end.send(2);
    };
    // SAFETY: the threads have ended.
    check_routes(1, script, |node| assert_eq!(node.clearings.with(|it| unsafe { *it }), 1));
}

#[test]
fn two_ends_may_open_and_close_at_the_same_time() {
    let script = |end: &Endpoint, _| {
        end.send(0);
        end.go_quiet();
        end.expect(0);
        spin(|| !end.tend());
    };
    let is_free =
        |node: &Node| assert!(node.counts.iter().chain([&node.state]).all(|it| it.load(Relaxed) == 0));
    check_routes(1, script, is_free);
}

/// A bell, and the work of each of two wakers.
type Sleeper = Rc<(Doorbell, [AtomicU64; 2])>;

fn publish_and_ring(sleeper: &Sleeper, waker: usize) -> thread::JoinHandle<()> {
    let sleeper = sleeper.clone();
    thread::spawn(move || {
        sleeper.1[waker].store(1, Relaxed);
        sleeper.0.ring();
    })
}

/// The waker has no fence, so both sides can miss each other. The sleeper's time limit stands for the join.
#[test]
fn a_missed_ring_is_made_good_and_no_later_one_is_lost() {
    static HAS_MISSED: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    loom::model(|| {
        let sleeper = Sleeper::default();
        let (bell, work) = &*sleeper;
        let first = publish_and_ring(&sleeper, 0);
        let armed = bell.arm();
        let has_seen = work[0].load(Relaxed) == 1;
        first.join().unwrap();
        if !has_seen && !bell.has_rung(armed) {
            HAS_MISSED.store(true, Relaxed);
            assert_eq!(work[0].load(Relaxed), 1);
            publish_and_ring(&sleeper, 1).join().unwrap();
            assert!(bell.has_rung(armed));
        }
    });
    assert!(HAS_MISSED.load(Relaxed), "the model has a fence that the code lacks");
}

#[test]
fn a_sure_ring_is_never_missed() {
    loom::model(|| {
        let sleeper = Sleeper::default();
        let (bell, work) = &*sleeper;
        let waker = thread::spawn({
            let sleeper = sleeper.clone();
            move || {
                sleeper.1[0].store(1, Relaxed);
                sleeper.0.ring_surely();
            }
        });
        let armed = bell.arm();
        let has_seen = work[0].load(Relaxed) == 1;
        waker.join().unwrap();
        assert!(has_seen || bell.has_rung(armed));
    });
}

#[test]
fn two_wakers_reach_one_sleeper_and_a_ring_publishes_work() {
    loom::model(|| {
        let sleeper = Sleeper::default();
        let (bell, work) = &*sleeper;
        let armed = bell.arm();
        let wakers = [0, 1].map(|waker| publish_and_ring(&sleeper, waker));
        assert!(!bell.has_rung(armed) || work.iter().any(|work| work.load(Relaxed) == 1));
        wakers.into_iter().for_each(|waker| waker.join().unwrap());
        assert!(bell.has_rung(armed));
    });
}
