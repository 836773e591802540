//! The team of one collective operation.

use crate::Result;
use crate::coll_tag::Turn;
use crate::comm::{Comm, roster};
use crate::datatype::Named;
use crate::endpoint::EndpointId;
use crate::group::Group;
use crate::observer::{self, CHECKING, TOLERATING};
use crate::{endpoint, recovery};
use tutti_collective::recovery::Roster;
use tutti_collective::{Allreduce, Collective, Operands, Reduction, Team};
use tutti_datatype::reduce::Operation;
use tutti_engine::buffer::{Buffer, Kernel};
use tutti_engine::{Context, Lane};
use tutti_sys::hash::stable_hash;

#[inline(always)]
pub fn new(comm: &Comm, Turn { tag, epoch }: Turn) -> Team<'_> {
    if epoch != 0 {
        comm.enter_epoch(epoch);
    }
    Team {
        endpoint: comm.endpoint().get(),
        rank: comm.rank(),
        group: comm.members(),
        remote: comm.remote_members(),
        context: comm.context().in_epoch(epoch).lane(Lane::Collective),
        tag,
        bytes: 0,
        is_blocking: false,
        is_part: false,
        spans_jobs: comm.spans_jobs(),
    }
}

/// For the next collective on `comm`, which the caller waits for.
#[inline(always)]
pub fn blocking(comm: &Comm) -> Team<'_> {
    if CHECKING.is_on() && !comm.is_inter() {
        observer::get().meeting(comm.group().members());
    }
    Team { is_blocking: true, ..new(comm, comm.next_collective()) }
}

/// For a blocking collective over a group that has no communicator.
pub fn of_group(group: &Group, rank: usize, context: Context, tag: i32) -> Team<'_> {
    let (endpoint, spans_jobs) = (EndpointId::PRIMARY.get(), group.has_foreigners());
    Team {
        endpoint,
        rank,
        group,
        remote: None,
        context,
        tag,
        bytes: 0,
        is_blocking: true,
        is_part: false,
        spans_jobs,
    }
}

/// Runs `steps` with the team of a group that has no communicator yet, and that meets in the subgroup lane of `place`.
pub fn among<R>(group: &Group, rank: usize, place: Context, tag: i32, steps: impl FnOnce(&Team) -> R) -> R {
    if !TOLERATING.is_on() {
        return steps(&of_group(group, rank, place.lane(Lane::Subgroup), tag));
    }
    // A failure must end the steps of this group alone, and what they leave must not meet those of the survivors.
    let context = place.in_epoch(stable_hash((
        tag,
        Vec::from_iter(group.iter().map(|process| endpoint::node().identity(process))),
    )));
    let roster = Roster { relays_failures: false, ..roster(group.members(), None, false) };
    recovery::with(|recovery, engine| recovery.join(engine, context, roster));
    recovery::adopt(place, context.lane(Lane::Collective));
    let result = steps(&of_group(group, rank, context.lane(Lane::Collective), tag));
    recovery::with(|recovery, engine| recovery.discard(engine, context));
    result
}

/// A rank that only sends would not notice that a fault has closed the team's context.
#[inline(always)]
pub fn ensure_open(team: &Team) -> Result {
    recovery::ensure_open(team.endpoint, team.context)
}

/// The greatest of each value over the ranks.
pub async fn maxima(team: &Team<'_>, values: &[i64]) -> Result<Vec<i64>> {
    let maxima = Allreduce(in_place(Operation::Max, values)?);
    maxima.run(team).await?;
    Ok(maxima.0.output.items())
}

/// The operands of a reduction of the library's own.
pub fn in_place(operation: Operation, values: &[i64]) -> Result<Operands> {
    let kernel = Kernel::new(operation, Named::Int64T).expect("it is defined for integers");
    let (reduction, words) = (Reduction::builtin(kernel, size_of::<i64>()), Buffer::of_items(values)?);
    Ok(Operands { reduction, input: words.clone(), output: words })
}
