//! Mapping and binding. The ranks are distributed over *domains*, such as sockets, and each is then bound to the
//! next *units*, such as cores, of its domain. Where there are too few, the distribution starts over.
//!
//! Without options, ranks are bound only if they fill their cores, and then to a whole cache.

use super::lists::count;
use crate::{Error, Result};
use rustix::process::Resource::Nofile;
use rustix::process::{Pid, getrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use tutti_job::Job;
pub use tutti_sys::cpus::Cpus;
use tutti_sys::cpus::{self, allowed};
use tutti_sys::host::{DOMAINS, Domains, Resource};

/// Up to this many cores share their last cache, so a job that fills them need not take the time to look.
const CORES_OF_ONE_CACHE: usize = 4;

pub const PARTS: &[(&str, Resource)] = &[
    ("hwthread", Resource::HardwareThread),
    ("core", Resource::Core),
    ("l1cache", Resource::Cache(1)),
    ("l2cache", Resource::Cache(2)),
    ("l3cache", Resource::Cache(3)),
    ("numa", Resource::NumaNode),
    ("socket", Resource::Package),
    ("package", Resource::Package),
    ("node", Resource::Machine),
    ("board", Resource::Machine),
    ("slot", Resource::Machine),
];

/// Qualifiers that allow what is always allowed, or that concern several hosts.
const NEEDLESS: [&str; 6] =
    ["overload-allowed", "if-supported", "oversubscribe", "span", "corecpus", "ordered"];

enum Binding {
    None,
    /// To so many units of a kind.
    Units(Resource, Option<usize>),
    /// Hydra's `user:`, with each rank's processors.
    Listed(Vec<Cpus>),
}

#[derive(Clone, Copy)]
pub struct Cores {
    pub count: usize,
    pub threads_each: usize,
}

#[derive(Default)]
pub struct Placement {
    binding: Option<Binding>,
    /// The kind of domain, and how many of that kind make one.
    domain: Option<(Resource, usize)>,
    ranks_per_domain: Option<usize>,
    pub cpus_per_rank: Option<usize>,
    pub counts_hardware_threads: bool,
    /// The ranks of one domain have consecutive numbers.
    pub fills_domains: bool,
    pub is_reported: bool,
}

fn part(name: &str) -> Result<Resource> {
    PARTS.iter().find(|part| part.0 == name).map(|part| part.1).ok_or_else(|| {
        let names: Vec<_> = PARTS.iter().map(|part| part.0).collect();
        Error::usage(format!("{name:?} is not a part of a host; there are {}", names.join(", ")))
    })
}

fn unknown_qualifier(word: &str, examples: &str) -> Error {
    Error::usage(format!("{word:?} is not a qualifier; after the part comes {examples}"))
}

impl Placement {
    pub fn bind_to(&mut self, text: &str) -> Result<()> {
        let text = text.to_lowercase();
        if let Some(lists) = text.strip_prefix("user:") {
            let lists = lists.split(',').map(|list| allowed_of(&list.replace('+', ",")));
            self.binding = Some(Binding::Listed(lists.collect::<Result<_>>()?));
            return Ok(());
        }
        let (mut words, mut width) = (text.split([':', ',']), None);
        let name = words.next().unwrap_or_default();
        for word in words.filter(|word| !NEEDLESS.contains(word)) {
            match word {
                "report" => self.is_reported = true,
                _ if word.parse::<i64>().is_ok() => width = Some(count("the count", word, "parts")?),
                _ => return Err(unknown_qualifier(word, "a count, overload-allowed or report")),
            }
        }
        self.binding = Some(match name {
            "none" => Binding::None,
            "rr" | "cpu-list" => Binding::Units(Resource::HardwareThread, width),
            _ => Binding::Units(part(name)?, width),
        });
        Ok(())
    }

    pub fn map_by(&mut self, text: &str) -> Result<()> {
        let text = text.to_lowercase();
        let mut words = text.split([':', ',']).peekable();
        if words.next_if_eq(&"ppr").is_some() {
            self.ranks_per_domain = Some(count("the count after ppr", words.next().unwrap_or(""), "ranks")?);
        }
        // Open MPI 5 allows qualifiers alone, as in `:OVERSUBSCRIBE`.
        let name = words.next().filter(|&name| !name.is_empty() && name != "none");
        let mut domain = (name.map_or(Ok(Resource::Machine), part)?, 1);
        for word in words.filter(|word| !NEEDLESS.contains(word)) {
            match word.strip_prefix("pe=") {
                Some(cpus) => self.cpus_per_rank = Some(count("PE", cpus, "cores")?),
                None if word == "hwtcpus" => self.counts_hardware_threads = true,
                None if word.parse::<i64>().is_ok() => domain.1 = count("the count", word, "parts")?,
                None => return Err(unknown_qualifier(word, "a count, PE=N, HWTCPUS or OVERSUBSCRIBE")),
            }
        }
        self.domain = Some(domain);
        Ok(())
    }

    /// How many ranks the mapping asks for, if it is of the form `ppr:N:PART`.
    pub fn ranks(&self) -> Result<Option<usize>> {
        self.ranks_per_domain.map(|ranks| Ok(ranks * self.domains(&Machine::here()?).len())).transpose()
    }

    /// What `PE=N` counts.
    pub fn cpu(&self) -> Resource {
        let counts_threads =
            self.counts_hardware_threads || matches!(self.domain, Some((Resource::HardwareThread, _)));
        if counts_threads { Resource::HardwareThread } else { Resource::Core }
    }

    /// Those that the job may use on this host, if each rank is to take several.
    pub fn cores_here(&self) -> Result<Option<Cores>> {
        let cores = |machine: Machine| {
            let count = machine.parts(self.cpu()).len();
            Cores { count, threads_each: machine.cpus.len().div_ceil(count) }
        };
        self.cpus_per_rank.map(|_| Machine::here().map(cores)).transpose()
    }

    /// Each rank's processors, if ranks are bound. One that `has_threads` will run them wherever its neighbours are idle.
    pub fn bind(&self, ranks: usize, has_threads: bool) -> Result<Option<Vec<Cpus>>> {
        if self.binding.is_none() && self.domain.is_none() && self.cpus_per_rank.is_none() {
            let may_fill = ranks > CORES_OF_ONE_CACHE && !has_threads && ranks <= cpus::available();
            return Ok(if may_fill { Machine::here()?.bind_if_filled(ranks) } else { None });
        }
        Ok(self.bind_on(&Machine::here()?, ranks))
    }

    fn domains(&self, machine: &Machine) -> Vec<Cpus> {
        let (kind, together) = match (self.domain.unwrap_or((Resource::Machine, 1)), self.cpus_per_rank) {
            // One core cannot hold a rank of several.
            ((kind @ (Resource::Core | Resource::HardwareThread), 1), Some(cpus)) => (kind, cpus),
            (domain, _) => domain,
        };
        machine.parts(kind).chunks(together).map(union).collect()
    }

    fn bind_on(&self, machine: &Machine, ranks: usize) -> Option<Vec<Cpus>> {
        let (unit, width) = match (&self.binding, self.cpus_per_rank, self.domain) {
            (Some(Binding::None), ..) | (None, None, None | Some((Resource::Machine, _))) => return None,
            (Some(Binding::Listed(lists)), ..) => {
                return Some(lists.iter().cycle().take(ranks).cloned().collect());
            }
            (&Some(Binding::Units(unit, width)), cpus, _) => (unit, width.or(cpus).unwrap_or(1)),
            (None, Some(cpus), _) => (self.cpu(), cpus),
            (None, None, Some(domain)) => domain,
        };
        let units = machine.parts(unit);
        let units_in = |domain: &Cpus| units.iter().filter(|unit| !unit.is_disjoint(domain)).collect();
        let domains: Vec<Vec<_>> = self.domains(machine).iter().map(units_in).collect();
        let (run, round) = (self.ranks_per_domain.unwrap_or(1), domains.len());
        let place = |rank: usize| {
            let (units, turn) = (&domains[rank / run % round], rank / run / round * run + rank % run);
            union((0..width.min(units.len())).map(|next| units[(turn * width + next) % units.len()]))
        };
        let mut order = Vec::from_iter(0..ranks);
        if self.fills_domains {
            order.sort_by_key(|rank| rank / run % round);
        }
        Some(order.into_iter().map(place).collect())
    }
}

/// The processors that the job may use, and the way to tell which part each belongs to.
struct Machine {
    cpus: Cpus,
    around: fn(Resource, usize) -> Option<Cpus>,
}

impl Machine {
    fn here() -> Result<Self> {
        Ok(Self { cpus: allowed()?, around: Resource::around })
    }

    /// A kind of part that the kernel does not describe spans the whole host.
    fn parts(&self, kind: Resource) -> Vec<Cpus> {
        self.parts_of(self.cpus.clone(), kind)
    }

    fn parts_of(&self, mut rest: Cpus, kind: Resource) -> Vec<Cpus> {
        let next = || {
            let first = rest.pop_first()?;
            let mut part = (self.around)(kind, first).map_or_else(|| rest.clone(), |around| &around & &rest);
            part.iter().for_each(|cpu| _ = rest.remove(cpu));
            part.insert(first);
            Some(part)
        };
        std::iter::from_fn(next).collect()
    }

    /// If there is a rank for each core, consecutive ranks share a cache and a NUMA node. Ranks and their threads may still
    /// move within the cache.
    fn bind_if_filled(&self, ranks: usize) -> Option<Vec<Cpus>> {
        let most_threads = (self.around)(Resource::Core, *self.cpus.first()?)?.len();
        (ranks * most_threads >= self.cpus.len()).then_some(())?;
        let split =
            |parts: Vec<Cpus>, &kind| parts.into_iter().flat_map(|it| self.parts_of(it, kind)).collect();
        let caches: Vec<_> = DOMAINS.iter().rev().fold(vec![self.cpus.clone()], split);
        (caches.len() > 1).then_some(())?;
        let cores = |cache: &Cpus| self.parts_of(cache.clone(), Resource::Core);
        let cores: Vec<_> =
            caches.iter().flat_map(|cache| cores(cache).into_iter().map(move |it| (cache, it))).collect();
        // Each core has one rank, and those that are left over are spread evenly over the other hardware threads.
        let (left_over, spare) = (ranks.checked_sub(cores.len())?, (self.cpus.len() - cores.len()).max(1));
        let (mut bindings, mut passed) = (Vec::new(), 0);
        for (number, (cache, core)) in cores.into_iter().enumerate() {
            passed += core.len() - 1;
            bindings.resize(number + 1 + passed * left_over / spare, cache.clone());
        }
        Some(bindings)
    }
}

/// A job that leaves cores idle claims those that it starts on. So jobs that run side by side start on different cores, and a job
/// that is alone always starts on the same.
pub fn claim_cores(job: &Job) -> Option<Vec<UnixDatagram>> {
    let ranks = Some(job.local_ranks().len()).filter(|ranks| (2..job.cores()).contains(ranks))?;
    // The ranks' pipes come first.
    getrlimit(Nofile).current.is_none_or(|most| most >= 3 * ranks as u64 + 16).then_some(())?;
    let (first, claims) = claim_run(&allowed().ok()?, ranks)?;
    job.set_first_core(first);
    Some(claims)
}

/// The first `len` free processors in a row: the place of the first, and a claim for each. That is an abstract socket's name, which
/// is free again when its holder has ended. Once all are taken, each can be claimed a second time, and so on.
fn claim_run(cpus: &Cpus, len: usize) -> Option<(usize, Vec<UnixDatagram>)> {
    const ROUNDS: usize = 8;
    let names = (0..ROUNDS).flat_map(|round| cpus.iter().map(move |cpu| format!("tutti-cpu-{cpu}-{round}")));
    let mut claims = Vec::new();
    for (place, name) in names.enumerate() {
        match SocketAddr::from_abstract_name(name).and_then(|name| UnixDatagram::bind_addr(&name)) {
            Ok(claim) => claims.push(claim),
            Err(_) => claims.clear(),
        }
        if claims.len() == len {
            return Some(((place + 1 - len) % cpus.len(), claims));
        }
    }
    None
}

/// For the launcher of a spawned job, which has the processors of one rank of its parent. It takes those of the whole job.
pub fn widen_to(parent: &Job) {
    if parent.is_supervised() && parent.local_lines().any(|line| line.domains() != Domains::default()) {
        // The parent's launcher may have ended.
        sched_getaffinity(Pid::from_raw(parent.launcher_pid()))
            .and_then(|it| sched_setaffinity(None, &it))
            .ok();
    }
}

/// The parts of a kind that the job may use on this host, in order.
pub fn parts_here(kind: Resource) -> Result<Vec<Cpus>> {
    Ok(Machine::here()?.parts(kind))
}

pub fn union<'a>(sets: impl IntoIterator<Item = &'a Cpus>) -> Cpus {
    sets.into_iter().flatten().copied().collect()
}

