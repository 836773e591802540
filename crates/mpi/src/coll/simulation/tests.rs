//! Every collective on the simulated network: its results, and how its cost grows.

use super::meter::unmetered;
use super::{Cost, simulate};
use crate::buffer::Buffer;
use crate::coll::Team;
use crate::engine::Context;
use crate::group::Group;
use crate::op::Reduction;
use std::sync::Mutex;

/// The steps count their activity in a global, which the library's lock would guard.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy, Debug, PartialEq)]
enum Collective {
    Barrier,
    Bcast,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
}
use Collective::*;

const ALL: [Collective; 11] =
    [Barrier, Bcast, Reduce, Allreduce, ReduceScatter, Scan, Exscan, Gather, Scatter, Allgather, Alltoall];

/// A word stands for the map x -> a x + b, and the operation applies one after the other, so their order matters.
fn compose(left: u64, right: u64) -> u64 {
    let [a, b, c, d] = [left, left >> 32, right, right >> 32].map(|half| half as u32);
    u64::from(a.wrapping_mul(c)) | u64::from(b.wrapping_mul(c).wrapping_add(d)) << 32
}

fn reduction(commutes: bool) -> Reduction {
    unsafe fn kernel<const COMMUTES: bool>(out: *mut u8, left: *const u8, right: *const u8, len: usize) {
        for at in (0..len).step_by(8) {
            // SAFETY: a kernel gets three runs of that length.
            unsafe {
                let [left, right] =
                    [left, right].map(|operand| operand.add(at).cast::<u64>().read_unaligned());
                let word = if COMMUTES { left.wrapping_add(right) } else { compose(left, right) };
                out.add(at).cast::<u64>().write_unaligned(word);
            }
        }
    }
    Reduction::of_kernel(if commutes { kernel::<true> } else { kernel::<false> }, 8)
}

