//! What answers at an address that works.

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::TcpStream;

use super::Behavior;
use crate::BoxFuture;

const PIPE: usize = 64 << 10;
const HTTP_REPLY: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";

pub(in crate::testkit) trait Stream:
    AsyncRead + AsyncWrite + Send + Unpin + 'static
{
}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

type Open = dyn Fn() -> BoxFuture<'static, io::Result<Box<dyn Stream>>> + Send + Sync;

/// Where a live [`Address`](super::Address) leads.
///
/// It converts from a fake [`&Broker`](crate::testkit::Broker), and from the [`SocketAddr`] of a
/// real server to forward to. [`Destination::server`] makes any other.
#[derive(Clone)]
pub struct Destination {
    open: Arc<Open>,
    /// Unset while the broker is stopped, so that its addresses refuse.
    running: Option<Arc<AtomicBool>>,
}

impl Destination {
    /// Spawns `serve` for each connection.
    ///
    /// Use it to imitate another service, or to put TLS in front of
    /// [`Broker::serve`](crate::testkit::Broker::serve).
    pub fn server<F>(serve: impl Fn(DuplexStream) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Self::new(move || {
            let (near, far) = tokio::io::duplex(PIPE);
            tokio::spawn(serve(far));
            Box::pin(async { Ok(Box::new(near) as _) })
        })
    }

    fn new(
        open: impl Fn() -> BoxFuture<'static, io::Result<Box<dyn Stream>>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            open: Arc::new(open),
            running: None,
        }
    }

    pub(in crate::testkit) fn only_while(mut self, running: Arc<AtomicBool>) -> Self {
        self.running = Some(running);
        self
    }

    /// The server that a mute, closing or HTTP address runs.
    pub(super) fn impostor(behavior: Behavior) -> Self {
        Self::server(move |mut stream| async move {
            if behavior == Behavior::Http && stream.read_u8().await.is_ok() {
                let _ = stream.write_all(HTTP_REPLY).await;
            }
            if behavior != Behavior::Mute {
                let _ = stream.shutdown().await;
            }
            let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
        })
    }

    pub(super) fn is_running(&self) -> bool {
        self.running
            .as_ref()
            .is_none_or(|running| running.load(Relaxed))
    }

    pub(super) fn open(&self) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        (self.open)()
    }
}

impl From<SocketAddr> for Destination {
    fn from(server: SocketAddr) -> Self {
        Self::new(move || {
            Box::pin(async move {
                let stream = TcpStream::connect(server).await?;
                stream.set_nodelay(true)?;
                Ok(Box::new(stream) as _)
            })
        })
    }
}

impl fmt::Debug for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Destination").finish_non_exhaustive()
    }
}
