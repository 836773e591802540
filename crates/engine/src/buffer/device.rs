//! Buffers on a GPU, as [`Buffer`] sees them.
//!
//! Reading and writing a buffer cannot fail, so that the protocols need not know of GPUs and always run to their end. If the
//! driver fails a write, its error is kept, and is returned by the MPI call that was under way. The bytes of a failed read could
//! reach other ranks as if they were data, so it ends the job, unless its caller has asked in a way that can fail.

use super::copy::pieces;
use super::{Buffer, Shape, tenants};
use crate::error::{Error, ErrorKind, Result};
use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, ThreadId};
use tutti_datatype::Plan;
pub use tutti_gpu::watch::is_doubtful;
use tutti_gpu::watch::{self, Watch};
pub use tutti_gpu::{Copying, IpcHandle};
use tutti_gpu::{Direction, Export, Gpus, Memory, Options, Pipeline, Stream, Tenancy, host};
use tutti_job::{Job, Settings};
use tutti_sys::arc::BiasedArc;
use tutti_transport::{Bytes, Span};

/// What passes at a time between a GPU and host memory with gaps.
const PIECE: usize = 64 << 10;

/// What is needed to find the driver and start using it.
struct Setup {
    watch: Watch,
    /// `None` if the user has turned GPUs off.
    options: Option<Options>,
    warn: fn(&str),
}

static SETUP: Mutex<Option<Setup>> = Mutex::new(None);
/// Set once the program has loaded the driver. An error says why that is not used.
static GPUS: OnceLock<std::result::Result<Gpus, &str>> = OnceLock::new();
/// Relaxed: it is set before MPI starts.
static IS_HOST_ONLY: AtomicBool = AtomicBool::new(false);
static FAIL: OnceLock<fn(Error) -> !> = OnceLock::new();
/// The driver's errors that no call has returned yet, each with the thread whose call must return it, or `None` for any.
static FAILURES: Mutex<Vec<(Option<ThreadId>, Error)>> = Mutex::new(Vec::new());
/// Whether that list has entries. It is written only under the list's lock.
static HAS_FAILURES: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_PROGRESS_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Until this is called, every buffer counts as the host's. Later calls count until the driver has been found. `warn`
/// hears why GDRCopy cannot be used.
pub fn configure(settings: &Settings, warn: fn(&str)) {
    let options = settings.gpu.then(|| Options {
        shares_memory: settings.gpu_ipc,
        shares_descriptors: settings.gpu_descriptors,
        tenancy: if settings.gpu_sharing { tenants::tenancy } else { |_| Tenancy::Alone },
        places: tenants::places,
        kept_mappings: settings.gpu_mappings as usize,
        gdrcopy: settings.gdrcopy.then(|| settings.gdrcopy_library.clone()),
    });
    if tutti_sys::modules::ensure_loadable("the CUDA driver").is_err() {
        keep_to_host();
    }
    let mut setup = SETUP.lock().unwrap();
    let watch = setup.take().map(|setup| setup.watch).unwrap_or_default();
    *setup = Some(Setup { watch, options, warn });
}

/// For a program whose buffers are all on the host. The driver is not looked for, which takes a lock for each buffer where Tutti
/// is no shared library.
pub fn keep_to_host() {
    GPUS.get_or_init(|| Err("this program can use only the host's memory"));
    IS_HOST_ONLY.store(true, Relaxed);
}

/// For the start of the engine. `fail` ends the job.
pub fn join(job: &'static Job, rank: usize, settings: &Settings, fail: fn(Error) -> !) {
    tenants::join(job, rank, settings);
    FAIL.get_or_init(|| fail);
    gpus();
}

#[cold]
pub(crate) fn fail(cause: tutti_gpu::Error) -> ! {
    let text = format_args!(
        "a buffer is on a GPU, and {cause}; other ranks may depend on its data, so the job cannot go on"
    );
    FAIL.get().expect("there are no buffers before the engine has started")(Error::new(
        ErrorKind::Device,
        text,
    ))
}

/// 0 if no buffer can be on a GPU, and otherwise a number with the top bit set.
#[inline(always)]
pub fn alarm() -> usize {
    if watch::suspicion() == 0 || IS_HOST_ONLY.load(Relaxed) { 0 } else { usize::MAX }
}

