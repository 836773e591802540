//! Host lists and hostfiles. Jobs run on this host only, so all that they give is a number of slots.

use super::lists::{count, read_lines};
use crate::{Error, Result};
use std::net::IpAddr;
use std::path::PathBuf;

/// The variables in which batch systems and Kubeflow name a hostfile.
pub const FILE_VARIABLES: [&str; 4] = [
    "HYDRA_HOST_FILE",
    "I_MPI_HYDRA_HOST_FILE",
    "OMPI_MCA_orte_default_hostfile",
    "PRTE_MCA_prte_default_hostfile",
];

#[derive(Default)]
pub struct Hosts {
    listed_slots: Option<usize>,
    pub file: Option<PathBuf>,
}

impl Hosts {
    /// Takes a list such as `a:2,b`, where each mention with no count is one slot.
    pub fn add_list(&mut self, list: &str) -> Result<()> {
        for host in list.split(',') {
            *self.listed_slots.get_or_insert(0) += slots_of_host(host.trim())?.unwrap_or(1);
        }
        Ok(())
    }

    /// The slots that the user has given this host. A list picks from a hostfile, and so comes first.
    pub fn slots(&self) -> Result<Option<usize>> {
        if self.listed_slots.is_some() {
            return Ok(self.listed_slots);
        }
        if let Some(file) = &self.file {
            return slots_in_file(file);
        }
        let named = |name| Some((name, std::env::var_os(name).filter(|path| !path.is_empty())?));
        let Some((name, file)) = FILE_VARIABLES.into_iter().find_map(named) else { return Ok(None) };
        slots_in_file(file.as_ref()).map_err(|error| error.within(name))
    }
}

fn slots_in_file(file: &std::path::Path) -> Result<Option<usize>> {
    let mut lines = Vec::new();
    read_lines(file, |line| slots_of_line(line).map(|slots| lines.push(slots)))?;
    match lines[..] {
        [] => Err(Error::usage(format!("{} names no host", file.display()))),
        // A host that is named once, with no count, is there to be used whole.
        [slots] => Ok(slots),
        _ => Ok(Some(lines.iter().map(|slots| slots.unwrap_or(1)).sum())),
    }
}

/// `host:N` or `host slots=N`, and perhaps further `key=value` pairs.
fn slots_of_line(line: &str) -> Result<Option<usize>> {
    let line = line.split('#').next().unwrap_or_default();
    let tighten = |text: &str, sign| text.split(sign).map(str::trim).collect::<Vec<_>>().join(sign);
    let line = tighten(&tighten(line, "="), ":");
    let mut words = line.split_whitespace();
    let (mut slots, mut most) = (slots_of_host(words.next().unwrap_or_default())?, None);
    for word in words {
        let (key, value) = word.split_once('=').unwrap_or_default();
        match &*key.to_lowercase() {
            "slots" | "cpu" | "count" => slots = Some(count(key, value, "slots")?),
            "max_slots" | "max-slots" => most = Some(count(key, value, "slots")?),
            // These say how to reach another host.
            "user" | "username" | "port" | "ifhn" => {}
            _ => {
                return Err(Error::usage(format!(
                    "{word:?} cannot follow a host; write HOST slots=N, or HOST:N"
                )));
            }
        }
    }
    Ok(slots.or(most))
}

/// `host` or `host:N`, which must be this host.
fn slots_of_host(text: &str) -> Result<Option<usize>> {
    let (host, slots) = match text.rsplit_once(':') {
        Some((host, slots)) if text.parse::<IpAddr>().is_err() => (host, Some(slots)),
        _ => (text, None),
    };
    let own = own_name();
    if !is_this_host(host, &own) {
        return Err(Error::usage(format!(
            "{host:?} is not this host, and Tutti runs a job on one host only; name {own} or localhost"
        )));
    }
    slots.map(|slots| count(&format!("the count after {host}"), slots, "slots")).transpose()
}

pub fn own_name() -> String {
    String::from_utf8_lossy(&tutti_sys::host::name()).into()
}

/// Decides by the name alone, because asking a name server can hang for seconds.
fn is_this_host(host: &str, own: &str) -> bool {
    let host = host.rsplit('@').next().unwrap_or(host);
    if let Ok(address) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
        return address.is_loopback();
    }
    let is_short_for = |short: &str, long: &str| {
        short.eq_ignore_ascii_case(long)
            || long.split('.').next().is_some_and(|it| it.eq_ignore_ascii_case(short))
    };
    is_short_for(host, "localhost.localdomain") || is_short_for(host, own) || is_short_for(own, host)
}

#[cfg(test)]
mod tests {
    use super::is_this_host;

    #[test]
    fn a_domain_may_be_left_out_but_may_not_differ() {
        assert!(is_this_host("N1", "n1.lab.test") && is_this_host("me@n1.lab.test", "n1"));
        assert!(!is_this_host("n1.other.test", "n1.lab.test") && !is_this_host("n10", "n1"));
    }
}