fn word(rank: usize, at: usize) -> u64 {
    ((rank as u64) << 32 | at as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1
}

/// One call. `words` is the length of a rank's data, or of a block.
#[derive(Clone, Copy, Debug)]
struct Case {
    collective: Collective,
    words: usize,
    root: usize,
    commutes: bool,
}

impl Case {
    fn input_words(self, rank: usize, size: usize) -> usize {
        let has_blocks = matches!(self.collective, ReduceScatter | Alltoall)
            || self.collective == Scatter && rank == self.root;
        self.words * if has_blocks { size } else { 1 }
    }

    /// For each rank, the reduction up to and including it. Only scans keep more than the last.
    fn prefixes(self, size: usize) -> Vec<Vec<u64>> {
        let mut prefixes: Vec<Vec<u64>> = Vec::new();
        let combine = if self.commutes { u64::wrapping_add } else { compose };
        for rank in (0..size)
            .filter(|_| matches!(self.collective, Reduce | Allreduce | ReduceScatter | Scan | Exscan))
        {
            let before = if matches!(self.collective, Scan | Exscan) {
                prefixes.last().cloned()
            } else {
                prefixes.pop()
            };
            let at_word =
                |at| before.as_ref().map_or(word(rank, at), |before| combine(before[at], word(rank, at)));
            prefixes.push((0..self.input_words(rank, size)).map(at_word).collect());
        }
        prefixes
    }

    fn expected(self, rank: usize, size: usize, prefixes: &[Vec<u64>]) -> Vec<u64> {
        let (Self { words, root, .. }, own) = (self, rank * self.words..(rank + 1) * self.words);
        let from_all = |range: std::ops::Range<usize>| {
            (0..size).flat_map(|from| range.clone().map(move |at| word(from, at))).collect()
        };
        match self.collective {
            Barrier => Vec::new(),
            Reduce | Gather if rank != root => Vec::new(),
            Bcast => (0..words).map(|at| word(root, at)).collect(),
            Reduce | Allreduce => prefixes[0].clone(),
            ReduceScatter => prefixes[0][own].into(),
            Scan => prefixes[rank].clone(),
            Exscan => rank.checked_sub(1).map_or(Vec::new(), |before| prefixes[before].clone()),
            Scatter => own.map(|at| word(root, at)).collect(),
            Gather | Allgather => from_all(0..words),
            Alltoall => from_all(own),
        }
    }

    async fn call(self, team: &Team<'_>, input: &Buffer, output: &Buffer) -> crate::Result {
        let (Self { root, words, .. }, reduction) = (self, &reduction(self.commutes));
        let (from, to, len) = (input.bytes(), output.bytes(), 8 * words);
        let blocks =
            |all: &Buffer| (0..all.len() / len).map(|at| all.slice(at * len, len)).collect::<Vec<_>>();
        match self.collective {
            Barrier => team.barrier().await,
            Bcast => {
                output.copy_from(input, len);
                team.bcast(output, root).await
            }
            Reduce => team.reduce(reduction, from, to, root).await,
            Allreduce => team.allreduce(reduction, from, to).await,
            ReduceScatter => {
                team.reduce_scatter(reduction, from, to, |rank| rank * len..(rank + 1) * len).await
            }
            Scan | Exscan => {
                let is_inclusive = self.collective == Scan;
                team.scan(crate::coll::algorithm::Scan { reduction, input: from, output: to, is_inclusive })
                    .await
            }
            Gather => team.gather(input, &blocks(output), root, true).await,
            Scatter => {
                team.scatter(&if team.rank == root { blocks(input) } else { Vec::new() }, output, root, true)
                    .await
            }
            Allgather => team.allgather(input, &blocks(output)).await,
            Alltoall => team.alltoall(&blocks(input), &blocks(output), true).await,
        }
    }

    /// Checks every rank's result. The groups remember where their ranks are, as a communicator's does.
    fn run(self, hosts: &'static [usize], groups: &[Group], seed: u64) -> Cost {
        let (size, prefixes) = (hosts.len(), &self.prefixes(hosts.len()));
        let entered = &std::cell::Cell::new(0);
        simulate(hosts, seed, |rank| {
            let input: Vec<_> = (0..self.input_words(rank, size)).map(|at| word(rank, at)).collect();
            let expected = self.expected(rank, size, prefixes);
            let [input, output] =
                [input, vec![0; expected.len()]].map(|words| Buffer::of_items(&words).unwrap());
            Box::pin(async move {
                let mut team = Team::of_group(&groups[rank], rank, Context(0), 0);
                team.spans_jobs = false;
                entered.update(|count| count + 1);
                self.call(&team, &input, &output).await.unwrap();
                assert!(self.collective != Barrier || entered.get() == size, "rank {rank} has left early");
                assert!(
                    unmetered(|| output.items::<u64>() == expected),
                    "rank {rank}: {self:?} on {hosts:?}, seed {seed}"
                );
            })
        })
    }
}

fn groups(size: usize) -> Vec<Group> {
    (0..size).map(|_| Group::range(0, size)).collect()
}

#[test]
fn every_collective_is_right_for_up_to_64_ranks() {
    let _alone = ONE_AT_A_TIME.lock();
    for size in 1..=64 {
        let draw = |salt: usize| (word(size, salt) >> 33) as usize;
        let in_runs = (0..size).scan(0, |host, rank| {
            *host += usize::from(draw(rank).is_multiple_of(4));
            Some(*host)
        });
        let scattered = (0..size).map(|rank| draw(rank) % (2 + size / 5));
        let layouts: [(Vec<_>, _); 3] =
            [((0..size).collect(), false), (in_runs.collect(), false), (scattered.collect(), true)];
        for (number, (hosts, commutes)) in layouts.into_iter().enumerate() {
            let (hosts, groups) = (&*hosts.leak(), groups(size));
            for (index, collective) in ALL.into_iter().enumerate() {
                let long = match collective {
                    ReduceScatter | Alltoall => 1500 / size + 10,
                    Allgather => 9000 / size,
                    Bcast if size % 8 == 5 => 35_000,
                    _ => 1100 + size,
                };
                // The layouts take turns at the long data, which costs most.
                for words in [1 + size % 3].into_iter().chain(((size + index) % 3 == number).then_some(long))
                {
                    let seed = draw(100 * number + index + words);
                    Case { collective, words, root: seed % size, commutes }.run(hosts, &groups, seed as u64);
                }
            }
        }
    }
}

/// Prints each collective's cost, for 16 ranks a host, and checks that it grows only with the logarithm where it should.
fn check_costs(size: usize) {
    let _alone = ONE_AT_A_TIME.lock();
    let (hosts, groups) = (&*Vec::from_iter((0..size).map(|rank| rank / 16)).leak(), groups(size));
    let (log, levels) = (size.ilog2() as usize, size.ilog2().div_ceil(3) as usize);
    let long = [Bcast, Reduce, Allreduce, Scan].map(|collective| (collective, 2048));
    for (collective, words) in ALL.map(|collective| (collective, 1)).into_iter().chain(long) {
        let cost = Case { collective, words, root: size / 3, commutes: true }.run(hosts, &groups, 8);
        println!("{size} ranks, {collective:?} of {} bytes: {cost:?}", 8 * words);
        let has_blocks = matches!(collective, ReduceScatter | Gather | Scatter | Allgather | Alltoall);
        let data = 8 * words * if has_blocks { size } else { 1 };
        let passes = if words > 1 && collective != Scan { 2 } else { 7 * levels };
        assert!(cost.rounds <= 2 * log && cost.connections <= 7 * levels + 16);
        // A block's record is 32 bytes, and an all-to-all has two for each rank.
        assert!(
            cost.sent <= passes * data
                && cost.memory <= (8 << 10) + size + data * if has_blocks { 12 } else { 3 }
        );
    }
}

#[test]
fn costs_are_logarithmic_at_512_ranks() {
    check_costs(512);
}

#[test]
#[ignore = "takes a minute and 2 GB"]
fn costs_are_logarithmic_at_4096_ranks() {
    check_costs(4096);
}
