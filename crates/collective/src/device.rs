//! Long collectives whose data stays on the GPUs of one node.
//!
//! The usual algorithms pass every piece through the rings, and so through the host. These are made of whole messages,
//! which go from device to device. Each rank may have its buffers anywhere, so the ranks first vote.
//!
//! Ranks that share a GPU take turns on it, which takes longer than their copies. So if all are on one, they lend their buffers
//! to rank 0, which does all the work.

use crate::blocks::Blocks;
use crate::operands::{Dense, Destination, Operands};
use crate::reduction::Reduction;
use crate::team::Team;
use std::iter::{empty, once};
use std::ops::Range;
use std::sync::OnceLock;
use tutti_datatype::Named;
use tutti_datatype::reduce::Operation;
use tutti_engine::Result;
use tutti_engine::buffer::device::{IpcHandle, copy_all};
use tutti_engine::buffer::{Buffer, Kernel, pieces, tenants};

/// From this length on, the vote costs a program without GPUs less than a hundredth of the collective's time.
const LONG: usize = 1 << 20;
/// The device memory that a reduction takes for the other ranks' operands.
const ROOM: usize = 64 << 20;
/// Pieces start at multiples of this, which every element's size divides.
const ALIGNMENT: usize = 256;

/// The ranks' votes are combined by a bitwise and.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    ThroughHost = 0,
    BetweenDevices = 1,
    /// Rank 0 has done it.
    Done = 3,
}

/// A buffer's length, and what opens it unless it is empty.
type Loan = [usize; 1 + size_of::<IpcHandle>() / size_of::<usize>()];

