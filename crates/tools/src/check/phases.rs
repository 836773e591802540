//! One-sided races between ranks, whatever epochs they are in.
//!
//! A communicator that has windows has a history of accesses. A call in which all of its ranks wait for each other ends a
//! *phase*: a barrier, a fence, and making or freeing a window. Each origin then hands each target its accesses of that
//! phase, with the [ways](super::ways) that it had acquired before each and has released since. Two accesses that conflict,
//! with no chain of ways between them in either direction, are a race. ThreadSanitizer, if it is there, compares them with
//! the target's loads and stores.
//!
//! Any other blocking call in which all of those ranks take part, on whichever communicator, ends a *round* of the phase.
//! That costs no message. Such a call may be a barrier, so only accesses that are under way in one round are compared.

use super::targets::{Access, Accesses, Effect, Rounds};
use super::ways::{Links, Ways};
use super::{State, sanitizers, state};
use hashbrown::{HashMap, HashSet};
use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::rc::Rc;
use tutti_engine::{Context, Lane};
use tutti_mpi::buffer::Buffer;
use tutti_mpi::coll::{Team, team};
use tutti_mpi::comm::Comm;
use tutti_mpi::group::{Group, Members, Process};
use tutti_mpi::progress::block_on;
use tutti_mpi::{Result, thread, world};
use tutti_sys::arc::BiasedArc;

/// How many accesses of a phase a rank keeps.
const KEPT: usize = 1 << 14;
/// No call on a window uses this tag.
const TAG: i32 = 1 << 10;

/// By their communicator's context.
static HISTORIES: State<HashMap<Context, History>> = state();
/// The communicators that have ever had a window. All their ranks agree on that at a barrier, whatever other threads do.
static EVER: State<HashSet<Context>> = state();

/// The processes that may all wait for each other in the current call.
static MEETING: State<Option<BiasedArc<Members>>> = state();

struct History {
    group: Rc<Group>,
    /// This rank's memory in each window.
    windows: HashMap<Context, Range<usize>>,
    round: u32,
    /// Those of the phase's earlier rounds.
    links: Links,
    acquired: Ways,
    /// Counts the releases of this round.
    clock: u64,
    last_released: [u64; u64::BITS as usize],
    /// What has not been completed, by the window and rank that it was issued to.
    open: BTreeMap<(Context, i32), Vec<Logged>>,
    /// Each with the clock at its completion.
    closed: Vec<(Logged, u64)>,
    /// What has been completed in earlier rounds.
    done: Vec<Logged>,
    len: usize,
    has_locked_all: bool,
    /// ThreadSanitizer knows the start of the round by its address.
    token: Box<u8>,
}

#[derive(Clone)]
struct Logged {
    window: Context,
    target: usize,
    bytes: Range<usize>,
    access: Access,
}

type Words = [u64; 9];

impl Logged {
    fn to_words(&self) -> Words {
        let (Links { acquired, released }, call) = (self.access.links, self.access.call);
        let [start, end] = [self.bytes.start, self.bytes.end].map(|it| it as u64);
        [
            self.window.0,
            start,
            end,
            call.number.into(),
            call.site.0,
            self.access.kind_word(),
            acquired.0,
            released.0,
            u64::from(self.access.rounds.first) << 32 | u64::from(self.access.rounds.last),
        ]
    }

    fn from_words(origin: Process, target: usize, words: Words) -> Self {
        let [window, start, end, number, site, kind_word, acquired, released, rounds] = words;
        let rounds = Rounds { first: (rounds >> 32) as u32, last: rounds as u32 };
        let call = crate::caller::Call { number: number as u32, site: tutti_sys::site::Site(site) };
        let links = Links { acquired: Ways(acquired), released: Ways(released) };
        let access = Access { links, rounds, ..Access::from_kind_word(origin, call, kind_word) };
        Self { window: Context(window), target, bytes: start as usize..end as usize, access }
    }
}

impl History {
    fn note(&mut self, Links { acquired, released }: Links) {
        self.acquired = self.acquired | acquired;
        self.clock += 1;
        let mut bits = released.0;
        while bits != 0 {
            self.last_released[bits.trailing_zeros() as usize] = self.clock;
            bits &= bits - 1;
        }
    }

    /// A plain store to its own window is a release that no call shows.
    fn released_since(&self, clock: u64) -> Ways {
        let later = self.last_released.iter().enumerate().filter(|&(_, &last)| last > clock);
        later.fold(Ways::memory(world::process()), |ways, (bit, _)| ways | Ways(1 << bit))
    }

