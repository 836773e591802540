//! The tags of collectives. A tag says which call its rank has made, so the frames of ranks that disagree never match.

mod file_call;
pub(crate) mod history;

pub use file_call::FileCall;

use crate::observer::MEASURING;
use crate::op::Op;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use tutti_datatype::reduce::Operation;
use tutti_engine::Context;

// From the top: the series (2 bits), the kind (4), the operation (4), and the turn (22). A blocking collective with a
// root has that in the upper bits of its turn: it can spare them, since its frames are taken in the order they are sent.
// One with the program's operation cannot, since frames are left behind if that throws.
const TURN_BITS: u32 = 22;
const SHORT_TURN_BITS: u32 = 12;
const ROOTS: usize = 1 << (TURN_BITS - SHORT_TURN_BITS);
const USER_OPERATION: u32 = 15;
const _: () = assert!(Operation::ALL.len() < USER_OPERATION as usize);

/// Each is counted apart, since other MPIs let ranks order nonblocking collectives differently among the blocking ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Series {
    Blocking,
    Nonblocking,
    Persistent,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A step of a call that makes or frees an object, or a later one of a call on a file.
    Internal,
    Finalize,
    Barrier,
    Allgather,
    Alltoall,
    Neighbors,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
    /// The first step of a call on a file, which the place of the operation names.
    File,
    // From here on there is a root.
    Bcast,
    Gather,
    Scatter,
    Reduce,
}

/// In the order of `Kind`. The forms of a collective have one tag, since other MPIs let ranks mix them.
const NAMES: [&str; 15] = [
    "a function that makes or frees an object",
    "MPI_Finalize",
    "MPI_Barrier",
    "MPI_Allgather[v]",
    "MPI_Alltoall[v,w]",
    "a neighbourhood collective",
    "MPI_Allreduce",
    "MPI_Reduce_scatter[_block]",
    "MPI_Scan",
    "MPI_Exscan",
    "a call on a file",
    "MPI_Bcast",
    "MPI_Gather[v]",
    "MPI_Scatter[v]",
    "MPI_Reduce",
];

/// What all ranks must agree on in a collective call.
#[derive(Clone, Copy)]
pub struct Intent {
    /// A tag without its series and turn.
    bits: u32,
    /// The size of this rank's data, for reports.
    pub bytes: usize,
}

impl Intent {
    pub const INTERNAL: Self = Self::new(Kind::Internal, 0);

    #[inline(always)]
    pub const fn new(kind: Kind, bytes: usize) -> Self {
        Self { bits: (kind as u32) << (TURN_BITS + 4), bytes }
    }

    #[inline(always)]
    pub fn is(self, kind: Kind) -> bool {
        self.bits >> (TURN_BITS + 4) == kind as u32
    }

    pub fn of_file(call: FileCall) -> Self {
        Self { bits: Self::new(Kind::File, 0).bits | (call as u32) << TURN_BITS, bytes: 0 }
    }

    #[inline(always)]
    pub fn by(self, op: &Op) -> Self {
        let operation =
            if let Op::Predefined(operation) = *op { operation as u32 + 1 } else { USER_OPERATION };
        Self { bits: self.bits | operation << TURN_BITS, ..self }
    }

    #[inline(always)]
    pub fn has_user_operation(self) -> bool {
        self.bits >> TURN_BITS & 15 == USER_OPERATION
    }

    /// The two groups of an intercommunicator name the root differently.
    #[inline(always)]
    pub fn at(self, root: i32, is_inter: bool) -> Self {
        let root = if is_inter { 0 } else { root as usize % ROOTS };
        Self { bits: self.bits | (root as u32) << SHORT_TURN_BITS, ..self }
    }
}

/// How many collectives of each series a communicator has had. Every rank counts alike.
///
/// Relaxed, and no atomic update: a program orders the collective calls on one communicator itself.
#[derive(Default)]
pub struct Turns {
    counts: [AtomicU64; 3],
    /// The communicator's, by which the history knows its calls.
    context: AtomicU64,
    is_inter: AtomicBool,
}

/// What tells one collective on a communicator from all others.
#[derive(Clone, Copy)]
pub struct Turn {
    pub tag: i32,
    /// How often the count in the tag has wrapped round.
    pub epoch: u64,
}

impl Turns {
    #[inline(always)]
    pub fn next(&self, series: Series, intent: Intent) -> Turn {
        let count = &self.counts[series as usize];
        let (turn, tag) = (count.load(Relaxed), Tag((series as u32) << 30 | intent.bits));
        count.store(turn + 1, Relaxed);
        let mask = (1 << if tag.has_root() { SHORT_TURN_BITS } else { TURN_BITS }) - 1;
        let turn = Turn { tag: (tag.0 & !mask | turn as u32 & mask) as i32, epoch: turn >> TURN_BITS };
        let listener = if tag.may_return_early() { &history::IS_WANTED } else { &MEASURING };
        if listener.is_on() && intent.bits != Intent::INTERNAL.bits {
            history::note(
                (Context(self.context.load(Relaxed)), self.is_inter.load(Relaxed)),
                turn,
                Tag(intent.bits),
                intent.bytes,
            );
        }
        turn
    }

