//! Barrier, allreduce and reduce. Short data goes along a tree, and long data is reduced in shares.

use crate::fold::Fold;
use crate::halving::Halving;
use crate::levels::{Lanes, Levels, SHORTEST_SHARE, Tree};
use crate::long_reduce::Shares;
use crate::operands::{Dense, Destination, Operands};
use crate::reduction::Reduction;
use crate::steps::Steps;
use crate::team::{Collective, RADIX, Ranks, Role, Team};
use std::ops::Range;
use tutti_engine::Result;
use tutti_engine::buffer::{Buffer, Scratch, copy_bytes};
use tutti_transport::Bytes;

/// An allreduce of nothing, which still waits for every rank.
pub struct Barrier;

pub struct Allreduce(pub Operands);

pub struct Reduce(pub Operands, pub Role);

static NOTHING: Operands =
    Operands { reduction: Reduction::NOTHING, input: Buffer::EMPTY, output: Buffer::EMPTY };

impl Collective for Barrier {
    #[inline(always)]
    fn run<'a>(&'a self, team: &'a Team) -> impl Future<Output = Result> + 'a {
        team.allreduce(&NOTHING, team.all())
    }
}

impl Collective for Allreduce {
    #[inline(always)]
    fn run<'a>(&'a self, team: &'a Team) -> impl Future<Output = Result> + 'a {
        // An empty allreduce sends nothing. A rank that wrongly has a count then waits, and the deadlock report names it.
        team.allreduce(&self.0, if self.0.input.is_empty() { Ranks::NONE } else { team.all() })
    }
}

impl Collective for Reduce {
    #[inline(always)]
    fn run<'a>(&'a self, team: &'a Team) -> impl Future<Output = Result> + 'a {
        let (Self(operands, role), root) = (self, self.1.root(team));
        if let Some(dense) = operands.for_one_fold(team) {
            return team.fold_alone(
                dense.fold(Ranks::one(root), if *role == Role::Root { team.all() } else { Ranks::NONE }),
            );
        }
        Steps::several(async move {
            if team.reduce_on_devices(operands, None, Destination::Root(root)).await? {
                return Ok(());
            }
            let algorithm = async |dense: Dense| match (team.across(), role) {
                (None, _) => team.reduce(dense, root).await,
                (Some(across), Role::Root) => across.receive(0, dense.output).await,
                (Some(across), Role::Member(_)) => {
                    across.send(root, &Box::pin(team.reduce_to_leader(dense)).await?).await
                }
                (Some(_), Role::Bystander) => Ok(()),
            };
            operands.packed(team, algorithm).await
        })
    }
}

impl<'t> Team<'t> {
    /// Within this group.
    pub async fn barrier(&self) -> Result {
        Barrier.run(&Self { remote: None, ..*self }).await
    }

    /// `ranks` are all, or none if there is nothing to do.
    #[inline(always)]
    fn allreduce<'a>(
        &'a self,
        operands: &'a Operands,
        ranks: Ranks,
    ) -> Steps<'a, impl Future<Output = Result> + Unpin + use<'a, 't>> {
        if let Some(dense) = operands.for_one_fold(self) {
            return self.fold_alone(dense.fold(ranks, ranks));
        }
        Steps::several(async move {
            if ranks.count == 0 || self.reduce_on_devices(operands, None, Destination::All).await? {
                return Ok(());
            }
            let across = async |dense: Dense| {
                self.swap_between_groups(&self.reduce_to_leader(dense).await?, dense.output).await
            };
            let algorithm = async |dense: Dense| match self.remote {
                Some(_) => Box::pin(across(dense)).await,
                None => self.allreduce_dense(dense).await,
            };
            operands.packed(self, algorithm).await
        })
    }

    pub(crate) async fn allreduce_dense(&self, dense: Dense<'_>) -> Result {
        if dense.is_short() {
            return self.allreduce_by_tree(dense).await;
        }
        match self.levels(false, Some(dense.reduction)) {
            Some(levels) => Box::pin(levels.allreduce(dense)).await,
            None => Box::pin(self.reduce_long(dense, Destination::All)).await,
        }
    }

    /// Up the tree, all to all among the ranks at its top, and down again: one hop for up to 8 ranks, and 2 more for each
    /// further level. The data is short.
    pub(crate) async fn allreduce_by_tree(&self, dense: Dense<'_>) -> Result {
        let tree = self.tree(Some(dense.reduction));
        let step =
            self.fold_upwards(&tree, dense.fold(Ranks::NONE, Ranks::NONE), dense.output.bytes()).await?;
        if let Some(parent) = tree.parent {
            self.put_bytes(Ranks::one(parent), step.own).await;
            self.take_bytes(parent, step.out).await?;
        } else {
            tree.top.fold(Fold { readers: tree.top.all(), operands: tree.top.all(), ..step }).await?;
        }
        self.put_each(tree.children(), step.out.len(), |frame| copy_bytes(frame, step.out)).await;
        Ok(())
    }

    /// Reduces the parts that this rank leads into `partial`, and gives the step that goes on from there.
    async fn fold_upwards<'a>(
        &self,
        tree: &Tree<'_>,
        mut step: Fold<'a>,
        partial: &'a Bytes,
    ) -> Result<Fold<'a>> {
        for part in tree.led {
            let part = self.part(&part.group, 0);
            part.fold(Fold { operands: part.all(), out: partial, ..step }).await?;
            step.own = partial;
        }
        Ok(step)
    }

    /// This group's reduction at its rank 0, and nothing elsewhere: the first step on an intercommunicator.
    pub(crate) async fn reduce_to_leader(&self, dense: Dense<'_>) -> Result<Buffer> {
        let result = Buffer::scratch(if self.rank == 0 { dense.input.len() } else { 0 })?;
        self.reduce(Dense { output: &result, ..dense }, 0).await?;
        Ok(result)
    }

    /// The output counts only at the root.
    pub(crate) async fn reduce(&self, dense: Dense<'_>, root: usize) -> Result {
        if dense.is_short() {
            return self.reduce_by_tree(dense, root).await;
        }
        match self.levels(false, Some(dense.reduction)) {
            Some(levels) => Box::pin(levels.reduce(dense, root)).await,
            None => Box::pin(self.reduce_long(dense, Destination::Root(root))).await,
        }
    }

    /// Up the tree, whose top is folded at the root: one hop for each level.
    async fn reduce_by_tree(&self, dense: Dense<'_>, root: usize) -> Result {
        let tree = self.tree(Some(dense.reduction));
        let partial = Scratch::new(if tree.led.is_empty() { 0 } else { dense.input.len() })?;
        let step = self.fold_upwards(&tree, dense.fold(Ranks::NONE, Ranks::NONE), &partial).await?;
        self.put_bytes(Ranks::one(tree.parent.unwrap_or(root)), step.own).await;
        if self.rank == root {
            tree.top.fold(Fold { operands: tree.top.all(), ..step }).await?;
        }
        Ok(())
    }
}

