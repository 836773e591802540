//! Transfers that are dropped or detached, and peers that fail, at any step.

use crate::harness::{Job, Memory, Random, for_each_seed};
use crate::messages::{Message, draw_job, draw_room, earn};
use std::cell::OnceCell;
use tutti_engine::buffer::Buffer;
use tutti_engine::{Context, Envelope, Error, ErrorKind, Pending, Process, Status, Transfer};

const MESSAGES: usize = 24;

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Kept,
    Dropped,
    Detached,
}

/// The send or the receive of a message.
struct Side {
    rank: usize,
    fate: Fate,
    /// The steps of its rank's at which it starts and meets its fate.
    steps: [usize; 2],
    /// One that is kept has this in the end. There is no transfer for a send that was over at once.
    transfer: OnceCell<Option<Transfer>>,
}

/// A message and its receive, which have a tag of their own.
struct Pair {
    envelope: Envelope,
    message: Message,
    room: Memory,
    send: Side,
    receive: Side,
}

const STEPS: usize = 40;

impl Side {
    fn draw(job: &Job, random: &mut Random, fates: &[Fate]) -> Self {
        let (rank, start) = (random.below(job.endpoints.len()), random.below(STEPS / 2));
        let steps = [start, start + random.below(STEPS / 2)];
        Self { rank, fate: random.pick(fates), steps, transfer: OnceCell::new() }
    }

    fn outcome(&self, job: &Job) -> Option<(Status, Option<Error>)> {
        let Some(transfer) = self.transfer.get()? else { return Some((Status::EMPTY, None)) };
        Some(job.endpoints[self.rank].inspect(|engine| engine.outcome(transfer)))
    }
}

impl Pair {
    fn draw(job: &Job, random: &mut Random, fates: &[Fate], tag: usize) -> Self {
        let [send, receive] = [(); 2].map(|()| Side::draw(job, random, fates));
        let message = Message::draw(random, job.endpoints[0].config());
        let len = message.data.len() / random.pick(&[1, 1, 1, 2]);
        let envelope = Envelope::new(Context::new(0, 0), send.rank as i32, tag as i32);
        Self { envelope, message, room: draw_room(random, len), send, receive }
    }

    /// Does what is due at this step of a rank's. `transfers` are the send and the receive until they meet their fates.
    fn act(&self, job: &Job, me: usize, step: usize, transfers: &mut [Option<Transfer>; 2]) {
        let (endpoint, Self { envelope, message, room, send, receive }) = (&job.endpoints[me], self);
        if (send.rank, send.steps[0]) == (me, step) {
            let (to, buffer) = (receive.rank as Process, message.memory.buffer());
            transfers[0] = endpoint.with(|engine| engine.send(to, *envelope, &buffer, message.mode));
        }
        if (receive.rank, receive.steps[0]) == (me, step) {
            transfers[1] =
                Some(endpoint.with(|it| it.receive(Some(send.rank as Process), *envelope, room.buffer())));
        }
        for ((side, memory), transfer) in
            [(send, &message.memory), (receive, room)].into_iter().zip(transfers)
        {
            match side.fate {
                _ if (side.rank, side.steps[1]) != (me, step) => {}
                Fate::Kept => _ = side.transfer.set(transfer.take()),
                Fate::Detached => _ = transfer.take().map(|it| endpoint.with(|engine| engine.detach(it))),
                Fate::Dropped => {
                    drop(Pending::new(endpoint, transfer.take()));
                    memory.poison();
                }
            }
        }
    }

    /// Ends the side that has been left without the other.
    fn clear_up(&self, job: &Job) {
        job.endpoints[self.receive.rank].with(|engine| {
            if let Some(message) = engine.matched_probe(self.envelope) {
                let transfer = engine.receive_message(message, Buffer::EMPTY);
                engine.detach(transfer);
            } else if let Some(Some(transfer)) = self.receive.transfer.get() {
                engine.cancel(transfer);
            }
        });
    }

