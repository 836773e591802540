//! The type that each tag carries.
//!
//! Before its first message to a rank with a tag, the sender sends the name of the type. The messages themselves are as a C
//! rank's, and ranks of another program get no names.

use crate::buffer::Plain;
use crate::entry::arg;
use crate::envelope::{Status, Tag};
use std::any::type_name;
use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, PoisonError};
use tutti_mpi::comm::Comm;
use tutti_mpi::p2p::type_names;
use tutti_mpi::{Handle, Result, error, world};
use tutti_sys::published::Published;

/// The tags that every MPI has are typed. That bounds the memory of a program which counts its tags up.
const TYPED: std::ops::Range<Tag> = 0..1 << 15;
const RECENT: usize = 64;
/// It is short enough to be sent eagerly.
const LONGEST_NAME: usize = 256;

/// Takes the peer's rank with the tag, and the name of this rank's type. Gives that of the tag's type.
type FirstName = fn(&Comm, (i32, Tag), &str) -> Box<str>;

#[derive(Default)]
pub struct Tags {
    sent: Direction,
    received: Direction,
}

struct Direction {
    /// Ranks, tags and types that have been found to go together, so that most messages cost one compare.
    recent: [Published<AtomicU64>; RECENT],
    /// The name is empty if the sender has told none.
    names: Mutex<HashMap<(i32, Tag), Box<str>>>,
}

impl Default for Direction {
    fn default() -> Self {
        Self { recent: [const { Published::new(AtomicU64::new(0)) }; _], names: Mutex::default() }
    }
}

impl Direction {
    /// Fails with the name of the tag's type, if that is not `name`. `first` gives it for a new tag.
    #[inline(always)]
    fn check(
        &self,
        comm: Handle,
        (rank, tag): (i32, Tag),
        name: &'static str,
        first: FirstName,
    ) -> std::result::Result<(), Box<str>> {
        if rank < 0 || !TYPED.contains(&tag) {
            return Ok(());
        }
        let key = (name.as_ptr().addr() as u64) << 40 | (rank as u64) << 16 | 1 << 15 | tag as u64;
        let slot = &self.recent[(rank as usize * 5 + tag as usize) % RECENT];
        // The key is set last, so that no thread's message overtakes the name.
        if slot.get() != key {
            self.look_up(comm, (rank, tag), name, first)?;
            slot.set(key);
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn look_up(
        &self,
        comm: Handle,
        stream: (i32, Tag),
        name: &str,
        first: FirstName,
    ) -> std::result::Result<(), Box<str>> {
        let comm = &Comm::get(arg("comm", comm)).expect("it is borrowed");
        if !comm.peer(stream.0).is_some_and(|peer| world::app_ranks().contains(&(peer as usize))) {
            return Ok(());
        }
        let name = &name[..name.floor_char_boundary(LONGEST_NAME)];
        let mut names = self.names.lock().unwrap_or_else(PoisonError::into_inner);
        let known = names.entry(stream).or_insert_with(|| first(comm, stream, name));
        if known.is_empty() || **known == *name { Ok(()) } else { Err(known.clone()) }
    }
}

fn tell(comm: &Comm, (dest, tag): (i32, Tag), name: &str) -> Box<str> {
    type_names::send(name, dest, tag, comm);
    name.into()
}

fn hear(comm: &Comm, (source, tag): (i32, Tag), _: &str) -> Box<str> {
    type_names::receive(source, tag, comm).unwrap_or_default().into()
}

impl Tags {
    #[inline(always)]
    pub fn before_send<T>(&self, comm: Handle, dest: i32, tag: Tag) -> Result {
        let name = type_name::<T>();
        self.sent.check(comm, (dest, tag), name, tell).map_err(|known| {
            error!(
                Type,
                "tag {tag} has carried {known} to rank {dest}, and cannot carry {name}: give each type a tag of its own"
            )
        })
    }

    /// The outcome of a receive or a probe. A wrong type explains a message that is too long, so it comes first.
    #[inline(always)]
    pub fn after_receive<T: Plain>(
        &self,
        comm: Handle,
        result: Result,
        status: Option<tutti_mpi::Status>,
    ) -> Result<Status> {
        let (status, name) = (status.unwrap_or(tutti_mpi::Status::EMPTY), type_name::<T>());
        let tutti_mpi::Status { source, tag, .. } = status;
        let has_arrived = result.as_ref().err().is_none_or(|it| it.class() == tutti_mpi::Class::Truncate);
        if has_arrived && let Err(sent) = self.received.check(comm, (source, tag), name, hear) {
            return Err(error!(
                Type,
                "rank {source} has sent {sent} with tag {tag}, but it is received as {name}"
            ));
        }
        result.and_then(|()| Status::of::<T>(status))
    }
}
