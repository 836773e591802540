//! The agent: it runs one host's ranks as the head tells it to, and reports what becomes of them.

use super::input::Feed;
use super::messages::{Down, IndexedHost, LaunchSpec, Subtree, Up};
use super::router::Router;
use super::tunnel::Tunnel;
use super::wire::{Interests, Wire};
use crate::launch::host_mapping::Capacity;
use crate::launch::local_job::{LocalJob, Stragglers};
use crate::launch::placement::{self, Placement};
use crate::launch::program::Program;
use crate::launch::rank_streams::{Piece, RankStreams};
use crate::launch::relay::Relayed;
use crate::launch::supervisor::OUTPUT_PATIENCE;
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
use tutti_job::final_report::FinalReport;
use tutti_job::watch::{Report, StallReporter};

/// For an agent that ssh or srun has started, in the name of a launcher of this `full_version`.
pub fn run(full_version: &OsStr) -> Result<u8> {
    if full_version != &*tutti_job::full_version() {
        let (own, theirs) = (tutti_job::full_version(), full_version.display());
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
    guard(None, |relayed, _| {
        let mut router = Router::new(uplink, relayed, is_beside_head);
        let Down::Prepare(launch_spec, subtree) = router.await_command()? else { return Ok(1) };
        let (indexed_host, below) = split_subtree(&subtree)?;
        router.set_host(indexed_host.0, launch_spec.bootstrap.silence);
        let outcome = router.children.start_agents(&launch_spec, below);
        if let Err(Error { message, status }) = outcome.and_then(|()| {
            work(&mut router, &launch_spec, indexed_host).map_err(|error| error.within(&indexed_host.1.name))
        }) {
            router.send(&Up::Failed { status, message });
        }
        router.finish().map(|()| 0)
    })?
    .conclude()
}

/// This host, and those whose agents this one starts.
fn split_subtree(subtree: &Subtree) -> Result<(&IndexedHost, &[IndexedHost])> {
    let node = std::env::var("SLURMD_NODENAME").unwrap_or_default();
    let indexed_host = match subtree {
        Subtree::Ssh(indexed_hosts) => indexed_hosts.split_first(),
        Subtree::Srun(indexed_hosts) => indexed_hosts
            .iter()
            .find(|indexed_host| indexed_host.1.name == node)
            .map(|indexed_host| (indexed_host, &[][..])),
    };
    indexed_host.ok_or_else(|| {
        Error::usage(format!("Slurm calls this host {node:?}, and no host of the job has that name"))
    })
}

fn prepare(launch_spec: &LaunchSpec) -> Result<(Vec<Program>, Placement)> {
    let has_own_directory = |program: &tutti_job::spawn::App| {
        program.directory.as_ref().is_some_and(|it| Path::new(it).is_absolute())
    };
    if let Err(cause) = std::env::set_current_dir(&launch_spec.directory)
        && !launch_spec.programs.iter().all(has_own_directory)
    {
        let directory = launch_spec.directory.display();
        return Err(Error::usage(format!(
            "cannot start in {directory}: {cause}; -wdir names another directory"
        )));
    }
    let tree = Tree::find()?;
    let programs = launch_spec
        .programs
        .iter()
        .map(|program| Program::prepare(program, &launch_spec.inherited, &launch_spec.variables, &tree));
    Ok((programs.collect::<Result<_>>()?, options::placement_of(&launch_spec.placement)?))
}

fn work(router: &mut Router, launch_spec: &LaunchSpec, (host, indexed_host): &IndexedHost) -> Result<()> {
    let (programs, placement) = prepare(launch_spec)?;
    router.send(&Up::Ready(*host, Capacity::here(&placement)?));
    let (job_spec, terminals) = loop {
        match router.await_command()? {
            Down::Start(job_spec, terminals) => break (job_spec, terminals),
            Down::End { .. } => return Ok(()),
            _ => {}
        }
    };
    let Some(here) = job_spec.host_names.iter().position(|name| *name == indexed_host.name) else {
        return Ok(());
    };
    let local = (0..job_spec.hosts.len()).filter(|&rank| job_spec.hosts[rank] as usize == here);
    let open_files = ranks::make_room_for(local.clone().count())?;
    let bindings = ranks::bind(&placement, &launch_spec.pinning, &programs, local)?;
    let job = ranks::make_job(&job_spec, here)?;
    if launch_spec.is_held {
        job.hold();
    }
    if placement.is_reported {
        let bytes = placement::report(&job, bindings.as_deref())?.into();
        router.send(&Up::Output(Piece { rank: job.local_ranks()[0], stream: 1, bytes }));
    }
    let mut agent = Agent::new(router, *host, &job, RankStreams::new(terminals)?)?;
    let is_fed =
        launch_spec.reader.0.is_some_and(|rank| job.host_of(rank) == here) && !agent.router.is_beside_head();
    let input = is_fed.then(|| agent.feed.open()).transpose()?.map(Into::into);
    let started = agent.local_job.ranks.start(
        &programs,
        bindings.as_deref(),
        &mut agent.rank_streams,
        (launch_spec.reader, input),
        open_files,
    );
    agent.router.send(&Up::Started(agent.local_job.ranks.started(&programs)));
    let is_orderly = started.and_then(|()| agent.run());
    agent.end(*is_orderly.as_ref().unwrap_or(&false))?;
    is_orderly.map(drop)
}

struct Agent<'a> {
    router: &'a mut Router,
    host: usize,
    job: &'a Job,
    local_job: LocalJob<'a>,
    rank_streams: RankStreams,
    feed: Feed,
    tunnel: Tunnel,
    stall_reporter: StallReporter<'a>,
    is_held: bool,
    /// What the head has been told, and the ranks of which it has yet to hear that they have an address, or are in the world.
    stragglers: Stragglers,
    has_claimed: bool,
    unaddressed: Vec<usize>,
    outside_world: Vec<usize>,
}

