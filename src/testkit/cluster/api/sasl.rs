//! SaslHandshake and SaslAuthenticate.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use tokio::time::Instant;

use super::{Api, Incoming};
use crate::testkit::cluster::login::{Login, Session};

/// Version 0 is followed by tokens outside Kafka's frames, which the fake doesn't read.
const FIRST_WITH_FRAMES: i16 = 1;

impl Api for SaslHandshakeRequest {
    async fn answer(&self, incoming: &Incoming) -> Result<SaslHandshakeResponse, ResponseError> {
        let mut session = incoming.session.lock();
        let is_due = matches!(*session, Session::NotBegun | Session::Open(Some(_)));
        if !is_due || incoming.shared.lock().login_check.is_none() {
            return Err(ResponseError::IllegalSaslState);
        }
        if incoming.version() < FIRST_WITH_FRAMES {
            return Err(ResponseError::UnsupportedVersion);
        }
        let mut response = SaslHandshakeResponse::default()
            .with_mechanisms(vec!["PLAIN".into(), "OAUTHBEARER".into()]);
        *session = match self.mechanism.as_str() {
            "PLAIN" => Session::AwaitsPassword,
            "OAUTHBEARER" => Session::AwaitsToken,
            _ => {
                response.error_code = ResponseError::UnsupportedSaslMechanism.code();
                Session::Refused
            }
        };
        Ok(response)
    }

    fn refuse(&self, _: i16, code: i16) -> SaslHandshakeResponse {
        SaslHandshakeResponse::default().with_error_code(code)
    }
}

impl Api for SaslAuthenticateRequest {
    async fn answer(&self, incoming: &Incoming) -> Result<SaslAuthenticateResponse, ResponseError> {
        let check = incoming.shared.lock().login_check.clone();
        let check = check.ok_or(ResponseError::IllegalSaslState)?;
        let mut session = incoming.session.lock();
        let message = str::from_utf8(&self.auth_bytes).unwrap_or_default();
        let credentials = match *session {
            Session::AwaitsPassword => password_in(message),
            Session::AwaitsToken => token_in(message).map(|token| (None, token)),
            _ => return Err(ResponseError::IllegalSaslState),
        };
        let broker = incoming.broker;
        let verdict = match credentials {
            Some((user, secret)) => check(Login {
                broker,
                user,
                secret,
            }),
            None => Err("the message is malformed".into()),
        };
        Ok(match verdict {
            Ok(lifetime) => {
                *session = Session::Open(lifetime.and_then(|it| Instant::now().checked_add(it)));
                let millis = lifetime.unwrap_or_default().as_millis();
                SaslAuthenticateResponse::default()
                    .with_session_lifetime_ms(millis.try_into().unwrap_or(i64::MAX))
            }
            Err(reason) => {
                *session = Session::Refused;
                SaslAuthenticateResponse::default()
                    .with_error_code(ResponseError::SaslAuthenticationFailed.code())
                    .with_error_message(Some(reason.into()))
            }
        })
    }

    fn refuse(&self, _: i16, code: i16) -> SaslAuthenticateResponse {
        SaslAuthenticateResponse::default().with_error_code(code)
    }
}

/// RFC 4616: whom to act as, the user and the password, with a zero between them.
fn password_in(message: &str) -> Option<(Option<&str>, &str)> {
    let (user, password) = message.split_once('\0')?.1.split_once('\0')?;
    Some((Some(user), password))
}

/// RFC 7628: a header and `key=value` pairs, with a one after each.
fn token_in(message: &str) -> Option<&str> {
    let mut pairs = message.split('\x01');
    pairs.find_map(|pair| pair.strip_prefix("auth=Bearer "))
}