/// The driver's first error on this thread, or on a progress thread, since the last time that this was asked.
#[inline(always)]
pub fn take_failure() -> Result {
    #[cold]
    #[inline(never)]
    fn take() -> Result {
        let (mut failures, own) = (FAILURES.lock().unwrap(), thread::current().id());
        let taken: Vec<_> =
            failures.extract_if(.., |(thread, _)| thread.is_none_or(|it| it == own)).collect();
        HAS_FAILURES.store(!failures.is_empty(), Relaxed);
        taken.into_iter().next().map_or(Ok(()), |(_, error)| Err(error))
    }
    // A thread sees its own store, and sees a progress thread's once it sees that the transfer has ended.
    if HAS_FAILURES.load(Relaxed) { take() } else { Ok(()) }
}

/// For a thread that makes no MPI calls itself. The next call on any thread returns the errors that it meets.
pub fn become_progress_thread() {
    IS_PROGRESS_THREAD.set(true);
}

pub(crate) fn note_failure(result: tutti_gpu::Result) {
    let Err(cause) = result else { return };
    let thread = (!IS_PROGRESS_THREAD.get()).then(|| thread::current().id());
    let mut failures = FAILURES.lock().unwrap();
    if failures.iter().all(|(other, _)| *other != thread) {
        failures.push((thread, explain("the buffer", cause)));
        HAS_FAILURES.store(true, Relaxed);
    }
}

fn explain(name: &str, cause: tutti_gpu::Error) -> Error {
    match cause {
        tutti_gpu::Error::Driver(cause) => {
            Error::new(ErrorKind::Device, format_args!("{name} is on a GPU, and {cause}"))
        }
        tutti_gpu::Error::Layout(cause) => Error::new(ErrorKind::Buffer, format_args!("{name} {cause}")),
    }
}

/// `None` until the program has loaded the driver.
fn gpus() -> Option<&'static Gpus> {
    if let Some(gpus) = GPUS.get() {
        return gpus.as_ref().ok();
    }
    let mut setup = SETUP.lock().unwrap();
    let Setup { watch, options, warn } = setup.as_mut()?;
    // Another thread may have found the driver while this one waited for the lock.
    if GPUS.get().is_none() {
        let path = watch.look()?;
        GPUS.get_or_init(|| {
            let options = options.clone().ok_or("TUTTI_GPU is off")?;
            Gpus::new(&path, options, *warn).ok_or("the CUDA driver is older than version 11")
        });
    }
    GPUS.get()?.as_ref().ok()
}

/// Why the address cannot be used, if the program has a driver that is not used, and the processor cannot reach it.
fn why_unserved(address: usize) -> Option<&'static str> {
    let &why = GPUS.get()?.as_ref().err()?;
    (!host::surely_has(address) && !host::can_read(address)).then_some(why)
}

fn ensure_served(name: &str, address: usize) -> Result {
    why_unserved(address).map_or(Ok(()), |why| {
        Err(Error::new(
            ErrorKind::Buffer,
            format_args!("{name} is not in the host's memory, and a GPU's cannot be used: {why}"),
        ))
    })
}

/// The program's `cudaStream_t`, or why it cannot be used.
///
/// # Safety
/// As for [`Gpus::stream`].
pub unsafe fn stream(handle: usize) -> std::result::Result<Stream, String> {
    let why_not =
        || GPUS.get().and_then(|it| it.as_ref().err().copied()).unwrap_or("the CUDA driver is not loaded");
    // SAFETY: the caller's contract.
    unsafe { gpus().ok_or_else(why_not)?.stream(handle) }.map_err(|cause| cause.to_string())
}

/// That of the GPU which the program has chosen by now, if it has.
pub(crate) fn pci_address() -> Option<String> {
    gpus()?.pci_address()
}

/// Whether buffers may be on a GPU, should the program allocate any.
pub fn is_supported(settings: &Settings) -> bool {
    settings.gpu && tutti_gpu::has_driver()
}

/// Whether the program has loaded the driver.
pub fn is_in_use() -> bool {
    gpus().is_some() && tutti_gpu::has_driver()
}

/// Lets go of pinned pages, and of the memory of other ranks before they can free it.
pub fn finalize() {
    GPUS.get().into_iter().flatten().for_each(Gpus::unmap_all);
}

