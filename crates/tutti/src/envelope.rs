//! Ranks and tags as calls take them, and what a receive tells.

use crate::buffer::Plain;
use crate::entry::int;
use tutti_mpi::arg::{ANY_SOURCE, ANY_TAG, PROC_NULL};

/// Tells messages apart. It is not negative.
///
/// On one communicator, the messages that a rank sends to another with one tag all have one type of item. Sending or
/// receiving another type with that tag is [`Class::Type`](crate::Class::Type). This is checked between ranks of the same
/// program, for tags up to 32,767. Greater tags may carry anything.
pub type Tag = i32;

/// Stands for `MPI_ANY_SOURCE` and for `MPI_ANY_TAG`.
#[derive(Clone, Copy, Debug)]
pub struct Any;

/// Whom to receive from: a rank, [`Any`], or an `Option` of a rank, in which `None` is `MPI_PROC_NULL`.
#[derive(Clone, Copy, Debug)]
pub struct Source(pub(crate) i32);

impl From<usize> for Source {
    #[inline]
    fn from(rank: usize) -> Self {
        Self(int(rank))
    }
}

impl From<Option<usize>> for Source {
    #[inline]
    fn from(rank: Option<usize>) -> Self {
        Self(peer(rank))
    }
}

impl From<Any> for Source {
    #[inline]
    fn from(_: Any) -> Self {
        Self(ANY_SOURCE)
    }
}

/// What to receive: a [`Tag`] or [`Any`].
#[derive(Clone, Copy, Debug)]
pub struct TagPattern(pub(crate) i32);

impl From<Tag> for TagPattern {
    #[inline]
    fn from(tag: Tag) -> Self {
        Self(tag)
    }
}

impl From<Any> for TagPattern {
    #[inline]
    fn from(_: Any) -> Self {
        Self(ANY_TAG)
    }
}

#[inline(always)]
pub(crate) fn peer(rank: impl Into<Option<usize>>) -> i32 {
    rank.into().map_or(PROC_NULL, int)
}

/// What has been received.
#[derive(Clone, Copy, PartialEq, Eq, Debug, Default)]
pub struct Status {
    /// The sender, unless the receive was from `None`.
    pub source: Option<usize>,
    /// The message's tag.
    pub tag: Tag,
    /// The number of its items.
    pub len: usize,
}

impl Status {
    #[inline(always)]
    pub(crate) fn new(source: i32, tag: Tag, len: usize) -> Self {
        Self { source: source.try_into().ok(), tag, len }
    }

    #[inline(always)]
    pub(crate) fn of<T: Plain>(status: tutti_mpi::Status) -> tutti_mpi::Result<Self> {
        let tutti_mpi::Status { source, tag, bytes, .. } = status;
        let (size, name) = (size_of::<T>(), std::any::type_name::<T>());
        tutti_mpi::ensure!(
            bytes.is_multiple_of(size),
            Type,
            "the message has {bytes} bytes, which is no whole number of {name}"
        );
        Ok(Self::new(source, tag, bytes / size))
    }
}
