//! The proxy's metrics and readiness.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use redial::{Client, NO_TOPICS};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::{Failure, http};

/// Above the pause between refreshes of the metadata, which is at most a second by default.
const READY_TIMEOUT: Duration = Duration::from_secs(2);
const SECONDS: [f64; 10] = [0.005, 0.02, 0.05, 0.1, 0.15, 0.25, 0.5, 1.0, 5.0, 30.0];

struct Pages {
    metrics: PrometheusHandle,
    client: Client,
    is_stopping: watch::Receiver<bool>,
}

pub async fn start(
    address: SocketAddr,
    client: Client,
    is_stopping: watch::Receiver<bool>,
) -> Result<SocketAddr, Failure> {
    let exporter = PrometheusBuilder::new().set_buckets(&SECONDS);
    let metrics = exporter.and_then(PrometheusBuilder::install_recorder);
    let pages = Pages {
        metrics: metrics.map_err(Failure::failed)?,
        client,
        is_stopping,
    };
    http::start(address, Arc::new(pages)).await
}

impl http::Pages for Pages {
    fn metrics(&self) -> String {
        self.metrics.render()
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

    /// The exporter keeps each sample of a histogram until then.
    fn run_upkeep(&self) {
        self.metrics.run_upkeep();
    }
}
