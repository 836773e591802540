//! Collective access in two phases, for ranks whose data is finely interleaved.
//!
//! The file is cut into windows, which are dealt out in turn to the aggregators. A rank, as a client, describes its bytes
//! in each window as combs, and streams them to or from that window's aggregator, which reads or writes the window at
//! once. With each window a client names the next that may concern the pair, so there are no rounds that all must attend
//! and holes cost nothing. Both roles go through the windows in ascending order, side by side, and so the lowest
//! unfinished window can always proceed. No rank holds more than a window and a few batches.

use super::access::Access;
use super::coverage::Coverage;
use super::hints::Choice;
use super::view::{Part, Survey};
use super::{Direction, agree, pause};
use crate::Result;
use crate::buffer::{Scratch, copy_bytes};
use crate::coll::{Team, pieces};
use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;
use std::pin::pin;
use std::task::Poll;
use tutti_datatype::Comb;
use tutti_transport::{Bytes, start_of};

/// From these lengths of a run on, the copy between ranks costs more than the system calls that it saves.
const LONG_READ: usize = 32 << 10;
const LONG_WRITE: usize = 256 << 10;
/// Aggregators read whole windows, which pays if the ranks want one byte in so many.
const SPARSEST_READ: usize = 4;
/// An aggregator invites no more writers at a time than could send it this much, should they all overlap.
const INVITED_BYTES: usize = 16 << 20;
/// A reader asks for this much ahead, so that it need not wait for one aggregator after another.
const READ_AHEAD: usize = 4 << 20;
/// In place of a window's number.
const NEVER: usize = usize::MAX;

/// A comb in a frame, or the head of a batch: its combs, whether it is the window's last, and the next window.
type Words = [usize; 4];

/// The batches whose data has yet to be streamed, each with its aggregator and its positions.
type Described = VecDeque<(usize, Range<usize>)>;

/// The messages of one operation. A pair of ranks may be client and aggregator both ways round, so each way has a tag.
pub struct Channels<'a> {
    pub all: Team<'a>,
    pub to_aggregator: Team<'a>,
    pub to_client: Team<'a>,
}

struct Exchange<'a> {
    access: &'a Access,
    channels: &'a Channels<'a>,
    part: &'a Part<'a>,
    surveys: &'a [Survey],
    aggregators: &'a [usize],
    window_len: usize,
}

fn pays(surveys: &[Survey], direction: Direction) -> bool {
    let mut active: Vec<_> = surveys.iter().filter(|survey| survey.len > 0).collect();
    active.sort_unstable_by_key(|survey| survey.start);
    let sum =
        |of: fn(&Survey) -> usize| active.iter().map(|survey| of(survey)).fold(0, usize::saturating_add);
    let (len, runs) = (sum(|survey| survey.len), sum(|survey| survey.runs));
    let is_interleaved = runs > active.len() && active.windows(2).any(|pair| pair[1].start < pair[0].end);
    let span = || active.iter().map(|survey| survey.end).fold(0, usize::max) - active[0].start;
    is_interleaved
        && match direction {
            Direction::Read => {
                // A copy from the kernel costs no more than one from an aggregator, so reading twice is free.
                let is_reread = sum(|survey| survey.end - survey.start) / 2 > span();
                is_reread && len / runs < LONG_READ && span() / SPARSEST_READ <= len
            }
            Direction::Write => len / runs < LONG_WRITE,
        }
}

impl Access {
    /// Moves one part of each rank's data. Gives the bytes that lie before the end of the file, and whether any rank has
    /// `more` parts. All ranks agree on the latter, whatever has failed.
    pub(super) async fn together(
        &self,
        channels: &Channels<'_>,
        part: &Part<'_>,
        more: bool,
    ) -> (Result<usize>, bool) {
        let (own, is_write) = (self.view.survey(part.positions.clone()), self.direction == Direction::Write);
        let words = [own.start, own.end, own.len, own.runs, own.ascends.into(), more.into(), is_write.into()];
        let all = match agree::everybody(&channels.all, words).await {
            Ok(all) => all,
            Err(error) => return (Err(error), false),
        };
        if let Some(rank) = all.iter().position(|&[.., writes]| (writes != 0) != is_write) {
            let (theirs, ours) = if is_write { ("reads", "writes") } else { ("writes", "reads") };
            let why = "but all must make the same collective call";
            return (Err(error!(NotSame, "rank {rank} {theirs} where this rank {ours}, {why}")), false);
        }
        let survey = |&[start, end, len, runs, ascends, ..]: &[usize; 7]| Survey {
            start,
            end,
            len,
            runs,
            ascends: ascends != 0,
        };
        let surveys: Vec<_> = all.iter().map(survey).collect();
        let choice = self.hints.aggregation(self.direction);
        let moved = if surveys.iter().all(|survey| survey.ascends)
            && (choice == Choice::Enable || choice == Choice::Automatic && pays(&surveys, self.direction))
        {
            self.aggregated(channels, part.clone(), &surveys).await
        } else {
            self.alone(part).await
        };
        (moved, all.iter().any(|&[.., more, _]| more != 0))
    }