    fn end_round(&mut self) {
        self.links.acquired = self.links.acquired | self.acquired;
        self.links.released = self.links.released | self.released_since(0);
        for (mut logged, clock) in std::mem::take(&mut self.closed) {
            logged.access.links.released = logged.access.links.released | self.released_since(clock);
            logged.access.rounds.last = self.round;
            self.done.push(logged);
        }
        (self.clock, self.last_released) = (0, [0; _]);
        self.round = self.round.saturating_add(1);
        let fetching = self.open.values().flatten().filter(|it| it.access.effect != Effect::Write);
        self.acquired =
            fetching.fold(Ways::NONE, |ways, it| ways | Ways::memory(self.group.process(it.target)));
    }

    /// Gives what this rank has done in the phase, with the number of the last round, and starts the next phase.
    fn turn(&mut self) -> (Links, u32, Vec<Logged>) {
        let last = self.round;
        self.end_round();
        let mut all: Vec<_> = self.open.values().flatten().cloned().collect();
        (self.len, self.has_locked_all, self.round) = (all.len(), false, 0);
        all.append(&mut self.done);
        for logged in self.open.values_mut().flatten() {
            logged.access.links.acquired.0 &= Ways::LOCKS.0;
            logged.access.rounds.first = 0;
        }
        (std::mem::take(&mut self.links), last, all)
    }
}

/// Has each history note what `links` gives for it.
fn note_in_all(links: impl Fn(Context, &History) -> Links) {
    for (&context, history) in HISTORIES.borrow_mut().iter_mut() {
        history.note(links(context, history));
    }
}

const ANY_ORDER: Links = Links { acquired: Ways::OTHER, released: Ways::OTHER };

/// For a call that may order this rank and others in a way that is not followed.
pub fn assume_order() {
    note_in_all(|_, _| ANY_ORDER);
}

/// For a call in which these processes may all wait for each other.
pub fn note_meeting(members: &BiasedArc<Members>) {
    if !HISTORIES.borrow().is_empty() {
        MEETING.replace(Some(members.clone()));
    }
}

/// For the end of any call. With `may_order`, it may have ordered ranks, and has reported at most a meeting.
pub fn end_call(may_order: bool) {
    match MEETING.take() {
        Some(members) => meet(&members, None),
        None if may_order => assume_order(),
        None => {}
    }
}

/// Notes a meeting in all histories but one.
fn meet(members: &Members, except: Option<Context>) {
    for (_, history) in HISTORIES.borrow_mut().iter_mut().filter(|it| Some(*it.0) != except) {
        let is_same = std::ptr::eq(members, &**history.group.members());
        if is_same || history.group.iter().all(|it| members.contains(it)) {
            history.end_round();
            sanitizers::expose(&*history.token);
        } else {
            history.note(ANY_ORDER);
        }
    }
}

/// For a call that may have learnt of anything that other ranks have done.
pub fn learn_anything() {
    note_in_all(|_, _| Links { acquired: Ways::ALL, released: Ways::NONE });
}

/// For a call in which the program may be waiting for a change to its own windows.
pub fn poll() {
    note_in_all(|_, _| Links { acquired: Ways::memory(world::process()), released: Ways::NONE });
}

/// This rank sends or has received a message.
pub fn note_message(from: Process, to: Process) {
    let way_if = |end| if end == world::process() { Ways::message(from, to) } else { Ways::NONE };
    note_in_all(|_, history| match history.group.contains(from) && history.group.contains(to) {
        true => Links { acquired: way_if(to), released: way_if(from) },
        false => ANY_ORDER,
    });
}

/// A window, as one of those whose accesses its communicator's history holds.
#[derive(Clone, Copy)]
pub struct Member {
    /// Its communicator's.
    context: Context,
    window: Context,
}

impl Member {
    /// For a window that has just been made.
    pub fn join(comm: &Comm, window: Context, memory: Range<usize>) -> Result<Self> {
        let new = || History {
            group: comm.group().clone(),
            windows: HashMap::new(),
            round: 0,
            links: Links::default(),
            acquired: Ways::NONE,
            clock: 0,
            last_released: [0; _],
            open: BTreeMap::new(),
            closed: Vec::new(),
            done: Vec::new(),
            len: 0,
            has_locked_all: false,
            token: Box::new(0),
        };
        HISTORIES.borrow_mut().entry(comm.context()).or_insert_with(new).windows.insert(window, memory);
        EVER.borrow_mut().insert(comm.context());
        let this = Self { context: comm.context(), window };
        this.end_phase().map(|()| this)
    }

