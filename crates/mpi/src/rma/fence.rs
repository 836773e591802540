//! `MPI_Win_fence`.
//!
//! In general, a rank waits until its targets have confirmed its operations, and then runs a barrier. A small group that uses
//! messages saves the confirmations: each rank sends every other a *notice*, which follows its operations down the link, and
//! leaves the fence when it has the notices of all others.
//!
//! A rank can then begin the next epoch while a target still lacks a third rank's notice, and the operations before it. Two
//! rules keep the epochs in order:
//!
//! - The target leaves the early frames in the link until it has every notice ([`Win::defers`]).
//! - Whatever reaches the target's memory without a frame first waits until the target has caught up ([`Win::await_caught_up`]).

use super::channel::Channel;
use super::{Assertions, Completion, Epoch, Flavor, Target, Win, wire};
use crate::Result;
use crate::coll::team;
use crate::endpoint::{node, primary};
use crate::group::Process;
use crate::progress::block_on;
use std::cell::Cell;
use tutti_engine::Lane;

/// Keeps one rank's fence from being taken for another's free.
pub(super) enum Occasion {
    Fence,
    Free,
}

/// A bit for each rank of a small group. Up to this size, a barrier too has each rank hear from every other.
type Ranks = u8;

/// What a rank knows of the fences that use notices.
#[derive(Default)]
pub(super) struct Fences {
    /// How many it has finished.
    count: Cell<u64>,
    /// It has sent its notices, and waits for the others'.
    is_waiting: Cell<bool>,
    has_deferred: Cell<bool>,
    /// The targets that may not yet have served what a third rank sent before the last fence.
    lagging: Cell<Ranks>,
    /// The targets whose memory this rank has ever reached without frames.
    direct: Cell<Ranks>,
    /// Those of them whose address the program has, so that it may load and store at any time.
    queried: Cell<Ranks>,
    /// The targets whose memory another rank reaches without frames. This rank has its operations on them confirmed before
    /// it sends its notices, which saves the other rank from asking after every fence.
    direct_for_others: Cell<Ranks>,
}

/// The last word of a notice.
#[derive(Clone, Copy, Default)]
pub(super) struct Notice {
    pub wants_answer: bool,
    /// The targets that have yet to confirm some of the sender's operations of this epoch.
    unconfirmed: Ranks,
    /// The sender's [`Fences::direct`].
    direct: Ranks,
}

impl Notice {
    fn to_word(self) -> u64 {
        u32::from_le_bytes([self.wants_answer.into(), self.unconfirmed, self.direct, 0]).into()
    }

    pub fn from_word(word: u64) -> Self {
        let [wants_answer, unconfirmed, direct, ..] = word.to_le_bytes();
        Self { wants_answer: wants_answer != 0, unconfirmed, direct }
    }
}

impl Target {
    /// A rank beyond a small group has none.
    #[inline(always)]
    fn bit(&self) -> Ranks {
        (1 as Ranks).unbounded_shl(self.rank as u32)
    }

    #[inline]
    fn is_in_fence(&self) -> bool {
        Channel::to(self.process).has_notice(wire::FENCED, self.window)
    }
}

impl Win {
    pub fn fence(&self, assertions: Assertions) -> Result {
        assertions.ensure_within(Assertions::OF_FENCE)?;
        if self.epoch.get() != Epoch::FencedAndUsed {
            self.ensure_no_access()?;
        }
        self.ensure_not_exposed()?;
        let result = if self.fences_by_notices() {
            self.fence_by_notices()
        } else {
            self.settle_all(Completion::Remote).and(self.barrier(Occasion::Fence))
        };
        self.epoch.set(if assertions.has(Assertions::NO_SUCCEED) { Epoch::Closed } else { Epoch::Fenced });
        self.ensure_whole().and(result)
    }

    pub(super) fn barrier(&self, occasion: Occasion) -> Result {
        let context = self.members().context.lane(Lane::Collective);
        Ok(block_on(team::of_group(&self.group, self.rank, context, occasion as i32).barrier())?)
    }

    /// The origins of a dynamic window need confirmations in any case, to learn of operations that were refused.
    #[inline(always)]
    pub(super) fn fences_by_notices(&self) -> bool {
        self.group.size() <= Ranks::BITS as usize
            && !self.members().is_mapped
            && self.flavor != Flavor::Dynamic
    }

    #[inline(always)]
    fn others(&self) -> impl Iterator<Item = &Target> {
        (0..self.group.size()).filter(|&rank| rank != self.rank).map(|rank| self.target_at(rank))
    }

    fn fence_by_notices(&self) -> Result {
        let fences = &self.fences;
        self.await_needed_answers();
        let queued = self.send_notices();
        fences.is_waiting.set(true);
        self.await_call(|| match self.others().find(|target| !target.is_in_fence()) {
            Some(late) => {
                late.note_wanted(wire::FENCED);
                None
            }
            None => Some(()),
        })?;
        self.take_notices();
        if fences.has_deferred.take() {
            // The origins may be waiting, and the program may now stay outside MPI for long.
            primary(|engine| engine.poll(false));
        }
        if queued | fences.queried.get() == 0 {
            return Ok(());
        }
        for target in self.others() {
            if queued & target.bit() != 0 {
                // Nothing would send the notice once the program has left MPI.
                Channel::to(target.process).await_confirmation(target.frames.sent.get());
            }
            if fences.queried.get() & target.bit() != 0 {
                self.await_caught_up(target);
            }
        }
        Ok(())
    }

