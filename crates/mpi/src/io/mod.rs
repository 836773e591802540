//! Files. Nothing is cached: every host can read what a call has written when it completes.
//!
//! [`access`] checks a read or write and finds its place in the [`view`]. It goes through [`datarep`] if it is converted,
//! through [`two_phase`] if the ranks do better together, or else [`independent`], and ends in [`device`].

mod abstain;
mod access;
mod aggregators;
mod agree;
mod coverage;
mod datarep;
mod device;
mod hints;
mod identity;
mod independent;
mod mode;
mod open;
mod pointer;
mod shared;
mod two_phase;
mod view;
mod worker;

pub use crate::coll::FileCall;
pub use abstain::abstain;
pub use access::{Place, read, write};
pub use datarep::{ConversionFn, ExtentFn, register_datarep};
pub use mode::Mode;
pub use open::{close, delete, open};
pub use pointer::Whence;
pub use tutti_sys::remote::Direction;
pub(crate) use worker::is_working;

use crate::coll::Team;
use crate::coll::team;
use crate::comm::Comm;
use crate::datatype::Datatype;
use crate::endpoint::note_activity;
use crate::errhandler::{self, Errhandler};
use crate::handle::Kind;
use crate::info::Info;
use crate::lock::Guarded;
use crate::progress::yield_now;
use crate::table::Registry;
use crate::{Arg, Handle, Object, Result};
use access::Split;
use device::Device;
use hints::Hints;
use shared::Shared;
use std::cell::{Cell, LazyCell, RefCell};
use std::ffi::{CStr, CString};
use std::rc::Rc;
use tutti_engine::Context;
use tutti_sys::arc::BiasedArc;
use view::View;

static FILES: Registry<File> = registry!(File);
/// The handler of `MPI_FILE_NULL`, which new files inherit.
static DEFAULT_ERRHANDLER: Guarded<LazyCell<errhandler::Slot>> = guarded!(LazyCell::new(|| {
    let slot = errhandler::Slot::default();
    slot.set(Errhandler::find(Errhandler::RETURN).expect("it is predefined"));
    slot
}));
/// A file whose closing has just failed, and its handler, until the error is raised.
static BADLY_CLOSED: Guarded<Cell<Option<(Handle, errhandler::Slot)>>> = guarded!(Cell::new(None));

/// Whether an access to an open file is under way. Each holds a reference.
pub(crate) fn is_busy() -> bool {
    FILES.borrow().iter().any(|(_, file)| Rc::strong_count(file) > 1)
}

/// For reports: the communicator of an open file, which is named after it.
pub(crate) fn comm_with_context(context: Context) -> Option<BiasedArc<Comm>> {
    let files = FILES.borrow();
    files.iter().map(|(_, file)| &file.comm).find(|comm| comm.has_context(context)).cloned()
}

/// Gives whatever else this rank has to do a turn.
fn pause() -> impl Future<Output = ()> {
    note_activity();
    yield_now()
}

pub struct File {
    handle: Cell<Handle>,
    /// A duplicate of the user's.
    comm: BiasedArc<Comm>,
    mode: Mode,
    device: Device,
    hints: RefCell<Rc<Hints>>,
    view: RefCell<Rc<View>>,
    /// The individual file pointer, in etypes.
    pointer: Cell<i64>,
    shared: Shared,
    is_atomic: Cell<bool>,
    split: Cell<Option<Split>>,
    errhandler: errhandler::Slot,
}

impl Object for File {
    fn registry() -> &'static Registry<Self> {
        &FILES
    }
}

impl File {
    /// Stands for `MPI_FILE_NULL` as the object of an error.
    const DEFAULT: Handle = Handle::last(Kind::File);

    /// What an error in a call of this chapter is raised on: its file, or `MPI_FILE_NULL` if it has no valid one.
    pub fn or_default(file: Option<Handle>) -> Handle {
        file.filter(|&file| Self::find(file).is_some()).unwrap_or(Self::DEFAULT)
    }

    /// The handle that a file's error handler sees, and the handler.
    pub(crate) fn handler(file: Handle) -> (Handle, errhandler::Slot) {
        if let Some((_, slot)) = BADLY_CLOSED.take().filter(|&(closed, _)| closed == file) {
            return (Handle::NULL, slot);
        }
        Self::find(file)
            .map_or_else(|| (Handle::NULL, DEFAULT_ERRHANDLER.clone()), |it| (file, it.errhandler.clone()))
    }

    pub fn errhandler(file: Option<&Rc<Self>>) -> &errhandler::Slot {
        file.map_or(&DEFAULT_ERRHANDLER, |file| &file.errhandler)
    }

