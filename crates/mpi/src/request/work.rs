//! What a request stands for.

use crate::endpoint::EndpointId;
use crate::lock;
use crate::status::Outcome;
use crate::task::Task;
use crate::want::{self, Want};
use crate::{Error, Result, Status};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use tutti_engine::{Engine, Transfer};
use tutti_sys::published::Published;

pub type QueryFn = Box<dyn Fn(&mut Status) -> i32 + Send + Sync>;
pub type FreeFn = Box<dyn Fn() -> i32 + Send + Sync>;
pub type CancelFn = Box<dyn Fn(bool) -> i32 + Send + Sync>;

pub enum Work {
    Inactive,
    /// A send that was over at once.
    Sent,
    /// A receive from `MPI_PROC_NULL`.
    ProcNull,
    Transfer(Transfer),
    /// The halves of `MPI_Isendrecv`. There is no receive from `MPI_PROC_NULL`.
    Both {
        send: Transfer,
        receive: Option<Transfer>,
    },
    Task(Task),
    Partitioned(Task),
    Generalized(Arc<Generalized>),
}

/// An operation of the user's own.
pub struct Generalized {
    query: QueryFn,
    free: FreeFn,
    cancel: CancelFn,
    is_complete: Published<AtomicBool>,
    /// Relaxed: it is used under the object lock.
    is_freed: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// Null or inactive.
    Idle,
    Pending,
    Over,
}

#[inline(always)]
pub(super) fn or_want(is_over: bool, want: Want) -> bool {
    if !is_over {
        want::note(|| want);
    }
    is_over
}

impl Work {
    #[inline(always)]
    pub(super) fn state(&self, engine: &Engine) -> State {
        let is_over = match self {
            Self::Inactive => return State::Idle,
            Self::Sent | Self::ProcNull => true,
            Self::Transfer(transfer) => engine.has_ended(transfer),
            Self::Both { send, receive } => receive.iter().chain([send]).all(|half| engine.has_ended(half)),
            Self::Task(task) | Self::Partitioned(task) => or_want(task.is_over(), Want::Task),
            Self::Generalized(generalized) => or_want(generalized.is_complete(), Want::Generalized),
        };
        if is_over { State::Over } else { State::Pending }
    }

    /// Whether a wait for it has ended although it is still posted.
    pub(super) fn is_interrupted(&self, engine: &Engine) -> bool {
        match self {
            Self::Transfer(receive) | Self::Both { receive: Some(receive), .. } => !engine.is_over(receive),
            _ => false,
        }
    }

    /// Whether a failure or a revocation has ended a wait for it.
    pub(super) fn has_fault(&self, engine: &Engine) -> bool {
        match self {
            Self::Transfer(transfer) => engine.has_fault(transfer),
            Self::Both { send, receive } => receive.iter().chain([send]).any(|half| engine.has_fault(half)),
            Self::Task(task) | Self::Partitioned(task) => task.has_fault(),
            _ => false,
        }
    }

    /// The outcome of work that is over. For a generalized request, this runs user code.
    pub(super) fn outcome(&self, endpoint: EndpointId) -> Outcome {
        let of = |transfer| Outcome::from(endpoint.get().inspect(|engine| engine.outcome(transfer)));
        match self {
            Self::Inactive | Self::Sent => Status::EMPTY.into(),
            Self::ProcNull => Status::PROC_NULL.into(),
            Self::Transfer(transfer) => of(transfer),
            Self::Both { send, receive } => {
                let received = receive.as_ref().map_or(Status::PROC_NULL.into(), of);
                Outcome { status: received.status, error: received.error.or(of(send).error) }
            }
            Self::Task(task) | Self::Partitioned(task) => task.outcome(),
            Self::Generalized(generalized) => generalized.query(),
        }
    }

    /// Lets go of the work. What is under way goes on. This may run user code.
    pub(super) fn release(self, endpoint: EndpointId) -> Result {
        let detach = |transfer| endpoint.get().inspect(|engine| engine.detach(transfer));
        match self {
            Self::Transfer(transfer) => detach(transfer),
            Self::Both { send, receive } => receive.into_iter().chain([send]).for_each(detach),
            Self::Generalized(generalized) => generalized.free()?,
            _ => {}
        }
        Ok(())
    }
}

fn run(callback: &str, call: impl FnOnce() -> i32 + Send) -> Result {
    match lock::call_out(call) {
        0 => Ok(()),
        code => Err(Error::from_callback(callback, code)),
    }
}

impl Generalized {
    pub(super) fn new(query: QueryFn, free: FreeFn, cancel: CancelFn) -> Self {
        Self { query, free, cancel, is_complete: Published::default(), is_freed: false.into() }
    }

    fn is_complete(&self) -> bool {
        self.is_complete.get()
    }

    /// Tells whether its request has been freed before.
    pub(super) fn complete(&self) -> bool {
        self.is_complete.set(true);
        self.is_freed.load(Relaxed)
    }

    /// Marks it as freed if it is incomplete, and tells whether it is.
    pub(super) fn outlives_free(&self) -> bool {
        self.is_freed.store(!self.is_complete(), Relaxed);
        self.is_freed.load(Relaxed)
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
        run("request's cancel function", || (self.cancel)(self.is_complete()))
    }
}
