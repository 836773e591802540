//! Long collectives whose data stays on the GPUs of one host.
//!
//! The usual algorithms pass every piece through the rings, and so through the host. These are made of whole messages,
//! which go from device to device. Each rank may have its buffers anywhere, so the ranks first vote.

use super::Team;
use super::algorithm::Keep;
use crate::Arg;
use crate::Result;
use crate::buffer::Buffer;
use crate::buffer::device::{OnDevice, note_failure};
use crate::datatype::{Datatype, Named};
use crate::op::{Op, Reduction};
use std::cell::Cell;
use std::iter::empty;
use std::ops::Range;
use tutti_datatype::reduce::Operation;
use tutti_gpu::Memory;

/// From this length on, the vote costs a program without GPUs less than a hundredth of the collective's time.
pub const LONG: usize = 1 << 20;
/// The device memory that a reduction takes for the other ranks' operands.
const ROOM: usize = 64 << 20;
/// Pieces start at multiples of this, which every element's size divides.
const ALIGNMENT: usize = 256;

fn memory(buffer: &Buffer) -> Memory {
    buffer.device().expect("the vote has checked it").clone()
}

impl Team<'_> {
    /// Whether every rank says yes. Ranks on several hosts do not ask.
    async fn agree(&self, vote: impl FnOnce() -> bool) -> Result<bool> {
        if self.across().is_some() || !self.is_on_one_host() {
            return Ok(false);
        }
        let bytes = Arg { name: "", value: Datatype::predefined(Named::Byte) };
        let (and, votes) =
            (Reduction::new(&Op::Predefined(Operation::Band), bytes)?, [Cell::new(vote().into())]);
        self.allreduce(&and, &votes, &votes).await?;
        Ok(votes[0].get() != 0)
    }

    /// Each of these tells whether it has done the collective.
    pub(super) async fn bcast_on_devices(&self, buffer: &Buffer, root: usize) -> Result<bool> {
        if self.size() <= 2 || !self.agree(|| buffer.device().is_some()).await? {
            return Ok(false);
        }
        let readers = self.others().filter(|_| self.rank == root).map(|to| (to, buffer));
        self.exchange(readers, (self.rank != root).then_some((root, buffer)).into_iter(), None)
            .await
            .map(|()| true)
    }

    pub(super) async fn allgather_on_devices(&self, own: &Buffer, blocks: &[Buffer]) -> Result<bool> {
        if self.size() <= 2 || !self.agree(|| blocks.iter().any(|block| block.device().is_some())).await? {
            return Ok(false);
        }
        let (sends, receives) =
            (self.others().map(|to| (to, own)), self.others().map(|from| (from, &blocks[from])));
        self.exchange(sends, receives, Some((own, &blocks[self.rank]))).await.map(|()| true)
    }

    /// As [`Self::reduce_shares`], with the same bits. Without `starts` the shares are even. `input` may be `output`.
    pub(super) async fn reduce_on_devices(
        &self,
        reduction: &Reduction,
        [input, output]: [&Buffer; 2],
        starts: Option<&[usize]>,
        keep: Keep,
    ) -> Result<bool> {
        let (size, even) = (self.size(), input.len().div_ceil(self.size()).next_multiple_of(ALIGNMENT));
        let start = |rank: usize| starts.map_or(input.len().min(rank * even), |starts| starts[rank]);
        let longest = (0..size).map(|rank| start(rank + 1) - start(rank)).max().unwrap_or(0);
        let step = longest.min(ROOM / size).next_multiple_of(ALIGNMENT);
        let mut means = None;
        let prepare = || {
            let input = input.device()?;
            let reducer =
                reduction.on_device(input, if output.is_empty() { input } else { output.device()? })?;
            Some((reducer, Buffer::on_device(OnDevice::new(input.scratch(size * step)?))))
        };
        if size == 1
            || reduction.builtin().is_none()
            || !self
                .agree(|| {
                    means = prepare();
                    means.is_some()
                })
                .await?
        {
            return Ok(false);
        }
        let (reducer, room) = means.expect("this rank has said yes");
        let cut = |buffer: &Buffer, part: Range<usize>| match part.len() {
            0 => Buffer::EMPTY,
            len => buffer.slice(part.start, len),
        };
        for at in (0..longest).step_by(step) {
            let piece =
                |rank| start(rank + 1).min(start(rank) + at)..start(rank + 1).min(start(rank) + at + step);
            let pieces_of = |buffer| (0..size).map(|rank| cut(buffer, piece(rank))).collect::<Vec<_>>();
            let (inputs, len) = (pieces_of(input), piece(self.rank).len());
            let mut operands: Vec<_> =
                (0..size).map(|rank| cut(&room, rank * step..rank * step + len)).collect();
            let gets_all = keep == Keep::All || keep == Keep::Root(self.rank);
            let out = match keep {
                Keep::Own => cut(output, at..at + len),
                _ if gets_all => cut(output, piece(self.rank)),
                _ => operands[self.rank].clone(),
            };
            // In place, the result would overwrite this rank's operand.
            if !input.aliases(output) {
                operands[self.rank] = inputs[self.rank].clone();
            }
            let (sends, receives) = (self.parts(&inputs), self.parts(&operands));
            self.exchange(sends, receives, Some((&inputs[self.rank], &operands[self.rank]))).await?;
            if len > 0 {
                let operands: Vec<_> = operands.iter().map(memory).collect();
                note_failure(reducer.fold(&memory(&out), &operands[..size - 1], &operands[size - 1]));
            }
            let sends =
                self.others().filter(|&to| keep == Keep::All || keep == Keep::Root(to)).map(|to| (to, &out));
            if gets_all {
                self.exchange(sends, self.parts(&pieces_of(output)), None).await?;
            } else {
                self.exchange(sends, empty(), None).await?;
            }
        }
        Ok(true)
    }

    fn parts<'b>(&self, all: &'b [Buffer]) -> impl Iterator<Item = (usize, &'b Buffer)> + Clone + use<'b> {
        self.others().map(move |rank| (rank, &all[rank]))
    }
}

/// `right = left op right` by a kernel, if both are on one GPU and it has one for this.
pub(super) fn reduce_local(reduction: &Reduction, left: &Buffer, right: &Buffer) -> Option<()> {
    let (left, right) = (left.device()?, right.device()?);
    note_failure(reduction.on_device(left, right)?.fold(right, std::slice::from_ref(left), right));
    Some(())
}
