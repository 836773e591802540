//! Access modes.

use super::Direction;
use crate::Result;

/// A set of the `MPI_MODE_` constants for files, in no ABI's numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Mode(pub i32);

impl Mode {
    pub const CREATE: i32 = 1 << 0;
    pub const RDONLY: i32 = 1 << 1;
    pub const WRONLY: i32 = 1 << 2;
    pub const RDWR: i32 = 1 << 3;
    pub const DELETE_ON_CLOSE: i32 = 1 << 4;
    pub const UNIQUE_OPEN: i32 = 1 << 5;
    pub const EXCL: i32 = 1 << 6;
    pub const APPEND: i32 = 1 << 7;
    pub const SEQUENTIAL: i32 = 1 << 8;
    /// Any bit that is none of those.
    pub const UNKNOWN: i32 = 1 << 9;

    pub(super) fn has(self, any: i32) -> bool {
        self.0 & any != 0
    }

    pub(super) fn check(self) -> Result {
        ensure!(!self.has(Self::UNKNOWN), Amode, "amode has a bit that is no MPI_MODE_ constant for files");
        ensure!(
            (self.0 & (Self::RDONLY | Self::WRONLY | Self::RDWR)).count_ones() == 1,
            Amode,
            "amode must have exactly one of MPI_MODE_RDONLY, MPI_MODE_WRONLY and MPI_MODE_RDWR"
        );
        ensure!(
            !(self.has(Self::RDONLY) && self.has(Self::CREATE | Self::EXCL)),
            Amode,
            "amode has MPI_MODE_RDONLY, which does not go with MPI_MODE_CREATE or MPI_MODE_EXCL"
        );
        ensure!(
            !(self.has(Self::RDWR) && self.has(Self::SEQUENTIAL)),
            Amode,
            "amode has MPI_MODE_RDWR, which does not go with MPI_MODE_SEQUENTIAL"
        );
        Ok(())
    }

    #[inline]
    pub(super) fn ensure_allows(self, direction: Direction) -> Result {
        match direction {
            Direction::Read => ensure!(!self.has(Self::WRONLY), Access, "fh was opened with MPI_MODE_WRONLY"),
            Direction::Write => {
                ensure!(!self.has(Self::RDONLY), ReadOnly, "fh was opened with MPI_MODE_RDONLY")
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn ensure_random_access(self) -> Result {
        ensure!(
            !self.has(Self::SEQUENTIAL),
            UnsupportedOperation,
            "fh was opened with MPI_MODE_SEQUENTIAL, which allows only reads and writes at the shared file pointer"
        );
        Ok(())
    }
}
