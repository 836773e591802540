//! The status board: a header, a line for each rank and a note for each, at the start of the job's shared segment.

pub(crate) mod directory;
mod gpus;
mod slot;
mod supervision;
mod turns;

use crate::VERSION;
use crate::line::{RankLine, State};
use crate::note::{Diagnostics, Note};
use directory::{Index, JobSpec, padded, unpadded};
use rustix::process::{Pid, Signal, getpid, kill_process};
use serde::{Deserialize, Serialize};
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};
use tutti_sys::segment::{GRANULE, Mapping, Segment};
use tutti_sys::{cpus, family};

/// Opens the board in every version, so that two versions can name each other.
type Stamp = [u8; 64];

const SEGMENT_NAME: &str = "tutti-job";

/// Counts the changes to the board's layout, and to what else the ranks share.
const LAYOUT: u32 = 13;

/// All launchers and libraries of one job must have the same.
pub fn full_version() -> String {
    format!("Tutti {VERSION} (board {LAYOUT})")
}

fn stamp() -> Stamp {
    let text = full_version();
    let mut stamp = [b' '; _];
    stamp[..text.len()].copy_from_slice(text.as_bytes());
    stamp
}

/// Tells a job from all others. An older job's is less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[repr(C)]
pub struct JobId {
    /// Nanoseconds since 1970.
    pub birth: u64,
    /// Never 0.
    pub random: u64,
}

/// `Diagnostics` aligns it as the lines that follow it need.
#[repr(C)]
struct Header {
    stamp: Stamp,
    id: JobId,
    size: u32,
    cores: AtomicU32,
    first_core: AtomicU32,
    launcher: AtomicI32,
    supervisor: AtomicI32,
    /// The process that prints the job's fatal error, or 0.
    reporter: AtomicI32,
    /// With several hosts, one more than the rank that does so, once the launcher has chosen.
    chosen_reporter: AtomicU32,
    /// The length of the log of deaths.
    deaths: AtomicU32,
    /// A rank has ended without calling `MPI_Init`.
    has_exit_without_init: AtomicBool,
    /// The port of the process that has spawned the job, padded with NULs.
    parent_port: [u8; 256],
    turns: turns::Turns,
    index: Index,
    gpus: gpus::Gpus,
    diagnostics: Diagnostics,
}

/// The processes that were started together, and the memory that they share.
pub struct Job {
    segment: Segment,
    board: Mapping,
}

fn directory_offset(size: usize) -> usize {
    size_of::<Header>() + size * (size_of::<RankLine>() + size_of::<Note>())
}

impl Header {
    fn board_bytes(&self) -> usize {
        (directory_offset(self.size as usize) + self.index.end()).next_multiple_of(GRANULE)
    }
}

impl Job {
    /// Makes a job of `size` ranks on this host, with this process as its launcher. The port is empty unless the job is spawned.
    pub fn create(size: usize, app_number: impl Fn(usize) -> usize, parent_port: &str) -> io::Result<Self> {
        let job_spec = JobSpec::new((0..size).map(|rank| app_number(rank) as u32).collect())?;
        Self::create_part(&JobSpec { parent_port: parent_port.into(), ..job_spec }, 0)
    }

    /// Makes one host's part of a job, with this process as its launcher.
    pub fn create_part(job_spec: &JobSpec, here: usize) -> io::Result<Self> {
        Self::create_named(SEGMENT_NAME, job_spec, here)
    }

    /// A board for the images of all hosts, which nobody takes for a job that runs.
    pub fn blank_copy(&self) -> io::Result<Self> {
        let job_spec = JobSpec {
            host_names: (0..self.hosts()).map(|host| self.host_name(host).into()).collect(),
            hosts: (0..self.size()).map(|rank| self.host_of(rank) as u32).collect(),
            ..JobSpec::new(Vec::new())?
        };
        Self::create_named("tutti-copy", &job_spec, self.hosts())
    }

    fn create_named(name: &str, job_spec: &JobSpec, here: usize) -> io::Result<Self> {
        let header = Header {
            stamp: stamp(),
            id: job_spec.id,
            size: job_spec.hosts.len().try_into().map_err(io::Error::other)?,
            cores: (cpus::available() as u32).into(),
            first_core: 0.into(),
            launcher: getpid().as_raw_pid().into(),
            supervisor: 0.into(),
            reporter: 0.into(),
            chosen_reporter: 0.into(),
            deaths: 0.into(),
            has_exit_without_init: false.into(),
            parent_port: padded(&job_spec.parent_port),
            turns: Default::default(),
            index: Index::of(job_spec, here),
            gpus: gpus::Gpus::default(),
            diagnostics: Diagnostics::default(),
        };
        let segment = Segment::create(name)?;
        let board = segment.map(0, header.board_bytes())?;
        // SAFETY: the mapping is page-aligned, longer than a header, and not yet shared.
        unsafe { board.start().cast::<Header>().write(header) };
        let job = Self { segment, board };
        // SAFETY: as above.
        unsafe { job.write_directory(job_spec) };
        Ok(job)
    }

    /// Corrects a new job whose ranks do not descend from this process, or run on other cores.
    pub fn adopt(&self, launcher: i32, cores: usize) {
        // Relaxed, here and in the loads: the segment is shared afterwards.
        self.header().launcher.store(launcher, Relaxed);
        self.header().cores.store(cores as u32, Relaxed);
    }

    /// The jobs that this user's processes on this host are in, oldest first.
    pub fn running() -> Vec<Self> {
        let segments = Segment::held_by_others(SEGMENT_NAME).into_iter();
        let mut jobs: Vec<_> = segments.filter_map(|segment| Self::open(segment).ok()).collect();
        jobs.retain(|job| !job.has_ended());
        // Where `mpirun` runs, its copy of the board comes first, since that tells of all hosts.
        jobs.sort_by_key(|job| (job.id(), !job.is_copy()));
        jobs
    }

