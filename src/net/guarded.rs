//! Keeps a panic in a program's own connector or socket from ending the task that called it.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Connector, Socket, TcpState};
use crate::BoxFuture;
use crate::config::Endpoint;
use crate::panics::{catch, catch_async};

const SOCKET: &str = "the socket";

pub(crate) struct Guarded<C>(pub C);

impl<C: Connector> Connector for Guarded<C> {
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        Box::pin(guard(move || self.0.connect(address)))
    }

    fn connect_named<'a>(
        &'a self,
        name: &'a Endpoint,
        address: SocketAddr,
    ) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(guard(move || self.0.connect_named(name, address)))
    }
}

async fn guard<F>(connect: impl FnOnce() -> F) -> io::Result<Box<dyn Socket>>
where
    F: Future<Output = io::Result<Box<dyn Socket>>>,
{
    let connected = catch_async("the connector", connect).await;
    let socket = connected.map_err(io::Error::other)??;
    Ok(Box::new(GuardedSocket(Some(socket))))
}

/// Empty once a read or a write has panicked, since the stream may have lost bytes.
struct GuardedSocket(Option<Box<dyn Socket>>);

impl GuardedSocket {
    fn poll<T>(
        &mut self,
        poll: impl FnOnce(Pin<&mut dyn Socket>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let socket = self.0.as_deref_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        catch(SOCKET, || poll(Pin::new(socket))).unwrap_or_else(|panic| {
            self.close();
            Poll::Ready(Err(io::Error::other(panic)))
        })
    }

    /// For the calls that the client can do without.
    fn ask<T>(&self, call: impl FnOnce(&dyn Socket) -> T) -> Option<T> {
        let socket = self.0.as_deref()?;
        catch(SOCKET, || call(socket)).ok()
    }

    fn close(&mut self) {
        let _ = catch(SOCKET, || drop(self.0.take()));
    }
}

impl Drop for GuardedSocket {
    fn drop(&mut self) {
        self.close();
    }
}

impl Socket for GuardedSocket {
    fn tcp_state(&self) -> Option<TcpState> {
        self.ask(|socket| socket.tcp_state())?
    }

    fn reset_on_drop(&self) {
        self.ask(|socket| socket.reset_on_drop());
    }
}

impl AsyncRead for GuardedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll(|socket| socket.poll_read(cx, buf))
    }
}

impl AsyncWrite for GuardedSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll(|socket| socket.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll(|socket| socket.poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        self.ask(|socket| socket.is_write_vectored()) == Some(true)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(|socket| socket.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(|socket| socket.poll_shutdown(cx))
    }
}
