//! One rank's events. They wait in a temporary file, so memory does not grow with the run.

use hashbrown::HashMap;
use std::fs::File;
use std::io::{self, Seek};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use tutti_engine::Envelope;
use tutti_mpi::Result;
use tutti_mpi::group::Process;
use tutti_mpi::report::{self, Warning};
use tutti_profile::{Event, spool};
use tutti_sys::hash::stable_hash;

const EVENTS_A_BATCH: usize = 8192;
/// Messages get arrows for so many combinations of communicator, peer and tag.
const MOST_SERIES: usize = 200_000;

pub(super) struct Trace {
    batch: Vec<Event>,
    /// Earlier batches, each after its length.
    spool: File,
    spooled: usize,
    has_failed: bool,
    /// How many messages have gone with each envelope and receiver, at one end. They are matched in the order they are sent.
    series: HashMap<(Envelope, Process, bool), u64>,
}

/// A small number for this thread.
pub(super) fn thread() -> u32 {
    static THREADS: AtomicU32 = AtomicU32::new(0);
    // Relaxed: it orders nothing else.
    thread_local!(static NUMBER: u32 = THREADS.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}

impl Trace {
    pub fn new() -> Result<Self> {
        let spool = tempfile::tempfile().map_err(|cause| {
            error!(Other, "the trace needs a file in {}: {cause}", std::env::temp_dir().display())
        })?;
        Ok(Self { batch: Vec::new(), spool, spooled: 0, has_failed: false, series: HashMap::new() })
    }

    pub fn add(&mut self, event: Event) {
        if self.has_failed {
            return;
        }
        self.batch.push(event);
        if self.batch.len() == EVENTS_A_BATCH
            && let Err(cause) = self.spool_batch()
        {
            self.has_failed = true;
            let directory = std::env::temp_dir();
            report::warn(Warning::ShortTrace, || {
                format!("the trace ends here, since it cannot be kept in {}: {cause}", directory.display())
            });
        }
    }

    /// A thread of the library's own has no call, and gives no time. Its arrows go on the track of the first thread.
    pub fn add_arrow(&mut self, envelope: Envelope, receiver: Process, is_head: bool, time: Option<u64>) {
        let key = (envelope, receiver, is_head);
        if self.series.len() == MOST_SERIES && !self.series.contains_key(&key) {
            return;
        }
        let count = self.series.entry(key).or_default();
        *count += 1;
        let number = stable_hash((envelope, receiver, *count));
        let (thread, time) = time.map_or_else(|| (0, super::now()), |time| (thread(), time));
        self.add(Event::Arrow { thread, time, number, is_head });
    }

    fn spool_batch(&mut self) -> io::Result<()> {
        let bytes = super::encode(&self.batch);
        spool::write_piece(&mut self.spool, &bytes)?;
        self.batch.clear();
        self.spooled += 1;
        Ok(())
    }

    /// Every batch, encoded.
    pub fn into_batches(mut self) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        let last = super::encode(&self.batch);
        let read = move |index| {
            if index == 0 {
                self.spool.rewind()?;
            }
            spool::read_piece(&mut self.spool)
        };
        (0..self.spooled).map(read).chain([Ok(last)])
    }
}
