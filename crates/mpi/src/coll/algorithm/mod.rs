//! The algorithms, within one group. `n` is its size, and a hop is one frame's latency.
//!
//! Those whose names end in `here` treat all ranks alike. On several hosts, `levels` puts two such steps together.

mod direct;
mod halving;
mod islands;
mod levels;
mod reduce;
mod relay;
mod scan;
mod spread;

pub use islands::Geography;
pub(super) use reduce::Keep;
pub(super) use scan::Scan;

use super::team::{Ranks, STAGED_LIMIT, Team};
use crate::comm::Comm;

/// How many ranks meet in one step of a tree. Frames to different ranks travel side by side, so a wide step takes hardly
/// longer than a narrow one, and when ranks outnumber cores every step costs a round of the scheduler.
const RADIX: usize = 8;

/// Whether `len` bytes reach every rank of `comm` in one hop, as a frame of its own.
#[inline(always)]
pub fn is_one_hop(comm: &Comm, len: usize) -> bool {
    !comm.is_inter() && comm.size() <= RADIX && len < STAGED_LIMIT
}

impl Team<'_> {
    /// The ranks that meet at the level of the tree where each stands for `span` ranks, if this one gets that far.
    #[inline(always)]
    fn siblings(&self, span: usize) -> Ranks {
        let first = self.rank & !(span * RADIX - 1);
        Ranks {
            first,
            step: span,
            count: RADIX.min((self.size() - first + span - 1) >> span.trailing_zeros()),
        }
    }

    /// Whether the ranks that meet at this level stand for everybody.
    #[inline(always)]
    fn is_top(&self, span: usize) -> bool {
        span * RADIX >= self.size()
    }
}
