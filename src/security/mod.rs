//! TLS and SASL.
//!
//! Both are set up from [`Config`], so most programs need nothing from here. This
//! module has the [`TokenProvider`] for OAUTHBEARER, and the [`SecurityError`] that a failed
//! attempt carries.

mod error;
mod file;
#[cfg(feature = "oauth")]
mod http;
mod sasl;
#[cfg(feature = "tls")]
mod store;
#[cfg_attr(not(feature = "tls"), path = "no_tls.rs")]
mod tls;

use std::sync::Arc;
use std::time::SystemTime;

pub use error::{SecurityError, SecurityErrorKind};
#[cfg(feature = "tls")]
pub use rustls;
pub(crate) use sasl::{Refusal, Sasl};
pub use sasl::{Token, TokenError, TokenProvider};

use crate::config::Config;
use crate::net::{Routes, Socket};
use crate::tasks::Tasks;
use tls::Tls;

/// What a program supplies in code, in place of settings.
#[derive(Clone, Default)]
pub(crate) struct Overrides {
    #[cfg(feature = "tls")]
    pub tls: Option<Arc<rustls::ClientConfig>>,
    #[cfg(feature = "tls")]
    pub crypto: Option<Arc<rustls::crypto::CryptoProvider>>,
    pub tokens: Option<Arc<dyn TokenProvider>>,
}

/// A client's means of encrypting its connections and of logging in.
pub(crate) struct Security {
    tls: Option<Tls>,
    sasl: Option<Sasl>,
}

/// A socket whose TLS handshake is complete.
pub(crate) struct Secured {
    /// Holds back what is written until it is flushed.
    pub socket: Box<dyn Socket>,
    pub certificate_expiry: Option<SystemTime>,
}

impl Security {
    /// Reads every store now, so that a bad one fails the start and not the first dial.
    pub fn new(
        config: &Config,
        overrides: Overrides,
        routes: &Arc<Routes>,
        tasks: &Tasks,
    ) -> Result<Self, SecurityError> {
        let protocol = config.security.protocol;
        #[cfg(feature = "tls")]
        if overrides.tls.is_some() && !protocol.uses_tls() {
            return Err(SecurityError::settings(
                "a TLS configuration was supplied, but security.protocol asks for plaintext: \
                 set it to SSL or SASL_SSL",
            ));
        }
        let tls = protocol
            .uses_tls()
            .then(|| Tls::new(&config.security, &overrides));
        let sasl = (protocol.uses_sasl()).then(|| Sasl::new(config, &overrides, routes, tasks));
        Ok(Self {
            tls: tls.transpose()?,
            sasl: sasl.transpose()?,
        })
    }

    pub fn uses_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Whether a peer has to prove that it has the name that was dialled.
    pub fn checks_names(&self) -> bool {
        self.tls.as_ref().is_some_and(Tls::checks_names)
    }

    /// Runs the TLS handshake, checking the certificate against `host`.
    ///
    /// In TLS 1.3 a server judges the client's certificate after the handshake, so the socket's
    /// I/O errors can wrap a [`SecurityError`] too. Dropping the future drops the socket.
    pub async fn secure(
        &self,
        host: &str,
        socket: Box<dyn Socket>,
    ) -> Result<Secured, SecurityError> {
        match &self.tls {
            Some(tls) => tls.connect(host, socket).await,
            None => Err(SecurityError::settings(
                "security.protocol does not use TLS",
            )),
        }
    }

    pub fn sasl(&self) -> Option<&Sasl> {
        self.sasl.as_ref()
    }
}