    async fn aggregated(
        &self,
        channels: &Channels<'_>,
        mut part: Part<'_>,
        surveys: &[Survey],
    ) -> Result<usize> {
        let mut measured = Ok(());
        // Only now that every rank is here does the size count all their earlier writes.
        if self.direction == Direction::Read && !part.positions.is_empty() {
            let size = self.file.size().inspect_err(|error| measured = Err(error.clone())).unwrap_or(0);
            if size < surveys[channels.all.rank].end {
                part.positions = part.within(0..size);
            }
        }
        let (aggregators, window_len) = (self.hints.aggregators(), self.hints.window_len());
        let exchange = Exchange { access: self, channels, part: &part, surveys, aggregators, window_len };
        let (stored, asked) = both(exchange.as_aggregator(), exchange.as_client()).await;
        // A rank may read what it has written as soon as it returns, so it waits for the aggregators.
        measured
            .and(agree::greatest(&channels.all, stored.and(asked), &[]).await)
            .map(|_| part.positions.len())
    }
}

async fn both<A, B>(a: impl Future<Output = A>, b: impl Future<Output = B>) -> (A, B) {
    let (mut a, mut b, mut first, mut second) = (pin!(a), pin!(b), Poll::Pending, Poll::Pending);
    std::future::poll_fn(|context| {
        if second.is_pending() {
            second = b.as_mut().poll(context);
        }
        if first.is_pending() {
            first = a.as_mut().poll(context);
        }
        if first.is_ready() && second.is_ready() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    let (Poll::Ready(first), Poll::Ready(second)) = (first, second) else { unreachable!() };
    (first, second)
}

fn cells(words: &mut [Words]) -> &Bytes {
    Cell::from_mut(bytemuck::cast_slice_mut::<_, u8>(words)).as_slice_of_cells()
}

impl Exchange<'_> {
    fn rank(&self) -> usize {
        self.channels.all.rank
    }

    fn is_write(&self) -> bool {
        self.part.direction == Direction::Write
    }

    fn offsets(&self, window: usize) -> Range<usize> {
        window * self.window_len..(window + 1) * self.window_len
    }

    /// The first window of the aggregator with this `turn` that ends after `offset`, unless `client` has ended by then.
    fn due(&self, client: usize, turn: usize, offset: usize) -> usize {
        let (end, turns) = (self.surveys[client].end, self.aggregators.len());
        if offset >= end {
            return NEVER;
        }
        let first = offset / self.window_len;
        let window = first + (turn + turns - first % turns) % turns;
        if window <= (end - 1) / self.window_len { window } else { NEVER }
    }

    /// This rank's positions in a window, and the same aggregator's next window in which it may have some.
    fn visit(&self, window: usize) -> (Range<usize>, usize) {
        let positions = self.part.within(self.offsets(window));
        let rest = if positions.end < self.part.positions.end {
            self.part.view.offset(positions.end)
        } else {
            NEVER
        };
        (positions, self.due(self.rank(), window % self.aggregators.len(), rest))
    }

    /// Streams `len` bytes between this rank and `peer`. `copy` fills or empties each frame.
    async fn stream(&self, peer: usize, is_client: bool, len: usize, copy: impl Fn(usize, &Bytes)) -> Result {
        let team = if self.is_write() { &self.channels.to_aggregator } else { &self.channels.to_client };
        for piece in pieces(len, team.frame_len()).filter(|piece| !piece.is_empty()) {
            let copy = |frame: &Bytes| copy(piece.start, frame);
            if is_client == self.is_write() {
                team.put(peer, piece.len(), copy).await;
            } else {
                team.take(peer, piece.len(), copy).await?;
            }
        }
        Ok(())
    }

    async fn as_client(&self) -> Result {
        let start = self.surveys[self.rank()].start;
        let others = (0..self.aggregators.len()).filter(|&turn| self.aggregators[turn] != self.rank());
        let mut due: BinaryHeap<_> = others.map(|turn| Reverse(self.due(self.rank(), turn, start))).collect();
        let mut described = VecDeque::new();
        while let Some(Reverse(window @ ..NEVER)) = due.pop() {
            let (positions, next) = self.visit(window);
            self.ask(self.aggregators[window % self.aggregators.len()], positions, next, &mut described)
                .await?;
            due.push(Reverse(next));
        }
        self.catch_up(&mut described, 0).await
    }

    /// Streams the data of the oldest batches, until at most `ahead` are left.
    async fn catch_up(&self, described: &mut Described, ahead: usize) -> Result {
        while let Some(end) = described.back().map(|(_, positions)| positions.end)
            && (described.len() > ahead || end - described[0].1.start > READ_AHEAD)
            && let Some((aggregator, positions)) = described.pop_front()
        {
            let copy = |done, frame: &Bytes| self.part.exchange(positions.start + done, frame);
            self.stream(aggregator, true, positions.len(), copy).await?;
        }
        Ok(())
    }

    /// The client's side of one window.
    async fn ask(
        &self,
        aggregator: usize,
        positions: Range<usize>,
        next: usize,
        described: &mut Described,
    ) -> Result {
        let Channels { to_aggregator, to_client, .. } = self.channels;
        if self.is_write() {
            to_client.take(aggregator, 0, |_| ()).await?;
        }
        let (mut combs, mut at) = (self.part.view.combs(positions.clone()), positions.start);
        loop {
            let batch = combs.by_ref().take(to_aggregator.frame_len() / size_of::<Words>());
            let mut batch: Vec<Words> = batch
                .map(|comb| [comb.offset as usize, comb.width, comb.stride as usize, comb.count])
                .collect();
            let len: usize = batch.iter().map(|&[_, width, _, count]| width * count).sum();
            let is_last = at + len == positions.end;
            for words in [cells(&mut [[batch.len(), is_last.into(), next, 0]]), cells(&mut batch)] {
                to_aggregator.put(aggregator, words.len(), |frame| copy_bytes(frame, words)).await;
            }
            described.push_back((aggregator, at..at + len));
            self.catch_up(described, if self.is_write() { 0 } else { self.aggregators.len() }).await?;
            at += len;
            if is_last {
                return Ok(());
            }
        }
    }

    /// After a failure of the file it goes on serving, so that no client is left waiting.
    async fn as_aggregator(&self) -> Result {
        let Some(turn) = self.aggregators.iter().position(|&rank| rank == self.rank()) else { return Ok(()) };
        let (device, thread) = (&self.access.file.device, self.access.thread);
        let mut due: Vec<_> =
            (0..self.surveys.len()).map(|rank| self.due(rank, turn, self.surveys[rank].start)).collect();
        let (mut room, mut outcome) = (None, Ok(()));
        let mut next = self.open_next(&due).await;
        while let Some((window, clients)) = next {
            let room = room.get_or_insert_with(|| Window::new(self.window_len, self.is_write()));
            room.start = self.offsets(window).start;
            if !self.is_write() {
                let wanting = || {
                    self.surveys.iter().zip(&due).filter(|&(_, &due)| due == window).map(|(survey, _)| survey)
                };
                let first =
                    wanting().map(|survey| survey.start).fold(NEVER, usize::min).saturating_sub(room.start);
                let end =
                    wanting().map(|survey| survey.end - room.start).fold(0, usize::max).min(self.window_len);
                let image = &room.image[first..end];
                let found = device.read(thread, room.start + first, image).await;
                image[*found.as_ref().unwrap_or(&0)..].iter().for_each(|byte| byte.set(0));
                outcome = outcome.and(found.map(drop));
            }
            if due[self.rank()] == window {
                let positions;
                (positions, due[self.rank()]) = self.visit(window);
                outcome =
                    outcome.and(self.part.exchange_with_image(positions.clone(), room.start, &room.image));
                room.cover(self.part.view.combs(positions));
            }
            for (index, &client) in clients.iter().enumerate() {
                self.invite(clients.get(index + self.invited())).await;
                due[client] = self.serve(client, room).await?;
            }
            // The next window's clients fill the rings while this one is written, and so does this rank before it writes.
            // Where the kernel lets one rank write at a time, the others then assemble their windows meanwhile.
            next = self.open_next(&due).await;
            pause().await;
            if let Some(coverage) = room.coverage.as_mut().filter(|_| outcome.is_ok()) {
                let runs = coverage
                    .runs()
                    .map(|run| (Comb::run((room.start + run.start) as isize, run.len()), &room.image[run]));
                outcome = device.transfer(thread, Direction::Write, runs).await.map(drop);
                coverage.clear();
            }
        }
        outcome
    }

    fn invited(&self) -> usize {
        (INVITED_BYTES / self.window_len).max(1)
    }

    /// Writers wait to be invited, or else their data could pile up here without bound.
    async fn invite(&self, clients: impl IntoIterator<Item = &usize>) {
        for &client in clients.into_iter().filter(|_| self.is_write()) {
            self.channels.to_client.put(client, 0, |_| ()).await;
        }
    }

    /// The lowest window that is due, and the other ranks that it is due from.
    async fn open_next(&self, due: &[usize]) -> Option<(usize, Vec<usize>)> {
        let window = due.iter().copied().min().filter(|&window| window != NEVER)?;
        let clients: Vec<_> =
            (0..due.len()).filter(|&rank| due[rank] == window && rank != self.rank()).collect();
        self.invite(clients.iter().take(self.invited())).await;
        Some((window, clients))
    }

    /// The aggregator's side of one window. Gives the client's next.
    async fn serve(&self, client: usize, window: &mut Window) -> Result<usize> {
        loop {
            let [count, is_last, next, _] = self.receive(client, 1).await?[0];
            let mut len = 0;
            let place = |[offset, width, stride, count]: Words| {
                len += width * count;
                (len, Comb { offset: offset as isize, width, stride: stride as isize, count })
            };
            let combs: Vec<_> = self.receive(client, count).await?.into_iter().map(place).collect();
            self.stream(client, false, len, |done, frame| window.exchange(&combs, done, frame)).await?;
            window.cover(combs.iter().map(|&(_, comb)| comb));
            if is_last != 0 {
                return Ok(next);
            }
        }
    }

    async fn receive(&self, client: usize, count: usize) -> Result<Vec<Words>> {
        let mut words = vec![[0; _]; count];
        let bytes = cells(&mut words);
        self.channels.to_aggregator.take(client, bytes.len(), |frame| copy_bytes(bytes, frame)).await?;
        Ok(words)
    }
}

/// An aggregator's image of a part of the file.
struct Window {
    start: usize,
    image: Scratch,
    /// Only a write has one.
    coverage: Option<Coverage>,
}

impl Window {
    fn new(len: usize, is_write: bool) -> Self {
        let image = Scratch::new(len).unwrap_or_else(|error| crate::report::fail_inside(&error));
        Self { start: 0, image, coverage: is_write.then(|| Coverage::new(len)) }
    }

    fn cover(&mut self, combs: impl Iterator<Item = Comb>) {
        if let Some(coverage) = &mut self.coverage {
            combs.for_each(|comb| coverage.add(comb, self.start));
        }
    }

    /// Empties or fills a frame that holds the bytes of `combs` from `at` on. Each comb comes with where its bytes end.
    fn exchange(&self, combs: &[(usize, Comb)], mut at: usize, mut frame: &Bytes) {
        let base = start_of(&self.image).wrapping_sub(self.start);
        for &(end, comb) in &combs[combs.partition_point(|&(end, _)| end <= at)..] {
            let Some(bytes) = frame.split_off(..frame.len().min(end - at)).filter(|bytes| !bytes.is_empty())
            else {
                break;
            };
            assert!(
                comb.offset as usize >= self.start && comb.end() as usize <= self.start + self.image.len()
            );
            let skip = at + comb.size() - end;
            // SAFETY: the comb ascends, and both its ends lie in the image.
            unsafe {
                match self.coverage {
                    Some(_) => comb.transfer::<false>(base, skip, start_of(bytes), bytes.len()),
                    None => comb.transfer::<true>(base, skip, start_of(bytes), bytes.len()),
                }
            }
            at = end;
        }
    }
}
