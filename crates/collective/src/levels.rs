//! A team that is split into parts (`group/split.rs`), as the algorithms see it.
//!
//! Short data goes along the [`Tree`]. Long data is divided among the [`Lanes`], and goes through three stages: within each
//! part to the ranks of the lanes, along each lane between the parts, and within each part again.

use crate::group::{Cut, RADIX, Split, Subgroup};
use crate::reduction::Reduction;
use crate::steps::try_both;
use crate::team::Team;
use std::ops::Range;
use tutti_engine::Result;

/// With a shorter share of the data, a lane's frames would cost more than it saves. So it is within a node, and between nodes.
pub(crate) const SHORTEST_SHARE: usize = 4 << 10;
const SHORTEST_SHARE_BETWEEN_NODES: usize = 64 << 10;
/// A lane takes at most this much between the nodes at a time, while the nodes work on the segments before and after.
const LONGEST_OVERLAPPED_SHARE: usize = 256 << 10;

#[derive(Clone, Copy)]
pub(crate) struct Levels<'a> {
    pub whole: Team<'a>,
    /// The ranks of this rank's part.
    pub local: Team<'a>,
    /// Its rank is the number of this rank's part, also if this rank is no leader.
    pub leaders: Team<'a>,
    pub split: &'a Split,
}

/// The lanes that share some data.
pub(crate) struct Lanes<'a> {
    pub levels: Levels<'a>,
    pub count: usize,
    /// This rank's lane and its team, if it is in one of them.
    pub own: Option<(usize, Team<'a>)>,
    /// Data is cut only between elements of this length.
    unit: usize,
}

/// This rank's place in the team's tree.
pub(crate) struct Tree<'a> {
    /// The parts below the top that it leads, from the bottom up.
    pub led: &'a [Subgroup],
    /// Its own leader, unless it is at the top.
    pub parent: Option<usize>,
    /// The ranks that meet at the top, as a team and as ranks of the whole.
    pub top: Team<'a>,
    pub top_ranks: &'a [u32],
}

impl<'a> Tree<'a> {
    /// The farthest come first, since they have most left to do.
    pub fn children(&self) -> impl Iterator<Item = usize> + Clone + use<'a> {
        self.led.iter().rev().flat_map(|part| &part.ranks[1..]).map(|&rank| rank as usize)
    }
}

impl<'a> Levels<'a> {
    pub fn is_leader(&self) -> bool {
        self.local.rank == 0
    }

    pub fn part_of(&self, rank: usize) -> usize {
        self.split.number_of(rank, || self.whole.endpoint.host().node_of(self.whole.group.process(rank)))
    }

    pub fn leader_of(&self, part: usize) -> usize {
        self.split.leaders.ranks[part] as usize
    }

    /// What a rank of the whole group is in this rank's part.
    pub fn local_rank(&self, rank: usize) -> Option<usize> {
        self.split.local.ranks.binary_search(&(rank as u32)).ok()
    }

    /// For `len` bytes, in elements of `unit`.
    pub fn lanes(self, len: usize, unit: usize) -> Lanes<'a> {
        let shortest = if self.split.crosses_nodes { SHORTEST_SHARE_BETWEEN_NODES } else { SHORTEST_SHARE };
        let count = (len / shortest.max(unit)).clamp(1, self.split.lanes);
        let own = self.split.own_lane.as_ref().filter(|(lane, _)| *lane < count);
        let own = own.map(|(lane, group)| (*lane, self.whole.part(group, self.leaders.rank)));
        Lanes { levels: self, count, own, unit }
    }
}

