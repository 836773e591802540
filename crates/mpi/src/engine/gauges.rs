//! What tools may read of the engine's state.

use super::Engine;

impl Engine {
    pub fn posted_receives(&self) -> usize {
        self.posted.len()
    }

    pub fn unexpected_messages(&self) -> usize {
        self.unexpected.len()
    }

    pub fn transfers_under_way(&self) -> usize {
        self.transfers.under_way()
    }

    pub fn backlogged_sends(&self) -> usize {
        let peers = self.backlogged.iter().map(|&peer| &self.peers[peer as usize]);
        peers.map(|peer| peer.openings.len() + peer.streams.len()).sum()
    }
}