/// Lets go of a window's memory that the process `owner` has shared.
pub fn unmap(owner: u32, handle: &IpcHandle) {
    GPUS.get().into_iter().flatten().for_each(|gpus| gpus.unmap(owner, handle));
}

/// Waits for the program's copies to the buffers that are still in use, where the driver does not.
#[inline(never)]
pub fn await_copies() {
    GPUS.get().into_iter().flatten().for_each(|gpus| note_failure(gpus.settle_again()));
}

/// Whether the processor cannot read or write what the argument `name` points to.
#[inline(always)]
pub fn is_out_of_reach(name: &str, address: usize) -> Result<bool> {
    #[cold]
    #[inline(never)]
    fn look_up(name: &str, address: usize) -> Result<bool> {
        let Some(gpus) = gpus() else { return Ok(why_unserved(address).is_some()) };
        gpus.is_out_of_reach(address).map_err(|cause| explain(name, cause))
    }
    if alarm() == 0 { Ok(false) } else { look_up(name, address) }
}

/// The `count` elements at `base`, unless all are on the host. They lie within `span`. With `is_absolute`, the plan's offsets
/// are addresses.
///
/// # Safety
/// As for [`Buffer::from_plan`].
pub unsafe fn locate(
    name: &str,
    base: usize,
    is_absolute: bool,
    count: usize,
    plan: &BiasedArc<Plan>,
    span: Range<usize>,
) -> Result<Option<Buffer>> {
    let Some(gpus) = gpus() else { return ensure_served(name, span.start).map(|()| None) };
    let len = count * plan.size();
    // SAFETY: the caller's contract.
    let found = unsafe {
        match plan.dense(count) {
            Some(_) => gpus.locate(span.start, len, None, span).or_else(|cause| match cause {
                // Absolute addresses may name allocations that happen to lie end to end.
                tutti_gpu::Error::Layout(_) if is_absolute => gpus.locate_runs(base, plan, 0..len),
                _ => Err(cause),
            }),
            None if is_absolute => gpus.locate_runs(base, plan, 0..len),
            None => gpus.locate(base, len, Some(plan), span),
        }
    };
    Ok(found.map_err(|cause| explain(name, cause))?.map(|memory| Buffer::on_device(OnDevice::new(memory))))
}

/// The same for a part of a window.
#[cold]
#[inline(never)]
pub(crate) fn locate_part(
    base: usize,
    plan: Option<&BiasedArc<Plan>>,
    part: Range<usize>,
) -> Result<Option<Arc<OnDevice>>> {
    if part.is_empty() {
        return Ok(None);
    }
    let Some(gpus) = gpus() else {
        let first =
            plan.and_then(|plan| plan.runs(part.start, 1).next()).map_or(part.start as isize, |run| run.0);
        return ensure_served("the window", base.wrapping_add_signed(first)).map(|()| None);
    };
    // SAFETY: the contract of `Buffer::from_plan`.
    let found = unsafe {
        match plan {
            None => gpus.locate(base, part.end, None, base + part.start..base + part.end),
            Some(plan) => gpus.locate_runs(base, plan, part),
        }
    };
    let of_window = |memory| Arc::new(OnDevice { is_window: true, ..OnDevice::whole(memory) });
    Ok(found.map_err(|cause| explain("the window", cause))?.map(of_window))
}

pub(crate) struct OnDevice {
    pub memory: Memory,
    pipeline: Mutex<Option<Pipeline>>,
    _export: Option<Export>,
    /// Why a write to this buffer, or to another part of the same one, has failed. Reading it fails from then on.
    spoilage: Arc<OnceLock<tutti_gpu::Error>>,
    /// Later accesses to a window get other buffers, which would not know of that.
    is_window: bool,
}

impl Buffer {
    pub(crate) fn as_on_device(&self) -> Option<&OnDevice> {
        if let Shape::Device(device) = &*self.shape { Some(device) } else { None }
    }

    /// If this buffer is on a GPU, the same for one message of `len` bytes, which are read or written once and in order. With
    /// a `peer` of this node, also what opens it to that while it lasts.
    pub(crate) fn streamed_from_device(
        &self,
        len: usize,
        peer: Option<u32>,
    ) -> Option<(Self, Option<IpcHandle>)> {
        let device = self.as_on_device()?;
        let export = peer.filter(|_| device.soundness().is_ok()).and_then(|peer| device.memory.export(peer));
        let handle = export.as_ref().map(|export| export.handle);
        let pipeline = Mutex::new(Some(Pipeline::new(device.memory.clone(), 0..len)));
        let streamed = OnDevice { pipeline, _export: export, ..device.with_memory(device.memory.clone()) };
        Some((Self::on_device(Arc::new(streamed)), handle))
    }

