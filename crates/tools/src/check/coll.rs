//! Collectives. Each function describes the buffers and the flow of data, before the collective itself is called.
//!
//! Where every rank must pass the same signature, each tells only the next, so a rank sends one notice however many there
//! are. Otherwise it tells each rank that it has data for.

pub use tutti_mpi::coll::{Shares, even, typed, varied};

use super::ledger::{self, Stream};
use super::memory::{BYTES, Block};
use super::order::{self, Form};
use super::pending::Pending;
use super::{Access, is_judging, phases};
use crate::caller;
use tutti_mpi::arg::{PROC_NULL, ROOT};
use tutti_mpi::buffer::Data;
use tutti_mpi::coll::Layout;
use tutti_mpi::comm::Comm;
use tutti_mpi::datatype::Datatype;
use tutti_mpi::op::Op;
use tutti_mpi::{Address, Arg, Handle, Object, Result};

const AMONG_NEIGHBORS: u8 = 7;
const BARRIER: u8 = 12;

/// What one rank does in a collective. There is none where the call will refuse its arguments.
pub struct Collective<'a>(Option<Part>, &'a Comm);

#[derive(Default)]
struct Part {
    /// Tells collectives apart that ranks may call in the same turn by mistake, which is not for this module to report.
    family: u8,
    root: i32,
    buffers: Vec<(Block, Access)>,
    /// Each with the rank that it is for, or from.
    sent: Vec<(usize, Block)>,
    expected: Vec<(usize, Block)>,
}

impl Part {
    fn reads(&mut self, blocks: &[Block]) {
        self.buffers.extend(joined(blocks).map(|block| (block, Access::Read)));
    }

    fn writes(&mut self, blocks: &[Block]) {
        self.buffers.extend(joined(blocks).map(|block| (block, Access::Write)));
    }

    /// Every rank has data like `block`.
    fn shares(&mut self, block: &Block, comm: &Comm) {
        let (rank, size) = (comm.rank(), comm.size());
        if size > 1 {
            self.sent.push(((rank + 1) % size, block.clone()));
            self.expected.push(((rank + size - 1) % size, block.clone()));
        }
    }

    /// Each block is for the rank of its index, or from it. If there is one, it is for all.
    fn exchanges(&mut self, sent: &[Block], expected: &[Block], is_even: bool, comm: &Comm) {
        if is_even && !comm.is_inter() {
            self.shares(&sent[0], comm);
            self.sent.push((comm.rank(), sent[0].clone()));
            return self.expected.push((comm.rank(), expected[0].clone()));
        }
        self.sent.extend((0..comm.peer_count()).zip(sent.iter().cycle().cloned()));
        self.expected.extend((0..comm.peer_count()).zip(expected.iter().cycle().cloned()));
    }
}

/// Blocks that follow one another are one buffer.
fn joined(blocks: &[Block]) -> impl Iterator<Item = Block> {
    let follows = |one: &Block, next: &Block| {
        let extent = (one.len / one.map.size().max(1)).wrapping_mul(one.map.extent() as usize);
        std::rc::Rc::ptr_eq(&one.map, &next.map)
            && one.base.wrapping_add(extent) == next.base
            && one.is_on_host == next.is_on_host
    };
    blocks
        .chunk_by(follows)
        .map(|chunk| Block { len: chunk.iter().map(|block| block.len).sum(), ..chunk[0].clone() })
}

fn blocks_of(layout: Layout, len: usize) -> Result<Vec<Block>> {
    layout.blocks(len, |address, offset, count, datatype| {
        Block::new(address, offset, count, &*Datatype::get(datatype.map_or(BYTES, |(handle, _)| handle))?)
    })
}

fn describe<'a>(
    family: u8,
    root: i32,
    comm: &'a Comm,
    fill: impl FnOnce(&mut Part) -> Result,
) -> Result<Collective<'a>> {
    // The two groups of an intercommunicator name the root differently.
    let mut part = Part { family, root: if comm.is_inter() { 0 } else { root }, ..Part::default() };
    let is_root_valid = comm.peer(root).is_some() || comm.is_inter() && [ROOT, PROC_NULL].contains(&root);
    Ok(Collective((is_root_valid && fill(&mut part).is_ok()).then_some(part), comm))
}

