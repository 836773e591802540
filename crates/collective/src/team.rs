//! The ranks of one collective operation.

use crate::group::Group;
pub(crate) use crate::group::RADIX;
use tutti_engine::{Context, Endpoint, Envelope, Error, ErrorKind, Process, Result, SHORT};

/// From this length on, a frame for several ranks is written once, in a multicast buffer.
const MULTICAST_LIMIT: usize = 2 << 10;

/// What a collective does, with its arguments checked. It may be run any number of times.
pub trait Collective: Send + Sync + 'static {
    /// Begins at once. A future that is dropped leaves the buffers alone from then on.
    fn run<'a>(&'a self, team: &'a Team) -> impl Future<Output = Result> + 'a;
}

#[derive(Clone, Copy)]
pub struct Team<'a> {
    pub endpoint: &'a Endpoint,
    pub rank: usize,
    pub group: &'a Group,
    /// The other group of an intercommunicator.
    pub remote: Option<&'a Group>,
    /// With the tag, it tells this operation from all others.
    pub context: Context,
    pub tag: i32,
    /// The size of this rank's data, for reports.
    pub bytes: usize,
    /// The caller stays in MPI until the operation is over.
    pub is_blocking: bool,
    /// The group is a part of the program's, whose ranks mean nothing to the user.
    pub is_part: bool,
    /// Jobs differ in the sizes of their rings, so no choice that the ranks must agree on may then depend on them.
    pub spans_jobs: bool,
}

/// This rank's part in a collective that has a root.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Root,
    /// With the root's rank, which on an intercommunicator is in the remote group.
    Member(usize),
    /// Another rank of the root's group, on an intercommunicator.
    Bystander,
}

impl Role {
    /// The root's rank among the team's peers. Where that is not another's, it is the one that they give this rank.
    #[inline(always)]
    pub(crate) fn root(self, peers: &Team) -> usize {
        if let Self::Member(root) = self { root } else { peers.rank }
    }
}

/// Ranks at even distances.
#[derive(Clone, Copy)]
pub struct Ranks {
    pub first: usize,
    pub step: usize,
    pub count: usize,
}

impl Ranks {
    pub const NONE: Self = Self::range(0, 0);

    #[inline(always)]
    pub const fn one(rank: usize) -> Self {
        Self::range(rank, rank + 1)
    }

    #[inline(always)]
    pub const fn range(first: usize, end: usize) -> Self {
        Self { first, step: 1, count: end - first }
    }

    #[inline(always)]
    pub fn at(self, index: usize) -> usize {
        self.first + index * self.step
    }

    #[inline(always)]
    pub fn iter(self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..self.count).map(move |index| self.at(index))
    }
}

#[inline(always)]
pub(crate) fn multicast_pays(len: usize, readers: impl FnOnce() -> usize) -> bool {
    len >= MULTICAST_LIMIT && readers() > 1
}

impl<'a> Team<'a> {
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.group.size()
    }

    #[inline(always)]
    pub fn all(&self) -> Ranks {
        Ranks::range(0, self.size())
    }

    /// The other ranks, starting after this one so that not everybody turns to the same rank first.
    #[inline(always)]
    pub fn others(&self) -> impl DoubleEndedIterator<Item = usize> + Clone + use<> {
        let size = self.size();
        let ranks = if self.rank < size { self.rank + 1..self.rank + size } else { 0..size };
        ranks.map(move |rank| if rank < size { rank } else { rank - size })
    }

    /// On an intercommunicator, the same operation with ranks meaning those of the remote group.
    #[inline(always)]
    pub fn across(&self) -> Option<Self> {
        self.remote.map(|group| Self { rank: usize::MAX, group, remote: None, ..*self })
    }

    /// The ranks that this one exchanges data with.
    #[inline(always)]
    pub fn peers(&self) -> Self {
        self.across().unwrap_or(*self)
    }

    /// The same operation among some of the processes, of which this is `rank`.
    pub(crate) fn part(&self, group: &'a Group, rank: usize) -> Self {
        Self { rank, group, remote: None, is_part: true, ..*self }
    }

    /// Whether a rank can as well send `len` bytes to each of the others by itself.
    #[inline(always)]
    pub(crate) fn is_flat(&self, len: usize) -> bool {
        self.size() <= RADIX && !multicast_pays(len, || self.size() - 1)
    }

    /// For what must be collected in the order of the ranks, wherever they are: those that meet at the level of a tree where
    /// each stands for `span` ranks, if this one gets that far.
    #[inline(always)]
    pub(crate) fn siblings(&self, span: usize) -> Ranks {
        let first = self.rank & !(span * RADIX - 1);
        Ranks {
            first,
            step: span,
            count: RADIX.min((self.size() - first + span - 1) >> span.trailing_zeros()),
        }
    }

    /// Whether the ranks that meet at this level stand for everybody.
    #[inline(always)]
    pub(crate) fn is_top(&self, span: usize) -> bool {
        span * RADIX >= self.size()
    }

    /// The longest payload of a frame, which the pieces of a pipeline have.
    #[inline(always)]
    pub fn frame_len(&self) -> usize {
        if self.spans_jobs { SHORT } else { self.endpoint.config().max_payload }
    }

    /// The source is a process, not a rank, so that groups which share a context cannot be confused.
    #[inline(always)]
    pub(crate) fn envelope(&self, source: Process) -> Envelope {
        Envelope::new(self.context, source as i32, self.tag)
    }

    #[inline(always)]
    pub(crate) fn own_envelope(&self) -> Envelope {
        self.envelope(self.endpoint.config().me)
    }

    /// A rank as the user knows it.
    pub(crate) fn name_of(&self, rank: usize) -> String {
        if self.is_part {
            format!("rank {} of MPI_COMM_WORLD", self.group.process(rank))
        } else {
            format!("rank {rank}")
        }
    }

    #[cold]
    pub(crate) fn disagreement(&self, from: usize, len: usize, room: usize) -> Error {
        let (kind, from) =
            (if len > room { ErrorKind::Truncated } else { ErrorKind::Disagreement }, self.name_of(from));
        Error::new(
            kind,
            format_args!(
                "{from} sent {len} bytes where this rank expects {room}: their counts or datatypes disagree"
            ),
        )
    }
}
