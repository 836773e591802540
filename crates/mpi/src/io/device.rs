//! One rank's open file, and the system's failures in MPI's terms.

use super::identity::Identity;
use super::worker::{self, Batch};
use super::{Direction, Mode};
use crate::{Class, Error, Result, lock};
use std::cell::Cell;
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use tutti_datatype::StridedRun;
use tutti_sys::caching::{self, Caching};
use tutti_sys::file::{self, File};
use tutti_sys::striping::{self, Stripes};
use tutti_transport::{Bytes, start_of};

/// The most strided runs that are kept at a time.
const BATCH: usize = 4096;

pub struct Device {
    file: File,
    /// As the user gave it.
    name: String,
    /// Absolute, since the program may change its directory.
    path: PathBuf,
    /// Whether the file's entry in its directory may not be durable yet.
    is_new: Cell<bool>,
}

pub struct Facts {
    pub size: u64,
    pub layout: Layout,
    pub identity: Identity,
}

/// How the file lies on its file system.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    /// The length of write that the file system prefers. On a parallel one it is that of a stripe.
    pub block: i64,
    pub is_parallel: bool,
    /// Only Lustre tells them.
    pub stripes: Option<Stripes>,
}

impl Layout {
    pub fn to_words(self) -> [i64; 4] {
        let Stripes { unit, count } = self.stripes.unwrap_or_default();
        [self.block, self.is_parallel.into(), unit.into(), count.into()]
    }

    pub fn from_words(words: &[i64]) -> Self {
        let stripes = (words[2] > 0).then_some(Stripes { unit: words[2] as u32, count: words[3] as u16 });
        Self { block: stripes.map_or(words[0], |it| it.unit.into()), is_parallel: words[1] != 0, stripes }
    }
}

/// What a new file is to be like.
#[derive(Clone, Copy)]
pub struct Wishes {
    pub permissions: u32,
    pub stripes: Option<Stripes>,
}

/// Which thread makes the system calls of an operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Thread {
    Caller,
    Worker,
}

fn explain(name: &str, verb: &str, cause: io::Error) -> Error {
    let class = match cause.kind() {
        ErrorKind::NotFound => Class::NoSuchFile,
        ErrorKind::PermissionDenied => Class::Access,
        ErrorKind::ReadOnlyFilesystem => Class::ReadOnly,
        ErrorKind::AlreadyExists => Class::FileExists,
        ErrorKind::StorageFull => Class::NoSpace,
        ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => Class::Quota,
        ErrorKind::ResourceBusy | ErrorKind::ExecutableFileBusy => Class::FileInUse,
        ErrorKind::IsADirectory | ErrorKind::NotADirectory | ErrorKind::InvalidFilename => Class::BadFile,
        _ if cause.raw_os_error() == Some(libc::ELOOP) => Class::BadFile,
        _ => Class::Io,
    };
    Error::new(class, format_args!("\"{name}\" cannot be {verb}: {cause}"))
}

/// `may_be_cached` is false for a name that is known to be on a coherent file system.
pub fn delete(path: &Path, may_be_cached: bool) -> Result {
    lock::unlocked(|| {
        if may_be_cached {
            caching::revalidate(path);
        }
        fs::remove_file(path)
    })
    .map_err(|cause| explain(&path.to_string_lossy(), "deleted", cause))
}

