//! How a group lies on its hosts. An *island* is a set of its ranks that share memory, and its lowest rank leads it.

use super::RADIX;
use crate::coll::team::{Team, engine};
use crate::group::Group;
use crate::op::Reduction;
use std::cell::OnceCell;

/// What a group remembers of that, once a collective has needed it. There is nothing if it has one host.
#[derive(Default)]
pub struct Geography {
    by_host: OnceCell<Option<Box<Islands>>>,
    /// For the program's own operations, whose operands stay in order: an island is a run of consecutive ranks on one host.
    by_run: OnceCell<Option<Box<Islands>>>,
}

pub struct Islands {
    /// This rank's island, as processes and as ranks of the whole group.
    local: Group,
    local_ranks: Box<[u32]>,
    /// The same for all islands' leaders. An island's number is its leader's place here.
    leaders: Group,
    leader_ranks: Box<[u32]>,
    /// The island of each host, unless islands are runs.
    of_host: Option<Box<[u32]>>,
}

impl Islands {
    fn of(team: &Team, are_runs: bool) -> Option<Box<Self>> {
        let (mut leader_ranks, mut of_host, mut last_host) = (Vec::new(), Vec::new(), usize::MAX);
        for (rank, host) in (0..team.size()).map(|rank| (rank as u32, team.host_of(rank))) {
            if std::mem::replace(&mut last_host, host) != host {
                of_host.resize(of_host.len().max(host + 1), u32::MAX);
                if are_runs || of_host[host] == u32::MAX {
                    of_host[host] = leader_ranks.len() as u32;
                    leader_ranks.push(rank);
                }
            }
        }
        if leader_ranks.len() == 1 {
            return None;
        }
        let group_of =
            |ranks: &[u32]| Group::list(ranks.iter().map(|&rank| team.process(rank as usize)).collect());
        let mut islands = Self {
            local: Group::range(0, 0),
            local_ranks: Box::default(),
            leaders: group_of(&leader_ranks),
            leader_ranks: leader_ranks.into(),
            of_host: (!are_runs).then(|| of_host.into()),
        };
        let own = islands.island_of(team, team.rank);
        let local = (islands.leader_ranks[own]..team.size() as u32)
            .filter(|&it| islands.island_of(team, it as usize) == own);
        islands.local_ranks = local.collect();
        islands.local = group_of(&islands.local_ranks);
        Some(Box::new(islands))
    }

    fn island_of(&self, team: &Team, rank: usize) -> usize {
        match &self.of_host {
            Some(of_host) => of_host[team.host_of(rank)] as usize,
            None => self.leader_ranks.partition_point(|&leader| leader as usize <= rank) - 1,
        }
    }
}

/// One collective at its two levels: within this rank's island, and among the leaders.
#[derive(Clone, Copy)]
pub struct Levels<'a> {
    pub whole: Team<'a>,
    pub local: Team<'a>,
    /// Its rank is the number of this rank's island, also if this rank is no leader.
    pub leaders: Team<'a>,
    islands: &'a Islands,
}

impl Levels<'_> {
    pub fn is_leader(&self) -> bool {
        self.local.rank == 0
    }

    pub fn island_of(&self, rank: usize) -> usize {
        self.islands.island_of(&self.whole, rank)
    }

    pub fn leader_of(&self, island: usize) -> usize {
        self.islands.leader_ranks[island] as usize
    }

    /// What a rank of the whole group is on this rank's island.
    pub fn local_rank(&self, rank: usize) -> Option<usize> {
        self.islands.local_ranks.binary_search(&(rank as u32)).ok()
    }

    pub fn local_ranks(&self) -> impl Iterator<Item = usize> {
        self.islands.local_ranks.iter().map(|&rank| rank as usize)
    }
}

impl<'a> Team<'a> {
    fn host_of(&self, rank: usize) -> usize {
        engine().island_of(self.process(rank))
    }

    pub(in crate::coll) fn is_on_one_host(&self) -> bool {
        !self.spans_jobs && self.find_levels(None).is_none()
    }

    /// The levels, if the group has several hosts and the operation gains by them. A few ranks with short data do not:
    /// they are done in one hop.
    #[inline(always)]
    pub(super) fn levels(&self, is_short: bool, reduction: Option<&Reduction>) -> Option<Levels<'a>> {
        if is_short && self.size() <= RADIX { None } else { self.find_levels(reduction) }
    }

    #[inline(never)]
    fn find_levels(&self, reduction: Option<&Reduction>) -> Option<Levels<'a>> {
        if self.spans_jobs || engine().network().is_none() {
            return None;
        }
        let Geography { by_host, by_run } = self.geography();
        let keeps_order = reduction.is_some_and(|reduction| reduction.builtin().is_none());
        let islands = if keeps_order { by_run } else { by_host }
            .get_or_init(|| Islands::of(self, keeps_order))
            .as_deref()?;
        let place = islands.local_ranks.partition_point(|&rank| (rank as usize) < self.rank);
        let (local, leaders) = (
            self.part(&islands.local, place),
            self.part(&islands.leaders, islands.island_of(self, self.rank)),
        );
        Some(Levels { whole: *self, local, leaders, islands })
    }
}
