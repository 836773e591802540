//! One agreement, at one rank: votes go up the tree of survivors, and the root's decision comes down. That takes twice the depth of
//! the tree, and a few hops more for each rank that dies meanwhile.
//!
//! A rank always keeps its present parent informed: of its vote once all its children have voted, and of the decision once it has
//! one. So a new root hears of any survivor's decision before it can make another. This rests on ranks being declared failed only
//! when they are dead, and on nothing from them being read afterwards.
//!
//! While no rank is known to have failed, the root and its children, which are the *top* of the tree, save a hop: they share their
//! votes with each other, and each decides by itself. One that learns of a failure informs its parent as above. If that is of a vote,
//! it gives up deciding by itself, so the root decides otherwise only if no survivor has decided or will.

use super::survivors::Survivors;
use smallvec::SmallVec;
use tutti_engine::Context;
use tutti_sys::hash::stable_hash;

/// What a rank proposes, or what several have proposed together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vote {
    /// The conjunction of each group's flags.
    pub flags: [u32; 2],
    /// The least of the contexts that the ranks have drawn.
    pub(super) number: u64,
    /// The ranks that some voter knows to have failed, in order. Those that have not voted are among them.
    pub failed: Vec<usize>,
    /// Those whose failure every voter had acknowledged, in order.
    pub(super) acknowledged: Vec<usize>,
    /// Every voter has had the decisions of the agreements before this one.
    pub(super) oldest_open: u64,
}

impl Vote {
    #[inline]
    fn merge(&mut self, other: &Self) {
        self.flags = [0, 1].map(|side| self.flags[side] & other.flags[side]);
        self.number = self.number.min(other.number);
        self.add_failed(&other.failed);
        self.acknowledged.retain(|rank| other.acknowledged.binary_search(rank).is_ok());
        self.oldest_open = self.oldest_open.min(other.oldest_open);
    }

    #[inline]
    fn add_failed(&mut self, ranks: &[usize]) {
        if !ranks.is_empty() {
            self.failed.extend(ranks);
            self.failed.sort_unstable();
            self.failed.dedup();
        }
    }

    /// For a communicator of the ranks that have not failed. A rank that has decided otherwise and then died may have sent
    /// messages on its own version, so each set of ranks gets another.
    pub fn context(&self) -> Context {
        Context(self.number).in_epoch(stable_hash(&self.failed))
    }

    /// The first rank whose failure some voter had not acknowledged.
    #[inline]
    pub fn unacknowledged(&self) -> Option<usize> {
        self.failed.iter().copied().find(|rank| self.acknowledged.binary_search(rank).is_err())
    }
}

/// Why a rank sends another a vote.
#[derive(Clone, Copy)]
pub(super) enum Step {
    /// It is for the parent.
    Report,
    /// It is for the other ranks of the top.
    Share,
    Decision,
}

#[derive(Default)]
pub(super) struct Agreement {
    pub number: u64,
    votes: Option<Vote>,
    has_voted: bool,
    /// A bit for each rank of the top that has shared its vote.
    sharers: u32,
    pub is_decided: bool,
    /// Whoever began it here has fetched the decision.
    pub is_fetched: bool,
    /// The other ranks that have reported here, and have not been told the decision.
    voters: SmallVec<[usize; 8]>,
    /// The parent that knows all that it must.
    informed: Option<usize>,
}

impl Agreement {
    /// The number of the agreement that all ranks have freed the communicator. Until then, each may have to answer the others.
    /// Nobody is in a hurry for it, so it takes the way with the fewest frames.
    pub const LAST: u64 = u64::MAX;

    pub fn new(number: u64) -> Self {
        Self { number, ..Self::default() }
    }

    pub fn decision(&self) -> Option<&Vote> {
        self.votes.as_ref().filter(|_| self.is_decided)
    }

    /// Counts this rank's own vote.
    #[inline]
    pub fn vote(&mut self, vote: &Vote) {
        self.has_voted = true;
        self.count(vote);
    }

    #[inline]
    pub fn hear(&mut self, sender: usize, step: Step, vote: &Vote) {
        match step {
            Step::Report => self.voters.push(sender),
            Step::Share => self.sharers |= 1 << sender,
            Step::Decision if self.is_decided => {}
            Step::Decision => {
                (self.votes, self.informed, self.is_decided) = (Some(vote.clone()), Some(sender), true)
            }
        }
        self.count(vote);
    }

    #[inline]
    fn count(&mut self, vote: &Vote) {
        match &mut self.votes {
            Some(_) if self.is_decided => {}
            Some(votes) => votes.merge(vote),
            none => *none = Some(vote.clone()),
        }
    }

