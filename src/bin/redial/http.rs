//! Serves metrics, liveness and readiness.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, spawn};
use tokio::time::{sleep, timeout};

use crate::Failure;

/// One more ends the oldest, so that silent ones can't shut a health check out.
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 * 1024;
const UPKEEP: Duration = Duration::from_secs(5);

pub trait Pages: Send + Sync + 'static {
    /// In Prometheus's text format.
    fn metrics(&self) -> String;

    fn why_not_ready(&self) -> impl Future<Output = Option<String>> + Send;

    /// Called every few seconds, whether or not anyone scrapes.
    fn run_upkeep(&self) {}
}

/// Serves until the process ends. Gives the address, whose port may have been 0.
pub async fn start(address: SocketAddr, pages: Arc<impl Pages>) -> Result<SocketAddr, Failure> {
    let listener = TcpListener::bind(address).await;
    let listener = listener
        .map_err(|error| Failure::failed(format!("can't serve --metrics on {address}: {error}")))?;
    let address = listener.local_addr()?;
    spawn(accept(listener, pages));
    Ok(address)
}

async fn accept(listener: TcpListener, pages: Arc<impl Pages>) {
    let mut open: Vec<JoinHandle<()>> = Vec::new();
    loop {
        pages.run_upkeep();
        match timeout(UPKEEP, listener.accept()).await {
            Ok(Ok((socket, _))) => open.push(spawn(serve(socket, Arc::clone(&pages)))),
            // Out of file descriptors, it would fail again at once.
            Ok(Err(_)) => sleep(UPKEEP / 50).await,
            Err(_) => {}
        }
        open.retain(|it| !it.is_finished());
        if open.len() > MAX_CONNECTIONS {
            open.remove(0).abort();
        }
    }
}

async fn serve(socket: TcpStream, pages: Arc<impl Pages>) {
    let pages = &*pages;
    let service = service_fn(|request: Request<_>| async move {
        let (status, text) = get(pages, request.uri().path()).await;
        let mut response = Response::new(text);
        *response.status_mut() = status;
        let plain = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
        response.headers_mut().insert(CONTENT_TYPE, plain);
        Ok::<_, Infallible>(response)
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(socket), service);
    // A scraper's mistakes are its own.
    let _ = timeout(CONNECTION_TIMEOUT, connection).await;
}

async fn get(pages: &impl Pages, path: &str) -> (StatusCode, String) {
    match path {
        "/metrics" => (StatusCode::OK, pages.metrics()),
        "/live" => (StatusCode::OK, "live\n".into()),
        "/ready" => match pages.why_not_ready().await {
            Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"),
            None => (StatusCode::OK, "ready\n".into()),
        },
        _ => (
            StatusCode::NOT_FOUND,
            "try /metrics, /live or /ready\n".into(),
        ),
    }
}
