//! Reduce-scatter.

use crate::fold::Fold;
use crate::halving::Halving;
use crate::levels::Levels;
use crate::long_reduce::Shares;
use crate::operands::{Dense, Destination, Operands, TREE_LIMIT};
use crate::steps::{Steps, poll_once, until};
use crate::team::{Collective, RADIX, Ranks, Team};
use smallvec::SmallVec;
use std::iter::{empty, once};
use std::ops::Range;
use std::pin::Pin;
use tutti_engine::Result;
use tutti_engine::buffer::{Buffer, copy_bytes};

/// In a team with a tree, shares up to this mean length are not worth a frame between each pair of ranks.
const LONGEST_RELAYED_SHARE: usize = 256;

pub struct ReduceScatter {
    pub operands: Operands,
    /// Where each rank's share starts in the input, and where the last ends.
    pub starts: SmallVec<[usize; 8]>,
}

impl Collective for ReduceScatter {
    #[inline(always)]
    fn run<'a>(&'a self, team: &'a Team) -> impl Future<Output = Result> + 'a {
        let is_plain = |dense: &Dense| {
            dense.reduction.kernel().is_some()
                && !dense.input.aliases(dense.output)
                && team.nodes(true, Some(dense.reduction)).is_none()
        };
        match self.operands.for_one_fold(team).filter(is_plain) {
            Some(dense) => Steps::One(self.in_one_hop(team, dense)),
            None => Steps::several(self.in_steps(team)),
        }
    }
}

impl ReduceScatter {
    async fn in_steps(&self, team: &Team<'_>) -> Result {
        let (operands, starts) = (&self.operands, Some(&self.starts[..]));
        if operands.input.len() > TREE_LIMIT
            && Box::pin(team.reduce_on_devices(operands, starts, Destination::Own)).await?
        {
            return Ok(());
        }
        let algorithm = async |dense: Dense| {
            if team.remote.is_some() {
                return Box::pin(self.between_groups(team, dense)).await;
            }
            // In place, the result would overwrite input that has yet to be sent.
            let output = &if dense.input.aliases(dense.output) {
                Buffer::scratch(dense.output.len())?
            } else {
                dense.output.clone()
            };
            let shares = Shares {
                dense: Dense { output, ..dense },
                share: &|rank| self.share(rank),
                to: Destination::Own,
            };
            match team.nodes(dense.is_short(), Some(dense.reduction)) {
                Some(levels) => Box::pin(levels.reduce_scatter(shares)).await?,
                None if team.size() > RADIX
                    && dense.input.len() <= TREE_LIMIT.max(LONGEST_RELAYED_SHARE * team.size()) =>
                {
                    Box::pin(self.by_allreduce(team, shares.dense)).await?
                }
                None if dense.is_short() => self.in_one_hop(team, shares.dense).await?,
                None if team.needs_chain(dense.input.len()) => {
                    Box::pin(team.reduce_along_chain(shares)).await?
                }
                None => Box::pin(team.reduce_shares(shares)).await?,
            }
            dense.output.copy_from(output, output.len());
            Ok(())
        };
        operands.packed(team, algorithm).await
    }

    #[inline(always)]
    fn share(&self, rank: usize) -> Range<usize> {
        self.starts[rank]..self.starts[rank + 1]
    }

    #[inline(always)]
    fn in_one_hop<'a, 't>(
        &'a self,
        team: &'a Team<'t>,
        dense: Dense<'a>,
    ) -> impl Future<Output = Result> + Unpin + use<'a, 't> {
        let (input, mut others) = (dense.input.bytes(), team.others().peekable());
        let own = &input[self.share(team.rank)];
        let operands = if own.is_empty() { Ranks::NONE } else { team.all() };
        let mut fold = team.fold(Fold { own, ..dense.fold(Ranks::NONE, operands) });
        until(
            #[inline(always)]
            move || {
                while let Some(&rank) = others.peek() {
                    let share = &input[self.share(rank)];
                    if !share.is_empty() {
                        team.endpoint.with(
                            #[inline(always)]
                            |engine| {
                                team.try_put(
                                    engine,
                                    rank,
                                    share.len(),
                                    #[inline(always)]
                                    |out| copy_bytes(out, share),
                                )
                            },
                        )?;
                    }
                    others.next();
                }
                poll_once(Pin::new(&mut fold))
            },
        )
    }

    async fn by_allreduce(&self, team: &Team<'_>, dense: Dense<'_>) -> Result {
        let (all, own) = (Buffer::scratch(dense.input.len())?, self.share(team.rank));
        team.allreduce_dense(Dense { output: &all, ..dense }).await?;
        dense.output.copy_from(&all.part(own.clone()), own.len());
        Ok(())
    }

    async fn between_groups(&self, team: &Team<'_>, dense: Dense<'_>) -> Result {
        let ours = team.reduce_to_leader(dense).await?;
        if team.rank != 0 {
            return team.receive(0, dense.output).await;
        }
        let theirs = Buffer::scratch(dense.input.len())?;
        team.peers().exchange_in_order(once((0, ours)), once((0, theirs.clone()))).await?;
        let sends = team.others().map(|rank| (rank, theirs.part(self.share(rank))));
        team.exchange(sends, empty(), Some((&theirs.part(self.share(0)), dense.output))).await
    }
}

fn overlap(one: Range<usize>, other: &Range<usize>) -> Option<Range<usize>> {
    Some(one.start.max(other.start)..one.end.min(other.end)).filter(|both| !both.is_empty())
}

impl Levels<'_> {
    /// Each leader sends what it has reduced straight to the few ranks that it is for.
    async fn reduce_scatter(self, Shares { dense, share, .. }: Shares<'_>) -> Result {
        let work = Buffer::scratch(if self.is_leader() { dense.input.len() } else { 0 })?;
        let mut of_node = dense.input;
        if self.local.size() > 1 {
            self.local.reduce(Dense { output: &work, ..dense }, 0).await?;
            of_node = &work;
        }
        let halving = Halving::new(self.leaders, dense.reduction, dense.input.len());
        let mut sends = Vec::new();
        if self.is_leader() {
            halving.reduce(of_node, &work).await?;
            let held = halving.virtual_rank().map_or(0..0, |rank| halving.share(rank));
            sends.extend(
                (0..self.whole.size())
                    .filter_map(|rank| Some((rank, work.part(overlap(share(rank), &held)?)))),
            );
        }
        let wanted = share(self.whole.rank);
        let from = |rank| {
            let range = overlap(halving.share(rank), &wanted)?;
            Some((
                self.leader_of(halving.to_real(rank)),
                dense.output.slice(range.start - wanted.start, range.len()),
            ))
        };
        let receives: Vec<_> = (0..halving.width).filter_map(from).collect();
        let is_own = |it: &&(usize, Buffer)| it.0 == self.whole.rank;
        let local =
            sends.iter().find(is_own).zip(receives.iter().find(is_own)).map(|(from, to)| (&from.1, &to.1));
        let [sends, receives] = [&sends, &receives].map(|all| all.iter().filter(|it| !is_own(it)).cloned());
        self.whole.exchange(sends, receives, local).await
    }
}
