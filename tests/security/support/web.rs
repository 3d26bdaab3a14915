//! A web server that answers each request as the test says, and remembers it.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use redial::testkit::Destination;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;

/// Takes a request's head and body, and gives a status, with any headers after it, and a body.
type Answer = dyn Fn(&str) -> (&'static str, String) + Send + Sync;

#[derive(Clone)]
pub struct Web {
    answer: Arc<Answer>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Web {
    pub fn new(answer: impl Fn(&str) -> (&'static str, String) + Send + Sync + 'static) -> Self {
        Self {
            answer: Arc::new(answer),
            requests: Arc::default(),
        }
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().clone()
    }

    pub fn destination(&self, tls: Option<TlsAcceptor>) -> Destination {
        let web = self.clone();
        Destination::server(move |stream| {
            let (web, tls) = (web.clone(), tls.clone());
            let serve = async move {
                match tls {
                    Some(tls) => web.serve(tls.accept(stream).await?).await,
                    None => web.serve(stream).await,
                }
            };
            async { drop(serve.await) }
        })
    }

    async fn serve(&self, mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let head = read_head(&mut stream).await?;
        let lower = head.to_ascii_lowercase();
        let length = lower
            .lines()
            .find_map(|it| it.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |it| it.parse().unwrap())];
        stream.read_exact(&mut body).await?;
        let request = head + str::from_utf8(&body).unwrap();
        let (status, body) = (self.answer)(&request);
        self.requests.lock().push(request);
        let reply = format!(
            "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(reply.as_bytes()).await?;
        stream.shutdown().await
    }
}

pub async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await?.into());
    }
    Ok(head)
}
