//! The step that all reductions are made of: send an operand to some ranks, and combine those of some.
//!
//! Operands are always combined in rank order, from the right. So every operation may be non-commutative, and the same inputs
//! give the same bits on every rank and in every run.

use crate::frames::Fit;
use crate::reduction::Reduction;
use crate::steps::{Steps, until};
use crate::team::{Ranks, Team, multicast_pays};
use std::pin::pin;
use tutti_engine::Result;
use tutti_engine::buffer::{Kernel, Scratch, copy_bytes};
use tutti_transport::Bytes;

/// `own` goes to the `readers`. `out` becomes the reduction over the `operands`, and may be `own`.
#[derive(Clone, Copy)]
pub(crate) struct Fold<'a> {
    pub reduction: &'a Reduction,
    pub readers: Ranks,
    pub operands: Ranks,
    pub own: &'a Bytes,
    pub out: &'a Bytes,
}

impl Fold<'_> {
    /// How many operands are combined before that of `rank`. It is more than there are if it has none.
    #[inline(always)]
    fn turn_of(&self, rank: usize) -> usize {
        let Ranks { first, step, count } = self.operands;
        let index = rank.wrapping_sub(first) >> step.trailing_zeros();
        if index < count && self.operands.at(index) == rank { count - 1 - index } else { usize::MAX }
    }

    /// Whether `out` would be written before `own`, which is the same memory, has been read.
    #[inline(always)]
    fn needs_copy(&self, rank: usize) -> bool {
        (2..self.operands.count).contains(&self.turn_of(rank)) && std::ptr::eq(self.own, self.out)
    }
}

impl<'t> Team<'t> {
    #[inline(always)]
    pub(crate) fn fold<'a>(
        &'a self,
        fold: Fold<'a>,
    ) -> Steps<'a, impl Future<Output = Result> + Unpin + use<'a, 't>> {
        let others =
            || fold.readers.count - usize::from(fold.readers.count > 0 && fold.readers.first <= self.rank);
        let is_plain = fold.own.len() <= self.frame_len()
            && !multicast_pays(fold.own.len(), others)
            && !fold.needs_copy(self.rank);
        match fold.reduction.kernel() {
            Some(kernel) if is_plain => Steps::One(self.fold_in_frames(fold, kernel)),
            _ => Steps::several(self.fold_with_copies(fold)),
        }
    }

    /// For a fold that is a whole collective.
    #[inline(always)]
    pub(crate) fn fold_alone<'a>(
        &'a self,
        fold: Fold<'a>,
    ) -> Steps<'a, impl Future<Output = Result> + Unpin + use<'a, 't>> {
        match fold.reduction.kernel() {
            Some(_) => self.fold(fold),
            None => Steps::several(async move { self.unless_left(pin!(self.fold_with_copies(fold))).await }),
        }
    }

    /// Each operand is one frame, which is combined where it lies.
    #[inline(always)]
    fn fold_in_frames<'a>(
        &'a self,
        fold: Fold<'a>,
        kernel: Kernel,
    ) -> impl Future<Output = Result> + Unpin + use<'a, 't> {
        let Fold { readers, operands, own, out, .. } = fold;
        let (my_turn, mut sent, mut turn) = (fold.turn_of(self.rank), 0, 0);
        until(
            #[inline(always)]
            move || {
                self.endpoint.with(
                    #[inline(always)]
                    |engine| {
                        while sent < readers.count {
                            if readers.at(sent) != self.rank {
                                self.try_put(
                                    engine,
                                    readers.at(sent),
                                    own.len(),
                                    #[inline(always)]
                                    |frame| copy_bytes(frame, own),
                                )?;
                            }
                            sent += 1;
                        }
                        while turn < operands.count {
                            if turn != my_turn {
                                let from = operands.at(operands.count - 1 - turn);
                                let taken = self.try_take(
                                    engine,
                                    from,
                                    out.len(),
                                    Fit::Exact,
                                    #[inline(always)]
                                    move |theirs| {
                                        let (left, right) = match (turn, my_turn) {
                                            _ if out.is_empty() => return,
                                            (0, 1) => (own, theirs),
                                            (0, _) => return copy_bytes(out, theirs),
                                            (1, 0) => (theirs, own),
                                            _ => (theirs, out),
                                        };
                                        kernel.apply(out, left, right);
                                    },
                                );
                                if let error @ Err(_) = taken? {
                                    return Some(error);
                                }
                            } else if my_turn > 1 {
                                kernel.apply(out, own, out);
                            } else if operands.count == 1 {
                                copy_bytes(out, own);
                            }
                            turn += 1;
                        }
                        Some(Ok(()))
                    },
                )
            },
        )
    }

    /// The user's function cannot read a frame where it lies, and an element may be longer than a frame.
    async fn fold_with_copies(&self, fold: Fold<'_>) -> Result {
        let Fold { reduction, operands, own, out, .. } = fold;
        self.put_bytes(fold.readers, own).await;
        let kernel = reduction.kernel().filter(|_| out.len() <= self.frame_len());
        let needs_copy = if kernel.is_some() { fold.needs_copy(self.rank) } else { std::ptr::eq(own, out) };
        let copy = needs_copy.then(|| Scratch::copy_of(own)).transpose()?;
        let own = copy.as_deref().unwrap_or(own);
        if let Some(kernel) = kernel {
            return self.fold_in_frames(Fold { readers: Ranks::NONE, own, ..fold }, kernel).await;
        }
        let theirs = Scratch::new(out.len())?;
        for turn in 0..operands.count {
            let rank = operands.at(operands.count - 1 - turn);
            let operand = if rank == self.rank {
                own
            } else {
                let room: &Bytes = if turn == 0 { out } else { &theirs };
                self.take_bytes(rank, room).await?;
                room
            };
            if turn > 0 {
                reduction.combine(out, operand, out)?;
            } else if rank == self.rank {
                copy_bytes(out, own);
            }
        }
        Ok(())
    }
}
