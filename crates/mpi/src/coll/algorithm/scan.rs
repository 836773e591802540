//! Prefix reductions.

use super::RADIX;
use super::levels::lent;
use super::reduce::TREE_LIMIT;
use crate::Result;
use crate::buffer::{Scratch, copy_bytes, pieces};
use crate::coll::team::{Ranks, Team};
use crate::engine::SHORT;
use crate::op::Reduction;
use tutti_transport::{Bytes, start_of};

/// A scan's arguments. `input` may be `output`, and an exclusive scan leaves rank 0's output alone.
#[derive(Clone, Copy)]
pub struct Scan<'a> {
    pub reduction: &'a Reduction,
    pub input: &'a Bytes,
    pub output: &'a Bytes,
    pub is_inclusive: bool,
}

impl Team<'_> {
    #[inline(always)]
    pub async fn scan(&self, scan: Scan<'_>) -> Result {
        let (Scan { reduction, input, output, is_inclusive }, rank, size) = (scan, self.rank, self.size());
        let len = input.len();
        if size <= RADIX && len <= TREE_LIMIT {
            self.put_each(rank + 1..size, len, |out| copy_bytes(out, input)).await;
            let ranks = Ranks { count: rank + usize::from(is_inclusive), ..self.all() };
            return if ranks.count == 0 { Ok(()) } else { self.fold(reduction, ranks, input, output).await };
        }
        let is_slow_to_fill =
            || len / self.piece_len() * (size.ilog2() as usize) < size && self.levels(true, None).is_some();
        if size == 2 && len > SHORT && !is_inclusive {
            let [input, output] = [input, output].map(lent);
            if rank == 0 { self.send(1, &input).await } else { self.receive(0, &output).await }
        } else if len > SHORT && !is_slow_to_fill() {
            Box::pin(self.scan_down_chain(scan)).await
        } else {
            Box::pin(self.scan_by_doubling(scan)).await
        }
    }

    /// The data flows down the ranks in pieces, which takes n hops to fill but moves each byte once.
    async fn scan_down_chain(&self, Scan { reduction, input, output, is_inclusive }: Scan<'_>) -> Result {
        let (rank, size, len) = (self.rank, self.size(), input.len());
        self.await_reader(len, rank, rank.saturating_sub(1)).await?;
        self.await_reader(len, (rank + 1).min(size - 1), rank).await?;
        let next = Ranks { count: usize::from(rank + 1 < size), ..Ranks::one(rank + 1) };
        let piece_len = self.reduction_piece(len, reduction);
        let is_in_place = start_of(input) == start_of(output);
        let aside = Scratch::new(if is_inclusive { 0 } else { piece_len })?;
        for piece in pieces(len, piece_len) {
            let own = &input[piece.clone()];
            if rank == 0 {
                self.put_bytes(next, own).await;
                if is_inclusive && !is_in_place {
                    copy_bytes(&output[piece], own);
                }
            } else if is_inclusive {
                let pair = Ranks { count: 2, ..Ranks::one(rank - 1) };
                self.fold(reduction, pair, own, &output[piece.clone()]).await?;
                self.put_bytes(next, &output[piece]).await;
            } else {
                let (sum, theirs) = (&aside[..piece.len()], &output[piece]);
                let own = if is_in_place { copied(sum, own) } else { own };
                self.take_bytes(rank - 1, theirs).await?;
                if next.count > 0 {
                    reduction.combine(sum, theirs, own)?;
                    self.put_bytes(next, sum).await;
                }
            }
        }
        Ok(())
    }

    /// Each of log n hops doubles the number of ranks that a rank has heard of.
    async fn scan_by_doubling(&self, Scan { reduction, input, output, is_inclusive }: Scan<'_>) -> Result {
        let (rank, size, len) = (self.rank, self.size(), input.len());
        let piece_len = if len > SHORT { self.reduction_piece(len, reduction) } else { len };
        let (theirs, sums) = (Scratch::new(piece_len)?, Scratch::new(piece_len)?);
        for piece in pieces(len, piece_len) {
            let (theirs, sums) = (&theirs[..piece.len()], &sums[..piece.len()]);
            let mut sum = &input[piece.clone()];
            for distance in (0..size.next_power_of_two().ilog2()).map(|power| 1 << power) {
                if rank + distance < size {
                    self.put_bytes(Ranks::one(rank + distance), sum).await;
                }
                let Some(before) = rank.checked_sub(distance) else { continue };
                self.take_bytes(before, theirs).await?;
                reduction.combine(sums, theirs, sum)?;
                sum = sums;
                let out = &output[piece.clone()];
                match (is_inclusive, distance) {
                    (true, _) => {}
                    (false, 1) => copy_bytes(out, theirs),
                    (false, _) => reduction.combine(out, theirs, out)?,
                }
            }
            if is_inclusive {
                copy_bytes(&output[piece], sum);
            }
        }
        Ok(())
    }
}

fn copied<'a>(to: &'a Bytes, from: &Bytes) -> &'a Bytes {
    copy_bytes(to, from);
    to
}
