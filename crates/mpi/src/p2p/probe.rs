//! Looking at a message before receiving it.

use super::{Pattern, endpoint_of};
use crate::buffer::{Buffer, Data};
use crate::comm::Comm;
use crate::endpoint::EndpointId;
use crate::handle::Kind;
use crate::progress::{test_on, wait_for, wait_on};
use crate::request::{self, Work};
use crate::table::Table;
use crate::{Arg, Handle, Result, Status};
use tutti_engine::Engine;
use tutti_sys::lock::Lock;
static MESSAGES: Lock<Table<Message>> = Lock::new(Table::new(Kind::Message));

/// What a matched probe has set aside.
pub struct Message {
    message: tutti_engine::Message,
    endpoint: EndpointId,
    comm: Handle,
}

impl Message {
    /// It has no entry in the table, so it takes the last index.
    pub const NO_PROC: Handle = Handle::last(Kind::Message);

    pub fn exists(handle: Handle) -> bool {
        MESSAGES.lock().find(handle).is_some()
    }
}

/// What `find` finds, or the fault that keeps it from ever finding anything.
#[inline(always)]
fn search<T>(pattern: Pattern, find: impl FnOnce(&mut Engine) -> Option<T>) -> Option<Result<T>> {
    endpoint_of(pattern.envelope).get().inspect(|engine| {
        find(engine)
            .map(Ok)
            .or_else(|| Some(Err(engine.probe_error(pattern.peer, pattern.envelope.context)?.into())))
    })
}

fn look(pattern: Option<Pattern>) -> Option<Result<Status>> {
    pattern.map_or(Some(Ok(Status::PROC_NULL)), |it| search(it, |engine| engine.probe(it.envelope)))
}

pub fn probe(source: i32, tag: i32, comm: &Comm, status: &mut Option<Status>) -> Result {
    let pattern = Pattern::new(source, tag, comm)?;
    *status = Some(wait_on(Pattern::endpoint(pattern), || look(pattern))?);
    Ok(())
}

pub fn iprobe(source: i32, tag: i32, comm: &Comm, status: &mut Option<Status>) -> Result<bool> {
    let pattern = Pattern::new(source, tag, comm)?;
    *status = test_on(Pattern::endpoint(pattern), || look(pattern)).transpose()?;
    Ok(status.is_some())
}

fn set_aside(pattern: Option<Pattern>, comm: &Comm, status: &mut Option<Status>) -> Option<Result<Handle>> {
    let Some(pattern) = pattern else {
        *status = Some(Status::PROC_NULL);
        return Some(Ok(Message::NO_PROC));
    };
    let found = search(pattern, |engine| engine.matched_probe(pattern.envelope))?;
    Some(found.and_then(|message| {
        *status = Some(message.status());
        MESSAGES.lock().insert(Message {
            message,
            endpoint: endpoint_of(pattern.envelope),
            comm: comm.handle(),
        })
    }))
}

pub fn mprobe(source: i32, tag: i32, comm: &Comm, status: &mut Option<Status>) -> Result<Handle> {
    let pattern = Pattern::new(source, tag, comm)?;
    wait_on(Pattern::endpoint(pattern), || set_aside(pattern, comm, status))
}

pub fn improbe(
    source: i32,
    tag: i32,
    comm: &Comm,
    status: &mut Option<Status>,
) -> Result<(bool, Option<Handle>)> {
    let pattern = Pattern::new(source, tag, comm)?;
    let message = test_on(Pattern::endpoint(pattern), || set_aside(pattern, comm, status)).transpose()?;
    Ok((message.is_some(), message))
}

/// Checks a matched receive, and takes its message out of the table. There is none for `MPI_MESSAGE_NO_PROC`.
fn claim(data: Data, message: Arg<&mut Handle>) -> Result<(Buffer, Option<Message>)> {
    let comm = match *message.value {
        Message::NO_PROC => Handle::NULL,
        _ => MESSAGES.lock().get(message.peek())?.comm,
    };
    let buffer = data.check().map_err(|error| error.on(comm))?;
    Ok((buffer, MESSAGES.lock().remove(std::mem::replace(message.value, Handle::NULL))))
}

pub fn mrecv(data: Data, message: Arg<&mut Handle>, status: &mut Option<Status>) -> Result {
    let (buffer, Some(Message { message, endpoint, comm })) = claim(data, message)? else {
        *status = Some(Status::PROC_NULL);
        return Ok(());
    };
    *status = endpoint.get().inspect(|engine| engine.receive_message_directly(&message, &buffer));
    if status.is_some() {
        return Ok(());
    }
    let transfer = endpoint.get().with(|engine| engine.receive_message(message, buffer));
    wait_for(endpoint, transfer).deliver(status).map_err(|error| error.on(comm))
}

pub fn imrecv(data: Data, message: Arg<&mut Handle>) -> Result<Handle> {
    let (buffer, message) = claim(data, message)?;
    let (endpoint, comm) =
        message.as_ref().map_or((EndpointId::PRIMARY, Handle::NULL), |it| (it.endpoint, it.comm));
    let transfer = message.map(|it| endpoint.get().with(|engine| engine.receive_message(it.message, buffer)));
    request::publish_transfer(endpoint, transfer, || Work::ProcNull, comm)
}