impl Collective<'_> {
    pub fn run(self) -> Result<Pending> {
        let barrier = self.0.as_ref().filter(|part| part.family == BARRIER).map(|_| self.1.handle());
        Ok(Pending { barrier, ..self.announce(Form::Blocking) })
    }

    pub fn start(self) -> Result<Pending> {
        Ok(self.announce(Form::Nonblocking))
    }

    pub fn persist(self) -> Result<Pending> {
        Ok(self.announce(Form::Persistent))
    }

    #[inline(never)]
    fn announce(self, form: Form) -> Pending {
        let Self(Some(part), comm) = self else { return Pending::new([], false) };
        let (call, context) = (caller::current().call, comm.context());
        let pending = Pending::new(part.buffers, form == Form::Persistent);
        if !is_judging() {
            return pending;
        }
        if form != Form::Blocking {
            phases::assume_order();
        } else if part.family != AMONG_NEIGHBORS && !comm.is_inter() {
            phases::note_meeting(comm.group().members());
        }
        let turn = order::take_turn(comm, form, call);
        let name = u64::from(turn) << 32
            | u64::from(part.root as u32 & 0xff_ffff) << 8
            | u64::from(part.family << 2 | form as u8);
        let stream = Stream::Collective { context, name };
        let process = |rank: usize| comm.peer(rank as i32).filter(|_| !comm.spans_jobs());
        let is_own = |&&(rank, _): &&(usize, Block)| rank == comm.rank() && !comm.is_inter();
        for (sent, expected) in part.sent.iter().filter(is_own).zip(part.expected.iter().filter(is_own)) {
            ledger::compare(
                stream,
                (call, &expected.1),
                tutti_mpi::world::process(),
                (call, sent.1.signature()),
            );
        }
        for (rank, block) in part.sent.iter().filter(|it| !is_own(it)) {
            process(*rank).inspect(|&peer| ledger::tell(peer, stream, call, block, None));
        }
        for (rank, block) in part.expected.iter().filter(|it| !is_own(it)) {
            process(*rank).inspect(|&peer| ledger::expect(peer, stream, call, block.clone(), None));
        }
        pending
    }
}

fn is_root(root: i32, comm: &Comm) -> bool {
    if comm.is_inter() { root == ROOT } else { root == comm.rank() as i32 }
}

pub fn barrier(comm: &Comm) -> Result<Collective<'_>> {
    Ok(Collective(Some(Part { family: BARRIER, ..Part::default() }), comm))
}

pub fn bcast(data: Data, root: i32, comm: &Comm) -> Result<Collective<'_>> {
    describe(0, root, comm, |part| {
        if root == PROC_NULL {
            return Ok(());
        }
        let block = [Block::of(data)?];
        if is_root(root, comm) {
            part.reads(&block)
        } else {
            part.writes(&block)
        }
        match root {
            _ if !comm.is_inter() => {
                part.shares(&block[0], comm);
                // The chain ends before the root, so that a report names as the sender a rank that is nearer to it.
                part.sent.retain(|&(rank, _)| rank as i32 != root);
                part.expected.retain(|_| !is_root(root, comm));
            }
            ROOT => part.exchanges(&block, &[], false, comm),
            _ => part.expected.extend(block.map(|block| (root as usize, block))),
        }
        Ok(())
    })
}

/// A gather, which a scatter is the reverse of.
fn rooted(part: &mut Part, own: Data, blocks: Layout, root: i32, comm: &Comm) -> Result {
    let is_in_place = is_root(root, comm) && own.is_in_place();
    if root >= 0 && !is_in_place {
        let own = [Block::of(own)?];
        part.reads(&own);
        part.sent.extend(own.map(|own| (root as usize, own)));
    }
    if is_root(root, comm) {
        let blocks = blocks_of(blocks, comm.peer_count())?;
        part.writes(&blocks);
        part.expected.extend(blocks.into_iter().enumerate());
    }
    Ok(())
}

pub fn gather<'a>(sent: Data, received: Layout, root: i32, comm: &'a Comm) -> Result<Collective<'a>> {
    describe(1, root, comm, |part| rooted(part, sent, received, root, comm))
}

pub fn scatter<'a>(sent: Layout, received: Data, root: i32, comm: &'a Comm) -> Result<Collective<'a>> {
    describe(2, root, comm, |part| {
        rooted(part, received, sent, root, comm)?;
        std::mem::swap(&mut part.sent, &mut part.expected);
        for (_, access) in &mut part.buffers {
            *access = if *access == Access::Read { Access::Write } else { Access::Read };
        }
        Ok(())
    })
}

pub fn allgather<'a>(sent: Data, received: Layout, comm: &'a Comm) -> Result<Collective<'a>> {
    describe(3 + u8::from(received.is_even()), 0, comm, |part| {
        let blocks = blocks_of(received, comm.peer_count())?;
        let is_in_place = sent.is_in_place() && !comm.is_inter();
        let own = [if is_in_place { blocks[comm.rank()].clone() } else { Block::of(sent)? }];
        part.reads(if is_in_place { &[] } else { &own });
        part.writes(&blocks);
        part.exchanges(&own, &blocks, received.is_even(), comm);
        Ok(())
    })
}

pub fn alltoall<'a>(sent: Layout, received: Layout, comm: &'a Comm) -> Result<Collective<'a>> {
    describe(5 + u8::from(received.is_even()), 0, comm, |part| {
        let blocks = blocks_of(received, comm.peer_count())?;
        let own =
            (!sent.is_in_place() || comm.is_inter()).then(|| blocks_of(sent, blocks.len())).transpose()?;
        own.iter().for_each(|own| part.reads(own));
        part.writes(&blocks);
        part.exchanges(own.as_ref().unwrap_or(&blocks), &blocks, received.is_even(), comm);
        Ok(())
    })
}

