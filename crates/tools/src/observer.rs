//! Hands each event of the library to the tool that wants it.

use crate::check::{self, buffering};
use crate::{hook, profile, replay, tool};
use std::time::Instant;
use tutti_engine::{Envelope, Process};
use tutti_job::Settings;
use tutti_mpi::Result;
use tutti_mpi::coll::Team;
use tutti_mpi::group::Members;
use tutti_mpi::observer::{self, Event, Measurement, Observer};
use tutti_mpi::progress::block_on;
use tutti_sys::arc::BiasedArc;

struct Tools;

/// Call it before MPI starts.
pub fn install() {
    observer::register(&Tools);
}

impl Observer for Tools {
    fn engine_started(&self, settings: &Settings) {
        check::start(settings);
        replay::start();
    }

    fn running_changed(&self) {
        if !tutti_mpi::world::is_running() {
            buffering::report_deferred();
        }
        replay::note_running();
        hook::update();
    }

    fn user_started(&self, settings: &Settings) -> Result {
        profile::start(settings).inspect(|()| hook::update())
    }

    fn world_ending(&self, everybody: &Team) -> Result {
        let result = block_on(profile::finish(everybody));
        hook::update();
        result
    }

    fn ended_without_world(&self) {
        profile::note_omission();
    }

    fn give_measurements(&self) {
        profile::leave_with_launcher();
    }

    fn measure(&self, measurement: Measurement) {
        profile::note(measurement);
    }

    fn now(&self) -> u64 {
        profile::now()
    }

    fn thread_misused(&self, call: u32, why: String) {
        check::report_thread(call, || why);
    }

    fn take_notice(&self, peer: Process, words: [u64; 7]) {
        check::take_notice(peer, words);
    }

    fn meeting(&self, members: &BiasedArc<Members>) {
        check::note_meeting(members);
    }

    fn withholds_sends(&self) -> bool {
        buffering::is_withholding()
    }

    fn stalled(&self, since: Instant) {
        buffering::note_stall(since);
    }

    fn remark_on_send(&self, message: Envelope) -> Option<String> {
        buffering::remark_on(message)
    }

    fn remark_on_wait(&self) -> Option<String> {
        replay::remark_on_wait()
    }

    fn steering(&self) -> Option<fn(Envelope, usize) -> Envelope> {
        replay::is_on().then_some(replay::steer_started)
    }

    fn wildcard_matched(&self, pattern: Envelope, source: i32) {
        replay::note_match(pattern, source);
    }

    fn excuses_deadlock(&self, report: &str) -> bool {
        buffering::excuses(report)
    }

    fn event(&self, event: Event, elements: &[i64]) {
        tool::registration::enqueue(event, elements);
    }
}