    /// For a buffer from [`Self::streamed_from_device`] with bytes left: how many of them can be read without a failure.
    pub(crate) fn prepare_reading(&self) -> tutti_gpu::Result<usize> {
        let device = self.as_on_device().expect("it is on a GPU");
        device.soundness()?;
        device.pipeline.lock().unwrap().as_mut().expect("only a failed write ends it").prepare()
    }

    /// A copy on the host of a buffer on a GPU, unless there is no memory for one.
    pub(crate) fn try_staging(&self) -> Option<tutti_gpu::Result<Self>> {
        let copy = Self::scratch(self.len).ok()?;
        Some(try_copy(&copy, self, self.len).map(|()| copy))
    }

    /// Starts to copy `len` bytes to or from what `peer` has opened, if this buffer is on a GPU that reaches it.
    pub(crate) fn start_copy(
        &self,
        direction: Direction,
        peer: u32,
        handle: &IpcHandle,
        len: usize,
    ) -> Option<Box<Copying>> {
        let OnDevice { memory, .. } =
            self.as_on_device().filter(|it| direction == Direction::Unpack || it.soundness().is_ok())?;
        // SAFETY: the handle has come with a frame for that much, and the peer lends it until it hears of the copy's end.
        let theirs = unsafe { memory.open(peer, handle, 0..len) }?;
        memory.start_copy(direction, &theirs, len).ok().map(Box::new)
    }

    /// The first `len` bytes for a fabric, if they have no gaps, and on a GPU are of a kind that a card can reach.
    pub(crate) fn for_fabric(&self, len: usize) -> Option<Span> {
        let Some(device) = self.as_on_device() else {
            return self.dense().map(|_| self.slice(0, len).span());
        };
        let gpu =
            device.memory.device_for_fabric().filter(|_| device.soundness().is_ok() && len <= self.len)?;
        // SAFETY: the constructor vouches for the memory while any transfer of it is under way.
        Some(unsafe { Span::on_gpu(device.memory.place().0, len, gpu) })
    }

    /// What opens this buffer where it lies, if it is on a GPU that can share it so.
    pub fn lend(&self) -> Option<IpcHandle> {
        self.as_on_device().filter(|it| it.soundness().is_ok())?.memory.lend()
    }

    /// The `len` bytes that `owner` has given `handle` for, if this buffer is on a GPU that reaches them. The owner must wait
    /// until it hears that the result has been dropped.
    pub fn borrow_beside(&self, owner: u32, handle: &IpcHandle, len: usize) -> Option<Self> {
        // SAFETY: the handle is from `lend` for that much, and the protocols keep the owner waiting, as for any direct copy.
        Some(Self::on_device(OnDevice::new(unsafe { self.device()?.open(owner, handle, 0..len) }?)))
    }

    pub fn scratch_on_same_device(&self, len: usize) -> Option<Self> {
        Some(Self::on_device(OnDevice::new(self.device()?.scratch(len)?)))
    }

    /// [`Self::copy_from`] for a call that involves no other rank, and so can return any failure.
    #[inline]
    pub fn copy_alone(&self, from: &Self, len: usize) {
        #[cold]
        #[inline(never)]
        fn copy(to: Buffer, from: Buffer, len: usize) {
            note_failure(try_copy(&to, &from, len));
        }
        if self.device().or(from.device()).is_some() {
            copy(self.clone(), from.clone(), len)
        } else {
            self.copy_from(from, len)
        }
    }
}

/// Copies each second buffer to the first, with one wait for all. They are of one context and have no gaps. Other ranks
/// depend on them, so a failure ends the job.
pub fn copy_all(pairs: impl Iterator<Item = (Buffer, Buffer)>) {
    let start = |(to, from): (Buffer, Buffer)| {
        let [to, from] = [&to, &from].map(|it| it.as_on_device().expect("it is on a GPU"));
        from.soundness()
            .and_then(|()| to.memory.start_copy(Direction::Unpack, &from.memory, from.memory.place().1))
    };
    let started: tutti_gpu::Result<Vec<_>> =
        pairs.filter(|(to, from)| !from.is_empty() && !to.aliases(from)).map(start).collect();
    started.and_then(|all| all.iter().try_for_each(Copying::finish)).unwrap_or_else(|cause| fail(cause));
}

