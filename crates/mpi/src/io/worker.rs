//! Batches of system calls, and the thread that runs those of nonblocking operations.
//!
//! The thread starts when it is first needed, and touches nothing that the library's lock guards.

use super::Direction;
use crate::engine::{engine, note_activity};
use crate::lock::Global;
use crate::progress::until;
use smallvec::SmallVec;
use std::cell::OnceCell;
use std::io;
use std::os::fd::RawFd;
use std::sync::mpsc::{Sender, SyncSender, channel, sync_channel};
use tutti_datatype::Comb;
use tutti_sys::file;

const BRIEF: usize = 16 << 10;

type Order = (Batch, SyncSender<io::Result<usize>>);

static ORDERS: Global<OnceCell<Sender<Order>>> = Global::new(OnceCell::new());

pub struct Batch {
    fd: RawFd,
    direction: Direction,
    pieces: SmallVec<[(Comb, *mut u8); 2]>,
    len: usize,
    /// The offset that follows the highest byte.
    end: isize,
}

// SAFETY: `push`'s contract holds for any thread.
unsafe impl Send for Batch {}

impl Batch {
    pub fn new(fd: RawFd, direction: Direction) -> Self {
        Self { fd, direction, pieces: SmallVec::new(), len: 0, end: 0 }
    }

    /// # Safety
    /// The descriptor stays open, and the comb's size in bytes at `memory` stays valid, until the batch has run.
    pub unsafe fn push(&mut self, comb: Comb, memory: *mut u8) {
        self.len += comb.size();
        self.end = self.end.max(comb.end());
        match self.pieces.last_mut() {
            Some((last @ Comb { count: 1, .. }, start))
                if comb.count == 1
                    && last.end() == comb.offset
                    && start.wrapping_add(last.width) == memory =>
            {
                last.width += comb.width;
            }
            _ => self.pieces.push((comb, memory)),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it is one system call that takes less time than waking the thread does.
    pub fn is_brief(&self) -> bool {
        matches!(self.pieces[..], [(Comb { count: 1, width: ..=BRIEF, .. }, _)])
    }

    pub fn run(self) -> io::Result<usize> {
        if self.direction == Direction::Write {
            file::ensure_within_limit(self.end as usize)?;
        }
        let mut done = 0;
        for (comb, memory) in self.pieces {
            for index in 0..comb.count {
                let (offset, memory) = (comb.tooth(index) as usize, memory.wrapping_add(index * comb.width));
                // SAFETY: `push`'s contract.
                let moved = unsafe { file::transfer(self.fd, self.direction, offset, memory, comb.width) }?;
                done += moved;
                if moved < comb.width {
                    return Ok(done);
                }
            }
        }
        Ok(done)
    }
}

fn orders() -> io::Result<&'static Sender<Order>> {
    if let Some(orders) = ORDERS.get() {
        return Ok(orders);
    }
    let ((orders, queue), bell) = (channel::<Order>(), engine().host().bell());
    tutti_sys::signals::spawn_deaf("tutti-io", move || {
        for (batch, reply) in queue {
            reply.send(batch.run()).expect("an operation waits for its batch");
            bell.ring();
        }
    })?;
    Ok(ORDERS.get_or_init(|| orders))
}

pub async fn run(batch: Batch) -> io::Result<usize> {
    let (reply, replies) = sync_channel(1);
    orders()?.send((batch, reply)).expect("the worker never ends");
    let outcome = until(|| replies.try_recv().ok()).await;
    note_activity();
    outcome
}
