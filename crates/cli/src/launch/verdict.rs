//! What the ranks' endings mean for the job: when it must end, with which status, and what to say.

use super::display::{self, Display};
use super::ending::{Ending, signal_name};
use super::linger;
use super::local_job::ExitEvent;
use super::spawned_jobs::Report;
use super::survivors::Survivors;
use crate::say;
use rustix::process::Signal;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use tutti_job::{Job, RankLine, Settings, State, call_name, watch};

/// Ranks often give up together while only one says why, so the rest get a moment to do the same.
const MOMENT: Duration = Duration::from_millis(30);
/// How long a wrapper has to pass on the status of the MPI process below it.
const WRAPPER_PATIENCE: Duration = Duration::from_secs(1);
/// How often the launcher looks whether a debugger has let go of its rank.
const LOOK_FOR_DEBUGGERS: Duration = Duration::from_millis(100);
/// The status of a job that ran out of time, as `timeout` gives it.
pub const TIMED_OUT: u8 = 124;

#[derive(Default)]
pub struct Outcome {
    pub status: u8,
    pub message: Option<String>,
    /// The status does not tell, since a rank may exit with the same.
    pub is_timed_out: bool,
}

impl Outcome {
    pub fn failure(status: u8, message: String) -> Self {
        Self { message: Some(message), ..Self::silent(status.max(1)) }
    }

    pub fn silent(status: u8) -> Self {
        Self { status, ..Self::default() }
    }

    /// `places` are the lines that say where the ranks were.
    pub fn timed_out(limit: Duration, places: &str) -> Self {
        let message = format!("the job ran out of time after {} s{places}", limit.as_secs_f64());
        Self { is_timed_out: true, ..Self::failure(TIMED_OUT, message) }
    }

    pub fn interrupted(signal: Signal) -> Self {
        let message = format!("the job was ended by {}", signal_name(signal.as_raw()));
        Self::failure(Ending::Signal(signal.as_raw()).status(), message)
    }
}

/// A reason to end the job.
struct Fault {
    rank: Option<usize>,
    outcome: Outcome,
    deadline: Instant,
}

/// What becomes of the other ranks when a fault is due.
#[derive(Clone, Copy, PartialEq)]
enum Aftermath {
    /// They are killed once no debugger traces any.
    AwaitDebuggers {
        are_stopped: bool,
    },
    Hold {
        has_begun: bool,
    },
    Kill,
}

pub struct Verdict<'a> {
    job: &'a Job,
    aftermath: Aftermath,
    /// The ranks whose MPI process is over.
    ended: Vec<bool>,
    /// Which of the processes that the launcher started have ended, and how many.
    exited: Vec<bool>,
    exits: usize,
    /// How, unless their hosts were lost.
    endings: Vec<Option<Ending>>,
    time_limit: Option<(Duration, Instant)>,
    fault: Option<Fault>,
    /// The first failure after `MPI_Finalize`. No rank waits for that one any more.
    late_failure: Option<Outcome>,
    /// The first rank that exited without calling `MPI_Init`.
    exited_without_init: Option<usize>,
    /// The signal that asked the job to stop, and when the ranks must have done so.
    interrupt: Option<(Signal, Instant)>,
    /// There are none unless the job goes on when ranks die.
    survivors: Option<Survivors<'a>>,
}

impl<'a> Verdict<'a> {
    /// `settings` are those of each program.
    pub fn new(job: &'a Job, time_limit: Option<Duration>, settings: &[&Settings]) -> Self {
        Self {
            job,
            survivors: settings.iter().any(|it| it.fault_tolerance).then(|| Survivors::new(job)),
            aftermath: match settings.iter().any(|it| it.hold) {
                true => Aftermath::Hold { has_begun: false },
                false => Aftermath::AwaitDebuggers { are_stopped: false },
            },
            ended: vec![false; job.size()],
            time_limit: time_limit.map(|limit| (limit, Instant::now() + limit)),
            exited: vec![false; job.size()],
            exits: 0,
            endings: vec![None; job.size()],
            fault: None,
            late_failure: None,
            exited_without_init: None,
            interrupt: None,
        }
    }

