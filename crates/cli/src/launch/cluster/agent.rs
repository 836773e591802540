//! The agent: it runs one host's ranks as the head tells it to, and reports what becomes of them.

use super::input::Feed;
use super::junction::Junction;
use super::messages::{Down, Order, Post, Team, Up};
use super::roll_call::Witness;
use super::tunnel::Tunnel;
use super::wire::{Interests, Wire};
use crate::launch::crew::{Crew, Stragglers};
use crate::launch::dealing::Capacity;
use crate::launch::placement::{self, Placement};
use crate::launch::program::Program;
use crate::launch::relay::Relayed;
use crate::launch::supervisor::OUTPUT_PATIENCE;
use crate::launch::taps::{Piece, Taps};
use crate::launch::{guard, options, ranks};
use crate::tree::Tree;
use crate::{Error, Result};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Instant;
use tutti_job::Job;

/// For an agent that ssh or srun has started, in the name of a launcher of this `edition`.
pub fn run(edition: &OsStr) -> Result<u8> {
    if edition != &*tutti_job::edition() {
        let (own, theirs) = (tutti_job::edition(), edition.display());
        return Err(Error::usage(format!(
            "this host has {own}, but mpirun is {theirs}; install the same on every host"
        )));
    }
    let uplink =
        Wire::new(io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?)?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    serve(uplink, false)
}

/// Beside the head, an agent has the standard input and the process group of `mpirun`, and gives its ranks both.
pub(super) fn serve(uplink: Wire, is_beside_head: bool) -> Result<u8> {
    guard(None, |relayed| {
        let mut junction = Junction::new(uplink, relayed, is_beside_head);
        let Down::Brief(order, team) = junction.await_order()? else { return Ok(1) };
        let (post, below) = own_post(&team)?;
        junction.take_post(post.0, order.reach.silence);
        let outcome = junction.branches.reach(&order, below);
        if let Err(Error { message, status }) = outcome
            .and_then(|()| work(&mut junction, &order, post).map_err(|error| error.within(&post.1.name)))
        {
            junction.send(&Up::Failed { status, message });
        }
        junction.finish().map(|()| 0)
    })?
    .conclude()
}

/// This host, and those whose agents this one starts.
fn own_post(team: &Team) -> Result<(&Post, &[Post])> {
    let node = std::env::var("SLURMD_NODENAME").unwrap_or_default();
    let post = match team {
        Team::Led(posts) => posts.split_first(),
        Team::Step(posts) => posts.iter().find(|post| post.1.name == node).map(|post| (post, &[][..])),
    };
    post.ok_or_else(|| {
        Error::usage(format!("Slurm calls this host {node:?}, and no host of the job has that name"))
    })
}

fn prepare(order: &Order) -> Result<(Vec<Program>, Placement)> {
    let has_own_directory = |program: &tutti_job::spawn::App| {
        program.directory.as_ref().is_some_and(|it| Path::new(it).is_absolute())
    };
    if let Err(cause) = std::env::set_current_dir(&order.directory)
        && !order.programs.iter().all(has_own_directory)
    {
        let directory = order.directory.display();
        return Err(Error::usage(format!(
            "cannot start in {directory}: {cause}; -wdir names another directory"
        )));
    }
    let tree = Tree::find()?;
    let programs = order.programs.iter().map(|program| Program::prepare(program, &order.variables, &tree));
    Ok((programs.collect::<Result<_>>()?, options::placement_of(&order.placement)?))
}

fn work(junction: &mut Junction, order: &Order, (host, post): &Post) -> Result<()> {
    let (programs, placement) = prepare(order)?;
    junction.send(&Up::Ready(*host, Capacity::here(&placement)?));
    let (charter, terminals) = loop {
        match junction.await_order()? {
            Down::Start(charter, terminals) => break (charter, terminals),
            Down::End { .. } => return Ok(()),
            _ => {}
        }
    };
    let Some(here) = charter.host_names.iter().position(|name| *name == post.name) else { return Ok(()) };
    let ranks = charter.hosts.iter().filter(|&&it| it as usize == here).count();
    let (open_files, bindings) = (ranks::make_room_for(ranks)?, ranks::bind(&placement, ranks)?);
    let job = ranks::make_job(&charter, here)?;
    if placement.is_reported {
        let bytes = placement::report(&job, bindings.as_deref())?.into();
        junction.send(&Up::Output(Piece { rank: job.local_ranks()[0], stream: 1, bytes }));
    }
    let mut agent = Agent::new(junction, *host, &job, Taps::new(terminals)?)?;
    let is_fed = job.host_of(0) == here && !agent.junction.is_beside_head();
    let input = is_fed.then(|| agent.feed.open()).transpose()?.map(Into::into);
    let started = agent.crew.ranks.start(&programs, bindings.as_deref(), &mut agent.taps, input, open_files);
    let is_orderly = started.and_then(|()| agent.run());
    agent.end(*is_orderly.as_ref().unwrap_or(&false))?;
    is_orderly.map(drop)
}

struct Agent<'a> {
    junction: &'a mut Junction,
    host: usize,
    job: &'a Job,
    crew: Crew<'a>,
    taps: Taps,
    feed: Feed,
    tunnel: Tunnel,
    witness: Witness<'a>,
    is_held: bool,
    /// What the head has been told, and the ranks of which it has yet to hear that they have an address, or are in the world.
    stragglers: Stragglers,
    has_claimed: bool,
    unaddressed: Vec<usize>,
    outside_world: Vec<usize>,
}

