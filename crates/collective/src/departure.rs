//! A rank leaves a reduction half-way if the program's operation throws. It then tells the others, so that none waits for it.
//!
//! The notice is never taken from the unexpected queue. Frames of the broken reduction may be left there too, so a later one
//! with the same envelope, which only a persistent request has, must fail as well.

use crate::steps::{poll_once, until};
use crate::team::Team;
use std::pin::Pin;
use tutti_engine::buffer::Buffer;
use tutti_engine::{ANY_SOURCE, Engine, Envelope, Error, ErrorKind, Lane, Process, Result, SendMode};

/// Sends the notices, unless it is forgotten.
struct Unwinding<'a>(&'a Team<'a>);

impl Drop for Unwinding<'_> {
    #[cold]
    fn drop(&mut self) {
        let team = self.0;
        let remote = team.remote.iter().flat_map(|remote| remote.iter());
        team.group.iter().chain(remote).for_each(|peer| team.send_notice(peer));
    }
}

impl Team<'_> {
    fn notice_from(&self, source: i32) -> Envelope {
        Envelope::new(self.context.without_lane().lane(Lane::Departures), source, self.tag)
    }

    #[cold]
    fn send_notice(&self, peer: Process) {
        let envelope = self.notice_from(self.endpoint.config().me as i32);
        let mode = SendMode::NONBLOCKING;
        let send = |engine: &mut Engine| {
            engine.send(peer, envelope, &Buffer::EMPTY, mode).map(|it| engine.detach(it))
        };
        self.endpoint.with(send);
    }

    /// Runs a reduction with the program's operation until it is over, or some rank has left it.
    #[inline]
    pub(crate) fn unless_left(
        &self,
        mut reduction: Pin<&mut impl Future<Output = Result>>,
    ) -> impl Future<Output = Result> {
        let notice = self.notice_from(ANY_SOURCE);
        until(move || {
            if let Some(notice) = self.endpoint.inspect(|engine| engine.find_unexpected(notice)) {
                return Some(Err(self.departure_of(notice.source() as Process)));
            }
            let unwinding = Unwinding(self);
            let outcome = poll_once(reduction.as_mut());
            std::mem::forget(unwinding);
            // A direct reduction tells of a departure by itself, and may be ahead of the notice.
            if outcome
                .as_ref()
                .is_some_and(|it| it.as_ref().is_err_and(|it| it.kind() == ErrorKind::PeerLeft))
            {
                self.send_notice(self.endpoint.config().me);
            }
            outcome
        })
    }

    #[cold]
    fn departure_of(&self, process: Process) -> Error {
        let rank = self.group.rank_of(process);
        let name = rank.map_or("a rank of the remote group".into(), |rank| self.name_of(rank));
        let cause = format_args!(
            "{name} has left the reduction half-way, since its operation has thrown an exception"
        );
        Error::new(ErrorKind::PeerLeft, cause)
    }
}
