//! A send and a receive in one call.

use super::{Receive, Send, wait_for_send};
use crate::buffer::Data;
use crate::comm::Comm;
use crate::engine::Manner;
use crate::progress::finished;
use crate::request;
use crate::status::Outcome;
use crate::{Handle, Result, Status};

pub struct Sendrecv {
    send: Send,
    receive: Receive,
    comm: Handle,
}

/// Each of `to` and `from` is a rank and a tag.
#[inline]
pub fn sendrecv(
    sent: Data,
    to: (i32, i32),
    received: Data,
    from: (i32, i32),
    comm: &Comm,
) -> Result<Sendrecv> {
    let (send, receive) = (Send::new(sent, to.0, to.1, comm)?, Receive::new(received, from.0, from.1, comm)?);
    Ok(Sendrecv { send, receive, comm: comm.handle() })
}

pub fn sendrecv_replace(data: Data, to: (i32, i32), from: (i32, i32), comm: &Comm) -> Result<Sendrecv> {
    let mut both = sendrecv(data, to, data, from, comm)?;
    if both.send.peer.is_some() && both.receive.pattern.is_some() {
        both.send.buffer = both.send.buffer.to_scratch()?;
    }
    Ok(both)
}

impl Sendrecv {
    #[inline]
    pub fn run(self, status: &mut Option<Status>) -> Result {
        let sending = self.send.transfer(Manner { synchronous: false, attended: true });
        let received = self.receive.run(status);
        received.and(sending.map_or(Ok(()), wait_for_send))
    }

    pub fn start(self) -> Result<Handle> {
        let receiving = self.receive.transfer();
        let sending = self.send.transfer(Manner { synchronous: false, attended: false });
        let both = async {
            let sent = finished(sending).await;
            let received =
                if receiving.is_some() { finished(receiving).await } else { Status::PROC_NULL.into() };
            Outcome { status: received.status, error: received.error.or(sent.error) }
        };
        request::spawn(both, self.comm)
    }
}
