//! When a process may take its rank: once a debugger lets it, and once the MPI program before it has ended on every rank.
//!
//! A rank may be a script that runs several programs in turn. For each but the first, the supervisor makes the segment as new.

use super::Job;
use crate::{RankLine, State};
use rustix::process::Pid;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;
use tutti_sys::sync::{AtomicBool, AtomicU32};
use tutti_sys::{family, futex};

/// SeqCst, throughout: a process that finds its line free must then find the job held, or else renewed whole.
#[derive(Default)]
#[repr(C)]
pub(super) struct Turns {
    is_held: AtomicU32,
    /// How many programs have had the job before the present one.
    current: AtomicU32,
    /// The latest turn that a process waits for.
    wanted: AtomicU32,
    may_renew: AtomicBool,
}

fn await_change(word: &AtomicU32, value: u32) {
    while word.load(SeqCst) == value {
        futex::wait(word, value, Duration::MAX);
    }
}

impl Job {
    /// Keeps the processes that join from going on.
    pub fn hold(&self) {
        self.header().turns.is_held.store(1, SeqCst);
    }

    pub fn release(&self) {
        self.header().turns.is_held.store(0, SeqCst);
        futex::wake_all(&self.header().turns.is_held);
    }

    pub fn turn(&self) -> u32 {
        self.header().turns.current.load(SeqCst)
    }

    /// [`Self::take_line`], which waits for the next turn if an earlier program has been the rank.
    pub(crate) fn take_turn(&self, rank: usize) -> Result<(), i32> {
        let turns = &self.header().turns;
        loop {
            let turn = self.turn();
            let Err(holder) = self.take_line(rank) else { break };
            let has_ended = Pid::from_raw(holder).is_some_and(family::has_ended);
            if !has_ended || self.size() == 1 || !self.is_renewable() {
                return Err(holder);
            }
            turns.wanted.fetch_max(turn + 1, SeqCst);
            self.alert_supervisor();
            await_change(&turns.current, turn);
        }
        await_change(&turns.is_held, 1);
        Ok(())
    }

    /// Says that the supervisor calls [`Self::renew`].
    pub fn allow_renewal(&self) {
        self.header().turns.may_renew.store(true, SeqCst);
    }

    fn is_renewable(&self) -> bool {
        self.header().turns.may_renew.load(SeqCst)
    }

    /// If a process waits for the next turn and the present one is over, frees the lines. Tells whether it has.
    pub fn renew(&self) -> bool {
        let turns = &self.header().turns;
        let has_left =
            |line: &RankLine| line.state() == State::Finalized && (line.pid() == 0 || line.has_ended());
        if turns.wanted.load(SeqCst) <= self.turn() || !self.lines().iter().all(has_left) {
            return false;
        }
        self.hold();
        self.segment.discard_from(self.free_offset());
        for rank in 0..self.size() {
            self.forget_address(rank);
            self.note(rank).clear();
            let line = self.line(rank);
            line.set_state(State::Starting);
            // Relaxed: the store after them publishes them.
            line.wrapped.store(false, Relaxed);
            line.in_world.store(false, Relaxed);
            line.pid.store(0, SeqCst);
        }
        turns.current.fetch_add(1, SeqCst);
        futex::wake_all(&turns.current);
        self.release();
        true
    }
}
