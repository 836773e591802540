//! Work of the library's own around a request's operation, and what the tools ask of one.

use super::numbering::endpoint_of;
use super::work::{State, Work};
use super::{Request, SENT, table_of, under_lock};
use crate::Handle;
use crate::endpoint::EndpointId;
use crate::progress::finished;
use crate::task::Task;
use std::rc::Rc;

fn change<R>(request: Handle, change: impl FnOnce(&mut Request) -> R) -> R {
    change(table_of(request).find_mut(request).expect("it is new"))
}

/// Has `before` run whenever a new request is started by the user, and `after` whenever its operation ends.
pub fn surround(request: Handle, before: impl Fn() + 'static, after: impl Fn() + 'static) {
    assert!(request != SENT, "that one is shared");
    let (endpoint, after) = (endpoint_of(request), Rc::new(after));
    if let Some(start) = change(request, |it| it.start.take()) {
        let start = under_lock(move || {
            before();
            Ok(followed(endpoint, start.start()?, after.clone()))
        });
        change(request, |it| it.start = Some(Box::new(start)));
    } else {
        let work =
            followed(endpoint, change(request, |it| std::mem::replace(&mut it.work, Work::Inactive)), after);
        change(request, |it| it.work = work);
    }
}

fn followed(endpoint: EndpointId, work: Work, after: Rc<dyn Fn()>) -> Work {
    Work::Task(Task::spawn_on(endpoint, async move {
        let outcome = match work {
            Work::Task(task) => task.end().await,
            Work::Transfer(transfer) => finished(endpoint, Some(transfer)).await,
            work => work.outcome(endpoint),
        };
        after();
        outcome
    }))
}

/// Makes a send complete while its transfer, which must own its buffer, goes on.
pub fn complete_early(handle: Handle) {
    let (endpoint, mut requests) = (endpoint_of(handle), table_of(handle));
    let Some(Request { work, .. }) = requests.find_mut(handle) else { return };
    if matches!(work, Work::Transfer(transfer) if !endpoint.get().inspect(|engine| engine.is_over(transfer)))
    {
        _ = std::mem::replace(work, Work::Sent).release(endpoint);
        endpoint.announce();
    }
}

pub fn is_pending(handle: Handle) -> bool {
    let (endpoint, requests) = (endpoint_of(handle).get(), table_of(handle));
    requests.find(handle).is_some_and(|it| endpoint.inspect(|engine| it.work.state(engine)) == State::Pending)
}

/// Whether the request is one send or receive that has been started, and is not one that was over at once.
pub fn is_transfer(handle: Handle) -> bool {
    table_of(handle).find(handle).is_some_and(|it| matches!(it.work, Work::Transfer(_)))
}

pub fn is_cancelled(handle: Handle) -> bool {
    let status = || table_of(handle).find(handle).map(|it| it.work.outcome(endpoint_of(handle)).status);
    is_transfer(handle) && !is_pending(handle) && status().is_some_and(|status| status.cancelled)
}