    /// The first fault stands, though its rank may give a better account of it.
    fn blame(&mut self, rank: Option<usize>, outcome: Outcome, patience: Duration) {
        let deadline = Instant::now() + patience;
        match &mut self.fault {
            None => self.fault = Some(Fault { rank, outcome, deadline }),
            Some(fault) => {
                fault.deadline = fault.deadline.min(deadline);
                if rank.is_some() && rank == fault.rank {
                    fault.outcome = outcome;
                }
            }
        }
    }

    /// A rank has died before `MPI_Finalize`, and has not asked for the job to end.
    fn died(&mut self, rank: usize, outcome: Outcome, patience: Duration) {
        match self.survivors.as_mut().filter(|_| self.fault.is_none() && self.interrupt.is_none()) {
            Some(survivors) => survivors.lose(&[rank], outcome.status, outcome.message),
            None => self.blame(Some(rank), outcome, patience),
        }
    }

    /// These hosts cannot be reached any more, and their agents kill their ranks for it.
    pub fn lose_hosts(&mut self, is_lost: impl Fn(usize) -> bool, message: String) {
        let Some(survivors) = &mut self.survivors else { return self.fail(Outcome::failure(1, message)) };
        let ranks: Vec<_> = (0..self.job.size()).filter(|&rank| is_lost(self.job.host_of(rank))).collect();
        for &rank in &ranks {
            (self.ended[rank], self.exited[rank]) = (true, true);
        }
        self.exits = self.exited.iter().filter(|&&has_exited| has_exited).count();
        survivors.lose(&ranks, 1, Some(message));
    }

    /// The rank has printed its own reason.
    fn aborted(&self, rank: usize) -> Outcome {
        Outcome::silent(self.job.line(rank).abort_status())
    }

    pub fn note(&mut self, exit_event: ExitEvent) {
        match exit_event {
            ExitEvent::Rank { rank, ending, lacked_memory } => self.rank_ended(rank, ending, lacked_memory),
            ExitEvent::WrappedRank(rank) | ExitEvent::HeldRank(rank) => self.wrapped_rank_ended(rank),
            ExitEvent::SpawnedJob(report) => self.spawned_job_ended(report),
        }
    }

    /// The ranks' scripts go on to another MPI program, except those that have `exited`.
    pub fn renew(&mut self, exited: &[usize]) {
        self.ended.fill(false);
        for &rank in exited {
            self.ended[rank] = true;
            self.exited_without_init.get_or_insert(rank);
            self.job.note_exit_without_init();
        }
    }

    /// Something that is no single rank's fault ends the job, such as the loss of a host.
    pub fn fail(&mut self, outcome: Outcome) {
        if outcome.is_timed_out {
            self.aftermath = Aftermath::Kill;
        }
        self.blame(None, outcome, Duration::ZERO);
    }

