//! Mapping the ranks to hosts.

use super::hosts::{Host, HostEntry};
use super::placement::Placement;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::iter::repeat_n;

/// What only a host itself can tell.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    /// How many ranks fill it: by the mapping, if that is of the form `ppr:`, or else by its cores.
    pub ranks: usize,
}

impl Capacity {
    pub fn here(placement: &Placement) -> Result<Self> {
        let cpus =
            tutti_sys::cpus::available().min(placement.cores_here()?.map_or(usize::MAX, |cores| cores.count));
        Ok(Self { ranks: placement.ranks()?.unwrap_or(cpus / placement.cpus_per_rank.unwrap_or(1)).max(1) })
    }
}

/// How many ranks a host takes before the next has its turn.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Share {
    #[default]
    Slots,
    Fixed(usize),
    Capacity,
}

/// How ranks are numbered once each host's share of them is settled.
#[derive(Clone, Copy)]
pub enum Numbering {
    HostByHost,
    InTurn,
}

/// Consecutive programs, and the hosts that are named for them.
struct Section {
    /// Of all its programs together, or 0 for as many as the hosts take.
    ranks: usize,
    /// A host's number and its slots, in the order that they were named in.
    entries: Vec<(usize, Option<usize>)>,
    /// A host without a count is there to be used whole, as in a hostfile.
    takes_whole_hosts: bool,
}

#[derive(Default)]
pub struct HostMapper {
    pub hosts: Vec<Host>,
    pub share: Share,
    /// The hosts take one rank each in turn.
    pub is_cyclic: bool,
    /// Without one, ranks are numbered as they are dealt out.
    pub numbering: Option<Numbering>,
    pub cpus_per_rank: Option<usize>,
    /// No host may get more ranks than it has slots.
    pub is_strict: bool,
    numbers: HashMap<String, usize>,
    sections: Vec<Section>,
}

/// A host's number, and how many ranks in a row it gets.
type Turn = (usize, usize);

/// For each section, its number of ranks and the turns, which repeat if there are more ranks than they take.
pub struct RankMap(Vec<(usize, Vec<Turn>)>);

impl HostMapper {
    pub fn add_section(&mut self, ranks: usize, entries: Vec<HostEntry>, takes_whole_hosts: bool) {
        let mut number = |host: Host| {
            *self.numbers.entry(host.name.to_lowercase()).or_insert_with(|| {
                self.hosts.push(host);
                self.hosts.len() - 1
            })
        };
        let entries = entries.into_iter().map(|it| (number(it.host), it.slots)).collect();
        self.sections.push(Section { ranks, entries, takes_whole_hosts });
    }

    /// None if it depends on a host whose capacity is not known.
    pub fn make(&self, mut capacity: impl FnMut(usize) -> Option<Capacity>) -> Option<RankMap> {
        let map = |section: &Section| {
            let turns = self.turns(section, &mut capacity)?;
            let ranks = if section.ranks > 0 { section.ranks } else { turns.iter().map(|it| it.1).sum() };
            let turns = if self.is_cyclic { one_at_a_time(&turns, ranks) } else { turns };
            let turns = match self.numbering {
                None => turns,
                Some(Numbering::HostByHost) => shares(&turns, ranks),
                Some(Numbering::InTurn) => one_at_a_time(&shares(&turns, ranks), ranks),
            };
            Some((ranks, turns))
        };
        self.sections.iter().map(map).collect::<Option<_>>().map(RankMap)
    }

    /// For each host, the slots that have been named, if it has a count or is repeated.
    pub fn slots(&self) -> Vec<Option<usize>> {
        let mut slots = vec![(0, false); self.hosts.len()];
        for &(host, count) in self.sections.iter().flat_map(|section| &section.entries) {
            slots[host] = (slots[host].0 + count.unwrap_or(1), slots[host].0 > 0 || count.is_some());
        }
        slots.into_iter().map(|(slots, is_named)| is_named.then_some(slots)).collect()
    }

    /// The slots of all hosts, if those of any have been named.
    pub fn all_slots(&self) -> Option<usize> {
        let slots = self.slots();
        slots.iter().any(Option::is_some).then(|| slots.iter().map(|slots| slots.unwrap_or(1)).sum())
    }

    pub fn ensure_room(
        &self,
        rank_map: &RankMap,
        capacity: impl Fn(usize) -> Option<Capacity>,
    ) -> Result<()> {
        if !self.is_strict {
            return Ok(());
        }
        let each = self.cpus_per_rank.unwrap_or(1);
        let room_of = |(host, slots): (usize, Option<usize>)| {
            slots.map(|slots| slots / each).or(capacity(host).map(|it| it.ranks))
        };
        let room: Vec<_> = self.slots().into_iter().enumerate().map(|it| room_of(it).unwrap_or(0)).collect();
        let mut taken = vec![0; room.len()];
        for host in rank_map.places() {
            taken[host] += 1;
            if taken[host] > room[host] {
                let (name, room) = (&self.hosts[host].name, room[host]);
                return Err(Error::usage(format!(
                    "{name} has room for {room} of the ranks, and --nooversubscribe allows no more"
                )));
            }
        }
        Ok(())
    }