fn among_neighbors<'a>(
    sent: impl FnOnce(usize) -> Result<Vec<Block>>,
    received: Layout,
    comm: &'a Comm,
) -> Result<Collective<'a>> {
    describe(AMONG_NEIGHBORS, 0, comm, |part| {
        let Some(neighbors) = comm.neighbors() else { return Ok(()) };
        let (sent, received) =
            (sent(neighbors.destinations.blocks)?, blocks_of(received, neighbors.sources.blocks)?);
        let with = |edges: &[(usize, usize)], blocks: &[Block]| {
            edges.iter().map(|&(rank, block)| (rank, blocks[block].clone())).collect()
        };
        part.sent = with(&neighbors.destinations.edges, &sent);
        part.expected = with(&neighbors.sources.edges, &received);
        part.buffers.extend(part.sent.iter().map(|(_, block)| (block.clone(), Access::Read)));
        part.buffers.extend(part.expected.iter().map(|(_, block)| (block.clone(), Access::Write)));
        Ok(())
    })
}

pub fn neighbor_allgather<'a>(sent: Data, received: Layout, comm: &'a Comm) -> Result<Collective<'a>> {
    among_neighbors(|len| Ok(vec![Block::of(sent)?; len]), received, comm)
}

pub fn neighbor_alltoall<'a>(sent: Layout, received: Layout, comm: &'a Comm) -> Result<Collective<'a>> {
    among_neighbors(|len| blocks_of(sent, len), received, comm)
}

/// `sent` is this rank's operand, and `received` its result if it gets one.
fn reduction(
    part: &mut Part,
    sent: Data,
    recvbuf: Arg<Address>,
    received: Option<i64>,
    comm: &Comm,
) -> Result {
    let is_in_place = sent.is_in_place() && !comm.is_inter();
    let operand = [Block::of(if is_in_place { Data { address: recvbuf, ..sent } } else { sent })?];
    if is_in_place {
        part.writes(&operand)
    } else {
        part.reads(&operand)
    }
    if let Some(value) = received.filter(|_| !is_in_place) {
        part.writes(&[Block::of(Data { address: recvbuf, count: Arg { value, ..sent.count }, ..sent })?]);
    }
    if comm.is_inter() {
        part.exchanges(&operand, &operand, false, comm)
    } else {
        part.shares(&operand[0], comm)
    }
    Ok(())
}

pub fn reduce<'a>(
    sent: Data,
    recvbuf: Arg<Address>,
    _: &Op,
    root: i32,
    comm: &'a Comm,
) -> Result<Collective<'a>> {
    describe(8, root, comm, |part| match root {
        _ if !comm.is_inter() => {
            reduction(part, sent, recvbuf, is_root(root, comm).then_some(sent.count.value), comm)
        }
        ROOT => {
            let result = [Block::of(Data { address: recvbuf, ..sent })?];
            part.writes(&result);
            part.exchanges(&[], &result, false, comm);
            Ok(())
        }
        _ => rooted(part, sent, even(recvbuf, sent.count, sent.datatype), root, comm),
    })
}

pub fn allreduce<'a>(sent: Data, recvbuf: Arg<Address>, _: &Op, comm: &'a Comm) -> Result<Collective<'a>> {
    describe(9, 0, comm, |part| reduction(part, sent, recvbuf, Some(sent.count.value), comm))
}

pub fn scan<'a>(
    sent: Data,
    recvbuf: Arg<Address>,
    _: &Op,
    inclusive: bool,
    comm: &'a Comm,
) -> Result<Collective<'a>> {
    let received = (inclusive || comm.rank() > 0).then_some(sent.count.value);
    describe(10, 0, comm, |part| {
        comm.ensure_intra("comm").and_then(|()| reduction(part, sent, recvbuf, received, comm))
    })
}

pub fn reduce_scatter<'a>(
    [sendbuf, recvbuf]: [Arg<Address>; 2],
    shares: Shares,
    datatype: Arg<Handle>,
    _: &Op,
    comm: &'a Comm,
) -> Result<Collective<'a>> {
    describe(11, 0, comm, |part| {
        let mut counts = Vec::new();
        let total = shares.counts(comm, |count| counts.push(count))?;
        let sent = Data { address: sendbuf, count: Arg { name: "recvcounts", value: total }, datatype };
        reduction(part, sent, recvbuf, Some(counts[comm.rank()] as i64), comm)
    })
}

pub fn reduce_local(input: Data, inoutbuf: Arg<Address>, _: &Op) -> Result<Pending> {
    let both = [(input, Access::Read), (Data { address: inoutbuf, ..input }, Access::Write)];
    Ok(Pending::new(
        both.into_iter().filter_map(|(data, access)| Some((Block::of(data).ok()?, access))),
        false,
    ))
}
