//! Files.

use crate::buffer::{Buffer, BufferMut, Derived, Lent, Plain, units};
use crate::comm::Comm;
use crate::entry::{Call, arg, calls};
use crate::error::Result;
use crate::runtime::Runtime;
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use tutti_datatype::{Named, Order};
use tutti_mpi::datatype::{self, Datatype};
use tutti_mpi::io::{self, FileCall, Mode, Place};
use tutti_mpi::{Handle, Object, error};

/// A file that the ranks of a communicator have opened together. Offsets count the bytes of this rank's view, which is the
/// whole file at first.
///
/// The calls that take `&mut self` or `self` are collective. Dropping is not, so that an error can be returned on one rank
/// alone. A file that is dropped without [`close`](Self::close) stays open until the process exits.
///
/// ```no_run
/// # tutti::run(|world| {
/// let own = [world.rank() as f64; 100];
/// let mut file = tutti::File::create(world, "result.bin")?;
/// file.write_at_all(&own, (world.rank() * size_of_val(&own)) as u64)?;
/// file.close()?;
/// # Ok(()) });
/// ```
#[must_use = "a file must be closed"]
pub struct File {
    handle: Handle,
    _runtime: Arc<Runtime>,
}

/// A number that is too great stays too great, so the library refuses it.
fn long(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

impl File {
    /// Opens a file for reading. It is collective.
    #[track_caller]
    pub fn open(comm: &Comm, path: impl AsRef<Path>) -> Result<Self> {
        Self::open_in(Mode::RDONLY, comm, path.as_ref())
    }

    /// Opens a file for reading and writing, and makes it if it does not exist. What it holds is kept. It is collective.
    #[track_caller]
    pub fn create(comm: &Comm, path: impl AsRef<Path>) -> Result<Self> {
        Self::open_in(Mode::RDWR | Mode::CREATE, comm, path.as_ref())
    }

    #[track_caller]
    fn open_in(mode: i32, comm: &Comm, path: &Path) -> Result<Self> {
        let handle = comm.collectively(calls::MPI_FILE_OPEN, |comm| {
            let name = CString::new(path.as_os_str().as_bytes())
                .map_err(|_| error!(BadFile, "the path {path:?} has a null character"))
                .inspect_err(|error| io::abstain(Some(comm.handle()), FileCall::Open, error))?;
            io::open(comm, &name, Mode(mode), None)
        })?;
        Ok(Self { handle, _runtime: comm.runtime.clone() })
    }

    #[track_caller]
    fn with<T: Send>(
        &self,
        call: Call,
        work: impl FnOnce(&Rc<io::File>) -> tutti_mpi::Result<T>,
    ) -> Result<T> {
        call.run(|| work(&io::File::get(arg("fh", self.handle))?))
    }

    #[track_caller]
    fn read<B: BufferMut + ?Sized>(
        &self,
        call: Call,
        is_collective: bool,
        buffer: &mut B,
        offset: u64,
    ) -> Result<usize> {
        self.with(call, |file| {
            let (buffer, mut status) = (Lent::to_write("buf", buffer)?, None);
            let read = io::read(file, Place::At(long(offset)), buffer.data());
            if is_collective { read.collective() } else { read }.run(&mut status)?;
            Ok(status.map_or(0, |status| status.bytes / size_of::<B::Item>()))
        })
    }

    #[track_caller]
    fn write(&self, call: Call, is_collective: bool, buffer: &(impl Buffer + ?Sized), offset: u64) -> Result {
        self.with(call, |file| {
            let buffer = Lent::to_read("buf", buffer)?;
            let write = io::write(file, Place::At(long(offset)), buffer.data());
            if is_collective { write.collective() } else { write }.run(&mut None)
        })
    }

    /// Fills the buffer, and gives the number of items, which is less at the end of the file.
    #[track_caller]
    pub fn read_at(&self, buffer: &mut (impl BufferMut + ?Sized), offset: u64) -> Result<usize> {
        self.read(calls::MPI_FILE_READ_AT, false, buffer, offset)
    }

    /// The same on all ranks together, which lets them merge their accesses.
    #[track_caller]
    pub fn read_at_all(&mut self, buffer: &mut (impl BufferMut + ?Sized), offset: u64) -> Result<usize> {
        self.read(calls::MPI_FILE_READ_AT_ALL, true, buffer, offset)
    }

    /// Writes all of the buffer's items.
    #[track_caller]
    pub fn write_at(&self, buffer: &(impl Buffer + ?Sized), offset: u64) -> Result {
        self.write(calls::MPI_FILE_WRITE_AT, false, buffer, offset)
    }

    /// The same on all ranks together, which lets them merge their accesses.
    #[track_caller]
    pub fn write_at_all(&mut self, buffer: &(impl Buffer + ?Sized), offset: u64) -> Result {
        self.write(calls::MPI_FILE_WRITE_AT_ALL, true, buffer, offset)
    }

    /// Narrows this rank's view to a block of an array of `T`, which lies row by row from the file's byte `offset` on. The array
    /// has the extents `shape`, and the block has the extents `block` and starts at the indexes `start`.
    #[track_caller]
    pub fn view_block<T: Plain>(
        &mut self,
        offset: u64,
        shape: &[usize],
        block: &[usize],
        start: &[usize],
    ) -> Result {
        self.with(calls::MPI_FILE_SET_VIEW, |file| {
            let byte = Datatype::predefined(Named::Byte);
            let describe = || {
                let have_same_length = block.len() == shape.len() && start.len() == shape.len();
                tutti_mpi::ensure!(have_same_length, Arg, "shape, block and start must have the same length");
                let [shape, block, start] =
                    [shape, block, start].map(|it| Vec::from_iter(it.iter().copied().map(long)));
                let (unit, units) = units::<T>();
                let item = Derived::new(unit, |it| datatype::contiguous(units, it, true))?;
                Derived::new(item.0, |it| datatype::subarray(&shape, &block, &start, Order::C, it, true))
            };
            let view =
                describe().inspect_err(|error| io::abstain(Some(self.handle), FileCall::SetView, error))?;
            file.set_view(Some(long(offset)), arg("etype", byte), arg("filetype", view.0), c"native", None)
        })
    }

    /// The size of the whole file in bytes.
    #[track_caller]
    pub fn size(&self) -> Result<u64> {
        self.with(calls::MPI_FILE_GET_SIZE, |file| Ok(file.size()? as u64))
    }

    /// Shortens or lengthens the file.
    #[track_caller]
    pub fn set_size(&mut self, bytes: u64) -> Result {
        self.with(calls::MPI_FILE_SET_SIZE, |file| file.set_size(long(bytes)))
    }

    /// Brings this rank's writes to storage, and lets it see those that other ranks have brought there.
    #[track_caller]
    pub fn sync(&mut self) -> Result {
        self.with(calls::MPI_FILE_SYNC, |file| file.sync())
    }

    /// Closes the file.
    #[track_caller]
    pub fn close(mut self) -> Result {
        calls::MPI_FILE_CLOSE.run(|| io::close(arg("fh", &mut self.handle)))
    }
}
