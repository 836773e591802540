//! What a completed operation tells.

use crate::Error;
use crate::arg::{ANY_SOURCE, ANY_TAG, PROC_NULL};

/// An `MPI_Status` without its `MPI_ERROR` field, which only calls that complete several requests may write.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Status {
    pub source: i32,
    pub tag: i32,
    pub bytes: usize,
    pub cancelled: bool,
    /// It is of no operation. The standard defines such a status to have `MPI_SUCCESS` for its error, whatever the call.
    pub is_void: bool,
}

impl Status {
    pub const EMPTY: Self =
        Self { source: ANY_SOURCE, tag: ANY_TAG, bytes: 0, cancelled: false, is_void: false };
    pub const VOID: Self = Self { is_void: true, ..Self::EMPTY };
    pub const PROC_NULL: Self = Self { source: PROC_NULL, ..Self::EMPTY };
    pub const CANCELLED: Self = Self { cancelled: true, ..Self::EMPTY };
}

/// How an operation ended: an `MPI_Status` with its `MPI_ERROR` field.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub status: Status,
    pub error: Option<Error>,
}

impl From<Status> for Outcome {
    #[inline]
    fn from(status: Status) -> Self {
        Self { status, error: None }
    }
}

impl From<crate::Result> for Outcome {
    #[inline]
    fn from(result: crate::Result) -> Self {
        Self { status: Status::EMPTY, error: result.err() }
    }
}

impl Outcome {
    /// Hands the outcome over as calls that complete one operation do.
    #[inline]
    pub fn deliver(self, status: &mut Option<Status>) -> crate::Result {
        *status = Some(self.status);
        self.error.map_or(Ok(()), Err)
    }
}
