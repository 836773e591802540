//! An agent's place in the tree. It passes messages both ways, and keeps those from above for the agent too.

use super::children::Children;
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
/// How long an agent waits for `Down::Prepare`, which has the setting for later.
const FIRST_SILENCE: u32 = 60;

pub struct Router {
    /// None once it is lost.
    uplink: Option<Wire>,
    pub children: Children,
    /// Known once `Down::Prepare` has come.
    host: Option<usize>,
    silence: u32,
    silent_beats: u32,
    commands: VecDeque<Down>,
    relayed: Option<PipeReader>,
    /// The agent is in the process group of `mpirun`, so the head gets and passes on the signals that it gets.
    is_beside_head: bool,
    /// The job has been told to end.
    is_ending: bool,
}

impl Router {
    pub fn new(uplink: Wire, relayed: PipeReader, is_beside_head: bool) -> Self {
        Self {
            uplink: Some(uplink),
            children: Children::new(0),
            host: None,
            silence: FIRST_SILENCE,
            silent_beats: 0,
            commands: VecDeque::new(),
            relayed: Some(relayed),
            is_beside_head,
            is_ending: false,
        }
    }

    pub fn set_host(&mut self, host: usize, silence: u32) {
        (self.host, self.silence, self.children) = (Some(host), silence, Children::new(silence));
        self.send(&Up::Heartbeat);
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

    pub fn next_command(&mut self) -> Option<Down> {
        self.commands.pop_front()
    }

    /// Waits for the next order.
    pub fn await_command(&mut self) -> Result<Down> {
        loop {
            match self.next_command() {
                Some(command) => return Ok(command),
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
        let deadline = if self.commands.is_empty() { deadline } else { Some(Instant::now()) };
        let ready = self.children.wait(interests, deadline, is_reading)?;
        if let Some(relayed) = self.relayed.as_ref().filter(|_| ready[own]).map(relay::receive) {
            self.take_signal(relayed);
        }
        let (news, is_beat) = self.children.attend(is_reading);
        news.iter().for_each(|message| self.send(message));
        if is_beat {
            self.send(&Up::Heartbeat);
            self.silent_beats += 1;
        }
        let mut commands = Vec::new();
        let is_closed = self.uplink.as_mut().is_some_and(|uplink| uplink.receive(&mut commands).is_err());
        for (_, command) in commands {
            self.silent_beats = 0;
            self.take_command(command);
        }
        if is_closed || self.silence > 0 && self.silent_beats > self.silence {
            self.uplink = None;
            self.take_command(Down::End { is_orderly: false });
        }
        Ok(ready[..own].into())
    }

    fn take_command(&mut self, command: Down) {
        if self.is_ending || matches!(command, Down::Heartbeat) {
            return;
        }
        self.is_ending = matches!(command, Down::End { .. });
        self.children.send(&command);
        self.commands.push_back(command);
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
            None => self.commands.push_back(Down::Signal(relayed.into())),
        }
    }

    /// Stays until the job has ended here and below, and all has been passed on.
    pub fn finish(mut self) -> Result<()> {
        while !self.is_ending {
            self.await_command()?;
        }
        self.commands.clear();
        // For children that were started after this message had come.
        self.children.send(&Down::End { is_orderly: false });
        while !self.children.is_empty() {
            self.attend(Interests::default(), None)?;
            self.commands.clear();
        }
        self.send(&Up::Done);
        while self.is_congested() || self.backlog() > 0 {
            let soon = Instant::now() + std::time::Duration::from_millis(10);
            self.attend(Interests::default(), Some(soon))?;
        }
        Ok(())
    }
}