/// The processors of a list such as `0-3,8`, which this process must be allowed to use.
pub fn allowed_of(list: &str) -> Result<Cpus> {
    let (allowed, mut cpus) = (allowed()?, Cpus::new());
    for text in list.split(',') {
        let range = super::lists::range(text, "processor")?;
        if let Some(cpu) = range.clone().find(|cpu| !allowed.contains(cpu)) {
            return Err(Error::usage(format!(
                "there is no processor {cpu} to use, only {}",
                list_of(&allowed)
            )));
        }
        cpus.extend(range);
    }
    Ok(cpus)
}

/// Such as `0-3,8`.
pub fn list_of(cpus: &Cpus) -> String {
    let cpus: Vec<_> = cpus.iter().copied().collect();
    let ranges = cpus.chunk_by(|low, high| low + 1 == *high).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    ranges.collect::<Vec<_>>().join(",")
}

pub fn mask(cpus: &Cpus) -> CpuSet {
    let mut mask = CpuSet::new();
    cpus.iter().for_each(|&cpu| mask.set(cpu));
    mask
}

/// Keeps the launcher, and whatever it starts, on these processors.
pub fn confine_to(cpus: &Cpus) -> Result<()> {
    Ok(sched_setaffinity(None, &mask(cpus))?)
}

