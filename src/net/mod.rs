//! The seam between the client and the network.
//!
//! The client opens every socket through a [`Connector`]. Supply your own for a transport
//! that `proxy.url` doesn't cover, or to run the whole client in memory.

mod guarded;
#[cfg(target_os = "linux")]
mod quick_ack;
mod route;
mod tcp;
#[cfg(target_os = "linux")]
mod tcp_info;
mod tunnel;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};

use crate::BoxFuture;
use crate::config::Endpoint;
pub(crate) use guarded::Guarded;
pub use route::Route;
pub(crate) use route::{AddressHook, Routes};
pub use tcp::TcpConnector;
pub use tunnel::{ProxyError, ProxyErrorKind};

/// Opens sockets.
///
/// A panic here fails one attempt, and one in a [`Socket`] fails one connection.
pub trait Connector: Send + Sync + 'static {
    /// Connects to `address`. The client applies its own deadline, and may drop the future.
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>>;

    /// As [`connect`](Self::connect), with the name that `address` was found under: the broker's,
    /// what that is mapped to, or the proxy's. This is what the client calls.
    fn connect_named<'a>(
        &'a self,
        name: &'a Endpoint,
        address: SocketAddr,
    ) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        let _ = name;
        self.connect(address)
    }
}

/// A connected byte stream.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin + 'static {
    /// What TCP knows about the bytes written so far.
    ///
    /// Without it, the client judges a silent connection by fresh dials alone.
    fn tcp_state(&self) -> Option<TcpState> {
        None
    }

    /// Makes dropping the socket discard its unsent bytes and reset the connection.
    fn reset_on_drop(&self) {}
}

/// The part of Linux's `TCP_INFO` that tells a dead path from a slow peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TcpState {
    /// Segments that were sent and are not yet acknowledged.
    pub unacknowledged: u32,
    /// Segments resent since the connection opened, tail-loss probes included.
    pub retransmissions: u32,
    /// Probes of a full receive window that went out since the last acknowledgement.
    pub unanswered_probes: u32,
    /// Bytes that were written, and wait for their turn to go out.
    pub unsent: u32,
    /// Bytes that the peer has acknowledged since the connection opened.
    pub acknowledged: u64,
    /// Time since the last acknowledgement, even one that repeated the one before.
    pub since_acknowledgement: Duration,
    /// The smoothed round-trip time.
    pub round_trip: Duration,
}
