//! Messages that have come before their receive, stored compactly.

use crate::buffer::{Buffer, boxed, copy_bytes};
use crate::envelope::Envelope;
use crate::status::Status;
use crate::wire::{Id, Rts};
use std::cell::Cell;
use tutti_transport::{Bytes, Process};

/// The most bytes that fit in a [`Body`] itself.
const TINY: usize = 22;
/// What a message costs besides its bytes.
const ENTRY: usize = 40;

pub(crate) enum Body {
    Tiny(u8, [Cell<u8>; TINY]),
    Whole(Box<Bytes>),
    Other(Box<(Process, Content)>),
}

pub(crate) enum Content {
    /// An eager message that has come in fragments or in bulk, and its send if that waits to hear of its match.
    Assembled(Buffer, Option<Id>),
    /// The sender waits to hear of its match.
    Synchronous(Id, Box<Bytes>),
    Rendezvous(Rts),
    /// A send of this very endpoint's, with its length.
    Loopback(Id, usize),
}

impl Body {
    /// Room for a message, which is written once it is in its place.
    #[inline(always)]
    pub fn with_room(len: usize) -> Self {
        match len {
            0..=TINY => Self::Tiny(len as u8, Default::default()),
            _ => Self::Whole(vec![Cell::new(0); len].into()),
        }
    }

    /// Unlike [`Self::with_room`], it clears no memory first.
    #[inline(always)]
    pub fn copy_of(bytes: &Bytes) -> Self {
        if bytes.len() > TINY {
            return Self::Whole(boxed(bytes));
        }
        let tiny = <[Cell<u8>; TINY]>::default();
        copy_bytes(&tiny[..bytes.len()], bytes);
        Self::Tiny(bytes.len() as u8, tiny)
    }

    /// Receives the message, if it is all here, fits, and needs no answer.
    #[inline(always)]
    pub fn write_to(&self, envelope: Envelope, buffer: &Buffer) -> Option<Status> {
        let bytes =
            self.bytes().filter(|bytes| self.waiting_send().is_none() && buffer.admits(bytes.len()))?;
        buffer.write(0, bytes);
        Some(Status::of_message(envelope, bytes.len()))
    }

    pub fn from_peer(peer: Process, content: Content) -> Self {
        Self::Other(Box::new((peer, content)))
    }

    /// The message, if all of it is here.
    #[inline]
    pub fn bytes(&self) -> Option<&Bytes> {
        match self {
            Self::Tiny(len, bytes) => Some(&bytes[..usize::from(*len)]),
            Self::Whole(bytes) => Some(bytes),
            Self::Other(other) => match &other.1 {
                Content::Assembled(buffer, _) => Some(buffer.bytes()),
                Content::Synchronous(_, bytes) => Some(bytes),
                Content::Rendezvous(_) | Content::Loopback(..) => None,
            },
        }
    }

    /// The send that waits for this message to be matched, and its process.
    #[inline]
    pub fn waiting_send(&self) -> Option<(Process, Id)> {
        let Self::Other(other) = self else { return None };
        match other.1 {
            Content::Synchronous(send, _)
            | Content::Rendezvous(Rts { send, .. })
            | Content::Loopback(send, _) => Some((other.0, send)),
            Content::Assembled(_, send) => send.map(|send| (other.0, send)),
        }
    }

    pub fn len(&self) -> usize {
        if let Self::Other(other) = self
            && let Content::Rendezvous(Rts { len, .. }) | Content::Loopback(_, len) = other.1
        {
            return len;
        }
        self.bytes().map_or(0, <[_]>::len)
    }

    /// The memory that it takes.
    #[inline]
    pub fn footprint(&self) -> usize {
        ENTRY + if let Self::Tiny(..) = self { 0 } else { self.bytes().map_or(0, <[_]>::len) }
    }
}

/// A message that has been taken out of matching, for one receive to come.
pub struct Message {
    pub(crate) envelope: Envelope,
    pub(crate) body: Body,
}

impl Message {
    pub fn status(&self) -> Status {
        Status::of_message(self.envelope, self.body.len())
    }
}