    /// The process that the launcher started for a rank has ended.
    fn rank_ended(&mut self, rank: usize, ending: Ending, lacked_memory: bool) {
        (self.ended[rank], self.endings[rank]) = (true, Some(ending));
        self.exits += usize::from(!std::mem::replace(&mut self.exited[rank], true));
        let line = self.job.line(rank);
        if let Some(survivors) = self.survivors.as_mut().filter(|_| line.state() == State::Finalized) {
            survivors.note_exit(rank);
        }
        let failure = |detail: &str| {
            Outcome::failure(ending.status(), format!("{} {ending}{detail}", self.job.rank_name(rank)))
        };
        // Relaxed: the number is all that is read.
        let place = call_name(line.call.load(Relaxed)).map(|call| format!(" in {call}")).unwrap_or_default();
        // The rank has left its source line there as it ended, unless its last answer was for a wait.
        let source = || self.job.note(rank).accounts().pop().filter(|it| it.place.starts_with(' '));
        let trail =
            || source().iter().flat_map(|it| &it.trail).map(|line| format!("\n  {line}")).collect::<String>();
        let (outcome, patience) = match (line.state(), ending) {
            (State::Aborted, _) => (self.aborted(rank), MOMENT),
            (State::Finalized, Ending::Exit(0)) if line.is_in_world() => return,
            (state, Ending::Exit(0)) if state == State::Finalized || line.pid() == 0 => {
                self.exited_without_init.get_or_insert(rank);
                return self.job.note_exit_without_init();
            }
            (State::Finalized, _) => {
                let source = source().map(|it| it.place).unwrap_or_default();
                self.late_failure.get_or_insert_with(|| {
                    failure(&format!("{source} after {}{}", line.last_call(), trail()))
                });
                return;
            }
            (_, Ending::Exit(_)) if line.pid() == 0 => (failure(""), MOMENT),
            (_, Ending::Exit(_)) => {
                let source = source().map_or(place, |it| it.place);
                (failure(&format!("{source} without calling {}{}", line.last_call(), trail())), MOMENT)
            }
            // The whole process group may have got it, in which case the front is about to say so.
            (_, Ending::Signal(signal)) if super::relay::STOPPING.iter().any(|it| it.as_raw() == signal) => {
                (failure(&place), MOMENT)
            }
            _ if lacked_memory => {
                (failure(&format!("{place}, as the kernel ran out of memory")), Duration::ZERO)
            }
            (_, Ending::Signal(signal)) => {
                let detail = match source() {
                    Some(source) => source.place + &trail(),
                    None if signal == Signal::SEGV.as_raw() && !place.is_empty() => {
                        "\n  the usual cause is a bad address or count, which mpirun --check can find".into()
                    }
                    None => String::new(),
                };
                (failure(&format!("{place}{detail}")), Duration::ZERO)
            }
        };
        // One that gives up before it has started MPI has not found its files, or its options are wrong.
        match (line.state(), ending) {
            (State::Aborted, _) => self.blame(Some(rank), outcome, patience),
            (_, Ending::Exit(_)) if line.pid() == 0 => self.blame(Some(rank), outcome, patience),
            // The terminal sends it to all ranks, and means the job.
            (_, Ending::Signal(signal)) if signal == Signal::INT.as_raw() => {
                self.blame(Some(rank), outcome, patience)
            }
            _ => self.died(rank, outcome, patience),
        }
    }

    /// The MPI process below a rank's wrapper has ended, or one that is held is as good as that. Only the wrapper learns how.
    fn wrapped_rank_ended(&mut self, rank: usize) {
        if std::mem::replace(&mut self.ended[rank], true) {
            return;
        }
        match self.job.line(rank).state() {
            State::Finalized => {}
            State::Aborted => self.blame(Some(rank), self.aborted(rank), MOMENT),
            State::Starting | State::Running => {
                let outcome = Outcome::failure(
                    1,
                    format!(
                        "{} ended without calling {}",
                        self.job.rank_name(rank),
                        self.job.line(rank).last_call()
                    ),
                );
                self.died(rank, outcome, WRAPPER_PATIENCE);
            }
        }
    }

    /// A job that a rank has spawned is over. Its launcher has printed any reason, unless it died without a report.
    fn spawned_job_ended(&mut self, report: Option<Report>) {
        match report {
            None => {
                self.blame(None, Outcome::failure(1, "the launcher of a spawned job has died".into()), MOMENT)
            }
            Some(Report { status: 0, .. }) => {}
            Some(report @ Report { status, .. }) if report.is_fatal() => {
                self.blame(None, Outcome::silent(status), Duration::ZERO)
            }
            Some(Report { status, .. }) => _ = self.late_failure.get_or_insert(Outcome::silent(status)),
        }
    }

    pub fn interrupt(&mut self, signal: Signal, grace_seconds: u32) {
        let grace = if signal == Signal::KILL { 0 } else { grace_seconds.into() };
        let end = Instant::now() + Duration::from_secs(grace);
        let (_, earliest) = self.interrupt.get_or_insert((signal, end));
        *earliest = end.min(*earliest);
    }

    /// Looks for the faults that no single ending shows.
    pub fn review(&mut self) {
        if let Some(exited_without_init) = self.exited_without_init.filter(|_| self.fault.is_none())
            && let Some(joined) = self.job.lines().iter().position(RankLine::is_in_world)
        {
            let message = format!(
                "{} exited without calling MPI_Init, which rank {joined} has called",
                self.job.rank_name(exited_without_init)
            );
            self.blame(None, Outcome::failure(1, message), MOMENT);
        }
        if let Some((limit, _)) = self.time_limit.take_if(|(_, end)| *end <= Instant::now()) {
            let places = watch::survey(self.job, true) + &watch::survey_spawned(self.job, true);
            self.fail(Outcome::timed_out(limit, &places));
        }
        if self.is_due() && !self.is_interrupted() && !self.all_exited() {
            self.linger();
        }
    }

