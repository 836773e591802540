//! The name of a type, sent ahead of the messages that carry it, for a face that checks types.
//!
//! Names have a lane of their own. So one has arrived whenever a later message from its sender has, in whatever order they are
//! received.

use crate::buffer::Buffer;
use crate::comm::Comm;
use tutti_engine::{Envelope, Lane, SendMode};

/// The name is short enough to be sent eagerly. Whatever keeps it from its receiver is reported for the message that follows.
pub fn send(name: &str, dest: i32, tag: i32, comm: &Comm) {
    let (Some(peer), Ok(notice)) = (comm.peer(dest), Buffer::of_items(name.as_bytes())) else { return };
    let envelope = Envelope::new(comm.context().lane(Lane::Types), comm.rank() as i32, tag);
    comm.endpoint().get().with(|engine| {
        if let Some(transfer) = engine.send(peer, envelope, &notice, SendMode::NONBLOCKING) {
            engine.detach(transfer);
        }
    });
}

/// `None` if none has arrived.
pub fn receive(source: i32, tag: i32, comm: &Comm) -> Option<String> {
    let envelope = Envelope::new(comm.context().lane(Lane::Types), source, tag);
    comm.endpoint().get().with(|engine| {
        let notice = Buffer::scratch(engine.probe(envelope)?.bytes).ok()?;
        let transfer = engine.receive(comm.peer(source), envelope, notice.clone());
        let status = engine.success(&transfer);
        engine.detach(transfer);
        String::from_utf8(status.map(|_| notice.items())?).ok()
    })
}