    fn with<T>(self, work: impl FnOnce(&mut History) -> T) -> T {
        work(HISTORIES.borrow_mut().get_mut(&self.context).expect("a history outlives its windows"))
    }

    /// For a call on this window.
    pub fn note(self, acquired: Ways, released: Ways) {
        note_in_all(
            |context, _| if context == self.context { Links { acquired, released } } else { ANY_ORDER },
        );
    }

    /// For `MPI_Win_lock_all`: whether this phase has had one already, as in a loop that polls.
    pub fn locks_all_again(self) -> bool {
        self.with(|history| std::mem::replace(&mut history.has_locked_all, true))
    }

    /// An access to the window of `rank` starts.
    pub fn log(self, rank: i32, bytes: Range<usize>, access: Access) {
        self.keep(rank, Logged { window: self.window, target: rank as usize, bytes, access });
    }

    /// An operation on the window of `rank` uses these addresses at the origin, which may lie in a window too.
    pub fn log_origin(self, rank: i32, addresses: Range<usize>, access: Access) {
        let found = self.with(|history| {
            let holds = |(_, memory): &(_, &Range<usize>)| memory.contains(&addresses.start);
            let (&window, memory) = history.windows.iter().find(holds)?;
            let bytes = addresses.start - memory.start..addresses.end.min(memory.end) - memory.start;
            Some(Logged { window, target: history.group.rank_of(access.origin)?, bytes, access })
        });
        found.into_iter().for_each(|logged| self.keep(rank, logged));
    }

    fn keep(self, rank: i32, mut logged: Logged) {
        self.with(|history| {
            if history.len < KEPT {
                history.len += 1;
                logged.access.links.acquired = history.acquired;
                logged.access.rounds = Rounds { first: history.round, last: u32::MAX };
                history.open.entry((self.window, rank)).or_default().push(logged);
            }
        });
    }

    /// What has been issued to `ranks` is complete: at the origin, or at the targets too.
    pub fn complete(self, ranks: RangeInclusive<i32>, is_remote: bool) {
        self.with(|history| {
            // What fetches is over at its target as well.
            let is_over =
                |it: &mut Logged| is_remote || it.access.effect != Effect::Write || it.access.is_at_origin;
            let keys = (self.window, *ranks.start())..=(self.window, *ranks.end());
            let emptied = history.open.extract_if(keys, |_, open| {
                history.closed.extend(open.extract_if(.., is_over).map(|logged| (logged, history.clock)));
                open.is_empty()
            });
            emptied.for_each(drop);
        });
    }

    /// For a call on this window in which all of its ranks have waited for each other.
    pub fn end_phase(self) -> Result {
        let group = self.with(|history| history.group.clone());
        let rank = group.rank_of(world::process()).expect("a rank is in its own window");
        end_phase(self.context, &team::of_group(&group, rank, self.window.lane(Lane::Collective), TAG))
    }

    /// For a window that has been freed.
    pub fn leave(self) -> Result {
        self.complete(0..=i32::MAX, true);
        let result = self.end_phase();
        if self.with(|history| history.windows.remove(&self.window).is_some() && history.windows.is_empty()) {
            HISTORIES.borrow_mut().remove(&self.context);
        }
        result
    }
}

/// For a blocking barrier that has ended.
pub fn after_barrier(comm: &Comm) -> Result {
    if !EVER.borrow().contains(&comm.context()) {
        if comm.is_inter() {
            assume_order();
        }
        return Ok(());
    }
    end_phase(comm.context(), &team::blocking(comm))
}

/// What each rank tells all others at the end of a phase.
#[derive(Clone, Copy)]
struct Summary {
    links: Links,
    /// A bit for each rank that it has accesses for, modulo 64.
    targets: u64,
    /// There is none if its threads may have been in MPI side by side, so that ranks may disagree on what belongs to the phase.
    last_round: Option<u32>,
}

fn bit_of(rank: usize) -> u64 {
    1 << (rank % u64::BITS as usize)
}

