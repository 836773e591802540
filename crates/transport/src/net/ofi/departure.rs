//! Peers that have exited or died: giving back the memory that was lent for them, and forgetting them.

use super::Ofi;
use super::endpoint::Way;
use super::operation::{Memory, Operation};
use super::peer;
use std::time::{Duration, Instant};

/// What a peer had sent before its death was known has arrived after this long.
const LAST_DATA: Duration = Duration::from_millis(100);

impl Ofi {
    /// From now on, what is sent to the peer is dropped.
    pub(in crate::net) fn write_off(&mut self, id: usize) {
        let peer = self.peer(id);
        if !std::mem::replace(&mut peer.is_written_off, true) {
            let peer::UnderWay { packets, bulks, landings, accesses } = peer.under_way;
            self.under_way -= packets + bulks + landings + accesses + usize::from(peer.is_reporting);
            self.return_loans(id);
        }
    }

    /// Writes the peer off as soon as nothing more of its data can land in memory that is on loan.
    pub(in crate::net) fn note_death(&mut self, id: usize) {
        self.dying.push((id, Instant::now()));
        self.write_off_dying();
    }

    pub(super) fn write_off_dying(&mut self) {
        for (id, since) in std::mem::take(&mut self.dying) {
            let peer::UnderWay { landings, accesses, .. } = self.peer(id).under_way;
            if landings + accesses > 0 && since.elapsed() < LAST_DATA {
                self.dying.push((id, since));
            } else {
                self.peer(id).is_dead = true;
                self.write_off(id);
                self.return_loans(id);
            }
        }
    }

    /// The provider's entry stays if it may still have a message for the peer.
    pub(in crate::net) fn forget(&mut self, id: usize) {
        self.write_off(id);
        let peer = self.peers.remove(&id).expect("it has just been written off");
        let is_unused = peer.is_acknowledged() && !self.operations.iter().any(|it| it.peer == id);
        if let Some(address) = peer.address.filter(|_| is_unused && !self.is_closed) {
            // SAFETY: every operation has ended, and the number goes with the peer.
            unsafe { self.endpoint.remove(address) };
        }
        self.listed.retain(|&other| other != id);
    }

    /// For a peer that has exited: what was to be sent to it counts as sent. Places for its data come back only if the layer above
    /// knows that it is dead, and so will not take them for filled.
    pub(super) fn return_loans(&mut self, id: usize) {
        let is_dead = self.peer(id).is_dead;
        for number in self.peer(id).queued.each_mut().map(std::mem::take).into_iter().flatten() {
            let Operation { way, memory, .. } = self.operations.remove(number);
            if let (Memory::Lent(lent), false) = (memory, matches!(way, Way::Receive(_)) && !is_dead) {
                self.ended.extend(lent.loan.map(|loan| (id, way, loan)));
            }
        }
        for operation in self.operations.iter().filter(|it| it.peer == id && (is_dead || !it.is_receive())) {
            if let Memory::Lent(lent) = &mut operation.memory {
                self.ended.extend(lent.loan.take().map(|loan| (id, operation.way, loan)));
            }
        }
    }
}
