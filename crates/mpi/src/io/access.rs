//! Reads and writes. One `async` text serves the blocking, nonblocking and split forms at every kind of position.

use super::datarep::{Converter, PART, Typed};
use super::device::Thread;
use super::hints::Hints;
use super::view::{Part, View};
use super::worker::BRIEF;
use super::{Direction, File, FileCall, agree};
use crate::buffer::{Buffer, Data, Image};
use crate::coll::team;
use crate::coll::{Team, Turn};
use crate::datatype::Datatype;
use crate::progress::{block_on, wait_until};
use crate::status::Outcome;
use crate::task::Task;
use crate::{Error, Handle, Object, Result, Status, request};
use std::mem::{Discriminant, discriminant};
use std::rc::Rc;

/// Where in the view an access starts.
#[derive(Clone, Copy)]
pub enum Place {
    At(i64),
    Individual,
    Shared,
}

/// A read or a write whose arguments have not been checked.
pub struct Call<'a> {
    file: &'a Rc<File>,
    direction: Direction,
    place: Place,
    data: Result<Data>,
    is_collective: bool,
}

pub fn read(file: &Rc<File>, place: Place, data: Data) -> Call<'_> {
    Call { file, direction: Direction::Read, place, data: Ok(data), is_collective: false }
}

pub fn write(file: &Rc<File>, place: Place, data: Data) -> Call<'_> {
    Call { direction: Direction::Write, ..read(file, place, data) }
}

/// A split collective between its two calls.
pub struct Split {
    kind: (Direction, Discriminant<Place>),
    task: Task,
}

/// A read or a write, with all that it needs to go on whatever becomes of the user's handles.
pub struct Access {
    pub file: Rc<File>,
    pub view: Rc<View>,
    pub hints: Rc<Hints>,
    pub direction: Direction,
    pub thread: Thread,
    is_atomic: bool,
    /// Those of the messages, if the ranks work together.
    tags: Option<[Turn; 4]>,
    load: Load,
    /// The position of the first byte.
    at: usize,
}

/// The messages of one operation. A pair of ranks may be client and aggregator both ways round, so each way has a tag.
pub struct Channels<'a> {
    pub all: Team<'a>,
    /// A client's first word to an aggregator, which takes it from any rank.
    pub greetings: Team<'a>,
    pub to_aggregator: Team<'a>,
    pub to_client: Team<'a>,
}

struct Load {
    memory: Buffer,
    /// The same, if it is converted.
    typed: Option<Typed>,
    /// Its bytes and its etypes in the file.
    len: usize,
    etypes: i64,
}

/// The checked data, and the position of its first byte.
type Placed = Result<(Load, usize)>;

impl Load {
    const EMPTY: Self = Self { memory: Buffer::EMPTY, typed: None, len: 0, etypes: 0 };
}

