//! Batches of system calls, and the thread that runs those of nonblocking operations.
//!
//! The thread starts when it is first needed, and touches nothing that the object lock guards.

use super::Direction;
use crate::endpoint::{node, note_activity};
use crate::lock::{self, Guarded};
use crate::progress::until;
use smallvec::SmallVec;
use std::cell::{Cell, OnceCell};
use std::collections::VecDeque;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Condvar, Mutex};
use tutti_datatype::StridedRun;
use tutti_sys::file::{File, Transfers};

/// One system call for this many bytes takes less time than waking the thread does.
pub const BRIEF: usize = 16 << 10;

type Order = (Batch, SyncSender<io::Result<usize>>);

struct Worker {
    /// The batches whose outcome has not been taken.
    pending: Cell<usize>,
}

static WORKER: Guarded<OnceCell<Worker>> = guarded!(OnceCell::new());

/// Not a channel, which wakes the thread with its lock held. On a shared core the thread would then wait for that lock.
static ORDERS: Mutex<VecDeque<Order>> = Mutex::new(VecDeque::new());
static HAS_ORDERS: Condvar = Condvar::new();
/// Whether the thread is running a batch. Relaxed: it only decides who yields.
static IS_BUSY: AtomicBool = AtomicBool::new(false);

pub struct Batch {
    file: *const File,
    direction: Direction,
    pieces: SmallVec<[(StridedRun, *mut u8); 2]>,
    len: usize,
    /// The offset of the lowest byte, and the one that follows the highest.
    start: isize,
    end: isize,
}

// SAFETY: `push`'s contract holds for any thread.
unsafe impl Send for Batch {}

impl Batch {
    pub fn new(file: &File, direction: Direction) -> Self {
        Self { file, direction, pieces: SmallVec::new(), len: 0, start: isize::MAX, end: 0 }
    }

    /// # Safety
    /// The file stays where it is, and the strided run's size in bytes at `memory` stays valid, until the batch has
    /// run.
    pub unsafe fn push(&mut self, strided_run: StridedRun, memory: *mut u8) {
        self.len += strided_run.size();
        self.start = self.start.min(strided_run.offset);
        self.end = self.end.max(strided_run.end());
        match self.pieces.last_mut() {
            Some((last @ StridedRun { count: 1, .. }, start))
                if strided_run.count == 1
                    && last.end() == strided_run.offset
                    && start.wrapping_add(last.width) == memory =>
            {
                last.width += strided_run.width;
            }
            _ => self.pieces.push((strided_run, memory)),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_brief(&self) -> bool {
        matches!(self.pieces[..], [(StridedRun { count: 1, width: ..=BRIEF, .. }, _)])
    }

    pub fn run(self) -> io::Result<usize> {
        if self.pieces.is_empty() {
            return Ok(0);
        }
        // SAFETY: `push`'s contract, and it has been called.
        let file = unsafe { &*self.file };
        file.access(self.direction, self.start as usize..self.end as usize, |transfers| {
            self.run_with(transfers)
        })
    }

    fn run_with(&self, transfers: &Transfers) -> io::Result<usize> {
        let mut done = 0;
        for &(strided_run, memory) in &self.pieces {
            for index in 0..strided_run.count {
                let (offset, memory) =
                    (strided_run.run_offset(index) as usize, memory.wrapping_add(index * strided_run.width));
                // SAFETY: `push`'s contract.
                let moved = unsafe { transfers.run(offset, memory, strided_run.width) }?;
                done += moved;
                if moved < strided_run.width {
                    return Ok(done);
                }
            }
        }
        Ok(done)
    }
}

fn next_order() -> Order {
    let orders = ORDERS.lock().and_then(|orders| HAS_ORDERS.wait_while(orders, |orders| orders.is_empty()));
    orders.expect("nobody panics here").pop_front().expect("there is one")
}

fn worker() -> io::Result<&'static Worker> {
    if let Some(worker) = WORKER.get() {
        return Ok(worker);
    }
    let bell = node().bell();
    tutti_sys::signals::spawn_deaf("tutti-io", move || {
        loop {
            let (batch, reply) = next_order();
            IS_BUSY.store(true, Relaxed);
            reply.send(batch.run()).expect("an operation waits for its batch");
            IS_BUSY.store(false, Relaxed);
            bell.ring();
        }
    })?;
    Ok(WORKER.get_or_init(|| Worker { pending: Cell::new(0) }))
}

/// Whether an access waits for the thread, and so will go on without any other rank.
pub fn is_working() -> bool {
    WORKER.get().is_some_and(|worker| worker.pending.get() > 0)
}

pub async fn run(batch: Batch) -> io::Result<usize> {
    // A limit may leave no room for another thread.
    let Ok(worker) = worker() else { return lock::unlocked(|| batch.run()) };
    let (reply, replies) = sync_channel(1);
    ORDERS.lock().expect("nobody panics here").push_back((batch, reply));
    HAS_ORDERS.notify_one();
    worker.pending.update(|pending| pending + 1);
    let mut is_first_look = true;
    let outcome = until(|| {
        // Until the thread has begun, it may need this core. The call that starts the access keeps it.
        if !std::mem::take(&mut is_first_look) && !IS_BUSY.load(Relaxed) {
            if let Ok(outcome) = replies.try_recv() {
                return Some(outcome);
            }
            lock::unlocked(std::thread::yield_now);
        }
        replies.try_recv().ok()
    })
    .await;
    worker.pending.update(|pending| pending - 1);
    note_activity();
    outcome
}
