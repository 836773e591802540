//! Communicators that were freed while requests were live. A request's error must still reach its communicator's handler.
//!
//! Finding out which are still needed means looking at every request, so that is done only once in a long while.

use super::{COMMS, Comm};
use crate::lock::Global;
use crate::{Handle, request};
use hashbrown::HashMap;
use std::cell::RefCell;
use std::rc::Rc;

type ByHandle = HashMap<Handle, Rc<Comm>>;

/// By the handle that the program had. Its slot is not used again meanwhile, so it names nothing else.
static FREED: Global<RefCell<Option<ByHandle>>> = Global::new(RefCell::new(None));

/// Ends the program's handle.
pub(super) fn retire(handle: Handle) {
    let (freed, comms) = (&mut *FREED.borrow_mut(), &mut *COMMS.borrow_mut());
    if request::count() == 0 {
        comms.remove(handle);
        return freed.take().into_iter().flatten().for_each(|(handle, _)| comms.reuse(handle));
    }
    let freed = freed.get_or_insert_default();
    freed.extend(comms.retire(handle).map(|comm| (handle, comm)));
    if freed.len() > 2 * request::most_ever() {
        let owners = request::owners();
        freed.extract_if(|handle, _| !owners.contains(handle)).for_each(|(handle, _)| comms.reuse(handle));
    }
}

/// A handle that works, if `handle` is that of one of them.
pub(crate) fn revive(handle: Handle) -> Option<Handle> {
    let comm = FREED.borrow().as_ref()?.get(&handle)?.clone();
    Some(COMMS.borrow_mut().revive(handle, comm))
}
