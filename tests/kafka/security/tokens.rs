//! JSON web tokens, as an identity provider would issue them.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;
use sha2::Sha256;

use super::USER;
use crate::support::major_version;

pub const AUDIENCE: &str = "kafka";
pub const ISSUER: &str = "issuer.test";
const KEY: &[u8] = b"a throwaway key that signs test tokens";

/// Kafka 2 can validate only tokens without a signature.
pub fn are_signed() -> bool {
    major_version() >= 3
}

pub fn expiring_in(seconds: i64) -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let now = now.as_secs() as i64;
    let header = json!({"alg": if are_signed() { "HS256" } else { "none" }, "kid": "test"});
    let claims = json!({
        "sub": USER, "aud": AUDIENCE, "iss": ISSUER, "iat": now - 7200, "exp": now + seconds,
    });
    let body = [header, claims].map(|part| BASE64.encode(part.to_string()));
    let body = body.join(".");
    if !are_signed() {
        return body + ".";
    }
    let hmac = Hmac::<Sha256>::new_from_slice(KEY).unwrap();
    let signature = BASE64.encode(hmac.chain_update(&body).finalize().into_bytes());
    format!("{body}.{signature}")
}

/// What a broker checks signatures with.
pub fn key_set() -> String {
    json!({"keys": [{"kty": "oct", "kid": "test", "k": BASE64.encode(KEY)}]}).to_string()
}

/// The JVM option without which Kafka 4 reads no token or key from `path`.
pub fn allow(path: &str) -> String {
    format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=file:{path}")
}
