//! Sends that finish only thanks to buffering.
//!
//! A standard send that would be buffered is *withheld*: it goes from a copy, and waits for its receive. If a deadlock is
//! then proved in which one waits, that is the finding, and the job goes on with its sends buffered as usual.

use super::{State, report, state};
use crate::comm::Comm;
use crate::engine::{Context, Envelope, engine};
use crate::lock::Global;
use crate::p2p::Mode;
use crate::report::Warning;
use crate::request::Request;
use crate::{Handle, world};
use hashbrown::HashMap;
use std::cell::Cell;
use std::time::{Duration, Instant};

const REMARK: &str = "this send finishes only thanks to buffering, which MPI does not promise";
/// Nothing proves a deadlock among ranks that poll, so a rank that has polled in vain for this long gives up withholding.
const POLLING_LIMIT: Duration = Duration::from_secs(2);

/// Each request's context and tag.
static WITHHELD: State<HashMap<Handle, (Context, i32)>> = state();
static HAS_GIVEN_UP: Global<Cell<bool>> = Global::new(Cell::new(false));
static POLLING_SINCE: Global<Cell<Option<Instant>>> = Global::new(Cell::new(None));

/// The mode in which a send of `len` bytes is made.
pub fn mode_for(mode: Mode, len: usize, comm: &Comm) -> Mode {
    let is_buffered = mode == Mode::Standard && len <= engine().eager_limit();
    if is_buffered && !HAS_GIVEN_UP.get() && !comm.spans_jobs() { Mode::Withheld } else { mode }
}

pub fn note(request: Handle, mode: Mode, tag: i32, comm: &Comm) {
    if mode == Mode::Withheld {
        WITHHELD.borrow_mut().insert(request, (comm.context(), tag));
    }
}

pub fn forget(request: Handle) {
    WITHHELD.borrow_mut().remove(&request);
    POLLING_SINCE.set(None);
}

pub(crate) fn is_withholding() -> bool {
    !HAS_GIVEN_UP.get()
}

fn give_up() {
    HAS_GIVEN_UP.set(true);
    WITHHELD.take().into_keys().for_each(Request::complete_early);
}

/// For a test that has found nothing.
pub fn note_poll() {
    if !WITHHELD.borrow().is_empty() {
        let since = POLLING_SINCE.get().unwrap_or_else(Instant::now);
        POLLING_SINCE.set(Some(since));
        if since.elapsed() > POLLING_LIMIT {
            give_up();
        }
    }
}

/// For a wait that has stalled.
pub(crate) fn note_stall() {
    if super::is_on() && world::job().desk().has_warned(Warning::Buffering as u32) {
        give_up();
    }
}

/// What a deadlock report should add about a send that waits for its receive.
pub(crate) fn remark_on(message: Envelope) -> Option<String> {
    WITHHELD.borrow().values().any(|&it| it == (message.context, message.tag())).then(|| REMARK.into())
}

/// Whether a deadlock is the checker's own doing. If so, it has been reported, and the stalled ranks will end it.
pub(crate) fn excuses(deadlock: &str) -> bool {
    let is_ours = deadlock.contains(REMARK);
    if is_ours && world::job().desk().claim_warning(Warning::Buffering as u32) {
        report::finding_in_words(&format!("without buffering, a {deadlock}"));
    }
    is_ours
}
