//! A tool's interest in one type of event, with its callbacks.
//!
//! An event happens where no user code may run, so it is stamped and queued there. A task delivers it the next time
//! that the process makes progress.

use super::event::{self, Instance, TYPES};
use super::{Id, Result};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use tutti_mpi::info::Info;
use tutti_mpi::lock::{Guarded, call_out};
use tutti_mpi::observer::Event;
use tutti_mpi::task::Task;

/// Events beyond this many are dropped until the queue has been delivered.
const QUEUE_LIMIT: usize = 4096;
static QUEUE: Mutex<VecDeque<Instance>> = Mutex::new(VecDeque::new());
static IS_DELIVERING: Guarded<Cell<bool>> = guarded!(Cell::new(false));
/// How many events of each type the queue has had no room for since the last delivery. Relaxed: they publish nothing.
static DROPPED: [AtomicU64; Event::COUNT] = [const { AtomicU64::new(0) }; _];

/// What a callback must be able to bear. Tutti calls one at a time, outside its lock, and so asks for nothing.
#[derive(Clone, Copy)]
pub enum Safety {
    None,
    MpiRestricted,
    ThreadSafe,
    AsyncSignalSafe,
}

/// Takes the instance, the registration and the user's data.
pub type EventFn = Rc<dyn Fn(Id, Id, Safety, usize) + Sync>;
/// Takes the registration and the user's data.
pub type FreeFn = Box<dyn Fn(Id, Safety, usize) + Send>;
/// Takes the number of events, the registration, the source and the user's data.
pub type DroppedFn = Rc<dyn Fn(i64, Id, i32, Safety, usize) + Sync>;

struct Registration {
    /// The index of the event's type.
    index: usize,
    /// Earlier events that are still queued are not for it.
    since: i64,
    /// For each level of safety, with the user's data.
    callbacks: RefCell<[Option<(EventFn, usize)>; 4]>,
    on_dropped: RefCell<Option<DroppedFn>>,
    dropped: Cell<i64>,
    /// Runs once the handle is freed and no callback is running.
    on_free: Cell<Option<Box<dyn FnOnce() + Send>>>,
}

impl Registration {
    fn callback(&self) -> Option<(EventFn, usize)> {
        self.callbacks.borrow().iter().flatten().next().cloned()
    }

    fn report_dropped(&self, id: Id) {
        let (count, handler) = (self.dropped.take(), self.on_dropped.borrow().clone());
        if let Some(handler) = handler.as_deref().filter(|_| count > 0) {
            let data = self.callback().map_or(0, |(_, data)| data);
            call_out(|| handler(count, id, 0, Safety::None, data));
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        Event::change_listeners(self.index, false);
        self.on_free.take().into_iter().for_each(call_out);
    }
}

fn of_type(index: usize) -> impl Iterator<Item = (Id, Rc<Registration>)> {
    super::all::<Registration>().into_iter().filter(move |(_, registration)| registration.index == index)
}

pub(crate) fn enqueue(event: Event, elements: &[i64]) {
    let mut queue = QUEUE.lock().expect("nobody panics here");
    if queue.len() == QUEUE_LIMIT {
        DROPPED[event as usize].fetch_add(1, Relaxed);
        return;
    }
    queue.push_back(Instance::new(event, elements));
    if queue.len() == 1 {
        Task::defer(deliver);
    }
}

/// Runs the callbacks of the queued events. One thread does it at a time, which keeps them in order.
pub(super) fn deliver() {
    if IS_DELIVERING.replace(true) {
        return;
    }
    let next = || {
        for (index, dropped) in DROPPED.iter().enumerate().filter(|(_, dropped)| dropped.load(Relaxed) > 0) {
            count_dropped(index, dropped.swap(0, Relaxed));
        }
        QUEUE.lock().expect("nobody panics here").pop_front()
    };
    while let Some(instance) = next() {
        notify(instance);
    }
    IS_DELIVERING.set(false);
}

fn count_dropped(index: usize, more: u64) {
    of_type(index).for_each(|(_, registration)| registration.dropped.update(|count| count + more as i64));
}

fn notify(instance: Instance) {
    for (id, registration) in of_type(instance.index).filter(|(_, it)| it.since <= instance.timestamp) {
        registration.report_dropped(id);
        if let Some((callback, data)) = registration.callback() {
            let (mut lent, callback) = (super::publish(instance), &*callback);
            call_out(|| callback(lent, id, Safety::None, data));
            super::free::<Instance>(&mut lent).ok();
        }
    }
}

pub fn open(index: i32) -> Result<Id> {
    let index = super::nth(0..TYPES.len(), index)?;
    Event::change_listeners(index, true);
    let (callbacks, on_dropped, dropped, on_free) = Default::default();
    Ok(super::publish(Registration { index, since: event::now(), callbacks, on_dropped, dropped, on_free }))
}

pub fn close(id: Id, data: usize, on_free: Option<FreeFn>) -> Result {
    super::find::<Registration>(id)?;
    deliver();
    super::find::<Registration>(id)?.report_dropped(id);
    let registration = super::free::<Registration>(&mut { id })?;
    registration.callbacks.take();
    registration.on_free.set(on_free.map(|on_free| Box::new(move || on_free(id, Safety::None, data)) as _));
    Ok(())
}

pub fn set_callback(id: Id, safety: Safety, data: usize, callback: Option<EventFn>) -> Result {
    super::find::<Registration>(id)?.callbacks.borrow_mut()[safety as usize] = callback.map(|it| (it, data));
    Ok(())
}

pub fn set_dropped_handler(id: Id, handler: Option<DroppedFn>) -> Result {
    super::find::<Registration>(id)?.on_dropped.replace(handler);
    Ok(())
}

/// The hints in use, of a registration or one of its callbacks. Tutti knows none, and ignores those that it is given.
pub fn hints(id: Id) -> Result<Info> {
    super::find::<Registration>(id).map(|_| Info::default())
}
