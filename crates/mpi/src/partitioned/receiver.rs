//! The receiving side. It unpacks runs straight out of their frames, and counts the bytes that each partition lacks.

use super::{Channel, Run, Side, greeting, publish};
use crate::buffer::{Buffer, Data};
use crate::comm::Comm;
use crate::endpoint::{EndpointId, note_activity, primary};
use crate::group::Process;
use crate::progress::{finished, until, yield_now};
use crate::recovery;
use crate::status::Outcome;
use crate::want::{self, Want};
use crate::{Class, Error, Handle, Result, Status};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use tutti_engine::{Context, Pending, Taken, Transfer};
use tutti_transport::Bytes;

pub(super) struct Receiver {
    pub side: Side,
    greeting: Buffer,
    /// The receive of the greeting, until the first start.
    matching: Cell<Option<Transfer>>,
    /// For each partition, how many of its bytes have yet to come.
    missing: RefCell<Vec<usize>>,
}

/// A long run on its way.
struct Fetch {
    bytes: Range<usize>,
    transfer: Pending<'static>,
    /// Where it goes first if the buffer has gaps, or is too short.
    detour: Option<Buffer>,
}

pub fn recv_init(data: Data, partitions: usize, source: i32, tag: i32, comm: &Comm) -> Result<Handle> {
    let side = Side::new(data, partitions, ("source", source), tag, comm)?;
    let words = Buffer::scratch(size_of::<[u64; 2]>())?;
    let matching = side
        .peer
        .map(|peer| primary(|engine| engine.receive(Some(peer), greeting(comm, peer, tag), words.clone())));
    let receiver = Receiver { side, greeting: words, matching: matching.into(), missing: RefCell::default() };
    publish(receiver, move |receiver| receiver.run(source, tag), comm)
}

impl Receiver {
    pub fn has(&self, partition: usize) -> bool {
        self.missing.borrow().get(partition).is_none_or(|&missing| missing == 0)
    }

    async fn run(self: Rc<Self>, source: i32, tag: i32) -> Outcome {
        let Some(peer) = self.side.peer else { return Status::PROC_NULL.into() };
        self.missing.borrow_mut().resize(self.side.partitions, self.side.partition_len.max(1));
        // The program may have partitions of its own to send first, and its peer would wait while this end copies.
        EndpointId::PRIMARY.announce();
        yield_now().await;
        // A greeting that has failed leaves zeros, and its fault lasts, so that each later start finds it below.
        if let Some(matching) = self.matching.take() {
            finished(EndpointId::PRIMARY, Some(matching)).await;
        }
        if let Some(fault) = primary(|engine| engine.probe_error(Some(peer), self.side.context)) {
            return Err(fault.into()).into();
        }
        let (channel, len) =
            (Channel(Context(self.greeting.item(0)), peer), self.greeting.item::<u64>(1) as usize);
        let (room, received) = (self.side.buffer.len(), self.receive(peer, channel, len).await);
        self.missing.borrow_mut().clear();
        let misfit = (len != room).then(|| misfit(source, len, room));
        Outcome {
            status: Status { source, tag, bytes: len.min(room), cancelled: false, is_void: false },
            error: misfit.or(received.err()),
        }
    }

    /// Takes one message's frames, and leaves those of the next.
    async fn receive(&self, peer: Process, channel: Channel, len: usize) -> Result {
        let (mut unannounced, mut long_runs, mut fetches) =
            (len.max(1), Vec::new(), VecDeque::<Fetch>::new());
        let mut result = Ok(());
        recovery::adopt(self.side.context, channel.frames().context);
        until(|| {
            while unannounced > 0 {
                let unpack = |frame: &_| unannounced -= self.unpack(frame, &mut long_runs);
                match primary(|engine| engine.take(peer, channel.frames(), |_| true, unpack)) {
                    Some(Taken::Read(_)) => {}
                    Some(Taken::Failed(error)) => (unannounced, result) = (0, Err(error.into())),
                    _ => break,
                }
                // Their bytes come before the next frame, and would need another copy if they found no receive.
                long_runs.drain(..).for_each(|bytes| fetches.push_back(self.fetch(channel, bytes)));
            }
            while let Some(outcome) = fetches.front_mut().and_then(|fetch| fetch.transfer.try_finish()) {
                let fetch = fetches.pop_front().expect("it has just ended");
                result = result.clone().and(Outcome::from(outcome).deliver(&mut None));
                self.accept(fetch.bytes, fetch.detour.as_ref().filter(|_| result.is_ok()).map(Buffer::bytes));
                note_activity();
            }
            if unannounced > 0 {
                want::note_for_report(|| Want::Partitions { peer });
            }
            (unannounced == 0 && fetches.is_empty()).then_some(())
        })
        .await;
        result
    }

    /// Returns how many bytes of the message the frame accounts for. An empty message counts as one.
    fn unpack(&self, mut frame: &Bytes, long_runs: &mut Vec<Range<usize>>) -> usize {
        let mut announced = 0;
        while !frame.is_empty() {
            let run = Run::read_header(frame);
            let inline;
            (inline, frame) = frame[Run::HEADER..].split_at(run.inline_len());
            announced += run.bytes.len().max(1);
            if run.is_long { long_runs.push(run.bytes) } else { self.accept(run.bytes, Some(inline)) }
        }
        announced
    }

    fn fetch(&self, channel: Channel, bytes: Range<usize>) -> Fetch {
        let buffer = &self.side.buffer;
        let is_direct = buffer.plan().is_none() && bytes.end <= buffer.len();
        // With no memory for the detour, the run fails as one that is too long.
        let detour = (!is_direct).then(|| Buffer::scratch(bytes.len()).unwrap_or(Buffer::EMPTY));
        let place = detour.clone().unwrap_or_else(|| buffer.slice(bytes.start, bytes.len()));
        let transfer = primary(|engine| engine.receive(Some(channel.1), channel.long_runs(), place));
        Fetch { bytes, transfer: Pending::new(EndpointId::PRIMARY.get(), Some(transfer)), detour }
    }

    /// Counts a run as arrived, and stores its `content` unless that is in place already.
    fn accept(&self, bytes: Range<usize>, content: Option<&Bytes>) {
        let Side { buffer, partition_len, .. } = &self.side;
        let (mut at, end) = (bytes.start, bytes.end.min(buffer.len()));
        if at >= end {
            return;
        }
        content.inspect(|content| buffer.write(at, &content[..end - at]));
        let first = at / partition_len;
        for (missing, next) in self.missing.borrow_mut()[first..].iter_mut().zip(first + 1..) {
            let part_end = end.min(next * partition_len);
            *missing -= part_end - std::mem::replace(&mut at, part_end);
            if at == end {
                return;
            }
        }
    }
}

#[cold]
fn misfit(source: i32, len: usize, room: usize) -> Error {
    let cause = format_args!(
        "the partitions from rank {source} have {len} bytes, but the receive buffer holds {room}: \
         both sides must give the same total size"
    );
    Error::new(if len > room { Class::Truncate } else { Class::Count }, cause)
}

impl Drop for Receiver {
    /// The receive stays posted, so that later pairs with the same tag still match in order.
    fn drop(&mut self) {
        self.matching.take().into_iter().for_each(|transfer| primary(|engine| engine.detach(transfer)));
    }
}
