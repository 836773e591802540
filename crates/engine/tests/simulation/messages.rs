//! Drawn jobs and messages, which reach every protocol that needs no shared memory.

use crate::harness::{Job, Memory, Random};
use std::sync::{Arc, LazyLock};
use tutti_engine::{Config, Context, Envelope, Error, ErrorKind, SHORT, SendMode, Status};

/// Each message is another part of this.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut random = Random(0);
    (0..256 << 10).map(|_| random.below(256) as u8).collect()
});

/// Two to four ranks. Most pairs on different nodes have bulk transfers, and those on one node have none.
pub fn draw_job(seed: u64) -> Arc<Job> {
    let mut random = Random(!seed);
    Job::new(&Vec::from_iter((0..2 + random.below(3)).map(|_| random.below(3))), seed)
}

/// Mostly a length at which the protocol changes, or one beside it.
pub fn draw_len(random: &mut Random, config: &Config) -> usize {
    let limit = config.eager_limit();
    let edge = random.pick(&[1, 22, 2 << 10, SHORT, config.fragment_len(), limit, 2 * limit]);
    if random.one_in(3) { random.below(edge) } else { edge - 1 + random.below(3) }
}

pub struct Message {
    pub data: &'static [u8],
    pub memory: Memory,
    pub mode: SendMode,
}

impl Message {
    pub fn draw(random: &mut Random, config: &Config) -> Self {
        let data = &NOISE[random.below(64 << 10)..][..draw_len(random, config)];
        let mode = SendMode {
            is_synchronous: random.one_in(4),
            is_leaving: random.one_in(4),
            ..SendMode::NONBLOCKING
        };
        Self { data, memory: Memory::new(data, random.one_in(3)), mode }
    }

    /// Checks the outcome and the memory of the receive that has got this message.
    pub fn assert_received(&self, memory: &Memory, (status, error): &(Status, Option<Error>)) {
        let room = memory.buffer().len();
        let mut expected = self.data[..self.data.len().min(room)].to_vec();
        assert_eq!(status.bytes, expected.len());
        assert_eq!(error.as_ref().map(Error::kind), (self.data.len() > room).then_some(ErrorKind::Truncated));
        expected.extend(vec![0; room - expected.len()]);
        assert!(memory.holds(&expected), "{} bytes have come wrong into {room}", self.data.len());
    }
}

/// In a job of two, one rank sends to posted receives until a message of this length would go at once, if the link has bulk transfers.
pub fn earn(job: &Job, from: usize, len: usize) {
    let (sender, receiver) = (&job.endpoints[from], &job.endpoints[1 - from]);
    let limit = sender.config().network_eager_limit;
    let envelope = Envelope::new(Context::new(0, 0), from as i32, 0);
    let [data, room] = [(); 2].map(|()| Memory::new(&NOISE[..limit + 1], false));
    for _ in 0..len.div_ceil(limit / 4) {
        receiver.with(|engine| {
            let transfer = engine.receive(Some(sender.config().me), envelope, room.buffer());
            engine.detach(transfer);
        });
        sender.with(|engine| {
            let transfer = engine.send(receiver.config().me, envelope, &data.buffer(), SendMode::BLOCKING);
            engine.detach(transfer.expect("it waits for its match"));
        });
        job.run(|_| async {});
    }
}

/// Zeroed memory for a receive.
pub fn draw_room(random: &mut Random, len: usize) -> Memory {
    Memory::new(&vec![0; len], random.one_in(3))
}
