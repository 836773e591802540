//! A link over the network. A frame that is posted joins the outbox at once, and one that has come is read in the inbox.

use super::inbox::{Garbled, Inbox, Label};
use super::ofi::Way;
use super::outbox::Loan;
use super::tally::Tally;
use super::{Carrier, Context};
use crate::remote::{Completion, RemoteLink, Span};
use crate::ring::{WORDS, Words};
use crate::{Bytes, LANDED, Process, bytes_at};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

// The layer above never sees frames of these kinds.
/// Its word tells whether its sender is congested.
const CONGESTED: u8 = LANDED - 1;
/// It is answered with a `RECEIPT` once the layer above has released the frames before it.
const RECEIPT_WANTED: u8 = LANDED - 2;
const RECEIPT: u8 = LANDED - 3;

#[derive(Clone, Copy, Default)]
enum Arrival {
    #[default]
    None,
    Frame(Label),
    /// What is left of a bulk transfer in the stream.
    Landing(*mut [u8]),
    /// A bulk transfer without a token travels by itself.
    Awaited,
    Landed,
}

#[derive(Default)]
struct Input {
    inbox: RefCell<Inbox>,
    arrival: Cell<Arrival>,
    /// The words of the frame that is being read, and the place for its bulk transfer.
    words: Words,
    place: Cell<Option<Loan>>,
    is_congested: Cell<bool>,
}

pub struct NetworkLink {
    context: Rc<Context>,
    /// The carrier's number for the peer.
    pub id: usize,
    pub job_start: Process,
    pub peer: Process,
    /// Whether it is among the network's unread links.
    pub is_listed: Cell<bool>,
    is_dialled: Cell<bool>,
    /// Whether the outbox was full after the latest frame.
    is_full: Cell<bool>,
    has_warned: Cell<bool>,
    /// Whether a frame has been read outside a poll since the latest was sent. The two ends then take turns, and no burst follows.
    is_own_turn: Cell<bool>,
    input: Input,
    /// This process's reads and writes of the peer's memory.
    pub accesses: RefCell<Tally>,
}

impl NetworkLink {
    pub fn new(context: Rc<Context>, id: usize, [job_start, peer]: [Process; 2]) -> Self {
        let (is_listed, is_dialled, is_full, has_warned, is_own_turn, input, accesses) = Default::default();
        Self {
            context,
            id,
            job_start,
            peer,
            is_listed,
            is_dialled,
            is_full,
            has_warned,
            is_own_turn,
            input,
            accesses,
        }
    }

    /// Counts a frame that is sent, which is way 0, or taken. A transfer without a frame counts as one.
    pub fn count(&self, way: usize) {
        self.context.frames[way].update(|frames| frames + u64::from(self.job_start == 0));
    }

    /// Gives the carrier the peer's address, if it needs that.
    #[inline]
    pub fn dial(&self) {
        let Context { shared, guests, directory, .. } = &*self.context;
        if !self.is_dialled.replace(true) && !shared.lock().carrier.knows(self.id) {
            let guest = guests.borrow().get(&self.id).map(|guest| guest.1.clone());
            match guest.map_or_else(|| directory(self.peer as usize), Ok) {
                Ok(address) => shared.lock().carrier.dial(self.id, &address),
                Err(cause) => shared.thread.signal.fail(self.id, cause),
            }
        }
    }

    /// Gives the loan back if its bytes have left already.
    fn send(
        &self,
        kind: u8,
        words: &[u64],
        len: usize,
        fill: impl FnOnce(&Bytes),
        bulk: Option<Loan>,
    ) -> Option<Loan> {
        self.dial();
        self.count(0);
        self.context.has_loose_ends.set(true);
        let (mut state, has_bulk) = (self.context.shared.lock(), bulk.is_some());
        let endpoint = self.context.endpoint;
        let before = state.returned[endpoint].len();
        self.is_full.set(
            !state.send(self.id, self.is_own_turn.take(), |outbox| outbox.push(kind, words, len, fill, bulk)),
        );
        let has_left =
            has_bulk && state.returned[endpoint].len() > before && state.outbox(self.id).is_empty();
        let returned = state.returned[endpoint].pop_if(|_| has_left);
        self.context.shared.leave(state);
        returned
    }