impl Call<'_> {
    pub fn collective(self) -> Self {
        Self { is_collective: true, ..self }
    }

    #[inline(always)]
    pub fn run(self, status: &mut Option<Status>) -> Result {
        #[inline(never)]
        fn in_full(call: Call, view: Rc<View>, placed: Placed) -> Result<Outcome> {
            Ok(block_on(call.access(Thread::Caller, view, placed)?.perform()))
        }
        let (view, placed) = self.place();
        match self.plainly(&view, &placed, usize::MAX) {
            Some(outcome) => outcome.deliver(status),
            None => in_full(self, view, placed)?.deliver(status),
        }
    }

    pub fn start(self) -> Result<Handle> {
        let ((view, placed), owner) = (self.place(), self.file.handle.get());
        match self.plainly(&view, &placed, if self.file.device.is_cached() { 0 } else { BRIEF }) {
            Some(outcome) => request::spawn(std::future::ready(outcome), owner),
            None => request::spawn(self.access(Thread::Worker, view, placed)?.perform(), owner),
        }
    }

    pub fn begin(self) -> Result {
        if let Some(split) = self.file.split.take() {
            self.file.split.set(Some(split));
            return Err(error!(Io, "fh has a split collective under way: end it before another begins"));
        }
        let task = Task::spawn(self.prepare()?.perform());
        self.file.split.set(Some(Split { kind: (self.direction, discriminant(&self.place)), task }));
        Ok(())
    }

    #[inline(always)]
    fn place(&self) -> (Rc<View>, Placed) {
        let view = self.file.view();
        let load = self.load(&view);
        let at = self.advance(&view, load.as_ref().unwrap_or(&Load::EMPTY));
        (view, load.and_then(|load| Ok((load, at?))))
    }

    /// Whether the ranks work together. Ordered accesses do not interleave, and atomic ones take turns.
    #[inline(always)]
    fn is_joint(&self) -> bool {
        let file = self.file;
        self.is_collective
            && !file.is_atomic()
            && !matches!(self.place, Place::Shared)
            && file.comm.size() > 1
    }

    /// Makes the access if it is one system call of at most `longest` bytes.
    #[inline(always)]
    fn plainly(&self, view: &View, placed: &Placed, longest: usize) -> Option<Outcome> {
        let (Load { memory, typed: None, len, .. }, at) = placed.as_ref().ok()? else { return None };
        let is_plain = !self.is_joint() && !self.file.is_atomic() && (1..=longest).contains(len);
        let offset = memory.dense().filter(|_| is_plain).and_then(|_| view.gapless_offset(*at))?;
        Some(outcome(self.file.device.transfer_run(self.direction, offset, memory.bytes())))
    }

    fn prepare(&self) -> Result<Access> {
        let (view, placed) = self.place();
        self.access(Thread::Worker, view, placed)
    }

    /// A rank with a bad argument still does its part in a collective, in the background, so that the others end.
    fn access(&self, thread: Thread, view: Rc<View>, placed: Placed) -> Result<Access> {
        let Self { file, direction, .. } = *self;
        let (is_atomic, is_joint) = (file.is_atomic(), self.is_joint());
        let call = if direction == Direction::Read { FileCall::Read } else { FileCall::Write };
        let later = || file.comm.next_nonblocking_collective();
        let tags = is_joint.then(|| [agree::first_tag(&file.comm, call), later(), later(), later()]);
        let (file, hints) = (file.clone(), file.hints());
        let idle = Access { file, view, hints, direction, thread, is_atomic, tags, load: Load::EMPTY, at: 0 };
        match placed {
            Ok((load, at)) => Ok(Access { load, at, ..idle }),
            Err(error) => {
                if is_joint {
                    Task::spawn(Access { thread: Thread::Worker, ..idle }.perform());
                }
                Err(error)
            }
        }
    }

    #[inline(always)]
    fn load(&self, view: &View) -> Result<Load> {
        let (file, direction, data) = (self.file, self.direction, self.data.clone()?);
        let memory = data.check()?;
        file.mode.ensure_allows(direction)?;
        if !matches!(self.place, Place::Shared) {
            file.mode.ensure_random_access()?;
        }
        if view.is_empty() || memory.is_empty() {
            return Ok(Load::EMPTY);
        }
        let (mut len, mut typed) = (memory.len(), None);
        if view.datarep.converts(direction) {
            let datatype = Datatype::get(data.datatype)?;
            len = view.datarep.layout(&datatype)?.size().saturating_mul(data.count.value as usize);
            typed = Some(Typed { base: data.address.value.pointer(), datatype, handle: data.datatype.value });
        }
        Ok(Load { memory, typed, len, etypes: view.etypes(len)? })
    }

    /// Gives the position of the access, and moves its file pointer past all that it asks for.
    #[inline(always)]
    fn advance(&self, view: &View, load: &Load) -> Result<usize> {
        let file = self.file;
        let offset = match self.place {
            Place::At(offset) => offset,
            Place::Individual => file.pointer.get(),
            Place::Shared if self.is_collective => file.advance_in_rank_order(self.direction, load.etypes)?,
            Place::Shared => file.shared.advance(load.etypes)?,
        };
        let at = view.position(offset, load.len)?;
        if let Place::Individual = self.place {
            file.pointer.set(offset + load.etypes);
        }
        Ok(at)
    }
}

impl File {
    /// Takes part in a collective access with no data, and fails with `error`.
    pub(super) fn idle_through(self: &Rc<Self>, direction: Direction, place: Place, error: Error) -> Result {
        let call = Call { file: self, direction, place, data: Err(error), is_collective: true };
        call.prepare().map(drop)
    }

    fn advance_in_rank_order(&self, direction: Direction, etypes: i64) -> Result<i64> {
        let call = if direction == Direction::Read { FileCall::ReadOrdered } else { FileCall::WriteOrdered };
        let team = self.first_step(call);
        let end = block_on(agree::running_sum(&team, etypes))?;
        // The last rank has heard from all, so none moves the pointer by itself any more.
        let start = if team.rank + 1 == team.size() { self.shared.advance(end) } else { Ok(0) };
        let words = [start.clone().unwrap_or(0)];
        let start = block_on(agree::greatest(&team, start.map(drop), &words))?[0];
        Ok(start.saturating_add(end.wrapping_sub(etypes)))
    }

