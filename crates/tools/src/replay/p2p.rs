//! Sends, which may lose their buffering or be delayed, and the receives and probes that choose a message.

pub use tutti_mpi::p2p::Mode;

use super::choice::{Guidance, Manner, await_recorded, guide};
use super::receives::{self, Receive};
use super::{explore, log};
use tutti_engine::Envelope;
use tutti_job::recording::Kind;
use tutti_mpi::arg::{ANY_SOURCE, PROC_NULL};
use tutti_mpi::buffer::Data;
use tutti_mpi::comm::Comm;
use tutti_mpi::{Handle, Result, Status};
use tutti_sys::arc::BiasedArc;

#[inline]
fn steered(mode: Mode) -> Mode {
    if mode == Mode::Standard && super::is_unbuffered() { Mode::Synchronous } else { mode }
}

#[inline(never)]
pub fn send(mode: Mode, data: Data, dest: i32, tag: i32, comm: &Comm) -> Result {
    explore::before_send();
    below!(p2p, p2p::send(steered(mode), data, dest, tag, comm))
}

#[inline(never)]
pub fn isend(mode: Mode, data: Data, dest: i32, tag: i32, comm: &Comm) -> Result<Handle> {
    explore::before_send();
    below!(p2p, p2p::isend(steered(mode), data, dest, tag, comm)).inspect(|&made| receives::forget(made))
}

pub fn send_init(mode: Mode, data: Data, dest: i32, tag: i32, comm: &BiasedArc<Comm>) -> Result<Handle> {
    below!(p2p, p2p::send_init(steered(mode), data, dest, tag, comm)).inspect(|&made| receives::forget(made))
}

#[inline(never)]
pub fn recv(data: Data, source: i32, tag: i32, comm: &Comm, status: &mut Option<Status>) -> Result {
    let receive = Receive::steer(Envelope::new(comm.context_of(tag), source, tag), comm.peer_count());
    receive.run(|| below!(p2p, p2p::recv(data, receive.pattern.source(), tag, comm, status)))
}

#[inline(never)]
pub fn irecv(data: Data, source: i32, tag: i32, comm: &Comm) -> Result<Handle> {
    let receive =
        Receive::steer_nonblocking(Envelope::new(comm.context_of(tag), source, tag), comm.peer_count());
    let result = below!(p2p, p2p::irecv(data, receive.pattern.source(), receive.pattern.tag(), comm));
    receive.follow(result.as_ref().ok().copied());
    result
}

/// The arguments of a send and a receive in one call.
pub struct Sendrecv<'a> {
    /// `None` if the buffer is that of the receive.
    sent: Option<Data>,
    to: (i32, i32),
    received: Data,
    from: (i32, i32),
    comm: &'a Comm,
}

pub fn sendrecv(
    sent: Data,
    to: (i32, i32),
    received: Data,
    from: (i32, i32),
    comm: &Comm,
) -> Result<Sendrecv<'_>> {
    Ok(Sendrecv { sent: Some(sent), to, received, from, comm })
}

pub fn sendrecv_replace(data: Data, to: (i32, i32), from: (i32, i32), comm: &Comm) -> Result<Sendrecv<'_>> {
    Ok(Sendrecv { sent: None, to, received: data, from, comm })
}

impl Sendrecv<'_> {
    fn steer(&self) -> (Receive, (i32, i32)) {
        explore::before_send();
        let (source, tag) = self.from;
        let receive =
            Receive::steer(Envelope::new(self.comm.context_of(tag), source, tag), self.comm.peer_count());
        (receive, (receive.pattern.source(), tag))
    }

    #[inline(never)]
    pub fn run(self, status: &mut Option<Status>) -> Result {
        let ((receive, from), Self { sent, to, received, comm, .. }) = (self.steer(), self);
        receive.run(|| match sent {
            Some(sent) => below!(p2p, p2p::sendrecv(sent, to, received, from, comm)?.run(status)),
            None => below!(p2p, p2p::sendrecv_replace(received, to, from, comm)?.run(status)),
        })
    }

    pub fn start(self) -> Result<Handle> {
        let ((receive, from), Self { sent, to, received, comm, .. }) = (self.steer(), self);
        let result = receive.run(|| match sent {
            Some(sent) => below!(p2p, p2p::sendrecv(sent, to, received, from, comm)?.start()),
            None => below!(p2p, p2p::sendrecv_replace(received, to, from, comm)?.start()),
        });
        result.inspect(|&made| receives::forget(made))
    }
}

/// Makes a probe. `look` gets the source to look for. It is not called if nothing is to be found.
#[inline(always)]
fn choose<T>(
    manner: Manner,
    (source, tag, comm): (i32, i32, &Comm),
    status: &mut Option<Status>,
    look: impl FnOnce(i32, &mut Option<Status>) -> Result<T>,
) -> Result<Option<T>> {
    if source == PROC_NULL || manner == Manner::Wait && source != ANY_SOURCE {
        return look(source, status).map(Some);
    }
    let chosen = match guide(Kind::Probe, tag, manner) {
        Guidance::Vain => return Ok(None),
        Guidance::Recorded(Some(sender)) => {
            let sender = if source == ANY_SOURCE {
                receives::recorded_sender(sender, comm.peer_count())
            } else {
                source
            };
            await_recorded(|| tutti_mpi::p2p::probe(sender, tag, comm, &mut None))?;
            Some(sender)
        }
        _ if source == ANY_SOURCE => {
            explore::pick(|| receives::senders(Envelope::new(comm.context_of(tag), source, tag)))
        }
        _ => None,
    };
    let result = look(chosen.unwrap_or(source), status);
    match *status {
        None if result.is_ok() => log::count_vain(),
        found => log::push(Kind::Probe, tag, found.map(|status| status.source as u64)),
    }
    result.map(Some)
}

#[inline]
fn manner_of_poll() -> Manner {
    if receives::has_probed() { Manner::ExactPoll } else { Manner::Poll }
}

pub fn probe(source: i32, tag: i32, comm: &Comm, status: &mut Option<Status>) -> Result {
    let look = |source, status: &mut _| below!(p2p, p2p::probe(source, tag, comm, status));
    choose(Manner::Wait, (source, tag, comm), status, look).map(|_| receives::note_probed())
}

#[inline(never)]
pub fn iprobe(source: i32, tag: i32, comm: &Comm, status: &mut Option<Status>) -> Result<bool> {
    let look = |source, status: &mut _| below!(p2p, p2p::iprobe(source, tag, comm, status));
    let is_found = choose(manner_of_poll(), (source, tag, comm), status, look)? == Some(true);
    if is_found {
        receives::note_probed();
    }
    Ok(is_found)
}

pub fn mprobe(source: i32, tag: i32, comm: &Comm, status: &mut Option<Status>) -> Result<Handle> {
    let look = |source, status: &mut _| below!(p2p, p2p::mprobe(source, tag, comm, status));
    Ok(choose(Manner::Wait, (source, tag, comm), status, look)?.expect("only a poll finds nothing"))
}

pub fn improbe(
    source: i32,
    tag: i32,
    comm: &Comm,
    status: &mut Option<Status>,
) -> Result<(bool, Option<Handle>)> {
    let look = |source, status: &mut _| below!(p2p, p2p::improbe(source, tag, comm, status));
    Ok(choose(manner_of_poll(), (source, tag, comm), status, look)?.unwrap_or_default())
}
