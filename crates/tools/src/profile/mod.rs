//! `mpirun --profile` and `--trace`: each rank measures its own calls, and rank 0 reports on all in `MPI_Finalize`.
//!
//! If the ranks never meet there, each leaves its measurements with the launcher, which reports.

mod collect;
mod polls;
mod trace;

use crate::caller::Call;
use hashbrown::HashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use trace::Trace;
use tutti_engine::Interest;
use tutti_engine::Traffic::{Copied, Matched, Sent};
use tutti_job::Settings;
use tutti_job::final_report::{FinalReport, SPOOL_VARIABLE};
use tutti_mpi::Result;
use tutti_mpi::coll::Team;
use tutti_mpi::endpoint;
use tutti_mpi::group::Process;
use tutti_mpi::lock::Guarded;
use tutti_mpi::observer::{MEASURING, Measurement};
use tutti_mpi::report::{self, Warning};
use tutti_mpi::world;
use tutti_profile::{Cost, Destinations, Event, Histogram, Place, Record, Traffic};
use tutti_sys::host::nanoseconds;

// Relaxed: it changes only in `MPI_Init` and `MPI_Finalize`.
static IS_TRACED: AtomicBool = AtomicBool::new(false);
static METER: Guarded<RefCell<Option<Box<Meter>>>> = guarded!(RefCell::new(None));

per_thread!(static SPAN: Cell<Option<Span>> = Cell::new(None));

struct Meter {
    /// In nanoseconds, and by [`now`].
    began: [u64; 2],
    /// The same, once the rank is in `MPI_Finalize`.
    ended: Option<[u64; 2]>,
    /// The latest call while it lasts, with its thread and its start.
    unfinished: Option<(Place, u32, u64)>,
    /// The launcher's directory, if this host sees it.
    spool: Option<PathBuf>,
    costs: HashMap<Place, Cost>,
    flows: HashMap<[Process; 2], u64>,
    sizes: Histogram,
    trace: Option<Trace>,
    /// Only rank 0 has any.
    destinations: Destinations,
}

/// The call that a thread is in, so far.
#[derive(Clone, Copy, Default)]
pub struct Span {
    began: u64,
    waiting: u64,
    bytes: u64,
    /// The time of the calls that callbacks have made inside it.
    nested: u64,
    /// How often it has tested for something, and found nothing to do. With a flag, a span would be copied in odd pieces, slowly.
    vain_tests: u64,
}

#[inline(always)]
pub(crate) fn is_on() -> bool {
    MEASURING.is_on()
}

