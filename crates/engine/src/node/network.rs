//! Opening the network: the choice between a fabric and TCP, and what the user is told of it.

use super::{Callbacks, Node};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tutti_job::{Job, Settings, settings};
use tutti_transport::net::tcp::Tcp;
use tutti_transport::net::tcp::side::Reach;
use tutti_transport::net::{Address, Carrier, Fabric, Gateway, Identity, Signal, ofi};
use tutti_transport::{ENDPOINTS, Process, Transport};

/// If a peer is lost because it has died, its launcher gets this long to say more than this process could.
const LAUNCHERS_TURN: Duration = Duration::from_secs(1);

/// The same in a job that would go on. The launcher counts a host's silence in whole seconds, from the last message.
const DEATHS_TURN: Duration = Duration::from_secs(5);

pub fn reach(settings: &Settings) -> Reach {
    let seconds = if settings.silence_seconds == 0 { u32::MAX } else { settings.silence_seconds };
    Reach { interfaces: settings.interface_names(), patience: Duration::from_secs(seconds.into()) }
}

impl Node {
    /// The longest eager message between nodes. It is fixed: rings shrink as a host fills, but a handshake over the network costs
    /// the same. Providers too start theirs about here.
    pub const NETWORK_EAGER_LIMIT: usize = 128 << 10;
    #[inline]
    pub fn has_network(&self) -> bool {
        self.network.get().is_some()
    }

    /// Whether this process has opened a fabric. Another rank may have failed to.
    pub fn has_fabric(&self) -> bool {
        self.network.get().is_some_and(|(address, _)| !address.fabric.is_empty())
    }

    /// Whether this process and a remote peer both have a fabric. The two agree on that, even if it does not join them.
    pub fn shares_fabric(&self, peer: Process) -> bool {
        let of_rank =
            || self.job.address_of(peer as usize).is_ok_and(|it| !Address::parse(&it).fabric.is_empty());
        self.has_fabric() && self.is_remote(peer) && self.guest_has_fabric(peer).unwrap_or_else(of_rank)
    }

    /// Gives endpoint 0's transport the network, unless it has it. Gives this process's address.
    pub fn open_network(&self, transport: &mut Transport) -> io::Result<Vec<u8>> {
        if let Some((address, _)) = self.network.get() {
            return Ok(address.to_bytes());
        }
        let (job, Callbacks { lose_peer, .. }, signal) = (self.job, self.callbacks, Signal::new()?);
        let (carrier, has_failed) = self.open_carrier(&signal)?;
        let address = Address { has_failed, ..carrier.address() };
        let (first, own) = (job.lineage().first_net_id as usize, self.net_id());
        let directory = Arc::new(move |peer| Ok(Address::parse(&job.address_of(peer)?)));
        let patience = if self.settings.fault_tolerance { DEATHS_TURN } else { LAUNCHERS_TURN };
        let told = signal.clone();
        let on_failure = move |net_id: usize, cause: &str| {
            let rank = net_id.checked_sub(first).filter(|&rank| rank < job.size());
            let since = Instant::now();
            while !told.is_of_dead(net_id) && !rank.is_some_and(|rank| job.has_died(rank)) {
                if since.elapsed() > patience {
                    return lose_peer(&format!(
                        "{} cannot reach {}: {cause}",
                        name_of(job, own),
                        name_of(job, net_id)
                    ));
                }
                std::thread::sleep(Duration::from_millis(2));
            }
        };
        let gateway =
            Gateway::start(self.memory, carrier, signal, first..first + job.size(), directory, on_failure)?;
        let (address, _) = self.network.get_or_init(|| (address, gateway));
        self.add_network(transport, 0);
        Ok(address.to_bytes())
    }

    /// Lets an endpoint's transport reach the job's other nodes, unless it does. Endpoint 0 has opened the network.
    pub fn add_network(&self, transport: &mut Transport, endpoint: usize) {
        if transport.network().is_none() {
            let (_, gateway) = self.network.get().expect("it has been opened");
            transport.add_network(gateway.network(endpoint), self.is_forced.then_some(self.rank as Process));
        }
    }

    /// The endpoints that lack the network although a peer has come to them.
    pub fn called_endpoints(&self) -> impl Iterator<Item = usize> {
        let gateway = self.network.get().into_iter();
        gateway.flat_map(|(_, gateway)| (0..ENDPOINTS).filter(|&endpoint| gateway.is_called(endpoint)))
    }

    /// This process's number on the network.
    fn net_id(&self) -> usize {
        self.job.lineage().first_net_id as usize + self.rank
    }

    /// Also tells whether the host has a fabric that cannot be used.
    fn open_carrier(&self, signal: &Signal) -> io::Result<(Box<dyn Carrier>, bool)> {
        let (job, settings, own, warn) =
            (self.job, &self.settings, self.net_id(), self.callbacks.warn_of_tcp);
        let Reach { interfaces, patience } = reach(settings);
        let me = Identity {
            rank: own,
            size: job.size(),
            place: job.local_index(self.rank).expect("a rank is on its own host"),
            secret: *job.secret(),
            is_one_host: self.is_forced && job.hosts() == 1 && job.parent_port().is_none(),
            guest_secrets: self.guest_secrets.clone(),
            interfaces,
            patience,
            tolerates_deaths: settings.fault_tolerance,
            wants_gpu_memory: settings.gpu && settings.gpu_rdma,
            gpu_address: settings.gpu_rdma.then(crate::buffer::device::pci_address).flatten(),
        };
        let on_fallback = move |net_id, cause: &str| {
            let [own, peer] = [own, net_id].map(|net_id| name_of(job, net_id));
            warn(&format!("{own} uses TCP, not the fabric, to reach {peer}: {cause}"));
        };
        let fabric = match settings.transport {
            settings::Transport::Ofi => Some(Ok(Fabric::open(me.clone(), signal.clone(), None)?)),
            settings::Transport::Auto if ofi::has_device() => {
                Some(Fabric::open(me.clone(), signal.clone(), Some(Box::new(on_fallback))))
            }
            _ => None,
        };
        let has_failed = match fabric {
            Some(Ok(fabric)) => {
                self.heap().keep_pages();
                return Ok((Box::new(fabric), false));
            }
            Some(Err(cause)) => explain_tcp(job, cause, warn).map(|()| true)?,
            None => false,
        };
        Ok((Box::new(Tcp::open(me, signal.clone(), ENDPOINTS)?), has_failed))
    }
}

fn name_of(job: &Job, net_id: usize) -> String {
    let rank = net_id.checked_sub(job.lineage().first_net_id as usize).filter(|&rank| rank < job.size());
    let name = |rank| format!("rank {rank} on {}", job.host_name(job.host_of(rank)));
    rank.map_or("a process of a connected job".into(), name)
}

/// Says why this host's fabric is not used, unless rank 0 has said that of its own. Hosts are mostly alike.
fn explain_tcp(job: &'static Job, cause: io::Error, warn: fn(&str)) -> io::Result<()> {
    let text = format!("{} uses TCP, not its fabric: {cause}", job.host_name(job.here()));
    if job.host_of(0) == job.here() {
        warn(&text);
        return Ok(());
    }
    // Rank 0 may start MPI much later.
    tutti_sys::signals::spawn_deaf("tutti-warning", move || {
        if !job.address_of(0).is_ok_and(|address| Address::parse(&address).has_failed) {
            warn(&text);
        }
    })
}