    pub(crate) fn belong_to(&self, context: Context, is_inter: bool) {
        self.context.store(context.0, Relaxed);
        self.is_inter.store(is_inter, Relaxed);
    }

    /// Whether a blocking collective's tag may stand for several turns.
    pub(crate) fn have_wrapped(&self) -> bool {
        self.counts[Series::Blocking as usize].load(Relaxed) > 1 << SHORT_TURN_BITS
    }

    /// All that have begun.
    pub fn epochs(&self) -> impl Iterator<Item = u64> {
        0..=self.counts.iter().map(|count| count.load(Relaxed) >> TURN_BITS).max().unwrap_or(0)
    }
}

/// A tag, read back for a report.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tag(u32);

impl Tag {
    /// `MPI_Finalize` takes no turn, so that it ends even if ranks have made different numbers of calls.
    pub const FINALIZE: Turn = Turn { tag: Intent::new(Kind::Finalize, 0).bits as i32, epoch: 0 };

    pub fn of(tag: i32) -> Self {
        Self(tag as u32)
    }

    #[inline(always)]
    pub(crate) fn kind(self) -> u32 {
        self.0 >> (TURN_BITS + 4) & 15
    }

    fn file_call(self) -> Option<&'static str> {
        (self.kind() == Kind::File as u32).then(|| FileCall::NAMES[(self.0 >> TURN_BITS & 15) as usize])
    }

    #[inline(always)]
    pub fn is_blocking(self) -> bool {
        self.0 >> 30 == Series::Blocking as u32
    }

    /// Whether it belongs to one of the standard's collective operations.
    #[inline(always)]
    pub fn is_the_users(self) -> bool {
        self.kind() > Kind::Finalize as u32
    }

    /// Whether the call can return before its rank has heard from any other.
    #[inline(always)]
    fn may_return_early(self) -> bool {
        !self.is_blocking() || self.kind() >= Kind::Scan as u32
    }

    pub(crate) fn is_rooted(self) -> bool {
        self.kind() >= Kind::Bcast as u32
    }

    /// Whether the tag holds the root.
    #[inline(always)]
    fn has_root(self) -> bool {
        self.is_blocking() && self.kind() >= Kind::Bcast as u32 && self.0 >> TURN_BITS & 15 != USER_OPERATION
    }

    /// Equal for the calls that are meant to meet.
    pub fn turn(self) -> Option<u32> {
        let bits = if self.is_blocking() { SHORT_TURN_BITS } else { TURN_BITS };
        (self.kind() != Kind::Finalize as u32).then_some(self.0 & (3 << 30 | ((1 << bits) - 1)))
    }

    pub fn contradicts(self, other: Self) -> bool {
        self != other && self.turn() == other.turn() && (self.is_the_users() || other.is_the_users())
    }

    /// What differs between tags that contradict each other.
    pub fn difference(self, other: Self) -> &'static str {
        match (self.0 ^ other.0) >> TURN_BITS {
            0 => "roots",
            1..16 if self.file_call().is_none() => "operations",
            _ => "collectives",
        }
    }

    pub fn name(self) -> String {
        if let Some(call) = self.file_call() {
            return call.into();
        }
        let name = NAMES[self.kind() as usize];
        match (name.strip_prefix("MPI_"), self.0 >> 30) {
            (Some(stem), series) if series == Series::Nonblocking as u32 => {
                format!("MPI_I{}", stem.to_lowercase())
            }
            (Some(_), series) if series == Series::Persistent as u32 => format!("{name}_init"),
            _ => name.into(),
        }
    }

    /// Its root and its operation, as far as the tag tells them. `root_count` is that of its communicator.
    pub fn terms(self, root_count: Option<usize>) -> Vec<String> {
        let root = root_count.filter(|_| self.has_root()).map(|count| {
            let root = (self.0 >> SHORT_TURN_BITS) as usize % ROOTS;
            if count > ROOTS { format!("root {root} modulo {ROOTS}") } else { format!("root {root}") }
        });
        let operation = match self.0 >> TURN_BITS & 15 {
            _ if self.file_call().is_some() => None,
            0 => None,
            USER_OPERATION => Some("an operation of the program's"),
            number => Some(Operation::ALL[number as usize - 1].name()),
        };
        root.into_iter().chain(operation.map(String::from)).collect()
    }

    /// Such as "MPI_Reduce with root 0 and MPI_SUM".
    pub fn describe(self, root_count: Option<usize>) -> String {
        let terms = self.terms(root_count).join(" and ");
        if terms.is_empty() { self.name() } else { format!("{} with {terms}", self.name()) }
    }
}
