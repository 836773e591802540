//! What ranks and their supervisor tell each other as they join and end.

use super::Job;
use rustix::process::{getpid, getppid, test_kill_process};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

impl Job {
    /// Records that a rank has ended without calling `MPI_Init`, so that any rank that calls it would wait for ever.
    pub fn note_exit_without_init(&self) {
        // SeqCst: with `enter_world`, either the supervisor sees the rank's flag or the rank sees this one.
        self.header().has_exit_without_init.store(true, SeqCst);
    }

    /// Records that a rank has called `MPI_Init`.
    pub fn enter_world(&self, rank: usize) {
        // SeqCst, here and on `has_exit_without_init`: see `note_exit_without_init`.
        self.line(rank).in_world.store(true, SeqCst);
        if self.header().has_exit_without_init.load(SeqCst) || self.hosts() > 1 {
            self.alert_supervisor();
        }
    }

    /// Records that a rank which has aborted will not exit by itself.
    pub fn hold_rank(&self, rank: usize) {
        // Release: pairs with `is_held`.
        self.line(rank).is_held.store(true, Release);
        self.alert_supervisor();
    }

    /// Makes this process the given rank, or tells which process already is.
    pub(crate) fn take_line(&self, rank: usize) -> Result<(), i32> {
        let line = self.line(rank);
        // Acquire: pairs with the store that frees the line in `renew`. The store to `wrapped` publishes the number.
        line.pid.compare_exchange(0, getpid().as_raw_pid(), Acquire, Relaxed)?;
        if let Some(supervisor) = self.supervisor() {
            // From another PID namespace the supervisor is out of sight, and our pid means nothing to it.
            let wrapped = getppid() != Some(supervisor) && test_kill_process(supervisor).is_ok();
            // Release: pairs with `is_wrapped`.
            line.wrapped.store(wrapped, Release);
            if wrapped {
                self.alert_supervisor();
            }
        }
        Ok(())
    }
}
