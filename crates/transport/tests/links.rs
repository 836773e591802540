//! Several processes' transports in one process, through shared memory and over TCP on the loopback interface.
#![cfg(not(loom))]

use proptest::collection::vec;
use proptest::prelude::{ProptestConfig, proptest};
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tutti_sys::segment::Segment;
use tutti_transport::net::{Carrier, Gateway, Identity, Signal, tcp::Tcp};
use tutti_transport::shm::{JobMemory, Keeper, Members, Options, SharedMemory};
use tutti_transport::{
    Bytes, Completion, ENDPOINTS, FAST_KIND, LANDED, Link, Process, Span, Transport, bytes_at, start_of,
};

const OPTIONS: Options = Options {
    pause: None,
    kernel_copy: true,
    fast_box: true,
    bounce_buffers: true,
    rings: 32,
    fail: |cause| panic!("{cause}"),
};

fn members(job_start: Process) -> Members {
    Members { processes: vec![job_start, job_start + 1], job_start, most: 2, offset: 0 }
}

fn segment() -> &'static Segment {
    Box::leak(Box::new(Segment::create("test").unwrap()))
}

fn job(segment: &'static Segment) -> [&'static SharedMemory; 2] {
    [0, 1].map(|place| SharedMemory::join(segment, members(0), place, OPTIONS).unwrap())
}

fn pair() -> [Transport; 2] {
    job(segment()).map(|memory| Transport::new(memory, 0))
}

fn send(link: &Link, word: u64, len: usize) {
    assert!(link.post(1, [word], len, |out| out.iter().for_each(|byte| byte.set(word as u8))));
}

/// Releases the oldest frame of each link, and gives its sender, its word and its length.
fn receive(transport: &Transport) -> Vec<(Process, u64, usize)> {
    prepare_poll(transport);
    let mut frames = Vec::new();
    transport.poll(|link| {
        let frame = link.peek().unwrap();
        assert!(frame.payload().iter().all(|byte| byte.get() == frame.words::<1>()[0] as u8));
        frames.push((link.peer(), frame.words::<1>()[0], frame.payload().len()));
        frame.release();
        true
    });
    frames
}

#[test]
fn endpoints_have_their_own_rings_and_flags() {
    let memories = job(segment());
    let endpoints = Vec::from_iter((0..ENDPOINTS).map(|at| memories.map(|it| Transport::new(it, at))));
    for (number, [a, b]) in (0..).zip(&endpoints) {
        assert!(receive(b).is_empty() && b.is_still() && !a.connect(1).unwrap().is_congested());
        b.set_congested(true);
        send(a.link(1).unwrap(), number, 5000);
        assert!(!b.is_still() && a.link(1).unwrap().is_congested());
    }
    for (number, [_, b]) in (0..).zip(&endpoints) {
        assert_eq!(receive(b), [(0, number, 5000)]);
        assert!(receive(b).is_empty() && b.is_still());
    }
}

/// The transports of a node whose endpoints have rings with at most `rings` peers.
fn node(size: Process, rings: u32) -> Vec<Transport> {
    let (segment, options) = (segment(), Options { rings, ..OPTIONS });
    let members = || Members { processes: (0..size).collect(), job_start: 0, most: size as usize, offset: 0 };
    let join = |place| SharedMemory::join(segment, members(), place, options).unwrap();
    (0..size as usize).map(|place| Transport::new(join(place), 0)).collect()
}

fn prepare_poll(transport: &Transport) {
    std::iter::from_fn(|| transport.next_incoming()).for_each(|peer| _ = transport.connect(peer).unwrap());
}

/// Numbers the frames of each direction, and checks them.
struct Traffic {
    node: Vec<Transport>,
    /// How many have been sent, and how many received.
    counts: HashMap<(Process, Process), [u64; 2]>,
}

impl Traffic {
    fn send(&mut self, from: Process, to: Process, len: usize) -> bool {
        let [sent, _] = self.counts.entry((from, to)).or_default();
        let mark = |out: &Bytes| out.first().into_iter().chain(out.last()).for_each(|it| it.set(*sent as u8));
        let link = self.node[from as usize].connect(to).unwrap();
        link.post(FAST_KIND, [0, *sent << 32], len, mark).then(|| *sent += 1).is_some()
    }

    /// Takes at most `most` frames of each link.
    fn receive(&mut self, at: Process, most: usize) {
        prepare_poll(&self.node[at as usize]);
        self.node[at as usize].poll(|link| {
            let [_, received] = self.counts.get_mut(&(link.peer(), at)).unwrap();
            for frame in std::iter::from_fn(|| link.peek()).take(most) {
                assert_eq!(frame.words(), [0, *received << 32]);
                let ends = frame.payload().first().into_iter().chain(frame.payload().last());
                ends.for_each(|byte| assert_eq!(byte.get(), *received as u8));
                frame.release();
                *received += 1;
            }
            true
        });
    }