    /// Waits for what has been fetched, and for the operations that a load or store could overtake.
    fn await_needed_answers(&self) {
        let strict = self.fences.queried.get() | self.fences.direct_for_others.get();
        let last = |target: &Target| {
            target.last_frame(if strict & target.bit() != 0 { Completion::Remote } else { Completion::Local })
        };
        if strict != 0 {
            self.others().for_each(|target| Channel::to(target.process).seek_confirmation(last(target)));
        }
        for target in self.others() {
            Channel::to(target.process).await_confirmation(last(target));
            target.await_accesses();
        }
    }

    /// Gives the ranks whose notices had to be queued, for lack of room in the link.
    ///
    /// It never waits, so no other thread's frame gets between two notices. Otherwise the fences of two windows could each have
    /// a notice stuck behind a frame that the other defers.
    fn send_notices(&self) -> Ranks {
        let (mut notice, mut queued) = (Notice { direct: self.fences.direct.get(), ..Notice::default() }, 0);
        for target in self.others() {
            let last = target.frames.sent.get();
            // The target's notice will prove that it has served the frames of earlier epochs.
            if target.frames.fenced.replace(last) != last && !Channel::to(target.process).has_confirmed(last)
            {
                notice.unconfirmed |= target.bit();
            }
        }
        for target in self.others() {
            let channel = Channel::to(target.process);
            // A copy by the kernel in the next epoch needs this answer, which will be there by then.
            let wants_answer = target.size >= tutti_engine::Chooser::SHORTEST
                && !channel.has_confirmed(target.frames.fenced.get())
                && !node().is_remote(target.process);
            if wants_answer || channel.try_tell(wire::FENCED, self.handle, notice.to_word()).is_none() {
                let word = Notice { wants_answer: true, ..notice }.to_word();
                let (number, is_queued) = channel.ask_without_waiting(wire::FENCED, self.handle, word);
                self.note_sent(target, number);
                if is_queued {
                    queued |= target.bit();
                }
            }
        }
        queued
    }

    fn take_notices(&self) {
        let (fences, mut lagging) = (&self.fences, 0);
        for target in self.others() {
            let word = Channel::to(target.process).take_notice(wire::FENCED, target.window);
            let notice = Notice::from_word(word.expect("every notice has come"));
            lagging |= notice.unconfirmed;
            fences.direct_for_others.update(|ranks| ranks | notice.direct);
        }
        fences.lagging.set(lagging);
        fences.count.update(|count| count + 1);
        fences.is_waiting.set(false);
    }

    /// Whether a frame from `origin` for this window must stay in its link, because it belongs to the next epoch.
    ///
    /// The origin has left the fence, so every rank has sent its notices, and the frame waits for nobody's program.
    pub(super) fn defers(&self, origin: Process) -> bool {
        let is_early = self.fences.is_waiting.get()
            && self.ensure_whole().is_ok()
            && self.others().any(|target| !target.is_in_fence())
            && self.others().any(|target| target.process == origin && target.is_in_fence());
        self.fences.has_deferred.update(|has_deferred| has_deferred || is_early);
        is_early
    }

    pub(super) fn has_finished_fence(&self, number: u64) -> bool {
        self.fences.count.get() >= number || self.ensure_whole().is_err()
    }

    /// Waits until the target has served every rank's operations from before the last fence. It comes before each access to
    /// the target's memory that takes no frame.
    pub(super) fn await_caught_up(&self, target: &Target) {
        Channel::to(target.process).await_confirmation(self.catch_up(target));
    }

    /// The same without the wait. Gives the number of the frame whose confirmation will show it.
    pub(super) fn catch_up(&self, target: &Target) -> u64 {
        let (fences, channel) = (&self.fences, Channel::to(target.process));
        fences.direct.update(|ranks| ranks | target.bit());
        if fences.lagging.get() & target.bit() != 0 {
            let fence = fences.count.get();
            let number = channel.ask(wire::CATCH_UP, target.window, fence);
            self.note_sent(target, number);
            target.frames.catching_up.set(number);
            // Another thread may have made the next fence meanwhile.
            if fences.count.get() == fence {
                fences.lagging.update(|ranks| ranks & !target.bit());
            }
        }
        let number = target.frames.fenced.get().max(target.frames.catching_up.get());
        channel.seek_confirmation(number);
        number
    }

    /// For when the program gets the address of the target's memory. From now on, each fence waits for the target.
    pub(super) fn note_queried(&self, target: &Target) {
        self.fences.queried.update(|ranks| ranks | target.bit());
        self.await_caught_up(target);
    }
}