/// Nanoseconds for a trace, whose ranks must agree on the time. A profile alone takes a cheaper clock, and scales it at the end.
/// That one may go back when a thread moves to another processor.
#[inline(always)]
pub(crate) fn now() -> u64 {
    if IS_TRACED.load(Relaxed) { nanoseconds() } else { tutti_sys::arch::ticks() }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("every value can be encoded")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> T {
    postcard::from_bytes(bytes).expect("all ranks run the same library")
}

fn with_meter<R>(work: impl FnOnce(&mut Meter) -> R) -> Option<R> {
    METER.borrow_mut().as_deref_mut().map(work)
}

fn with_trace(work: impl FnOnce(&mut Trace)) {
    with_meter(|meter| meter.trace.as_mut().map(work));
}

fn change_span(change: impl FnOnce(&mut Span)) {
    SPAN.with(|cell| {
        if let Some(mut span) = cell.get() {
            change(&mut span);
            cell.set(Some(span));
        }
    });
}

fn is_wanted(settings: &Settings) -> bool {
    // A spawned job inherits the settings, but would write over its parent's files.
    (settings.profile || !settings.trace.is_empty()) && world::job().parent_port().is_none()
}

/// For a program that has used only sessions, whose ranks never all meet.
pub(crate) fn note_omission() {
    if with_meter(|meter| meter.spool.is_none()) == Some(true) {
        let why = || {
            "without MPI_Finalize, a profile or a trace needs Tutti's mpirun and a directory that all hosts see".into()
        };
        report::warn(Warning::NoProfile, why);
    }
}

pub(crate) fn start(settings: &Settings) -> Result {
    if !is_wanted(settings) || METER.borrow().is_some() || world::is_finalized() {
        return Ok(());
    }
    let destinations = match world::process() {
        0 => Destinations::new(
            Path::new(""),
            settings.profile.then_some(&settings.profile_file),
            &settings.trace,
        )
        .map_err(|cause| error!(Other, "{cause}"))?,
        _ => Destinations::default(),
    };
    let spool = std::env::var_os(SPOOL_VARIABLE).map(PathBuf::from).filter(|it| it.is_dir());
    let trace = (!settings.trace.is_empty()).then(Trace::new).transpose()?;
    let (costs, flows, sizes) = Default::default();
    if spool.is_some() {
        tutti_mpi::final_report::register(FinalReport::Measurements);
    }
    IS_TRACED.store(trace.is_some(), Relaxed);
    METER.replace(Some(Box::new(Meter {
        began: [nanoseconds(), now()],
        ended: None,
        unfinished: None,
        spool,
        costs,
        flows,
        sizes,
        trace,
        destinations,
    })));
    turn(true);
    Ok(())
}

fn turn(is_on: bool) {
    MEASURING.turn(is_on);
    endpoint::change_interest(Interest::Traffic, is_on);
}

/// Stops measuring, and has rank 0 report. `team` has all ranks.
pub(crate) async fn finish(team: &Team<'_>) -> Result {
    if with_meter(|meter| meter.ended = Some([nanoseconds(), now()])).is_none() {
        return Ok(());
    }
    turn(false);
    // Ranks that disagree on a collective are told so, and not that they wait for a profile.
    team.barrier().await?;
    let Some(mut meter) = METER.take() else { return Ok(()) };
    settle();
    let destinations = std::mem::take(&mut meter.destinations);
    collect::run(team, meter.into_share(), destinations).await
}

/// For a process that ends otherwise. It may have crashed in the middle of a measurement.
pub(crate) fn leave_with_launcher() {
    let take =
        || METER.try_borrow_mut().ok()?.take().map(|mut meter| (meter.spool.take(), meter.into_share()));
    if let Some((Some(directory), share)) = tutti_mpi::lock::hold(take) {
        // The launcher tells of a rank that has left nothing.
        collect::leave_in(&directory, share).ok();
        settle();
    }
}

fn settle() {
    FinalReport::Measurements.unregister(world::job(), world::process() as usize);
}

impl Meter {
    fn into_share(mut self) -> collect::Share {
        if let Some((place, thread, began)) = self.unfinished.filter(|_| self.ended.is_none()) {
            let time = now().saturating_sub(began);
            let cost = Cost { calls: 1, time, waiting: time, bytes: 0 };
            *self.costs.entry(place).or_default() += cost;
            self.trace
                .iter_mut()
                .for_each(|trace| trace.add(Event::Call { thread, time: began, place, cost }));
        }
        let Self { began: [began, first], ended, costs, flows, sizes, trace, .. } = self;
        let [ended, last] = ended.unwrap_or_else(|| [nanoseconds(), now()]);
        let (elapsed, ticks) = (ended - began, last.saturating_sub(first).max(1));
        let scaled = |time: u64| (u128::from(time) * u128::from(elapsed) / u128::from(ticks)) as u64;
        let in_nanoseconds =
            |cost: Cost| Cost { time: scaled(cost.time), waiting: scaled(cost.waiting), ..cost };
        let costs = costs.into_iter().map(|(place, cost)| (place, in_nanoseconds(cost))).collect();
        collect::Share {
            record: Record { elapsed, costs, flows: Vec::from_iter(flows), sizes },
            began,
            trace,
        }
    }
}

/// Gives the span that this one interrupts, which [`leave`] takes back.
///
/// Both read the clock next to the call itself, so that their own time does not count as the call's.
pub(crate) fn enter(call: Call) -> Option<Span> {
    let mut meter = METER.borrow_mut();
    // Only a trace tells threads apart.
    let thread = if IS_TRACED.load(Relaxed) { trace::thread() } else { 0 };
    SPAN.with(|span| {
        let (outer, began) = (span.get(), now());
        meter
            .iter_mut()
            .for_each(|meter| meter.unfinished = Some(((call.number, call.site.0), thread, began)));
        span.set(Some(Span { began, ..Span::default() }));
        outer
    })
}

pub(crate) fn leave(call: Call, outer: &Option<Span>) {
    let ended = now();
    let Some(span) = SPAN.with(|span| span.replace(*outer)) else { return };
    with_meter(|meter| {
        let (lasted, place) = (ended.saturating_sub(span.began), (call.number, call.site.0));
        meter.unfinished.take_if(|it| it.0 == place);
        if outer.is_some() {
            change_span(|outer| outer.nested += lasted);
        }
        let (is_in_vain, time) = (span.vain_tests > 0, lasted.saturating_sub(span.nested));
        if is_in_vain && tutti_job::is_poll(call.number) {
            polls::note_measured();
        }
        let waiting = if is_in_vain { time } else { span.waiting.min(time) };
        let cost = Cost { calls: 1, time, waiting, bytes: span.bytes };
        *meter.costs.entry(place).or_default() += cost;
        if let Some(trace) = &mut meter.trace {
            let cost = Cost { time: lasted, ..cost };
            trace.add(Event::Call { thread: trace::thread(), time: span.began, place, cost });
        }
    });
}

/// Counts a skipped poll: one that has found something, or the last of a run, which has been in vain for that long.
pub(crate) fn count(call: Call, vain_for: Option<u64>) {
    let cost = vain_for.map_or(Cost { calls: 1, ..Cost::default() }, polls::end_run);
    with_meter(|meter| *meter.costs.entry((call.number, call.site.0)).or_default() += cost);
}

pub(crate) fn note(measurement: Measurement) {
    let me = world::process();
    match measurement {
        Measurement::Traffic(Sent { peer, envelope, len }) => {
            note_flow(me, peer, len);
            if envelope.context.is_point_to_point() {
                note_size(Traffic::PointToPoint, len);
                // The message may have arrived by now, so its arrow starts just inside the call.
                let time = SPAN.with(Cell::get).map(|span| span.began + 1);
                with_trace(|trace| trace.add_arrow(envelope, peer, false, time));
            }
        }
        Measurement::Traffic(Matched { message: envelope, .. }) if envelope.context.is_point_to_point() => {
            with_trace(|trace| trace.add_arrow(envelope, me, true, SPAN.with(Cell::get).map(|_| now())))
        }
        Measurement::Traffic(Matched { .. }) => {}
        Measurement::Traffic(Copied { from, to, len }) => note_flow(from, to, len),
        Measurement::Collective { bytes } => note_size(Traffic::Collective, bytes),
        Measurement::OneSided { target, sent, fetched } => {
            note_size(Traffic::OneSided, sent.max(fetched));
            note_flow(me, target, sent);
            note_flow(target, me, fetched);
        }
        Measurement::Waited(time) => change_span(|span| span.waiting += time),
        Measurement::VainTest => change_span(|span| span.vain_tests += 1),
    }
}

fn note_size(traffic: Traffic, size: usize) {
    with_meter(|meter| meter.sizes.count(traffic, size));
}

fn note_flow(from: Process, to: Process, len: usize) {
    change_span(|span| span.bytes += len as u64);
    if len > 0 && [from, to].iter().all(|&end| (end as usize) < world::size()) {
        with_meter(|meter| *meter.flows.entry([from, to]).or_default() += len as u64);
    }
}
