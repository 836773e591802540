//! Listening to other hosts, and calling them, for ports and names.

use super::connection;
use crate::world;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use std::io;
use std::os::fd::OwnedFd;
use std::time::Instant;
use tutti_engine::node::reach;
use tutti_transport::net::tcp::side::{Call, Listener};

/// The listener, and its card as text.
pub fn listen() -> io::Result<(Listener, String)> {
    let listener = Listener::open(reach(&settings()?))?;
    let card = BASE64.encode(listener.card());
    Ok((listener, card))
}

pub fn call(card: &str, deadline: Option<Instant>) -> io::Result<OwnedFd> {
    let card = BASE64.decode(card).map_err(|_| io::ErrorKind::InvalidInput)?;
    let mut call = Call::start(&card, reach(&settings()?))?;
    connection::attend(deadline, |until| call.advance(until)).map(OwnedFd::from)
}

pub fn settings() -> io::Result<tutti_job::Settings> {
    world::settings().map_err(|error| io::Error::other(error.cause().to_owned()))
}
