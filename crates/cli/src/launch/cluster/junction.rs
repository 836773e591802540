//! An agent's place in the tree. It passes messages both ways, and keeps those from above for the agent too.

use super::branches::Branches;
use super::messages::{Down, Up};
use super::wire::{self, Interests, Wire};
use crate::Result;
use crate::launch::relay::{self, Relayed, STOPPING};
use rustix::process::Signal;
use std::collections::VecDeque;
use std::io::PipeReader;
use std::os::fd::AsFd;
use std::time::Instant;

/// With this much unsent, an agent reads no output, its own ranks' or others'.
const LONGEST_BACKLOG: usize = 256 << 10;
/// How long an agent waits for its brief, which has the setting for later.
const FIRST_SILENCE: u32 = 60;

pub struct Junction {
    /// None once it is lost.
    uplink: Option<Wire>,
    pub branches: Branches,
    /// Known from the brief on.
    host: Option<usize>,
    silence: u32,
    silent_beats: u32,
    orders: VecDeque<Down>,
    relayed: Option<PipeReader>,
    /// The agent is in the process group of `mpirun`, so the head gets and passes on the signals that it gets.
    is_beside_head: bool,
    /// The job has been told to end.
    is_ending: bool,
}

impl Junction {
    pub fn new(uplink: Wire, relayed: PipeReader, is_beside_head: bool) -> Self {
        Self {
            uplink: Some(uplink),
            branches: Branches::new(0),
            host: None,
            silence: FIRST_SILENCE,
            silent_beats: 0,
            orders: VecDeque::new(),
            relayed: Some(relayed),
            is_beside_head,
            is_ending: false,
        }
    }

    pub fn take_post(&mut self, host: usize, silence: u32) {
        (self.host, self.silence, self.branches) = (Some(host), silence, Branches::new(silence));
        self.send(&Up::Beat);
    }

    pub fn is_beside_head(&self) -> bool {
        self.is_beside_head
    }

    pub fn send(&mut self, message: &Up) {
        if let Some((uplink, host)) = self.uplink.as_mut().zip(self.host) {
            uplink.queue(&wire::encode(host, message));
        }
    }

    fn backlog(&self) -> usize {
        self.uplink.as_ref().map_or(0, Wire::backlog)
    }

    pub fn is_congested(&mut self) -> bool {
        self.uplink.iter_mut().for_each(Wire::flush);
        self.backlog() > LONGEST_BACKLOG
    }

    pub fn next_order(&mut self) -> Option<Down> {
        self.orders.pop_front()
    }

    /// Waits for the next order.
    pub fn await_order(&mut self) -> Result<Down> {
        loop {
            match self.next_order() {
                Some(order) => return Ok(order),
                None => self.attend(Interests::default(), None)?,
            };
        }
    }

    /// Sleeps until something happens. Tells which of the caller's readers are ready.
    pub fn attend(&mut self, interests: Interests, deadline: Option<Instant>) -> Result<Vec<bool>> {
        let (own, is_reading) = (interests.readers.len(), !self.is_congested());
        let mut interests: Interests = interests;
        interests.readers.extend(self.relayed.as_ref().map(AsFd::as_fd));
        self.uplink.iter_mut().for_each(|uplink| uplink.watch(&mut interests, true));
        let deadline = if self.orders.is_empty() { deadline } else { Some(Instant::now()) };
        let ready = self.branches.wait(interests, deadline, is_reading)?;
        if let Some(relayed) = self.relayed.as_ref().filter(|_| ready[own]).map(relay::receive) {
            self.take_signal(relayed);
        }
        let (news, is_beat) = self.branches.attend(is_reading);
        news.iter().for_each(|message| self.send(message));
        if is_beat {
            self.send(&Up::Beat);
            self.silent_beats += 1;
        }
        let mut orders = Vec::new();
        let is_closed = self.uplink.as_mut().is_some_and(|uplink| uplink.receive(&mut orders).is_err());
        for (_, order) in orders {
            self.silent_beats = 0;
            self.take_order(order);
        }
        if is_closed || self.silence > 0 && self.silent_beats > self.silence {
            self.uplink = None;
            self.take_order(Down::End { is_orderly: false });
        }
        Ok(ready[..own].into())
    }

    fn take_order(&mut self, order: Down) {
        if self.is_ending || matches!(order, Down::Beat) {
            return;
        }
        self.is_ending = matches!(order, Down::End { .. });
        self.branches.send(&order);
        self.orders.push_back(order);
    }

    /// A batch system signals the agents, and means their ranks.
    fn take_signal(&mut self, relayed: Relayed) {
        if relayed.signal == Signal::KILL {
            self.relayed = None;
        } else if self.is_beside_head {
            return;
        }
        match self.host.filter(|_| STOPPING.contains(&relayed.signal)) {
            Some(host) => self.send(&Up::Stopped(host, relayed.into())),
            None => self.orders.push_back(Down::Signal(relayed.into())),
        }
    }

    /// Stays until the job has ended here and below, and all has been passed on.
    pub fn finish(mut self) -> Result<()> {
        while !self.is_ending {
            self.await_order()?;
        }
        self.orders.clear();
        // For branches that were started after the order had come.
        self.branches.send(&Down::End { is_orderly: false });
        while !self.branches.is_empty() {
            self.attend(Interests::default(), None)?;
            self.orders.clear();
        }
        self.send(&Up::Done);
        while self.is_congested() || self.backlog() > 0 {
            let soon = Instant::now() + std::time::Duration::from_millis(10);
            self.attend(Interests::default(), Some(soon))?;
        }
        Ok(())
    }
}