impl Team<'_> {
    /// The vote on a collective of `len` bytes. `own_buffers` gives all of this rank's buffers, unless it wants the host. If rank 0 gets
    /// everybody's, it calls `work`, which tells whether they suit it.
    async fn choose_way(
        &self,
        len: usize,
        own_buffers: impl FnOnce() -> Option<Vec<Buffer>>,
        work: impl FnOnce(&[Vec<Buffer>]) -> bool,
    ) -> Result<Way> {
        if len < LONG || self.remote.is_some() || self.size() == 1 || !self.is_on_one_node() {
            return Ok(Way::ThroughHost);
        }
        let own = own_buffers();
        let loans = own.as_deref().and_then(|own| self.lend(own));
        let way =
            [(loans.is_some(), Way::Done), (own.is_some(), Way::BetweenDevices)].into_iter().find(|it| it.0);
        let and = Kernel::new(Operation::Band, Named::Byte).expect("it is defined for bytes");
        let (reduction, votes) =
            (&Reduction::builtin(and, 1), &Buffer::of_items(&[way.map_or(0, |it| it.1 as u8)])?);
        Box::pin(self.allreduce_by_tree(Dense { reduction, input: votes, output: votes })).await?;
        Ok(match (votes.item::<u8>(0), own.zip(loans)) {
            (0, _) => Way::ThroughHost,
            (3, Some((own, loans))) if Box::pin(self.leave_to_rank_0(&own, &loans, work)).await? => Way::Done,
            _ => Way::BetweenDevices,
        })
    }

    /// `None` unless all the buffers can be lent, and are on the GPU of every rank.
    fn lend(&self, own: &[Buffer]) -> Option<Vec<Loan>> {
        let first = own.iter().find_map(Buffer::device)?;
        let gpu = first.gpu().filter(|_| !self.spans_jobs)?;
        (0..self.size()).all(|rank| tenants::is_on(gpu, self.group.process(rank))).then_some(())?;
        let lend = |buffer: &Buffer| {
            let mut loan = Loan::default();
            loan[0] = buffer.len();
            if !buffer.is_empty() {
                buffer.device().filter(|it| it.plan().is_none() && it.is_beside(first))?;
                if self.rank > 0 {
                    loan[1..].copy_from_slice(&buffer.lend()?);
                }
            }
            Some(loan)
        };
        own.iter().map(lend).collect()
    }

    /// Tells whether rank 0 has done the work. If not, it has touched nothing.
    async fn leave_to_rank_0(
        &self,
        own: &[Buffer],
        loans: &[Loan],
        work: impl FnOnce(&[Vec<Buffer>]) -> bool,
    ) -> Result<bool> {
        let (given, is_done) = (Buffer::of_items(loans)?, Buffer::of_items(&[0u8])?);
        if self.rank > 0 {
            self.swap(0, &given, 0, &is_done).await?;
            return Ok(is_done.item::<u8>(0) != 0);
        }
        let all = Buffer::scratch(self.size() * given.len())?;
        let loans_of = |rank: usize| all.slice(rank * given.len(), given.len());
        self.exchange(empty(), self.others().map(|rank| (rank, loans_of(rank))), None).await?;
        let beside = own.iter().find(|it| !it.is_empty()).expect("`lend` has found one").clone();
        let borrow = |rank: usize| {
            let open = |[len, handle @ ..]: Loan| match len {
                0 => Some(Buffer::EMPTY),
                _ => beside.borrow_beside(self.group.process(rank), &handle, len),
            };
            loans_of(rank).items().into_iter().map(open).collect()
        };
        let everybodys: Option<Vec<_>> = once(Some(own.to_vec())).chain(self.others().map(borrow)).collect();
        is_done.bytes()[0].set(everybodys.is_some_and(|all| work(&all)).into());
        self.exchange(self.others().map(|rank| (rank, is_done.clone())), empty(), None).await?;
        Ok(is_done.item::<u8>(0) != 0)
    }

    /// For a collective of `len` bytes that only copies. For a rank and the index of one of its buffers, `source` gives those of
    /// the buffer that fills it, if any does.
    async fn copy_on_devices(
        &self,
        len: usize,
        buffers: impl Iterator<Item = Buffer> + Clone,
        source: impl Fn(usize, usize) -> Option<(usize, usize)>,
    ) -> Result<Way> {
        let own_buffers = || buffers.clone().any(|it| it.device().is_some()).then(|| buffers.collect());
        let work = |all: &[Vec<Buffer>]| {
            let places = (0..all.len()).flat_map(|rank| (0..all[rank].len()).map(move |index| (rank, index)));
            let pair = |(rank, index)| {
                source(rank, index).map(|(of, at)| (all[rank][index].clone(), all[of][at].clone()))
            };
            let pairs: Vec<_> = places.filter_map(pair).collect();
            // The usual algorithms know what to say if the ranks disagree.
            pairs.iter().all(|(to, from)| to.len() == from.len()) && {
                copy_all(pairs.into_iter());
                true
            }
        };
        self.choose_way(len, own_buffers, work).await
    }

    pub(crate) async fn bcast_on_devices(&self, buffer: &Buffer, root: usize) -> Result<Way> {
        self.copy_on_devices(buffer.len(), once(buffer.clone()), |_, _| Some((root, 0))).await
    }

    pub(crate) async fn allgather_on_devices(&self, own: &Buffer, blocks: &Blocks) -> Result<Way> {
        let buffers = (0..self.size()).map(|rank| blocks.at(rank)).chain([own.clone()]);
        let source = |_, index| (index < self.size()).then_some((index, self.size()));
        self.copy_on_devices(blocks.total_len(), buffers, source).await
    }

    /// For blocks that are all equally long.
    pub(crate) async fn alltoall_on_devices(&self, sent: &Blocks, received: &Blocks) -> Result<Way> {
        let buffers =
            [received, sent].into_iter().flat_map(|blocks| (0..self.size()).map(|rank| blocks.at(rank)));
        let source = |rank, index| (index < self.size()).then_some((index, self.size() + rank));
        self.copy_on_devices(received.total_len(), buffers, source).await
    }

    /// Whether a collective of `len` bytes is worth a vote, although whole messages would serve it on GPUs too. Only a job
    /// that has loaded the driver pays for it, and no nonblocking call, whose messages it would delay.
    #[inline(always)]
    pub(crate) fn may_share_gpu(&self, len: usize) -> bool {
        len >= LONG
            && self.is_blocking
            && !self.spans_jobs
            && self.remote.is_none()
            && tenants::are_expected()
    }

    /// Does a long reduction on the GPUs, with the same bits, if all its operands are there. Tells whether it has. The ranks'
    /// shares are even unless there are `starts`.
    pub(crate) async fn reduce_on_devices(
        &self,
        operands: &Operands,
        starts: Option<&[usize]>,
        to: Destination,
    ) -> Result<bool> {
        let Operands { reduction, input, output } = operands;
        let Some(kernel) = reduction.kernel().filter(|_| input.len() >= LONG) else { return Ok(false) };
        let (size, even) = (self.size(), input.len().div_ceil(self.size()).next_multiple_of(ALIGNMENT));
        let start = |rank: usize| starts.map_or(input.len().min(rank * even), |starts| starts[rank]);
        let longest = (0..size).map(|rank| start(rank + 1) - start(rank)).max().unwrap_or(0);
        let (step, room) = (longest.min(ROOM / size).next_multiple_of(ALIGNMENT), OnceLock::new());
        let own_buffers = || {
            kernel.runs_on_device(input, if output.is_empty() { input } else { output }).then_some(())?;
            room.set(input.scratch_on_same_device(size * step)?).ok()?;
            Some(vec![input.clone(), output.clone()])
        };
        let work = |all: &[Vec<Buffer>]| {
            let share = |rank: usize| match to {
                Destination::Own => start(rank)..start(rank + 1),
                _ => 0..if to.gets_all(rank) { input.len() } else { 0 },
            };
            reduce_all(kernel, all, share, room.get().expect("this rank has given its buffers"))
        };
        match self.choose_way(input.len(), own_buffers, work).await? {
            Way::BetweenDevices => {}
            way => return Ok(way == Way::Done),
        }
        let room = room.into_inner().expect("this rank has given its buffers");
        let cut = |buffer: &Buffer, part: Range<usize>| match part.len() {
            0 => Buffer::EMPTY,
            len => buffer.slice(part.start, len),
        };
        let of_others = |all: &[Buffer]| {
            self.others().map(|rank| (rank, all[rank].clone())).collect::<Vec<_>>().into_iter()
        };
        for at in (0..longest).step_by(step) {
            let piece =
                |rank| start(rank + 1).min(start(rank) + at)..start(rank + 1).min(start(rank) + at + step);
            let pieces_of = |buffer| (0..size).map(|rank| cut(buffer, piece(rank))).collect::<Vec<_>>();
            let (inputs, len) = (pieces_of(input), piece(self.rank).len());
            let mut operands: Vec<_> =
                (0..size).map(|rank| cut(&room, rank * step..rank * step + len)).collect();
            let out = match to {
                Destination::Own => cut(output, at..at + len),
                _ if to.gets_all(self.rank) => cut(output, piece(self.rank)),
                _ => operands[self.rank].clone(),
            };
            // In place, the result would overwrite this rank's operand.
            if !input.aliases(output) {
                operands[self.rank] = inputs[self.rank].clone();
            }
            self.exchange(
                of_others(&inputs),
                of_others(&operands),
                Some((&inputs[self.rank], &operands[self.rank])),
            )
            .await?;
            if len > 0 {
                assert!(kernel.apply_on_device(&out, &operands), "the vote has checked it");
            }
            let sends = self.others().filter(|&rank| to.gets_all(rank)).map(|rank| (rank, out.clone()));
            let receives =
                if to.gets_all(self.rank) { of_others(&pieces_of(output)) } else { Vec::new().into_iter() };
            self.exchange(sends, receives, None).await?;
        }
        Ok(true)
    }
}

/// Reduces everybody's first buffer, and fills the second with the rank's `share` of the result. Tells whether they suit that.
fn reduce_all(
    kernel: Kernel,
    all: &[Vec<Buffer>],
    share: impl Fn(usize) -> Range<usize>,
    room: &Buffer,
) -> bool {
    let len = all[0][0].len();
    let suits = |(rank, it): (usize, &Vec<Buffer>)| {
        it[0].len() == len && it[1].len() >= share(rank).len() && kernel.runs_on_device(&it[0], room)
    };
    if !all.iter().enumerate().all(suits) {
        return false;
    }
    // In place, a piece of the result overwrites only operands that have been used.
    for piece in pieces(len, room.len()) {
        let operands: Vec<_> = all.iter().map(|it| it[0].part(piece.clone())).collect();
        assert!(kernel.apply_on_device(&room.slice(0, piece.len()), &operands), "they suit it");
        copy_all(all.iter().enumerate().filter_map(|(rank, it)| {
            let share = share(rank);
            let Range { start, end } = share.start.max(piece.start)..share.end.min(piece.end);
            (start < end).then(|| {
                (it[1].slice(start - share.start, end - start), room.slice(start - piece.start, end - start))
            })
        }));
    }
    true
}
