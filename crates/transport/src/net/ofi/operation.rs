//! The operations that the provider has been given, or will be, and the memory that each keeps until it is completed.

use super::endpoint::{Endpoint, Registration, Way};
use super::peer::UnderWay;
use crate::net::inbox::Packet;
use crate::net::outbox::Loan;
use std::io;
use std::ptr::slice_from_raw_parts_mut;

pub enum Memory {
    /// For a message from any peer.
    Inbound(Packet),
    Report(Vec<u8>),
    Packet(Vec<u8>),
    Lent(Lent),
}

pub struct Lent {
    /// It is given back early if the peer has exited.
    pub loan: Option<Loan>,
    /// Which of the peer's bulk transfers lands there, unless the receive was pre-posted.
    pub number: Option<u64>,
    /// What is sent in place of memory that the provider has refused.
    copy: Vec<u8>,
}

pub struct Operation {
    pub peer: usize,
    pub way: Way,
    pub memory: Memory,
    /// For memory on a GPU.
    pub on_gpu: Option<Registration>,
    pub longest_piece: usize,
    /// What has yet to be moved.
    rest: *mut [u8],
}

impl Operation {
    pub fn new(peer: usize, way: Way, mut memory: Memory) -> Self {
        let rest: *mut [u8] = match &mut memory {
            Memory::Inbound(packet) => packet.room(),
            Memory::Report(bytes) | Memory::Packet(bytes) => &mut bytes[..],
            Memory::Lent(lent) => lent.loan.as_ref().expect("it has not been given back").0.as_ptr(),
        };
        Self { peer, way, rest, memory, on_gpu: None, longest_piece: usize::MAX }
    }

    pub fn on_loan(peer: usize, way: Way, loan: Loan, number: Option<u64>) -> Self {
        Self::new(peer, way, Memory::Lent(Lent { loan: Some(loan), number, copy: Vec::new() }))
    }

    pub fn is_receive(&self) -> bool {
        matches!(self.way, Way::Receive(_))
    }

    /// The count of its kind.
    pub fn count_in<'a>(&self, under_way: &'a mut UnderWay) -> &'a mut usize {
        match self.way {
            Way::Send(None) => &mut under_way.packets,
            Way::Send(Some(_)) => &mut under_way.bulks,
            Way::Receive(_) => &mut under_way.landings,
            Way::Write(_) | Way::InjectWrite(_) | Way::Read(_) => &mut under_way.accesses,
        }
    }

    /// Moves on by a piece, and tells whether anything is left.
    pub fn advance(&mut self) -> bool {
        let longest = self.longest_piece;
        let Some(left @ 1..) = self.rest.len().checked_sub(longest) else { return false };
        self.rest = slice_from_raw_parts_mut(self.rest.cast::<u8>().wrapping_add(longest), left);
        if let Way::Write(place) | Way::Read(place) = &mut self.way {
            *place = place.after(longest);
        }
        true
    }
}

/// An operation keeps its number until it is removed.
#[derive(Default)]
pub struct Operations {
    all: Vec<Option<Operation>>,
    free: Vec<usize>,
}

impl Operations {
    pub fn insert(&mut self, operation: Operation) -> usize {
        let number = self.free.pop().unwrap_or_else(|| {
            self.all.push(None);
            self.all.len() - 1
        });
        self.all[number] = Some(operation);
        number
    }

    pub fn get(&mut self, number: usize) -> &mut Operation {
        self.all[number].as_mut().expect("it has not been removed")
    }

    /// For one that the provider does not have.
    pub fn remove(&mut self, number: usize) -> Operation {
        self.free.push(number);
        self.all[number].take().expect("it is removed once")
    }

    pub fn iter(&mut self) -> impl Iterator<Item = &mut Operation> {
        self.all.iter_mut().flatten()
    }

    /// Gives the provider the next piece of an operation that it does not have, and tells whether it had room.
    pub fn start(&mut self, number: usize, endpoint: &mut Endpoint, address: u64) -> io::Result<bool> {
        let Operation { way, memory, rest, on_gpu, longest_piece, .. } = self.get(number);
        loop {
            let piece = slice_from_raw_parts_mut(rest.cast(), rest.len().min(*longest_piece));
            // SAFETY: the operation keeps its memory and its number until it has been completed.
            let started = unsafe { endpoint.start(number, *way, address, piece, on_gpu.as_ref()) };
            match (started, *way, &mut *memory) {
                // `verbs` pins even a source for writing, which fails for a constant or a read-only mapping.
                (Err(_), Way::Send(_) | Way::Write(_), Memory::Lent(Lent { copy, .. }))
                    if copy.is_empty() && on_gpu.is_none() =>
                {
                    // SAFETY: it is a part of the loan.
                    copy.extend_from_slice(unsafe { &**rest });
                    *rest = &raw mut copy[..];
                }
                (outcome, ..) => return outcome,
            }
        }
    }
}
