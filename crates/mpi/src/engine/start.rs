//! Starting the engine: this host's shared memory, and the network if the job needs one.

use super::Engine;
use super::network::Remote;
use crate::{Result, lock, world};
use std::io;
use std::time::Duration;
use tutti_job::settings::Transport;
use tutti_job::{Job, Settings};
use tutti_transport::net::ofi::{self, Ofi};
use tutti_transport::net::tcp::Tcp;
use tutti_transport::net::{Carrier, Identity, Network, Signal};
use tutti_transport::{Host, Members};

/// If a peer is lost because it has died, its launcher gets this long to say more than this process could.
const LAUNCHERS_TURN: Duration = Duration::from_secs(1);

pub(super) fn members_of(job: &Job) -> Members {
    let mut counts = vec![0; job.hosts()];
    (0..job.size()).for_each(|rank| counts[job.host_of(rank)] += 1);
    Members { count: job.local_ranks().len(), most: counts.into_iter().max().unwrap_or(1) }
}

impl Engine {
    pub fn start(&mut self, job: &'static Job, rank: usize, settings: &Settings) -> Result {
        let (members, place) = (members_of(job), job.local_index(rank).expect("a rank is on its own host"));
        if members.count > 1 && settings.kernel_copy {
            tutti_sys::remote::admit_descendants_of(job.launcher_pid());
        }
        if members.count > 1 {
            // Ranks start on their launcher's core, and the kernel takes milliseconds to part those that spin. This binds
            // nothing, so a failure costs only that time. Ranks that must share a core share it with their neighbours.
            let core = place * job.cores().min(members.count) / members.count;
            tutti_sys::cpus::start_on(job.launcher_pid() as usize + core).ok();
        }
        let host = Host::join(job.segment(), job.free_offset(), place, members, settings.kernel_copy)
            .map_err(|cause| error!(NoMem, "the job's shared memory cannot be set up: {cause}"))?;
        let (host, is_forced) = (&*Box::leak(Box::new(host)), settings.transport != Transport::Auto);
        if job.size() > members.count || is_forced && job.size() > 1 {
            let network = open_network(host, job, rank, settings).map_err(|cause| {
                error!(Other, "the network cannot be set up on {}: {cause}", job.host_name(job.here()))
            })?;
            (self.remote, self.looks_outside) = (Some(Remote::new(network, is_forced)), true);
        }
        (self.host, self.crowded) = (Some(host), members.count > job.cores());
        self.peers.resize_with(job.size(), Default::default);
        Ok(())
    }
}

fn open_network(
    host: &'static Host,
    job: &'static Job,
    rank: usize,
    settings: &Settings,
) -> io::Result<Network> {
    let interfaces = settings.interfaces.split([',', ' ']).filter(|name| !name.is_empty());
    let me = Identity {
        rank,
        size: job.size(),
        secret: *job.secret(),
        is_one_host: job.hosts() == 1,
        interfaces: interfaces.map(String::from).collect(),
        patience: Duration::from_secs(
            if settings.silence_seconds == 0 { u32::MAX } else { settings.silence_seconds }.into(),
        ),
    };
    let signal = Signal::new()?;
    let fabric = match settings.transport {
        Transport::Ofi => Some(Ofi::open(me.clone(), signal.clone(), false)?),
        Transport::Auto if ofi::has_device() => Ofi::open(me.clone(), signal.clone(), true).ok(),
        _ => None,
    };
    let (own, carrier): (_, Box<dyn Carrier>) = match fabric {
        Some(fabric) => (Transport::Ofi, Box::new(fabric)),
        None => (Transport::Tcp, Box::new(Tcp::open(me, signal.clone())?)),
    };
    job.publish_address(rank, &[&[own as u8], &carrier.address()[..]].concat())?;
    let directory = move |peer| match job.address_of(peer)?.split_first() {
        Some((&theirs, address)) if theirs == own as u8 => Ok(address.into()),
        _ => Err(io::Error::other(format!(
            "it does not use {}: set TUTTI_TRANSPORT for all hosts",
            own.name()
        ))),
    };
    Network::start(host, carrier, signal, Box::new(directory), report_loss)
}

/// Runs on the network's own thread.
fn report_loss(peer: usize, cause: &str) {
    std::thread::sleep(LAUNCHERS_TURN);
    lock::visit(|| {
        let job = world::job();
        let [own, theirs] = [job.here(), job.host_of(peer)].map(|host| job.host_name(host));
        if world::is_running() {
            let rank = world::process();
            crate::report::end_job_with(&format!(
                "rank {rank} on {own} cannot reach rank {peer} on {theirs}: {cause}"
            ))
        }
    })
}
