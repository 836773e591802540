//! Requests for the user's own operations.

use super::{REQUESTS, Work, publish};
use crate::engine::engine;
use crate::lock::unlocked;
use crate::status::Outcome;
use crate::{Arg, Error, Handle, Result, Status};
use std::cell::Cell;
use std::rc::Rc;

pub type QueryFn = Box<dyn Fn(&mut Status) -> i32>;
pub type FreeFn = Box<dyn Fn() -> i32>;
pub type CancelFn = Box<dyn Fn(bool) -> i32>;

pub struct Generalized {
    query: QueryFn,
    free: FreeFn,
    cancel: CancelFn,
    is_complete: Cell<bool>,
    is_freed: Cell<bool>,
}

fn run(callback: &str, call: impl FnOnce() -> i32) -> Result {
    match unlocked(call) {
        0 => Ok(()),
        code => Err(Error::from_callback(callback, code)),
    }
}

impl Generalized {
    pub(super) fn is_complete(&self) -> bool {
        self.is_complete.get()
    }

    pub(super) fn query(&self) -> Outcome {
        let mut status = Status::EMPTY;
        let error = run("request's query function", || (self.query)(&mut status)).err();
        Outcome { status, error }
    }

    pub(super) fn free(&self) -> Result {
        run("request's free function", &self.free)
    }

    pub(super) fn cancel(&self) -> Result {
        let is_complete = self.is_complete();
        run("request's cancel function", || (self.cancel)(is_complete))
    }
}

pub fn start_generalized(query: QueryFn, free: FreeFn, cancel: CancelFn) -> Result<Handle> {
    let generalized =
        Generalized { query, free, cancel, is_complete: Cell::new(false), is_freed: Cell::new(false) };
    publish(Work::Generalized(Rc::new(generalized)), Handle::NULL)
}

fn find(handle: Handle) -> Option<Rc<Generalized>> {
    match &REQUESTS.borrow().find(handle)?.work {
        Work::Generalized(generalized) => Some(generalized.clone()),
        _ => None,
    }
}

/// Marks an incomplete generalized request as freed. Its handle stays, since `MPI_Grequest_complete` will need it.
pub(super) fn outlives_free(handle: Handle) -> bool {
    find(handle).filter(|it| !it.is_complete()).inspect(|it| it.is_freed.set(true)).is_some()
}

pub fn complete_generalized(request: Arg<Handle>) -> Result {
    REQUESTS.borrow().get(request)?;
    let generalized = find(request.value)
        .ok_or_else(|| error!(Request, "request does not come from MPI_Grequest_start"))?;
    generalized.is_complete.set(true);
    engine().announce();
    if !generalized.is_freed.get() {
        return Ok(());
    }
    REQUESTS.borrow_mut().remove(request.value);
    generalized.free()
}
