//! What every call does around its work, as an entry point of the C face does, and where the tools come into that work.

use crate::error::{Error, Result};
use std::panic::Location;
use tutti_mpi::arg::List;
use tutti_mpi::{Arg, Input, Output, lock, report, thread, world};
use tutti_tools::hook;

/// A function of the API table, which names a call in reports and in the profile.
#[derive(Clone, Copy)]
pub struct Call {
    number: u32,
    is_concurrent: bool,
    anytime: bool,
}

#[allow(dead_code, reason = "the table has all of MPI")]
pub mod calls {
    use super::Call;
    include!(concat!(env!("OUT_DIR"), "/calls.rs"));
}

impl Call {
    #[inline(always)]
    #[track_caller]
    pub fn run<T: Send>(self, work: impl FnOnce() -> tutti_mpi::Result<T>) -> Result<T> {
        self.run_for(Location::caller(), work)
    }

    /// The same for a call that the program has asked for at `location`.
    #[inline(always)]
    pub fn run_for<T: Send>(
        self,
        location: &'static Location,
        work: impl FnOnce() -> tutti_mpi::Result<T>,
    ) -> Result<T> {
        let refuse = |error| Error::new(error, self.number, location);
        let is_plain = hook::is_plain();
        let needs_lock = !(self.is_concurrent && is_plain);
        let _in_call = thread::begin_call(self.number, needs_lock);
        // SAFETY: the result is `Send`, and this crate keeps only handles and addresses.
        let _held = needs_lock.then(|| unsafe { lock::enter() });
        let mut stay = None;
        if !is_plain {
            hook::enter(self.number, self.anytime, &mut stay).map_err(refuse)?;
        }
        let result = work();
        if let Some(stay) = &stay {
            // The checker need not follow the handles that were made, since dropping frees them.
            hook::leave(stay, &[]);
        }
        result.map_err(refuse)
    }
}

/// Evaluates an expression in which `chapter` is the library's module or the checker's.
macro_rules! checked {
    ($chapter:ident => $expression:expr) => {
        if tutti_tools::check::is_on() {
            tutti_sys::arch::cold_path();
            use tutti_tools::check::$chapter;
            $expression
        } else {
            use tutti_mpi::$chapter;
            $expression
        }
    };
}

/// The same for a call whose outcome a recording prescribes.
macro_rules! steered {
    ($chapter:ident => $expression:expr) => {
        if tutti_tools::replay::is_on() {
            tutti_sys::arch::cold_path();
            use tutti_tools::replay::$chapter;
            $expression
        } else {
            checked!($chapter => $expression)
        }
    };
}

#[inline(always)]
pub fn arg<T>(name: &'static str, value: T) -> Arg<T> {
    Arg { name, value }
}

/// A number that is too great stays too great, so the library refuses it.
#[inline(always)]
pub fn int(number: usize) -> i32 {
    number.min(i32::MAX as usize) as i32
}

/// The same for an argument of which the library accepts the greatest `int`.
pub fn exact(name: &str, number: usize) -> tutti_mpi::Result<i32> {
    number
        .try_into()
        .map_err(|_| tutti_mpi::error!(Arg, "{name} is {number}, but must be at most {}", i32::MAX))
}

/// An array that the library reads or fills.
pub struct Array<T>(pub &'static str, pub Vec<T>);

impl<T: Copy> Input<T> for Array<T> {
    fn name(&self) -> &'static str {
        self.0
    }

    fn read(&self, len: usize) -> tutti_mpi::Result<List<T>> {
        Input::expect(self, len).map(|()| List::from_slice(&self.1))
    }

    fn expect(&self, len: usize) -> tutti_mpi::Result {
        let Self(name, items) = self;
        tutti_mpi::ensure!(items.len() == len, Arg, "{name} has {} items, but must have {len}", items.len());
        Ok(())
    }

    fn item(&self, index: usize) -> tutti_mpi::Result<T> {
        Ok(self.1[index])
    }
}

impl<T> Output<T> for Array<T> {
    fn expect(&self, _: usize) -> tutti_mpi::Result {
        Ok(())
    }

    fn is_ignored(&self) -> bool {
        false
    }

    fn set(&mut self, index: usize, item: T) -> tutti_mpi::Result {
        self.1.insert(index, item);
        Ok(())
    }
}

/// Ends the job with a report on this rank.
pub fn fail(why: impl std::fmt::Display) -> ! {
    report::end_job_with(&format!("rank {}: {why}", world::process()))
}

/// Runs code of the program's, which must not unwind through the library. The panic hook ends the job before that, unless
/// the program has replaced it.
pub fn without_unwinding<T>(work: impl FnOnce() -> T) -> T {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|_| fail("it has panicked"))
}