    /// Receives everything, and lets the changes of route that have begun come to their end.
    fn settle(&mut self) {
        for at in (0..self.node.len() as Process).cycle().take(6 * self.node.len()) {
            self.receive(at, usize::MAX);
        }
        assert!(self.counts.values().all(|[sent, received]| sent == received));
        assert!(self.node.iter().all(Transport::is_still));
    }

    fn stream(&mut self, from: Process, to: Process, frames: usize) {
        for _ in 0..frames {
            assert!(self.send(from, to, 8));
            [to, from].into_iter().for_each(|at| self.receive(at, 1));
        }
    }
}

fn traffic(size: Process, rings: u32) -> Traffic {
    Traffic { node: node(size, rings), counts: HashMap::new() }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn frames_keep_their_order_as_rings_come_and_go(
        rings in 0..4u32,
        bursts in vec((0..5u32, 0..5u32, select(&[0, 8, 40, 3000, 20_000, 65_536][..]), 1..300usize, 0..40usize), 150),
    ) {
        let mut traffic = traffic(5, rings);
        for (from, to, len, frames, most) in bursts {
            for _ in 0..frames {
                if !traffic.send(from, to, len) {
                    traffic.receive(to, most);
                }
            }
            traffic.receive(from, most);
        }
        traffic.settle();
        assert!(traffic.node.iter().all(|it| it.polled_links() <= rings as usize));
    }
}

#[test]
fn a_reader_that_keeps_up_is_served_from_few_pages_and_can_still_fall_behind() {
    let mut traffic = traffic(2, 1);
    traffic.stream(0, 1, 300);
    let (mut pages, mut rooms) = (HashSet::new(), Vec::new());
    for turn in 0..3000 {
        assert!(traffic.send(0, 1, 1000));
        let frame = traffic.node[1].link(0).unwrap().peek().unwrap();
        pages.insert(frame.payload().as_ptr().addr() / 4096);
        drop(frame);
        traffic.receive(1, 1);
        if turn >= 2900 {
            rooms.push((0..).take_while(|_| traffic.send(0, 1, 4096)).count());
            traffic.receive(1, usize::MAX);
        } else {
            // Those of the bounce buffers, and an eighth of the ring's 128.
            assert!(pages.len() <= 8 + 17, "{} pages", pages.len());
        }
    }
    assert!(rooms.iter().all(|&frames| frames >= 127), "{rooms:?}");
    traffic.settle();
}

#[test]
fn a_quiet_peer_loses_its_rings_to_a_busy_one() {
    let mut traffic = traffic(3, 1);
    for (busy, frames, polled) in
        [(1, 100, [0, 0, 0]), (1, 200, [1, 1, 0]), (2, 2000, [1, 0, 1]), (1, 2000, [1, 1, 0])]
    {
        for _ in 0..frames / 100 {
            traffic.stream(busy, 0, 100);
            traffic.settle();
        }
        assert!(traffic.node.iter().map(Transport::polled_links).eq(polled), "{busy} {frames}");
    }
}

#[test]
fn a_reader_that_is_away_or_choosy_holds_up_nobody_else() {
    let mut traffic = traffic(4, 0);
    // 1 is away, and 2 leaves the frames of 0 where they are.
    while traffic.send(0, 1, 8192) {}
    while traffic.send(0, 2, 8192) {
        traffic.receive(2, 0);
    }
    traffic.stream(0, 3, 1000);
    for _ in 0..1000 {
        assert!(traffic.send(3, 2, 8192) && !traffic.send(0, 2, 8));
        traffic.node[2].connect(3).unwrap().peek().unwrap().release();
        traffic.counts.get_mut(&(3, 2)).unwrap()[1] += 1;
    }
    traffic.settle();
    assert!(traffic.send(0, 1, 8192) && traffic.send(0, 2, 8192));
}

#[test]
fn writers_that_die_in_the_middle_of_a_frame_hold_up_nobody() {
    let mut traffic = traffic(5, 1);
    traffic.stream(4, 0, 300);
    for dead in [2, 3] {
        let link = traffic.node[dead].connect(0).unwrap();
        let dying = AssertUnwindSafe(|| link.post(1, [], 20_000 * dead, |_| resume_unwind(Box::new(()))));
        assert!(catch_unwind(dying).is_err() && (dead == 3 || traffic.send(1, 0, 100)));
    }
    traffic.receive(0, usize::MAX);
    assert_eq!((traffic.counts[&(1, 0)], traffic.node[0].polled_links()), ([1, 0], 1));
    (2..5).for_each(|dead| traffic.node[0].note_death(dead));
    traffic.node.truncate(2);
    traffic.settle();
    assert_eq!(traffic.node[0].polled_links(), 0);
    for _ in 0..100 {
        assert!(traffic.send(1, 0, 65_536));
        traffic.settle();
    }
    assert_eq!(traffic.node[0].polled_links(), 1);
}

