//! One reliable, connectionless endpoint of a provider.

use super::ffi::{self, Av, Cq, CqEntry, CqError, Domain, Ep, Fid, Library, Mr};
use super::library::name_job_for_omni_path;
use crate::RdmaAddress;
use crate::net::Identity;
use std::ffi::c_int;
use std::io;
use std::ptr::null_mut;

const LONGEST_NAME: usize = 240;
const COMPLETIONS: usize = 4096;
/// A longer transfer is cut up, so that it does not keep a peer's signs of life waiting.
const LONGEST_MESSAGE: usize = 256 << 20;
/// For a longer message `ofi_rxm` has protocols of its own. They use the connection even if the sender has died and that has
/// been freed, which crashes the receiver. Its reads and writes are safe.
const LONGEST_EAGER_IN_RXM: usize = 16 << 10;

/// Memory that peers may read and write, or a GPU's for one operation.
pub struct Registration {
    region: *mut Mr,
    pub start: RdmaAddress,
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: the region is open.
        unsafe { ((*self.region).common.close)(self.region.cast()) };
    }
}

/// Where the provider keeps its notes on an operation. A completion gives its address.
#[repr(C)]
struct Context {
    providers: [usize; 8],
    operation: usize,
}

/// What an operation does with its memory. A message may have a tag.
#[derive(Clone, Copy)]
pub enum Way {
    Send(Option<u64>),
    Receive(Option<u64>),
    Write(RdmaAddress),
    /// The same, but the provider copies the bytes at once.
    InjectWrite(RdmaAddress),
    Read(RdmaAddress),
}

pub struct Endpoint {
    libfabric: Library,
    domain: *mut Domain,
    av: *mut Av,
    cq: *mut Cq,
    ep: *mut Ep,
    /// By the numbers of the operations. They are never freed.
    contexts: Vec<*mut Context>,
    mr_mode: c_int,
    key_mask: u64,
    pub longest_message: usize,
    /// The longest that is safe if its sender may die.
    pub longest_safe_message: usize,
    pub longest_injected: usize,
    pub is_hardware: bool,
    pub has_rdma: bool,
    pub takes_gpu_memory: bool,
    /// The provider and the domain, for the user.
    pub provider: String,
}

impl Endpoint {
    pub fn open(me: &Identity, needs_hardware: bool) -> io::Result<Self> {
        name_job_for_omni_path(me);
        let libfabric = Library::load()?;
        let candidate = libfabric.choose(me, needs_hardware)?;
        let (info, mut fabric, mut domain, mut av, mut cq, mut ep) =
            (candidate.info, null_mut(), null_mut(), null_mut(), null_mut(), null_mut());
        // SAFETY: the description is this process's to change, and each object is used only after the call that opens it has
        // succeeded.
        unsafe {
            if candidate.is_hardware() {
                // A send that fails on its way must be reported.
                (*(*info).tx_attr).op_flags |= ffi::TRANSMIT_COMPLETE;
            }
            let attributes = &*(*info).domain_attr;
            libfabric.check("fi_fabric", (libfabric.fabric)((*info).fabric_attr, &mut fabric, null_mut()))?;
            libfabric.check("fi_domain", ((*fabric).tables.domain)(fabric, info, &mut domain, null_mut()))?;
            let ops = (*domain).tables.ops;
            let mut av_attr = ffi::AvAttr { kind: attributes.av_type, count: me.size, ..Default::default() };
            libfabric.check("fi_av_open", (ops.av_open)(domain, &mut av_attr, &mut av, null_mut()))?;
            let mut cq_attr =
                ffi::CqAttr { size: COMPLETIONS, format: ffi::CQ_FORMAT_MSG, ..Default::default() };
            libfabric.check("fi_cq_open", (ops.cq_open)(domain, &mut cq_attr, &mut cq, null_mut()))?;
            libfabric.check("fi_endpoint", (ops.endpoint)(domain, info, &mut ep, null_mut()))?;
            let (common, fid) = ((*ep).common, ep.cast::<Fid>());
            libfabric.check("fi_ep_bind", (common.bind)(fid, av.cast(), 0))?;
            libfabric.check("fi_ep_bind", (common.bind)(fid, cq.cast(), ffi::SEND | ffi::RECV))?;
            libfabric.check("fi_enable", (common.control)(fid, ffi::ENABLE, null_mut()))?;
            let longest_message = (*(*info).ep_attr).max_msg_size.min(LONGEST_MESSAGE);
            let is_rxm = candidate.provider.contains("ofi_rxm");
            Ok(Self {
                libfabric,
                domain,
                av,
                cq,
                ep,
                contexts: Vec::new(),
                mr_mode: attributes.mr_mode,
                key_mask: u64::MAX >> (u64::BITS as usize - 8 * attributes.mr_key_size.clamp(1, 8)),
                longest_message,
                longest_safe_message: if is_rxm { LONGEST_EAGER_IN_RXM } else { longest_message },
                longest_injected: (*(*info).tx_attr).inject_size,
                is_hardware: candidate.is_hardware(),
                has_rdma: candidate.has_rdma(),
                takes_gpu_memory: candidate.takes_gpu_memory,
                provider: format!("{} on {}", candidate.provider, candidate.card.domain),
            })
        }
    }

