//! Why TLS or SASL failed.

use std::fmt::Display;
use std::sync::Arc;

use crate::Printable;

/// A failure of TLS or SASL.
///
/// Its message names the cause and, where there is one, the setting to change. It holds no secret
/// and no control character.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SecurityError {
    kind: SecurityErrorKind,
    message: Arc<str>,
    fix: Option<&'static str>,
}

/// What sort of failure a [`SecurityError`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SecurityErrorKind {
    /// A setting, or a store that it names, cannot be used.
    Settings,
    /// The client refused the server's certificate, or the server refused or missed the client's.
    Certificate,
    /// The port closed, or answered in plaintext, when offered TLS.
    NotTls,
    /// TLS failed in some other way.
    Handshake,
    /// No token, AWS key or Kerberos ticket could be had. A later attempt may succeed.
    Token,
    /// The server or an issuer of credentials refused the login, or the server failed to prove itself.
    Rejected,
}

impl SecurityError {
    /// What sort of failure this is.
    pub fn kind(&self) -> SecurityErrorKind {
        self.kind
    }

    /// Escapes the whole message, since most of them quote a peer or a file.
    pub(super) fn new(kind: SecurityErrorKind, message: impl Display) -> Self {
        let message = Printable(message).to_string().into();
        Self {
            kind,
            message,
            fix: None,
        }
    }

    /// What the doctor suggests, where the cause is known well enough.
    pub(crate) fn fix(&self) -> Option<&'static str> {
        self.fix
    }

    pub(super) fn advise(self, fix: &'static str) -> Self {
        Self {
            fix: Some(fix),
            ..self
        }
    }

    pub(super) fn settings(message: impl Display) -> Self {
        Self::new(SecurityErrorKind::Settings, message)
    }

    pub(super) fn rejected(message: impl Display) -> Self {
        Self::new(SecurityErrorKind::Rejected, message)
    }
}

/// Cuts text from a peer to a length that suits a log line.
pub(super) fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 200;
    crate::text::excerpt(text, MAX_CHARS)
}

/// HTTP clients keep the useful part of a failure in its sources.
pub(super) fn with_sources(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    let messages: Vec<_> = chain.take(8).map(ToString::to_string).collect();
    messages.join(": ")
}
