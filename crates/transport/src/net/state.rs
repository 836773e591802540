//! The carrier and the outboxes, which the process and its network thread use in turn.

use super::Carrier;
use super::outbox::{Loan, Outbox};
use super::peer_id::endpoint_of;
use crate::ENDPOINTS;
use hashbrown::HashMap;

struct Route {
    outbox: Outbox,
    /// The number of flushes when the last frame was sent. A poll ends a burst.
    flushes: u32,
}

pub struct State {
    pub carrier: Box<dyn Carrier>,
    routes: HashMap<usize, Route>,
    /// The peers whose outboxes are not empty.
    pub waiting: Vec<usize>,
    /// The bulk transfers that have left, for each endpoint.
    pub returned: [Vec<Loan>; ENDPOINTS],
    flushes: u32,
    /// Whether endpoint 0 has fetched frames and not yet read them.
    pub has_unread: bool,
    /// Whether the network thread will look again soon without being woken.
    pub is_ticking: bool,
    /// The peers that have yet to confirm what they were sent, while the process waits for that.
    pub awaited: Vec<usize>,
    pub is_closed: bool,
}

impl State {
    pub fn new(carrier: Box<dyn Carrier>) -> Self {
        let (routes, waiting, returned, awaited) = Default::default();
        Self {
            carrier,
            routes,
            waiting,
            returned,
            flushes: 0,
            has_unread: false,
            is_ticking: false,
            awaited,
            is_closed: false,
        }
    }

    /// Lets `push` add a frame to the peer's outbox, sends it unless it is held, and tells whether there is room for more.
    /// An answer begins a burst, as the first frame after a poll does.
    pub fn send(&mut self, peer: usize, is_answer: bool, push: impl FnOnce(&mut Outbox)) -> bool {
        let new = || Route { outbox: Outbox::new(), flushes: 0 };
        let Route { outbox, flushes } = self.routes.entry(peer).or_insert_with(new);
        let (was_empty, is_blocked) = (outbox.is_empty(), !outbox.is_empty() && !outbox.is_held());
        push(outbox);
        let may_hold = self.carrier.has_costly_sends(peer);
        let follows_poll = std::mem::replace(flushes, self.flushes) != self.flushes;
        if !(is_blocked || may_hold && outbox.holds(follows_poll || is_answer)) {
            self.carrier.send(peer, outbox.release(), &mut self.returned[endpoint_of(peer)]);
            if may_hold {
                outbox.resume_burst();
            }
        }
        match (was_empty, outbox.is_empty()) {
            (true, false) => self.waiting.push(peer),
            (false, true) => self.waiting.retain(|&other| other != peer),
            _ => {}
        }
        !outbox.is_full()
    }

    /// Sends from the outboxes that `is_due` picks, and tells whether anything left.
    pub fn flush(&mut self, is_due: impl Fn(&mut Outbox) -> bool) -> bool {
        let mut has_sent = false;
        self.flushes = self.flushes.wrapping_add(1);
        self.waiting.retain(|&peer| {
            let outbox = &mut self.routes.get_mut(&peer).expect("it has been sent to").outbox;
            has_sent |= is_due(outbox)
                && self.carrier.send(peer, outbox.release(), &mut self.returned[endpoint_of(peer)]);
            !outbox.is_empty()
        });
        has_sent
    }

    pub fn outbox(&self, peer: usize) -> &Outbox {
        &self.routes[&peer].outbox
    }

    pub fn is_settled(&mut self, endpoint: usize) -> bool {
        self.waiting.iter().all(|&peer| endpoint_of(peer) != endpoint)
            && self.returned[endpoint].is_empty()
            && self.carrier.ofi().is_none_or(|ofi| ofi.is_settled(endpoint))
    }

    /// See [`Carrier::confirm`].
    pub fn is_delivered(&mut self, peer: usize) -> bool {
        self.routes.get(&peer).is_none_or(|route| route.outbox.is_empty()) && self.carrier.confirm(peer)
    }

    /// Tells whether the last of the awaited peers has now confirmed.
    pub fn has_last_confirmation(&mut self) -> bool {
        let mut awaited = std::mem::take(&mut self.awaited);
        let had_any = !awaited.is_empty();
        while awaited.pop_if(|peer| self.is_delivered(*peer)).is_some() {}
        self.awaited = awaited;
        had_any && self.awaited.is_empty()
    }

    pub fn check_up(&mut self) {
        let blocked: Vec<_> = self.waiting.iter().copied().filter(|&it| !self.outbox(it).is_held()).collect();
        self.carrier.check_up(&blocked);
    }

    pub fn forget(&mut self, peer: usize) {
        self.routes.remove(&peer);
        self.carrier.forget(peer);
    }

    pub fn close(&mut self) {
        if !std::mem::replace(&mut self.is_closed, true) {
            self.carrier.close();
        }
    }
}
