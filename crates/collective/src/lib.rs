//! The algorithms of the collectives, and the choice among them.
//!
//! Each collective is a [`Collective`]: its checked arguments, and one text that runs it on a [`Team`] of ranks. That text
//! serves the blocking, the nonblocking and the persistent call. In the comments, `n` is the size of the team, and a *hop* is
//! one frame's latency.

#![forbid(unsafe_code)]

pub mod recovery;

mod allgather;
mod alltoall;
mod bcast;
mod blocks;
mod bundles;
mod chain;
mod departure;
mod device;
mod exchange;
mod fold;
mod frames;
mod gather;
mod group;
mod halving;
mod levels;
mod local_copy;
mod long_reduce;
mod neighbor;
mod operands;
mod reduce;
mod reduce_scatter;
mod reduction;
mod scan;
mod sequence;
mod steps;
mod table;
mod team;

pub use allgather::Allgather;
pub use alltoall::Alltoall;
pub use bcast::Bcast;
pub use blocks::Blocks;
pub use gather::{Gather, Scatter};
pub use group::Group;
pub use neighbor::{Edges, NeighborExchange, Neighbors, Sent};
pub use operands::Operands;
pub use reduce::{Allreduce, Barrier, Reduce};
pub use reduce_scatter::ReduceScatter;
pub use reduction::{Reduction, UserFunction};
pub use scan::Scan;
pub use sequence::Sequence;
pub use steps::{poll_once, until, yield_now};
pub use table::Table;
pub use team::{Collective, Ranks, Role, Team};
