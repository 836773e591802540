//! Noticing that a thread which waits has no core to itself, although ranks do not outnumber cores.
//!
//! The program may have more threads than cores, or the kernel may have woken one rank on another's core. Then the thread that is
//! waited for may be the one that spinning keeps out, and the kernel takes tens of milliseconds to part the two.

use crate::endpoint::{self, ENDPOINTS, EndpointId};
use crate::{lock, thread, world};
use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tutti_sys::cpus;

/// No yield that lets another thread run is over sooner.
const SHORTEST_SWITCH: Duration = Duration::from_micros(1);
/// The kernel may pass over a thread that has had more than its share, so a few yields must find the core free.
const FREE_YIELDS: u32 = 4;
/// One may be the kernel's own work.
const SWITCHES_TO_SHARE: u32 = 2;
const SWITCHES_TO_MOVE: u32 = 8;

/// Relaxed: it only decides how long a wait spins.
static IS_SHARED: [AtomicBool; ENDPOINTS] = [const { AtomicBool::new(false) }; _];

#[derive(Clone, Copy)]
struct Yields {
    /// Those that have let another thread run, since the core last counted as free.
    switched: u32,
    /// Those since the latest of them.
    free: u32,
}

impl Yields {
    const NONE: Self = Self { switched: 0, free: 0 };

    fn and(self, has_switched: bool) -> Self {
        match has_switched {
            true => Self { switched: self.switched.saturating_add(1), free: 0 },
            false if self.free + 1 < FREE_YIELDS => Self { free: self.free + 1, ..self },
            false => Self::NONE,
        }
    }

    fn show_shared_core(self) -> bool {
        self.switched >= SWITCHES_TO_SHARE
    }

    /// Ever more rarely, since it may not help.
    fn call_for_move(self) -> bool {
        self.free == 0 && self.switched >= SWITCHES_TO_MOVE && self.switched.is_power_of_two()
    }
}

per_thread!(static RECENT: Cell<Yields> = Cell::new(Yields::NONE));
per_thread!(static PREEMPTIONS: Cell<u64> = Cell::new(0));

/// Whether the thread that last waited for this endpoint took turns with another.
#[inline(always)]
pub(crate) fn is_shared(endpoint: EndpointId) -> bool {
    IS_SHARED[endpoint.number()].load(Relaxed)
}

/// For a yield in a wait for this endpoint.
pub(super) fn note_yield(endpoint: EndpointId, lasted: Duration) {
    // The time alone would mislead where system calls are slow.
    let count = (lasted >= SHORTEST_SWITCH).then(cpus::preemptions);
    let has_switched = count.is_some_and(|count| PREEMPTIONS.with(|last| last.replace(count)) != count);
    let yields = RECENT.with(Cell::get).and(has_switched);
    RECENT.with(|cell| cell.set(yields));
    if is_shared(endpoint) != yields.show_shared_core() {
        IS_SHARED[endpoint.number()].store(yields.show_shared_core(), Relaxed);
    }
    // Several threads would meet on that core. That is best only if they must take turns anyway: the peer then runs beside them.
    if yields.call_for_move() && (!thread::are_several() || has_one_core()) {
        lock::unlocked(|| endpoint::node().move_to_own_core());
    }
}

/// Whether the ranks fill their cores. Under a quota they may have more than they can keep busy, and then it is false.
#[cold]
fn has_one_core() -> bool {
    let (job, allowed) = (world::job(), cpus::allowed().map_or(usize::MAX, |it| it.len()));
    job.cores().max(allowed) <= job.local_ranks().len()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The state after each yield, of which an `x` has let another thread run.
    fn states(yields: &str) -> impl Iterator<Item = Yields> {
        yields.chars().scan(Yields::NONE, |state, it| {
            *state = state.and(it == 'x');
            Some(*state)
        })
    }

    #[test]
    fn a_core_counts_as_shared_until_several_yields_find_it_free() {
        let shown: String =
            states(".x....x.x...x.....").map(|it| if it.show_shared_core() { 's' } else { '.' }).collect();
        assert_eq!(shown, "........ssssssss..");
    }

    #[test]
    fn only_lasting_company_moves_a_thread_and_ever_more_rarely() {
        let moves = |yields: &str| {
            Vec::from_iter(states(yields).filter(|it| it.call_for_move()).map(|it| it.switched))
        };
        assert_eq!(moves(&"xx....".repeat(100)), [] as [u32; 0]);
        assert_eq!(moves(&"x..".repeat(100)), [8, 16, 32, 64]);
    }
}
