//! The step that passes whole buffers, by the protocols of point-to-point.

use crate::frames::Fit;
use crate::local_copy::LocalCopy;
use crate::steps::until;
use crate::team::Team;
use smallvec::SmallVec;
use std::iter::{empty, once};
use std::mem::ManuallyDrop;
use tutti_engine::buffer::Buffer;
use tutti_engine::{Endpoint, Engine, Pending, Result, SHORT, SendMode};

/// A block avoids the ring if it is this long, and those of all ranks add up to that much.
const SHORTEST_DIRECT: usize = 32 << 10;
const RINGS_IN_CACHE: usize = 1 << 20;

/// What ranks must agree on about an exchange.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pairing {
    /// A rank gets at most one block from each other. An empty block makes no message, and a short one is no error.
    Blocks,
    /// Every buffer makes a message, and those between two ranks are matched in order.
    InOrder,
    /// The same, for a rank that knows how long its message must be.
    Exact,
}

/// A rank and a buffer for each of the items. Unlike `map`, it is always inlined, so that a buffer is only made where it is used.
#[inline(always)]
pub(crate) fn to_messages<I, F>(
    items: I,
    message_of: F,
) -> impl Iterator<Item = (usize, Buffer)> + Clone + Unpin
where
    I: Iterator + Clone + Unpin,
    F: Fn(I::Item) -> (usize, Buffer) + Clone + Unpin,
{
    #[derive(Clone)]
    struct Messages<I, F>(I, F);
    impl<I: Iterator, F: Fn(I::Item) -> (usize, Buffer)> Iterator for Messages<I, F> {
        type Item = (usize, Buffer);

        #[inline(always)]
        fn next(&mut self) -> Option<Self::Item> {
            Some(self.1(self.0.next()?))
        }
    }
    Messages(items, message_of)
}

/// Each of the ranks with its buffer.
#[inline(always)]
pub(crate) fn with_buffers(
    ranks: impl Iterator<Item = usize> + Clone + Unpin,
    buffer_of: impl Fn(usize) -> Buffer + Clone + Unpin,
) -> impl Iterator<Item = (usize, Buffer)> + Clone + Unpin {
    to_messages(
        ranks,
        #[inline(always)]
        move |rank| (rank, buffer_of(rank)),
    )
}

/// What an exchange has under way. Most have nothing, and pay nothing for it.
struct Transfers<'a>(ManuallyDrop<Option<Box<UnderWay<'a>>>>);

#[derive(Default)]
struct UnderWay<'a> {
    /// Each with the length that it receives.
    transfers: SmallVec<[(usize, Pending<'a>); 4]>,
    local: Option<LocalCopy>,
}

impl UnderWay<'_> {
    #[inline(never)]
    fn try_defer(&mut self, endpoint: &Endpoint, from: Buffer, to: Buffer) -> bool {
        self.local = LocalCopy::defer(endpoint, from, to);
        self.local.is_some()
    }
}

impl Drop for Transfers<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn drop_all(_: Box<UnderWay>) {}
        if let Some(all) = self.0.take() {
            drop_all(all);
        }
    }
}