    /// Drops the operations under way, and lets the provider remove its files and tell its peers.
    ///
    /// # Safety
    /// The endpoint is not used again.
    pub unsafe fn close(&mut self) {
        // Over verbs, `ofi_rxm` frees a connection before it reads what has come on it, and crashes on a late message. It
        // has no files, and the kernel disconnects the peers.
        if !self.provider.starts_with("verbs;ofi_rxm") {
            // SAFETY: it is open. The exit takes care of the other objects.
            unsafe { ((*self.ep).common.close)(self.ep.cast()) };
        }
    }

    pub fn name(&self) -> io::Result<Vec<u8>> {
        let (mut name, mut len) = ([0; LONGEST_NAME], LONGEST_NAME);
        // SAFETY: the endpoint is open, and the buffer is that long.
        let code = unsafe { ((*self.ep).tables.cm.getname)(self.ep, name.as_mut_ptr(), &mut len) };
        self.libfabric.check("fi_getname", code).map(|()| name[..len].into())
    }

    /// The provider's number for the endpoint with this name.
    pub fn insert(&mut self, name: &[u8]) -> io::Result<u64> {
        let (padded, mut number): ([u8; LONGEST_NAME], _) =
            (std::array::from_fn(|at| name.get(at).copied().unwrap_or(0)), 0);
        // SAFETY: the table is open, and the buffer is as long as any name.
        let count =
            unsafe { ((*self.av).tables.insert)(self.av, padded.as_ptr(), 1, &mut number, 0, null_mut()) };
        self.libfabric.check("fi_av_insert", if count == 0 { -libc::EINVAL } else { count }).map(|()| number)
    }

    /// Lets the provider free what it keeps for a peer.
    ///
    /// # Safety
    /// No operation with the peer is under way, and its number is not used again.
    pub unsafe fn remove(&mut self, mut number: u64) {
        // SAFETY: the caller's contract. If it fails, the entry only stays.
        unsafe { ((*self.av).tables.remove)(self.av, &mut number, 1, 0) };
    }

    /// Opens the memory to the peers. `key` is used unless the provider has keys of its own.
    pub fn register(&mut self, memory: *mut [u8], key: u64) -> io::Result<Registration> {
        let (domain, mut region, access) = (self.domain, null_mut(), ffi::REMOTE_READ | ffi::REMOTE_WRITE);
        let (start, len, key) = (memory.cast::<u8>(), memory.len(), key & self.key_mask);
        // SAFETY: the objects are open, and registering touches no memory that is not there.
        unsafe {
            let code =
                ((*domain).tables.mr.reg)(domain, start, len, access, 0, key, 0, &mut region, null_mut());
            self.libfabric.check("fi_mr_reg", code)?;
            self.enable(region, start, key)
        }
    }

    /// Lets this process send from or receive into a GPU's memory, as `access` says.
    pub fn register_on_gpu(
        &mut self,
        memory: *mut [u8],
        gpu: i32,
        access: u64,
        key: u64,
    ) -> io::Result<Registration> {
        let (piece, key) =
            (libc::iovec { iov_base: memory.cast(), iov_len: memory.len() }, key & self.key_mask);
        let (interface, device, mut region) = (ffi::HMEM_CUDA, gpu as u64, null_mut());
        let attributes = ffi::MrAttr {
            pieces: &piece,
            piece_count: 1,
            access,
            key,
            interface,
            device,
            ..Default::default()
        };
        // SAFETY: as above.
        unsafe {
            self.libfabric.check(
                "fi_mr_regattr",
                ((*self.domain).tables.mr.regattr)(self.domain, &attributes, 0, &mut region),
            )?;
            self.enable(region, memory.cast(), key)
        }
    }

    /// # Safety
    /// The region has just been opened.
    unsafe fn enable(&mut self, region: *mut Mr, start: *mut u8, key: u64) -> io::Result<Registration> {
        // SAFETY: the caller's contract.
        unsafe {
            let address = if self.mr_mode & ffi::MR_VIRT_ADDR == 0 { 0 } else { start.addr() as u64 };
            let (mut registration, common) =
                (Registration { region, start: RdmaAddress { address, key } }, (*region).common);
            if self.mr_mode & ffi::MR_ENDPOINT != 0 {
                self.libfabric.check("fi_mr_bind", (common.bind)(region.cast(), self.ep.cast(), 0))?;
                self.libfabric
                    .check("fi_mr_enable", (common.control)(region.cast(), ffi::ENABLE, null_mut()))?;
            }
            registration.start.key = (*region).tables.key;
            Ok(registration)
        }
    }

