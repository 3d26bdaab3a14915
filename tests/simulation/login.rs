//! Credentials, which both clusters take, and sessions that have to be renewed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use redial::Config;
use redial::security::{Token, TokenProvider};
use redial::testkit::Cluster;

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug)]
pub struct Login {
    pub mechanism: &'static str,
    /// Of a session, and of a token.
    pub lifetime: Option<Duration>,
}

impl Login {
    pub fn require(self, cluster: &Cluster) {
        cluster.require_login(move |_| Ok(self.lifetime));
    }

    pub fn configure(self, config: &mut Config) {
        let mut set = |name, value| config.set(name, value).unwrap();
        set("security.protocol", "SASL_PLAINTEXT");
        set("sasl.mechanism", self.mechanism);
        if self.mechanism == "PLAIN" {
            set("sasl.username", "alice");
            set("sasl.password", "password");
        }
    }

    pub fn tokens(self) -> Option<impl TokenProvider> {
        let issued = AtomicUsize::new(0);
        (self.mechanism == "OAUTHBEARER").then_some(move || {
            let token = Token::new(format!("token-{}", issued.fetch_add(1, Relaxed)));
            async move { Ok(token.expires_in(self.lifetime.unwrap_or(HOUR))) }
        })
    }
}
