//! The users and tokens that the fake brokers know, and a record of the logins.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redial::protocol::messages::SaslAuthenticateRequest;
use redial::testkit::{Call, Cluster, Login, Spy};

use super::Settings;

pub const PASSWORD: &str = "correct-horse";
/// Every token that starts with this is good.
pub const TOKEN: &str = "good-token";

#[derive(Clone)]
pub struct Sasl {
    cluster: Cluster,
    logins: Spy<SaslAuthenticateRequest>,
    rules: Arc<Mutex<Rules>>,
}

#[derive(Default)]
struct Rules {
    lifetime: Option<Duration>,
    refusing: Vec<i32>,
}

impl Sasl {
    pub const PLAIN: Settings<'static> = &[
        ("security.protocol", "SASL_PLAINTEXT"),
        ("sasl.username", "alice"),
        ("sasl.password", PASSWORD),
    ];
    pub const BEARER: Settings<'static> = &[
        ("security.protocol", "SASL_PLAINTEXT"),
        ("sasl.mechanism", "OAUTHBEARER"),
    ];

    pub fn require(cluster: &Cluster) -> Self {
        let rules = Arc::<Mutex<Rules>>::default();
        let shared = rules.clone();
        cluster.require_login(move |login| shared.lock().judge(login));
        Self {
            cluster: cluster.clone(),
            logins: cluster.spy(),
            rules,
        }
    }

    pub fn lasting(self, lifetime: Duration) -> Self {
        self.rules.lock().lifetime = Some(lifetime);
        self
    }

    /// Makes these brokers, and no others, refuse even good credentials.
    pub fn refuse_at(&self, brokers: &[i32]) {
        self.rules.lock().refusing = brokers.to_vec();
    }

    /// Every try, good or bad.
    pub fn logins(&self) -> Vec<Call<SaslAuthenticateRequest>> {
        self.logins.calls()
    }

    /// How many requests came outside a session.
    pub fn hang_ups(&self) -> usize {
        self.cluster.requests_outside_sessions()
    }
}

impl Rules {
    fn judge(&self, login: Login<'_>) -> Result<Option<Duration>, String> {
        let is_good = match login.user {
            Some(user) => (user, login.secret) == ("alice", PASSWORD),
            None => login.secret.starts_with(TOKEN),
        };
        match login.user {
            _ if is_good && !self.refusing.contains(&login.broker) => Ok(self.lifetime),
            Some(_) => Err("wrong user or password".to_owned()),
            // Token validators tend to quote what they refuse.
            None => Err(format!("cannot verify {}", login.secret)),
        }
    }
}