fn end_phase(context: Context, team: &Team) -> Result {
    MEETING.take();
    meet(team.group, Some(context));
    let (links, last_round, own) =
        HISTORIES.borrow_mut().get_mut(&context).map(History::turn).unwrap_or_default();
    let targets = own.iter().fold(0, |targets, logged| targets | bit_of(logged.target));
    let last_round =
        if thread::are_several() && thread::are_expected() { u64::MAX } else { last_round.into() };
    let words = Buffer::of_items(&[links.acquired.0, links.released.0, targets, last_round])?;
    let all = block_on(team.gathered(&words))?;
    let summary = |[acquired, released, targets, last_round]: [u64; 4]| Summary {
        links: Links { acquired: Ways(acquired), released: Ways(released) },
        targets,
        last_round: last_round.try_into().ok(),
    };
    let summaries: Vec<_> = (0..team.size()).map(|rank| summary(all.item(rank))).collect();
    // A call that only some ranks have refused makes them count differently.
    let is_in_doubt = |it: &Summary| it.last_round.is_none() || it.last_round != summaries[0].last_round;
    let mut accesses = match summaries.iter().any(is_in_doubt) {
        true => Vec::new(),
        false => block_on(hand_over(team, &summaries, own))?,
    };
    // Of an origin's accesses to the same bytes, only the latest is kept for comparing.
    accesses.sort_by_key(|it| it.access.rounds.first);
    if let Some(history) = HISTORIES.borrow().get(&context) {
        history.compare(&summaries, team.rank, &accesses);
        sanitizers::expose(&*history.token);
    }
    Ok(())
}

/// Gives the accesses to this rank's windows.
async fn hand_over(team: &Team<'_>, summaries: &[Summary], own: Vec<Logged>) -> Result<Vec<Logged>> {
    let mut lists = HashMap::<_, Vec<_>>::new();
    own.into_iter().for_each(|logged| lists.entry(logged.target).or_default().push(logged));
    let mut accesses = lists.remove(&team.rank).unwrap_or_default();
    let has_any = |origin: usize, target| summaries[origin].targets & bit_of(target) != 0;
    // In this order, both ranks of a pair get to each other in the same round.
    for other in (1..team.size().next_power_of_two()).map(|round| team.rank ^ round) {
        if other >= team.size() || !has_any(team.rank, other) && !has_any(other, team.rank) {
            continue;
        }
        let given = lists.get(&other).into_iter().flatten();
        given.clone().for_each(|it| super::notice::describe(team.group.process(other), it.access.call.site));
        let given: Vec<_> = given.map(Logged::to_words).collect();
        let (given, len) = (Buffer::of_items(&given)?, Buffer::of_items(&[0usize])?);
        team.swap(other, &Buffer::of_items(&[given.len()])?, other, &len).await?;
        let taken = Buffer::scratch(len.item(0))?;
        team.swap(other, &given, other, &taken).await?;
        let origin = team.group.process(other);
        accesses.extend(taken.items().into_iter().map(|words| Logged::from_words(origin, team.rank, words)));
    }
    Ok(accesses)
}

impl History {
    fn compare(&self, summaries: &[Summary], rank: usize, accesses: &[Logged]) {
        let me = world::process();
        let may_be_ordered = |(one, ours): (Process, Links), (other, theirs): (Process, Links)| {
            let thirds = summaries.iter().zip(self.group.iter());
            // A third rank may watch its own windows with plain loads.
            let thirds = thirds
                .filter(|&(_, third)| third != one && third != other)
                .map(|(it, third)| Links { acquired: it.links.acquired | Ways::memory(third), ..it.links });
            one == other
                || ours.released.lead_to(theirs.acquired, thirds.clone())
                || theirs.released.lead_to(ours.acquired, thirds)
        };
        let mut seen = HashMap::<_, Accesses>::new();
        for Logged { window, bytes, access, .. } in accesses {
            let (seen, new) = (seen.entry(window).or_default(), (access.origin, access.links));
            seen.compare(me, bytes.clone(), *access, |old| {
                !access.rounds.overlap(old.rounds) || may_be_ordered(new, (old.origin, old.links))
            });
            seen.add(bytes, *access);
            // It knows only of the latest round's start.
            if tutti_sys::sanitizer::finds_races()
                && summaries[rank].last_round.is_some_and(|last| access.rounds.last >= last)
                && let Some(memory) = self.windows.get(window)
                && !may_be_ordered(new, (me, summaries[rank].links))
            {
                let addresses = memory.start + bytes.start..memory.start + bytes.end;
                sanitizers::record_remote(addresses, access.effect.on_memory(), access.call, &*self.token);
            }
        }
    }
}
