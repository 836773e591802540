//! Loading libfabric, and choosing a provider.

use super::cards::{self, Card};
use super::ffi::{self, Info, Library};
use crate::net::Identity;
use crate::net::proof::prove;
use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::path::Path;
use std::ptr::{null, null_mut};

/// The providers of networks that TCP would waste.
const HARDWARE: [&str; 5] = ["verbs", "efa", "cxi", "opx", "psm2"];
/// Those whose cards always serve reads and writes by themselves. The others may need the target's processor.
const WITH_RDMA: [&str; 2] = ["verbs", "cxi"];

/// A provider on one domain. Its description is never freed, since the endpoint refers to it.
pub struct Candidate {
    pub info: *mut Info,
    pub provider: String,
    pub card: Card,
    pub takes_gpu_memory: bool,
}

impl Candidate {
    /// # Safety
    /// It is an entry of the library's list.
    unsafe fn new(info: *mut Info, takes_gpu_memory: bool) -> Self {
        // SAFETY: the caller's contract. Only the card's description and its parts may be missing.
        unsafe {
            let Info { fabric_attr, domain_attr, nic, .. } = *info;
            let link = nic.as_ref().and_then(|nic| nic.tables.link.as_ref());
            let card = Card {
                domain: text((*domain_attr).name),
                network: [(*fabric_attr).name, link.map_or(null(), |it| it.network_type)].map(|it| text(it)),
                speed: link.map_or(0, |it| it.speed),
            };
            Self { info, provider: text((*fabric_attr).prov_name), card, takes_gpu_memory }
        }
    }

    fn is_among(&self, providers: &[&str]) -> bool {
        providers.contains(&self.provider.split(';').next().unwrap_or_default())
    }

    pub fn is_hardware(&self) -> bool {
        self.is_among(&HARDWARE)
    }

    pub fn has_rdma(&self) -> bool {
        self.is_among(&WITH_RDMA)
    }
}

/// The end of a sentence about a failure, if the limit on locked memory may be its cause.
pub fn locked_memory_hint() -> String {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Memlock).current;
    limit.map_or(String::new(), |it| format!("; `ulimit -l` is {}, and a fabric needs `unlimited`", it >> 10))
}

/// Whether this host has a device that one of those providers might drive. Loading the library takes much longer.
pub fn has_device() -> bool {
    let has_entry = |class| std::fs::read_dir(class).is_ok_and(|mut entries| entries.next().is_some());
    cards::CLASSES.into_iter().any(has_entry)
}

/// Its providers want an id that no other job has, and take one only from the environment.
pub fn name_job_for_omni_path(me: &Identity) {
    if !Path::new("/sys/class/infiniband/hfi1_0").exists() {
        return;
    }
    let plain = format!("{:032x}", u128::from_le_bytes(prove(&me.secret, &[b"uuid"]).as_chunks().0[0]));
    let dashed = [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| &plain[digits]).join("-");
    for (name, id) in [("FI_OPX_UUID", &plain), ("FI_PSM2_UUID", &dashed)] {
        if std::env::var_os(name).is_none() {
            // SAFETY: on such a host no other thread uses the environment while MPI starts, as `network.md` asks.
            unsafe { std::env::set_var(name, id) };
        }
    }
}

/// # Safety
/// It is null, or a string that stays as it is.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's contract.
    if string.is_null() { String::new() } else { unsafe { CStr::from_ptr(string) }.to_string_lossy().into() }
}

/// Runs `work`, and undoes what it did to the handling of signals: some providers' libraries take the fatal ones as they
/// load.
fn keeping_signals<R>(work: impl FnOnce() -> R) -> R {
    let signals = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGABRT, libc::SIGINT, libc::SIGTERM];
    // SAFETY: zeros are a valid action, and each is put back as it was read.
    unsafe {
        let mut actions = signals.map(|signal| (signal, std::mem::zeroed()));
        actions.iter_mut().for_each(|(signal, action)| _ = libc::sigaction(*signal, null(), action));
        let result = work();
        actions.iter().for_each(|(signal, action)| _ = libc::sigaction(*signal, action, null_mut()));
        result
    }
}

