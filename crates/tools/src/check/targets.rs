//! Conflicting one-sided accesses.
//!
//! A target compares the accesses of one epoch of a fence or of `MPI_Win_post`, which their origins tell it of. Under
//! locks, each origin compares its own, and [`phases`](super::phases) those of different origins.

use super::notice::{self, Content, Topic};
use super::spans::Spans;
use super::ways::Links;
use super::{State, report, state};
use crate::caller::Call;
use std::collections::BTreeMap;
use std::ops::Range;
use tutti_datatype::Named;
use tutti_engine::Context;
use tutti_mpi::group::Process;
use tutti_mpi::world;

/// Later accesses of an epoch are compared with these, but not with each other.
const KEPT: usize = 1 << 14;
/// An access is compared with at most this many that it overlaps.
const RIVALS: usize = 64;
/// Stands for the epoch of `MPI_Win_post`, of which a window has one at a time. The others count fences.
pub const EXPOSURE: u64 = u64::MAX;

/// By window and epoch.
static EPOCHS: State<BTreeMap<(Context, u64), Accesses>> = state();

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Read,
    Write,
    Update,
    /// With `MPI_NO_OP`.
    AtomicRead,
}

impl Effect {
    const ALL: [Self; 4] = [Self::Read, Self::Write, Self::Update, Self::AtomicRead];

    fn is_atomic(self) -> bool {
        matches!(self, Self::Update | Self::AtomicRead)
    }

    pub fn on_memory(self) -> super::Access {
        if matches!(self, Self::Write | Self::Update) { super::Access::Write } else { super::Access::Read }
    }

    fn verb(self) -> &'static str {
        ["reads", "writes", "updates", "reads"][self as usize]
    }
}

#[derive(Clone, Copy)]
pub struct Access {
    pub origin: Process,
    pub call: Call,
    pub effect: Effect,
    /// The numbers that it takes the bytes for, if it is atomic.
    pub elements: Option<Elements>,
    /// It is an operation's use of its origin buffer, which lies in a window.
    pub is_at_origin: bool,
    pub links: Links,
    pub rounds: Rounds,
}

/// The [rounds](super::phases) of its phase in which an access has started and has been completed.
#[derive(Clone, Copy, Default)]
pub struct Rounds {
    pub first: u32,
    pub last: u32,
}

