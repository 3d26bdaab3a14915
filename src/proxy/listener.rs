//! The seam between the proxy and the clients' side of the network.

use std::net::SocketAddr;
use std::time::Duration;
use std::{fmt, io};

use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use socket2::{Domain, Type};
use tokio::net::TcpListener;
use tokio::time::sleep;

use crate::Target;
use crate::net::Socket;

/// Room for every client to come back at once after a restart.
const BACKLOG: i32 = 4096;
/// Out of file descriptors, accepting fails at once until one is freed.
const AFTER_ERROR: Duration = Duration::from_millis(100);

/// Opens a proxy's ports.
pub trait Binder: Send + 'static {
    /// Listens on `address`, where port 0 is any free one.
    fn bind(&self, address: SocketAddr) -> io::Result<Listener>;
}

/// One open port.
pub struct Listener {
    address: SocketAddr,
    clients: BoxStream<'static, io::Result<(Box<dyn Socket>, SocketAddr)>>,
}

/// A new connection, and the broker whose port it came to.
pub(super) struct Arrival {
    pub socket: Box<dyn Socket>,
    pub from: SocketAddr,
    pub target: Target,
}

pub(super) type Arrivals = BoxStream<'static, io::Result<Arrival>>;

impl Listener {
    /// A port at `address`. `clients` gives each new connection, and where it is from.
    pub fn new(
        address: SocketAddr,
        clients: impl Stream<Item = io::Result<(Box<dyn Socket>, SocketAddr)>> + Send + 'static,
    ) -> Self {
        let clients = Box::pin(clients);
        Self { address, clients }
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(super) fn arrivals(self, target: Target) -> Arrivals {
        Box::pin(self.clients.map(move |client| {
            let ((socket, from), target) = (client?, target.clone());
            Ok(Arrival {
                socket,
                from,
                target,
            })
        }))
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Listener").field(&self.address).finish()
    }
}

pub(super) struct TcpBinder;

impl Binder for TcpBinder {
    fn bind(&self, address: SocketAddr) -> io::Result<Listener> {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        // On Windows it would let two programs share the port.
        socket.set_reuse_address(cfg!(unix))?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        let listener = TcpListener::from_std(socket.into())?;
        let address = listener.local_addr()?;
        let clients = stream::unfold(listener, |listener| async {
            Some((accept(&listener).await, listener))
        });
        Ok(Listener::new(address, clients))
    }
}

async fn accept(listener: &TcpListener) -> io::Result<(Box<dyn Socket>, SocketAddr)> {
    let accepted = listener.accept().await;
    if accepted.is_err() {
        sleep(AFTER_ERROR).await;
    }
    let (socket, from) = accepted?;
    socket.set_nodelay(true)?;
    Ok((Box::new(socket), from))
}
