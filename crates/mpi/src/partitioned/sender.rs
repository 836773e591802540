//! The sending side. Ready partitions that touch become one run, and short runs share a frame.

use super::{Channel, Run, Side, greeting, publish};
use crate::arg::List;
use crate::buffer::{Buffer, Data};
use crate::comm::{self, Comm};
use crate::endpoint::{EndpointId, note_activity, primary};
use crate::group::Process;
use crate::progress::{finished, until};
use crate::status::Outcome;
use crate::want::{self, Want};
use crate::{Handle, Result, world};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use tutti_engine::{Engine, SHORT, SendMode, Transfer};

/// Fewer ready bytes than this wait for company, until the last partition is ready or the process makes progress.
const WORTH_A_FRAME: usize = 64 << 10;

pub(super) struct Sender {
    pub side: Side,
    channel: Channel,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    is_ready: Vec<bool>,
    unready: usize,
    /// Ready bytes that have not left.
    waiting: VecDeque<Range<usize>>,
    /// How many bytes have become ready since the last attempt to send.
    fresh: usize,
    long_runs: Vec<Transfer>,
}

pub fn send_init(data: Data, partitions: usize, dest: i32, tag: i32, comm: &Comm) -> Result<Handle> {
    let (side, context) = (Side::new(data, partitions, ("dest", dest), tag, comm)?, comm::fresh_context());
    if let Some(peer) = side.peer {
        let words = Buffer::of_items(&[context.0, side.buffer.len() as u64])?;
        primary(|engine| {
            let sent =
                engine.send(peer, greeting(comm, world::process(), tag), &words, SendMode::NONBLOCKING);
            sent.into_iter().for_each(|transfer| engine.detach(transfer));
        });
    }
    let sender = Sender { side, channel: Channel(context, world::process()), state: RefCell::default() };
    crate::recovery::adopt(sender.side.context, sender.channel.frames().context);
    publish(sender, Sender::run, comm)
}

impl Sender {
    async fn run(self: Rc<Self>) -> Outcome {
        self.state.borrow_mut().reset(self.side.partitions);
        if self.side.buffer.is_empty() && self.side.peer.is_some() {
            self.state.borrow_mut().waiting.push_back(0..0);
        }
        let long_runs = until(|| {
            let state = &mut *self.state.borrow_mut();
            self.push(state);
            if state.unready > 0 {
                want::note_for_report(|| Want::Pready {
                    first: state.is_ready.iter().take_while(|&&is_ready| is_ready).count(),
                    count: state.unready,
                });
            }
            (state.unready == 0 && state.waiting.is_empty()).then(|| std::mem::take(&mut state.long_runs))
        });
        let mut error = None;
        for transfer in long_runs.await {
            error = error.or(finished(EndpointId::PRIMARY, Some(transfer)).await.error);
        }
        // Frames are dropped in silence after a fault.
        let fault =
            self.side.peer.and_then(|it| primary(|engine| engine.probe_error(Some(it), self.side.context)));
        error.or(fault.map(Into::into)).map_or(Ok(()), Err).into()
    }

    #[inline]
    pub fn mark(&self, partitions: Range<usize>) -> Result {
        let state = &mut *self.state.borrow_mut();
        if let Some(again) = partitions.clone().find(|&partition| state.is_ready[partition]) {
            return Err(error!(Request, "partition {again} has been marked ready already since MPI_Start"));
        }
        partitions.clone().for_each(|partition| state.is_ready[partition] = true);
        state.unready -= partitions.len();

        let bytes = partitions.start * self.side.partition_len..partitions.end * self.side.partition_len;
        let is_news = state.waiting.is_empty() || state.unready == 0;
        state.fresh += bytes.len();
        match state.waiting.back_mut() {
            _ if bytes.is_empty() || self.side.peer.is_none() => {}
            Some(last) if last.end == bytes.start => last.end = bytes.end,
            Some(last) if last.start == bytes.end => last.start = bytes.start,
            _ => state.waiting.push_back(bytes),
        }
        if state.fresh >= WORTH_A_FRAME || state.unready == 0 {
            self.push(state);
        }
        if is_news {
            // Another thread may be asleep in a wait, and is the one to send the rest.
            EndpointId::PRIMARY.announce();
        }
        Ok(())
    }

    /// Sends what there is room for.
    fn push(&self, state: &mut State) {
        state.fresh = 0;
        // An empty message is one empty run, which tells that all its partitions are ready.
        if self.side.buffer.is_empty() && state.unready > 0 {
            return;
        }
        while !state.waiting.is_empty()
            && self.side.peer.is_some_and(|peer| primary(|engine| self.push_frame(engine, peer, state)))
        {
            note_activity();
        }
    }

    fn push_frame(&self, engine: &mut Engine, peer: Process, state: &mut State) -> bool {
        let (buffer, config) = (&self.side.buffer, engine.config());
        // Another job's rings may be smaller.
        let room = if (peer as usize) < world::size() { config.max_payload } else { SHORT };
        let (mut runs, mut len) = (List::new(), 0);
        for bytes in &state.waiting {
            let Some(left @ 1..) = room.checked_sub(len + Run::HEADER) else { break };
            // A message of its own is aligned and pipelined, and the receiver can fetch a long one while this process computes.
            let is_long = bytes.len() > config.fragment_len() && buffer.plan().is_none();
            let end = if is_long { bytes.end } else { bytes.end.min(bytes.start + left) };
            let run = Run { bytes: bytes.start..end, is_long };
            len += Run::HEADER + run.inline_len();
            runs.push(run);
        }
        let has_left = engine.put(peer, self.channel.frames(), len, |mut frame| {
            for run in &runs {
                run.write_header(frame);
                let (inline, rest) = frame[Run::HEADER..].split_at(run.inline_len());
                buffer.read(run.bytes.start, inline);
                frame = rest;
            }
        });
        for Run { bytes, is_long } in runs.into_iter().filter(|_| has_left) {
            state.waiting[0].start = bytes.end;
            state.waiting.pop_front_if(|first| Range::is_empty(first));
            if is_long {
                let part = buffer.slice(bytes.start, bytes.len());
                state.long_runs.extend(engine.send(
                    peer,
                    self.channel.long_runs(),
                    &part,
                    SendMode::NONBLOCKING,
                ));
            }
        }
        has_left
    }
}

impl State {
    fn reset(&mut self, partitions: usize) {
        self.is_ready.clear();
        self.is_ready.resize(partitions, false);
        self.unready = partitions;
    }
}
