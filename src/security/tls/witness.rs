//! Answers rustls's questions during one handshake, and keeps what an error will want to say.

use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{DigitallySignedStruct, Error, SignatureScheme};

use super::certificate;
use super::identity::Identities;
use super::trust::Trust;

/// What passed in a handshake. It stays empty under a configuration that the program supplied.
#[derive(Debug, Default)]
pub(super) struct Observed {
    pub server: OnceLock<Presented>,
    /// Set if the server asked for a certificate, to the one that it was sent.
    pub client: OnceLock<Option<CertificateDer<'static>>>,
}

/// A server's chain, leaf first, and what it was judged by.
#[derive(Debug)]
pub(super) struct Presented {
    pub chain: Vec<CertificateDer<'static>>,
    pub trust: Arc<Trust>,
}

#[derive(Debug)]
pub(super) struct Witness {
    pub trust: Arc<Trust>,
    pub identities: Option<Identities>,
    pub algorithms: WebPkiSupportedAlgorithms,
    pub verify_hostname: bool,
    pub observed: Arc<Observed>,
}

impl ServerCertVerifier for Witness {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let chain = [leaf].into_iter().chain(intermediates);
        self.observed.server.get_or_init(|| Presented {
            chain: chain.map(|der| der.clone().into_owned()).collect(),
            trust: Arc::clone(&self.trust),
        });

        (self.trust).verify(leaf, intermediates, now, &self.algorithms)?;
        if self.verify_hostname {
            verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl ResolvesClientCert for Witness {
    /// Prefers a certificate from a CA that the server names. Failing that it sends the first,
    /// since the list is only a hint.
    fn resolve(&self, issuers: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let is_named = |identity: &&Arc<CertifiedKey>| {
            let mut chain = (identity.cert.iter()).filter_map(|der| certificate::parse(der));
            chain.any(|certificate| issuers.contains(&certificate.issuer().as_raw()))
        };
        let identities = self.identities.as_deref().unwrap_or_default();
        let chosen = identities.iter().find(is_named).or(identities.first());
        let leaf = chosen.and_then(|identity| identity.cert.first());
        self.observed.client.get_or_init(|| leaf.cloned());
        chosen.cloned()
    }

    fn has_certs(&self) -> bool {
        self.identities.is_some()
    }
}