    /// Tells whether that is news to the peer.
    pub fn tell_of_congestion(&self, is_congested: bool) -> bool {
        let is_news = self.has_warned.replace(is_congested) != is_congested;
        if is_news {
            self.send(CONGESTED, &[is_congested.into()], 0, |_| (), None);
        }
        is_news
    }

    /// Does nothing unless a frame may have been sent.
    pub fn ask_for_receipt(&self) {
        if self.is_dialled.get() {
            self.context.missing_receipts.update(|count| count + 1);
            self.send(RECEIPT_WANTED, &[], 0, |_| (), None);
        }
    }

    pub fn send_receipt(&self) {
        self.send(RECEIPT, &[], 0, |_| (), None);
    }

    /// Takes what has come, unless a frame is in the way, and tells whether that was anything.
    pub fn fetch(&self, carrier: &mut dyn Carrier) -> bool {
        let bulk: &mut [u8] = match self.input.arrival.get() {
            Arrival::None => &mut [],
            // SAFETY: its span is kept as the place.
            Arrival::Landing(rest) => unsafe { &mut *rest },
            Arrival::Frame(_) | Arrival::Awaited | Arrival::Landed => return false,
        };
        let count = carrier.receive(self.id, bulk, &mut self.input.inbox.borrow_mut());
        match count {
            0 => return false,
            _ if bulk.is_empty() => self.parse_next(),
            _ => self.go_on_landing(bulk, count),
        }
        true
    }

    /// A packet that has been read goes back to the fabric.
    pub fn stays_unread(&self, carrier: &mut dyn Carrier) -> bool {
        let arrival = self.input.arrival.get();
        if let (Arrival::None, Some(ofi)) = (arrival, carrier.ofi()) {
            ofi.take_back(self.id, &mut self.input.inbox.borrow_mut());
        }
        self.is_listed.set(matches!(arrival, Arrival::Frame(_) | Arrival::Landed));
        self.is_listed.get()
    }

    fn parse_next(&self) {
        let mut inbox = self.input.inbox.borrow_mut();
        self.input.arrival.set(Arrival::None);
        loop {
            match inbox.peek() {
                Ok(None) => return,
                Ok(Some((label, words))) if label.kind >= RECEIPT && !label.has_bulk => {
                    match label.kind {
                        RECEIPT => self.context.missing_receipts.update(|count| count.saturating_sub(1)),
                        RECEIPT_WANTED => self.context.owed_receipts.borrow_mut().push(self.id),
                        _ => self.input.is_congested.set(words[0] != 0),
                    }
                    self.count(1);
                    inbox.release(label);
                }
                Ok(Some((label, words))) => {
                    self.input.words.iter().zip(words).for_each(|(cell, word)| cell.set(word));
                    return self.input.arrival.set(Arrival::Frame(label));
                }
                Err(Garbled) => return self.fail("what it has sent is not a frame"),
            }
        }
    }

    fn fail(&self, cause: &str) {
        self.context.shared.thread.signal.fail(self.id, cause);
    }

    fn go_on_landing(&self, bulk: &mut [u8], arrived: usize) {
        let rest = bulk.get_mut(arrived..).unwrap_or_default();
        self.input.arrival.set(Arrival::Landing(rest));
        if rest.is_empty() {
            let (_, token) = self.input.place.take().expect("it has been given a place");
            self.note_landed(token);
            token.inspect(|_| self.parse_next());
        }
    }

    /// Gives back the place of a bulk transfer whose stream will bring no more.
    pub fn end_landing(&self) {
        if let Arrival::Landing(_) = self.input.arrival.get() {
            self.input.arrival.set(Arrival::Awaited);
            self.input.place.take().inspect(|&(_, token)| self.note_landed(token));
        }
    }

