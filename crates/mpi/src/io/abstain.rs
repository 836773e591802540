//! The part that a rank still plays in a collective call whose arguments were refused before they reached this module.
//!
//! Errors on files return by default, so the job goes on, and the other ranks must not wait for this one.

use super::{Direction, File, Place, agree};
use crate::comm::{self, Comm};
use crate::{Error, Handle, Object, Result};

/// The collective calls, by how they begin.
#[derive(Clone, Copy)]
pub enum Collective {
    Open,
    /// Also `MPI_File_set_view`.
    SetInfo,
    SeekShared,
    Read,
    Write,
    Ordered,
}

/// `owner` is the call's file, or the communicator on which it opens one. Without a valid one, nobody can be told.
pub fn abstain(owner: Option<Handle>, call: Collective, error: &Error) {
    // The caller reports `error`, whatever else goes wrong.
    let _ = owner.map(|owner| take_part(owner, call, error.clone()));
}

fn take_part(owner: Handle, call: Collective, error: Error) -> Option<Result> {
    let file = || File::find(owner);
    let fail_on = |comm: &Comm| agree::on_same(comm, Err(error.clone()), "", 0);
    Some(match call {
        Collective::Open => {
            let comm = Comm::find(owner).filter(|comm| comm.ensure_intra("comm").is_ok())?;
            comm::private(&comm).and_then(|comm| fail_on(&comm))
        }
        Collective::SeekShared => fail_on(&file()?.comm),
        Collective::SetInfo => file().map(|file| file.hints().updated(&file.comm, Err(error)).map(drop))?,
        Collective::Read => file()?.idle_through(Direction::Read, Place::At(0), error),
        Collective::Write => file()?.idle_through(Direction::Write, Place::At(0), error),
        Collective::Ordered => file()?.idle_through(Direction::Write, Place::Shared, error),
    })
}
