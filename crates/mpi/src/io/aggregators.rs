//! Which ranks may read and write for the others, in the order in which they are taken.

use crate::Result;
use crate::coll::Team;
use crate::progress::block_on;
use hashbrown::HashMap;
use tutti_collective::Sequence;
use tutti_sys::hash::stable_hash;

/// Each collective access sums a word for each aggregator, and one server gains nothing from more writers.
const MOST_SPREAD: usize = 1024;

pub struct Candidates {
    ranks: Sequence,
    /// This rank's place among them.
    own_turn: Option<usize>,
}

/// The candidates that are taken.
#[derive(Clone, Copy)]
pub struct Aggregators<'a> {
    ranks: &'a Sequence,
    pub count: usize,
    pub own_turn: Option<usize>,
}

impl Aggregators<'_> {
    pub fn rank(self, turn: usize) -> usize {
        self.ranks.at(turn) as usize
    }
}

/// How many ranks of `host` a list such as `a:2,b,*:*` allows to aggregate.
pub fn allowance(list: &str, host: &[u8]) -> Option<usize> {
    let mut allowance = 0;
    for (name, count) in list.rsplit(',').map(|entry| entry.split_once(':').unwrap_or((entry, "1"))) {
        let count = if count.trim() == "*" { usize::MAX } else { count.trim().parse().ok()? };
        if name.trim() == "*" || name.trim().as_bytes() == host {
            allowance = count;
        }
    }
    Some(allowance)
}

impl Candidates {
    fn new(ranks: &[u64], own: usize) -> Self {
        Self { ranks: Sequence::new(ranks), own_turn: ranks.iter().position(|&rank| rank == own as u64) }
    }

    /// All of `size` ranks, or as many as make sense at even distances.
    pub fn spread(size: usize, own: usize) -> Self {
        Self::new(&Vec::from_iter((0..size as u64).step_by(size.div_ceil(MOST_SPREAD))), own)
    }

    /// Collective. Every host's first rank, then every host's second, and so on, as far as each one's allowance goes.
    pub fn by_host(team: &Team, list: &str) -> Result<Self> {
        let host = tutti_sys::host::name();
        let allowed = allowance(list, &host).unwrap_or(usize::MAX);
        let table = block_on(team.table([stable_hash(&host), allowed as u64]))?;
        Ok(Self::of_hosts((0..team.size()).map(|rank| table.row(rank)), team.rank))
    }

    /// From each rank's host and that host's allowance.
    fn of_hosts(rows: impl Iterator<Item = [u64; 2]>, own: usize) -> Self {
        // A rank in the lower half of a word, and its place on its host in the upper.
        let (mut taken, mut ranks) = (HashMap::<u64, u64>::new(), Vec::new());
        for (rank, [host, allowed]) in (0..).zip(rows) {
            let taken = taken.entry(host).or_default();
            ranks.extend((*taken < allowed).then_some(*taken << 32 | rank));
            *taken += 1;
        }
        ranks.resize(ranks.len().max(1), 0);
        ranks.sort_unstable();
        ranks.iter_mut().for_each(|word| *word &= u64::from(u32::MAX));
        Self::new(&ranks, own)
    }

    pub fn count(&self) -> usize {
        self.ranks.count()
    }

    pub fn first(&self, count: usize) -> Aggregators<'_> {
        Aggregators { ranks: &self.ranks, count, own_turn: self.own_turn.filter(|&turn| turn < count) }
    }
}

#[test]
fn a_file_of_128_000_ranks_has_1024_aggregators_or_one_a_host() {
    let by_host = |allowed| Candidates::of_hosts((0..128_000).map(|rank| [rank / 128, allowed]), 256);
    for (candidates, count, second, own_turn) in [
        (Candidates::spread(128_000, 250), 1024, 125, 2),
        (Candidates::spread(5, 4), 5, 1, 4),
        (by_host(1), 1000, 128, 2),
        (by_host(2), 2000, 128, 2),
    ] {
        let taken = candidates.first(candidates.count());
        assert_eq!((taken.count, taken.rank(1), taken.own_turn), (count, second, Some(own_turn)));
        assert!(size_of_val(candidates.ranks.words()) < 100);
    }
}
