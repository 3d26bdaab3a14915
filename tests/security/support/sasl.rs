//! PLAIN and OAUTHBEARER for the fake brokers, and sessions that end as Kafka's do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redial::protocol::ResponseError;
use redial::protocol::messages::{
    FetchRequest, MetadataRequest, ProduceRequest, SaslAuthenticateRequest,
    SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use redial::protocol::protocol::Request;
use redial::testkit::{Action, Call, Cluster};
use tokio::time::Instant;

use super::Settings;

pub const PASSWORD: &str = "correct-horse";
/// Every token that starts with this is good.
pub const TOKEN: &str = "good-token";

#[derive(Clone, Default)]
pub struct Sasl(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    logins: Vec<Call<SaslAuthenticateRequest>>,
    /// When each connection logged in.
    sessions: BTreeMap<u64, Instant>,
    lifetime: Option<Duration>,
    refusing: Vec<i32>,
    hang_ups: usize,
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

    /// Makes every broker require a login. Interceptors that were added earlier come first.
    pub fn require(cluster: &Cluster) -> Self {
        let sasl = Self::default();
        cluster.intercept(|_: &Call<SaslHandshakeRequest>| {
            Action::Reply(SaslHandshakeResponse::default())
        });
        let state = sasl.0.clone();
        cluster.intercept(move |call| Action::Reply(state.lock().log_in(call)));
        sasl.guard::<MetadataRequest>(cluster);
        sasl.guard::<ProduceRequest>(cluster);
        sasl.guard::<FetchRequest>(cluster);
        sasl
    }

    pub fn lasting(self, lifetime: Duration) -> Self {
        self.0.lock().lifetime = Some(lifetime);
        self
    }

    /// Makes these brokers, and no others, refuse even good credentials.
    pub fn refuse_at(&self, brokers: &[i32]) {
        self.0.lock().refusing = brokers.to_vec();
    }

    /// Every try, good or bad.
    pub fn logins(&self) -> Vec<Call<SaslAuthenticateRequest>> {
        self.0.lock().logins.clone()
    }

    /// How many requests came outside a session.
    pub fn hang_ups(&self) -> usize {
        self.0.lock().hang_ups
    }

    fn guard<R: Request + 'static>(&self, cluster: &Cluster) {
        let state = self.0.clone();
        cluster.intercept(move |call: &Call<R>| {
            let mut state = state.lock();
            let lasts = |&began| state.lifetime.is_none_or(|it| call.at < began + it);
            if state.sessions.get(&call.connection).is_some_and(lasts) {
                return Action::Pass;
            }
            state.hang_ups += 1;
            Action::Close
        });
    }
}

impl State {
    fn log_in(&mut self, call: &Call<SaslAuthenticateRequest>) -> SaslAuthenticateResponse {
        self.logins.push(call.clone());
        let message = str::from_utf8(&call.request.auth_bytes).unwrap();
        let is_good = message == format!("\0alice\0{PASSWORD}")
            || message.starts_with(&format!("n,,\x01auth=Bearer {TOKEN}"));
        let reply = SaslAuthenticateResponse::default();
        if is_good && !self.refusing.contains(&call.broker) {
            self.sessions.insert(call.connection, call.at);
            let lifetime = self.lifetime.unwrap_or_default();
            return reply.with_session_lifetime_ms(lifetime.as_millis() as i64);
        }
        // Token validators tend to quote what they refuse.
        let reason = match message.split(['\x01', ' ']).nth(2) {
            Some(token) => format!("cannot verify {token}"),
            None => "wrong user or password".to_owned(),
        };
        reply
            .with_error_code(ResponseError::SaslAuthenticationFailed.code())
            .with_error_message(Some(reason.into()))
    }
}