impl Device {
    pub fn open(path: &Path, mode: Mode, wishes: Wishes) -> Result<(Self, Facts)> {
        let (name, creates) = (path.to_string_lossy().into_owned(), mode.has(Mode::CREATE));
        let mut options = OpenOptions::new();
        options.read(!mode.has(Mode::WRONLY)).write(!mode.has(Mode::RDONLY)).mode(wishes.permissions);
        options.create(creates).create_new(creates && mode.has(Mode::EXCL));
        let opened = lock::unlocked(|| {
            caching::revalidate(path);
            if let Some(stripes) = wishes.stripes.filter(|_| creates)
                && stripes.create(path, &options)?
            {
                options.create_new(false);
            }
            let (file, path) = (options.open(path)?, std::path::absolute(path)?);
            let metadata = file.metadata()?;
            if metadata.is_dir() {
                return Err(io::Error::from_raw_os_error(libc::EISDIR));
            }
            let is_parallel = striping::is_parallel(&file);
            let stripes = is_parallel.then(|| Stripes::of(&file)).flatten();
            let layout = Layout { block: metadata.blksize() as i64, is_parallel, stripes };
            let file = File::new(file, &metadata);
            let identity = Identity::new(&path, metadata.is_file().then(|| metadata.ino()), file.caching());
            let size = if identity.is_cached { file.size()? as u64 } else { metadata.len() };
            Ok((file, path, Facts { size, layout, identity }))
        });
        let (file, path, facts) = opened.map_err(|cause| explain(&name, "opened", cause))?;
        Ok((Self { file, name, path, is_new: Cell::new(creates) }, facts))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes system calls that may block. `verb` says what is done to the file.
    pub fn call<T>(&self, verb: &str, work: impl FnOnce(&File) -> io::Result<T> + Send) -> Result<T> {
        let file = &self.file;
        lock::unlocked(|| work(file)).map_err(|cause| explain(&self.name, verb, cause))
    }

    pub fn size(&self) -> Result<usize> {
        self.call("measured", File::size)
    }

    pub fn sync(&self) -> Result {
        let directory = self.path.parent().filter(|_| self.is_new.get());
        self.call("synchronised", |file| {
            // A directory may be written without being readable.
            let directory = directory.and_then(|path| fs::File::open(path).ok());
            file.sync().and_then(|()| directory.iter().try_for_each(file::sync))
        })?;
        self.is_new.set(false);
        Ok(())
    }

    pub fn is_cached(&self) -> bool {
        self.file.caching() != caching::Caching::Coherent
    }

    pub fn close(self) -> Result {
        let Self { file, name, .. } = self;
        lock::unlocked(|| file.close()).map_err(|cause| explain(&name, "closed", cause))
    }

    /// Moves each strided run of the file to or from its memory, which has no gaps. Gives the bytes before the end of
    /// the file.
    pub async fn transfer(
        &self,
        thread: Thread,
        direction: Direction,
        mut pieces: impl Iterator<Item = (StridedRun, &Bytes)>,
    ) -> Result<usize> {
        // Even a brief call takes a round trip to a server.
        let (is_remote, mut done) = (self.file.caching() != Caching::Coherent, 0);
        loop {
            let mut batch = Batch::new(&self.file, direction);
            for (strided_run, memory) in pieces.by_ref().take(BATCH) {
                assert!(memory.len() == strided_run.size());
                // SAFETY: the file and the memory are borrowed until the batch has run, since no operation is abandoned.
                unsafe { batch.push(strided_run, start_of(memory)) };
            }
            let len = batch.len();
            let moved = match thread {
                _ if len == 0 => return Ok(done),
                Thread::Worker if done > 0 || !batch.is_brief() || is_remote => worker::run(batch).await,
                _ => lock::unlocked(|| batch.run()),
            };
            let moved = moved.map_err(|cause| self.failure(direction, cause))?;
            done += moved;
            if moved < len {
                return Ok(done);
            }
        }
    }

    /// The same for one run of the file, on the caller's thread.
    #[inline(always)]
    pub fn transfer_run(&self, direction: Direction, offset: usize, memory: &Bytes) -> Result<usize> {
        let (file, start, len) = (&self.file, start_of(memory).expose_provenance(), memory.len());
        let moved = lock::unlocked(
            #[inline(always)]
            || {
                let start = std::ptr::with_exposed_provenance_mut(start);
                // SAFETY: the memory is borrowed.
                file.access(
                    direction,
                    offset..offset + len,
                    #[inline(always)]
                    |it| unsafe { it.run(offset, start, len) },
                )
            },
        );
        moved.map_err(|cause| self.failure(direction, cause))
    }

    #[cold]
    fn failure(&self, direction: Direction, cause: io::Error) -> Error {
        explain(&self.name, if direction == Direction::Read { "read" } else { "written" }, cause)
    }

    /// Fills `memory` from `offset` on, as far as the file goes.
    pub async fn read(&self, thread: Thread, offset: usize, memory: &Bytes) -> Result<usize> {
        let whole = (StridedRun::run(offset as isize, memory.len()), memory);
        self.transfer(thread, Direction::Read, std::iter::once(whole)).await
    }
}
