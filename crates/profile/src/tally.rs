//! The ranks' records, added up one at a time.

use crate::{Cost, Histogram, Name, Names, Record};
use hashbrown::HashMap;
use serde::Serialize;
use std::cmp::Reverse;

/// In a larger job, neighbouring ranks share a row and a column of the traffic map.
const MOST_CELLS: usize = 256;

pub struct Tally {
    pub(crate) program: String,
    pub(crate) ranks: Vec<Rank>,
    /// By name, since the compiler may make several sites of one line.
    lines: Lines,
    /// The same, with the callers told apart.
    by_caller: Lines,
    pub(crate) ranks_a_cell: usize,
    /// Bytes by sender and receiver.
    pub(crate) map: Vec<Vec<u64>>,
    pub(crate) sizes: Histogram,
}

#[derive(Clone, Copy, Serialize)]
pub(crate) struct Rank {
    pub elapsed: u64,
    #[serde(flatten)]
    pub cost: Cost,
}

impl Rank {
    /// Threads can spend more time in MPI than has passed.
    pub fn computing(&self) -> u64 {
        self.elapsed.saturating_sub(self.cost.time)
    }
}

#[derive(Default, Serialize)]
pub(crate) struct Line {
    #[serde(flatten)]
    pub name: Name,
    #[serde(flatten)]
    pub cost: Cost,
    /// The most time that one rank has spent here, and that rank.
    pub most: (u64, usize),
}

impl Tally {
    pub fn new(program: String, ranks: usize) -> Self {
        let ranks_a_cell = ranks.div_ceil(MOST_CELLS);
        let cells = ranks.div_ceil(ranks_a_cell);
        Self {
            program,
            ranks: Vec::new(),
            lines: Lines::default(),
            by_caller: Lines::default(),
            ranks_a_cell,
            map: vec![vec![0; cells]; cells],
            sizes: Histogram::default(),
        }
    }

    /// Adds the next rank's record. `names` has all its places.
    pub fn add(&mut self, record: &Record, names: &Names) {
        let (rank, mut whole) = (self.ranks.len(), Cost::default());
        record.costs.iter().for_each(|&(_, cost)| whole += cost);
        let costs = record.costs.iter().map(|(place, cost)| (&names[place], *cost));
        self.by_caller
            .add(rank, costs.clone().map(|(it, cost)| ([&*it.call, &it.source, &it.callers], cost)));
        self.lines.add(rank, costs.map(|(it, cost)| ([&*it.call, &it.source, ""], cost)));
        for &(ends, bytes) in &record.flows {
            let [from, to] = ends.map(|rank| rank as usize / self.ranks_a_cell);
            self.map[from][to] += bytes;
        }
        for (traffic, counts) in record.sizes.0.iter().enumerate() {
            counts.iter().enumerate().for_each(|(bits, &count)| self.sizes.add(traffic, bits, count));
        }
        self.ranks.push(Rank { elapsed: record.elapsed, cost: whole });
    }

    pub(crate) fn lines(&self) -> Vec<&Line> {
        self.lines.costliest_first()
    }

    pub(crate) fn lines_by_caller(&self) -> Vec<&Line> {
        self.by_caller.costliest_first()
    }
}

/// By the parts of their names.
#[derive(Default)]
struct Lines(HashMap<[String; 3], Line>);

impl Lines {
    fn add<'a>(&mut self, rank: usize, costs: impl Iterator<Item = ([&'a str; 3], Cost)>) {
        let mut own = HashMap::<_, Cost>::new();
        costs.for_each(|(parts, cost)| *own.entry(parts).or_default() += cost);
        for (parts, cost) in own {
            let line = self.0.entry(parts.map(String::from)).or_insert_with_key(|parts| {
                let [call, source, callers] = parts.clone();
                Line { name: Name { call, source, callers }, ..Line::default() }
            });
            line.cost += cost;
            line.most = line.most.max((cost.time, rank));
        }
    }

    fn costliest_first(&self) -> Vec<&Line> {
        let mut lines: Vec<_> = self.0.values().collect();
        lines.sort_by_key(|&Line { name, cost, .. }| {
            (Reverse(cost.time), &name.call, &name.source, &name.callers)
        });
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_job_has_a_small_map_that_loses_no_byte() {
        let (mut tally, names) = (Tally::new(String::new(), 1000), Names::new());
        for rank in 0..1000 {
            tally.add(&Record { flows: vec![([rank, 999 - rank], 3)], ..Record::default() }, &names);
        }
        assert_eq!((tally.map.len(), tally.map[0][249]), (250, 12));
        assert_eq!(tally.map.iter().flatten().sum::<u64>(), 3000);
    }
}
