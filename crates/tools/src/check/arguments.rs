//! Arguments of a communicator's constructor that must be the same on several ranks. Each rank tells the next a hash of its own.

use super::notice::{self, Content, Topic};
use super::{State, is_judging, report, state};
use crate::caller::{self, Call};
use hashbrown::HashMap;
use std::hash::Hash;
use tutti_engine::Context;
use tutti_mpi::comm::Comm;
use tutti_mpi::group::{Group, Process};
use tutti_mpi::world;
use tutti_sys::hash::stable_hash;

/// How many such calls there have been on a communicator, which a slot of the handles' table stands for.
static TURNS: State<HashMap<usize, (Context, u64)>> = state();
/// The calls of which only one side is known, by context and turn.
static WAITING: State<HashMap<(Context, u64), Pair>> = state();

#[derive(Default)]
struct Pair {
    own: Option<Own>,
    previous: Option<Previous>,
}

struct Own {
    call: Call,
    hash: u64,
    /// Those of the parameters.
    names: &'static str,
    /// No rank is to tell this one, so the call is kept only until the next.
    is_alone: bool,
}

struct Previous {
    rank: Process,
    call: Call,
    hash: u64,
}

/// For a collective call on `comm` to which all of `among` must pass the same `values`. This rank need not be one of them.
pub fn compare(comm: &Comm, among: &Group, names: &'static str, values: impl Hash) {
    if !is_judging() || comm.spans_jobs() {
        return;
    }
    let (context, turn) = (comm.context(), take_turn(comm));
    let (call, hash) = (caller::current().call, stable_hash(values));
    let rank = among.rank_of(world::process()).filter(|_| among.size() > 1);
    if let Some(rank) = rank {
        let next = among.process((rank + 1) % among.size());
        notice::send(next, Topic::Arguments, call, [context.0, turn, hash, 0, 0]);
    }
    meet((context, turn), |pair| pair.own = Some(Own { call, hash, names, is_alone: rank.is_none() }));
}

fn take_turn(comm: &Comm) -> u64 {
    let (turns, waiting) = (&mut *TURNS.borrow_mut(), &mut *WAITING.borrow_mut());
    let (slot, context) = (comm.handle().index(), comm.context());
    let turn = turns.get(&slot).filter(|it| it.0 == context).map_or(0, |it| it.1 + 1);
    if let Some(last) = turns.insert(slot, (context, turn))
        && waiting.get(&last).and_then(|pair| pair.own.as_ref()).is_some_and(|own| own.is_alone)
    {
        waiting.remove(&last);
    }
    turn
}

pub fn take_notice(rank: Process, call: Call, [context, turn, hash, ..]: Content) {
    meet((Context(context), turn), |pair| pair.previous = Some(Previous { rank, call, hash }));
}

fn meet(key: (Context, u64), add: impl FnOnce(&mut Pair)) {
    let mut pair = WAITING.borrow_mut().remove(&key).unwrap_or_default();
    add(&mut pair);
    let Pair { own: Some(own), previous: Some(other) } = &pair else {
        WAITING.borrow_mut().insert(key, pair);
        return;
    };
    if own.hash != other.hash {
        report::finding("arguments", own.call, Some(other.call), || {
            format!(
                "the ranks must pass the same {}, but this call differs from rank {}'s\n  {}",
                own.names, other.rank, other.call
            )
        });
    }
}
