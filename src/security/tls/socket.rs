//! An encrypted socket that fails the way a plain one does, except where TLS is the cause.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::client::TlsStream;

use super::explain;
use super::witness::Observed;
use crate::net::{Socket, TcpState};

type Stream = TlsStream<Box<dyn Socket>>;

pub(super) struct TlsSocket {
    stream: Stream,
    /// Kept until the first data, since in TLS 1.3 only that shows that the client was accepted.
    unconfirmed: Option<Arc<Observed>>,
}

impl TlsSocket {
    pub fn new(stream: Stream, observed: Arc<Observed>) -> Self {
        let unconfirmed = Some(observed);
        Self {
            stream,
            unconfirmed,
        }
    }

    fn explain(&self, error: io::Error) -> io::Error {
        let observed = self.unconfirmed.as_deref();
        match observed.and_then(|observed| explain::before_data(&error, observed)) {
            Some(explained) => io::Error::new(io::ErrorKind::InvalidData, explained),
            None => error,
        }
    }

    /// When a write fails because the server has refused the client, its reason is waiting unread.
    fn poll_writing<T>(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut Stream>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let mut result = ready!(write(Pin::new(&mut self.stream), cx));
        if result.is_err()
            && self.unconfirmed.is_some()
            && let Poll::Ready(Err(reason)) =
                Pin::new(&mut self.stream).poll_read(cx, &mut ReadBuf::new(&mut [0]))
            && explain::from_rustls(&reason).is_some()
        {
            result = Err(reason);
        }
        Poll::Ready(result.map_err(|error| self.explain(error)))
    }
}

impl Socket for TlsSocket {
    fn tcp_state(&self) -> Option<TcpState> {
        self.stream.get_ref().0.tcp_state()
    }

    fn reset_on_drop(&self) {
        self.stream.get_ref().0.reset_on_drop();
    }
}

impl AsyncRead for TlsSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let filled = buf.filled().len();
        let result = ready!(Pin::new(&mut self.stream).poll_read(cx, buf));
        if buf.filled().len() > filled {
            self.unconfirmed = None;
        }
        Poll::Ready(match result.map_err(|error| self.explain(error)) {
            // No close_notify came. Kafka's frames carry their length, so a cut one still shows.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            result => result,
        })
    }
}

impl AsyncWrite for TlsSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_writing(cx, |stream, cx| stream.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_writing(cx, |stream, cx| stream.poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_writing(cx, |stream, cx| stream.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
