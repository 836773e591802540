//! Walks this thread's stack, and remembers how it has left each frame.
//!
//! The system's unwinder reads a function's tables again for every frame of every walk. Most frames of a new chain of
//! calls have been in another chain before.

use crate::arch::{self, Registers};
use crate::modules::{Loaded, Module};
use crate::unwind_tables::{Rule, Saved};
use hashbrown::HashMap;
use std::ptr::with_exposed_provenance;

/// The words on the stack from which a frame's stack pointer has come, where the frame below it may vary in size.
pub(crate) type Sources = [Option<usize>; 2];

#[derive(Default)]
pub(crate) struct Unwinder {
    /// By return address.
    rules: HashMap<usize, Option<Rule>>,
    /// The count of [`Loaded`] for which they hold.
    changes: u64,
}

impl Unwinder {
    /// Gives `visit` each frame's address and stack pointer, for as long as it says so. It gives up, with `None`, at a frame that
    /// needs the system's unwinder: a signal's, or one of code that has been made at run time.
    #[inline(never)]
    pub fn walk(
        &mut self,
        loaded: &Loaded,
        mut visit: impl FnMut(usize, usize, Sources) -> bool,
    ) -> Option<()> {
        if std::mem::replace(&mut self.changes, loaded.changes) != loaded.changes {
            self.rules.clear();
        }
        let mut at = Registers::default();
        arch::read_registers(&mut at);
        let (mut frame_slot, mut sources) = (None, Sources::default());
        while at.address != 0 && visit(at.address, at.stack, sources) {
            // SAFETY: this thread is in that function.
            let read = || unsafe { read(&loaded.modules, at.address - 1) };
            let rule = (*self.rules.entry(at.address).or_insert_with(read))?;
            // SAFETY: the compiler says that this frame, which is live, has saved a word there.
            let saved = |slot: usize| unsafe { word_at(slot) };
            let in_frame = |offset: i16| at.frame.wrapping_add_signed(offset.into());
            let has_frame_pointer = rule.base == arch::FRAME_POINTER;
            let base = if has_frame_pointer { at.frame } else { at.stack };
            let top_slot = rule.stored_top.map(in_frame);
            let top = top_slot.map_or(base.wrapping_add(rule.size as usize), saved);
            let slot_of = |register| match register {
                Saved::At(offset) => Some(top.wrapping_add_signed(offset.into())),
                Saved::InFrame(offset) => Some(in_frame(offset)),
                Saved::Unchanged | Saved::Undefined => None,
            };
            if rule.return_address == Saved::Undefined {
                break;
            }
            let address = saved(slot_of(rule.return_address).filter(|_| top > at.stack)?);
            sources = [frame_slot.filter(|_| has_frame_pointer), top_slot];
            let slot = slot_of(rule.frame_pointer);
            frame_slot = slot.or(frame_slot);
            at = Registers { address, stack: top, frame: slot.map_or(at.frame, saved) };
        }
        Some(())
    }
}

/// # Safety
/// The code's module stays loaded meanwhile.
unsafe fn read(modules: &[Module], code: usize) -> Option<Rule> {
    // The module of `libmpi.a` has its tables in the one that it lies in.
    let mut holders = modules.iter().filter(|it| it.addresses.contains(&code));
    // SAFETY: the caller's contract.
    unsafe { holders.find_map(|it| it.unwind_tables.as_ref())?.rule(code) }
}

/// # Safety
/// The address lies in this thread's stack.
#[inline(always)]
pub(crate) unsafe fn word_at(address: usize) -> usize {
    // SAFETY: the caller's contract.
    unsafe { with_exposed_provenance::<usize>(address).read_volatile() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::RefCell;
    use std::hint::black_box;

    type Frames = Vec<(usize, usize)>;

    thread_local! {
        static UNWINDER: RefCell<Unwinder> = RefCell::default();
        static WALKS: RefCell<Vec<(Option<Frames>, Frames)>> = RefCell::default();
    }

    /// Notes this function's callers, as this unwinder and the system's see them.
    #[inline(never)]
    extern "C" fn walk_twice(_: i32) {
        let (mut loaded, mut own, mut systems) = (Loaded::default(), Frames::new(), Frames::new());
        loaded.refresh();
        let floor = black_box(&raw const loaded).addr();
        let note = |frames: &mut Frames, address, stack| {
            frames.extend((stack > floor).then_some((address, stack)));
            true
        };
        let end = UNWINDER.with_borrow_mut(|it| it.walk(&loaded, |at, stack, _| note(&mut own, at, stack)));
        crate::trace::unwind(|frame| note(&mut systems, frame.ip().addr(), frame.sp().addr()));
        WALKS.with_borrow_mut(|walks| walks.push((end.map(|()| own), systems)));
    }

    /// The alignment makes it use the frame pointer, and gives it a size that depends on its depth.
    #[inline(never)]
    fn descend(depth: usize) {
        #[repr(align(256))]
        struct Aligned(#[expect(dead_code)] u8);
        let local = Aligned(0);
        walk_twice(0);
        if depth > 0 {
            black_box(descend as fn(usize))(depth - 1);
        }
        black_box(&local);
    }

    #[test]
    fn it_finds_the_frames_that_the_systems_unwinder_finds() {
        descend(3);
        let walks = WALKS.take();
        assert_eq!(walks.len(), 4);
        for (depth, (own, systems)) in walks.into_iter().enumerate() {
            assert!(systems.len() > depth + 2, "{systems:x?}");
            // On AArch64 the C library may sign its return addresses.
            assert!(own == Some(systems) || own.is_none() && cfg!(target_arch = "aarch64"), "{own:x?}");
        }
    }

    #[test]
    fn it_gives_up_at_the_frame_of_a_signal() {
        // SAFETY: the handler runs within `raise`, so it interrupts nothing.
        unsafe {
            let before = libc::signal(libc::SIGUSR2, walk_twice as *const () as usize);
            libc::raise(libc::SIGUSR2);
            libc::signal(libc::SIGUSR2, before);
        }
        assert!(matches!(&WALKS.take()[..], [(None, systems)] if systems.len() > 2));
    }
}
