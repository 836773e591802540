//! The hook around every call, for what looks at a whole run: the checker, the profile, recordings and the sanitizers.
//!
//! An entry point asks [`is_plain`] in place of asking whether MPI is running, so the hook costs nothing while it is off.

use crate::caller::{self, Call, locate};
use crate::{check, profile, replay};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use tutti_job::is_poll;
use tutti_mpi::progress::skipping::{self, Skipped};
use tutti_mpi::{Handle, Result, lock, world};
use tutti_sys::sanitizer;

static IS_PLAIN: AtomicBool = AtomicBool::new(false);
/// Only the profile is hooked in. Relaxed, for the same reason.
static ONLY_MEASURES: AtomicBool = AtomicBool::new(false);

/// What an entry point keeps from [`enter`] to [`leave`].
#[repr(u8)]
pub enum Stay {
    Located(Call, Option<profile::Span>),
    /// A poll that the profile skips, with its function's number. There is none under a sanitizer.
    Skipped(u32),
    /// Only a sanitizer needs to know when it ends.
    Unlocated,
}

/// Whether MPI is running and nothing is hooked in. It may be asked without the lock.
#[inline(always)]
pub fn is_plain() -> bool {
    // Relaxed: it changes only in calls that the program must order itself.
    IS_PLAIN.load(Relaxed)
}

/// For when MPI, the checker or the profile has started or stopped running.
pub(crate) fn update() {
    let is_free = world::is_running() && !check::is_on() && !replay::is_on();
    IS_PLAIN.store(is_free && !profile::is_on(), Relaxed);
    ONLY_MEASURES.store(is_free && profile::is_on(), Relaxed);
}

/// For a poll that is not plain: whether it may go without [`enter`], and without the lock. It then ends with [`leave_skipped`].
#[inline(always)]
pub fn skips_poll() -> bool {
    ONLY_MEASURES.load(Relaxed) && skipping::begin()
}

#[inline(always)]
pub fn leave_skipped(number: u32) {
    match skipping::end() {
        Skipped::InVain => {}
        Skipped::Last(time) => count(number, Some(time)),
        Skipped::Found => count(number, None),
    }
}

/// The start of a call that is not plain. There is no stay if it only runs outside the life of MPI.
#[cold]
#[inline(never)]
pub fn enter(number: u32, anytime: bool, stay: &mut Option<Stay>) -> Result {
    // This much takes no frame. A sanitizer turns the checker on, and a recording needs nothing here.
    if !world::is_running() || check::is_on() {
        attend(number, anytime, stay)
    } else if profile::is_on() {
        measure(number, stay)
    } else {
        Ok(())
    }
}

#[inline(never)]
fn measure(number: u32, stay: &mut Option<Stay>) -> Result {
    skipping::interrupt();
    if is_poll(number) && skipping::begin() {
        *stay = Some(Stay::Skipped(number));
    } else {
        begin(number, stay);
    }
    Ok(())
}

#[inline(never)]
fn attend(number: u32, anytime: bool, stay: &mut Option<Stay>) -> Result {
    if !anytime {
        world::ensure_running()?;
    }
    if sanitizer::is_present() {
        sanitizer::enter();
        *stay = Some(Stay::Unlocated);
    }
    if !world::is_running() {
        return Ok(());
    }
    check::enter(number);
    if profile::is_on() && !sanitizer::is_present() {
        return measure(number, stay);
    }
    // Most polls find nothing, so the checker locates only those that do.
    if profile::is_on() || check::is_on() && !is_poll(number) {
        begin(number, stay);
    }
    Ok(())
}

#[inline(never)]
fn begin(number: u32, stay: &mut Option<Stay>) {
    let call = caller::begin(number);
    *stay = Some(Stay::Located(call, profile::is_on().then(|| profile::enter(call)).flatten()));
}

/// The end of that call, with the handles that it has given to the program.
#[cold]
#[inline(never)]
pub fn leave(stay: &Stay, made: &[Option<Handle>]) {
    match *stay {
        Stay::Located(call, ref interrupted) => end(call, interrupted, made),
        Stay::Skipped(number) => leave_skipped(number),
        Stay::Unlocated => leave_sanitizer(),
    }
}

#[inline(never)]
fn end(call: Call, interrupted: &Option<profile::Span>, made: &[Option<Handle>]) {
    if profile::is_on() {
        profile::leave(call, interrupted);
    }
    if check::is_on() {
        check::leave(call, made);
    }
    if sanitizer::is_present() {
        leave_sanitizer();
    }
}

#[inline(never)]
fn leave_sanitizer() {
    sanitizer::leave();
}

#[cold]
#[inline(never)]
fn count(number: u32, vain_for: Option<u64>) {
    lock::hold(|| profile::count(locate(number).call, vain_for));
}
