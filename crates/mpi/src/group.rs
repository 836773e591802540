//! Groups: ordered sets of processes.

use crate::arg::{PROC_NULL, UNDEFINED};
use crate::handle::{Kind, Registry, registry};
use crate::{Arg, Handle, Object, Output, Result};
use hashbrown::{HashMap, HashSet};
use std::cell::{Cell, OnceCell};
use std::rc::Rc;

static GROUPS: Registry<Group> = registry(Kind::Group);

/// A process's number: its rank in `MPI_COMM_WORLD`, or a higher one that this process gave to a rank of another job.
pub type Process = u32;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Comparison {
    Ident,
    Congruent,
    Similar,
    Unequal,
}

pub struct Group {
    size: usize,
    members: Members,
    /// The session that it comes from, or null.
    session: Cell<Handle>,
    pub(crate) geography: crate::coll::Geography,
}

enum Members {
    From(Process),
    /// Never a contiguous range, so that a group has one form.
    Listed {
        processes: Box<[Process]>,
        ranks: OnceCell<Box<HashMap<Process, u32>>>,
    },
}

impl Object for Group {
    #[inline]
    fn registry() -> &'static Registry<Self> {
        &GROUPS
    }
}

impl Group {
    pub const EMPTY: Handle = Handle::predefined(Kind::Group, 0);

    pub fn range(first: Process, len: usize) -> Self {
        Self::new(len, Members::From(if len == 0 { 0 } else { first }))
    }

    /// The processes must be distinct.
    pub fn list(processes: Vec<Process>) -> Self {
        let size = processes.len();
        if processes.is_sorted_by(|&before, &after| before + 1 == after) {
            return Self::range(processes.first().copied().unwrap_or(0), size);
        }
        Self::new(size, Members::Listed { processes: processes.into(), ranks: OnceCell::new() })
    }

    fn new(size: usize, members: Members) -> Self {
        Self { size, members, session: Cell::new(Handle::NULL), geography: Default::default() }
    }

    /// A group of the same session.
    fn derive(&self, processes: impl IntoIterator<Item = Process>) -> Self {
        Self { session: self.session.clone(), ..Self::list(processes.into_iter().collect()) }
    }

    #[inline]
    pub fn session(&self) -> Handle {
        self.session.get()
    }

    /// Does nothing to a group that has a session.
    #[inline]
    pub fn join_session(&self, session: Handle) {
        if self.session() == Handle::NULL {
            self.session.set(session);
        }
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size
    }

    #[inline(always)]
    pub fn process(&self, rank: usize) -> Process {
        debug_assert!(rank < self.size);
        match &self.members {
            Members::From(first) => first + rank as Process,
            Members::Listed { processes, .. } => processes[rank],
        }
    }

    #[inline]
    pub fn rank_of(&self, process: Process) -> Option<usize> {
        match &self.members {
            Members::From(first) => {
                Some(process.checked_sub(*first)? as usize).filter(|&rank| rank < self.size)
            }
            Members::Listed { processes, ranks } => {
                let ranks = ranks.get_or_init(|| Box::new(processes.iter().copied().zip(0..).collect()));
                ranks.get(&process).map(|&rank| rank as usize)
            }
        }
    }

    /// The rank of `process` as the user is told it.
    pub fn rank_or_undefined(&self, process: Process) -> i32 {
        self.rank_of(process).map_or(UNDEFINED, |rank| rank as i32)
    }

    pub fn contains(&self, process: Process) -> bool {
        self.rank_of(process).is_some()
    }