impl Lanes<'_> {
    fn cut(&self, len: usize, index: usize, count: usize) -> Range<usize> {
        let start = |index: usize| len / self.unit * index / count * self.unit;
        start(index)..start(index + 1)
    }

    /// A lane's share of `len` bytes.
    pub fn share(&self, len: usize, lane: usize) -> Range<usize> {
        self.cut(len, lane, self.count)
    }

    /// This rank's, which is empty if it is in no lane.
    pub fn own_share(&self, len: usize) -> Range<usize> {
        self.own.map_or(0..0, |(lane, _)| self.share(len, lane))
    }

    /// Each lane, with the rank that it has in this rank's part.
    pub fn iter(&self) -> impl Iterator<Item = (usize, usize)> + Clone {
        (0..self.count).map(|lane| (lane, self.levels.split.local_rank_in(lane)))
    }

    /// Takes `len` bytes through the three stages, of which only `across` may leave the part. Between nodes it does so in
    /// segments, so that the network and the shared memory work at the same time.
    pub async fn in_stages<S>(
        &self,
        len: usize,
        up: impl AsyncFn(Range<usize>) -> Result<S>,
        across: impl AsyncFn(&S, usize, &Team) -> Result,
        down: impl AsyncFn(S) -> Result,
    ) -> Result {
        let Levels { whole, leaders, split, .. } = self.levels;
        let overlaps = split.crosses_nodes && leaders.size() < whole.size();
        let longest = LONGEST_OVERLAPPED_SHARE.max(self.unit) * self.count;
        let count = if overlaps { len.div_ceil(longest) } else { 1 };
        let (mut risen, mut crossed) = (None, None);
        for step in 0..count + 2 {
            let (crossing, sinking) = (risen.take(), crossed.take());
            let between = async {
                match crossing.as_ref().zip(self.own.as_ref()) {
                    Some((segment, (lane, team))) => across(segment, *lane, team).await,
                    None => Ok(()),
                }
            };
            let within = async {
                if let Some(segment) = sinking {
                    down(segment).await?;
                }
                if step < count {
                    risen = Some(up(self.cut(len, step, count)).await?);
                }
                Ok(())
            };
            try_both(between, within).await?;
            crossed = crossing;
        }
        Ok(())
    }
}

impl<'a> Team<'a> {
    fn cut(&self, reduction: Option<&Reduction>) -> Cut {
        match reduction {
            _ if self.spans_jobs => Cut::ByRank,
            Some(reduction) if reduction.kernel().is_none() => Cut::InOrder,
            _ => Cut::ByPlace,
        }
    }

    /// The levels, unless the team is a few ranks that gain nothing by them: those on one node, or those with short data,
    /// which are done in one hop.
    #[inline]
    pub(crate) fn levels(&self, is_short: bool, reduction: Option<&Reduction>) -> Option<Levels<'a>> {
        if self.size() <= RADIX && (is_short || !self.endpoint.config().has_several_nodes) {
            return None;
        }
        let split = self.group.split(self.cut(reduction), self.rank, self.endpoint.host())?;
        let local = self.part(&split.local.group, split.local_rank);
        Some(Levels { whole: *self, local, leaders: self.part(&split.leaders.group, split.number), split })
    }

    /// The same, if the parts are nodes.
    #[inline]
    pub(crate) fn nodes(&self, is_short: bool, reduction: Option<&Reduction>) -> Option<Levels<'a>> {
        self.endpoint.config().has_several_nodes.then_some(())?;
        self.levels(is_short, reduction).filter(|levels| levels.split.crosses_nodes)
    }

    pub(crate) fn is_on_one_node(&self) -> bool {
        !self.spans_jobs && self.nodes(false, None).is_none()
    }

    /// Whether all ranks are on one node, and take turns on its cores.
    #[inline(always)]
    pub(crate) fn shares_cores(&self) -> bool {
        self.endpoint.config().is_crowded && !self.is_part && self.is_on_one_node()
    }

    #[inline]
    pub(crate) fn tree(&self, reduction: Option<&Reduction>) -> Tree<'a> {
        const ALL: &[u32; RADIX] = &[0, 1, 2, 3, 4, 5, 6, 7];
        let tree = || self.group.tree(self.cut(reduction), self.rank, self.endpoint.host());
        let Some(tree) = (self.size() > RADIX).then(tree).flatten() else {
            return Tree { led: &[], parent: None, top: *self, top_ranks: &ALL[..self.size()] };
        };
        let place = tree.top.ranks.iter().position(|&rank| rank as usize == self.rank);
        let top = self.part(&tree.top.group, place.unwrap_or(usize::MAX));
        Tree { led: &tree.led, parent: tree.parent, top, top_ranks: &tree.top.ranks }
    }

    /// Whether equal blocks of `len` bytes, at most `longest`, are relayed in bundles, so that no rank needs a connection to
    /// every other. Those for a remote group are not.
    #[inline(always)]
    pub(crate) fn relays(&self, len: usize, longest: usize) -> bool {
        self.size() > 2 * RADIX
            && len <= longest
            && self.rank < self.size()
            && self.nodes(false, None).is_some()
    }
}
