//! The loopback backing: real sockets on 127.0.0.0/8.

use std::future::poll_fn;
use std::io;
use std::net::{Ipv4Addr, Shutdown, SocketAddr};
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::address::{Accepted, Site};
use super::link::Link;

const BACKLOG: i32 = 1024;
/// How long to wait for descriptors to come free after `accept` fails.
pub(super) const ACCEPT_RETRY: Duration = Duration::from_millis(10);

/// Keeps a port from every other test kit, in this process or another.
pub(super) struct Reservation {
    pub port: u16,
    _socket: Socket,
}

impl Reservation {
    pub fn new() -> io::Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        // Fails here, and not in the middle of a test, where black holes can't be made.
        drop_inbound(&socket, false)?;
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        // Set after binding: the port is ours alone, yet we can listen on 127.0.0.1 with it.
        socket.set_reuse_address(true)?;
        let address = socket.local_addr()?.as_socket();
        let port = address.ok_or(io::ErrorKind::AddrNotAvailable)?.port();
        Ok(Self {
            port,
            _socket: socket,
        })
    }
}

/// Hands connections to a site, and stops listening the moment it is dropped.
pub(super) struct Listener {
    socket: Arc<Mutex<Option<TcpListener>>>,
    task: AbortHandle,
}

impl Listener {
    pub fn bind(
        address: SocketAddr,
        severed: bool,
        site: Weak<Site>,
        runtime: &Handle,
    ) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        drop_inbound(&socket, severed)?;
        socket.listen(BACKLOG)?;
        let _context = runtime.enter();
        let socket = Arc::new(Mutex::new(Some(TcpListener::from_std(socket.into())?)));
        let task = tokio::spawn(accept(socket.clone(), site)).abort_handle();
        Ok(Self { socket, task })
    }

    pub fn sever(&self, severed: bool) -> io::Result<()> {
        let socket = self.socket.lock();
        socket.as_ref().map_or(Ok(()), |socket| {
            drop_inbound(&SockRef::from(socket), severed)
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
        if let Some(socket) = self.socket.lock().take() {
            // Closing is not enough while a child process, between fork and exec, holds a copy.
            let _ = SockRef::from(&socket).shutdown(Shutdown::Both);
        }
    }
}

async fn accept(socket: Arc<Mutex<Option<TcpListener>>>, site: Weak<Site>) {
    loop {
        let accepted = poll_fn(|cx| {
            socket
                .lock()
                .as_ref()
                .map_or(Poll::Pending, |socket| socket.poll_accept(cx))
        });
        match (accepted.await, site.upgrade()) {
            (Ok((stream, _)), Some(site)) => {
                let _ = stream.set_nodelay(true);
                site.accept(Box::new(stream));
            }
            _ => tokio::time::sleep(ACCEPT_RETRY).await,
        }
    }
}

impl Accepted for TcpStream {
    fn set_path(&self, _: Link, severed: bool) {
        // The option worked on the listener, so only a connection that has ended can refuse it.
        let _ = drop_inbound(&SockRef::from(self), severed);
    }

    fn reset(self: Box<Self>) {
        let _ = self.set_zero_linger();
    }
}

/// Makes the kernel ignore every packet for `socket`, without privileges: it demands a time to
/// live of 255, and packets start out with 64.
#[cfg(target_os = "linux")]
fn drop_inbound(socket: &Socket, drop: bool) -> io::Result<()> {
    let minimum = if drop { 255 } else { 0 };
    if socket.local_addr()?.is_ipv6() {
        socket.set_min_hopcount_v6(minimum)
    } else {
        socket.set_min_ttl_v4(minimum)
    }
}

#[cfg(not(target_os = "linux"))]
fn drop_inbound(_: &Socket, _: bool) -> io::Result<()> {
    let reason = "the loopback network needs Linux; Network::memory works everywhere";
    Err(io::Error::new(io::ErrorKind::Unsupported, reason))
}