    fn note_landed(&self, token: Option<u64>) {
        let Some(token) = token else { return self.input.arrival.set(Arrival::Landed) };
        self.context.completions.borrow_mut().push(Completion::Landed(token));
        self.count(1);
    }

    /// For the end of a transfer over the fabric.
    pub fn end_loan(&self, way: Way, (_, token): Loan) {
        match way {
            Way::Receive(_) => self.note_landed(token),
            Way::Send(_) => self.context.completions.borrow_mut().extend(token.map(Completion::Sent)),
            Way::Write(_) | Way::InjectWrite(_) | Way::Read(_) => {
                self.accesses.borrow_mut().end(token.expect("an access has its number"));
                self.count(1);
            }
        }
    }

    fn await_bulk(&self, loan: Loan) {
        let (place, has_token, mut state) = (loan.0.as_ptr(), loan.1.is_some(), self.context.shared.lock());
        if let Some(ofi) = state.carrier.ofi()
            && ofi.peer(self.id).is_received_from()
        {
            ofi.expect_bulk(self.id, loan);
            self.context.shared.leave(state);
            return if has_token { self.parse_next() } else { self.input.arrival.set(Arrival::Awaited) };
        }
        drop(state);
        self.input.place.set(Some(loan));
        // SAFETY: the span is kept until the transfer has landed.
        let bulk = unsafe { &mut *place };
        let arrived = self.input.inbox.borrow_mut().take(bulk);
        self.go_on_landing(bulk, arrived);
    }
}

impl RemoteLink for NetworkLink {
    fn post(&self, kind: u8, words: &[u64], len: usize, fill: &mut dyn FnMut(&Bytes)) -> bool {
        if self.is_full.get() && self.context.shared.lock().outbox(self.id).is_full() {
            return false;
        }
        self.send(kind, words, len, fill, None);
        true
    }

    fn has_bulk(&self) -> bool {
        true
    }

    fn post_bulk(&self, kind: u8, words: &[u64], data: Span, token: Option<u64>) -> bool {
        let all: [u64; WORDS] = std::array::from_fn(|at| words.get(at).copied().unwrap_or(data.len() as u64));
        self.send(kind, &all[..=words.len()], 0, |_| (), Some((data, token))).is_some()
    }

    fn is_congested(&self) -> bool {
        self.input.is_congested.get()
    }

    fn peek(&self) -> Option<(u8, &Words, &Bytes)> {
        match self.input.arrival.get() {
            Arrival::Frame(label) => {
                let start = self.input.inbox.borrow_mut().payload(label).as_mut_ptr();
                // SAFETY: the inbox is left alone until the frame is released.
                Some((label.kind, &self.input.words, unsafe { bytes_at(start, label.len as usize) }))
            }
            Arrival::Landed => Some((LANDED, &self.input.words, &[])),
            _ => None,
        }
    }

    fn bulk_len(&self) -> usize {
        match self.input.arrival.get() {
            Arrival::Frame(label) if label.has_bulk => {
                self.input.words[usize::from(label.words) - 1].get() as usize
            }
            _ => 0,
        }
    }

    fn land(&self, place: Span, token: Option<u64>) {
        self.input.place.set(Some((place, token)));
    }

    fn release(&self) {
        self.is_own_turn.set(!self.context.is_polling.get());
        if let Arrival::Frame(label) = self.input.arrival.get() {
            let place = self.input.place.take();
            if place.as_ref().map_or(0, |(span, _)| span.len()) != self.bulk_len() {
                // Nothing more is read from this peer.
                self.input.arrival.set(Arrival::Awaited);
                return self.fail("it has sent bytes that nobody asked for");
            }
            self.input.inbox.borrow_mut().release(label);
            if let Some(place) = place {
                return self.await_bulk(place);
            }
        }
        self.count(1);
        self.parse_next();
    }
}
