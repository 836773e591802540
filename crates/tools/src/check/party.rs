//! The two sides of a message, and which receive gets which sender's notice.

use super::ledger::{self, Stream};
use super::memory::Block;
use super::notice::{self, Content, Topic};
use super::{Access, State, is_judging, order, phases, report, state};
use crate::caller::{self, Call};
use hashbrown::HashMap;
use std::collections::BTreeSet;
use std::rc::Rc;
use tutti_engine::{Context, Envelope, Lane};
use tutti_mpi::arg::{ANY_SOURCE, ANY_TAG};
use tutti_mpi::comm::Comm;
use tutti_mpi::endpoint::primary;
use tutti_mpi::group::{Group, Process};
use tutti_mpi::p2p::Mode;
use tutti_mpi::{Handle, Status, world};

static RECEIVES: State<Receives> = state();

/// Receives may be completed in any order, but have matched one sender's messages with one tag in the order in which they
/// were posted. So each gets its notice only when the earlier ones that could have taken its message have got theirs.
#[derive(Default)]
struct Receives {
    posted: u64,
    /// Those whose message is not yet known: by pattern, and then by their place in the order.
    unknown: BTreeSet<(Context, i32, i32, u64)>,
    /// Those that wait for an earlier one, by that one's place.
    held: HashMap<u64, Vec<(Posted, Envelope)>>,
    /// What matched probes have set aside.
    probed: HashMap<Handle, (Posted, Status)>,
}

/// One side of a message.
#[derive(Clone)]
pub(super) struct Party {
    call: Call,
    /// `None` where the call will refuse its arguments, or has none.
    block: Option<Block>,
    peers: Rc<Group>,
    /// The communicator's, in the table of handles.
    slot: usize,
    /// With the other side's rank.
    envelope: Envelope,
    /// For a ready send, the sender's rank.
    ready_from: Option<i32>,
    /// Its end tells that the other side has begun.
    pub is_synchronous: bool,
}

impl Party {
    /// The checker of another job may be off, so its messages are not followed.
    pub fn new(block: Option<Block>, rank: i32, tag: i32, comm: &Comm) -> Option<Self> {
        if comm.spans_jobs() {
            phases::assume_order();
        }
        let is_followed =
            is_judging() && (rank == ANY_SOURCE || comm.peer(rank).is_some()) && !comm.spans_jobs();
        is_followed.then(|| Self {
            call: caller::current().call,
            block,
            peers: comm.remote_group().unwrap_or(comm.group()).clone(),
            envelope: Envelope::new(comm.context(), rank, tag),
            slot: comm.handle().index(),
            ready_from: None,
            is_synchronous: false,
        })
    }

    /// For a send by the rank `sender`.
    pub fn in_mode(self, mode: Mode, sender: usize) -> Self {
        let ready_from = (mode == Mode::Ready).then_some(sender as i32);
        Self { ready_from, is_synchronous: mode == Mode::Synchronous, ..self }
    }

    /// For one side of a partitioned pair. Pairs are matched in the order in which they are made.
    pub fn pair(&self, access: Access) {
        let (context, tag) = (self.envelope.context.lane(Lane::Partitioned), self.envelope.tag());
        let (peer, stream) = (self.process(self.envelope.source()), Stream::Messages { context, tag });
        match (peer.zip(self.block.as_ref()), access) {
            (Some((peer, block)), Access::Read) => ledger::tell(peer, stream, self.call, block, None),
            (Some((peer, block)), Access::Write) => {
                ledger::expect(peer, stream, self.call, block.clone(), None)
            }
            (None, Access::Read) => ledger::give_up(context, peer.map(|peer| (peer, self.call))),
            (None, Access::Write) => ledger::give_up(context, None),
        }
    }

    fn process(&self, rank: i32) -> Option<Process> {
        usize::try_from(rank).ok().map(|rank| self.peers.process(rank))
    }

    pub fn announce(&self) {
        let (context, tag) = (self.envelope.context, self.envelope.tag());
        if let (Some(block), Some(peer), 0..) = (&self.block, self.process(self.envelope.source()), tag) {
            phases::note_message(world::process(), peer);
            ledger::tell(
                peer,
                Stream::Messages { context, tag },
                self.call,
                block,
                order::passed(self.slot, context),
            );
            if let Some(source) = self.ready_from {
                notice::send(peer, Topic::Ready, self.call, [context.0, source as u64, tag as u64, 0, 0]);
            }
        }
    }

    /// For a message that has been announced, and may never arrive.
    pub fn retract(&self) {
        if let Some(peer) = self.process(self.envelope.source()) {
            ledger::give_up(self.envelope.context, Some((peer, self.call)));
        }
    }