impl<'a> Agent<'a> {
    fn new(junction: &'a mut Junction, host: usize, job: &'a Job, taps: Taps) -> Result<Self> {
        Ok(Self {
            junction,
            host,
            job,
            crew: Crew::new(job)?,
            taps,
            feed: Feed::default(),
            tunnel: Tunnel::at_agent(job),
            witness: Witness::new(job),
            is_held: false,
            stragglers: Stragglers::default(),
            has_claimed: false,
            unaddressed: job.local_ranks().into(),
            outside_world: job.local_ranks().into(),
        })
    }

    /// Until the head ends the job. Gives whether it does so in good order.
    fn run(&mut self) -> Result<bool> {
        // As for the supervisor: the ranks stay in the front's process group, and this process survives a signal to it.
        rustix::process::setsid()?;
        loop {
            while let Some(order) = self.junction.next_order() {
                match order {
                    Down::End { is_orderly } => return Ok(is_orderly),
                    order => self.obey(order)?,
                }
            }
            self.attend(self.witness.deadline())?;
            self.witness.news().iter().for_each(|message| self.junction.send(message));
        }
    }

    fn obey(&mut self, order: Down) -> Result<()> {
        match order {
            Down::Addresses(addresses) => {
                for (rank, address) in addresses.iter().filter(|it| it.0 < self.job.size()) {
                    self.job.record_address(*rank, address)?;
                }
            }
            Down::Input(bytes) => self.feed.take(bytes),
            Down::Tunnel(passage) => self.tunnel.write(passage),
            Down::Signal(byte) => {
                let Relayed { signal, from_keyboard } = byte.into();
                self.crew.signal(Relayed {
                    signal,
                    from_keyboard: from_keyboard && self.junction.is_beside_head(),
                });
            }
            Down::Hold(is_held) => self.is_held = is_held,
            Down::Close(stream) => self.taps.close(stream),
            Down::Reporter(rank) => self.job.choose_reporter(rank),
            Down::Ask(question) => self.witness.ask(question),
            Down::Beat | Down::Brief(..) | Down::Start(..) | Down::End { .. } => {}
        }
        Ok(())
    }

    fn attend(&mut self, deadline: Instant) -> Result<()> {
        let mut interests =
            Interests { readers: self.crew.sources(), writers: self.feed.writer().into_iter().collect() };
        let of_crew = interests.readers.len();
        let reads_output = !self.is_held && !self.junction.is_congested();
        interests
            .readers
            .extend(reads_output.then_some(self.taps.as_fd()).into_iter().chain(self.tunnel.source()));
        let ready = self.junction.attend(interests, Some(deadline))?;
        if reads_output && ready[of_crew] {
            self.taps.read_ready(passing_to(self.junction))?;
        }
        self.tunnel.read().into_iter().for_each(|passage| self.junction.send(&Up::Tunnel(passage)));
        if self.feed.write() {
            self.junction.send(&Up::InputTaken);
        }
        let departures = self.crew.attend(&ready[..of_crew])?;
        self.report_board(departures.iter().filter_map(|departure| departure.rank()));
        departures.into_iter().for_each(|departure| self.junction.send(&Up::Departure(departure)));
        Ok(())
    }

    /// Tells what is new on the board, and all about the ranks that have `ended`.
    fn report_board(&mut self, ended: impl Iterator<Item = usize>) {
        let (job, mut addresses) = (self.job, Vec::new());
        self.unaddressed
            .retain(|&rank| job.known_address(rank).map(|it| addresses.push((rank, it.into()))).is_none());
        if !addresses.is_empty() {
            self.junction.send(&Up::Addresses(addresses));
        }
        let entered = self.outside_world.extract_if(.., |rank| job.line(*rank).is_in_world());
        let images: Vec<_> = entered.chain(ended).map(|rank| job.image(rank, None)).collect();
        if !images.is_empty() {
            self.junction.send(&Up::Images(images));
        }
        if let Some(rank) = job.reporter().filter(|_| !std::mem::replace(&mut self.has_claimed, true)) {
            self.junction.send(&Up::Claim(rank));
        }
        if std::mem::replace(&mut self.stragglers, self.crew.stragglers()) != self.stragglers {
            self.junction.send(&Up::Stragglers(self.host, self.stragglers));
        }
    }

    fn end(&mut self, is_orderly: bool) -> Result<()> {
        if is_orderly {
            // Such as a `tee` that a rank's script has put its output through.
            let deadline = Instant::now() + OUTPUT_PATIENCE;
            self.is_held = false;
            while !self.taps.is_empty() && Instant::now() < deadline {
                self.attend(deadline)?;
            }
            self.crew.kill_leftovers(&self.junction.branches.processes());
        } else {
            self.crew.ranks.kill_all(&self.junction.branches.processes());
        }
        self.taps.empty_all(passing_to(self.junction));
        Ok(())
    }
}

fn passing_to(junction: &mut Junction) -> impl FnMut(&Piece) -> bool {
    |piece| {
        junction.send(&Up::Output(piece.clone()));
        true
    }
}