/// A segment of a long reduction, after its first stage.
struct Segment {
    /// Empty on a rank that gets no result.
    output: Buffer,
    /// For the share of this rank's lane: its part's reduction, and the place for that of all parts. They may be the same.
    of_part: Buffer,
    of_all: Buffer,
}

impl Segment {
    fn dense<'a>(&'a self, reduction: &'a Reduction) -> Dense<'a> {
        Dense { reduction, input: &self.of_part, output: &self.of_all }
    }
}

impl Lanes<'_> {
    /// Reduces a range within this rank's part, so that each lane's rank has that lane's share.
    async fn reduce_part(&self, dense: Dense<'_>, range: Range<usize>) -> Result<Segment> {
        let (local, len, own) = (self.levels.local, range.len(), self.own_share(range.len()));
        let input = &dense.input.part(range.clone());
        let output = if dense.output.is_empty() { Buffer::EMPTY } else { dense.output.part(range) };
        let of_all = if output.is_empty() { Buffer::scratch(own.len())? } else { output.part(own.clone()) };
        if local.size() == 1 {
            return Ok(Segment { output, of_part: input.clone(), of_all });
        }
        // In place, the share would overwrite an operand that has yet to be read.
        let of_part = if input.aliases(&output) { Buffer::scratch(own.len())? } else { of_all.clone() };
        let dense = Dense { input, output: &of_part, ..dense };
        // If only a few of its ranks are in lanes, the others help them with long data.
        if local.size() <= RADIX && (2 * self.count > local.size() || len < local.size() * SHORTEST_SHARE) {
            let share = |rank| self.iter().find(|it| it.1 == rank).map_or(0..0, |it| self.share(len, it.0));
            local.reduce_shares(Shares { dense, share: &share, to: Destination::Own }).await?;
        } else {
            for (lane, root) in self.iter() {
                let output = if root == local.rank { dense.output } else { &Buffer::EMPTY };
                local
                    .reduce(Dense { input: &input.part(self.share(len, lane)), output, ..dense }, root)
                    .await?;
            }
        }
        Ok(Segment { output, of_part, of_all })
    }
}

impl Levels<'_> {
    async fn allreduce(self, dense @ Dense { reduction, input, .. }: Dense<'_>) -> Result {
        let lanes = self.lanes(input.len(), reduction.unit());
        let across = async |segment: &Segment, _, team: &Team| {
            if !self.split.crosses_nodes {
                return team.allreduce_dense(segment.dense(reduction)).await;
            }
            let halving = Halving::new(*team, reduction, segment.of_all.len());
            halving.reduce(&segment.of_part, &segment.of_all).await?;
            halving.collect(&segment.of_all, None).await
        };
        let down = async |segment: Segment| lanes.allgather_shares(&segment.output).await;
        lanes.in_stages(input.len(), async |range| lanes.reduce_part(dense, range).await, across, down).await
    }

    async fn reduce(self, Dense { reduction, input, output }: Dense<'_>, root: usize) -> Result {
        let (lanes, target) = (self.lanes(input.len(), reduction.unit()), self.part_of(root));
        let dense =
            Dense { reduction, input, output: if self.whole.rank == root { output } else { &Buffer::EMPTY } };
        let across = async |segment: &Segment, _, team: &Team| {
            if !self.split.crosses_nodes {
                return team.reduce(segment.dense(reduction), target).await;
            }
            let halving = Halving::new(*team, reduction, segment.of_all.len());
            halving.reduce(&segment.of_part, &segment.of_all).await?;
            halving.collect_at(&segment.of_all, target).await
        };
        let down = async |Segment { output, of_all, .. }| match self.local_rank(root) {
            Some(root) if root != self.local.rank => self.local.send(root, &of_all).await,
            Some(root) => {
                let others = lanes.iter().filter(|&(_, rank)| rank != root);
                let shares = others.map(|(lane, rank)| (rank, output.part(lanes.share(output.len(), lane))));
                self.local.exchange(std::iter::empty(), Vec::from_iter(shares).into_iter(), None).await
            }
            None => Ok(()),
        };
        lanes.in_stages(input.len(), async |range| lanes.reduce_part(dense, range).await, across, down).await
    }
}
