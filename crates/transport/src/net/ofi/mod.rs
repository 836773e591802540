//! The carrier over libfabric.
//!
//! Frames are copied through registered buffers. A tail is a tagged message from the sender's memory to the receiver's,
//! which the provider moves by RDMA where it has that.

mod endpoint;
mod ffi;
mod stream;

pub use endpoint::has_device;

use super::{Carrier, Identity, Part, Signal, Watch};
use endpoint::{Endpoint, Operation, Registration, Way};
use hashbrown::HashMap;
use std::io;
use std::ptr::slice_from_raw_parts_mut;
use std::time::{Duration, Instant};
use stream::{Header, Landing, Started, Stream};

/// Providers send this much without a handshake of their own.
const CHUNK_LEN: usize = 16 << 10;
/// For sending, and as many for receiving.
const BUFFERS: usize = 64;
/// The queue has no descriptor to sleep on, since that would slow every completion. So the courier looks again after a
/// small part of the time that it has been quiet.
const QUIET_PART: u32 = 16;
const SHORTEST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE_IF_BUSY: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Default)]
enum Purpose {
    #[default]
    None,
    /// Chunks name their buffer. One that only tells how much has been read names no peer, since it may have exited.
    SendChunk(usize, Option<usize>),
    ReceiveChunk(usize),
    SendTail(usize, u32),
    ReceiveTail(usize, u32),
}

pub struct Ofi {
    me: Identity,
    signal: Signal,
    endpoint: Endpoint,
    name: Vec<u8>,
    buffers: *mut u8,
    registration: Registration,
    free_for_sending: Vec<usize>,
    free_for_receiving: Vec<usize>,
    #[expect(clippy::vec_box, reason = "an operation keeps its address")]
    spare: Vec<Box<Operation<Purpose>>>,
    completed: Vec<(usize, io::Result<usize>)>,
    /// The operations that peers wait for.
    under_way: usize,
    streams: HashMap<usize, Stream>,
    /// The peers whose streams may need attention.
    listed: Vec<usize>,
    /// When the courier first found nothing new.
    quiet_since: Option<Instant>,
}

// SAFETY: the buffers belong to this carrier.
unsafe impl Send for Ofi {}

impl Ofi {
    /// With `needs_hardware`, it fails unless there is a provider for something faster than sockets.
    pub fn open(me: Identity, signal: Signal, needs_hardware: bool) -> io::Result<Self> {
        let mut endpoint = Endpoint::open(&me, needs_hardware)?;
        let buffers = Box::into_raw(vec![0u8; 2 * BUFFERS * CHUNK_LEN].into_boxed_slice());
        let (name, registration) = (endpoint.name()?, endpoint.register(buffers, ffi::SEND | ffi::RECV)?);
        let (spare, completed, streams, listed) = Default::default();
        let mut ofi = Self {
            me,
            signal,
            endpoint,
            name,
            buffers: buffers.cast(),
            registration,
            free_for_sending: (0..BUFFERS).collect(),
            free_for_receiving: (BUFFERS..2 * BUFFERS).collect(),
            spare,
            completed,
            under_way: 0,
            streams,
            listed,
            quiet_since: None,
        };
        ofi.offer_buffers().map(|()| ofi)
    }

    fn buffer(&self, index: usize, len: usize) -> *mut [u8] {
        slice_from_raw_parts_mut(self.buffers.wrapping_add(index * CHUNK_LEN), len.min(CHUNK_LEN))
    }

    fn stream(&mut self, peer: usize) -> &mut Stream {
        self.streams.entry(peer).or_insert_with(|| Stream::new(&self.me, peer))
    }

    fn list(&mut self, peer: usize) {
        if !std::mem::replace(&mut self.stream(peer).is_listed, true) {
            self.listed.push(peer);
        }
    }

    /// # Safety
    /// The memory is one of the buffers or has that registration, and both stay until the operation has been completed.
    unsafe fn start(
        &mut self,
        purpose: Purpose,
        way: Way,
        memory: *mut [u8],
        own: Option<&Registration>,
    ) -> io::Result<bool> {
        let mut operation = self.spare.pop().unwrap_or_default();
        operation.purpose = purpose;
        let operation = Box::into_raw(operation);
        // SAFETY: the caller's contract. `progress` takes the box back.
        let outcome =
            unsafe { self.endpoint.start(way, memory, own.unwrap_or(&self.registration), operation) };
        if matches!(outcome, Ok(true)) {
            self.under_way += usize::from(purpose.peer().is_some());
        } else {
            // SAFETY: the provider has not taken it.
            self.spare.push(unsafe { Box::from_raw(operation) });
        }
        outcome
    }

    fn offer_buffers(&mut self) -> io::Result<()> {
        while let Some(&index) = self.free_for_receiving.last() {
            let (purpose, buffer) = (Purpose::ReceiveChunk(index), self.buffer(index, CHUNK_LEN));
            // SAFETY: the buffer is free, and is taken off the list.
            if !unsafe { self.start(purpose, Way::Receive { tag: None }, buffer, None) }? {
                break;
            }
            self.free_for_receiving.pop();
        }
        Ok(())
    }

