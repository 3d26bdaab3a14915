//! A machine's loopback, in memory: the proxy binds its ports here, and applications dial them.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use redial::net::{Connector, Socket};
use redial::proxy::{Binder, Listener};
use redial::testkit::Network;
use redial::{BoxFuture, Client, Config};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf, duplex};
use tokio::sync::mpsc;

pub const BOOTSTRAP: &str = "127.0.0.1:19092";

#[derive(Clone, Default)]
pub struct Pipes(Arc<Mutex<BTreeMap<u16, mpsc::UnboundedSender<DuplexStream>>>>);

impl Pipes {
    pub fn dial(&self, port: u16) -> io::Result<DuplexStream> {
        let (near, far) = duplex(64 * 1024);
        let sent = self.0.lock().get(&port).and_then(|it| it.send(far).ok());
        sent.map(|()| near)
            .ok_or(io::ErrorKind::ConnectionRefused.into())
    }

    /// A client that has no failover of its own, and can reach nothing but the proxy.
    pub fn application(&self, network: &Network, settings: &[(&str, &str)]) -> Client {
        let mut config = Config::new(BOOTSTRAP).unwrap();
        for (name, value) in [("liveness.suspect.ms", "off")].iter().chain(settings) {
            config.set(name, value).unwrap();
        }
        network
            .client(config)
            .connector(self.clone())
            .build()
            .unwrap()
    }
}

impl Binder for Pipes {
    fn bind(&self, address: SocketAddr) -> io::Result<Listener> {
        let (mut ports, (sender, mut receiver)) = (self.0.lock(), mpsc::unbounded_channel());
        if ports.get(&address.port()).is_some_and(|it| !it.is_closed()) {
            return Err(io::ErrorKind::AddrInUse.into());
        }
        ports.insert(address.port(), sender);
        let clients = futures_util::stream::poll_fn(move |cx| {
            let arrival = |pipe| Ok((Box::new(Pipe(pipe)) as Box<dyn Socket>, address));
            receiver.poll_recv(cx).map(|it| it.map(arrival))
        });
        Ok(Listener::new(address, clients))
    }
}

impl Connector for Pipes {
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        Box::pin(async move { Ok(Box::new(Pipe(self.dial(address.port())?)) as Box<dyn Socket>) })
    }
}

struct Pipe(DuplexStream);

impl Socket for Pipe {}

impl AsyncRead for Pipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
