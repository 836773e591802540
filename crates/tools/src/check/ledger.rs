//! Where what one rank says it has sent meets what another has expected. Whichever comes first waits for the other, so
//! the checker makes no rank wait.

use super::memory::Block;
use super::notice::{self, Content, Topic};
use super::signature::Signature;
use super::{State, order, report, state};
use crate::caller::Call;
use hashbrown::hash_map::Entry;
use hashbrown::{HashMap, HashSet};
use std::collections::VecDeque;
use tutti_engine::Context;
use tutti_mpi::endpoint::primary;
use tutti_mpi::group::Process;

/// A rank that only sends looks for its notices when this many are due.
const DUE_LIMIT: usize = 32;

static LEDGER: State<Ledger> = state();

#[derive(Default)]
struct Ledger {
    /// Each queue holds one kind of side, oldest first.
    open: HashMap<(Stream, Process), VecDeque<Side>>,
    given_up: HashSet<Context>,
    due: usize,
    /// An emptied queue, so that the next one needs no allocation.
    spare: VecDeque<Side>,
}

/// Data that comes from one process in order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Stream {
    Messages {
        context: Context,
        tag: i32,
    },
    /// One collective, named alike by all ranks that agree on it.
    Collective {
        context: Context,
        name: u64,
    },
}

impl Stream {
    fn context(self) -> Context {
        let (Self::Messages { context, .. } | Self::Collective { context, .. }) = self;
        context
    }
}

/// For a message, each has how many collectives its rank had [passed](order::passed).
enum Side {
    Sent(Call, Signature, u32),
    Expected(Call, Block, Option<u32>),
}

pub fn tell(peer: Process, stream: Stream, call: Call, block: &Block, passed: Option<u32>) {
    let (topic, context, name) = match stream {
        Stream::Messages { context, tag } => {
            (Topic::Message, context, u64::from(passed.unwrap_or(0)) << 32 | u64::from(tag as u32))
        }
        Stream::Collective { context, name } => (Topic::Collective, context, name),
    };
    let [len, hash, shown] = block.signature().to_words();
    notice::send(peer, topic, call, [context.0, name, len, hash, shown]);
}

pub fn expect(peer: Process, stream: Stream, call: Call, block: Block, passed: Option<u32>) {
    meet(peer, stream, Side::Expected(call, block, passed));
    if LEDGER.borrow().due > DUE_LIMIT {
        primary(|engine| engine.poll(true));
    }
}

/// Gives up the messages of a context, here or at `peer`, since one of them may never be seen to arrive.
pub fn give_up(context: Context, peer: Option<(Process, Call)>) {
    match peer {
        Some((peer, call)) => notice::send(peer, Topic::GiveUp, call, [context.0, 0, 0, 0, 0]),
        None => _ = LEDGER.borrow_mut().given_up.insert(context),
    }
}

pub fn is_given_up(context: Context) -> bool {
    LEDGER.borrow().given_up.contains(&context)
}

pub fn take_notice(topic: Topic, peer: Process, call: Call, [context, name, signature @ ..]: Content) {
    let (context, sent) =
        (Context(context), Side::Sent(call, Signature::from_words(signature), (name >> 32) as u32));
    match topic {
        Topic::Message => meet(peer, Stream::Messages { context, tag: name as i32 }, sent),
        Topic::Collective => meet(peer, Stream::Collective { context, name }, sent),
        _ => give_up(context, None),
    }
}

impl Ledger {
    fn is_given_up(&self, stream: Stream) -> bool {
        matches!(stream, Stream::Messages { context, .. } if self.given_up.contains(&context))
    }
}

fn meet(peer: Process, stream: Stream, side: Side) {
    let ledger = &mut *LEDGER.borrow_mut();
    if ledger.is_given_up(stream) {
        return;
    }
    let mut queue = match ledger.open.entry((stream, peer)) {
        Entry::Occupied(queue) => queue,
        Entry::Vacant(place) => place.insert_entry(std::mem::take(&mut ledger.spare)),
    };
    match (&side, queue.get().front()) {
        (Side::Sent(sender, sent, after), Some(Side::Expected(call, block, before)))
        | (Side::Expected(call, block, before), Some(Side::Sent(sender, sent, after))) => {
            compare(stream, (*call, block), peer, (*sender, *sent));
            order::compare((*call, *before), peer, (*sender, *after));
            ledger.due -= usize::from(matches!(side, Side::Sent(..)));
        }
        _ => {
            ledger.due += usize::from(matches!(side, Side::Expected(..)));
            return queue.get_mut().push_back(side);
        }
    }
    queue.get_mut().pop_front();
    if queue.get().is_empty() {
        ledger.spare = queue.remove();
    }
}

/// A message may be shorter than its receive, and one that is longer is an error of the receive's. In a collective the
/// two must be equal.
pub fn compare(
    stream: Stream,
    (call, block): (Call, &Block),
    peer: Process,
    (sender, sent): (Call, Signature),
) {
    let is_exact = matches!(stream, Stream::Collective { .. });
    let what = match sent.len {
        len if len <= block.len && !sent.agrees_with(Signature::of(&block.map, len)) => "datatypes",
        len if len != block.len && is_exact => "amounts",
        _ => return,
    };
    report::finding("signature", call, Some(sender), || {
        let expected = block.signature();
        format!(
            "the {what} do not match: this call expects {expected}, but rank {peer} sent {sent}\n  with {sender}"
        )
    });
}

/// Reports what was sent to this rank in contexts that are over, and never asked for. `last` is the call that has ended MPI.
pub fn report_unreceived(last: Call, is_over: impl Fn(Context) -> bool) {
    let ledger = &mut *LEDGER.borrow_mut();
    let mut left: Vec<_> = ledger.open.extract_if(|(stream, _), _| is_over(stream.context())).collect();
    left.retain(|((stream, _), _)| !ledger.is_given_up(*stream));
    left.sort_by_key(|((_, peer), _)| *peer);
    for ((stream, peer), queue) in left {
        for side in queue {
            let Side::Sent(sender, sent, _) = side else { break };
            report::finding(super::suppressed::UNRECEIVED, last, Some(sender), || match stream {
                Stream::Messages { tag, .. } => {
                    format!(
                        "a message was never received: rank {peer} sent {sent} with tag {tag}\n  with {sender}"
                    )
                }
                Stream::Collective { .. } => {
                    format!("this rank never took part in a collective that rank {peer} called:\n  {sender}")
                }
            });
        }
    }
}
