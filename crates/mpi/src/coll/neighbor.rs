//! Collectives among the neighbours of a topology.

use super::blocks::Layout;
use super::tag::Kind;
use super::{Call, Intent, Plan, call};
use crate::Result;
use crate::buffer::Data;
use crate::comm::Comm;
use crate::topology::Neighbors;
use std::rc::Rc;

#[inline(always)]
fn neighbors(comm: &Comm) -> Result<Rc<Neighbors>> {
    Neighbors::of(comm)
        .ok_or_else(|| error!(Topology, "comm has no topology, so its ranks have no neighbours"))
}

#[inline]
pub fn neighbor_allgather<'a>(
    sent: Data,
    received: Layout,
    comm: &'a Rc<Comm>,
) -> Result<Call<'a, impl Plan + use<>>> {
    let neighbors = neighbors(comm)?;
    let (sent, received) = (sent.check()?, received.check(neighbors.sources.blocks)?);
    call(comm, Intent::new(Kind::Neighbors, 0), async move |team| {
        let sends = neighbors.destinations.ranks().map(|to| (to, &sent));
        team.exchange_in_order(sends, neighbors.sources.with(&received)).await
    })
}

#[inline]
pub fn neighbor_alltoall<'a>(
    sent: Layout,
    received: Layout,
    comm: &'a Rc<Comm>,
) -> Result<Call<'a, impl Plan + use<>>> {
    let neighbors = neighbors(comm)?;
    let (sent, received) =
        (sent.check(neighbors.destinations.blocks)?, received.check(neighbors.sources.blocks)?);
    call(comm, Intent::new(Kind::Neighbors, 0), async move |team| {
        team.exchange_in_order(neighbors.destinations.with(&sent), neighbors.sources.with(&received)).await
    })
}
