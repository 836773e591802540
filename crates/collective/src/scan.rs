//! Prefix reductions.

use crate::fold::Fold;
use crate::operands::{Dense, Operands};
use crate::steps::Steps;
use crate::team::{Collective, Ranks, Team};
use tutti_engine::buffer::{Scratch, copy_bytes, pieces};
use tutti_engine::{Result, SHORT};

/// An exclusive scan has no output on rank 0.
pub struct Scan {
    pub operands: Operands,
    pub is_inclusive: bool,
}

impl Collective for Scan {
    #[inline(always)]
    fn run<'a>(&'a self, team: &'a Team) -> impl Future<Output = Result> + 'a {
        let (later, earlier) = (
            Ranks::range(team.rank + 1, team.size()),
            Ranks::range(0, team.rank + usize::from(self.is_inclusive)),
        );
        if let Some(dense) = self.operands.for_one_fold(team) {
            return team.fold_alone(dense.fold(later, earlier));
        }
        Steps::several(self.operands.packed(team, async move |dense| {
            let (len, size) = (dense.input.len(), team.size());
            let is_slow_to_fill = || {
                len / team.frame_len() * (size.ilog2() as usize) < size && team.nodes(true, None).is_some()
            };
            if dense.is_short() && team.is_top(1) {
                team.fold(dense.fold(later, earlier)).await
            } else if len > SHORT && !is_slow_to_fill() || team.shares_cores() {
                // Where ranks take turns on the cores, the number of frames counts for more than the number of hops.
                self.down_chain(team, dense).await
            } else {
                self.by_doubling(team, dense).await
            }
        }))
    }
}

impl Scan {
    /// The data flows down the ranks in pieces, which takes n hops to fill but moves each byte once.
    async fn down_chain(&self, team: &Team<'_>, dense: Dense<'_>) -> Result {
        let (reduction, input, output) = (dense.reduction, dense.input.bytes(), dense.output.bytes());
        let (rank, size, len, is_in_place) =
            (team.rank, team.size(), input.len(), dense.input.aliases(dense.output));
        team.await_reader(len, rank, rank.saturating_sub(1)).await?;
        team.await_reader(len, (rank + 1).min(size - 1), rank).await?;
        let (next, piece_len) =
            (Ranks::range(rank + 1, size.min(rank + 2)), team.reduction_piece(len, reduction));
        let aside = Scratch::new(if self.is_inclusive { 0 } else { piece_len })?;
        for piece in pieces(len, piece_len) {
            let mut own = &input[piece.clone()];
            if rank == 0 {
                team.put_bytes(next, own).await;
                if self.is_inclusive && !is_in_place {
                    copy_bytes(&output[piece], own);
                }
            } else if self.is_inclusive {
                let (operands, out) = (Ranks::range(rank - 1, rank + 1), &output[piece]);
                team.fold(Fold { reduction, readers: Ranks::NONE, operands, own, out }).await?;
                team.put_bytes(next, out).await;
            } else {
                let (sum, theirs) = (&aside[..piece.len()], &output[piece]);
                if is_in_place {
                    copy_bytes(sum, own);
                    own = sum;
                }
                team.take_bytes(rank - 1, theirs).await?;
                if next.count > 0 {
                    reduction.combine(sum, theirs, own)?;
                    team.put_bytes(next, sum).await;
                }
            }
        }
        Ok(())
    }

    /// Each of log n hops doubles the number of ranks that a rank has heard of.
    async fn by_doubling(&self, team: &Team<'_>, dense: Dense<'_>) -> Result {
        let (reduction, input, output) = (dense.reduction, dense.input.bytes(), dense.output.bytes());
        let (rank, size, len) = (team.rank, team.size(), input.len());
        let piece_len = if len > SHORT { team.reduction_piece(len, reduction) } else { len };
        let (theirs, sums) = (Scratch::new(piece_len)?, Scratch::new(piece_len)?);
        for piece in pieces(len, piece_len) {
            let (theirs, sums) = (&theirs[..piece.len()], &sums[..piece.len()]);
            let mut sum = &input[piece.clone()];
            for distance in (0..size.next_power_of_two().ilog2()).map(|power| 1 << power) {
                if rank + distance < size {
                    team.put_bytes(Ranks::one(rank + distance), sum).await;
                }
                let Some(before) = rank.checked_sub(distance) else { continue };
                team.take_bytes(before, theirs).await?;
                reduction.combine(sums, theirs, sum)?;
                sum = sums;
                let out = &output[piece.clone()];
                match (self.is_inclusive, distance) {
                    (true, _) => {}
                    (false, 1) => copy_bytes(out, theirs),
                    (false, _) => reduction.combine(out, theirs, out)?,
                }
            }
            if self.is_inclusive {
                copy_bytes(&output[piece], sum);
            }
        }
        Ok(())
    }
}