pub fn report(job: &Job, bindings: Option<&[Cpus]>) -> Result<String> {
    let anywhere = format!("not bound, and may use CPUs {}", list_of(&allowed()?));
    let place = |local: usize| {
        bindings.map_or(anywhere.clone(), |all| format!("bound to CPUs {}", list_of(&all[local])))
    };
    let line = |(local, &rank)| format!("tutti: {} is {}\n", job.rank_name(rank), place(local));
    Ok(job.local_ranks().iter().enumerate().map(line).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets of four cores. Processors 8 to 15 are the second threads of 0 to 7.
    fn around(kind: Resource, cpu: usize) -> Option<Cpus> {
        let cores = match kind {
            Resource::HardwareThread => return Some([cpu].into()),
            Resource::Core => 1,
            Resource::Cache(3) => 2,
            Resource::Package => 4,
            _ => return None,
        };
        Some((0..16).filter(|other| other % 8 / cores == cpu % 8 / cores).collect())
    }

    #[test]
    fn ranks_that_fill_their_cores_share_caches_with_their_neighbours() {
        for (cpus, ranks, expected) in [
            (0..16, 7, ""),
            (0..16, 8, "0-1,8-9 0-1,8-9 2-3,10-11 2-3,10-11 4-5,12-13 4-5,12-13 6-7,14-15 6-7,14-15"),
            (1..6, 5, "1 2-3 2-3 4-5 4-5"),
            (2..4, 2, ""),
            (0..10, 9, "0-1,8-9 0-1,8-9 0-1,8-9 2-3 2-3 4-5 4-5 6-7 6-7"),
        ] {
            let bound = Machine { cpus: cpus.collect(), around }.bind_if_filled(ranks);
            assert_eq!(Vec::from_iter(bound.iter().flatten().map(list_of)).join(" "), expected);
        }
    }

    #[test]
    fn jobs_of_different_sizes_start_on_different_cores() {
        // No real job has processors with such numbers.
        let cpus = (0..16).map(|cpu| (std::process::id() as usize) << 16 | cpu).collect();
        let claims = [6, 2, 3, 4, 3, 2].map(|ranks| claim_run(&cpus, ranks).unwrap());
        assert_eq!(claims.map(|claim| claim.0), [0, 6, 8, 11, 15, 2]);
    }

    #[test]
    fn the_ranks_of_a_socket_can_have_consecutive_numbers() -> Result<()> {
        let mut placement = Placement { fills_domains: true, ..Placement::default() };
        placement.map_by("socket")?;
        placement.bind_to("core")?;
        let bound = placement.bind_on(&Machine { cpus: (0..16).collect(), around }, 3);
        assert_eq!(Vec::from_iter(bound.iter().flatten().map(list_of)), ["0,8", "1,9", "4,12"]);
        Ok(())
    }

    #[test]
    fn ranks_are_dealt_out_and_bound() -> Result<()> {
        for (map_by, bind_to, expected) in [
            ("", "core", "0,8 1,9 2,10"),
            ("", "core:3", "0-2,8-10 3-5,11-13 0,6-8,14-15"),
            ("", "socket", "0-3,8-11 4-7,12-15 0-3,8-11"),
            ("socket", "", "0-3,8-11 4-7,12-15 0-3,8-11"),
            ("socket", "core", "0,8 4,12 1,9"),
            ("core", "socket", "0-3,8-11 0-3,8-11 0-3,8-11"),
            ("core:2", "hwthread", "0 2 4"),
            ("core:PE=2", "", "0-1,8-9 2-3,10-11 4-5,12-13"),
            ("ppr:2:socket:PE=2", "core", "0-1,8-9 2-3,10-11 4-5,12-13"),
            ("ppr:1:socket", "core:overload-allowed", "0,8 4,12 1,9"),
            ("slot:PE=2:HWTCPUS", "", "0-1 2-3 4-5"),
            ("ppr:3:node", "", ""),
            ("socket:PE=2", "none", ""),
        ] {
            let mut placement = Placement::default();
            placement.map_by(map_by)?;
            if !bind_to.is_empty() {
                placement.bind_to(bind_to)?;
            }
            let bound = placement.bind_on(&Machine { cpus: (0..16).collect(), around }, 3);
            let lists: Vec<_> = bound.iter().flatten().map(list_of).collect();
            assert_eq!(lists.join(" "), expected, "--map-by {map_by} --bind-to {bind_to}");
        }
        Ok(())
    }
}