    /// `is_cut` tells that one of its two ranks has failed.
    fn check(&self, job: &Job, is_cut: bool) {
        let has_failed =
            |error: &Option<Error>| error.as_ref().is_some_and(|it| it.kind() == ErrorKind::PeerFailed);
        if let Some((status, error)) = self.send.outcome(job) {
            assert!(!status.cancelled && (error.is_none() || is_cut && has_failed(&error)));
        }
        match self.receive.outcome(job) {
            Some((status, _)) if status.cancelled => assert!(self.send.fate == Fate::Dropped && !is_cut),
            Some((_, error)) if has_failed(&error) => assert!(is_cut),
            Some(outcome) => self.message.assert_received(&self.room, &outcome),
            None if self.receive.fate == Fate::Dropped => {
                assert!(self.room.is_poisoned(), "freed memory was written")
            }
            None => assert!(is_cut || self.room.holds(&self.message.data[..self.room.buffer().len()])),
        }
    }
}

/// With `has_failure`, rank 0 fails at a drawn step.
fn run(seed: u64, fates: &[Fate], has_failure: bool) {
    let (job, random) = (&draw_job(seed), &mut Random(seed));
    let pairs = &Vec::from_iter((0..MESSAGES).map(|tag| Pair::draw(job, random, fates, tag)));
    play(job, pairs, has_failure.then(|| random.below(STEPS)));
}

fn play(job: &Job, pairs: &[Pair], failure: Option<usize>) {
    job.run(|me| async move {
        let mut transfers = [const { [None, None] }; MESSAGES];
        for step in 0..STEPS {
            pairs.iter().zip(&mut transfers).for_each(|(pair, it)| pair.act(job, me, step, it));
            if (me, Some(step)) == (0, failure) {
                job.fail(0);
            }
            job.sleep(me, 1).await;
        }
    });
    pairs.iter().for_each(|pair| pair.clear_up(job));
    job.run(|_| async {});
    job.assert_nothing_left();
    for pair in pairs {
        pair.check(job, failure.is_some() && (pair.send.rank == 0) != (pair.receive.rank == 0));
    }
}

#[test]
fn a_dropped_transfer_leaves_its_memory_alone() {
    for_each_seed(200, |seed| run(seed, &[Fate::Kept, Fate::Dropped], false));
}

#[test]
fn a_detached_transfer_runs_to_its_end() {
    for_each_seed(50, |seed| run(seed, &[Fate::Kept, Fate::Detached], false));
}

#[test]
fn a_failure_ends_the_transfers_with_that_peer_and_no_others() {
    for_each_seed(200, |seed| run(seed, &[Fate::Kept, Fate::Kept, Fate::Detached], true));
}

#[test]
fn transfers_can_be_dropped_around_a_failure() {
    for_each_seed(100, |seed| run(seed, &[Fate::Kept, Fate::Dropped], true));
}

#[test]
fn a_long_message_that_goes_at_once_can_meet_any_fate() {
    for_each_seed(300, |seed| {
        let (job, random) = (&Job::new(&[0, 1], seed), &mut Random(seed));
        let limit = job.endpoints[0].config().network_eager_limit;
        let pair = std::iter::repeat_with(|| Pair::draw(job, random, &[Fate::Kept, Fate::Dropped], 0))
            .find(|pair| pair.send.rank != pair.receive.rank && pair.message.data.len() > limit)
            .unwrap();
        earn(job, pair.send.rank, pair.message.data.len());
        play(job, &[pair], random.one_in(3).then(|| random.below(STEPS)));
    });
}

#[test]
fn a_frame_behind_one_that_a_failure_has_dropped_is_not_taken() {
    let job = Job::new(&[0, 1], 0);
    let envelope = Envelope::new(Context::new(0, 0), 0, 0);
    job.endpoints[1].with(|engine| engine.fail_peer(0));
    assert!(job.endpoints[0].with(|engine| engine.put(1, envelope, 0, |_| ())));
    job.run(|_| async {});
    assert!(job.endpoints[0].with(|engine| engine.put(1, envelope, 0, |_| ())));
    while job.simulation.step().is_some() {}
    let taken = job.endpoints[1].with(|engine| engine.take(0, envelope, |_| true, |_| ()));
    assert!(matches!(taken, Some(tutti_engine::Taken::Failed(_))));
}
