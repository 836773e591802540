//! What every entry point does around its expression.

use crate::abi::Abi;
use crate::code;
use crate::kind::{Kind, Serves};
use std::backtrace::Backtrace;
use std::convert::Infallible;
use std::io::Write;
use std::mem::{ManuallyDrop, MaybeUninit};
use tutti_mpi::buffer::device;
use tutti_mpi::errhandler::Action;
use tutti_mpi::thread::{self, InCall};
use tutti_mpi::{Error, Handle, Result, lock, raise, report};
use tutti_tools::hook;

/// A call that is under way, with the object lock if it needs that.
struct Entered {
    _held: Option<lock::Held>,
    _in_call: InCall,
}

#[inline(always)]
fn enter(number: u32, is_concurrent: bool) -> Entered {
    let _in_call = thread::begin_call(number, !is_concurrent);
    // SAFETY: an entry point gives the program only numbers, handles and addresses.
    Entered { _held: (!is_concurrent).then(|| unsafe { lock::enter() }), _in_call }
}

/// Runs the function with the given number, if MPI is running or it works at `anytime`. `made` finds the handles that it has
/// given out, and `owner` the argument whose handler gets an error. A hook needs the object lock for every function.
#[inline(always)]
pub fn call<A: Abi, const N: usize>(
    number: u32,
    anytime: bool,
    is_concurrent: bool,
    made: impl FnOnce() -> [Option<Handle>; N],
    owner: impl FnOnce() -> Option<Handle>,
    work: impl FnOnce() -> Result,
) -> i32 {
    let is_plain = hook::is_plain();
    plain::<A>(
        number,
        is_concurrent && is_plain,
        owner,
        #[inline(always)]
        || {
            let mut stay = None;
            if !is_plain {
                hook::enter(number, anytime, &mut stay)?;
            }
            let result = work();
            if let Some(stay) = &stay {
                hook::leave(stay, &if result.is_ok() { made() } else { [None; N] });
            }
            result
        },
    )
}

/// The same without the hook, and without asking whether MPI is running.
#[inline(always)]
pub fn plain<A: Abi>(
    number: u32,
    is_concurrent: bool,
    owner: impl FnOnce() -> Option<Handle>,
    work: impl FnOnce() -> Result,
) -> i32 {
    let entered = enter(number, is_concurrent);
    match work().and_then(|()| Ok(device::take_failure()?)) {
        Ok(()) => A::MPI_SUCCESS,
        Err(error) => raise::<A>(entered, number, owner(), error),
    }
}

/// The same for a test or a probe, which the hook skips.
#[inline(always)]
pub fn skipped<A: Abi>(
    number: u32,
    is_concurrent: bool,
    owner: impl FnOnce() -> Option<Handle>,
    work: impl FnOnce() -> Result,
) -> i32 {
    plain::<A>(
        number,
        is_concurrent,
        owner,
        #[inline(always)]
        || {
            let result = work();
            hook::leave_skipped(number);
            result
        },
    )
}

/// Runs a function of the tool interface.
#[inline(always)]
pub fn tool<A: Abi>(number: u32, work: impl FnOnce() -> tutti_tools::tool::Result) -> i32 {
    let _entered = enter(number, false);
    work().map_or_else(A::number, |()| A::MPI_SUCCESS)
}

/// Runs a function that ends the process.
pub fn last(work: impl FnOnce() -> Result<Infallible>) -> ! {
    let Err(_) = work();
    unreachable!("its arguments are plain numbers")
}

/// Runs a function that returns a value and cannot fail.
#[inline(always)]
pub fn value<A, K: Kind<A>, V: Serves<A, K>>(work: impl FnOnce() -> Result<V>) -> K::C {
    let mut c = MaybeUninit::zeroed();
    // SAFETY: the place is ours, and zero is a valid number or handle.
    unsafe {
        work().and_then(|value| value.store("the result", c.as_mut_ptr())).expect("the function cannot fail");
        c.assume_init()
    }
}

#[cold]
#[inline(never)]
fn raise<A: Abi>(entered: Entered, number: u32, owner: Option<Handle>, error: Error) -> i32 {
    // SAFETY: only the handler is kept beyond it, whose count is not touched until the lock is held again.
    let held = unsafe { lock::enter() };
    let name = report::name_of_call(number);
    let code = code::encode::<A>(Some(name), &error);
    let is_of_files = name.starts_with("MPI_File_") || name.starts_with("MPI_Register_datarep");
    let owner = if is_of_files { Some(tutti_mpi::io::File::or_default(owner)) } else { owner };
    let (object, action) = raise::for_error(&error, owner);
    let handler = match action {
        Action::Return => return code,
        Action::Fatal | Action::Abort => report::fail(name, &error, A::number(error.class())),
        // The handler may throw or `longjmp`, so nothing may be left to drop while it runs. If it does, one count leaks.
        Action::Call(handler) => ManuallyDrop::new(handler),
    };
    // Where the call returns `MPI_ERR_IN_STATUS`, the handler gets the code that is in the status.
    let given = error.of_request().map_or(code, |error| code::encode::<A>(None, error));
    drop((error, held, entered));
    let left = handler(object, given);
    let _entered = enter(number, false);
    drop(ManuallyDrop::into_inner(handler));
    if left == given { code } else { left }
}

/// The loader runs it. It has a name so that the linker can be asked to keep it.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".init_array")]
static TUTTI_ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    tutti_sys::sanitizer::detect();
    abort_on_panic();
    tutti_tools::install();
    tutti_mpi::memory::install_fork_handlers();
}

/// A panic must not unwind into the program. The launcher sees the rank die, names its call and ends the job.
fn abort_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let version = env!("CARGO_PKG_VERSION");
        let report = format!(
            "tutti: internal error, which is a bug in Tutti {version}\n{panic}\n{}\n",
            Backtrace::force_capture()
        );
        let _ = std::io::stderr().write_all(report.as_bytes());
        std::process::abort();
    }));
}
