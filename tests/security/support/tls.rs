//! A TLS server in front of a fake broker.

use std::sync::Arc;

use parking_lot::Mutex;
use redial::testkit::{Broker, Destination};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ProtocolVersion, RootCertStore, ServerConfig, SupportedProtocolVersion};
use tokio_rustls::TlsAcceptor;

use super::Identity;

#[expect(deprecated, reason = "it is the provider that redial ships with")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub struct Server {
    identity: Identity,
    client_ca: Option<String>,
    versions: Vec<&'static SupportedProtocolVersion>,
}

impl Server {
    pub fn new(identity: Identity) -> Self {
        Self {
            identity,
            client_ca: None,
            versions: rustls::ALL_VERSIONS.to_vec(),
        }
    }

    /// Requires a client certificate from the CA in `pem`.
    pub fn requiring(mut self, pem: String) -> Self {
        self.client_ca = Some(pem);
        self
    }

    pub fn only(mut self, version: &'static SupportedProtocolVersion) -> Self {
        self.versions = vec![version];
        self
    }

    pub fn acceptor(self) -> TlsAcceptor {
        Arc::new(self.into_config()).into()
    }

    fn into_config(self) -> ServerConfig {
        let provider = Arc::new(provider());
        let verifier = self.client_ca.map(|pem| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(&pem));
            let builder =
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
            builder.build().unwrap()
        });
        // Paired by hand, since rustls would refuse to serve some of these certificates.
        let key = PrivateKeyDer::from_pem_slice(self.identity.key.as_bytes()).unwrap();
        let key = provider.key_provider.load_private_key(key).unwrap();
        let certified = CertifiedKey::new(certificates(&self.identity.chain), key);
        ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.versions)
            .unwrap()
            .with_client_cert_verifier(
                verifier.unwrap_or_else(WebPkiClientVerifier::no_client_auth),
            )
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(certified)))
    }
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    let sections = CertificateDer::pem_slice_iter(pem.as_bytes());
    sections.map(Result::unwrap).collect()
}

/// What a server learned from a handshake that succeeded.
#[derive(Clone, Debug)]
pub struct Handshake {
    pub sni: Option<String>,
    pub version: ProtocolVersion,
    /// The subject of the client's certificate.
    pub client: Option<String>,
}

#[derive(Clone)]
pub struct Listener {
    acceptor: TlsAcceptor,
    broker: Broker,
    handshakes: Arc<Mutex<Vec<Handshake>>>,
}

impl Listener {
    pub(super) fn new(server: Server, broker: Broker) -> Self {
        Self {
            acceptor: server.acceptor(),
            broker,
            handshakes: Arc::default(),
        }
    }

    pub fn destination(&self) -> Destination {
        let listener = self.clone();
        Destination::server(move |stream| listener.clone().serve(stream))
    }

    pub fn handshakes(&self) -> Vec<Handshake> {
        self.handshakes.lock().clone()
    }

    #[track_caller]
    pub fn last(&self) -> Handshake {
        self.handshakes().pop().expect("no handshake succeeded")
    }

    async fn serve(self, stream: tokio::io::DuplexStream) {
        let Ok(stream) = self.acceptor.accept(stream).await else {
            return;
        };
        let (_, session) = stream.get_ref();
        self.handshakes.lock().push(Handshake {
            sni: session.server_name().map(str::to_owned),
            version: session.protocol_version().unwrap(),
            client: session.peer_certificates().map(|chain| subject(&chain[0])),
        });
        self.broker.serve(stream).await;
    }
}

fn subject(der: &[u8]) -> String {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).unwrap();
    certificate.subject().to_string()
}