impl<'a> Agent<'a> {
    fn new(router: &'a mut Router, host: usize, job: &'a Job, rank_streams: RankStreams) -> Result<Self> {
        Ok(Self {
            router,
            host,
            job,
            local_job: LocalJob::new(job)?,
            rank_streams,
            feed: Feed::default(),
            tunnel: Tunnel::at_agent(job),
            stall_reporter: StallReporter::new(job),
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
            while let Some(command) = self.router.next_command() {
                match command {
                    Down::End { is_orderly } => return Ok(is_orderly),
                    command => self.obey(command)?,
                }
            }
            self.attend(self.stall_reporter.deadline())?;
            for report in self.stall_reporter.news() {
                self.router.send(&match report {
                    Report::Images(images) => Up::Images(images),
                    Report::Answered(question) => Up::Answered(question),
                });
            }
        }
    }

    fn obey(&mut self, command: Down) -> Result<()> {
        match command {
            Down::Addresses(addresses) => {
                for (rank, address) in addresses.iter().filter(|it| it.0 < self.job.size()) {
                    self.job.record_address(*rank, address)?;
                }
            }
            Down::Deaths(deaths) => deaths
                .into_iter()
                .filter(|it| it.rank < self.job.size())
                .for_each(|it| self.job.log_death(it)),
            Down::Input(_, bytes) => self.feed.take(bytes),
            Down::Tunnel(chunk) => self.tunnel.write(chunk),
            Down::Signal(byte) => {
                let Relayed { signal, from_keyboard } = byte.into();
                self.local_job
                    .signal(Relayed { signal, from_keyboard: from_keyboard && self.router.is_beside_head() });
            }
            Down::Hold(is_held) => self.is_held = is_held,
            Down::Close(stream) => self.rank_streams.close(stream),
            Down::Reporter(rank) => self.job.choose_reporter(rank),
            Down::Ask { question, is_final } => self.stall_reporter.ask(question, is_final),
            Down::Heartbeat | Down::Prepare(..) | Down::Start(..) | Down::End { .. } => {}
        }
        Ok(())
    }

    fn attend(&mut self, deadline: Instant) -> Result<()> {
        let mut interests = Interests {
            readers: self.local_job.sources(),
            writers: self.feed.writer().into_iter().collect(),
        };
        let of_local_job = interests.readers.len();
        let reads_output = !self.is_held && !self.router.is_congested();
        interests.readers.extend(
            reads_output.then_some(self.rank_streams.as_fd()).into_iter().chain(self.tunnel.source()),
        );
        let ready = self.router.attend(interests, Some(deadline))?;
        if reads_output && ready[of_local_job] {
            self.rank_streams.read_ready(passing_to(self.router))?;
        }
        self.tunnel.read().into_iter().for_each(|chunk| self.router.send(&Up::Tunnel(chunk)));
        if self.feed.write() {
            self.router.send(&Up::InputTaken);
        }
        let exit_events = self.local_job.attend(&ready[..of_local_job])?;
        self.report_board(exit_events.iter().filter_map(|exit_event| exit_event.rank()));
        exit_events.into_iter().for_each(|exit_event| self.router.send(&Up::ExitEvent(exit_event)));
        Ok(())
    }

    /// Tells what is new on the board, and all about the ranks that have `ended`.
    fn report_board(&mut self, ended: impl Iterator<Item = usize>) {
        let (job, mut addresses) = (self.job, Vec::new());
        self.unaddressed
            .retain(|&rank| job.known_address(rank).map(|it| addresses.push((rank, it.into()))).is_none());
        if !addresses.is_empty() {
            self.router.send(&Up::Addresses(addresses));
        }
        let entered = self.outside_world.extract_if(.., |rank| job.line(*rank).is_in_world());
        let images: Vec<_> = entered.chain(ended).map(|rank| job.image(rank, None)).collect();
        if !images.is_empty() {
            self.router.send(&Up::Images(images));
        }
        if let Some(rank) = job.reporter().filter(|_| !std::mem::replace(&mut self.has_claimed, true)) {
            self.router.send(&Up::Claim(rank));
        }
        if std::mem::replace(&mut self.stragglers, self.local_job.stragglers()) != self.stragglers {
            self.router.send(&Up::Stragglers(self.host, self.stragglers));
        }
    }

    fn end(&mut self, is_orderly: bool) -> Result<()> {
        if is_orderly {
            // Such as a `tee` that a rank's script has put its output through.
            let deadline = Instant::now() + OUTPUT_PATIENCE;
            self.is_held = false;
            while !self.rank_streams.is_empty() && Instant::now() < deadline {
                self.attend(deadline)?;
            }
            self.local_job.kill_leftovers(&self.router.children.processes());
        } else {
            FinalReport::Measurements.collect(self.job);
            self.local_job.ranks.kill_all(&self.router.children.processes());
        }
        self.rank_streams.empty_all(passing_to(self.router));
        Ok(())
    }
}

fn passing_to(router: &mut Router) -> impl FnMut(&Piece) -> bool {
    |piece| {
        router.send(&Up::Output(piece.clone()));
        true
    }
}
