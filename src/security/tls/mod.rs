//! TLS through rustls.

mod certificate;
mod ec;
mod explain;
mod identity;
mod key_kind;
mod socket;
mod source;
mod trust;
mod witness;

use std::net::Ipv4Addr;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ConfigBuilder, WantsVerifier};
use tokio_rustls::TlsConnector;

use super::{Overrides, Secured, SecurityError, SecurityErrorKind};
use crate::config::{SecurityConfig, TlsVersion};
use crate::net::Socket;
use crate::panics::catch_async;
use identity::KeyStore;
use socket::TlsSocket;
use trust::TrustStore;
use witness::{Observed, Witness};

pub(super) enum Tls {
    Supplied(Arc<ClientConfig>),
    FromSettings(Box<Settings>),
}

pub(super) struct Settings {
    builder: ConfigBuilder<ClientConfig, WantsVerifier>,
    trust_store: Mutex<TrustStore>,
    key_store: Option<Mutex<KeyStore>>,
    verify_hostname: bool,
}

impl Tls {
    pub fn new(config: &SecurityConfig, overrides: &Overrides) -> Result<Self, SecurityError> {
        if let Some(supplied) = &overrides.tls {
            return Ok(Self::Supplied(Arc::clone(supplied)));
        }
        let provider = overrides.crypto.clone().map_or_else(default_provider, Ok)?;
        Ok(Self::FromSettings(Settings::new(config, provider)?.into()))
    }

    /// A program's own configuration is trusted to check them.
    pub fn checks_names(&self) -> bool {
        match self {
            Self::Supplied(_) => true,
            Self::FromSettings(settings) => settings.verify_hostname,
        }
    }

    pub async fn connect(
        &self,
        host: &str,
        socket: Box<dyn Socket>,
    ) -> Result<Secured, SecurityError> {
        let name = match server_name(host) {
            // rustls needs some name, and sends no SNI for an address.
            Err(_) if !self.checks_names() => Ipv4Addr::UNSPECIFIED.into(),
            name => name?,
        };
        let observed = Arc::new(Observed::default());
        let mut config = match self {
            Self::Supplied(config) => Arc::clone(config),
            Self::FromSettings(settings) => Arc::new(settings.for_one_handshake(&observed)),
        };
        // A Java broker ends the handshake at such a name, so Java's client leaves it out too.
        if host.contains('_') {
            Arc::make_mut(&mut config).enable_sni = false;
        }
        // The verifier, the key and the cryptography may be the program's own.
        let handshake = || TlsConnector::from(config).connect(name, socket);
        let handshake = catch_async("the TLS handshake", handshake).await;
        let handshake =
            handshake.map_err(|panic| SecurityError::new(SecurityErrorKind::Handshake, panic))?;
        let stream = handshake.map_err(|error| explain::handshake(&error, &observed))?;

        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
        let leaf = chain.first().and_then(|der| certificate::parse(der));
        Ok(Secured {
            certificate_expiry: leaf.map(|leaf| leaf.validity().not_after.to_datetime().into()),
            socket: Box::new(TlsSocket::new(stream, observed)),
        })
    }
}

impl Settings {
    fn new(config: &SecurityConfig, provider: Arc<CryptoProvider>) -> Result<Self, SecurityError> {
        let versions = config.ssl_enabled_protocols.iter().map(|it| match it {
            TlsVersion::Tls12 => &rustls::version::TLS12,
            TlsVersion::Tls13 => &rustls::version::TLS13,
        });
        let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_protocol_versions(&Vec::from_iter(versions))
            .map_err(|error| {
                SecurityError::settings(format!("cannot use the crypto provider: {error}"))
            })?;
        if !config.ssl_verify_hostname {
            tracing::warn!(
                "host name checks are off (ssl.endpoint.identification.algorithm): \
                 any certificate from a trusted CA can pose as a broker"
            );
        }
        Ok(Self {
            builder,
            trust_store: TrustStore::open(config)?.into(),
            key_store: KeyStore::open(config, provider)?.map(Mutex::new),
            verify_hostname: config.ssl_verify_hostname,
        })
    }

    /// A configuration with the stores as they are now, which reports to `observed`.
    fn for_one_handshake(&self, observed: &Arc<Observed>) -> ClientConfig {
        let witness = Arc::new(Witness {
            trust: self.trust_store.lock().current(),
            identities: self.key_store.as_ref().map(|store| store.lock().current()),
            algorithms: (self.builder.crypto_provider()).signature_verification_algorithms,
            verify_hostname: self.verify_hostname,
            observed: Arc::clone(observed),
        });
        let mut config = (self.builder.clone().dangerous())
            .with_custom_certificate_verifier(witness.clone())
            .with_client_cert_resolver(witness);
        // A resumed session skips the certificates, and with them any rotation or expiry.
        config.resumption = Resumption::disabled();
        config
    }
}

fn default_provider() -> Result<Arc<CryptoProvider>, SecurityError> {
    let provider = CryptoProvider::get_default().cloned();
    #[cfg(feature = "ring")]
    let provider = provider.or_else(|| Some(ring().into()));
    provider.ok_or_else(|| {
        SecurityError::settings(
            "TLS needs a crypto provider: turn on redial's `ring` feature, give one to the \
             client's builder, or install one as rustls's default",
        )
    })
}

#[cfg(feature = "ring")]
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, as the manual says"
)]
fn ring() -> CryptoProvider {
    let mut provider = rustls::crypto::ring::default_provider();
    // X25519 leads, as in Java's client. A broker computes P-384 slowly, on its network thread.
    (provider.kx_groups).sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    provider
}

/// Certificates and SNI know nothing of a name's final dot or an IPv6 zone.
fn server_name(host: &str) -> Result<ServerName<'static>, SecurityError> {
    let name = host.split_once('%').map_or(host, |(address, _)| address);
    let name = name.strip_suffix('.').unwrap_or(name);
    ServerName::try_from(name.to_owned()).map_err(|_| {
        let message = format!(
            "{host:?} is not a name that a certificate can be checked for: connect by another, \
             or turn the check off with an empty ssl.endpoint.identification.algorithm"
        );
        SecurityError::new(SecurityErrorKind::Certificate, message)
    })
}
