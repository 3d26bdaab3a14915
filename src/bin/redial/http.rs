//! Serves the proxy's metrics, liveness and readiness.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use redial::{Client, NO_TOPICS};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn};
use tokio::time::{sleep, timeout};

use crate::Failure;

/// One more ends the oldest, so that silent ones can't shut a health check out.
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 * 1024;
/// Above the pause between refreshes of the metadata, which is at most a second by default.
const READY_TIMEOUT: Duration = Duration::from_secs(2);
/// The exporter keeps each sample of a histogram until its upkeep.
const UPKEEP: Duration = Duration::from_secs(5);
const SECONDS: [f64; 10] = [0.005, 0.02, 0.05, 0.1, 0.15, 0.25, 0.5, 1.0, 5.0, 30.0];

struct Pages {
    metrics: PrometheusHandle,
    client: Client,
    is_stopping: watch::Receiver<bool>,
}

/// Serves until the process ends. Gives the address, whose port may have been 0.
pub async fn start(
    address: SocketAddr,
    client: Client,
    is_stopping: watch::Receiver<bool>,
) -> Result<SocketAddr, Failure> {
    let listener = TcpListener::bind(address).await;
    let listener = listener
        .map_err(|error| Failure::failed(format!("can't serve --metrics on {address}: {error}")))?;
    let exporter = PrometheusBuilder::new().set_buckets(&SECONDS);
    let metrics = exporter.and_then(PrometheusBuilder::install_recorder);
    let pages = Pages {
        metrics: metrics.map_err(Failure::failed)?,
        client,
        is_stopping,
    };
    let address = listener.local_addr()?;
    spawn(accept(listener, Arc::new(pages)));
    Ok(address)
}

async fn accept(listener: TcpListener, pages: Arc<Pages>) {
    let mut open: Vec<JoinHandle<()>> = Vec::new();
    loop {
        pages.metrics.run_upkeep();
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

async fn serve(socket: TcpStream, pages: Arc<Pages>) {
    let pages = &*pages;
    let service = service_fn(|request: Request<_>| async move {
        let (status, text) = pages.get(request.uri().path()).await;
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

impl Pages {
    async fn get(&self, path: &str) -> (StatusCode, String) {
        match path {
            "/metrics" => (StatusCode::OK, self.metrics.render()),
            "/live" => (StatusCode::OK, "live\n".into()),
            "/ready" => match self.why_not_ready().await {
                Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"),
                None => (StatusCode::OK, "ready\n".into()),
            },
            _ => (
                StatusCode::NOT_FOUND,
                "try /metrics, /live or /ready\n".into(),
            ),
        }
    }

    /// One broker that answers is enough, or a rolling restart would take every application down.
    async fn why_not_ready(&self) -> Option<String> {
        if *self.is_stopping.borrow() {
            return Some("stopping".into());
        }
        let error = match timeout(READY_TIMEOUT, self.client.refresh_metadata(NO_TOPICS)).await {
            Ok(answer) => Some(answer.err()?),
            Err(_) => self.client.last_error(),
        };
        Some(error.map_or_else(|| "no broker answers".into(), |it| format!("{it:#}")))
    }
}
