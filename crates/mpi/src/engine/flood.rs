//! Slowing a sender that runs far ahead of its receiver.
//!
//! Past a limit, messages that have no receive are left in their ring, which makes the sender wait. They cannot be left
//! there for ever, since the program may depend on a send behind them, so they are let in at a trickle. A sender from
//! which this process awaits something is not slowed at all.

use super::wire::Envelope;
use crate::arg::ANY_SOURCE;
use crate::lock::Global;
use crate::stall;
use std::cell::Cell;
use std::time::{Duration, Instant};

/// While this many bytes of messages wait for their receives, senders only offer all but short ones, and those trickle.
pub const LIMIT: usize = 32 << 20;
/// What a message costs besides its bytes.
pub const ENTRY: usize = 40;
/// Some 16 MiB a second.
const TIME_A_BYTE: Duration = Duration::from_nanos(60);
/// Time that is not used is saved up to this much, which covers a waiting rank's sleep.
const SAVINGS: Duration = tutti_job::watch::LONGEST_SLEEP;
/// Only the oldest receives are looked at.
const RECEIVES_SEEN: usize = 16;

static PROBED: Global<Cell<Option<Envelope>>> = Global::new(Cell::new(None));
/// The time up to which the trickle has been used.
static SPENT: Global<Cell<Option<Instant>>> = Global::new(Cell::new(None));

/// Remembers a probe that has found nothing.
#[inline]
pub fn note_probe(pattern: Envelope) {
    PROBED.set(Some(pattern));
}

#[cold]
pub fn admits(message: Envelope, len: usize, posted: impl Iterator<Item = Envelope>) -> bool {
    let is_from_sender = |pattern: Envelope| [ANY_SOURCE, message.source()].contains(&pattern.source());
    // A rank must not answer for a deadlock proof while a frame waits for it.
    if posted.take(RECEIVES_SEEN).chain(PROBED.get()).any(is_from_sender) || stall::is_listening() {
        return true;
    }
    let now = Instant::now();
    let spent = SPENT.get().map_or(now, |spent| spent.max(now - SAVINGS));
    SPENT.set(Some(if spent > now { spent } else { spent + TIME_A_BYTE * (ENTRY + len) as u32 }));
    spent <= now
}
