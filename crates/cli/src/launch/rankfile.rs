//! Open MPI's ways to name each rank's cores: rank files, and `--map-by pe-list`.
//!
//! Cores and sockets are numbered from 0 in the order of those that the job may use, so only a host itself can resolve them.

use super::hosts::{Host, HostEntry};
use super::lists::read_lines;
use super::placement::{self, Cpus, Placement};
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;
use tutti_sys::host::Resource;

/// `None` is all that there are.
type Numbers = Option<Vec<RangeInclusive<u16>>>;

/// Cores of the host, or of each of some sockets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Slots(Vec<(Option<Numbers>, Numbers)>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Pinning {
    #[default]
    None,
    ByRank(Vec<Slots>),
    /// The ranks of each host take them in turn.
    InTurn(Vec<Slots>),
}

fn numbers(list: &str) -> Result<Numbers> {
    let range = |text| super::lists::range(text, "number");
    (list.trim() != "*").then(|| list.split(',').map(range).collect()).transpose()
}

fn pick(parts: Vec<Cpus>, numbers: &Numbers, kind: &str) -> Result<Vec<Cpus>> {
    let Some(ranges) = numbers else { return Ok(parts) };
    let missing =
        |number| Error::usage(format!("there is no {kind} {number} to use, only 0 to {}", parts.len() - 1));
    ranges
        .iter()
        .cloned()
        .flatten()
        .map(|it| parts.get(usize::from(it)).cloned().ok_or_else(|| missing(it)))
        .collect()
}

impl Slots {
    /// Such as `0,2-3`, `1:0-2` or `0:1;1:*`.
    fn parse(text: &str) -> Result<Self> {
        let part = |text: &str| match text.split_once(':') {
            Some((sockets, cores)) => Ok((Some(numbers(sockets)?), numbers(cores)?)),
            None => Ok((None, numbers(text)?)),
        };
        text.split(';').map(part).collect::<Result<_>>().map(Self)
    }

    fn cpus(&self, sockets: &[Cpus], cores: &[Cpus]) -> Result<Cpus> {
        let mut cpus = Cpus::new();
        for (of_sockets, of_cores) in &self.0 {
            let domains = match of_sockets {
                Some(numbers) => pick(sockets.into(), numbers, "socket")?,
                None => vec![placement::union(sockets)],
            };
            for domain in domains {
                let inside = cores.iter().filter(|core| !core.is_disjoint(&domain)).cloned().collect();
                cpus.extend(pick(inside, of_cores, "core")?.into_iter().flatten());
            }
        }
        Ok(cpus)
    }
}

impl Pinning {
    /// Each rank takes one of the cores if they `are_ordered`, and otherwise all. Also gives their number.
    pub fn of_list(list: &str, are_ordered: bool) -> Result<(Self, usize)> {
        let cores = numbers(list)?.ok_or_else(|| Error::usage("pe-list needs the numbers of cores"))?;
        let slots = |cores| Slots(vec![(None, Some(cores))]);
        let each: Vec<_> = cores.iter().cloned().flatten().map(|core| slots(vec![core..=core])).collect();
        let count = each.len();
        Ok((Self::InTurn(if are_ordered { each } else { vec![slots(cores)] }), count))
    }

    /// The processors of this host's ranks, if they are pinned.
    pub fn bind(
        &self,
        placement: &Placement,
        ranks: impl Iterator<Item = usize>,
    ) -> Result<Option<Vec<Cpus>>> {
        let slots: Vec<_> = match self {
            Self::None => return Ok(None),
            Self::ByRank(slots) => ranks.map(|rank| &slots[rank]).collect(),
            Self::InTurn(slots) => slots.iter().cycle().take(ranks.count()).collect(),
        };
        let (sockets, cores) =
            (placement::parts_here(Resource::Package)?, placement::parts_here(placement.cpu())?);
        slots.iter().map(|slots| slots.cpus(&sockets, &cores)).collect::<Result<_>>().map(Some)
    }
}

/// `rank N=HOST slot=LIST`. The host may be `+nN`, one of those that are `named` in another way.
fn in_line(line: &str, named: &[Host]) -> Result<(usize, Host, Slots)> {
    let line = line.split('#').next().unwrap_or_default().replace('=', " = ");
    let words: Vec<_> = line.split_whitespace().collect();
    let is = |word: &str, keywords: &[&str]| keywords.iter().any(|it| it.eq_ignore_ascii_case(word));
    let bad = || Error::usage("a line must have the form rank 0=HOST slot=0-3");
    let (rank, host, slots) = match words[..] {
        [first, rank, "=", host] if is(first, &["rank"]) => (rank, host, "*".into()),
        [first, rank, "=", host, second, "=", ref slots @ ..]
            if is(first, &["rank"]) && is(second, &["slot", "slots"]) =>
        {
            (rank, host, slots.join(" "))
        }
        _ => return Err(bad()),
    };
    let host = match host.to_lowercase().strip_prefix("+n") {
        None => Host::named(host)?,
        Some(index) => {
            index.parse().ok().and_then(|index: usize| named.get(index).cloned()).ok_or_else(|| {
                Error::usage(format!(
                    "there is no host {host}, only +n0 to +n{}",
                    named.len().saturating_sub(1)
                ))
            })?
        }
    };
    Ok((rank.parse().map_err(|_| bad())?, host, Slots::parse(&slots)?))
}

/// A slot for each rank in turn, and its cores. `ranks` is 0 if the file is to decide.
pub fn read(file: &Path, ranks: usize, named: &[Host]) -> Result<(Vec<HostEntry>, Pinning)> {
    let mut places = BTreeMap::new();
    read_lines(file, |line| {
        let (rank, host, slots) = in_line(line, named)?;
        let earlier = places.insert(rank, (HostEntry { host, slots: Some(1) }, slots));
        earlier.map_or(Ok(()), |_| Err(Error::usage(format!("rank {rank} has a line already"))))
    })?;
    let place = |rank| {
        places
            .get(&rank)
            .cloned()
            .ok_or_else(|| Error::usage(format!("{} has no line for rank {rank}", file.display())))
    };
    let (entries, slots) =
        (0..if ranks > 0 { ranks } else { places.len().max(1) }).map(place).collect::<Result<_>>()?;
    Ok((entries, Pinning::ByRank(slots)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_are_counted_in_the_host_or_in_a_socket() -> Result<()> {
        // Two sockets of four cores, whose second threads are 8 to 15.
        let cores: Vec<Cpus> = (0..8).map(|core| [core, core + 8].into()).collect();
        let sockets: Vec<_> = cores.chunks(4).map(placement::union).collect();
        let cpus = |line: &str| in_line(line, &[Host::here()])?.2.cpus(&sockets, &cores);
        for (line, expected) in [
            ("rank 0=a slot=1,6-7", "1,6-7,9,14-15"),
            ("RANK\t0 = +n0\tSlot = 1:0-1 # two", "4-5,12-13"),
            ("rank 0=a slot=0:3;1:*", "3-7,11-15"),
            ("rank 0=a slot=*:0", "0,4,8,12"),
            ("rank 0=a", "0-15"),
        ] {
            assert_eq!(placement::list_of(&cpus(line)?), expected, "{line}");
        }
        for slots in ["8", "1:4", "2:0", "3-1", "", "0 1", "0:0:0", "-1"] {
            assert!(cpus(&format!("rank 0=a slot={slots}")).is_err(), "{slots}");
        }
        Ok(())
    }
}
