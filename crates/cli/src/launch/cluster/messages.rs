//! What the head and the agents tell each other.

use super::tunnel::Chunk;
use crate::launch::bootstrap::Bootstrap;
use crate::launch::host_mapping::Capacity;
use crate::launch::hosts::Host;
use crate::launch::local_job::{ExitEvent, Stragglers};
use crate::launch::mpir::Started;
use crate::launch::program::Variable;
use crate::launch::rank_streams::{Piece, Reader, TerminalSize};
use crate::launch::rankfile::Pinning;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use tutti_job::spawn::App;
use tutti_job::watch::Question;
use tutti_job::{Image, JobSpec};

/// A host, after its index in the host mapping.
pub type IndexedHost = (usize, Host);

/// Ranks, each with its address on the network.
pub type Addresses = Vec<(usize, Vec<u8>)>;

/// What every host is to get ready for.
#[derive(Clone, Serialize, Deserialize)]
pub struct LaunchSpec {
    pub programs: Vec<App>,
    /// Those of the launcher's environment that go over the agent's own.
    pub inherited: Vec<Variable>,
    /// Those of the command line.
    pub variables: Vec<Variable>,
    /// The launcher's.
    pub directory: OsString,
    /// The options that bind ranks.
    pub placement: Vec<OsString>,
    pub pinning: Pinning,
    pub reader: Reader,
    /// The ranks are to wait for a debugger.
    pub is_held: bool,
    pub bootstrap: Bootstrap,
}

#[derive(Serialize, Deserialize)]
pub enum Subtree {
    /// The agent's own host, and then those whose agents it is to start.
    Ssh(Vec<IndexedHost>),
    /// The hosts of one srun, whose input all their agents get.
    Srun(Vec<IndexedHost>),
}

/// From the head. An agent passes it on to those that it has started.
#[derive(Serialize, Deserialize)]
pub enum Down {
    Heartbeat,
    Prepare(Box<LaunchSpec>, Subtree),
    /// Every host is ready. The terminals are those of a rank's streams.
    Start(Box<JobSpec>, Vec<Option<TerminalSize>>),
    Addresses(Addresses),
    /// These ranks have ended, and the job goes on.
    Deaths(Vec<tutti_job::Death>),
    /// For the rank that reads, which is on this host. No bytes are the end.
    Input(usize, Vec<u8>),
    Tunnel(Chunk),
    /// As [`relay`](super::super::relay) encodes it.
    Signal(u8),
    /// Whether output is to wait, since its reader is slow.
    Hold(bool),
    /// Nobody reads this stream any more.
    Close(usize),
    /// This rank prints the job's fatal error.
    Reporter(usize),
    /// To be put to the stalled ranks, and to all if the job is about to be ended.
    Ask {
        question: Question,
        is_final: bool,
    },
    End {
        is_orderly: bool,
    },
}

/// To the head. An agent passes on what comes from below, but for the first two.
#[derive(Serialize, Deserialize)]
pub enum Up {
    Heartbeat,
    /// The last message of an agent and all below it.
    Done,
    Ready(usize, Capacity),
    Started(Vec<Started>),
    /// An agent that has been heard from is gone, and with it those that it has started.
    Lost {
        hosts: Vec<usize>,
        message: String,
    },
    /// A host cannot go on.
    Failed {
        status: u8,
        message: String,
    },
    /// A host's agent has been sent a signal that asks the job to stop.
    Stopped(usize, u8),
    Addresses(Addresses),
    Output(Piece),
    InputTaken,
    Tunnel(Chunk),
    Images(Vec<Image>),
    /// The images before this have the answers.
    Answered(Question),
    Stragglers(usize, Stragglers),
    ExitEvent(ExitEvent),
    /// This rank has a fatal error to print.
    Claim(usize),
}

impl Up {
    /// Whether it names only hosts and ranks that there are.
    pub fn fits(&self, hosts: usize, ranks: usize) -> bool {
        match self {
            Self::Heartbeat
            | Self::Done
            | Self::Failed { .. }
            | Self::InputTaken
            | Self::Tunnel(_)
            | Self::Answered(_) => true,
            Self::Lost { hosts: lost, .. } => lost.iter().all(|&host| host < hosts),
            Self::Ready(host, capacity) => *host < hosts && capacity.ranks > 0,
            Self::Stopped(host, _) | Self::Stragglers(host, _) => *host < hosts,
            Self::Addresses(addresses) => addresses.iter().all(|(rank, _)| *rank < ranks),
            Self::Started(started) => started.iter().all(|it| it.rank < ranks),
            Self::Output(piece) => piece.rank < ranks && piece.stream < 2,
            Self::Images(images) => images.iter().all(|image| image.rank < ranks),
            Self::ExitEvent(exit_event) => exit_event.rank().is_none_or(|rank| rank < ranks),
            Self::Claim(rank) => *rank < ranks,
        }
    }
}
