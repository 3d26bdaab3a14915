//! Logins with PLAIN and OAUTHBEARER, and the sessions that they start (KIP-368).

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use tokio::time::Instant;

use super::Cluster;

/// The credentials that a client has shown to a broker.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Login<'a> {
    /// The id of the broker.
    pub broker: i32,
    /// The user of PLAIN. OAUTHBEARER has none.
    pub user: Option<&'a str>,
    /// The password or the token.
    pub secret: &'a str,
}

impl fmt::Debug for Login<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login")
            .field("broker", &self.broker)
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}

pub(super) type Check = Arc<dyn Fn(Login<'_>) -> Result<Option<Duration>, String> + Send + Sync>;

/// How far one connection has come.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Session {
    #[default]
    NotBegun,
    AwaitsPassword,
    AwaitsToken,
    /// With its end, if it has one.
    Open(Option<Instant>),
    Refused,
}

impl Session {
    /// Once a session is over, even ApiVersions closes the connection.
    pub fn admits(self, key: i16, now: Instant) -> bool {
        match (self, ApiKey::try_from(key)) {
            (_, Ok(ApiKey::SaslHandshake | ApiKey::SaslAuthenticate)) => true,
            (Self::NotBegun, Ok(ApiKey::ApiVersions)) => true,
            (Self::Open(end), _) => end.is_none_or(|end| now < end),
            _ => false,
        }
    }
}

/// Logins.
impl Cluster {
    /// Makes every broker require SASL, with PLAIN or OAUTHBEARER, and lets `check` judge each
    /// login. It gives the session's lifetime (`None` for no end), or the reason to refuse.
    ///
    /// A connection may log in again to renew its session. It is closed after a refusal, and on any
    /// other request outside a session.
    pub fn require_login(
        &self,
        check: impl Fn(Login<'_>) -> Result<Option<Duration>, String> + Send + Sync + 'static,
    ) {
        self.shared.lock().login_check = Some(Arc::new(check));
    }

    /// How many connections were closed for a request before a login, or after its session.
    pub fn requests_outside_sessions(&self) -> usize {
        self.shared.lock().requests_outside_sessions
    }
}
