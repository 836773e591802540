//! Long reductions within a node: each rank reduces a share of everybody's input, piece by piece, so that all stays in cache.
//!
//! The operands come through the rings, or are read where they lie. The latter is always better for buffers in the shared
//! heap. For others it takes the kernel, and rank 0 times the two methods. Both give the same bits.

use crate::fold::Fold;
use crate::operands::{Dense, Destination};
use crate::reduction::Reduction;
use crate::steps::{poll_once, until, yield_now};
use crate::team::{Ranks, Team};
use std::cell::Cell;
use std::ops::Range;
use std::pin::{Pin, pin};
use tutti_engine::buffer::{BEYOND_CACHES, Buffer, Scratch, copy_bytes, copy_past_caches, pieces};
use tutti_engine::{Endpoint, Error, ErrorKind, Method, Result, Traffic};
use tutti_transport::{Bytes, Region, RemoteBuffer};

/// A hop costs about as much as moving this many bytes.
const BYTES_A_HOP: usize = 4 << 10;
/// From these lengths on, the two rounds of agreement and the system calls of a direct reduction may pay.
const SHORTEST_DIRECT: usize = 128 << 10;
const SHORTEST_DIRECT_SHARE: usize = 32 << 10;
/// In a direct reduction every rank talks to every other.
const MOST_DIRECT_RANKS: usize = 64;
/// Long beside a system call, and short enough that three stay in the second-level cache.
const DIRECT_PIECE: usize = 128 << 10;
/// The report of a rank that leaves a direct reduction before it has done its share.
const GAVE_UP: [usize; 2] = [usize::MAX, 0];

/// `input` may be `output`, unless each rank keeps its own share.
#[derive(Clone, Copy)]
pub(crate) struct Shares<'a> {
    pub dense: Dense<'a>,
    pub share: &'a dyn Fn(usize) -> Range<usize>,
    pub to: Destination,
}

/// What a rank tells the others at the start of a direct reduction.
struct Exposure {
    len: usize,
    input: Region,
    output: Region,
    /// It can use the kernel, and at rank 0 that is the method to take.
    wants_kernel: bool,
}

/// Ends the chooser's sample, also if the user's function unwinds.
struct Timing<'a>(&'a Endpoint);

impl Drop for Timing<'_> {
    fn drop(&mut self) {
        self.0.with(|engine| engine.reduction_chooser().end(self.0.host().now()));
    }
}

/// The messages of a direct reduction. Peers may use this rank's buffers until the last has come, so dropping it waits for that.
struct Rounds<'a, F: Future> {
    endpoint: &'a Endpoint,
    rest: Option<Pin<&'a mut F>>,
    exposes_buffers: bool,
}

impl<F: Future> Rounds<'_, F> {
    fn advance(&mut self) -> Option<F::Output> {
        let mut rest = self.rest.take()?;
        let output = poll_once(rest.as_mut());
        self.rest = output.is_none().then_some(rest);
        output
    }
}

impl<F: Future> Drop for Rounds<'_, F> {
    fn drop(&mut self) {
        while self.exposes_buffers && self.rest.is_some() && self.advance().is_none() {
            self.endpoint.with(|engine| engine.poll(false));
            self.endpoint.host().pause();
        }
    }
}