    pub fn owner(file: Option<&Rc<Self>>) -> Handle {
        file.map_or(Self::DEFAULT, |file| file.handle.get())
    }

    fn first_step(&self, call: FileCall) -> Team<'_> {
        agree::first_step(&self.comm, call)
    }

    pub fn group(&self) -> Result<Handle> {
        crate::group::publish(self.comm.group().clone())
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn size(&self) -> Result<usize> {
        self.device.size()
    }

    pub fn set_size(&self, size: i64) -> Result {
        self.change_size(FileCall::SetSize, size, "resized", tutti_sys::file::File::resize)
    }

    pub fn preallocate(&self, size: i64) -> Result {
        self.change_size(FileCall::Preallocate, size, "preallocated", tutti_sys::file::File::preallocate)
    }

    fn change_size(
        &self,
        call: FileCall,
        size: i64,
        verb: &str,
        change: fn(&tutti_sys::file::File, usize) -> std::io::Result<()>,
    ) -> Result {
        let check = || {
            ensure!(size >= 0, Arg, "size is {size}, but must not be negative");
            self.mode.ensure_allows(Direction::Write)?;
            self.mode.ensure_random_access()
        };
        agree::on_same(self.first_step(call), check(), "size", size)?;
        let is_first = self.comm.rank() == 0;
        agree::on(
            team::blocking(&self.comm),
            if is_first { self.device.call(verb, |file| change(file, size as usize)) } else { Ok(()) },
        )
    }

    /// Waits for the other ranks, since they may have written this one's data.
    pub fn sync(&self) -> Result {
        let synced = if self.mode.has(Mode::RDONLY) { Ok(()) } else { self.device.sync() };
        agree::on(self.first_step(FileCall::Sync), synced)
    }

    pub fn is_atomic(&self) -> bool {
        self.is_atomic.get()
    }

    pub fn set_atomicity(&self, flag: bool) -> Result {
        agree::on_same(self.first_step(FileCall::SetAtomicity), Ok(()), "flag", flag.into())?;
        self.is_atomic.set(flag);
        Ok(())
    }

    pub fn info(&self) -> Info {
        let info = self.hints().report();
        info.set(crate::alloc_kinds::PROVIDED, &crate::session::alloc_kinds_of(self.comm.group()));
        info.set("filename", self.device.name());
        info
    }

    pub fn set_info(&self, info: Option<&Rc<Info>>) -> Result {
        self.hints.replace(Rc::new(self.hints().updated(self.first_step(FileCall::SetInfo), Ok(info))?));
        Ok(())
    }

    fn hints(&self) -> Rc<Hints> {
        self.hints.borrow().clone()
    }

    fn view(&self) -> Rc<View> {
        self.view.borrow().clone()
    }

    /// A displacement of `None` is `MPI_DISPLACEMENT_CURRENT`.
    pub fn set_view(
        &self,
        disp: Option<i64>,
        etype: Arg<Handle>,
        filetype: Arg<Handle>,
        datarep: &CStr,
        info: Option<&Rc<Info>>,
    ) -> Result {
        // This also waits until no rank moves the shared pointer any more.
        let hints = self.hints().updated(self.first_step(FileCall::SetView), Ok(info))?;
        let make = || {
            let disp = match (disp, self.mode.has(Mode::SEQUENTIAL)) {
                (Some(disp), false) => disp,
                (None, true) => self.view().byte_offset(self.shared.pointer()?)?,
                (None, false) => {
                    return Err(error!(
                        Arg,
                        "disp is MPI_DISPLACEMENT_CURRENT, which needs MPI_MODE_SEQUENTIAL"
                    ));
                }
                (Some(disp), true) => {
                    let why = "but must be MPI_DISPLACEMENT_CURRENT with MPI_MODE_SEQUENTIAL";
                    return Err(error!(Arg, "disp is {disp}, {why}"));
                }
            };
            View::new(disp, etype, filetype, datarep, !self.mode.has(Mode::RDONLY))
        };
        let view = make();
        agree::on(team::blocking(&self.comm), view.as_ref().map(drop).map_err(Clone::clone))?;
        self.view.replace(Rc::new(view?));
        self.hints.replace(Rc::new(hints));
        self.pointer.set(0);
        self.move_shared_pointer(|| Ok(0))
    }

    /// The displacement, the etype, the filetype and the representation.
    pub fn get_view(&self) -> Result<(usize, Handle, Handle, CString)> {
        self.view().publish()
    }

    pub fn type_extent(&self, datatype: &Datatype) -> Result<isize> {
        Ok(self.view().datarep.layout(datatype)?.extent())
    }

    pub fn byte_offset(&self, offset: i64) -> Result<i64> {
        self.view().byte_offset(offset)
    }
}
