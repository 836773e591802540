//! Looking at a message before receiving it.

use super::Pattern;
use crate::buffer::Data;
use crate::comm::Comm;
use crate::engine::{Arrival, Transfer, engine};
use crate::handle::{Kind, Table};
use crate::lock::Global;
use crate::progress::{test, wait_for, wait_until};
use crate::request::{self, Work};
use crate::{Arg, Handle, Result, Status};
use std::cell::RefCell;

static MESSAGES: Global<RefCell<Table<Message>>> = Global::new(RefCell::new(Table::new(Kind::Message)));

/// What a matched probe has set aside.
pub struct Message {
    arrival: Arrival,
    comm: Handle,
}

impl Message {
    /// It has no entry in the table, so it takes the last index.
    pub const NO_PROC: Handle = Handle::last(Kind::Message);

    pub fn exists(handle: Handle) -> bool {
        MESSAGES.borrow().find(handle).is_some()
    }
}

fn look(pattern: Option<Pattern>) -> Option<Status> {
    pattern.map_or(Some(Status::PROC_NULL), |pattern| engine().probe(pattern.envelope))
}

pub fn probe(source: i32, tag: i32, comm: &Comm, status: &mut Option<Status>) -> Result {
    let pattern = Pattern::new(source, tag, comm)?;
    *status = Some(wait_until(|| look(pattern)));
    Ok(())
}

pub fn iprobe(source: i32, tag: i32, comm: &Comm, status: &mut Option<Status>) -> Result<bool> {
    let pattern = Pattern::new(source, tag, comm)?;
    *status = test(|| look(pattern));
    Ok(status.is_some())
}

fn set_aside(pattern: Option<Pattern>, comm: &Comm, status: &mut Option<Status>) -> Option<Result<Handle>> {
    let Some(pattern) = pattern else {
        *status = Some(Status::PROC_NULL);
        return Some(Ok(Message::NO_PROC));
    };
    let arrival = engine().set_aside(pattern.envelope)?;
    *status = Some(arrival.status());
    Some(MESSAGES.borrow_mut().insert(Message { arrival, comm: comm.handle() }))
}

pub fn mprobe(source: i32, tag: i32, comm: &Comm, status: &mut Option<Status>) -> Result<Handle> {
    let pattern = Pattern::new(source, tag, comm)?;
    wait_until(|| set_aside(pattern, comm, status))
}

pub fn improbe(
    source: i32,
    tag: i32,
    comm: &Comm,
    status: &mut Option<Status>,
) -> Result<(bool, Option<Handle>)> {
    let pattern = Pattern::new(source, tag, comm)?;
    let message = test(|| set_aside(pattern, comm, status)).transpose()?;
    Ok((message.is_some(), message))
}

/// Starts the receive, which is none for `MPI_MESSAGE_NO_PROC`, and gives the message's communicator.
fn receive(data: Data, message: Arg<&mut Handle>) -> Result<(Option<Transfer>, Handle)> {
    let comm = match *message.value {
        Message::NO_PROC => Handle::NULL,
        _ => MESSAGES.borrow().get(message.peek())?.comm,
    };
    let buffer = data.check().map_err(|error| error.on(comm))?;
    let message = MESSAGES.borrow_mut().remove(std::mem::replace(message.value, Handle::NULL));
    Ok((message.map(|message| engine().receive_arrival(message.arrival, buffer)), comm))
}

pub fn mrecv(data: Data, message: Arg<&mut Handle>, status: &mut Option<Status>) -> Result {
    let (transfer, comm) = receive(data, message)?;
    transfer.map_or(Status::PROC_NULL.into(), wait_for).deliver(status).map_err(|error| error.on(comm))
}

pub fn imrecv(data: Data, message: Arg<&mut Handle>) -> Result<Handle> {
    let (transfer, comm) = receive(data, message)?;
    request::publish_transfer(transfer, || Work::ProcNull, comm)
}
