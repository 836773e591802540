//! Where a process listens, and in which order to try a peer's addresses.

use super::socket;
use crate::net::Identity;
use if_addrs::IfAddr;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

/// They fit in 256 bytes.
const MOST_ADDRESSES: usize = 15;
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// This process's port, and its addresses with the lengths of their subnets' prefixes.
#[derive(Clone)]
pub struct Addresses {
    port: u16,
    own: Vec<(IpAddr, u8)>,
}

pub fn listen(identity: &Identity) -> io::Result<(TcpListener, Addresses)> {
    let Addresses { own, .. } = Addresses::of(identity)?;
    let everywhere = match own.iter().any(|(address, _)| address.is_ipv6()) {
        true => Ipv6Addr::UNSPECIFIED.into(),
        false if own.iter().all(|(address, _)| address.is_loopback()) => LOOPBACK,
        false => Ipv4Addr::UNSPECIFIED.into(),
    };

    let place = SocketAddr::new(everywhere, 0);
    let socket = socket::new(place)?;
    if place.is_ipv6() {
        rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
    }
    rustix::net::bind(&socket, &place)?;
    rustix::net::listen(&socket, i32::MAX)?;
    let listener = TcpListener::from(socket);
    let port = listener.local_addr()?.port();
    Ok((listener, Addresses { port, own }))
}

/// The addresses of the interfaces with these names, in that order, or else of all that lead anywhere.
fn of_interfaces(names: &[String]) -> io::Result<Vec<(IpAddr, u8)>> {
    let mut interfaces = if_addrs::get_if_addrs()?;
    let place = |name: &String| names.iter().position(|wanted| wanted == name);
    interfaces.retain(|it| match names {
        [] => !it.is_loopback() && it.is_oper_up(),
        _ => place(&it.name).is_some() && (it.ip().is_ipv4() || !it.is_loopback()),
    });
    interfaces.retain(|it| !matches!(it.ip(), IpAddr::V6(address) if address.is_unicast_link_local()));
    if interfaces.is_empty() && !names.is_empty() {
        return Err(io::Error::other(format!("no interface named {} has an address", names.join(" or "))));
    }
    interfaces.sort_by_key(|it| (place(&it.name), it.ip().is_ipv6()));
    let with_prefix = |interface: if_addrs::Interface| match interface.addr {
        IfAddr::V4(it) => (it.ip.into(), it.prefixlen),
        IfAddr::V6(it) => (it.ip.into(), it.prefixlen),
    };
    Ok(interfaces.into_iter().take(MOST_ADDRESSES).map(with_prefix).collect())
}

fn wide(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

impl Addresses {
    /// This host's, with no port yet.
    pub fn of(identity: &Identity) -> io::Result<Self> {
        let mut own = if identity.is_one_host { Vec::new() } else { of_interfaces(&identity.interfaces)? };
        if own.is_empty() {
            own.push((LOOPBACK, 8));
        }
        Ok(Self { port: 0, own })
    }
    pub fn to_bytes(&self) -> Vec<u8> {
        let addresses = self.own.iter().flat_map(|&(address, _)| wide(address).octets());
        self.port.to_le_bytes().into_iter().chain(addresses).collect()
    }

    /// A peer's addresses, without those that lead back to this host, whose refusal would say nothing of the peer.
    pub fn probe_routes_to(&self, peer: &[u8]) -> Vec<SocketAddr> {
        let mut routes = self.routes_to(peer);
        if routes.first().is_some_and(|first| !first.ip().is_loopback()) {
            routes.retain(|route| self.own.iter().all(|&(own, _)| own != route.ip()));
        }
        routes
    }

    /// A peer's addresses: first those in one of this host's subnets, and last those that this host has too, as every
    /// host has that of a container bridge. Where all are this host's, so is the peer most likely.
    pub fn routes_to(&self, peer: &[u8]) -> Vec<SocketAddr> {
        let Some((port, addresses)) = peer.split_first_chunk() else { return Vec::new() };
        let mut addresses: Vec<_> = addresses
            .as_chunks::<16>()
            .0
            .iter()
            .map(|&octets| Ipv6Addr::from(octets).to_canonical())
            .collect();
        let is_own = |address: IpAddr| self.own.iter().any(|&(own, _)| own == address);
        let is_in_subnet = |address: IpAddr| {
            self.own.iter().any(|&(own, prefix)| {
                let common = (wide(own).to_bits() ^ wide(address).to_bits()).leading_zeros();
                common >= u32::from(prefix) + if own.is_ipv4() { 96 } else { 0 }
            })
        };
        addresses.sort_by_key(|&address| (is_own(address), !is_in_subnet(address)));
        if addresses.iter().all(|&address| is_own(address) && !address.is_loopback()) {
            addresses.insert(0, LOOPBACK);
        }
        addresses.into_iter().map(|address| SocketAddr::new(address, u16::from_le_bytes(*port))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(addresses: &[(&str, u8)]) -> Addresses {
        Addresses {
            port: 7,
            own: addresses.iter().map(|&(text, prefix)| (text.parse().unwrap(), prefix)).collect(),
        }
    }

    #[test]
    fn a_shared_subnet_comes_first_and_a_shared_address_last() {
        let ours = host(&[("172.17.0.1", 16), ("10.1.0.1", 24), ("fd00::1", 64)]);
        let theirs = host(&[("172.17.0.1", 16), ("10.2.0.2", 24), ("10.1.0.2", 24), ("fd00::2", 64)]);
        let routes: Vec<_> = ours.routes_to(&theirs.to_bytes()).iter().map(ToString::to_string).collect();
        assert_eq!(routes, ["10.1.0.2:7", "[fd00::2]:7", "10.2.0.2:7", "172.17.0.1:7"]);
        assert_eq!(ours.probe_routes_to(&theirs.to_bytes()), ours.routes_to(&theirs.to_bytes())[..3]);
        assert_eq!(ours.routes_to(&ours.to_bytes())[0].ip(), LOOPBACK);
    }
}
