//! Collectives among the neighbours of a topology.

use super::blocks::Layout;
use super::call::{Call, call};
use crate::Result;
use crate::buffer::Data;
use crate::coll_tag::{Intent, Kind};
use crate::comm::Comm;
use tutti_collective::{NeighborExchange, Neighbors, Sent};
use tutti_sys::arc::BiasedArc;

#[inline(always)]
fn neighbors(comm: &Comm) -> Result<BiasedArc<Neighbors>> {
    comm.neighbors()
        .cloned()
        .ok_or_else(|| error!(Topology, "comm has no topology, so its ranks have no neighbours"))
}

#[inline(always)]
pub fn neighbor_allgather<'a>(
    sent: Data,
    received: Layout,
    comm: &'a BiasedArc<Comm>,
) -> Result<Call<'a, NeighborExchange>> {
    let neighbors = neighbors(comm)?;
    let (sent, received) = (Sent::Same(sent.check()?), received.check(neighbors.sources.blocks)?);
    call(comm, Intent::new(Kind::Neighbors, 0), NeighborExchange { neighbors, sent, received })
}

#[inline(always)]
pub fn neighbor_alltoall<'a>(
    sent: Layout,
    received: Layout,
    comm: &'a BiasedArc<Comm>,
) -> Result<Call<'a, NeighborExchange>> {
    let neighbors = neighbors(comm)?;
    let (sent, received) =
        (Sent::Blocks(sent.check(neighbors.destinations.blocks)?), received.check(neighbors.sources.blocks)?);
    call(comm, Intent::new(Kind::Neighbors, 0), NeighborExchange { neighbors, sent, received })
}