    /// Sends a message that the provider copies at once and never reports on. Tells whether it had room.
    #[inline]
    pub fn inject(&mut self, peer: u64, bytes: &[u8]) -> io::Result<bool> {
        // SAFETY: the endpoint is open.
        self.has_taken(unsafe { ((*self.ep).tables.msg.inject)(self.ep, bytes.as_ptr(), bytes.len(), peer) })
    }

    /// Starts an operation, and tells whether the provider had room for it. A receive takes a message from any peer.
    ///
    /// # Safety
    /// The memory stays until the operation has been completed, and no other has its number meanwhile.
    pub unsafe fn start(
        &mut self,
        operation: usize,
        way: Way,
        peer: u64,
        memory: *mut [u8],
        on_gpu: Option<&Registration>,
    ) -> io::Result<bool> {
        let new = |operation| Box::into_raw(Box::new(Context { providers: [0; 8], operation }));
        self.contexts.extend((self.contexts.len()..=operation).map(new));
        let (ep, start, len, context) =
            (self.ep, memory.cast(), memory.len(), self.contexts[operation].cast());
        let (local, mut none) = (libc::iovec { iov_base: memory.cast(), iov_len: len }, null_mut());
        // SAFETY: the caller's contract.
        let code = unsafe {
            let ffi::EpTables { msg, tagged, rma, .. } = (*ep).tables;
            let descriptor = on_gpu.map_or(none, |it| (*it.region).tables.descriptor);
            match way {
                Way::Send(None) => (msg.send)(ep, start, len, none, peer, context),
                Way::Send(Some(tag)) => (tagged.send)(ep, start, len, descriptor, peer, tag, context),
                Way::Receive(None) => (msg.recv)(ep, start, len, none, ffi::ADDR_UNSPEC, context),
                Way::Receive(Some(tag)) => {
                    (tagged.recv)(ep, start, len, descriptor, ffi::ADDR_UNSPEC, tag, 0, context)
                }
                Way::Write(place) | Way::InjectWrite(place) | Way::Read(place) => {
                    let remote = [place.address, len as u64, place.key];
                    let message = ffi::RmaMessage {
                        local: &local,
                        descriptors: &mut none,
                        local_count: 1,
                        peer,
                        remote: &remote,
                        remote_count: 1,
                        context,
                        data: 0,
                    };
                    let delivered = ffi::COMPLETION | ffi::DELIVERY_COMPLETE;
                    match way {
                        Way::Read(_) => (rma.readmsg)(ep, &message, ffi::COMPLETION),
                        Way::Write(_) => (rma.writemsg)(ep, &message, delivered),
                        _ => (rma.writemsg)(ep, &message, delivered | ffi::INJECT),
                    }
                }
            }
        };
        self.has_taken(code)
    }

    #[inline]
    fn has_taken(&self, code: isize) -> io::Result<bool> {
        match code {
            0 | ffi::EAGAIN => Ok(code == 0),
            _ => self.libfabric.check("transfer", code as c_int).map(|()| true),
        }
    }

    /// Lets the provider work. `completed` gets the numbers of the operations that are over, and their lengths.
    pub fn progress(&mut self, completed: &mut Vec<(usize, io::Result<usize>)>) -> io::Result<()> {
        let (mut entries, mut error) = ([CqEntry::default(); 16], CqError::default());
        // SAFETY: the queue is open, and has entries of this format, with the contexts that `start` gave.
        unsafe {
            let number =
                |entry: &CqEntry| (*std::ptr::with_exposed_provenance::<Context>(entry.context)).operation;
            let ops = (*self.cq).tables;
            match (ops.read)(self.cq, entries.as_mut_ptr(), entries.len()) {
                count @ 0.. => {
                    completed.extend(entries[..count as usize].iter().map(|it| (number(it), Ok(it.len))))
                }
                ffi::EAVAIL if (ops.readerr)(self.cq, &mut error, 0) > 0 && error.entry.context != 0 => {
                    let cause = self.libfabric.check("transfer", -error.error.abs().max(1));
                    completed.push((number(&error.entry), cause.map(|()| 0)));
                }
                ffi::EAVAIL if error.error != 0 => {
                    return self.libfabric.check("fi_cq_read", -error.error.abs());
                }
                code if [ffi::EAVAIL, ffi::EAGAIN, -libc::EINTR as isize].contains(&code) => {}
                code => return self.libfabric.check("fi_cq_read", code as c_int),
            }
        }
        Ok(())
    }
}
