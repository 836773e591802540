//! Prefix reductions.

use super::RADIX;
use super::reduce::TREE_LIMIT;
use crate::Result;
use crate::buffer::{Scratch, copy_bytes};
use crate::coll::team::{Ranks, Team, pieces};
use crate::engine::SHORT;
use crate::op::Reduction;
use tutti_transport::Bytes;

impl Team<'_> {
    /// `input` may be `output`. An exclusive scan leaves rank 0's output alone.
    ///
    /// A short one takes one hop among a few ranks, and otherwise doubles its reach with each of log n hops. A long one flows down the ranks in pieces, which takes n
    /// hops to fill but moves each byte once. Across hosts it does so only if it has the pieces to make up for that.
    #[inline]
    pub async fn scan(
        &self,
        reduction: &Reduction,
        input: &Bytes,
        output: &Bytes,
        inclusive: bool,
    ) -> Result {
        let (rank, size, len) = (self.rank, self.size(), input.len());
        if size <= RADIX && len <= TREE_LIMIT {
            self.put_each(rank + 1..size, len, |out| copy_bytes(out, input)).await;
            let ranks = Ranks { count: rank + usize::from(inclusive), ..self.all() };
            return if ranks.count == 0 { Ok(()) } else { self.fold(reduction, ranks, input, output).await };
        }
        Box::pin(self.scan_in_hops(reduction, input, output, inclusive)).await
    }

    async fn scan_in_hops(
        &self,
        reduction: &Reduction,
        input: &Bytes,
        output: &Bytes,
        inclusive: bool,
    ) -> Result {
        let (rank, size, len) = (self.rank, self.size(), input.len());
        let is_slow_to_fill =
            || len / self.piece_len() * (size.ilog2() as usize) < size && self.levels(true, None).is_some();
        let is_chain = len > SHORT && !is_slow_to_fill();
        if is_chain {
            self.await_reader(len, rank, rank.saturating_sub(1)).await?;
            self.await_reader(len, (rank + 1).min(size - 1), rank).await?;
        }
        let piece_len = if len > SHORT { self.reduction_piece(len, reduction) } else { len };
        let (theirs, sums) = (Scratch::new(piece_len)?, Scratch::new(piece_len)?);
        for piece in pieces(len, piece_len) {
            let (theirs, sums) = (&theirs[..piece.len()], &sums[..piece.len()]);
            // The reduction up to and including this rank, over as many ranks as have been heard of.
            let mut sum = &input[piece.clone()];
            let distances = (0..usize::BITS)
                .map(|power| 1 << power)
                .take_while(|&it| it < size && (it == 1 || !is_chain));
            for distance in distances {
                let next =
                    Ranks { count: usize::from(rank + distance < size), ..Ranks::one(rank + distance) };
                if !is_chain {
                    self.put_bytes(next, sum).await;
                }
                if rank >= distance {
                    self.take_bytes(rank - distance, theirs).await?;
                    reduction.combine(sums, theirs, sum)?;
                    sum = sums;
                    match (inclusive, distance) {
                        (true, _) => {}
                        (false, 1) => copy_bytes(&output[piece.clone()], theirs),
                        (false, _) => {
                            reduction.combine(&output[piece.clone()], theirs, &output[piece.clone()])?
                        }
                    }
                }
                if is_chain {
                    self.put_bytes(next, sum).await;
                }
            }
            if inclusive {
                copy_bytes(&output[piece], sum);
            }
        }
        Ok(())
    }
}