    /// Maps the board of a segment that a launcher made.
    pub(crate) fn open(segment: Segment) -> io::Result<Self> {
        let mut job = Self { board: segment.map(0, GRANULE)?, segment };
        if job.header().stamp != stamp() {
            return Err(io::Error::other(format!(
                "the launcher is {}, but the library is {}; use the mpirun that was installed with the library",
                String::from_utf8_lossy(&job.header().stamp).trim_end(),
                String::from_utf8_lossy(&stamp()).trim_end(),
            )));
        }
        if job.header().board_bytes() > GRANULE {
            job.board = job.segment.map(0, job.header().board_bytes())?;
        }
        Ok(job)
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the board opens with a header, of which only the atomics change once it is shared.
        unsafe { &*self.board.start().cast() }
    }

    #[inline]
    pub(crate) fn index(&self) -> &Index {
        &self.header().index
    }

    #[inline]
    pub(crate) fn directory_start(&self) -> *mut u8 {
        self.board.start().wrapping_add(directory_offset(self.size()))
    }

    /// The lines of this host's ranks, which are the ones that are live.
    pub fn local_lines(&self) -> impl Iterator<Item = &RankLine> {
        self.local_ranks().iter().map(|&rank| self.line(rank))
    }

    /// Every rank's line, in rank order.
    #[inline]
    pub fn lines(&self) -> &[RankLine] {
        // SAFETY: the mapping holds `size` lines after the header. They are atomics, valid as zeros.
        unsafe { std::slice::from_raw_parts(self.board.start().add(size_of::<Header>()).cast(), self.size()) }
    }

    #[inline]
    pub fn line(&self, rank: usize) -> &RankLine {
        &self.lines()[rank]
    }

    pub fn note(&self, rank: usize) -> &Note {
        assert!(rank < self.size());
        // SAFETY: the mapping holds `size` notes after the lines. They are atomics, valid as zeros.
        unsafe { &*self.lines().as_ptr_range().end.cast::<Note>().add(rank) }
    }

    pub fn diagnostics(&self) -> &Diagnostics {
        &self.header().diagnostics
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.header().size as usize
    }

    #[inline]
    pub fn id(&self) -> JobId {
        self.header().id
    }

    /// Where `MPI_Init` finds the parents of a job that was spawned.
    pub fn parent_port(&self) -> Option<&str> {
        Some(unpadded(&self.header().parent_port)).filter(|port| !port.is_empty())
    }

    pub fn is_finalized(&self) -> bool {
        self.local_lines().all(|line| line.state() == State::Finalized)
    }

    /// Whether no process is left, and none can still join.
    pub fn has_ended(&self) -> bool {
        let is_launcher_gone = || Pid::from_raw(self.launcher_pid()).is_none_or(family::has_ended);
        if self.is_copy() {
            return is_launcher_gone();
        }
        self.local_lines().all(|line| if line.pid() == 0 { is_launcher_gone() } else { line.has_ended() })
    }

    pub fn is_supervised(&self) -> bool {
        self.supervisor().is_some()
    }

    /// How many cores this host's ranks have between them.
    pub fn cores(&self) -> usize {
        self.header().cores.load(Relaxed) as usize
    }

    /// Which of those the host's first rank starts on.
    pub fn first_core(&self) -> usize {
        // Relaxed, here and below: the ranks are started afterwards.
        self.header().first_core.load(Relaxed) as usize
    }

    pub fn set_first_core(&self, core: usize) {
        self.header().first_core.store(core as u32, Relaxed);
    }

    /// The process that the user started, or its stand-in on this host. Every rank here descends from it.
    pub fn launcher_pid(&self) -> i32 {
        self.header().launcher.load(Relaxed)
    }

    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    /// Where the board ends. From here on the segment is the transport's.
    pub fn free_offset(&self) -> usize {
        self.board.size()
    }

    /// True for the first caller in the job, so that a fatal error is printed once.
    /// The launcher lets that caller finish before it ends the job.
    pub fn claim_report(&self) -> bool {
        // Relaxed: the word guards no other data.
        self.header().reporter.compare_exchange(0, getpid().as_raw_pid(), Relaxed, Relaxed).is_ok()
            && self.is_chosen_reporter()
    }

    /// The rank that claimed the report.
    pub fn reporter(&self) -> Option<usize> {
        let reporter = self.header().reporter.load(Relaxed);
        let is_it = |&rank: &usize| reporter != 0 && self.line(rank).pid() == reporter;
        self.chosen_reporter().or_else(|| self.local_ranks().iter().copied().find(is_it))
    }

    pub(crate) fn death_count(&self) -> &AtomicU32 {
        &self.header().deaths
    }

    pub(crate) fn chosen_word(&self) -> &AtomicU32 {
        &self.header().chosen_reporter
    }

    /// Names this process as the ranks' parent. It gets a `SIGCHLD` when the board needs a look.
    pub fn supervise(&self) {
        // Relaxed: the ranks are started afterwards.
        self.header().supervisor.store(getpid().as_raw_pid(), Relaxed);
    }

    /// Has the supervisor look at the board.
    pub(crate) fn alert_supervisor(&self) {
        self.supervisor().inspect(|&supervisor| _ = kill_process(supervisor, Signal::CHILD));
    }

    fn supervisor(&self) -> Option<Pid> {
        Pid::from_raw(self.header().supervisor.load(Relaxed))
    }
}