#[test]
fn a_multicast_buffer_is_free_once_read_or_given_up() {
    let [a, b] = pair();
    let multicast = || a.multicast(3000, |out| out.iter().for_each(|byte| byte.set(7)));
    let mut all = Vec::from_iter(std::iter::from_fn(multicast));
    // Each of the two readers is the last in turn, and the counts wrap round.
    for round in 0..300 {
        let (mut payload, readers) = (all.pop().unwrap(), [[&a, &b], [&b, &a]][round % 2]);
        assert!([0, 1].iter().all(|&peer| a.connect(peer).unwrap().post_multicast(1, [7], &mut payload)));
        drop(payload);
        for reader in readers {
            assert!(multicast().is_none());
            assert_eq!(receive(reader), [(0, 7, 3000)]);
        }
        assert!(multicast().is_some());
        all.extend(multicast());
    }
}

#[test]
fn remote_buffers_are_checked_and_outlive_their_link() {
    let memories = job(segment());
    let ([a, b], start) =
        (memories.map(|it| Transport::new(it, 1)), memories[1].heap().allocate(100, 1).unwrap());
    let (region, direct) = (b.region(start, 100), a.connect(1).unwrap().direct().unwrap());
    assert!(a.connect(0).unwrap().direct().is_none() && !a.region(start, 100).is_in_heap());
    assert!(direct.open(region, 1 << 30).is_none_or(|it| it.mapped().is_none()));
    let (mapped, by_kernel) = (direct.open(region, 100).unwrap(), direct.open(region.outside_heap(), 100));
    drop(a);
    let bytes = [Cell::new(3), Cell::new(4)];
    assert!(mapped.write(98, &bytes).is_ok() && mapped.write(99, &bytes).is_err());
    // SAFETY: the block has not been freed.
    assert_eq!(unsafe { bytes_at(start, 100) }[98..], mapped.mapped().unwrap()[98..]);
    // A container may forbid the kernel's copies.
    by_kernel.as_ref().unwrap_or(&mapped).read(99, &bytes[..1]).unwrap();
    assert_eq!(bytes[0].get(), 4);
}

#[test]
fn another_job_is_dropped_only_after_its_frames() {
    let segments = [segment(), segment()];
    let [mut a, mut b] = segments.map(|it| Transport::new(job(it)[1], 0));
    let view = |segment| JobMemory::open(segment, members(100), OPTIONS).unwrap();
    a.add_job(view(segments[1]), Keeper::Here { guest: 9 }).unwrap();
    send(a.connect(101).unwrap(), 5, 100);
    assert!(receive(&b).is_empty());
    b.add_job(view(segments[0]), Keeper::There { guest: 9 }).unwrap();
    assert!(!b.remove_job(&(100..102)));
    assert_eq!(receive(&b), [(101, 5, 100)]);
    assert!(b.remove_job(&(100..102)) && b.connect(101).is_err());
}

#[test]
fn tcp_lands_bulk_data_and_tells_of_congestion() {
    let memories = job(segment());
    let [mut a, mut b] = memories.map(|it| Transport::new(it, 0));
    let carriers = [0, 1].map(|rank| {
        let (signal, patience) = (Signal::new().unwrap(), Duration::from_secs(60));
        let me =
            Identity { rank, size: 2, secret: [1; 32], is_one_host: true, patience, ..Identity::default() };
        (Box::new(Tcp::open(me, signal.clone(), 1).unwrap()), signal)
    });
    let addresses = carriers.each_ref().map(|(tcp, _)| tcp.address());
    for (rank, ((tcp, signal), transport)) in carriers.into_iter().zip([&mut a, &mut b]).enumerate() {
        let other = addresses[1 - rank].clone();
        let gateway = Gateway::start(
            memories[rank],
            tcp,
            signal,
            0..2,
            Arc::new(move |_| Ok(other.clone())),
            |_, _| (),
        );
        transport.add_network(gateway.unwrap().network(0), Some(rank as Process));
    }
    let ([data, place], owner) = ([6, 0].map(|byte| vec![Cell::new(byte); 8 << 20]), Arc::new(()));
    // SAFETY: the vectors outlive the transfer.
    let span = |bytes: &[_]| unsafe { Span::new(start_of(bytes), bytes.len(), Some(owner.clone())) };
    let (link, began, mut kinds) = (a.connect(1).unwrap(), Instant::now(), Vec::new());
    let mut is_sent = link.post_bulk(2, [], span(&data), Some(8));
    send(link, 0, 10);
    b.set_congested(true);
    while kinds.len() < 3 || !is_sent || !link.is_congested() {
        assert!(began.elapsed() < Duration::from_secs(60));
        b.next_incoming().inspect(|&peer| _ = b.connect(peer));
        b.poll(|link| {
            let frame = link.peek().unwrap();
            (frame.bulk_len() > 0).then(|| frame.land(span(&place), None));
            kinds.push(frame.kind());
            frame.release();
            true
        });
        b.end_poll(&mut |_| panic!("nothing has a token"));
        a.poll(|_| panic!("nothing has been sent this way"));
        a.end_poll(&mut |completion| is_sent = completion == Completion::Sent(8));
    }
    assert!(kinds == [2, LANDED, 1] && data == place && Arc::strong_count(&owner) == 1);
}
