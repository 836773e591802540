//! Work that one of the program's streams orders.
//!
//! The stream itself copies the data to and from pinned memory, writes a word there when an operation may start, and waits for
//! another. So the operation itself needs no call of the driver's, whose work could end up behind that wait.

use crate::context::Context;
use crate::direction::Direction;
use crate::driver::{self, Address, Handle, output};
use crate::error::{Error, Result};
use crate::kernels::{Kernel, WIDEST_MOVE};
use crate::memory::Memory;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};
use tutti_sys::published::Published;

/// The words of a stage. Each holds the number of its latest use that has come so far.
#[derive(Clone, Copy)]
enum Word {
    Ready,
    Done,
    Released,
}

/// The data follows the words, aligned for any element.
const HEADER: usize = 256;
const SMALLEST_STAGE: usize = 4 << 10;

/// The stages that are not in use, or will not be once their streams have come so far. Each has its last stream's number.
static IDLE: Mutex<Vec<(u64, Stage)>> = Mutex::new(Vec::new());

pub struct Stream {
    context: Arc<Context>,
    handle: Handle,
    /// Unlike the handle, it is never another stream's.
    number: u64,
}

/// The pinned memory of one operation.
pub struct Stage {
    context: Arc<Context>,
    signal: Signal,
    room: usize,
}

/// The host's end of one use of a stage.
#[derive(Clone, Copy)]
pub struct Signal {
    start: Address,
    serial: u32,
}

impl Signal {
    fn word(self, word: Word) -> &'static Published<AtomicU32> {
        // SAFETY: a stage starts with its words, and is never freed.
        unsafe { &*std::ptr::with_exposed_provenance::<Published<AtomicU32>>(self.start).add(word as usize) }
    }

    fn shows(self, word: Word) -> bool {
        // The stream's write has a memory barrier before it.
        self.word(word).get() == self.serial
    }

    /// Whether the stream has come to the operation.
    pub fn is_ready(self) -> bool {
        self.shows(Word::Ready)
    }

    /// Lets the stream go on.
    pub fn finish(self) {
        self.word(Word::Done).set(self.serial);
    }
}

impl Stage {
    pub fn data(&self) -> Address {
        self.signal.start + HEADER
    }
}

impl Stream {
    pub(crate) fn new(context: Arc<Context>, handle: Handle) -> Self {
        static STREAMS: AtomicU64 = AtomicU64::new(0);
        // No kernel is loaded while a stream waits, and without these a plain call would make a copy for each block.
        (0..=WIDEST_MOVE.ilog2()).for_each(|power| _ = context.kernel(Kernel::Move(1 << power)));
        // Relaxed: the numbers only have to differ.
        Self { context, handle, number: STREAMS.fetch_add(1, Relaxed) }
    }

    /// Room for `len` bytes. The stream's own earlier stages serve at once, since it orders their uses.
    pub fn stage(&self, len: usize) -> Result<Stage> {
        // SAFETY: the call writes one integer.
        let capture = self
            .context
            .enter(|driver| output(|it| unsafe { driver.cuStreamIsCapturing(self.handle, it) }))?;
        if capture != 0 {
            return Err(Error::Driver(
                "a graph is being captured from it, which cannot hold an MPI call".into(),
            ));
        }
        let room = len.next_power_of_two().max(SMALLEST_STAGE);
        let suits = |(last, stage): &(u64, Stage)| {
            let is_ordered = *last == self.number && self.handle != driver::STREAM_PER_THREAD;
            stage.room == room
                && Arc::ptr_eq(&stage.context, &self.context)
                && (is_ordered || stage.signal.shows(Word::Released))
        };
        let mut idle = IDLE.lock().unwrap();
        if let Some(index) = idle.iter().position(suits) {
            let (_, mut stage) = idle.swap_remove(index);
            stage.signal.serial = stage.signal.serial.wrapping_add(1);
            return Ok(stage);
        }
        drop(idle);
        let flags = driver::MEMHOSTALLOC_PORTABLE_DEVICEMAP;
        // SAFETY: the call writes one word.
        let start = self
            .context
            .enter(|driver| output(|it| unsafe { driver.cuMemHostAlloc(it, HEADER + room, flags) }))?;
        let signal = Signal { start, serial: 1 };
        [Word::Ready, Word::Done, Word::Released].into_iter().for_each(|word| signal.word(word).set(0));
        Ok(Stage { context: self.context.clone(), signal, room })
    }

    /// Has the stream pack all of `memory` into the stage from `at` on, or unpack it from there.
    pub fn copy(&self, direction: Direction, memory: &Memory, stage: &Stage, at: usize) -> Result {
        assert!(at + memory.len <= stage.room);
        let (queue, strided_runs) = (self.context.queue(self.handle), memory.strided_runs(&(0..memory.len)));
        // SAFETY: the stage has room, and the program lends the memory until its stream has passed the operation.
        unsafe { memory.copy_strided_runs(queue, direction, strided_runs, stage.data() + at) }
    }

    /// Has the stream tell the host when it has come here.
    pub fn announce(&self, stage: &Stage) -> Result<Signal> {
        self.write(stage.signal, Word::Ready).map(|()| stage.signal)
    }

    /// Has the stream wait for [`Signal::finish`].
    pub fn wait(&self, &Stage { signal, .. }: &Stage) -> Result {
        self.context.waits.add(signal.word(Word::Done), signal.serial);
        let word = std::ptr::from_ref(signal.word(Word::Done)).addr();
        // SAFETY: the word is pinned, and has the same address on the device.
        self.context
            .enter(|driver| unsafe { driver.cuStreamWaitValue32_v2(self.handle, word, signal.serial, 0) })
    }

    /// For after the wait, and the copies that follow it.
    pub fn release(&self, stage: Stage) -> Result {
        self.write(stage.signal, Word::Released).map(|()| IDLE.lock().unwrap().push((self.number, stage)))
    }

    fn write(&self, signal: Signal, word: Word) -> Result {
        let word = std::ptr::from_ref(signal.word(word)).addr();
        // SAFETY: as in `wait`.
        self.context
            .enter(|driver| unsafe { driver.cuStreamWriteValue32_v2(self.handle, word, signal.serial, 0) })
    }
}
