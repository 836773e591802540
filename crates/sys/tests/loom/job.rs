//! Turns, deaths, GPUs, final reports and what a supervisor is told, on a job whose board lies in no segment.

#[expect(dead_code, reason = "the models need only a part")]
#[path = "../../../job/src/deaths.rs"]
mod deaths;
#[expect(dead_code, reason = "the models need only a part")]
#[path = "../../../job/src/final_report.rs"]
mod final_report;
#[path = "../../../job/src/board/gpus.rs"]
mod gpus;
#[path = "../../../job/src/board/supervision.rs"]
mod supervision;
#[path = "../../../job/src/board/turns.rs"]
mod turns;

use crate::board::note::{Diagnostics, Note};
use crate::sync::{AtomicBool, AtomicU32, spin_until};
use crate::{Data, RankLine, State, check, model, spawn};
use deaths::Death;
use final_report::FinalReport;
use rustix::process::{Pid, getpid};
use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

const RANKS: usize = 2;
/// The kernel never gives this number.
const ENDED_PID: i32 = i32::MAX;

#[derive(Default)]
struct Header {
    deaths: AtomicU32,
    has_exit_without_init: AtomicBool,
    turns: turns::Turns,
    gpus: gpus::Gpus,
}

/// What the transport keeps behind the board.
#[derive(Default)]
struct Segment(Data);

impl Segment {
    fn discard_from(&self, _: usize) {
        self.0.increment();
    }
}

/// Only the way to the board's parts is the model's own.
#[derive(Default)]
pub struct Job {
    header: Header,
    // A model's stack is short.
    diagnostics: Box<Diagnostics>,
    lines: Box<[RankLine; RANKS]>,
    notes: [Box<Note>; RANKS],
    addresses: [Data; RANKS],
    segment: Segment,
    is_alerted: Cell<bool>,
}

impl Job {
    fn header(&self) -> &Header {
        &self.header
    }

    fn lines(&self) -> &[RankLine] {
        &*self.lines
    }

    fn line(&self, rank: usize) -> &RankLine {
        &self.lines[rank]
    }

    fn note(&self, rank: usize) -> &Note {
        &self.notes[rank]
    }

    fn diagnostics(&self) -> &Diagnostics {
        &self.diagnostics
    }

    fn death_count(&self) -> &AtomicU32 {
        &self.header.deaths
    }

    fn size(&self) -> usize {
        RANKS
    }

    fn hosts(&self) -> usize {
        1
    }

    fn local_ranks(&self) -> &[usize] {
        &[0, 1]
    }

    fn free_offset(&self) -> usize {
        0
    }

    fn forget_address(&self, rank: usize) {
        self.addresses[rank].increment();
    }

    /// It lives and is not the parent, so every rank is wrapped.
    fn supervisor(&self) -> Option<Pid> {
        Some(getpid())
    }

    fn alert_supervisor(&self) {
        self.is_alerted.set(true);
    }
}

impl RankLine {
    fn has_ended(&self) -> bool {
        self.pid() == ENDED_PID
    }

    fn is_stopped(&self) -> bool {
        false
    }
}

#[test]
fn the_next_program_finds_the_job_renewed_whole() {
    model(2, || {
        let job = Rc::<Job>::default();
        job.allow_renewal();
        for line in job.lines() {
            line.pid.store(ENDED_PID, Relaxed);
            line.set_state(State::Finalized);
        }
        let next = |rank| {
            spawn(&job, move |job| {
                assert_eq!((job.take_turn(rank), job.turn()), (Ok(()), 1));
                assert!(job.addresses.iter().chain([&job.segment.0]).all(|data| data.get() == 1));
                assert!(job.lines().iter().all(|line| line.state() == State::Starting));
            })
        };
        let ranks = [0, 1].map(next);
        spin_until(|| job.is_alerted.get() && job.renew());
        ranks.into_iter().for_each(|rank| rank.join().unwrap());
        assert!(job.lines().iter().all(RankLine::is_wrapped) && !job.renew());
    });
}

#[test]
fn a_rank_that_is_released_sees_what_a_debugger_has_done() {
    model(3, || {
        let shared = Rc::<(Job, Data)>::default();
        shared.0.hold();
        let rank = spawn(&shared, |(job, data)| assert_eq!((job.take_turn(0), data.get()), (Ok(()), 1)));
        shared.1.increment();
        shared.0.release();
        rank.join().unwrap();
    });
}

#[test]
fn a_wrapped_rank_shows_its_pid() {
    let has_pid = |job: &Job| job.line(0).pid() == getpid().as_raw_pid();
    check(|job| job.take_line(0).unwrap(), |job| job.line(0).is_wrapped(), has_pid);
}

#[test]
fn a_held_rank_has_finished_its_report() {
    check::<Job>(|job| job.hold_rank(0), |job| job.line(0).is_held(), |_| true);
}

#[test]
fn the_supervisor_learns_of_a_rank_that_waits_for_one_which_has_exited() {
    loom::model(|| {
        let job = Rc::<Job>::default();
        // `loom` keeps a `SeqCst` load from an old value only if that was stored with `SeqCst`.
        job.header.has_exit_without_init.store(false, SeqCst);
        job.line(0).in_world.store(false, SeqCst);
        let rank = spawn(&job, |job| job.enter_world(0));
        job.note_exit_without_init();
        let has_seen = job.line(0).is_in_world();
        rank.join().unwrap();
        assert!(has_seen || job.is_alerted.get());
    });
}

#[test]
fn the_log_of_deaths_is_read_whole() {
    check::<Job>(
        |job| [1, 1, 0].into_iter().for_each(|rank| job.log_death(Death { rank, has_finalized: true })),
        |job| job.deaths().len() == RANKS,
        |job| {
            job.deaths().all(|it| it.has_finalized && job.has_died(it.rank))
                && job.deaths().map(|it| it.rank).eq([1, 0])
        },
    );
}

#[test]
fn every_gpu_that_is_counted_is_shown() {
    model(2, || {
        let job = Rc::<Job>::default();
        let ranks = [0, 1].map(|rank| spawn(&job, move |job| job.show_gpu(rank, 7)));
        assert!(job.gpu_users() as usize <= job.gpus_in_use().count());
        ranks.into_iter().for_each(|rank| rank.join().unwrap());
        assert_eq!(job.gpu_users() as usize, RANKS);
    });
}

#[test]
fn ranks_that_guess_differently_expect_the_same_of_gpus() {
    loom::model(|| {
        let job = Rc::<Job>::default();
        let other = spawn(&job, |job| job.expects_gpus(|| true));
        assert_eq!(job.expects_gpus(|| false), other.join().unwrap());
    });
}

#[test]
fn a_final_report_is_there_once_it_is_no_longer_awaited() {
    model(3, || {
        let shared = Rc::<(Job, Data)>::default();
        FinalReport::Stack.register(&shared.0, 0);
        let rank = spawn(&shared, |(job, report)| {
            let requested = FinalReport::next_request(job, &[]);
            report.increment();
            requested.unregister(job, 0);
        });
        let (job, report) = &*shared;
        FinalReport::Stack.request(job);
        spin_until(|| !FinalReport::Stack.is_awaited(job));
        assert_eq!(report.get(), 1);
        rank.join().unwrap();
    });
}
