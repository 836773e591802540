//! A transfer that is left to a safe end if it is dropped.

use crate::endpoint::Endpoint;
use crate::error::Error;
use crate::status::Status;
use crate::transfer::{ANY_PEER, Fault, Transfer};

/// A send or receive that somebody waits for. Dropping it cancels the transfer if it can, and ends its use of the buffer.
/// It must not be dropped while its endpoint is held.
pub struct Pending<'a> {
    endpoint: &'a Endpoint,
    transfer: Option<Transfer>,
}

impl<'a> Pending<'a> {
    /// `None` stands for a send that was over at once.
    #[inline(always)]
    pub fn new(endpoint: &'a Endpoint, transfer: Option<Transfer>) -> Self {
        Self { endpoint, transfer }
    }

    /// The outcome, once the transfer is over.
    #[inline(always)]
    pub fn try_finish(&mut self) -> Option<(Status, Option<Error>)> {
        if self.transfer.is_none() {
            return Some((Status::EMPTY, None));
        }
        self.endpoint.inspect(
            #[inline(always)]
            |engine| {
                let transfer = self.transfer.take_if(|transfer| {
                    engine.look_for(transfer);
                    engine.has_ended(transfer)
                })?;
                let mut outcome = engine.outcome(&transfer);
                if !engine.is_over(&transfer) {
                    // No request is left in which an interrupted receive could stay posted.
                    engine.cancel(&transfer);
                    outcome.1 = Some(Fault::Member.error(ANY_PEER));
                }
                engine.detach(transfer);
                Some(outcome)
            },
        )
    }

    #[cold]
    fn abandon(endpoint: &Endpoint, transfer: Transfer) {
        endpoint.with(|engine| engine.cancel(&transfer));
        while !endpoint.with(|engine| engine.disown(&transfer)) {
            // A copy, the network or the peer may use the buffer. At worst, that ends with the peer's next poll.
            endpoint.with(|engine| engine.poll(false));
            endpoint.host.pause();
        }
        endpoint.with(|engine| engine.detach(transfer));
    }
}

impl Drop for Pending<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(transfer) = self.transfer.take() {
            Self::abandon(self.endpoint, transfer);
        }
    }
}