    /// Sends one chunk, if there is room.
    fn send_chunk(&mut self, peer: usize, bytes: &[u8]) -> io::Result<bool> {
        let (rank, free) = (self.me.rank, self.free_for_sending.last().copied());
        let stream = self.stream(peer);
        let (Some(index), Some(to), header) = (free, stream.address, stream.next_header(rank)) else {
            return Ok(false);
        };
        let purpose = Purpose::SendChunk(index, (!bytes.is_empty() && !stream.needs_name()).then_some(peer));
        // SAFETY: the buffer is free, and is taken off the list.
        let is_sent = unsafe {
            let chunk = &mut *self.buffer(index, Header::LEN + bytes.len());
            header.write(chunk);
            chunk[Header::LEN..].copy_from_slice(bytes);
            self.start(purpose, Way::Send { to, tag: None }, chunk, None)?
        };
        if is_sent {
            self.free_for_sending.pop();
            self.stream(peer).note_sent(bytes.len());
        }
        Ok(is_sent)
    }

    /// Tells whether the peer has been sent this process's name.
    fn introduce(&mut self, peer: usize) -> io::Result<bool> {
        Ok(!self.stream(peer).needs_name() || self.send_chunk(peer, &self.name.clone())?)
    }

    /// Starts sending a beginning of the part, if there is room.
    fn start_part(&mut self, peer: usize, Part { bytes, is_tail }: Part) -> io::Result<Option<Started>> {
        let stream = self.stream(peer);
        if !is_tail {
            let len = bytes.len().min(stream.room()).min(CHUNK_LEN - Header::LEN);
            return Ok((len > 0 && self.send_chunk(peer, &bytes[..len])?).then_some(Started {
                len,
                tail: None,
                _copy: None,
            }));
        }
        let (number, to) = (stream.tails[0], stream.address.expect("a chunk has gone before"));
        let way = Way::Send { to, tag: Some(stream.tag(0)) };
        let (bytes, mut copy) = (&bytes[..bytes.len().min(self.endpoint.longest_message)], None);
        // Some providers pin even a source for writing, which fails for a constant or a read-only mapping.
        let registration = (self.endpoint.register(bytes, ffi::SEND))
            .or_else(|_| self.endpoint.register(copy.insert(bytes.to_vec()).as_slice(), ffi::SEND))?;
        let memory = std::ptr::from_ref(copy.as_deref().unwrap_or(bytes)).cast_mut();
        // SAFETY: a tail stays until it is reported as sent, and the registration and the copy with it.
        if !unsafe { self.start(Purpose::SendTail(peer, number), way, memory, Some(&registration)) }? {
            return Ok(None);
        }
        self.stream(peer).tails[0] = number.wrapping_add(1);
        Ok(Some(Started { len: memory.len(), tail: Some((number, registration)), _copy: copy }))
    }

    /// Starts all that there is room for, beyond what earlier calls have started.
    fn start_parts(&mut self, peer: usize, parts: &[Part]) -> io::Result<()> {
        if !self.introduce(peer)? {
            return Ok(());
        }
        let mut ahead: usize = self.stream(peer).started.iter().map(|started| started.len).sum();
        for &part in parts {
            while let Some(bytes @ [_, ..]) = part.bytes.get(ahead..) {
                let Some(started) = self.start_part(peer, Part { bytes, ..part })? else { return Ok(()) };
                ahead += started.len;
                self.stream(peer).started.push_back(started);
            }
            ahead -= part.bytes.len();
        }
        Ok(())
    }

    /// Gives the provider as many of the places for the peer's tails as it has room for.
    fn post_landings(&mut self, peer: usize) -> io::Result<()> {
        loop {
            let stream = self.stream(peer);
            let Some(&Landing { place, .. }) = stream.landings.get(stream.posted) else { return Ok(()) };
            let (number, way) = (stream.tails[1], Way::Receive { tag: Some(stream.tag(1)) });
            let registration = self.endpoint.register(place, ffi::RECV)?;
            // SAFETY: the place stays until it is reported as filled, and the registration with it.
            if !unsafe { self.start(Purpose::ReceiveTail(peer, number), way, place, Some(&registration)) }? {
                self.list(peer);
                return Ok(());
            }
            let stream = self.stream(peer);
            stream.landings[stream.posted].registration = Some(registration);
            (stream.posted, stream.tails[1]) = (stream.posted + 1, number.wrapping_add(1));
        }
    }

    /// A chunk that does not prove its origin is dropped.
    fn accept_chunk(&mut self, chunk: &[u8]) {
        let Some((header, bytes)) = Header::parse(chunk) else { return };
        let peer = header.from as usize;
        let is_genuine = match self.streams.get(&peer) {
            Some(stream) => stream.is_origin_of(header),
            None => Stream::new(&self.me, peer).is_origin_of(header),
        };
        if is_genuine {
            self.stream(peer).accept(header, bytes).inspect(|name| self.dial(peer, name));
            self.list(peer);
        }
    }

