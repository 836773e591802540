//! Some of the rows in Rust, with the arguments and the output of `rows/main.c`.

use memmap2::MmapRaw;
use std::fs::{self, File};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// What differs between the crates. Rank 0 and rank 1 are each other's peers.
trait World {
    fn number(&self) -> usize;
    fn sendrecv(&self, src: &[f64], dst: &mut [f64]);
    fn exchange(&self, src: &mut Vec<f64>, dst: &mut Vec<f64>);
    /// The maximum. Tutti's crate reduces in place, so `dst` starts as a copy of `src`.
    fn allreduce(&self, src: &[f64], dst: &mut [f64]);
}

#[cfg(feature = "tutti")]
mod face {
    use super::{World, measure_all};
    use std::mem::take;

    impl World for tutti::Comm {
        fn number(&self) -> usize {
            self.rank()
        }

        fn sendrecv(&self, src: &[f64], dst: &mut [f64]) {
            self.sendrecv(src, self.rank() ^ 1, dst, self.rank() ^ 1, 0).unwrap();
        }

        fn exchange(&self, src: &mut Vec<f64>, dst: &mut Vec<f64>) {
            let receiving = self.irecv(take(dst), self.rank() ^ 1, 0).unwrap();
            let sending = self.isend(take(src), self.rank() ^ 1, 0).unwrap();
            (*dst, *src) = (receiving.wait().unwrap().0, sending.wait().unwrap());
        }

        fn allreduce(&self, _: &[f64], dst: &mut [f64]) {
            self.allreduce(dst, tutti::op::Max).unwrap();
        }
    }

    pub fn main() {
        tutti::run(|world| {
            measure_all(world);
            Ok(())
        })
    }
}

#[cfg(feature = "mpi")]
mod face {
    use super::{World, measure_all};
    use mpi::traits::*;

    impl World for mpi::topology::SimpleCommunicator {
        fn number(&self) -> usize {
            self.rank() as usize
        }

        fn sendrecv(&self, src: &[f64], dst: &mut [f64]) {
            let peer = self.process_at_rank(self.rank() ^ 1);
            mpi::point_to_point::send_receive_into(src, &peer, dst, &peer);
        }

        fn exchange(&self, src: &mut Vec<f64>, dst: &mut Vec<f64>) {
            let peer = self.process_at_rank(self.rank() ^ 1);
            mpi::request::scope(|scope| {
                let receiving = peer.immediate_receive_into(scope, &mut dst[..]);
                let sending = peer.immediate_send(scope, &src[..]);
                receiving.wait();
                sending.wait();
            });
        }

        fn allreduce(&self, src: &[f64], dst: &mut [f64]) {
            self.all_reduce_into(src, dst, mpi::collective::SystemOperation::max());
        }
    }

    pub fn main() {
        measure_all(&mpi::initialize().unwrap().world());
    }
}

/// The greatest of the ranks' times. It also serves as a barrier.
fn slowest(world: &impl World, time: f64) -> f64 {
    let mut slowest = [time];
    world.allreduce(&[time], &mut slowest);
    slowest[0]
}

/// A cache line that both ranks have mapped.
struct Line {
    page: MmapRaw,
    turn: u64,
}

impl Line {
    fn share(world: &impl World) -> std::io::Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(true).open("line")?;
        slowest(world, 0.0);
        if world.number() == 0 {
            fs::remove_file("line")?;
        }
        file.set_len(4096)?;
        Ok(Self { page: MmapRaw::map_raw(&file)?, turn: 0 })
    }

    /// The nanoseconds that it takes from one rank's core to the other's.
    fn hop(&mut self, world: &impl World) -> f64 {
        const HOPS: u32 = 200;
        // SAFETY: the page is mapped, and both ranks use the word only atomically.
        let word = unsafe { AtomicU64::from_ptr(self.page.as_mut_ptr().cast()) };
        slowest(world, 0.0);
        let attempts = [(); 4].map(|()| {
            let began = Instant::now();
            for _ in 0..HOPS {
                self.turn += 1;
                // Relaxed: the word publishes nothing.
                if self.turn % 2 == world.number() as u64 {
                    word.store(self.turn, Relaxed);
                } else {
                    while word.load(Relaxed) != self.turn {}
                }
            }
            1e9 * began.elapsed().as_secs_f64() / f64::from(HOPS)
        });
        attempts.into_iter().fold(f64::MAX, f64::min)
    }
}

fn measure(world: &impl World, line: &mut Line, label: &str, seconds: f64) {
    let (name, count) = label.split_once('=').expect("a row is NAME=COUNT");
    let mut src = vec![world.number() as f64 + 1.0; count.parse().unwrap()];
    let mut dst = src.clone();
    let mut batch = |reps: u32| {
        slowest(world, 0.0);
        let began = Instant::now();
        match name {
            "sendrecv" => (0..reps).for_each(|_| world.sendrecv(&src, &mut dst)),
            "exchange" => (0..reps).for_each(|_| world.exchange(&mut src, &mut dst)),
            "allreduce" => (0..reps).for_each(|_| world.allreduce(&src, &mut dst)),
            _ => panic!("there is no row {name}"),
        }
        slowest(world, began.elapsed().as_secs_f64())
    };
    let mut reps = 1;
    batch(reps);
    while batch(reps) < seconds / 2.0 {
        reps *= 2;
    }
    let batches = [(); 5].map(|()| [line.hop(world), 1e9 * batch(reps) / f64::from(reps), line.hop(world)]);
    if world.number() == 0 {
        batches.iter().for_each(|[before, time, after]| println!("{label} {time:.1} {before:.0} {after:.0}"));
        if dst.iter().any(|&item| item != 2.0) {
            println!("{label} WRONG");
        }
    }
}

fn measure_all(world: &impl World) {
    let arguments = Vec::from_iter(std::env::args());
    let seconds = arguments[2].parse::<f64>().expect("the length of a batch in milliseconds") / 1000.0;
    let mut line = Line::share(world).expect("a file in the current directory");
    arguments[3..].iter().for_each(|label| measure(world, &mut line, label, seconds));
    if world.number() == 0 {
        println!("finished");
    }
}

fn main() {
    face::main()
}