impl<'a> Transfers<'a> {
    #[inline(always)]
    fn push(&mut self, room: usize, transfer: Pending<'a>) {
        #[inline(never)]
        fn pushed<'a>(all: Option<Box<UnderWay<'a>>>, item: (usize, Pending<'a>)) -> Box<UnderWay<'a>> {
            let mut all = all.unwrap_or_default();
            all.transfers.push(item);
            all
        }
        self.0 = ManuallyDrop::new(Some(pushed(self.0.take(), (room, transfer))));
    }
}

impl<'a> Team<'a> {
    /// Sends and receives whole buffers, all at once, and makes the `local` copy from one buffer to another meanwhile.
    ///
    /// Short messages are read where they lie, with no transfer.
    #[inline(always)]
    pub(crate) fn exchange_as<S, R>(
        self,
        pairing: Pairing,
        sends: S,
        receives: R,
        local: Option<(&Buffer, &Buffer)>,
    ) -> impl Future<Output = Result> + Unpin + use<'a, S, R>
    where
        S: Iterator<Item = (usize, Buffer)>,
        R: Iterator<Item = (usize, Buffer)> + Clone + Unpin,
    {
        let counts = move |buffer: &Buffer| pairing != Pairing::Blocks || !buffer.is_empty();
        // A message that is taken would get ahead of an earlier one that is posted.
        let mut posts_all = false;
        for (_, buffer) in receives.clone().take(if pairing == Pairing::Blocks { 0 } else { usize::MAX }) {
            posts_all |= buffer.len() > SHORT;
        }
        let is_posted = move |buffer: &Buffer| posts_all || buffer.len() > SHORT;
        let mut transfers = Transfers(ManuallyDrop::new(None));
        self.endpoint.with(
            #[inline(always)]
            |engine| {
                for (from, buffer) in receives.clone() {
                    if is_posted(&buffer) {
                        transfers.push(buffer.len(), self.start_receive(engine, from, buffer));
                    }
                }
                for (to, buffer) in sends {
                    let is_long = buffer.len() >= SHORTEST_DIRECT
                        && buffer.len().saturating_mul(self.size()) >= RINGS_IN_CACHE;
                    let avoids_ring = is_long && pairing == Pairing::Blocks;
                    let mode = SendMode { is_blocking: self.is_blocking, avoids_ring, ..SendMode::BLOCKING };
                    if counts(&buffer)
                        && let Some(send) =
                            engine.send(self.group.process(to), self.own_envelope(), &buffer, mode)
                    {
                        transfers.push(0, Pending::new(self.endpoint, Some(send)));
                    }
                }
            },
        );
        let mut failure = local.and_then(|(from, to)| {
            let is_deferred = transfers
                .0
                .as_mut()
                .is_some_and(|all| all.try_defer(self.endpoint, from.clone(), to.clone()));
            if is_deferred { None } else { self.copy_local(from, to).err() }
        });
        let (mut receives, fit) =
            (receives, if pairing == Pairing::Exact { Fit::Exact } else { Fit::MayBeShort });
        // It goes on after a failure, so that no message is left over.
        until(
            #[inline(always)]
            move || {
                loop {
                    let mut rest = receives.clone();
                    let Some((from, buffer)) = rest.next() else { break };
                    if counts(&buffer) && !is_posted(&buffer) {
                        let taken = self.endpoint.with(
                            #[inline(always)]
                            |engine| {
                                self.try_take(
                                    engine,
                                    from,
                                    buffer.len(),
                                    fit,
                                    #[inline(always)]
                                    |bytes| buffer.write(0, bytes),
                                )
                            },
                        );
                        if let Err(error) = taken? {
                            failure.get_or_insert(error);
                        }
                    }
                    receives = rest;
                }
                if let Some(transfers) = transfers.0.as_mut() {
                    self.try_finish(transfers, &mut failure)?;
                }
                Some(failure.take().map_or(Ok(()), Err))
            },
        )
    }

    #[inline(never)]
    fn start_receive(self, engine: &mut Engine, from: usize, buffer: Buffer) -> Pending<'a> {
        let peer = self.group.process(from);
        Pending::new(self.endpoint, Some(engine.receive(Some(peer), self.envelope(peer), buffer)))
    }

    #[inline(never)]
    fn try_finish(&self, all: &mut UnderWay, failure: &mut Option<tutti_engine::Error>) -> Option<()> {
        let UnderWay { transfers, local } = all;
        // Receives come first in the list, and are what a report should name.
        let ended = transfers.iter_mut().map_while(|(room, transfer)| {
            let (status, error) = transfer.try_finish()?;
            self.note_block(status.bytes, if error.is_some() { 0 } else { *room });
            *failure = failure.take().or(error);
            Some(())
        });
        let ended = ended.count();
        transfers.drain(..ended);
        match local {
            Some(local) if transfers.is_empty() => local.finish(),
            Some(local) => local.fill_pause(self.endpoint),
            None => {}
        }
        transfers.is_empty().then_some(())
    }

    #[inline(always)]
    pub fn exchange<S, R>(
        self,
        sends: S,
        receives: R,
        local: Option<(&Buffer, &Buffer)>,
    ) -> impl Future<Output = Result> + Unpin + use<'a, S, R>
    where
        S: Iterator<Item = (usize, Buffer)>,
        R: Iterator<Item = (usize, Buffer)> + Clone + Unpin,
    {
        self.exchange_as(Pairing::Blocks, sends, receives, local)
    }

    /// For several messages between two ranks, which are matched in order.
    #[inline(always)]
    pub fn exchange_in_order(
        self,
        sends: impl Iterator<Item = (usize, Buffer)>,
        receives: impl Iterator<Item = (usize, Buffer)> + Clone + Unpin,
    ) -> impl Future<Output = Result> + Unpin {
        self.exchange_as(Pairing::InOrder, sends, receives, None)
    }

    pub async fn send(&self, to: usize, buffer: &Buffer) -> Result {
        self.exchange(once((to, buffer.clone())), empty(), None).await
    }

    pub async fn receive(&self, from: usize, buffer: &Buffer) -> Result {
        self.exchange(empty(), once((from, buffer.clone())), None).await
    }

    pub async fn swap(&self, to: usize, given: &Buffer, from: usize, taken: &Buffer) -> Result {
        self.exchange(once((to, given.clone())), once((from, taken.clone())), None).await
    }

    #[inline(always)]
    pub fn copy_local(&self, from: &Buffer, to: &Buffer) -> Result {
        if from.len() > to.len() {
            return Err(self.disagreement(self.rank, from.len(), to.len()));
        }
        to.copy_from(from, from.len());
        Ok(())
    }
}
