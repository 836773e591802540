//! The places in the user's program from which this library is called, found fast enough to do it for every call.
//!
//! Unwinding takes microseconds. It is done once for each chain of return addresses, and shows where on the stack each
//! of them lies. From then on the stack is compared with that list. No load depends on another's result, which matters
//! because the program has usually emptied the cache since its last call. For the same reason, the chain that came next last time is
//! tried first, which takes no search.

use crate::caller::Stack;
use crate::hash::stable_hash;
use crate::modules::{Loaded, Module};
use crate::trace::{self, DEPTH, Trace};
use crate::unwinder::{Sources, Unwinder, word_at};
use crate::{arch, python, symbols};
use hashbrown::HashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

const WORD: usize = size_of::<usize>();
/// A recursion can make chains without end. Beyond so many steps, they are learnt anew.
const MOST_STEPS: usize = 1 << 18;
/// So many of Python's frames tell one site from another.
const SCRIPT_DEPTH: usize = 16;

static TRACES: Mutex<BTreeMap<u64, Trace>> = Mutex::new(BTreeMap::new());

fn traces() -> MutexGuard<'static, BTreeMap<u64, Trace>> {
    TRACES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A call in the program with all its callers, as a hash that is the same in every process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site(pub u64);

impl Site {
    pub const UNKNOWN: Self = Self(0);

    fn of(trace: Trace) -> Self {
        let hash = stable_hash(&trace);
        traces().insert(hash, trace);
        Self(hash)
    }

    fn trace(self) -> Trace {
        traces().get(&self.0).cloned().unwrap_or_default()
    }

    /// It is empty unless this process has found the site, or has imported it and loaded the same files. It is slow.
    pub fn stack(self) -> Stack {
        Stack::of(&self.trace(), &Module::all())
    }

    /// The same for many. Only a few files stay open for looking up, so it goes through them one after the other.
    pub fn stacks(sites: impl IntoIterator<Item = Self>) -> Vec<Stack> {
        let (modules, traces) = (Module::all(), Vec::from_iter(sites.into_iter().map(Self::trace)));
        let mut addresses = Vec::from_iter(traces.iter().flat_map(|trace| trace.addresses(&modules)));
        addresses.sort_unstable_by_key(|&(_, address)| address);
        addresses.dedup_by_key(|&mut (_, address)| address);
        addresses.retain(|(module, _)| !module.is_ours() && !python::is_interpreter(module));
        addresses.into_iter().for_each(|(module, address)| _ = symbols::frames_before(module, address));
        traces.iter().map(|trace| Stack::of(trace, &modules)).collect()
    }

    /// The innermost return address, if this process has loaded its file. It is slow.
    pub fn address(self) -> Option<usize> {
        self.trace().addresses(&Module::all()).first().map(|&(_, address)| address)
    }

    /// Such as " at solver.c:88 in exchange()".
    pub fn describe(self) -> String {
        self.stack().place()
    }

    /// What another process needs to know the site.
    pub fn export(self) -> Vec<u8> {
        postcard::to_stdvec(&self.trace()).expect("every trace can be encoded")
    }

    pub fn import(bytes: &[u8]) {
        postcard::from_bytes(bytes).map(Self::of).ok();
    }
}

/// The innermost frame of the user's.
#[derive(Clone, Copy)]
pub struct Caller {
    pub site: Site,
    /// The stack below this address is not the user's.
    pub stack: usize,
}

/// A chain is a run of frames, innermost first, and an end. Offsets count from the anchor in [`Finder::caller`].
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Frame {
        offset: u32,
        address: usize,
    },
    /// With the chain's number.
    End(u32),
}

/// What a chain stands for.
#[derive(Clone, Copy, PartialEq)]
struct End {
    /// That of the user's first frame.
    offset: u32,
    site: Site,
    is_in_script: bool,
}

struct Chain {
    root: Fork,
    /// Among the steps.
    frames: Range<u32>,
    end: End,
    /// The chain that has most lately come after it.
    next: u32,
}

/// A place where a run of steps begins.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Fork(usize, usize);

impl Fork {
    /// The user's frames may vary in size, so chains hold only at one depth of one thread's stack.
    #[inline(always)]
    fn root(anchor: usize) -> Self {
        Self(anchor, arch::thread_id())
    }

    /// After a step at whose offset another address lies.
    #[inline(always)]
    fn by_address(step: usize, address: usize) -> Self {
        Self(step, address)
    }

    /// In place of a step, where the frame before it has had another size.
    #[inline(always)]
    fn by_size(step: usize) -> Self {
        Self(step, step)
    }
}