    fn turns(
        &self,
        section: &Section,
        capacity: &mut impl FnMut(usize) -> Option<Capacity>,
    ) -> Option<Vec<Turn>> {
        let mut is_seen = vec![false; self.hosts.len()];
        let mut hosts: Vec<_> = section.entries.iter().map(|it| it.0).collect();
        hosts.retain(|&host| !std::mem::replace(&mut is_seen[host], true));
        let is_bare = hosts.len() == section.entries.len() && section.entries.iter().all(|it| it.1.is_none());
        let mut filled = || hosts.iter().map(|&host| Some((host, capacity(host)?.ranks))).collect();
        Some(match self.share {
            Share::Fixed(ranks) => hosts.iter().map(|&host| (host, ranks)).collect(),
            Share::Capacity => return filled(),
            Share::Slots if is_bare && section.ranks > 0 => {
                let (each, extra) = (section.ranks / hosts.len(), section.ranks % hosts.len());
                hosts.iter().enumerate().map(|(at, &host)| (host, each + usize::from(at < extra))).collect()
            }
            Share::Slots if is_bare && section.takes_whole_hosts => return filled(),
            Share::Slots => {
                let turn = |run: &[(usize, Option<usize>)]| {
                    let slots: usize = run.iter().map(|it| it.1.unwrap_or(1)).sum();
                    (run[0].0, (slots / self.cpus_per_rank.unwrap_or(1)).max(1))
                };
                section.entries.chunk_by(|a, b| a.0 == b.0).map(turn).collect()
            }
        })
    }
}

/// One turn for each host, with all that it gets of `ranks`.
fn shares(turns: &[Turn], ranks: usize) -> Vec<Turn> {
    let round: usize = turns.iter().map(|it| it.1).sum();
    let (mut shares, mut rest) = (BTreeMap::<usize, usize>::new(), ranks % round);
    for &(host, count) in turns {
        *shares.entry(host).or_default() += ranks / round * count + rest.min(count);
        rest = rest.saturating_sub(count);
    }
    shares.into_iter().collect()
}

/// The same slots in rounds, as far as `ranks` need them.
fn one_at_a_time(turns: &[Turn], ranks: usize) -> Vec<Turn> {
    if let [_] = turns {
        return turns.into();
    }
    let round = |round| turns.iter().filter(move |it| it.1 > round).map(|it| (it.0, 1));
    (0..turns.iter().map(|it| it.1).max().unwrap_or(0)).flat_map(round).take(ranks).collect()
}

impl RankMap {
    pub fn ranks(&self) -> usize {
        self.0.iter().map(|section| section.0).sum()
    }

    /// Each rank's host.
    pub fn places(&self) -> impl Iterator<Item = usize> {
        self.0.iter().flat_map(|(ranks, turns)| {
            turns.iter().flat_map(|&(host, ranks)| repeat_n(host, ranks)).cycle().take(*ranks)
        })
    }

    /// The hosts that get any rank, ascending.
    pub fn hosts(&self) -> Vec<usize> {
        let mut hosts = Vec::new();
        for &(mut left, ref turns) in &self.0 {
            for &(host, ranks) in turns {
                hosts.extend((left.min(ranks) > 0).then_some(host));
                left = left.saturating_sub(ranks);
            }
        }
        hosts.sort_unstable();
        hosts.dedup();
        hosts
    }
}

#[cfg(test)]
mod tests {
    use super::super::hosts::in_list;
    use super::*;

    #[test]
    fn numbering_keeps_the_share_of_each_host() -> Result<()> {
        for (ranks, is_cyclic, numbering, expected) in [
            (4, false, Numbering::InTurn, "0120"),
            (3, false, Numbering::InTurn, "010"),
            (2, true, Numbering::HostByHost, "01"),
            (5, true, Numbering::HostByHost, "00122"),
            (9, false, Numbering::HostByHost, "000011222"),
        ] {
            let mut mapper = HostMapper { is_cyclic, numbering: Some(numbering), ..HostMapper::default() };
            mapper.add_section(ranks, in_list("n0:2,n1,n2:3")?, true);
            let rank_map = mapper.make(|_| None).unwrap();
            assert_eq!(rank_map.places().map(|host| host.to_string()).collect::<String>(), expected);
        }
        Ok(())
    }

    #[test]
    fn ranks_follow_the_slots_or_are_spread_evenly() -> Result<()> {
        for (list, ranks, share, is_cyclic, expected) in [
            ("n0:2,n1,n2:3", 0, Share::Slots, false, "001222"),
            ("n0:2,n1,n2:3", 3, Share::Slots, false, "001"),
            ("n0:2,n1", 7, Share::Slots, false, "0010010"),
            ("n0,n1,N0,n1", 0, Share::Slots, false, "0101"),
            ("n0,n1,n2", 7, Share::Slots, false, "0001122"),
            ("n0,n1,n2", 2, Share::Slots, false, "01"),
            ("n0,n1", 0, Share::Slots, false, "011"),
            ("n0:2,n1,n2:3", 0, Share::Slots, true, "012022"),
            ("n0:8,n1:8", 5, Share::Fixed(2), false, "00110"),
            ("n0:8,n1:8", 0, Share::Capacity, false, "011"),
        ] {
            let mut mapper = HostMapper { share, is_cyclic, ..HostMapper::default() };
            mapper.add_section(ranks, in_list(list)?, true);
            let rank_map = mapper.make(|host| Some(Capacity { ranks: host + 1 })).unwrap();
            assert_eq!(
                rank_map.places().map(|host| host.to_string()).collect::<String>(),
                expected,
                "{list}"
            );
            assert!(rank_map.hosts().into_iter().eq(0..=rank_map.places().max().unwrap()));
        }
        Ok(())
    }
}
