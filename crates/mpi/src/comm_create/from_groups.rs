//! Making a communicator from groups alone, with no parent to talk through.

use super::agree_on_context;
use super::inter::meet;
use crate::coll::team;
use crate::comm::{Comm, ensure_disjoint};
use crate::errhandler::{self, Errhandler};
use crate::group::Group;
use crate::info::Info;
use crate::progress::block_on;
use crate::{Arg, Handle, Object, Result, world};
use std::ffi::CStr;
use std::rc::Rc;
use tutti_engine::Context;
use tutti_sys::hash::stable_hash;

/// `MPI_MAX_STRINGTAG_LEN`, in the ABI where it is largest.
const MAX_STRINGTAG: usize = 1024;

/// The context and the tag in which those meet who know `stringtag`. Together they hold 64 bits of its hash.
fn meeting_place(stringtag: &CStr) -> Result<(Context, i32)> {
    let len = stringtag.count_bytes();
    ensure!(len <= MAX_STRINGTAG, Arg, "stringtag is {len} bytes long, but the limit is {MAX_STRINGTAG}");
    let hash = stable_hash(stringtag);
    Ok((Context::new(Context::NOBODY, hash >> 31), hash as i32 & i32::MAX))
}

fn own_rank(name: &str, group: &Group) -> Result<usize> {
    group.rank_of(world::process()).ok_or_else(|| error!(Group, "this process is not in {name}"))
}

fn publish(
    (context, remote): (Context, Option<Rc<Group>>),
    (group, rank): (&Rc<Group>, usize),
    info: Option<&Rc<Info>>,
    handler: &Rc<Errhandler>,
) -> Result<Handle> {
    let errhandler = errhandler::Slot::default();
    errhandler.set(handler.suiting(crate::handle::Kind::Comm)?);
    let comm = Comm::make(context, group.clone(), rank, remote, errhandler)?;
    comm.set_info(info);
    Ok(comm.handle())
}

pub fn from_group(
    group: &Rc<Group>,
    stringtag: &CStr,
    info: Option<&Rc<Info>>,
    handler: &Rc<Errhandler>,
) -> Result<Handle> {
    let (place, tag) = meeting_place(stringtag)?;
    if group.size() == 0 {
        return Ok(Handle::NULL);
    }
    let rank = own_rank("group", group)?;
    let context = team::among(group, rank, place, tag, |team| block_on(agree_on_context(team)))?;
    publish((context, None), (group, rank), info, handler)
}

/// The remote group and its leader count only on the local leader.
pub fn from_groups(
    (group, local_leader): (&Rc<Group>, i32),
    (remote_group, remote_leader): (Arg<Handle>, i32),
    stringtag: &CStr,
    info: Option<&Rc<Info>>,
    handler: &Rc<Errhandler>,
) -> Result<Handle> {
    let (place, tag) = meeting_place(stringtag)?;
    if group.size() == 0 || remote_group.value == Group::EMPTY {
        return Ok(Handle::NULL);
    }
    let (rank, leader) = (own_rank("local_group", group)?, group.check_rank("local_leader", local_leader)?);
    let mut bridge = None;
    if rank == leader {
        let remote = Group::get(remote_group)?;
        let other = remote.process(remote.check_rank("remote_leader", remote_leader)?);
        ensure!(!group.contains(other), Group, "rank {remote_leader} of remote_group is in local_group too");
        bridge = Some((other, place, tag));
    }
    let (context, remote) = team::among(group, rank, place, tag, |team| meet(team, group, leader, bridge))?;
    ensure_disjoint(group, &remote)?;
    remote.join_session(group.session());
    publish((context, Some(remote.into())), (group, rank), info, handler)
}