    fn complete(&mut self, purpose: Purpose, len: usize) {
        match purpose {
            Purpose::None => {}
            Purpose::SendChunk(index, _) => self.free_for_sending.push(index),
            Purpose::ReceiveChunk(index) => {
                // SAFETY: the provider is done with the buffer.
                self.accept_chunk(unsafe { &*self.buffer(index, len) });
                self.free_for_receiving.push(index);
            }
            Purpose::SendTail(peer, number) => {
                let started = &mut self.stream(peer).started;
                started.iter_mut().find_map(|it| it.tail.take_if(|tail| tail.0 == number));
            }
            Purpose::ReceiveTail(peer, number) => {
                self.stream(peer).note_landed(number);
                self.list(peer);
            }
        }
    }

    fn progress(&mut self) {
        let outcome = self.offer_buffers();
        self.report(self.me.rank, outcome);
        let mut completed = std::mem::take(&mut self.completed);
        let outcome = self.endpoint.progress(&mut completed);
        self.report(self.me.rank, outcome);
        for (address, outcome) in completed.drain(..) {
            // SAFETY: `start` gave the provider this box, and it completes each operation once.
            let operation = unsafe {
                Box::from_raw(std::ptr::with_exposed_provenance_mut::<Operation<Purpose>>(address))
            };
            let (purpose, len) = (operation.purpose, *outcome.as_ref().unwrap_or(&0));
            self.spare.push(operation);
            self.quiet_since = None;
            if let Some(peer) = purpose.peer() {
                self.under_way -= 1;
                if let Err(cause) = outcome {
                    // It is never completed, so that nobody takes it for done while the job is being ended.
                    self.signal.fail(peer, cause);
                    continue;
                }
            }
            self.complete(purpose, len);
        }
        self.completed = completed;
    }

    fn report(&self, peer: usize, outcome: io::Result<()>) {
        outcome.unwrap_or_else(|cause| self.signal.fail(peer, cause));
    }
}

impl Purpose {
    /// The peer that is lost if it fails.
    fn peer(self) -> Option<usize> {
        match self {
            Self::None | Self::ReceiveChunk(_) => None,
            Self::SendChunk(_, peer) => peer,
            Self::SendTail(peer, _) | Self::ReceiveTail(peer, _) => Some(peer),
        }
    }
}

impl Carrier for Ofi {
    fn address(&self) -> Vec<u8> {
        self.name.clone()
    }

    fn knows(&mut self, peer: usize) -> bool {
        self.stream(peer).address.is_some()
    }

    fn dial(&mut self, peer: usize, address: &[u8]) {
        if !self.knows(peer) {
            let outcome =
                self.endpoint.insert(address).map(|number| self.stream(peer).address = Some(number));
            self.report(peer, outcome);
        }
    }

    fn send(&mut self, peer: usize, parts: &[Part]) -> usize {
        let outcome = self.start_parts(peer, parts);
        self.report(peer, outcome);
        let started = &mut self.stream(peer).started;
        std::iter::from_fn(|| started.pop_front_if(|it| it.tail.is_none())).map(|it| it.len).sum()
    }

    fn poll(&mut self, peers: &mut Vec<usize>) {
        self.progress();
        for at in (0..self.listed.len()).rev() {
            let peer = self.listed[at];
            if self.stream(peer).owes_credit() && matches!(self.introduce(peer), Ok(true)) {
                self.send_chunk(peer, &[]).ok();
            }
            let outcome = self.post_landings(peer);
            self.report(peer, outcome);
            let stream = self.stream(peer);
            stream.is_listed = stream.needs_attention();
            if stream.is_listed { peers.push(peer) } else { _ = self.listed.swap_remove(at) }
        }
    }

    fn receive(&mut self, peer: usize, _: &mut [u8], frames: &mut [u8]) -> usize {
        self.stream(peer).read(frames)
    }

    fn has_tails_in_stream(&self) -> bool {
        false
    }

    unsafe fn expect_tail(&mut self, peer: usize, place: *mut [u8]) {
        let longest = self.endpoint.longest_message;
        self.stream(peer).landings.extend((0..place.len()).step_by(longest).map(|at| Landing {
            place: slice_from_raw_parts_mut(
                place.cast::<u8>().wrapping_add(at),
                longest.min(place.len() - at),
            ),
            ends_tail: place.len() - at <= longest,
            registration: None,
        }));
        let outcome = self.post_landings(peer);
        self.report(peer, outcome);
    }

    fn take_landed(&mut self, peer: usize) -> usize {
        self.stream(peer).take_landed()
    }

    fn is_settled(&self) -> bool {
        self.under_way == 0
    }

    fn watch(&mut self, blocked: &[usize], wants_input: bool) -> Watch {
        self.progress();
        let is_busy = !blocked.is_empty() || !self.is_settled();
        let longest = if is_busy { LONGEST_PAUSE_IF_BUSY } else { LONGEST_PAUSE };
        let pause = (self.quiet_since.get_or_insert_with(Instant::now).elapsed() / QUIET_PART)
            .clamp(SHORTEST_PAUSE, longest);
        let has_input = self.listed.iter().any(|peer| self.streams[peer].has_arrivals());
        Watch { has_input, limit: (is_busy || wants_input).then_some(pause), ..Watch::default() }
    }
}
