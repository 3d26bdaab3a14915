//! A network in memory, where every address answers from one script.
//!
//! A script is a series of replies: each an API key in one byte, and then a frame with its length.
//! A request gets the next reply that has its key, or the last one again. The bytes go out as they
//! are, but for the two things that no script can know: see [`personalise`].

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use redial::BoxFuture;
use redial::dns::{Answer, Family, LookupError, Resolver};
use redial::net::{Connector, Socket};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf};

/// Stands for the client's SCRAM nonce.
pub const NONCE: &str = "$$$$$$$$$$$$$$$$$$$$$$$$$$$$$$$$";
/// Connections and replies in all, after which the network is down.
const MAX_EVENTS: usize = 80;
const LATENCY: Duration = Duration::from_millis(5);

/// One reply of a script, from a frame with its length.
pub fn reply(api_key: i16, frame: &[u8]) -> Vec<u8> {
    [&[api_key as u8], frame].concat()
}

#[derive(Clone)]
pub struct Peer(Arc<Mutex<Script>>);

struct Script {
    replies: BTreeMap<u8, VecDeque<Vec<u8>>>,
    events: usize,
}

impl Peer {
    pub fn new(mut script: &[u8]) -> Self {
        let mut replies = BTreeMap::<_, VecDeque<_>>::new();
        while let Some(key) = script.split_off_first() {
            let length = script.first_chunk().map_or(0, |n| u32::from_be_bytes(*n));
            let (frame, rest) = script.split_at(script.len().min(4 + length as usize));
            replies.entry(*key).or_default().push_back(frame.to_vec());
            script = rest;
        }
        Self(Arc::new(Mutex::new(Script { replies, events: 0 })))
    }

    fn is_up(&self) -> bool {
        let mut script = self.0.lock().unwrap();
        script.events += 1;
        script.events <= MAX_EVENTS
    }

    fn next_reply(&self, api_key: u8) -> Option<Vec<u8>> {
        let mut script = self.0.lock().unwrap();
        let replies = script.replies.get_mut(&api_key)?;
        match replies.len() {
            1 => replies.front().cloned(),
            _ => replies.pop_front(),
        }
    }

    async fn serve(self, mut stream: DuplexStream) -> io::Result<()> {
        loop {
            let mut request = vec![0; stream.read_u32().await? as usize];
            stream.read_exact(&mut request).await?;
            tokio::time::sleep(LATENCY).await;
            let Some(mut reply) = self.next_reply(request[1]).filter(|_| self.is_up()) else {
                return Ok(());
            };
            personalise(&mut reply, &request);
            stream.write_all(&reply).await?;
        }
    }
}

/// Makes a correlation id of zero the right one, and fills in the client's nonce.
fn personalise(reply: &mut [u8], request: &[u8]) {
    for (byte, asked) in reply.iter_mut().skip(4).zip(&request[4..8]) {
        *byte ^= asked;
    }
    let nonce = find(request, b",r=").and_then(|at| request[at + 3..].get(..NONCE.len()));
    if let (Some(nonce), Some(at)) = (nonce, find(reply, NONCE.as_bytes())) {
        reply[at..][..NONCE.len()].copy_from_slice(nonce);
    }
}

pub fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}

impl Connector for Peer {
    fn connect(&self, _: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        Box::pin(async {
            tokio::time::sleep(LATENCY).await;
            if !self.is_up() {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            Ok(pipe(|far_end| self.clone().serve(far_end)))
        })
    }
}

impl Resolver for Peer {
    fn lookup<'a>(
        &'a self,
        _: &'a str,
        family: Family,
    ) -> BoxFuture<'a, Result<Answer, LookupError>> {
        let addresses = [1, 2].map(|host| Ipv4Addr::new(127, 0, 0, host).into());
        let addresses = addresses.into_iter().filter(|ip| Family::of(*ip) == family);
        let answer = Answer::new(addresses, Duration::from_secs(1));
        Box::pin(async { Ok(answer) })
    }
}

/// A socket whose far end is served by a task.
pub fn pipe<F>(serve: impl FnOnce(DuplexStream) -> F) -> Box<dyn Socket>
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    // Small, so that frames arrive in pieces.
    let (near_end, far_end) = tokio::io::duplex(1000);
    tokio::spawn(serve(far_end));
    Box::new(Pipe(near_end))
}

struct Pipe(DuplexStream);

impl Socket for Pipe {}

impl AsyncRead for Pipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
