//! A file's access mode, whose bits differ between ABIs.

use super::{kind, serves};
use crate::abi::Abi;
use tutti_mpi::io::Mode;

/// Each bit in the ABI and in the core.
fn bits<A: Abi>() -> [(i32, i32); 9] {
    [
        (A::MPI_MODE_CREATE, Mode::CREATE),
        (A::MPI_MODE_RDONLY, Mode::RDONLY),
        (A::MPI_MODE_WRONLY, Mode::WRONLY),
        (A::MPI_MODE_RDWR, Mode::RDWR),
        (A::MPI_MODE_DELETE_ON_CLOSE, Mode::DELETE_ON_CLOSE),
        (A::MPI_MODE_UNIQUE_OPEN, Mode::UNIQUE_OPEN),
        (A::MPI_MODE_EXCL, Mode::EXCL),
        (A::MPI_MODE_APPEND, Mode::APPEND),
        (A::MPI_MODE_SEQUENTIAL, Mode::SEQUENTIAL),
    ]
}

fn import<A: Abi>(amode: i32) -> Mode {
    let known = bits::<A>().into_iter().filter(|(theirs, _)| amode & theirs != 0).map(|(_, ours)| ours).sum();
    Mode(if export::<A>(Mode(known)) == amode { known } else { known | Mode::UNKNOWN })
}

fn export<A: Abi>(mode: Mode) -> i32 {
    bits::<A>().into_iter().filter(|(_, ours)| mode.0 & ours != 0).map(|(theirs, _)| theirs).sum()
}

pub struct Amode;
kind!(Amode: i32 => Mode, import |_, c| import::<A>(c));
serves!(Mode => Amode, |_, mode| export::<A>(mode));