/// Each chain has all its steps in a row. A search comes to them where they part from those of an older chain.
#[derive(Default)]
struct Chains {
    steps: Vec<Step>,
    forks: HashMap<Fork, usize>,
    chains: Vec<Chain>,
    /// The latest chain, and its `next`.
    latest: u32,
    expected: u32,
}

impl Chains {
    /// Gives the end of the chain that `word` shows. It is asked for an offset only once all the frames before have matched.
    #[inline(always)]
    fn follow(&mut self, root: Fork, word: impl Fn(u32) -> usize) -> Option<End> {
        let Chain { root: expected_root, frames, .. } = self.chains.get(self.expected as usize)?;
        let matches =
            |step: &Step| matches!(*step, Step::Frame { offset, address } if word(offset) == address);
        if *expected_root != root
            || !self.steps[frames.start as usize..frames.end as usize].iter().all(matches)
        {
            self.expected = self.search(root, word)?;
            self.chains[self.latest as usize].next = self.expected;
        }
        let chain = &self.chains[self.expected as usize];
        self.latest = std::mem::replace(&mut self.expected, chain.next);
        arch::prefetch_to_read(self.chains.as_ptr().wrapping_add(chain.next as usize));
        Some(chain.end)
    }

    #[inline(always)]
    fn search(&self, root: Fork, word: impl Fn(u32) -> usize) -> Option<u32> {
        let mut at = *self.forks.get(&root)?;
        loop {
            at = match self.steps[at] {
                Step::End(chain) => return Some(chain),
                Step::Frame { offset, address } => match word(offset) {
                    found if found == address => at + 1,
                    found => {
                        let fork = self.forks.get(&Fork::by_address(at, found));
                        *fork.or_else(|| self.forks.get(&Fork::by_size(at)))?
                    }
                },
            };
        }
    }

    fn add(&mut self, root: Fork, frames: &[Step], end: End) {
        if self.steps.len() > MOST_STEPS {
            *self = Self::default();
        }
        let (first, number) = (self.steps.len(), self.chains.len() as u32);
        self.steps.extend(frames.iter().chain(&[Step::End(number)]));
        let (mut fork, mut own) = (root, first);
        while let Some(&start) = self.forks.get(&fork) {
            let mut pairs = self.steps[start..].iter().zip(&self.steps[own..]);
            let same = pairs.position(|(old, new)| old != new).expect("no two ends are equal");
            let at = start + same;
            (fork, own) = match (self.steps[at], self.steps[own + same]) {
                (Step::End(_), _) => return self.steps.truncate(first),
                (Step::Frame { offset: old, .. }, Step::Frame { offset, address }) if old == offset => {
                    (Fork::by_address(at, address), own + same + 1)
                }
                _ => (Fork::by_size(at), own + same),
            };
        }
        self.forks.insert(fork, own);
        self.chains.push(Chain {
            root,
            frames: first as u32..(first + frames.len()) as u32,
            end,
            next: number,
        });
    }
}

/// The frames that an unwinder has shown so far.
struct Walk<'a> {
    modules: &'a [Module],
    anchor: usize,
    /// The next return address lies above this.
    floor: usize,
    frames: Vec<Step>,
    /// The offset of the user's first frame, and the addresses from there on.
    first: Option<u32>,
    users: Vec<usize>,
    /// For each of those, how many steps lead up to it.
    steps_to_users: Vec<usize>,
}

impl<'a> Walk<'a> {
    fn new(modules: &'a [Module], anchor: usize) -> Self {
        let (frames, users) = (Vec::with_capacity(DEPTH), Vec::with_capacity(DEPTH));
        Self {
            modules,
            anchor,
            floor: anchor,
            frames,
            first: None,
            users,
            steps_to_users: Vec::with_capacity(DEPTH),
        }
    }

    /// Tells whether more are needed.
    fn take(&mut self, address: usize, top: usize, sources: Sources) -> bool {
        if top <= self.anchor {
            return self.frames.is_empty();
        }
        let Some(offset) =
            slot_of(address, self.floor, top).and_then(|it| u32::try_from(it - self.anchor).ok())
        else {
            return false;
        };
        self.floor = self.anchor + offset as usize + WORD;
        // A frame whose size varies may still hold an old return address. These words tell where it ends now.
        for offset in sources.iter().filter_map(|&slot| u32::try_from(slot?.checked_sub(self.anchor)?).ok()) {
            // SAFETY: the unwinder has just read it.
            let address = unsafe { word_at(self.anchor + offset as usize) };
            self.frames.push(Step::Frame { offset, address });
        }
        self.frames.push(Step::Frame { offset, address });
        let module = Module::at(self.modules, address);
        if self.first.is_some() || !module.is_some_and(Module::is_ours) {
            self.first.get_or_insert(offset);
            self.users.push(address);
            self.steps_to_users.push(self.frames.len());
        }
        self.users.len() < DEPTH && !module.is_some_and(python::is_interpreter)
    }
}

