//! Ports that stay ours while a broker is down.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

/// Below the range that kernels give to outgoing connections.
const CANDIDATES: Range<u16> = 20_000..32_000;

/// A TCP port that no other test takes, in this process or another.
pub struct Port {
    /// Holding the UDP port of the same number is the lock.
    claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        let claim = |port| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
            Some(Self { claim })
        };
        (0..1000)
            .find_map(|_| claim(fastrand::u16(CANDIDATES)))
            .expect("no port is free")
    }

    pub fn address(&self) -> SocketAddr {
        self.claim.local_addr().unwrap()
    }
}