impl Team<'_> {
    /// With nearly equal shares of whole elements.
    pub(crate) async fn reduce_long(&self, dense: Dense<'_>, to: Destination) -> Result {
        let (len, unit) = (dense.input.len(), dense.reduction.unit());
        let each = (len / unit).div_ceil(self.size()) * unit;
        self.reduce_shares(Shares {
            dense,
            share: &|rank| len.min(rank * each)..len.min((rank + 1) * each),
            to,
        })
        .await
    }

    pub(crate) async fn reduce_shares(&self, work: Shares<'_>) -> Result {
        let (Shares { dense, to, .. }, size) = (work, self.size());
        let len = dense.input.len();
        let may_go_directly = len >= SHORTEST_DIRECT.max(SHORTEST_DIRECT_SHARE * size)
            && (2..=MOST_DIRECT_RANKS).contains(&size);
        let mut _timing = None;
        // Direct copies make a rank wait until all others have come. Some might never come if the program's operation throws at
        // another level of the hierarchy.
        let is_sure = dense.reduction.kernel().is_some() || !self.is_part && self.remote.is_none();
        // After a death, no rank could learn when the others have stopped writing to its buffers.
        let is_sure = is_sure && !self.endpoint.config().tolerates_deaths;
        if may_go_directly && is_sure && self.is_on_one_node() {
            let now = self.endpoint.host().now();
            let choose = || {
                self.endpoint
                    .with(|engine| engine.reduction_chooser().begin(len, to == Destination::All, now))
            };
            // Ranks that share cores share their caches, which suits the rings, and their times say little.
            let config = self.endpoint.config();
            let is_timed = self.rank == 0 && !config.is_crowded;
            let method = if is_timed {
                Some(choose())
            } else {
                (self.rank == 0).then(|| config.long_method.unwrap_or(Method::Pipeline))
            };
            _timing = is_timed.then(|| Timing(self.endpoint));
            if self.reduce_directly(work, method != Some(Method::Pipeline)).await? {
                return Ok(());
            }
        }
        // A rank that reduces everything itself reads more, but saves a hop. The program's own function may well be slower
        // than the copies, so its work is not repeated.
        let is_sharing_cheaper = 2 * (size - 1) * len / size + BYTES_A_HOP < (size - 1) * len;
        match to {
            _ if is_sharing_cheaper => return self.reduce_in_pipeline(work).await,
            Destination::All if dense.reduction.kernel().is_some() => {}
            Destination::Root(root) if root != self.rank => self.await_reader(len, root, self.rank).await?,
            Destination::Root(root) => {
                for writer in self.others() {
                    self.await_reader(len, root, writer).await?;
                }
            }
            _ => return self.reduce_in_pipeline(work).await,
        }
        let everything = |rank| 0..if to.gets_all(rank) { len } else { 0 };
        self.reduce_in_pipeline(Shares { dense, share: &everything, to: Destination::Own }).await
    }

    /// The pieces of a pipelined reduction of `len` bytes: whole elements, and at least one.
    pub(crate) fn reduction_piece(&self, len: usize, reduction: &Reduction) -> usize {
        (self.frame_len().min(len) / reduction.unit()).max(1) * reduction.unit()
    }

    /// Straight out of the rings. Pieces are sent one step before they are needed, which hides the hops.
    async fn reduce_in_pipeline(&self, Shares { dense, share, to }: Shares<'_>) -> Result {
        let (reduction, input, output) = (dense.reduction, dense.input.bytes(), dense.output.bytes());
        let longest = self.all().iter().map(|rank| share(rank).len()).max().unwrap_or(0);
        let piece_len = self.reduction_piece(longest, reduction);
        let piece = |rank: usize, step: usize| {
            let share = share(rank);
            share.end.min(share.start + step * piece_len)..share.end.min(share.start + (step + 1) * piece_len)
        };
        let of_others =
            |step| self.others().map(move |rank| (rank, piece(rank, step))).filter(|it| !it.1.is_empty());
        let (is_kept, is_cached) =
            (to.gets_all(self.rank) || to == Destination::Own, output.len() < BEYOND_CACHES);
        let passing = Scratch::new(if is_kept && is_cached { 0 } else { piece_len })?;
        for step in 0..longest.div_ceil(piece_len) + 2 {
            for (rank, piece) in of_others(step) {
                self.put_bytes(Ranks::one(rank), &input[piece]).await;
            }
            let Some(step) = step.checked_sub(1) else { continue };
            let mine = piece(self.rank, step);
            if !mine.is_empty() {
                let at = if to == Destination::Own { step * piece_len } else { mine.start };
                let place = is_kept.then(|| &output[at..][..mine.len()]);
                let out = place.filter(|_| is_cached).unwrap_or_else(|| &passing[..mine.len()]);
                self.fold(Fold {
                    reduction,
                    readers: Ranks::NONE,
                    operands: self.all(),
                    own: &input[mine],
                    out,
                })
                .await?;
                place.filter(|_| !is_cached).inspect(|place| copy_past_caches(place, out));
                match to {
                    Destination::All => self.put_bytes(self.all(), out).await,
                    Destination::Root(root) => self.put_bytes(Ranks::one(root), out).await,
                    Destination::Own => {}
                }
            }
            let Some(step) = step.checked_sub(1).filter(|_| to.gets_all(self.rank)) else { continue };
            for (rank, piece) in of_others(step) {
                self.take_bytes(rank, &output[piece]).await?;
            }
        }
        Ok(())
    }

    /// Each rank reads its share of every input where it lies, and writes the result to where it is wanted. Tells whether it
    /// has been done. If not, nothing has been written.
    async fn reduce_directly(&self, work: Shares<'_>, wants_kernel: bool) -> Result<bool> {
        let Shares { dense: Dense { input, output, .. }, share, .. } = work;
        let region = |buffer| self.endpoint.with(|engine| engine.region(buffer)).expect("it has no gaps");
        let (len, input, output) = (input.len(), region(input), region(output));
        let wants_kernel =
            wants_kernel && self.others().all(|rank| self.open(rank, input.outside_heap(), 0).is_some());
        let (exposed, own_report) = (Cell::new(None), Cell::new(GAVE_UP));
        let rounds = pin!(async {
            let own = Exposure { len, input, output, wants_kernel };
            let Some(all) = self.expose(own, work.to).await? else { return Ok(None) };
            exposed.set(Some(all));
            // The share is reduced in this pause, so that a function that throws leaves this future whole.
            yield_now().await;
            let reports = self.swap_words(own_report.get().map(|it| it as u64)).await?;
            Result::Ok(Some(reports.map(|report| report.map(|it| it as usize)).collect::<Vec<_>>()))
        });
        let exposes_buffers = wants_kernel || input.is_in_heap();
        let (mut rounds, mut outcome) =
            (Rounds { endpoint: self.endpoint, rest: Some(rounds), exposes_buffers }, None);
        let reports = until(|| {
            rounds.advance().or_else(|| {
                if let Ok((end, undelivered)) = outcome.insert(self.reduce_own_share(work, &exposed.take()?))
                {
                    own_report.set([*end, undelivered.len()]);
                }
                rounds.advance()
            })
        });
        let Some((reports, outcome)) = reports.await?.zip(outcome) else { return Ok(false) };
        let (_, undelivered) = outcome?;
        if let Some(rank) = reports.iter().position(|&report| report == GAVE_UP) {
            let rank = self.name_of(rank);
            return Err(Error::new(
                ErrorKind::PeerLeft,
                format_args!("{rank} has left the reduction half-way"),
            ));
        }
        if reports.iter().enumerate().any(|(rank, &report)| report != [share(rank).end, 0]) {
            self.finish_in_pipeline(work, &reports, &undelivered).await?;
        }
        Ok(true)
    }

    /// Every rank's buffers, if all can be reached directly.
    async fn expose(&self, own: Exposure, to: Destination) -> Result<Option<Vec<Exposure>>> {
        let Exposure { len, wants_kernel, .. } = own;
        let ([a, b], [c, d]) = (own.input.to_words(), own.output.to_words());
        let exposure = |[first, a, b, c, d]: [u64; 5]| Exposure {
            len: first as usize >> 1,
            input: Region::from_words([a, b]),
            output: Region::from_words([c, d]),
            wants_kernel: first & 1 != 0,
        };
        let all: Vec<_> = self
            .swap_words([(len as u64) << 1 | u64::from(wants_kernel), a, b, c, d])
            .await?
            .map(exposure)
            .collect();
        if let Some(rank) = all.iter().position(|it| it.len != len) {
            return Err(self.disagreement(rank, all[rank].len, len));
        }
        let is_mapped = |(rank, it): (usize, &Exposure)| {
            it.input.is_in_heap() && (it.output.is_in_heap() || !to.gets_all(rank))
        };
        let is_direct = all.iter().enumerate().all(is_mapped) || all.iter().all(|it| it.wants_kernel);
        Ok(is_direct.then_some(all))
    }

    fn open(&self, rank: usize, region: Region, len: usize) -> Option<RemoteBuffer> {
        self.endpoint.with(|engine| engine.link(self.group.process(rank)).direct()?.open(region, len))
    }

    /// Every rank's words, in one hop.
    async fn swap_words<const N: usize>(
        &self,
        own: [u64; N],
    ) -> Result<impl Iterator<Item = [u64; N]> + use<N>> {
        let all = Buffer::of_items(&vec![own; self.size()].concat())?;
        let of = |rank: usize| &all.bytes()[rank * size_of_val(&own)..][..size_of_val(&own)];
        self.put_bytes(self.all(), of(self.rank)).await;
        for rank in self.others() {
            self.take_bytes(rank, of(rank)).await?;
        }
        Ok((0..self.size()).map(move |rank| std::array::from_fn(|at| all.item(rank * N + at))))
    }

    /// Goes on until a copy fails. Gives the end of what it has reduced, and the last piece of that if some rank lacks it.
    fn reduce_own_share(
        &self,
        Shares { dense, share, to }: Shares,
        all: &[Exposure],
    ) -> Result<(usize, Scratch)> {
        let (reduction, input, output, mine) =
            (dense.reduction, dense.input.bytes(), dense.output.bytes(), share(self.rank));
        let stop_at = |end| Ok((end, Scratch::new(0)?));
        // From the right, with none for this rank.
        let open_input = |rank| {
            if rank == self.rank {
                Some(None)
            } else {
                self.open(rank, all[rank].input, input.len()).map(Some)
            }
        };
        let inputs: Option<Vec<_>> = self.all().iter().rev().map(open_input).collect();
        let readers = self.others().filter(|&rank| to.gets_all(rank));
        let outputs: Option<Vec<_>> =
            readers.map(|rank| self.open(rank, all[rank].output, input.len())).collect();
        let Some((inputs, outputs)) = inputs.zip(outputs) else { return stop_at(mine.start) };
        let piece_len = (DIRECT_PIECE.min(mine.len()) / reduction.unit()).max(1) * reduction.unit();
        let is_final =
            (to == Destination::Own || to.gets_all(self.rank)) && !dense.input.aliases(dense.output);
        let (fetched, passing) =
            (Scratch::new(piece_len)?, Scratch::new(if is_final { 0 } else { piece_len })?);
        for piece in pieces(mine.len(), piece_len) {
            let (at, len) = (mine.start + piece.start, piece.len());
            let place = || &output[if to == Destination::Own { piece.start } else { at }..][..len];
            let result = if is_final { place() } else { &passing[..len] };
            let Some(mut right) = view(&inputs[0], input, at, result) else { return stop_at(at) };
            for source in &inputs[1..] {
                let Some(left) = view(source, input, at, &fetched[..len]) else { return stop_at(at) };
                reduction.combine(result, left, right)?;
                right = result;
            }
            if !is_final && to.gets_all(self.rank) {
                copy_bytes(place(), result);
            }
            if outputs.iter().any(|output| output.write(at, result).is_err()) {
                return Ok((at + len, Scratch::copy_of(result)?));
            }
        }
        for rank in self.others() {
            let (here, there) = (self.endpoint.config().me, self.group.process(rank));
            self.endpoint.note_traffic(|| Traffic::Copied { from: there, to: here, len: mine.len() });
            self.endpoint.note_traffic(|| Traffic::Copied {
                from: here,
                to: there,
                len: if to.gets_all(rank) { mine.len() } else { 0 },
            });
        }
        stop_at(mine.end)
    }

    /// The kernel cannot copy every kind of memory, and may withdraw its consent at any time. In place, what has been reduced
    /// by then has overwritten its operands, so the pipeline takes over where each rank has stopped.
    async fn finish_in_pipeline(
        &self,
        work: Shares<'_>,
        reports: &[[usize; 2]],
        undelivered: &Bytes,
    ) -> Result {
        if work.to == Destination::Own {
            return self.reduce_in_pipeline(work).await;
        }
        for (owner, &[end, len]) in reports.iter().enumerate().filter(|(_, [_, len])| *len > 0) {
            if owner == self.rank {
                for reader in self.others().filter(|&rank| work.to.gets_all(rank)) {
                    self.put_bytes(Ranks::one(reader), undelivered).await;
                }
            } else if work.to.gets_all(self.rank) {
                self.take_bytes(owner, &work.dense.output.bytes()[end - len..end]).await?;
            }
        }
        self.reduce_in_pipeline(Shares { share: &|rank| reports[rank][0]..(work.share)(rank).end, ..work })
            .await
    }
}

/// As many bytes of an input as `room` has, from `at` on: where they lie, or else copied into it.
fn view<'a>(
    remote: &'a Option<RemoteBuffer>,
    own: &'a Bytes,
    at: usize,
    room: &'a Bytes,
) -> Option<&'a Bytes> {
    match remote.as_ref().map_or(Some(own), RemoteBuffer::mapped) {
        Some(bytes) => Some(&bytes[at..][..room.len()]),
        None => remote.as_ref()?.read(at, room).ok().map(|()| room),
    }
}