    pub fn post(self) -> Posted {
        // A ready send that has come already must not see this receive.
        primary(|engine| engine.poll(true));
        let receives = &mut *RECEIVES.borrow_mut();
        receives.posted += 1;
        let posted = Posted { party: self, place: receives.posted, passed: None };
        receives.unknown.insert(posted.key());
        posted
    }
}

pub(super) struct Posted {
    party: Party,
    place: u64,
    /// The collectives that came before its end, if that could not have come later.
    passed: Option<u32>,
}

impl Posted {
    fn key(&self) -> (Context, i32, i32, u64) {
        let pattern = self.party.envelope;
        (pattern.context, pattern.source(), pattern.tag(), self.place)
    }

    /// There is no status if the receive has taken no message.
    pub fn end(mut self, status: Option<Status>) {
        let receives = &mut *RECEIVES.borrow_mut();
        let context = self.party.envelope.context;
        let mut turn = tutti_mpi::arg::List::new();
        match status.filter(|status| !status.cancelled && status.source >= 0) {
            Some(status) => {
                self.party
                    .process(status.source)
                    .inspect(|&peer| phases::note_message(peer, world::process()));
                if self.party.envelope.source() == ANY_SOURCE {
                    order::note_choice();
                }
                self.passed = order::passed_when_needed(self.party.slot, context);
                turn.push((self, Envelope::new(context, status.source, status.tag)))
            }
            None => turn.extend(receives.forget(&self)),
        }
        while let Some((posted, message)) = turn.pop() {
            if receives.unknown.len() > 1
                && let Some(earlier) = receives.rival(message, posted.place)
            {
                receives.held.entry(earlier).or_default().push((posted, message));
                continue;
            }
            turn.extend(receives.forget(&posted));
            let (party, stream) = (&posted.party, Stream::Messages { context, tag: message.tag() });
            match party.block.clone().zip(party.process(message.source())) {
                Some((block, peer)) => ledger::expect(peer, stream, party.call, block, posted.passed),
                None => ledger::give_up(context, None),
            }
        }
    }

    /// For a receive that may take a message, which the program will never learn of.
    pub fn abandon(self) {
        ledger::give_up(self.party.envelope.context, None);
        self.end(None);
    }
}

impl Receives {
    /// The latest receive before `place` that accepts the message.
    fn rival(&self, message: Envelope, place: u64) -> Option<u64> {
        let (context, source, tag) = (message.context, message.source(), message.tag());
        let latest = |(source, tag)| {
            self.unknown.range((context, source, tag, 0)..(context, source, tag, place)).next_back()
        };
        let patterns = [(source, tag), (source, ANY_TAG), (ANY_SOURCE, tag), (ANY_SOURCE, ANY_TAG)];
        patterns.into_iter().filter_map(latest).map(|key| key.3).max()
    }

    /// Gives those that have waited for it.
    fn forget(&mut self, posted: &Posted) -> Vec<(Posted, Envelope)> {
        self.unknown.remove(&posted.key());
        self.held.remove(&posted.place).unwrap_or_default()
    }
}

/// The notice precedes its message, so the receive that a correct program has posted is still open.
pub(super) fn take_ready_notice(peer: Process, call: Call, [context, source, tag, ..]: Content) {
    let message = Envelope::new(Context(context), source as i32, tag as i32);
    let is_early = RECEIVES.try_borrow().is_ok_and(|receives| receives.rival(message, u64::MAX).is_none());
    if is_early && !ledger::is_given_up(message.context) {
        report::finding_of(peer, "ready", call, None, || {
            format!(
                "a ready send needs its receive to be posted, but rank {} had none for it",
                world::process()
            )
        });
    }
}

/// A probe has found a message.
pub(super) fn note_probe() {
    phases::learn_anything();
    order::note_choice();
}

/// A matched probe takes its place among the receives when it finds a message.
pub(super) fn set_aside(message: Option<Handle>, status: Option<Status>, comm: &Comm) {
    note_probe();
    let party = status.and_then(|status| Party::new(None, status.source, status.tag, comm));
    if let (Some(message), Some(status), Some(party)) = (message, status, party) {
        let posted = party.post();
        RECEIVES.borrow_mut().probed.insert(message, (posted, status));
    }
}

/// This call receives a message that has been set aside, into `block`.
pub(super) fn receive_probed(message: Handle, block: &Block) {
    let probed = RECEIVES.borrow_mut().probed.remove(&message);
    if let Some((mut posted, status)) = probed {
        (posted.party.call, posted.party.block) = (caller::current().call, Some(block.clone()));
        posted.end(Some(status));
    }
}

/// For the end of MPI: the messages of receives that were never completed do not count as unreceived.
pub(super) fn abandon_all() {
    RECEIVES.take().unknown.iter().for_each(|key| ledger::give_up(key.0, None));
}
