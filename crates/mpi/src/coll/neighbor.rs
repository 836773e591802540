//! Collectives among the neighbours of a topology.

use super::blocks::{Blocks, Layout};
use super::tag::Kind;
use super::{Call, Intent, Plan, call};
use crate::Result;
use crate::buffer::Data;
use crate::comm::Comm;
use crate::topology::Neighbors;
use std::rc::Rc;

fn neighbors(comm: &Comm) -> Result<Neighbors> {
    let topology = comm
        .topology
        .get()
        .ok_or_else(|| error!(Topology, "comm has no topology, so its ranks have no neighbours"))?;
    Ok(topology.neighbors(comm.rank()))
}

pub fn neighbor_allgather<'a>(
    sent: Data,
    received: Layout,
    comm: &'a Rc<Comm>,
) -> Result<Call<'a, impl Plan + use<>>> {
    let neighbors = neighbors(comm)?;
    let sent = vec![sent.check()?; neighbors.destinations.len()];
    exchange(sent, received, &neighbors, comm)
}

pub fn neighbor_alltoall<'a>(
    sent: Layout,
    received: Layout,
    comm: &'a Rc<Comm>,
) -> Result<Call<'a, impl Plan + use<>>> {
    let neighbors = neighbors(comm)?;
    exchange(sent.check(neighbors.destinations.len())?, received, &neighbors, comm)
}

fn exchange<'a>(
    sent: Blocks,
    received: Layout,
    neighbors: &Neighbors,
    comm: &'a Rc<Comm>,
) -> Result<Call<'a, impl Plan + use<>>> {
    let received = received.check(neighbors.sources.len())?;
    let sends = edges(&neighbors.destinations, &sent, false);
    let receives = edges(&neighbors.sources, &received, neighbors.cartesian);
    call(comm, Intent::new(Kind::Neighbors, 0), async move |team| {
        team.exchange_in_order(
            sends.iter().map(|(to, block)| (*to, block)),
            receives.iter().map(|(from, block)| (*from, block)),
        )
        .await
    })
}

/// Each neighbour that is a rank, with its block. In a grid, what goes downwards arrives from above, so the receives
/// are `swapped`. That decides the match where both neighbours are one rank.
pub(crate) fn edges<T: Clone>(ranks: &[i32], blocks: &[T], swapped: bool) -> Vec<(usize, T)> {
    let edge = |index: usize| Some((usize::try_from(ranks[index]).ok()?, blocks[index].clone()));
    (0..ranks.len()).filter_map(|index| edge(index ^ usize::from(swapped))).collect()
}
