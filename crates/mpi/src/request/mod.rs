//! Requests: the handles of operations that the user completes later.

mod completion;
mod generalized;
mod numbering;
mod surround;
mod work;

pub use completion::{Action, Requests, get_status, test, wait};
pub use generalized::{complete_generalized, start_generalized};
pub use surround::{complete_early, is_cancelled, is_pending, is_transfer, surround};
pub use work::{CancelFn, FreeFn, QueryFn, Work};

use crate::endpoint::{ENDPOINTS, EndpointId, EndpointSet};
use crate::handle::Kind;
use crate::lock::{self, Guarded};
use crate::status::Outcome;
use crate::table::Table;
use crate::task::Task;
use crate::{Arg, Error, Handle, Result, observer};
use numbering::{Chunked, endpoint_of};
use std::any::Any;
use std::rc::Rc;
use tutti_engine::Transfer;
use tutti_sys::lock::{Guard, Lock};

type RequestTable = Table<Request, Chunked>;

static TABLES: [Lock<RequestTable>; ENDPOINTS] = {
    let mut tables = [const { empty_table(0) }; _];
    let mut number = 1;
    while number < ENDPOINTS {
        std::mem::forget(std::mem::replace(&mut tables[number], empty_table(number)));
        number += 1;
    }
    tables
};

/// All sends that are over at once share this request, which is never removed. So a program may forget them, as it may with
/// other MPIs.
const SENT: Handle = Handle::predefined(Kind::Request, 0);

/// What a persistent request keeps between its operations.
pub trait Persistent: Send + 'static {
    fn start(&self) -> Result<Work>;

    /// The sender or the receiver of a partitioned one.
    fn partitioned_end(&self) -> Option<Rc<dyn Any>> {
        None
    }
}

impl<F: Fn() -> Result<Work> + Send + 'static> Persistent for F {
    #[inline(always)]
    fn start(&self) -> Result<Work> {
        self()
    }
}

type Start = Box<dyn Persistent>;

/// It is dropped outside its table's lock, since that may take the object lock.
struct Request {
    work: Work,
    /// The object whose error handler applies.
    owner: Handle,
    start: Option<Start>,
}

const fn empty_table(number: usize) -> Lock<RequestTable> {
    Lock::new(Table::numbered(Kind::Request, Chunked(number)))
}

#[inline(always)]
fn table(endpoint: EndpointId) -> Guard<'static, RequestTable> {
    endpoint.of(&TABLES).lock()
}

#[inline(always)]
fn table_of(handle: Handle) -> Guard<'static, RequestTable> {
    table(endpoint_of(handle))
}

pub(crate) fn init() -> Result {
    publish(EndpointId::PRIMARY, Work::Sent, Handle::NULL).map(|handle| assert!(handle == SENT))
}

/// The work's transfers or task are those of `endpoint`.
#[inline(always)]
pub fn publish(endpoint: EndpointId, work: Work, owner: Handle) -> Result<Handle> {
    let request = Request { work, owner, start: None };
    table(endpoint).insert(request)
}

/// [`publish`] for a send or receive, which is `at_once` if there is no transfer. The request is made in its place, since
/// copying one that has just been written costs more than the rest of the call.
#[inline(always)]
pub fn publish_transfer(
    endpoint: EndpointId,
    transfer: Option<Transfer>,
    at_once: impl FnOnce() -> Work,
    owner: Handle,
) -> Result<Handle> {
    let requests = &mut *table(endpoint);
    match transfer {
        Some(transfer) => {
            requests.insert_with(|_| Request { work: Work::Transfer(transfer), owner, start: None })
        }
        None => requests.insert_with(|_| Request { work: at_once(), owner, start: None }),
    }
}

/// The observer may follow requests, and must then be able to tell them apart.
#[inline(always)]
pub fn publish_send(endpoint: EndpointId, transfer: Option<Transfer>, owner: Handle) -> Result<Handle> {
    match transfer {
        None if !observer::CHECKING.is_on() => Ok(SENT),
        _ => publish_transfer(endpoint, transfer, || Work::Sent, owner),
    }
}

pub fn publish_persistent(endpoint: EndpointId, start: impl Persistent, owner: Handle) -> Result<Handle> {
    // What is not inserted is dropped after the table's guard.
    let mut start = Some(Box::new(start) as Start);
    table(endpoint).insert_with(|_| Request { work: Work::Inactive, owner, start: start.take() })
}

/// Makes a persistent request's `start` run under the object lock.
pub fn under_lock(start: impl Fn() -> Result<Work> + 'static) -> impl Fn() -> Result<Work> + Send {
    let start = Guarded::new(start);
    move || lock::hold(|| (*start)())
}

/// A request for an operation of several steps, which run under the object lock.
#[inline]
pub fn spawn(future: impl Future<Output = Outcome> + 'static, owner: Handle) -> Result<Handle> {
    publish(EndpointId::PRIMARY, Work::Task(Task::spawn(future)), owner)
}

/// `None` if the handle is no request.
pub fn is_active(handle: Handle) -> Option<bool> {
    table_of(handle).find(handle).map(|request| !matches!(request.work, Work::Inactive))
}

