//! Each thread's own view of the objects that messages need, so that it finds them with no lock and no shared count.

use crate::handle::Handle;
use crate::thread::PerThread;
use crate::{Arg, Result, lock};
use std::cell::{Cell, UnsafeCell};
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use tutti_sys::arch::OwnLines;
use tutti_sys::arch::thread_id;

/// A value from a thread's cache. Guarded state could carry it to another thread, which must then leave its count alone. So it
/// cannot be cloned, and leaks if it is dropped there.
pub struct Cached<V> {
    value: ManuallyDrop<Rc<V>>,
    thread: usize,
}

impl<V> std::ops::Deref for Cached<V> {
    type Target = V;

    #[inline(always)]
    fn deref(&self) -> &V {
        &self.value
    }
}

impl<V> Drop for Cached<V> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.thread == thread_id() {
            // SAFETY: it is dropped once, by the only thread that touches the count.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}

/// Looks a handle up under the object lock.
type Load<V> = fn(Arg<Handle>) -> Result<V>;
type Values<V> = Vec<Option<(Handle, Rc<V>)>>;

/// One thread's entries, by the index of their handle.
pub struct Entries<V> {
    /// The count of removals that they are valid for.
    removals: Cell<u64>,
    /// No reference to it lives while a value is made or dropped.
    values: UnsafeCell<Values<V>>,
}

impl<V: Send> Entries<V> {
    pub const fn new() -> Self {
        Self { removals: Cell::new(0), values: UnsafeCell::new(Vec::new()) }
    }

    #[inline(always)]
    fn find(&self, handle: Handle, removals: u64) -> Option<Rc<V>> {
        // SAFETY: nothing else runs on this thread while the reference lives.
        match unsafe { &*self.values.get() }.get(handle.index()) {
            Some(Some((known, value))) if *known == handle && self.removals.get() == removals => {
                Some(value.clone())
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn has_index_of(&self, handle: Handle) -> bool {
        // SAFETY: as in `find`.
        matches!(unsafe { &*self.values.get() }.get(handle.index()), Some(Some(_)))
    }

    fn replace(&self, values: Values<V>) -> Values<V> {
        // SAFETY: as in `find`.
        unsafe { self.values.get().replace(values) }
    }

    #[inline]
    fn set(&self, handle: Handle, value: Option<Rc<V>>) {
        // SAFETY: as in `find`. The old value, whose drop may run other code, outlives the reference.
        let values = unsafe { &mut *self.values.get() };
        if values.len() <= handle.index() {
            values.resize_with(handle.index() + 1, || None);
        }
        drop(std::mem::replace(&mut values[handle.index()], value.map(|value| (handle, value))));
    }
}

/// Relaxed: a program that frees a handle in one thread and gets it anew in another has ordered the two.
pub struct Removals(OwnLines<AtomicU64>);

impl Removals {
    pub const fn new() -> Self {
        Self(OwnLines::new(AtomicU64::new(0)))
    }
}

/// It is a constant, so that the addresses are known where it is used.
pub struct Cache<V: 'static>(pub &'static PerThread<Entries<V>>, pub &'static Removals);

/// `cache!(CACHE: Type);`
macro_rules! cache {
    ($visibility:vis $name:ident: $type:ty) => {
        $visibility const $name: $crate::cache::Cache<$type> = {
            use $crate::{cache::Entries, thread::PerThread};
            std::thread_local!(static OTHERS: Entries<$type> = const { Entries::new() });
            // SAFETY: the value is a constant, and the cache puts only values that are `Send` into it.
            static ENTRIES: PerThread<Entries<$type>> = unsafe { PerThread::new(Entries::new(), &OTHERS, Entries::new) };
            static REMOVALS: $crate::cache::Removals = $crate::cache::Removals::new();
            $crate::cache::Cache(&ENTRIES, &REMOVALS)
        };
    };
}
pub(crate) use cache;

impl<V: Send + Sync> Cache<V> {
    /// The value of a handle, which `load` gives if this thread has none.
    #[inline(always)]
    pub fn get(self, Arg { name, value: handle }: Arg<Handle>, load: Load<V>) -> Result<Cached<V>> {
        let Self(entries, Removals(OwnLines(removals, ..))) = self;
        let value = match entries
            .with_first(
                #[inline(always)]
                |entries| entries.find(handle, removals.load(Relaxed)),
            )
            .flatten()
        {
            Some(value) => value,
            None => self.get_slowly(name, handle, load)?,
        };
        Ok(Cached { value: ManuallyDrop::new(value), thread: thread_id() })
    }

    #[inline(never)]
    fn get_slowly(self, name: &'static str, handle: Handle, load: Load<V>) -> Result<Rc<V>> {
        let removals = self.1.0.0.load(Relaxed);
        self.0.with(|entries| {
            if let Some(value) = entries.find(handle, removals) {
                return Ok(value);
            }
            if entries.removals.replace(removals) != removals {
                entries.replace(Vec::new());
            }
            let value = lock::hold(|| load(Arg { name, value: handle }));
            value.map(Rc::new).inspect(|value| entries.set(handle, Some(value.clone())))
        })
    }

    /// For the holder of the object lock, when a handle ends. Other threads start afresh.
    #[inline]
    pub fn remove(self, handle: Handle) {
        let Self(entries, Removals(OwnLines(removals, ..))) = self;
        let before = removals.load(Relaxed);
        removals.store(before + 1, Relaxed);
        entries.with(|entries| {
            entries.removals.update(|seen| seen + u64::from(seen == before));
            if entries.has_index_of(handle) {
                entries.set(handle, None);
            }
        });
    }
}