    /// Puts the end off, if somebody may want to look at the ranks.
    fn linger(&mut self) {
        let Some(fault) = self.fault.as_mut().filter(|fault| fault.outcome.status != 0) else { return };
        match &mut self.aftermath {
            Aftermath::Kill => {}
            Aftermath::Hold { has_begun } => {
                *has_begun = true;
                fault.outcome.message.take().inspect(|message| say(message));
                let is_left = |rank| !self.job.line(rank).has_ended();
                say(&linger::list_processes(self.job, is_left));
            }
            Aftermath::AwaitDebuggers { are_stopped } => {
                let debugged = linger::debugged(self.job);
                if debugged.is_empty() {
                    return;
                }
                fault.deadline = Instant::now() + LOOK_FOR_DEBUGGERS;
                if !std::mem::replace(are_stopped, true) {
                    fault.outcome.message.take().inspect(|message| say(message));
                    linger::stop_in_debuggers(self.job, &debugged);
                }
            }
        }
    }

    /// When the ranks that still run are to be killed, as things stand.
    pub fn deadline(&self) -> Option<Instant> {
        let fault = self.fault.as_ref().filter(|_| self.aftermath != Aftermath::Hold { has_begun: true });
        let for_fault = fault.map(|fault| match self.job.reporter() {
            Some(reporter) if !self.ended[reporter] => fault.deadline + tutti_job::REPORT_PATIENCE,
            _ => fault.deadline,
        });
        // After an interrupt, one rank's death must not cut short another's checkpoint.
        let for_cause = self.interrupt.map(|(_, end)| end).or(for_fault);
        for_cause.into_iter().chain(self.time_limit.map(|(_, end)| end)).min()
    }

    /// Whether the deadline has come. The time limit counts once `review` has made a fault of it.
    pub fn is_due(&self) -> bool {
        let has_cause = self.fault.is_some() || self.interrupt.is_some();
        has_cause && self.deadline().is_some_and(|end| end <= Instant::now())
    }

    /// Whether the user is waiting for the job to end.
    pub fn is_hurried(&self) -> bool {
        self.is_interrupted() || self.fault.as_ref().is_some_and(|fault| fault.outcome.is_timed_out)
    }

    /// Whether somebody has asked the job to stop.
    pub fn is_interrupted(&self) -> bool {
        self.interrupt.is_some()
    }

    pub fn all_exited(&self) -> bool {
        self.exits == self.job.size()
    }

    /// Whether every rank has ended by itself, and nothing has gone wrong before `MPI_Finalize`.
    pub fn is_orderly(&self) -> bool {
        self.fault.is_none() && self.all_exited()
    }

    pub fn outcome(self, display: Display) -> Outcome {
        let statuses = display.statuses.then(|| display::statuses(&self.endings));
        let outcome = self.judge();
        let message = outcome.message.into_iter().chain(statuses).reduce(|it, more| it + "\ntutti: " + &more);
        Outcome { message, ..outcome }
    }

    fn judge(self) -> Outcome {
        if self.is_orderly() {
            // A wrapper script or `_exit` may have hidden the status that the checker gives a rank.
            let status = if self.job.diagnostics().has_failed_check() { watch::FINDING_STATUS } else { 0 };
            let status = self.survivors.and_then(|it| it.status_if_none_left()).unwrap_or(status);
            return self.late_failure.unwrap_or(Outcome::silent(status));
        }
        let interrupted = self.interrupt.map(|(signal, _)| Outcome::interrupted(signal));
        let is_aborted = |rank: &usize| self.job.line(*rank).state() == State::Aborted;
        let reported = self.job.reporter().filter(is_aborted).map(|rank| self.aborted(rank));
        match (self.fault, interrupted) {
            (None, interrupted) => interrupted.unwrap_or_default(),
            (Some(fault), Some(interrupted))
                if (fault.rank.is_some() || fault.outcome.message.is_none())
                    && fault.outcome.status == interrupted.status =>
            {
                interrupted
            }
            // Of several ranks that abort, the one whose message the user reads gives the status.
            (Some(fault), _) => {
                reported.filter(|_| fault.rank.iter().any(is_aborted)).unwrap_or(fault.outcome)
            }
        }
    }
}