    /// Whether a member is of another job than this process.
    #[inline]
    pub fn has_foreigners(&self) -> bool {
        let first_foreign = crate::world::size();
        match &self.members {
            Members::From(first) => *first as usize + self.size > first_foreign,
            Members::Listed { processes, .. } => processes.iter().any(|&it| it as usize >= first_foreign),
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Process> + Clone {
        (0..self.size).map(|rank| self.process(rank))
    }

    /// Never [`Comparison::Congruent`], which is for communicators.
    pub fn compare(&self, other: &Self) -> Comparison {
        let same_order = || match (&self.members, &other.members) {
            (Members::From(mine), Members::From(theirs)) => mine == theirs,
            _ => std::ptr::eq(self, other) || self.iter().eq(other.iter()),
        };
        if self.size != other.size {
            Comparison::Unequal
        } else if same_order() {
            Comparison::Ident
        } else if self.iter().all(|process| other.contains(process)) {
            Comparison::Similar
        } else {
            Comparison::Unequal
        }
    }

    pub fn union(&self, other: &Self) -> Self {
        let union = self.derive(self.iter().chain(other.iter().filter(|&process| !self.contains(process))));
        union.join_session(other.session());
        union
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.derive(self.iter().filter(|&process| other.contains(process)))
    }

    pub fn difference(&self, other: &Self) -> Self {
        self.derive(self.iter().filter(|&process| !other.contains(process)))
    }

    pub fn include(&self, ranks: &[i32]) -> Result<Self> {
        let mut seen = HashSet::with_capacity(ranks.len());
        let member = |(index, &rank)| {
            let rank = self.check_rank(format_args!("ranks[{index}]"), rank)?;
            ensure!(seen.insert(rank), Rank, "ranks[{index}] is {rank}, which is in ranks already");
            Ok(self.process(rank))
        };
        Ok(self.derive(ranks.iter().enumerate().map(member).collect::<Result<Vec<_>>>()?))
    }

    pub fn exclude(&self, ranks: &[i32]) -> Result<Self> {
        Ok(self.difference(&self.include(ranks)?))
    }

    /// Each range is a first rank, a bound and a stride. Only the ranks that it reaches need to exist.
    pub fn include_ranges(&self, ranges: &[[i32; 3]]) -> Result<Self> {
        let mut seen = HashSet::new();
        let mut processes = Vec::new();
        for (index, &[first, last, stride]) in ranges.iter().enumerate() {
            ensure!(stride != 0, Arg, "the stride of ranges[{index}] is 0");
            let distance = i64::from(last) - i64::from(first);
            ensure!(
                distance * i64::from(stride.signum()) >= 0,
                Arg,
                "ranges[{index}] goes from {first} to {last}, but its stride of {stride} leads the other way"
            );
            for step in 0..=distance / i64::from(stride) {
                let rank = (i64::from(first) + step * i64::from(stride)) as i32;
                let rank = self.check_rank(format_args!("a rank in ranges[{index}]"), rank)?;
                ensure!(seen.insert(rank), Arg, "ranges[{index}] has rank {rank}, as an earlier range does");
                processes.push(self.process(rank));
            }
        }
        Ok(self.derive(processes))
    }

    pub fn exclude_ranges(&self, ranges: &[[i32; 3]]) -> Result<Self> {
        Ok(self.difference(&self.include_ranges(ranges)?))
    }

    pub fn translate(&self, ranks: &[i32], other: &Self, translated: &mut dyn Output<i32>) -> Result {
        translated.expect(ranks.len())?;
        for (index, &rank) in ranks.iter().enumerate() {
            let rank = match rank {
                PROC_NULL => PROC_NULL,
                _ => other
                    .rank_or_undefined(self.process(self.check_rank(format_args!("ranks1[{index}]"), rank)?)),
            };
            translated.set(index, rank)?;
        }
        Ok(())
    }

    /// Fails unless the argument `name` is the rank of a member.
    pub fn check_rank(&self, name: impl std::fmt::Display, rank: i32) -> Result<usize> {
        ensure!(self.size > 0, Rank, "{name} is {rank}, but the group is empty");
        let last = self.size - 1;
        ensure!((0..=last as i32).contains(&rank), Rank, "{name} is {rank}, but the ranks are 0 to {last}");
        Ok(rank as usize)
    }
}

impl FromIterator<Process> for Group {
    fn from_iter<I: IntoIterator<Item = Process>>(processes: I) -> Self {
        Self::list(processes.into_iter().collect())
    }
}

/// Gives the user a handle of the group.
pub fn publish(group: Rc<Group>) -> Result<Handle> {
    if group.size == 0 { Ok(Group::EMPTY) } else { group.register() }
}

/// `MPI_GROUP_EMPTY` may be freed too, since any constructor can return it.
pub fn free(group: Arg<&mut Handle>) -> Result {
    Group::get(group.peek())?;
    match *group.value {
        Group::EMPTY => *group.value = Handle::NULL,
        _ => Group::unregister(group.value),
    }
    Ok(())
}

pub(crate) fn init() -> Result {
    if Group::find(Group::EMPTY).is_none() {
        Rc::new(Group::range(0, 0)).register()?;
    }
    Ok(())
}