impl OnDevice {
    fn whole(memory: Memory) -> Self {
        Self { memory, pipeline: Mutex::new(None), _export: None, spoilage: Arc::default(), is_window: false }
    }

    pub fn new(memory: Memory) -> Arc<Self> {
        Arc::new(Self::whole(memory))
    }

    fn with_memory(&self, memory: Memory) -> Self {
        Self { memory, pipeline: Mutex::new(None), _export: None, spoilage: self.spoilage.clone(), ..*self }
    }

    #[cold]
    #[inline(never)]
    pub fn slice(&self, part: Range<usize>) -> Arc<Self> {
        Arc::new(self.with_memory(self.memory.slice(part)))
    }

    pub fn soundness(&self) -> tutti_gpu::Result {
        self.spoilage.get().cloned().map_or(Ok(()), Err)
    }

    pub fn end_writing(&self, result: tutti_gpu::Result) {
        match &result {
            Err(cause) if self.is_window => fail(cause.clone()),
            Err(cause) => _ = self.spoilage.set(cause.clone()),
            Ok(()) => {}
        }
        note_failure(result);
    }

    #[cold]
    #[inline(never)]
    pub fn read(&self, at: usize, out: &Bytes) {
        self.try_read(at, out).unwrap_or_else(|cause| fail(cause));
    }

    #[cold]
    #[inline(never)]
    pub fn write(&self, at: usize, bytes: &Bytes) {
        self.end_writing(self.pass(at, bytes, Pipeline::write, Memory::write));
    }

    fn try_read(&self, at: usize, out: &Bytes) -> tutti_gpu::Result {
        self.soundness().and_then(|()| self.pass(at, out, Pipeline::read, Memory::read))
    }

    fn pass(
        &self,
        at: usize,
        bytes: &Bytes,
        in_stream: fn(&mut Pipeline, usize, &Bytes) -> tutti_gpu::Result,
        alone: fn(&Memory, usize, &Bytes) -> tutti_gpu::Result,
    ) -> tutti_gpu::Result {
        let mut pipeline = self.pipeline.lock().unwrap();
        match pipeline.as_mut().filter(|pipeline| pipeline.expects(at, bytes.len())) {
            _ if bytes.is_empty() => Ok(()),
            Some(stream) => in_stream(stream, at, bytes).inspect_err(|_| *pipeline = None),
            None => alone(&self.memory, at, bytes),
        }
    }
}

/// [`Buffer::copy_from`] where either is on a GPU. They come by value, so that the caller's can stay in registers.
#[cold]
#[inline(never)]
pub(crate) fn copy(to: Buffer, from: Buffer, len: usize) {
    let result = try_copy(&to, &from, len);
    match to.as_on_device() {
        Some(to) => to.end_writing(result),
        None => result.unwrap_or_else(|cause| fail(cause)),
    }
}

fn try_copy(to: &Buffer, from: &Buffer, len: usize) -> tutti_gpu::Result {
    let read = |from: &Buffer, at, out: &Bytes| match from.as_on_device() {
        Some(from) => from.try_read(at, out),
        None => {
            from.read(at, out);
            Ok(())
        }
    };
    match (to.device(), from.as_on_device()) {
        _ if to.aliases(from) && to.plan().map(std::ptr::from_ref) == from.plan().map(std::ptr::from_ref) => {
        }
        (Some(to), Some(from)) => from.soundness().and_then(|()| to.copy_from(&from.memory, len))?,
        _ if to.dense().is_some() => read(from, 0, &to.bytes()[..len])?,
        _ if from.dense().is_some() => to.write(0, &from.bytes()[..len]),
        _ => {
            let [to, from] =
                [to, from].map(|it| it.streamed_from_device(len, None).map_or(it.clone(), |it| it.0));
            let passing = vec![Cell::new(0); len.min(PIECE)];
            for piece in pieces(len, PIECE) {
                read(&from, piece.start, &passing[..piece.len()])?;
                to.write(piece.start, &passing[..piece.len()]);
            }
        }
    }
    Ok(())
}