/// Lets `act` see the sender or receiver of an active partitioned request, or `None` for an inactive one. Its errors are the
/// request's.
#[inline]
pub(crate) fn with_partitioned<T>(
    request: Arg<Handle>,
    act: impl FnOnce(Option<&dyn Any>) -> Result<T>,
) -> Result<T> {
    let requests = table_of(request.value);
    let Request { work, owner, start } = requests.get(request)?;
    let (owner, is_inactive) = (*owner, matches!(work, Work::Inactive));
    let end = start.as_ref().and_then(|start| start.partitioned_end());
    drop(requests);
    act((!is_inactive).then(|| end.as_deref().unwrap_or(&()))).map_err(|error| error.on(owner))
}

fn sum(count: impl Fn(&RequestTable) -> usize) -> usize {
    EndpointSet::open().iter().map(|id| count(&table(id))).sum()
}

pub fn count() -> usize {
    sum(Table::count).saturating_sub(1)
}

/// At least the most that have been live at once.
pub fn most_ever() -> usize {
    sum(Table::most_ever)
}

/// The most that one endpoint has had live at once, and whether it has any now.
pub fn census(endpoint: EndpointId) -> (usize, bool) {
    let requests = table(endpoint);
    (requests.most_ever(), requests.count() > usize::from(endpoint == EndpointId::PRIMARY))
}

/// The objects whose error handlers some request still needs.
pub fn owners() -> hashbrown::HashSet<Handle> {
    let of = |id| table(id).iter().map(|(_, request)| request.owner).collect::<Vec<_>>();
    EndpointSet::open().iter().flat_map(of).collect()
}

#[cold]
fn explain(name: &str, handle: Handle) -> Error {
    table_of(handle).explain(name, handle)
}

#[inline]
pub fn start(request: Arg<Handle>) -> Result {
    let (start, owner) = {
        let mut requests = table_of(request.value);
        let Request { work, owner, start } = requests.get_mut(request)?;
        let refuse = |why| Err(error!(Request, "{} {why}", request.name).on(*owner));
        match start.take_if(|_| matches!(work, Work::Inactive)) {
            Some(start) => (start, *owner),
            None if start.is_some() => {
                return refuse("is still active: complete it with a wait or a test first");
            }
            None => {
                return refuse("is not persistent: only the _init calls make requests that can be started");
            }
        }
    };
    crate::buffer::await_copies();
    let work = start.start();
    let mut requests = table_of(request.value);
    let started = requests.get_mut(request)?;
    started.start = Some(start);
    // Loading more of it than has just been stored would wait for the frame that has just been sent.
    // It has been inactive, so there is nothing to drop.
    std::mem::forget(match work.map_err(|error| error.on(owner))? {
        Work::Sent => std::mem::replace(&mut started.work, Work::Sent),
        Work::Transfer(transfer) => std::mem::replace(&mut started.work, Work::Transfer(transfer)),
        work => std::mem::replace(&mut started.work, work),
    });
    Ok(())
}

pub fn start_all(requests: &[Handle]) -> Result {
    requests.iter().try_for_each(|&value| start(Arg { name: "an element of array_of_requests", value }))
}

/// An operation that is under way goes on.
pub fn free(request: Arg<&mut Handle>) -> Result {
    let (handle, mut requests) = (*request.value, table_of(*request.value));
    let Request { work, owner, .. } = requests.get(request.peek())?;
    if let Work::Partitioned(_) = work {
        return Err(error!(
            Request,
            "request is partitioned and active: complete it with a wait or a test first"
        )
        .on(*owner));
    }
    *request.value = Handle::NULL;
    // `MPI_Grequest_complete` will still need the handle.
    if handle == SENT || matches!(work, Work::Generalized(generalized) if generalized.outlives_free()) {
        return Ok(());
    }
    let Request { work, owner, start: _start } = requests.remove(handle).expect("just found");
    drop(requests);
    match work {
        Work::Task(access) if owner.kind() == Some(Kind::File) => end_job_if_it_fails(access),
        work => work.release(endpoint_of(handle))?,
    }
    Ok(())
}

/// No call is left that could return the error, and a write that fails in silence loses data.
#[cold]
fn end_job_if_it_fails(access: Task) {
    Task::spawn(async move {
        if let Some(error) = access.end().await.error {
            crate::report::fail("an access to a file, whose request was freed, has failed", &error, 1);
        }
        Ok(()).into()
    });
}

pub fn cancel(request: Arg<Handle>) -> Result {
    let (endpoint, requests) = (endpoint_of(request.value).get(), table_of(request.value));
    let Request { work, owner, .. } = requests.get(request)?;
    let refuse = |why| Err(error!(Request, "request {why}").on(*owner));
    match work {
        Work::Inactive => return refuse("is persistent and has not been started"),
        // An access to a file has always begun, so it is too late.
        Work::Task(_) if owner.kind() == Some(Kind::File) => {}
        Work::Task(_) => return refuse("belongs to a collective or a flush, which cannot be cancelled"),
        Work::Partitioned(_) => return refuse("is partitioned, and cannot be cancelled"),
        Work::Transfer(transfer) => endpoint.with(|engine| engine.cancel(transfer)),
        Work::Both { send, receive } => {
            endpoint.with(|engine| receive.iter().chain([send]).for_each(|half| engine.cancel(half)))
        }
        Work::Generalized(generalized) => {
            let generalized = generalized.clone();
            drop(requests);
            generalized.cancel()?;
        }
        Work::Sent | Work::ProcNull => {}
    }
    Ok(())
}
