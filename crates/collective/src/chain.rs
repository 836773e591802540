//! A long reduce-scatter among many ranks that take turns on the cores.
//!
//! Partial results flow from the last rank to the first, which hands them out. So a rank fills one ring, and not one for every
//! other rank, which the caches would not hold. The chain is slow to fill, but meanwhile the cores have other ranks to run.

use crate::fold::Fold;
use crate::long_reduce::Shares;
use crate::steps::try_both;
use crate::team::{Ranks, Team};
use tutti_engine::Result;
use tutti_engine::buffer::{BEYOND_CACHES, Scratch, pieces};

impl Team<'_> {
    /// Whether a piece of a share from every rank to every other would overflow the caches that they all use.
    pub(crate) fn needs_chain(&self, len: usize) -> bool {
        let size = self.size();
        self.shares_cores() && size * size * self.frame_len().min(len / size) >= BEYOND_CACHES
    }

    /// The output is not the input.
    pub(crate) async fn reduce_along_chain(&self, Shares { dense, share, .. }: Shares<'_>) -> Result {
        let (reduction, input, output) = (dense.reduction, dense.input.bytes(), dense.output.bytes());
        let (rank, piece_len) = (self.rank, self.reduction_piece(input.len(), reduction));
        let pieces_of = |owner| pieces(share(owner).len(), piece_len).filter(|piece| !piece.is_empty());
        self.await_reader(input.len(), rank, (rank + 1).min(self.size() - 1)).await?;
        self.await_reader(input.len(), rank.saturating_sub(1), rank).await?;
        let pass_on = async {
            let sums = Scratch::new(piece_len)?;
            for owner in self.all().iter() {
                for piece in pieces_of(owner) {
                    let mut sum = &input[share(owner)][piece.clone()];
                    if rank + 1 < self.size() {
                        let out = if (rank, owner) == (0, 0) { &output[piece] } else { &sums[..piece.len()] };
                        let operands = Ranks::range(rank, rank + 2);
                        self.fold(Fold { reduction, readers: Ranks::NONE, operands, own: sum, out }).await?;
                        sum = out;
                    }
                    self.put_bytes(Ranks::one(rank.checked_sub(1).unwrap_or(owner)), sum).await;
                }
            }
            Ok(())
        };
        let collect = async {
            for piece in pieces_of(rank).filter(|_| rank > 0) {
                self.take_bytes(0, &output[piece]).await?;
            }
            Ok(())
        };
        try_both(pass_on, collect).await
    }
}