#[derive(Default)]
pub struct Finder {
    chains: Chains,
    loaded: Loaded,
    unwinder: Unwinder,
    /// By the site below the interpreter, and the fingerprint of Python's frames.
    scripts: HashMap<(Site, u64), Site>,
}

impl Finder {
    #[inline(never)]
    pub fn caller(&mut self) -> Caller {
        let anchor = 0usize;
        let anchor = std::hint::black_box(&raw const anchor).expose_provenance();
        // SAFETY: this thread's stack has reached up to there before, from this very place and through the same functions.
        let word = |offset| unsafe { word_at(anchor + offset as usize) };
        match self.chains.follow(Fork::root(anchor), word).or_else(|| self.learn(anchor)) {
            Some(End { offset, site, is_in_script }) => Caller {
                site: if is_in_script { self.in_script(site) } else { site },
                stack: anchor + offset as usize,
            },
            None => Caller { site: Site::UNKNOWN, stack: anchor },
        }
    }

    /// Gives the end of this thread's chain.
    #[cold]
    fn learn(&mut self, anchor: usize) -> Option<End> {
        let changes = self.loaded.changes;
        self.loaded.refresh();
        if self.loaded.changes != changes {
            // Another file may lie at the same addresses now.
            self.chains = Chains::default();
        }
        let modules = &self.loaded.modules;
        let mut walk = Walk::new(modules, anchor);
        if self
            .unwinder
            .walk(&self.loaded, |address, top, sources| walk.take(address, top, sources))
            .is_none()
        {
            walk = Walk::new(modules, anchor);
            trace::unwind(|frame| walk.take(frame.ip().addr(), frame.sp().addr(), Sources::default()));
        }
        let Walk { frames, first, users, steps_to_users, .. } = walk;
        let (offset, telling) = (first?, trace::telling(&users, modules).max(1));
        let end = End {
            offset,
            site: Site::of(Trace::new(&users[..telling], modules)),
            is_in_script: Module::at(modules, users[telling - 1]).is_some_and(python::is_interpreter),
        };
        self.chains.add(Fork::root(anchor), &frames[..steps_to_users[telling - 1]], end);
        Some(end)
    }

    #[inline(never)]
    fn in_script(&mut self, native: Site) -> Site {
        let Some(thread) = python::Thread::current() else { return native };
        *self.scripts.entry((native, thread.fingerprint(SCRIPT_DEPTH))).or_insert_with(|| {
            let mut trace = native.trace();
            trace.script = thread.frames(SCRIPT_DEPTH);
            Site::of(trace)
        })
    }
}

/// Where a frame that lies between `floor` and `top` keeps its return address. Processors differ in that.
fn slot_of(address: usize, floor: usize, top: usize) -> Option<usize> {
    // A signal's frame keeps none there, and the frame beyond it may be on another stack.
    let reach = if cfg!(target_arch = "x86_64") { WORD } else { 1 << 16 };
    // SAFETY: the words lie at the top of a live frame.
    (floor.max(top - reach)..top).step_by(WORD).rfind(|&slot| unsafe { word_at(slot) } == address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chains_are_told_apart_by_addresses_and_by_the_sizes_of_frames() {
        let stacks: [&[(u32, usize)]; 6] = [
            &[(8, 100), (24, 200), (40, 300)],
            &[(8, 100), (24, 200), (40, 301)],
            &[(8, 101), (16, 200), (40, 300)],
            &[(8, 100), (32, 201), (40, 300)],
            &[(8, 100), (32, 202), (48, 300)],
            &[(8, 100), (24, 203)],
        ];
        let (mut chains, root) = (Chains::default(), Fork::root(1 << 20));
        let end = |number: usize| End { offset: 8, site: Site(number as u64), is_in_script: false };
        for (latest, stack) in stacks.iter().enumerate() {
            let frames = stack.iter().map(|&(offset, address)| Step::Frame { offset, address });
            chains.add(root, &Vec::from_iter(frames), end(latest));
            // In the same order a chain is expected, and in another a wrong one is.
            for number in (0..6).chain(0..6).chain((0..6).rev()) {
                let stack = stacks[number];
                let word = |offset| stack.iter().find(|it| it.0 == offset).map_or(999, |it| it.1);
                assert!(chains.follow(root, word) == (number <= latest).then(|| end(number)), "{number}");
                assert!(chains.follow(Fork::root(1 << 21), word).is_none());
            }
        }
    }
}
