//! Work of the library's own around a request's operation.

use super::{REQUESTS, Request, Work};
use crate::Handle;
use crate::engine::engine;
use crate::progress::{Task, finished, until};
use std::rc::Rc;

/// Has `before` run whenever a new request is started by the user, and `after` whenever its operation ends.
pub fn surround(request: Handle, before: impl Fn() + 'static, after: impl Fn() + 'static) {
    assert!(request != super::SENT, "that one is shared");
    let change =
        || std::cell::RefMut::map(REQUESTS.borrow_mut(), |all| all.find_mut(request).expect("it is new"));
    let (after, start) = (Rc::new(after), change().start.take());
    if let Some(start) = start {
        change().start = Some(Rc::new(move || {
            before();
            Ok(followed(start()?, after.clone()))
        }));
    } else {
        let work = std::mem::replace(&mut change().work, Work::Inactive);
        let work = followed(work, after);
        change().work = work;
    }
}

fn followed(work: Work, after: Rc<dyn Fn()>) -> Work {
    Work::Task(Task::spawn(async move {
        if let Work::Task(task) = &work {
            until(|| task.is_over().then_some(())).await;
        }
        let outcome = match work {
            Work::Transfer(transfer) => finished(Some(transfer)).await,
            work => work.plain_outcome(),
        };
        after();
        outcome
    }))
}

impl Request {
    /// Makes a send complete while its transfer, which must own its buffer, goes on.
    pub(crate) fn complete_early(handle: Handle) {
        let mut requests = REQUESTS.borrow_mut();
        let Some(Self { work, .. }) = requests.find_mut(handle) else { return };
        if matches!(work, Work::Transfer(transfer) if !engine().is_over(transfer)) {
            _ = std::mem::replace(work, Work::Sent).release();
            engine().announce();
        }
    }
}
