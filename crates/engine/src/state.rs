//! What an endpoint remembers.

use crate::buffer::Buffer;
use crate::chooser::{Chooser, Method, Preferences};
use crate::envelope::{Context, Envelope};
use crate::matching::{Posted, Unexpected};
use crate::transfer::{ANY_PEER, Fault, Transfers};
use crate::unexpected::Body;
use crate::wire::Id;
use hashbrown::{HashMap, HashSet};
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;
use tutti_gpu::IpcHandle;
use tutti_transport::{Bytes, Process, RemoteBuffer};

pub(crate) struct State {
    /// The direct copies that are due. They are made as soon as the endpoint is released.
    pub copies: VecDeque<DirectCopy>,
    /// The transfers whose copies threads are making now.
    pub copying: Vec<Id>,
    /// The peers that have frames waiting for room, or copies that they have yet to claim.
    pub backlogged: Vec<Process>,
    pub posted: Posted<Id>,
    pub unexpected: Unexpected<Body>,
    pub transfers: Transfers,
    pub flow: Flow,
    /// A peer gets an entry when it first needs one. Short messages that find room need none.
    pub peers: HashMap<Process, Peer>,
    pub faults: Option<Box<Faults>>,
    /// The latest send that began a rendezvous. It may be long over.
    pub last_rendezvous: Option<Id>,
    /// The handles that have come ahead of an `RTS`, by the sender and its send.
    pub ipc_handles: HashMap<(Process, Id), IpcHandle>,
    /// How many tests have found their message by themselves since the last poll.
    pub finds_without_poll: u8,
    pub chooser: Chooser,
    pub reduction_chooser: Chooser,
}

impl State {
    pub fn new(long_method: Option<Method>) -> Self {
        Self {
            copies: VecDeque::new(),
            copying: Vec::new(),
            backlogged: Vec::new(),
            posted: Posted::new(),
            unexpected: Unexpected::new(),
            transfers: Transfers::default(),
            flow: Flow::default(),
            peers: HashMap::new(),
            faults: None,
            last_rendezvous: None,
            ipc_handles: HashMap::new(),
            finds_without_poll: 0,
            chooser: Chooser::new(long_method),
            reduction_chooser: Chooser::new(long_method),
        }
    }

    pub fn peer(&mut self, peer: Process) -> &mut Peer {
        self.peers.entry(peer).or_default()
    }
}

#[derive(Default)]
pub(crate) struct Peer {
    /// Frames that wait for room, in the order that matching must see.
    pub queued: VecDeque<Queued>,
    /// The sends that are clear and wait for room, each with its receive. Everything else may overtake them.
    pub cleared: VecDeque<(Id, u64)>,
    /// Where the rest goes of the eager message whose first fragment has come.
    pub assembly: Option<Assembly>,
    /// Where the bulk data is going that the peer's later frames wait for.
    pub landing: Option<Landing>,
    pub rendezvous_count: u64,
    /// The receive that takes the fragments behind the peer's latest `RTS`, if there is one.
    pub awaits_early_data: Option<Id>,
    /// Whether the peer would have taken such fragments in the latest rendezvous that it has answered.
    pub takes_early_data: bool,
    pub preferences: Preferences,
    /// The longest message that may go to it in bulk without a rendezvous (`bulk.rs`).
    pub earned: usize,
    /// The latest copies on a GPU that the peer has been asked for, and how many it has been asked for in all, which wraps round.
    pub asked: VecDeque<Asked>,
    pub asked_count: u32,
}

pub(crate) struct Asked {
    pub receive: Id,
    /// What opens the send's buffer.
    pub handle: IpcHandle,
    pub at: Duration,
}

pub(crate) enum Queued {
    Frame { kind: u8, words: [u64; 7], payload: Box<Bytes> },
    Bulk { kind: u8, words: [u64; 2], data: Buffer },
    Eager(Id),
    Synchronous(Id),
}

pub(crate) enum Assembly {
    Matched(Id),
    /// It is matched again when it is whole. No later message of its sender's can get ahead of it meanwhile.
    Unexpected {
        envelope: Envelope,
        buffer: Buffer,
        filled: usize,
        /// The send, if it waits to hear of its match.
        send: Option<Id>,
    },
}

pub(crate) enum Landing {
    /// All of an eager message, in memory of the library's.
    Eager(Buffer),
    ActiveMessage(u8),
}

/// A copy straight from a send's buffer to a receive's.
pub(crate) enum DirectCopy {
    /// With `may_split`, the sender is asked for half of the part.
    Get {
        receive: Id,
        source: RemoteBuffer,
        part: Range<usize>,
        may_split: bool,
    },
    Put {
        send: Id,
        receive: u64,
        destination: RemoteBuffer,
        part: Range<usize>,
    },
    Loopback {
        send: Id,
        receive: Id,
    },
    /// It has been started. With `receive` it is the sender's.
    OnDevice {
        own: Id,
        receive: Option<u64>,
        copying: Box<tutti_gpu::Copying>,
    },
    /// A short message's way from pinned memory, which has been started too.
    ToDevice {
        receive: Id,
        copying: Box<tutti_gpu::Copying>,
    },
}

impl DirectCopy {
    /// The transfer whose buffer it has on loan.
    pub fn transfer(&self) -> Id {
        let (Self::Get { receive: id, .. }
        | Self::Put { send: id, .. }
        | Self::Loopback { receive: id, .. }
        | Self::ToDevice { receive: id, .. }
        | Self::OnDevice { own: id, .. }) = self;
        *id
    }
}

#[derive(Default)]
pub(crate) struct Faults {
    pub failed: HashSet<Process>,
    /// By the context without its lane.
    pub closed: HashMap<Context, Fault>,
    pub interrupted: HashSet<Context>,
}

impl Faults {
    #[cold]
    pub fn has_failed(&self, peer: Process) -> bool {
        self.failed.contains(&peer)
    }

    #[cold]
    pub fn fault(&self, peer: Process, context: Context) -> Option<Fault> {
        let closure = self.closed.get(&context.without_lane()).filter(|fault| fault.closes(context));
        closure.copied().or_else(|| self.has_failed(peer).then_some(Fault::Peer))
    }

    #[cold]
    pub fn interrupts(&self, peer: Process, context: Context) -> bool {
        peer == ANY_PEER && self.interrupted.contains(&context)
    }
}

#[derive(Default)]
pub(crate) struct Flow {
    /// The memory of the unexpected messages.
    pub kept: usize,
    /// How much more than the usual budget may be kept.
    pub extra: usize,
    /// How many unexpected messages have been received or cancelled.
    pub taken: u64,
    /// The peers whose next message the latest full poll has left with the transport.
    pub held_back: Vec<Process>,
    pub has_heard_of_backlog: bool,
}
