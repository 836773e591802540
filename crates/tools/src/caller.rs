//! Where in the program a call has been made.

use std::cell::Cell;
use std::fmt;
use tutti_mpi::lock::Guarded;
use tutti_mpi::report::name_of_call;
use tutti_sys::site::{Caller, Site};

static LATEST: Guarded<Cell<Visit>> =
    guarded!(Cell::new(Visit { call: Call { number: 0, site: Site::UNKNOWN }, stack: 0 }));

/// One place in the program that calls one function, with its callers. It means the same in every rank.
///
/// `site.stack()` has the frames, Python's too. Another rank's site has them once a notice has told of it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Call {
    /// The function's number in the API table.
    pub number: u32,
    pub site: Site,
}

impl Call {
    pub fn name(self) -> &'static str {
        name_of_call(self.number)
    }
}

/// Looks up the source line, which is slow.
impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.name(), self.site.describe())
    }
}

/// A call that is under way.
#[derive(Clone, Copy)]
pub struct Visit {
    pub call: Call,
    /// The stack below this address is not the caller's.
    pub stack: usize,
}

/// Finds where the program has made the call that this thread is in.
#[inline(always)]
pub(crate) fn locate(number: u32) -> Visit {
    let Caller { site, stack } = tutti_mpi::origin::locate();
    Visit { call: Call { number, site }, stack }
}

/// The call that this thread is in, provided that it is no poll, and has not yet waited or run user code.
pub(crate) fn current() -> Visit {
    LATEST.get()
}

/// Locates the call that this thread has just entered, and makes it the [`current`] one.
#[inline(always)]
pub(crate) fn begin(number: u32) -> Call {
    let visit = locate(number);
    LATEST.set(visit);
    visit.call
}
