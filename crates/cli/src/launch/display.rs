//! What the launcher shows of a job on request: its slots, where its ranks run, and how they have ended.

use super::ending::Ending;
use super::host_mapping::HostMapper;
use crate::say;
use std::collections::BTreeMap;
use tutti_job::{Job, watch};

#[derive(Clone, Copy, Default)]
pub struct Display {
    pub slots: bool,
    pub map: bool,
    pub statuses: bool,
}

fn ranks_by<K: Ord>(keys: impl Iterator<Item = K>) -> impl Iterator<Item = (K, String)> {
    let mut ranks = BTreeMap::<K, Vec<usize>>::new();
    keys.enumerate().for_each(|(rank, key)| ranks.entry(key).or_default().push(rank));
    ranks.into_iter().map(|(key, ranks)| (key, watch::list(&ranks)))
}

impl Display {
    pub fn show_start(self, mapper: &HostMapper, job: &Job) {
        if self.slots {
            for (host, slots) in mapper.hosts.iter().zip(mapper.slots()) {
                say(&format!(
                    "slots of {}: {}",
                    host.name,
                    slots.map_or("not given".into(), |it| it.to_string())
                ));
            }
        }
        if self.map {
            for (host, ranks) in ranks_by((0..job.size()).map(|rank| job.host_of(rank))) {
                say(&format!("{} runs {ranks}", job.host_name(host)));
            }
        }
    }
}

/// A rank has no ending if it still ran when the job was ended.
pub fn statuses(endings: &[Option<Ending>]) -> String {
    let line = |(status, ranks)| match status {
        Some(status) => format!("\n  {ranks}: {status}"),
        None => format!("\n  {ranks}: killed with the job"),
    };
    let lines: String = ranks_by(endings.iter().map(|ending| ending.map(Ending::status))).map(line).collect();
    format!("exit statuses{lines}")
}
