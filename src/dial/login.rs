//! SASL, over a link.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::{Request, StrBytes};

use crate::connection::{Link, Versions};
use crate::diagnostics::Cause;
use crate::security::{Refusal, Sasl};
use crate::text::excerpt;

const REASON_CHARS: usize = 300;
/// Version 0 is followed by bare tokens, outside any request. Kafka 1.0 replaced it.
const HANDSHAKE_VERSION: i16 = 1;
/// Amazon MSK tells its limit on logins from bad credentials only by these words.
const RATE_LIMIT: &str = "Too many connects";

/// Logs in, and gives the session's lifetime if it has one.
pub(super) async fn log_in(
    link: &mut Link,
    versions: &Versions,
    sasl: &Sasl,
    host: &str,
) -> Result<Option<Duration>, Cause> {
    let mechanism = sasl.mechanism();
    let rejected = |reason: &str| Cause::Rejected {
        mechanism,
        reason: excerpt(reason, REASON_CHARS),
    };
    let version = *versions
        .common(SaslAuthenticateRequest::KEY)
        .ok_or(Cause::Incompatible("SaslAuthenticate"))?
        .end();

    let offer =
        SaslHandshakeRequest::default().with_mechanism(StrBytes::from_static_str(mechanism));
    let answer = link.call(&offer, HANDSHAKE_VERSION).await?;
    match ResponseError::try_from_code(answer.error_code) {
        None => {}
        Some(ResponseError::IllegalSaslState) => return Err(Cause::SaslUnexpected),
        Some(ResponseError::UnsupportedSaslMechanism) => {
            let offered: Vec<&str> = answer.mechanisms.iter().map(StrBytes::as_str).collect();
            return Err(rejected(&format!(
                "the listener takes only [{}]; check sasl.mechanism",
                offered.join(", ")
            )));
        }
        Some(error) => return Err(Cause::Broker(error)),
    }

    let (mut exchange, mut message) = sasl.start(host).await.map_err(Cause::Security)?;
    loop {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message);
        let answer = link.call(&request, version).await?;
        match ResponseError::try_from_code(answer.error_code) {
            None => {}
            Some(error @ ResponseError::SaslAuthenticationFailed) => {
                let fallback = error.to_string();
                let reason = answer.error_message.as_deref().unwrap_or(&fallback);
                if reason.contains(RATE_LIMIT) {
                    return Err(Cause::LoginThrottled);
                }
                return Err(match exchange.refused(reason) {
                    Refusal::Bare(reason) => rejected(&reason),
                    Refusal::Explained(error) => Cause::Security(error),
                });
            }
            Some(error) => return Err(Cause::Broker(error)),
        }
        match exchange.step(&answer.auth_bytes).map_err(Cause::Security)? {
            Some(next) => message = next,
            None => {
                let lifetime = u64::try_from(answer.session_lifetime_ms)
                    .ok()
                    .filter(|&ms| ms > 0);
                return Ok(lifetime.map(Duration::from_millis));
            }
        }
    }
}
