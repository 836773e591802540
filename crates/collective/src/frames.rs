//! Steps that pass single frames, which are written and read where they lie in shared memory.

use crate::steps::until;
use crate::team::{Ranks, Team, multicast_pays};
use std::ops::Range;
use tutti_engine::buffer::{copy_bytes, pieces};
use tutti_engine::{Engine, Error, Event, Result, Taken, Want};
use tutti_transport::Bytes;

/// Whether less data than its receiver expects is an error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fit {
    Exact,
    /// Other MPIs let a block be shorter than its receiver says, and leave the rest as it was.
    MayBeShort,
}

/// Pieces whose last is never a full one, so that ranks that disagree on the length find out.
#[inline(always)]
pub(crate) fn delimited_pieces(len: usize, piece: usize) -> impl Iterator<Item = Range<usize>> {
    pieces(len + 1, piece).map(move |piece| piece.start..piece.end.min(len))
}

impl Team<'_> {
    /// Sends one frame, which `fill` writes, if there is room.
    #[inline(always)]
    pub(crate) fn try_put(
        &self,
        engine: &mut Engine,
        to: usize,
        len: usize,
        fill: impl FnOnce(&Bytes),
    ) -> Option<()> {
        engine.put(self.group.process(to), self.own_envelope(), len, fill).then(|| engine.note_activity())
    }

    #[inline(always)]
    pub fn put(&self, to: usize, len: usize, fill: impl Fn(&Bytes)) -> impl Future<Output = ()> {
        until(move || self.endpoint.with(|engine| self.try_put(engine, to, len, &fill)))
    }

    /// Sends one frame to each of `ranks` but this one.
    #[inline(always)]
    pub(crate) fn put_each(
        &self,
        ranks: impl Iterator<Item = usize> + Clone,
        len: usize,
        fill: impl Fn(&Bytes),
    ) -> impl Future<Output = ()> {
        let mut others = ranks.filter(|&rank| rank != self.rank);
        let multicast = || self.endpoint.with(|engine| engine.transport().multicast(len, &fill));
        let mut payload = multicast_pays(len, || others.clone().count()).then(multicast).flatten();
        let mut next = others.next();
        until(move || {
            while let Some(to) = next {
                self.endpoint.with(|engine| match &mut payload {
                    None => self.try_put(engine, to, len, &fill),
                    Some(payload) => {
                        (engine.put_multicast(self.group.process(to), self.own_envelope(), payload))
                            .then(|| engine.note_activity())
                    }
                })?;
                next = others.next();
            }
            Some(())
        })
    }

    /// Lets `read` see the next frame from `from`, if it has come and fits `room`. `read` runs no user code.
    #[inline(always)]
    pub(crate) fn try_take(
        &self,
        engine: &mut Engine,
        from: usize,
        room: usize,
        fit: Fit,
        read: impl FnOnce(&Bytes),
    ) -> Option<Result> {
        let peer = self.group.process(from);
        let fits = |len| len == room || len < room && fit == Fit::MayBeShort;
        match engine.take(peer, self.envelope(peer), fits, read) {
            Some(Taken::Read(len)) => {
                self.note_block(len, room);
                Some(Ok(()))
            }
            Some(Taken::Misfit(len)) => Some(Err(self.misfit(from, len, room, fit))),
            Some(Taken::Failed(error)) => Some(Err(error)),
            None => {
                self.endpoint.note_want(|| Want::Message { pattern: self.envelope(peer), bytes: self.bytes });
                None
            }
        }
    }

    #[inline(always)]
    pub(crate) fn note_block(&self, len: usize, room: usize) {
        if len < room {
            self.endpoint.observe(Event::ShortBlock { envelope: self.own_envelope(), len, room });
        }
    }

    /// The length of a frame means nothing to the user if it is a piece of the data, or a signal of one byte.
    #[cold]
    fn misfit(&self, from: usize, len: usize, room: usize, fit: Fit) -> Error {
        let (error, own) = (self.disagreement(from, len, room), self.bytes);
        if fit == Fit::MayBeShort || own == 0 || room >= own && len != 1 {
            return error;
        }
        let from = self.name_of(from);
        let cause = format_args!(
            "{from} has more or less data than this rank's {own} bytes: their counts or datatypes disagree"
        );
        Error::new(error.kind(), cause)
    }

    #[inline(always)]
    pub(crate) fn take_within(
        &self,
        from: usize,
        room: usize,
        fit: Fit,
        read: impl Fn(&Bytes),
    ) -> impl Future<Output = Result> {
        until(move || self.endpoint.with(|engine| self.try_take(engine, from, room, fit, &read)))
    }

    /// Lets `read` see the next frame from `from`, which must have `len` bytes.
    #[inline(always)]
    pub fn take(&self, from: usize, len: usize, read: impl Fn(&Bytes)) -> impl Future<Output = Result> {
        self.take_within(from, len, Fit::Exact, read)
    }

    /// Sends bytes of any length, in frames, to each of `ranks` but this one.
    #[inline(always)]
    pub async fn put_bytes(&self, ranks: Ranks, bytes: &Bytes) {
        if ranks.count == 0 {
            return;
        }
        for piece in pieces(bytes.len(), self.frame_len()) {
            self.put_each(ranks.iter(), piece.len(), |out| copy_bytes(out, &bytes[piece.clone()])).await;
        }
    }

    #[inline(always)]
    pub async fn take_bytes(&self, from: usize, into: &Bytes) -> Result {
        for piece in pieces(into.len(), self.frame_len()) {
            self.take(from, piece.len(), |bytes| copy_bytes(&into[piece.clone()], bytes)).await?;
        }
        Ok(())
    }

    /// Holds `writer` back from a long stream of frames until `reader` has come to read it. They would otherwise pile up in
    /// the reader's memory while it is in another MPI call.
    pub(crate) async fn await_reader(&self, len: usize, reader: usize, writer: usize) -> Result {
        if len <= 2 * self.frame_len() || reader == writer {
            Ok(())
        } else if self.rank == reader {
            self.put(writer, 0, |_| ()).await;
            Ok(())
        } else {
            self.take(reader, 0, |_| ()).await
        }
    }
}