    /// Ends a split collective. Only the kind of `place` counts.
    pub fn end(&self, direction: Direction, place: Place, status: &mut Option<Status>) -> Result {
        let split = self.split.take().ok_or_else(|| error!(Io, "fh has no split collective under way"))?;
        if split.kind != (direction, discriminant(&place)) {
            self.split.set(Some(split));
            return Err(error!(Io, "fh has a split collective of another kind under way"));
        }
        wait_until(|| split.task.is_over().then_some(()));
        split.task.outcome().deliver(status)
    }
}

#[inline(always)]
fn outcome(moved: Result<usize>) -> Outcome {
    moved.map_or_else(|error| Err(error).into(), |bytes| Status { bytes, ..Status::EMPTY }.into())
}

impl Access {
    async fn perform(self) -> Outcome {
        outcome(if self.is_atomic && self.load.len > 0 {
            self.file.shared.exclusively(&self.file.comm, self.in_parts()).await
        } else {
            self.in_parts().await
        })
    }

    /// Gives the bytes of the user's that were moved. Data that is not converted is one part.
    async fn in_parts(&self) -> Result<usize> {
        let channels = self.tags.map(|tags| {
            let [all, greetings, to_aggregator, to_client] = tags.map(|tag| team::new(&self.file.comm, tag));
            Channels { all, greetings, to_aggregator, to_client }
        });
        let (channels, mut others_go_on) = (channels.as_ref(), true);
        let moved = match &self.load.typed {
            None => self.part(channels, 0, &self.load.memory, false, &mut others_go_on).await,
            Some(typed) if self.load.memory.device().is_some() => {
                Box::pin(self.converted_on_host(channels, typed, &mut others_go_on)).await
            }
            Some(typed) => self.converted(channels, typed, &mut others_go_on).await,
        };
        let mut helped = Ok(0);
        while channels.is_some() && others_go_on {
            helped = helped.and(self.part(channels, 0, &Buffer::EMPTY, false, &mut others_go_on).await);
        }
        moved.and_then(|moved| helped.and(Ok(moved)))
    }

    /// Converters cannot reach a GPU, so they get a copy.
    async fn converted_on_host(
        &self,
        channels: Option<&Channels<'_>>,
        typed: &Typed,
        others_go_on: &mut bool,
    ) -> Result<usize> {
        let (memory, map) = (&self.load.memory, typed.datatype.map());
        let image = Image::new(memory.len() / map.size(), map)?;
        if self.direction == Direction::Write {
            image.buffer.copy_from(memory, memory.len());
        }
        let typed = Typed { base: image.base, datatype: typed.datatype.clone(), handle: typed.handle };
        let moved = self.converted(channels, &typed, others_go_on).await?;
        if self.direction == Direction::Read {
            memory.copy_from(&image.buffer, moved);
        }
        Ok(moved)
    }

    async fn converted(
        &self,
        channels: Option<&Channels<'_>>,
        typed: &Typed,
        others_go_on: &mut bool,
    ) -> Result<usize> {
        let (mut converter, len) = (Converter::new(&self.view.datarep, self.direction, typed), self.load.len);
        let (room, mut done) = (Buffer::scratch(len.min(PART))?, 0);
        // SAFETY: no part reaches beyond the data's length in the file, and the room is this function's own.
        let mut convert = |len| unsafe { converter.convert(&room.slice(0, len)) };
        loop {
            let mut wanted = room.len().min(len - done);
            if self.direction == Direction::Write {
                wanted = convert(wanted)?;
            }
            let more = done + wanted < len;
            let moved = self.part(channels, done, &room.slice(0, wanted), more, others_go_on).await?;
            // An element that a read has cut is read again with the next part.
            done += if self.direction == Direction::Read { convert(moved)? } else { moved };
            if !more || moved < wanted {
                return Ok(converter.native_bytes());
            }
        }
    }

    /// Moves the part that starts `done` bytes into the access.
    async fn part(
        &self,
        channels: Option<&Channels<'_>>,
        done: usize,
        memory: &Buffer,
        more: bool,
        others_go_on: &mut bool,
    ) -> Result<usize> {
        let positions = self.at + done..self.at + done + memory.len();
        let part = Part { view: &self.view, direction: self.direction, memory, positions };
        let Some(channels) = channels else { return self.alone(&part).await };
        let moved;
        (moved, *others_go_on) = self.together(channels, &part, more).await;
        moved
    }
}
