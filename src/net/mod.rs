//! The seam between the client and the network.
//!
//! The client opens every socket through a [`Connector`]. Supply your own to go through a proxy,
//! or to run the whole client in memory.

mod guarded;
mod tcp;
#[cfg(target_os = "linux")]
mod tcp_info;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};

use crate::BoxFuture;
pub(crate) use guarded::Guarded;
pub use tcp::TcpConnector;

/// Opens sockets.
///
/// A panic here fails one attempt, and one in a [`Socket`] fails one connection.
pub trait Connector: Send + Sync + 'static {
    /// Connects to `address`. The client applies its own deadline, and may drop the future.
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>>;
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
