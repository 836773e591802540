//! Dynamic processes: starting jobs, and connecting to jobs that run already.
//!
//! Every way ends alike. Two leaders get a socket between them, over which they introduce their groups (`roster`). The
//! socket is then closed, and messages take the engine's links.

mod arguments;
mod connection;
mod name_directory;
pub mod names;
mod port;
mod port_name;
mod remote;
mod roster;
mod spawn;
mod ties;

pub use arguments::{Arguments, Text};
pub use port::{accept, close_port, connect, join, open_port};
pub(crate) use roster::{identity, introduce};
pub(crate) use spawn::meet_parent;
pub use spawn::{parent, spawn, spawn_multiple};
pub use ties::disconnect;
pub(crate) use ties::{settle, watch};

use crate::buffer::Buffer;
use crate::coll::Team;
use crate::comm::Comm;
use crate::progress::block_on;
use crate::{Class, Error, Result};

fn check_root(comm: &Comm, root: i32) -> Result<usize> {
    comm.ensure_intra("comm")?;
    comm.peer(root).ok_or_else(|| error!(Root, "{}", comm.no_such_peer("root", root).cause()))?;
    Ok(root as usize)
}

/// Gives the whole team the words that `make` gives on `root`, or its error.
fn share(team: &Team, root: usize, make: impl FnOnce() -> Result<Vec<u64>>) -> Result<Vec<u64>> {
    const FINE: u64 = u64::MAX;
    let (class, mut body) = match (team.rank == root).then(make).transpose() {
        Ok(words) => (FINE, Buffer::of_items(&words.unwrap_or_default())?),
        Err(error) => (error.class() as u64, Buffer::of_items(error.cause().as_bytes())?),
    };
    let head = Buffer::of_items(&[class, body.len() as u64])?;
    block_on(team.broadcast(&head, root))?;
    if team.rank != root {
        body = Buffer::scratch(head.item::<u64>(1) as usize)?;
    }
    block_on(team.broadcast(&body, root))?;
    match Class::ALL.get(head.item::<u64>(0) as usize) {
        Some(&class) => Err(Error::new(class, format_args!("{}", String::from_utf8_lossy(&body.items())))),
        None => Ok(body.items()),
    }
}
