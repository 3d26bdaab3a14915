//! One HTTP request to a service that issues credentials. It follows no redirect.

use std::io;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{HOST, HeaderValue};
use hyper::{Request, Response, Uri};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;

use super::error::with_sources;
use super::tls::Tls;
use super::{Overrides, SecurityError, SecurityErrorKind};
use crate::config::{Endpoint, OAuthConfig, SecurityConfig};
use crate::net::{Routes, Socket};

/// Real tokens are under 20 KiB.
pub(super) const MAX_BODY_BYTES: usize = 1 << 20;
/// Outside AWS, nothing answers at the addresses of its metadata services.
const METADATA_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// Uses the client's resolver, connector and proxy, but not the brokers' stores.
pub(super) struct Http {
    routes: Arc<Routes>,
    trust: SecurityConfig,
    crypto: Overrides,
    /// Made on first use, since a machine that needs no HTTPS may have no CAs.
    tls: OnceLock<Result<Tls, SecurityError>>,
}

impl Http {
    pub fn new(config: &OAuthConfig, overrides: &Overrides, routes: &Arc<Routes>) -> Self {
        let supplied = (overrides.tls.as_ref()).map(|it| Arc::clone(it.crypto_provider()));
        Self {
            routes: Arc::clone(routes),
            trust: SecurityConfig {
                ssl_truststore: config.https_ca.clone(),
                ssl_truststore_password: config.https_ca_password.clone(),
                ..SecurityConfig::default()
            },
            crypto: Overrides {
                crypto: overrides.crypto.clone().or(supplied),
                ..Overrides::default()
            },
            tls: OnceLock::new(),
        }
    }

    pub fn tls(&self) -> Result<&Tls, SecurityError> {
        let tls = self.tls.get_or_init(|| Tls::new(&self.trust, &self.crypto));
        tls.as_ref().map_err(in_own_settings)
    }

    /// Its errors never quote the request, which has an absolute URI.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, String> {
        let (mut head, body) = request.into_parts();
        let socket = self.connect(&head.uri).await;
        let socket = socket.map_err(|error| error.to_string())?;
        let host = head
            .uri
            .authority()
            .map(|it| it.as_str().rsplit('@').next());
        let host = host.flatten().and_then(|it| HeaderValue::from_str(it).ok());
        if let Some(host) = host {
            head.headers.entry(HOST).or_insert(host);
        }
        head.uri = (head.uri.path_and_query().cloned()).map_or_else(Uri::default, Uri::from);
        let exchanged = exchange(socket, Request::from_parts(head, Full::new(body))).await;
        exchanged.map_err(|error| with_sources(&*error))
    }

    async fn connect(&self, uri: &Uri) -> io::Result<Box<dyn Socket>> {
        let (tls, usual_port) = match uri.scheme_str() {
            Some("https") => (Some(self.tls().map_err(io::Error::other)?), 443),
            Some("http") => (None, 80),
            _ => return Err(io::Error::other("its URL is neither https: nor http:")),
        };
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let service = Endpoint::new(host, uri.port_u16().unwrap_or(usual_port));
        let secure = |socket| async move {
            let Some(tls) = tls else { return Ok(socket) };
            let secured = tls.connect(host, socket).await;
            Ok(secured
                .map_err(|error| io::Error::other(in_own_settings(&error)))?
                .socket)
        };
        // Through a proxy, these would be the proxy's own.
        let ip = host.parse::<IpAddr>().ok();
        let is_metadata = ip.is_some_and(is_metadata_service);
        let is_local = is_metadata || host == "localhost" || ip.is_some_and(|it| it.is_loopback());
        let reach = self.routes.reach(&service, !is_local, secure);
        if is_metadata {
            return timeout(METADATA_CONNECT_TIMEOUT, reach).await?;
        }
        reach.await
    }
}

async fn exchange(
    socket: Box<dyn Socket>,
    request: Request<Full<Bytes>>,
) -> Result<Response<Bytes>, Box<dyn std::error::Error + Send + Sync>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    let response = async {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await;
        let body = body.map_err(|error| match error.downcast::<hyper::Error>() {
            Ok(error) => error as Box<dyn std::error::Error + Send + Sync>,
            Err(_) => format!("its reply is over {} MiB", MAX_BODY_BYTES >> 20).into(),
        })?;
        Ok(Response::from_parts(head, body.to_bytes()))
    };
    tokio::select! {
        biased;
        response = response => response,
        Err(error) = connection => Err(error.into()),
    }
}

fn is_metadata_service(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.segments().starts_with(&[0xfd00, 0xec2]),
    }
}

/// TLS words its advice for a broker's settings.
fn in_own_settings(error: &SecurityError) -> SecurityError {
    let message = match error.kind() {
        SecurityErrorKind::NotTls => "it does not answer in TLS".into(),
        _ => (error.to_string())
            .replace("ssl.truststore.", "https.ca.")
            .replace("the brokers' CA", "the CA")
            .replace(
                ": set ssl.keystore.location",
                "; redial has none to send over HTTPS",
            ),
    };
    SecurityError::new(error.kind(), message)
}
