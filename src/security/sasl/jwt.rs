//! The dates in a JSON web token. They are not verified, and serve only to time and to explain.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;

/// Kafka's default for `sasl.oauthbearer.clock.skew.seconds`.
const TOLERATED_SKEW: Duration = Duration::from_secs(30);

const FIX_CLOCKS: &str = "A clock is wrong. Synchronise those of the identity provider, the brokers and this machine, or raise the brokers' sasl.oauthbearer.clock.skew.seconds.";
const FIX_EXPIRED_TOKEN: &str = "Renew the token, or set sasl.oauthbearer.token.endpoint.url so that redial does. If it is new, check this machine's clock.";

pub(super) struct Dates {
    /// The later of when it was issued and when it takes effect.
    start: Option<SystemTime>,
    pub expiry: Option<SystemTime>,
}

impl Dates {
    /// `None` for a token of another kind.
    pub fn of(token: &str) -> Option<Self> {
        let claims = BASE64_URL_SAFE_NO_PAD
            .decode(token.split('.').nth(1)?)
            .ok()?;
        let claims: Value = serde_json::from_slice(&claims).ok()?;
        let date = |name: &str| {
            UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(claims[name].as_f64()?).ok()?)
        };
        Some(Self {
            start: date("iat").max(date("nbf")),
            expiry: date("exp"),
        })
    }

    /// What in the dates would make a broker refuse the token, and what to do about it.
    /// `is_vouched_for` says that its issuer took it to be valid now.
    pub fn fault(&self, now: SystemTime, is_vouched_for: bool) -> Option<(String, &'static str)> {
        let ahead = self.start.and_then(|start| start.duration_since(now).ok());
        if let Some(ahead) = ahead.filter(|ahead| *ahead > TOLERATED_SKEW) {
            let fault = format!(
                "it is dated {} ahead of this machine's clock",
                roughly(ahead)
            );
            return Some((fault, FIX_CLOCKS));
        }
        let ago = roughly(now.duration_since(self.expiry?).ok()?);
        Some(if is_vouched_for {
            let fault = format!("it is new, yet by this machine's clock it expired {ago} ago");
            (fault, FIX_CLOCKS)
        } else {
            (format!("it expired {ago} ago"), FIX_EXPIRED_TOKEN)
        })
    }
}

fn roughly(time: Duration) -> String {
    let seconds = time.as_secs();
    let units = [(86_400, "days"), (3600, "hours"), (60, "minutes")];
    let (length, unit) = (units.into_iter().find(|it| seconds >= 2 * it.0)).unwrap_or((1, "s"));
    format!("{} {unit}", (seconds + length / 2) / length)
}
