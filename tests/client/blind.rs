//! Sockets that tell nothing of TCP, as on macOS and Windows.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use redial::BoxFuture;
use redial::net::{Connector, Socket};
use redial::testkit::Behavior::{BlackHoled, Frozen, Live};
use redial::testkit::Network;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::support::*;

struct Blind<T>(T);

impl Connector for Blind<Network> {
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        Box::pin(async move { Ok(Box::new(Blind(self.0.connect(address).await?)) as _) })
    }
}

impl Socket for Blind<Box<dyn Socket>> {}

impl<T: AsyncRead + Unpin> AsyncRead for Blind<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Blind<T> {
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

#[tokio::test(start_paused = true)]
async fn side_dials_alone_find_a_dead_or_hung_address() {
    for fault in [BlackHoled, Frozen] {
        let world = World::new(1);
        let [first, _] = world.paths([Live; 2]);
        let builder = world.net.client(world.cluster.config());
        let client = builder.connector(Blind(world.net.clone())).build().unwrap();
        client.send(BROKER, ping()).await.unwrap();
        first.set(fault);
        let (reply, took) = timed(client.send(BROKER, ping())).await;
        assert!(reply.is_ok() && took < ms(400), "{took:?}");
    }
}