impl Library {
    pub fn load() -> io::Result<Self> {
        /// # Safety
        /// The library is open or null, and `F` is the type of that version of the function.
        unsafe fn find<F>(library: *mut libc::c_void, name: &CStr, version: &CStr) -> io::Result<F> {
            // SAFETY: the caller's contract.
            unsafe {
                let found = if library.is_null() {
                    library
                } else {
                    libc::dlvsym(library, name.as_ptr(), version.as_ptr())
                };
                if found.is_null() {
                    Err(io::Error::other(text(libc::dlerror())))
                } else {
                    Ok(std::mem::transmute_copy(&found))
                }
            }
        }
        tutti_sys::modules::ensure_loadable("libfabric")?;
        // SAFETY: the library stays loaded, and the versions fix the functions' types.
        unsafe {
            let library = keeping_signals(|| libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_NOW));
            Ok(Self {
                getinfo: find(library, c"fi_getinfo", c"FABRIC_1.3")?,
                dupinfo: find(library, c"fi_dupinfo", c"FABRIC_1.3")?,
                fabric: find(library, c"fi_fabric", c"FABRIC_1.1")?,
                strerror: find(library, c"fi_strerror", c"FABRIC_1.0")?,
                version: find(library, c"fi_version", c"FABRIC_1.0")?,
            })
        }
    }

    pub fn check(&self, call: &str, code: c_int) -> io::Result<()> {
        // SAFETY: it gives a static string for any number.
        let describe = || unsafe { text((self.strerror)(-code)) };
        if code < 0 {
            let hint =
                if [libc::ENOMEM, libc::EPERM].contains(&-code) { locked_memory_hint() } else { "".into() };
            Err(io::Error::other(format!("libfabric's {call} failed: {}{hint}", describe())))
        } else {
            Ok(())
        }
    }

    fn candidates(&self, is_between_hosts: bool, takes_gpu_memory: bool) -> io::Result<Vec<Candidate>> {
        let (mut list, mut candidates) = (null_mut(), Vec::new());
        // SAFETY: the library allocates the hints and the list, with all their parts.
        unsafe {
            let hints = (self.dupinfo)(null()).as_mut().ok_or(io::ErrorKind::OutOfMemory)?;
            // Otherwise `efa` and `opx` set up shared memory of their own, and poll it.
            let reach = if is_between_hosts { ffi::REMOTE_COMM } else { 0 };
            (hints.caps, hints.mode) =
                (ffi::MSG | ffi::TAGGED | ffi::RMA | reach, ffi::CONTEXT | ffi::CONTEXT2);
            (*hints.ep_attr).kind = ffi::EP_RDM;
            let domain = &mut *hints.domain_attr;
            (domain.threading, domain.data_progress) = (ffi::THREAD_DOMAIN, ffi::PROGRESS_MANUAL);
            domain.resource_mgmt = ffi::RM_ENABLED;
            // Without `FI_MR_LOCAL` the provider registers buffers itself, through its cache. With it, `efa` has no cache.
            domain.mr_mode = ffi::MR_VIRT_ADDR | ffi::MR_ALLOCATED | ffi::MR_PROV_KEY | ffi::MR_ENDPOINT;
            if takes_gpu_memory {
                (hints.caps, domain.mr_mode) = (hints.caps | ffi::HMEM, domain.mr_mode | ffi::MR_HMEM);
            }
            let version = (self.version)().clamp(ffi::OLDEST_VERSION, ffi::NEWEST_VERSION);
            let code = keeping_signals(|| (self.getinfo)(version, null(), null(), 0, hints, &mut list));
            self.check("search for a provider", code)?;
            while !list.is_null() {
                candidates.push(Candidate::new(list, takes_gpu_memory));
                list = (*list).next;
            }
        }
        Ok(candidates)
    }

    /// The best provider, on the best of its domains for this process.
    pub fn choose(&self, me: &Identity, needs_hardware: bool) -> io::Result<Candidate> {
        let plain = self.choose_among(self.candidates(needs_hardware, false)?, me, needs_hardware)?;
        let for_gpus =
            || self.choose_among(self.candidates(needs_hardware, true).ok()?, me, needs_hardware).ok();
        // The other ranks may not have the same wish, or a GPU, and must be reached all the same.
        let is_alike =
            |it: &Candidate| it.provider == plain.provider && it.card.network == plain.card.network;
        Ok(me.wants_gpu_memory.then(for_gpus).flatten().filter(is_alike).unwrap_or(plain))
    }

    fn choose_among(
        &self,
        mut candidates: Vec<Candidate>,
        me: &Identity,
        needs_hardware: bool,
    ) -> io::Result<Candidate> {
        candidates
            .retain(|candidate| candidate.is_hardware() || !needs_hardware && candidate.provider != "shm");
        let domains =
            std::collections::BTreeSet::from_iter(candidates.iter().map(|it| it.card.domain.clone()));
        candidates.retain(|candidate| match &me.interfaces[..] {
            _ if !candidate.is_hardware() && me.is_one_host => candidate.card.domain == "lo",
            [] => candidate.card.domain != "lo",
            names => names.contains(&candidate.card.domain),
        });
        let best = candidates.iter().min_by_key(|candidate| !candidate.is_hardware()).ok_or_else(|| {
            io::Error::other(match Vec::from_iter(domains).join(", ") {
                none if none.is_empty() && needs_hardware => {
                    format!("libfabric offers none of {}{}", HARDWARE.join(", "), locked_memory_hint())
                }
                domains if !domains.is_empty() && !me.interfaces.is_empty() => format!(
                    "TUTTI_INTERFACES is {}, which names none of libfabric's domains: {domains}",
                    me.interfaces.join(",")
                ),
                _ => "libfabric offers no network that fits".into(),
            })
        })?;
        let (provider, is_hardware) = (best.provider.clone(), best.is_hardware());
        candidates.retain(|candidate| candidate.provider == provider);
        let cards: Vec<_> = candidates.iter().map(|candidate| &candidate.card).collect();
        let distance = |card: &Card| {
            me.gpu_address
                .as_ref()
                .and_then(|gpu| cards::distance_from_gpu(gpu, card))
                .or_else(|| cards::distance(card))
        };
        let chosen = if is_hardware { cards::choose(&cards, me.place, distance) } else { 0 };
        Ok(candidates.swap_remove(chosen))
    }
}
