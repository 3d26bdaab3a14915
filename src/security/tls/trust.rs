//! Which servers to believe.

use std::sync::Arc;

use rustls::RootCertStore;
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls_native_certs::{CertificateResult, load_certs_from_paths, load_native_certs};
use x509_parser::x509::X509Name;

use super::certificate;
use super::source::{Source, password};
use crate::config::{Material, Secret, SecurityConfig};
use crate::security::SecurityError;
use crate::security::file::{FileBytes, Rotating};

/// The contents of a trust store at one moment.
#[derive(Debug)]
pub(super) struct Trust {
    /// How errors name the store.
    pub origin: String,
    roots: RootCertStore,
    /// The certificates that the user listed, which a server may present as its own.
    listed: Vec<CertificateDer<'static>>,
    /// Not trusted, and kept only to say why.
    key_issuers: Vec<CertificateDer<'static>>,
}

pub(super) enum TrustStore {
    Fixed(Arc<Trust>),
    Rotating {
        source: Source,
        password: Option<Secret>,
        trust: Rotating<FileBytes, Arc<Trust>>,
    },
}

impl TrustStore {
    pub fn open(config: &SecurityConfig) -> Result<Self, SecurityError> {
        let Some(source) = Source::new("trust store", config.ssl_truststore.as_ref()) else {
            return Self::fixed("the system's trust store".into(), load_native_certs());
        };
        if let Material::File(path) = &source.material
            && path.is_dir()
        {
            return Self::fixed(source.to_string(), load_certs_from_paths(None, Some(path)));
        }
        let password = config.ssl_truststore_password.clone();
        let parse = |bytes: &FileBytes| Trust::parse(&source, bytes, password.as_ref());
        let trust = Rotating::new(source.read()?, parse)?;
        Ok(Self::Rotating {
            source,
            password,
            trust,
        })
    }

    /// Such collections often hold a stray file, so one good certificate is enough.
    fn fixed(origin: String, found: CertificateResult) -> Result<Self, SecurityError> {
        let mut roots = RootCertStore::empty();
        let (listed, issuers): (Vec<_>, _) =
            (found.certs.into_iter()).partition(|it| certificate::is_leaf(it));
        roots.add_parsable_certificates(issuers);
        if roots.is_empty() && listed.is_empty() {
            let cause = found.errors.first().map(|error| format!(" ({error})"));
            return Err(SecurityError::settings(format!(
                "{origin} holds no certificate{}: \
                 set ssl.truststore.location to a file with the brokers' CA",
                cause.unwrap_or_default()
            )));
        }
        Ok(Self::Fixed(Arc::new(Trust {
            origin,
            roots,
            listed,
            key_issuers: Vec::new(),
        })))
    }

    pub fn current(&mut self) -> Arc<Trust> {
        match self {
            Self::Fixed(trust) => Arc::clone(trust),
            Self::Rotating {
                source,
                password,
                trust,
            } => {
                if source.can_reread() {
                    let parse = |bytes: &FileBytes| Trust::parse(source, bytes, password.as_ref());
                    trust.update(source.read(), parse);
                }
                Arc::clone(trust.value())
            }
        }
    }
}

impl Trust {
    fn parse(
        source: &Source,
        bytes: &[u8],
        secret: Option<&Secret>,
    ) -> Result<Arc<Self>, SecurityError> {
        let contents = source.parse(bytes, password("ssl.truststore.password", secret))?;
        let listed = contents.certificates;
        let mut roots = RootCertStore::empty();
        let issuers = listed.iter().filter(|it| !certificate::is_leaf(it));
        let (_, skipped) = roots.add_parsable_certificates(issuers.cloned());
        if skipped == listed.len() {
            return Err(source.unusable("it holds no valid X.509 certificate"));
        }
        let origin = crate::Printable(source).to_string();
        if skipped > 0 {
            tracing::warn!("{origin} has certificates that are not valid X.509: {skipped} skipped");
        }
        Ok(Arc::new(Self {
            origin,
            roots,
            listed,
            key_issuers: contents.key_issuers,
        }))
    }

    pub fn has_in_key_chain(&self, ca: &X509Name<'_>) -> bool {
        let mut issuers = (self.key_issuers.iter()).filter_map(|der| certificate::parse(der));
        issuers.any(|issuer| issuer.subject().as_raw() == ca.as_raw())
    }

    /// Checks everything about a server's certificate but its name.
    pub fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<(), rustls::Error> {
        // Java believes a certificate that is itself in the store. Without this, the self-signed
        // one from `openssl req -x509` would fail for being marked as a CA.
        if self.listed.contains(leaf) && certificate::can_serve(leaf, now) {
            return Ok(());
        }
        let leaf = ParsedCertificate::try_from(leaf)?;
        let Self { roots, .. } = self;
        verify_server_cert_signed_by_trust_anchor(&leaf, roots, intermediates, now, algorithms.all)
    }
}