impl Rounds {
    pub fn overlap(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

#[derive(Clone, Copy)]
pub struct Elements {
    named: Named,
    /// Where they start, modulo their size.
    offset: u8,
}

impl Elements {
    /// Programs move whatever they have as bytes or characters.
    pub fn new(named: Named, start: usize) -> Option<Self> {
        (named.size() > 1).then(|| Self { named, offset: (start % named.scalar().size()) as u8 })
    }
}

impl Access {
    pub fn new(origin: Process, call: Call, effect: Effect) -> Self {
        Self {
            origin,
            call,
            effect,
            elements: None,
            is_at_origin: false,
            links: Links::default(),
            rounds: Rounds::default(),
        }
    }

    /// All but its origin, call, links and rounds, in one word.
    pub fn kind_word(&self) -> u64 {
        let [named, offset] = self.elements.map_or([0; 2], |it| [it.named as u8 + 1, it.offset]);
        u32::from_le_bytes([self.effect as u8, self.is_at_origin.into(), named, offset]).into()
    }

    pub fn from_kind_word(origin: Process, call: Call, kind_word: u64) -> Self {
        let [effect, is_at_origin, named, offset, ..] = kind_word.to_le_bytes();
        let elements =
            named.checked_sub(1).map(|named| Elements { named: Named::ALL[usize::from(named)], offset });
        Self {
            elements,
            is_at_origin: is_at_origin != 0,
            ..Self::new(origin, call, Effect::ALL[usize::from(effect)])
        }
    }

    /// For two accesses of which one writes.
    fn conflicts_with(&self, other: &Self) -> bool {
        let layout = |it: Elements| (it.named.scalar(), it.offset);
        !(self.effect.is_atomic() && other.effect.is_atomic())
            || self.elements.zip(other.elements).is_some_and(|(ours, theirs)| layout(ours) != layout(theirs))
    }

    fn how(&self, other: &Self) -> String {
        match self.elements.zip(other.elements) {
            Some((ours, theirs)) if ours.named.scalar() != theirs.named.scalar() => {
                format!(" as {}", ours.named.name())
            }
            Some((ours, _)) => format!(" as {} from byte {}", ours.named.name(), ours.offset),
            None if self.is_at_origin => " as an origin buffer".into(),
            None => String::new(),
        }
    }
}

/// The accesses to one rank's window that nothing orders, by their effect.
#[derive(Default)]
pub struct Accesses([Spans<Access>; 4]);

impl Accesses {
    /// Passes over the accesses that something `may_order` before or after the new one.
    pub fn compare(
        &self,
        target: Process,
        bytes: Range<usize>,
        new: Access,
        may_order: impl Fn(&Access) -> bool,
    ) {
        let writes = |effect: Effect| effect.on_memory() == super::Access::Write;
        let effects = Effect::ALL.into_iter().filter(|&effect| writes(effect) || writes(new.effect));
        let mut rivals =
            effects.flat_map(|effect| self.0[effect as usize].meeting(bytes.clone()).take(RIVALS));
        let Some((part, old)) = rivals.find(|(_, old)| new.conflicts_with(old) && !may_order(old)) else {
            return;
        };
        report::finding_of(new.origin, "conflict", new.call, Some(old.call), || {
            let what = match new.effect.is_atomic() && old.effect.is_atomic() {
                true => "accumulates conflict, since they are not atomic unless their elements agree",
                false => "accesses conflict",
            };
            format!(
                "a race: two {what}\n  it {} the bytes {} to {} of the window of rank {target}{}, which rank {} {}{} with no synchronisation between:\n  {}",
                new.effect.verb(),
                part.start,
                part.end - 1,
                new.how(old),
                old.origin,
                old.effect.verb(),
                old.how(&new),
                old.call
            )
        });
    }

    pub fn add(&mut self, bytes: &Range<usize>, access: Access) {
        let spans = &mut self.0[access.effect as usize];
        if spans.len() < KEPT {
            spans.insert(bytes, u64::from(access.origin) << 32 | access.kind_word(), access);
        }
    }

    /// For when what has been fetched has arrived. An update may have fetched too, and so be over.
    pub fn forget_reads(&mut self) {
        let written = std::mem::take(&mut self.0[Effect::Write as usize]);
        *self = Self::default();
        self.0[Effect::Write as usize] = written;
    }
}

pub fn tell(target: Process, (window, epoch): (Context, u64), bytes: Range<usize>, access: Access) {
    let content = [window.0, epoch, bytes.start as u64, bytes.end as u64, access.kind_word()];
    notice::send(target, Topic::Access, access.call, content);
}

pub fn take_notice(origin: Process, call: Call, [window, epoch, start, end, kind_word]: Content) {
    let (bytes, access) = (start as usize..end as usize, Access::from_kind_word(origin, call, kind_word));
    let epochs = &mut *EPOCHS.borrow_mut();
    let accesses = epochs.entry((Context(window), epoch)).or_default();
    accesses.compare(world::process(), bytes.clone(), access, |_| false);
    accesses.add(&bytes, access);
}

/// The first access in an epoch that has changed this rank's window.
pub fn change_in(window: Context, epoch: u64) -> Option<Access> {
    let epochs = EPOCHS.borrow();
    let Accesses([_, written, updated, _]) = epochs.get(&(window, epoch))?;
    [written, updated]
        .into_iter()
        .flat_map(|spans| spans.meeting(0..usize::MAX))
        .next()
        .map(|(_, access)| *access)
}

pub fn forget(window: Context, epochs: std::ops::RangeInclusive<u64>) {
    let all = &mut *EPOCHS.borrow_mut();
    while let Some((&key, _)) = all.range((window, *epochs.start())..=(window, *epochs.end())).next() {
        all.remove(&key);
    }
}