    /// Sends what is due after any change. `send` gets the rank to send to.
    #[inline]
    pub fn advance(
        &mut self,
        survivors: &Survivors,
        failures: &[usize],
        mut send: impl FnMut(usize, Step, &Vote),
    ) {
        let Some(votes) = self.votes.as_mut().filter(|_| self.has_voted || self.is_decided) else { return };
        let have_children_voted = || survivors.all_children(&|child| self.voters.contains(&child));
        let top = survivors.top();
        let has_shared = |rank: &usize| self.sharers & 1 << rank != 0;
        // Without a launcher, not all ranks learn of an exit. So one that has left nothing undone must not change the way.
        let takes_shortcut = self.number != Self::LAST
            && top.contains(&survivors.rank)
            && failures.is_empty()
            && votes.failed.is_empty()
            && (survivors.gone.is_empty() || survivors.gone.range(top.clone()).all(has_shared));

        if !self.is_decided {
            if takes_shortcut
                && !has_shared(&survivors.rank)
                && (survivors.rank == 0 || have_children_voted())
            {
                self.sharers |= 1 << survivors.rank;
                top.clone().filter(|&it| it != survivors.rank).for_each(|it| send(it, Step::Share, votes));
            }
            if self.sharers == (1 << top.len()) - 1 && self.informed.is_none() {
                // No shared vote tells of a failure, and the reports that have come besides must not count.
                votes.failed.clear();
                self.is_decided = true;
            } else if !takes_shortcut && have_children_voted() {
                votes.add_failed(failures);
                self.is_decided = survivors.parent().is_none();
            } else {
                return;
            }
        }
        while self.is_decided
            && let Some(voter) = self.voters.pop()
        {
            send(voter, Step::Decision, votes);
        }
        if !(takes_shortcut && survivors.gone.is_empty())
            && let Some(parent) = survivors.parent().filter(|&it| self.informed.replace(it) != Some(it))
        {
            send(parent, if self.is_decided { Step::Decision } else { Step::Report }, votes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::{BTreeSet, VecDeque};

    enum Event {
        Vote(usize),
        Death(usize),
        /// The first rank learns that the second is dead.
        News(usize, usize),
        /// The first rank gets the oldest notice from the second.
        Notice(usize, usize),
    }

    /// Every event that is due may come next, so a death can cut a rank's notices off anywhere.
    fn agree(seed: u64) {
        let mut state = seed;
        let mut below = |end: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 33) as usize % end
        };
        let size = [2, 3, 3, 3, 4, 4, 5, 11][below(8)];
        let rank = |rank| (Agreement::new(0), Survivors { rank, size, gone: BTreeSet::new() });
        let mut ranks = Vec::from_iter((0..size).map(rank));
        let mut links = vec![VecDeque::<(Step, Vote)>::new(); size * size];
        let mut due = Vec::from_iter((0..size).map(Event::Vote));
        let (mut dead, mut exited, mut deaths_left) = (BTreeSet::new(), BTreeSet::new(), below(size.min(4)));
        while !due.is_empty() {
            if deaths_left > 0 && below(size * size) == 0 {
                deaths_left -= 1;
                due.push(Event::Death(below(size)));
            }
            let event = due.swap_remove(below(due.len()));
            let (Event::Vote(me) | Event::Death(me) | Event::News(me, _) | Event::Notice(me, _)) = event;
            let (agreement, survivors) = &mut ranks[me];
            match event {
                _ if dead.contains(&me) => continue,
                Event::Death(_) => {
                    dead.insert(me);
                    exited.extend((agreement.is_decided && below(2) == 0).then_some(me));
                    due.extend((0..size).map(|other| Event::News(other, me)));
                    continue;
                }
                Event::Vote(_) => agreement.vote(&Vote { flags: [!(1 << me); 2], ..Vote::default() }),
                Event::News(_, other) => _ = survivors.gone.insert(other),
                Event::Notice(_, sender) if survivors.gone.contains(&sender) => continue,
                Event::Notice(_, sender) => {
                    let (step, vote) = links[sender * size + me].pop_front().unwrap();
                    agreement.hear(sender, step, &vote);
                }
            }
            agreement.advance(survivors, &Vec::from_iter(&survivors.gone - &exited), |to, step, vote| {
                links[me * size + to].push_back((step, vote.clone()));
                due.push(Event::Notice(to, me));
            });
        }
        let mut decisions = (0..size).filter(|it| !dead.contains(it)).map(|it| ranks[it].0.decision());
        let first = decisions.next().flatten().unwrap_or_else(|| panic!("seed {seed} hangs"));
        assert!(decisions.all(|it| it == Some(first)), "seed {seed}");
        assert!(first.failed.iter().all(|it| dead.contains(it)), "seed {seed}");
        let is_excused = |rank| first.failed.contains(&rank) || exited.contains(&rank);
        assert!((0..size).all(|it| first.flags[0] & 1 << it == 0 || is_excused(it)), "seed {seed}");
    }

    #[test]
    fn survivors_decide_alike_in_any_order_of_events() {
        (0..30_000).for_each(agree);
    }
}
