//! What the ranks of a file share: the shared file pointer and the lock of atomic mode, in the first rank's shared heap.

use super::agree;
use crate::Result;
use crate::coll::Team;
use crate::comm::Comm;
use crate::engine::{engine, note_activity};
use crate::lock;
use crate::progress::{block_on, until};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64};
use tutti_transport::{Reach, Region};

#[repr(C)]
struct Words {
    pointer: AtomicI64,
    is_locked: AtomicBool,
}

pub struct Shared {
    /// The first rank's process, and the words as it describes them.
    home: u32,
    region: Region,
}

impl Shared {
    pub fn new(comm: &Comm, pointer: i64) -> Result<Self> {
        let (host, len) = (engine().host(), size_of::<Words>());
        let start = (comm.rank() == 0).then(|| host.heap()?.allocate(len, align_of::<Words>())).flatten();
        // SAFETY: the block is new, and has the size and the alignment.
        start.inspect(|start| unsafe {
            start.cast::<Words>().write(Words { pointer: pointer.into(), is_locked: false.into() })
        });
        let words = start.map_or([0; 2], |start| host.region(start, len).to_words().map(|word| word as i64));
        let words = block_on(agree::greatest(&Team::blocking(comm), Ok(()), &words))?;
        Ok(Self {
            home: comm.group().process(0),
            region: Region::from_words([words[0] as u64, words[1] as u64]),
        })
    }

    fn own(&self) -> Option<*mut u8> {
        let is_own = self.home == crate::world::process() && self.region.heap_offset.is_some();
        is_own.then_some(self.region.address as *mut u8)
    }

    fn words(&self) -> Result<&Words> {
        let mapped = || match self
            .region
            .heap_offset
            .and_then(|_| engine().link(self.home).reach(self.region, size_of::<Words>()))?
        {
            Reach::Mapped(start) => Some(start),
            Reach::Kernel { .. } => None,
        };
        let start = self
            .own()
            .or_else(mapped)
            .ok_or_else(|| error!(NoMem, "there is no shared memory for the state of fh"))?;
        // SAFETY: the first rank keeps the words until every rank has closed the file.
        Ok(unsafe { &*start.cast() })
    }

    pub fn pointer(&self) -> Result<i64> {
        self.advance(0)
    }

    /// Gives the pointer as it was.
    pub fn advance(&self, etypes: i64) -> Result<i64> {
        Ok(self.words()?.pointer.fetch_add(etypes, Relaxed))
    }

    pub fn set_pointer(&self, to: i64) -> Result {
        self.words().map(|words| words.pointer.store(to, Relaxed))
    }

    pub async fn exclusively<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let is_locked = &self.words()?.is_locked;
        until(|| {
            // Pairs with the store below.
            let is_ours = !is_locked.swap(true, Acquire);
            if !is_ours {
                lock::unlocked(std::thread::yield_now);
                note_activity();
            }
            is_ours.then_some(())
        })
        .await;
        let outcome = work.await;
        // Pairs with the swap above.
        is_locked.store(false, Release);
        outcome
    }

    /// No rank uses the words any more.
    pub fn free(self) -> Result {
        self.own().inspect(|&start| _ = engine().host().heap().map(|heap| heap.free(start)));
        Ok(())
    }
}
