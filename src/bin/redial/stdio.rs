//! Stdin and stdout for async code.
//!
//! Tokio's own hand each call to another thread, which takes longer than a nearby broker does to
//! answer. So they serve only where there is no safe way round.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::TryFutureExt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::{ReaderStream, StreamReader};

const FILE_READ_SIZE: usize = 128 << 10;

pub type Reader = Pin<Box<dyn AsyncRead + Send>>;
pub type Writer = Pin<Box<dyn AsyncWrite + Send>>;

pub fn stdin() -> Reader {
    #[cfg(target_os = "linux")]
    if let Some(pipe) = reopen_pipe(0, |options, path| options.open_receiver(path)) {
        return Box::pin(pipe);
    }
    match redirected_file() {
        Some(file) => Box::pin(RegularFile(file)),
        None => Box::pin(tokio::io::stdin()),
    }
}

/// The first read opens it, so any number of these can wait their turn.
pub fn file(path: PathBuf) -> Reader {
    let chunks = |file| ReaderStream::with_capacity(file, FILE_READ_SIZE);
    let opened = tokio::fs::File::open(path).map_ok(chunks);
    Box::pin(StreamReader::new(opened.try_flatten_stream()))
}

pub fn stdout() -> Writer {
    #[cfg(target_os = "linux")]
    if let Some(pipe) = reopen_pipe(1, |options, path| options.open_sender(path)) {
        return Box::pin(pipe);
    }
    Box::pin(tokio::io::stdout())
}

/// Ends when stdout is a pipe that has lost its reader. Other systems tell that only by a write.
pub async fn stdout_closed() {
    #[cfg(target_os = "linux")]
    if let Some(pipe) = reopen_pipe(1, |options, path| options.open_sender(path))
        && pipe.ready(tokio::io::Interest::ERROR).await.is_ok()
    {
        return;
    }
    std::future::pending().await
}

/// Making the inherited descriptor non-blocking would affect every process that shares it.
#[cfg(target_os = "linux")]
fn reopen_pipe<T>(
    descriptor: u8,
    open: impl FnOnce(&tokio::net::unix::pipe::OpenOptions, &str) -> io::Result<T>,
) -> Option<T> {
    let path = format!("/proc/self/fd/{descriptor}");
    // A named pipe that is opened after its writer has left never reports its end.
    let is_anonymous = std::fs::read_link(&path)
        .ok()?
        .to_str()?
        .starts_with("pipe:");
    is_anonymous.then(|| open(&Default::default(), &path).ok())?
}

#[cfg(unix)]
fn redirected_file() -> Option<File> {
    use std::os::fd::AsFd;

    let file = File::from(io::stdin().as_fd().try_clone_to_owned().ok()?);
    file.metadata().ok()?.is_file().then_some(file)
}

#[cfg(not(unix))]
fn redirected_file() -> Option<File> {
    None
}

/// Reading it waits for no other process.
struct RegularFile(File);

impl AsyncRead for RegularFile {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let size = self.0.read(buffer.initialize_unfilled())?;
        buffer.advance(size);
        Poll::Ready(Ok(()))
    }
}
