//! SCRAM (RFC 5802), without channel binding, which Kafka lacks.

use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::digest::CtOutput;
use hmac::{EagerHash, Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use sha2::{Digest, Sha256, Sha512};
use zeroize::Zeroizing;

use super::{Login, join_extensions};
use crate::security::error::excerpt;
use crate::security::{SecurityError, SecurityErrorKind};

/// Fewer would let a false server crack the password cheaply, and more would let it keep the
/// client hashing. Kafka stores 4,096 to 16,384.
const ITERATIONS: RangeInclusive<u32> = 4096..=100_000;
const MAX_MESSAGE_BYTES: usize = 4096;

type Key = Zeroizing<Vec<u8>>;

/// The functions that RFC 5802 builds on a hash.
pub(super) struct Hash {
    digest: fn(&[u8]) -> Vec<u8>,
    hmac: fn(&[u8], &[u8]) -> Key,
    salt: fn(&[u8], &[u8], u32) -> Key,
}

impl Hash {
    pub const SHA_256: Self = Self::of::<Sha256>();
    pub const SHA_512: Self = Self::of::<Sha512>();

    const fn of<D: EagerHash>() -> Self {
        Self {
            digest: |data| D::digest(data).to_vec(),
            hmac: |key, data| {
                let hmac = Hmac::<D>::new_from_slice(key).expect("HMAC takes any key");
                Key::new(hmac.chain_update(data).finalize().into_bytes().to_vec())
            },
            salt: |password, salt, iterations| {
                let mut key = Key::new(vec![0; <D as Digest>::output_size()]);
                pbkdf2::pbkdf2_hmac::<D>(password, salt, iterations, &mut key);
                key
            },
        }
    }
}

pub(super) struct Scram {
    hash: Hash,
    login: Login,
    extensions: String,
    /// Every broker sends the same salt, so the slow hash is paid once and not per connection.
    salted_password: Mutex<Option<(Salting, Key)>>,
}

#[derive(PartialEq)]
struct Salting {
    salt: Vec<u8>,
    iterations: u32,
}

pub(super) struct Exchange {
    scram: Arc<Scram>,
    awaiting: Awaiting,
}

enum Awaiting {
    Challenge { nonce: String, greeting: String },
    Signature(Key),
    Nothing,
}

/// Comes from the OS and not from the client's seed, because it must be unpredictable.
pub(super) fn nonce() -> Result<String, SecurityError> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map_err(|error| {
        let message = format!("the OS gave no random bytes for SCRAM: {error}");
        SecurityError::new(SecurityErrorKind::Handshake, message)
    })?;
    Ok(BASE64_STANDARD.encode(bytes))
}

impl Scram {
    pub fn new(
        hash: Hash,
        login: Login,
        extensions: &[(String, String)],
    ) -> Result<Self, SecurityError> {
        Ok(Self {
            hash,
            login,
            extensions: join_extensions(extensions, ',').map_err(SecurityError::settings)?,
            salted_password: Mutex::default(),
        })
    }

    pub fn start(self: &Arc<Self>, nonce: String) -> (Exchange, String) {
        let user = self.login.user.replace('=', "=3D").replace(',', "=2C");
        let greeting = format!("n={user},r={nonce}{}", self.extensions);
        let message = format!("n,,{greeting}");
        let scram = Arc::clone(self);
        let awaiting = Awaiting::Challenge { nonce, greeting };
        (Exchange { scram, awaiting }, message)
    }

    /// Gives the client's proof, and the signature that a true server answers it with.
    fn prove(
        &self,
        nonce: &str,
        greeting: &str,
        challenge: &str,
    ) -> Result<(String, Key), SecurityError> {
        let (joint_nonce, salting) = parse_challenge(challenge, nonce)?;
        let response = format!("c=biws,r={joint_nonce}");
        let transcript = format!("{greeting},{challenge},{response}");

        let Hash { digest, hmac, .. } = self.hash;
        let salted_password = self.salted_password(salting);
        let client_key = hmac(&salted_password, b"Client Key");
        let server_key = hmac(&salted_password, b"Server Key");
        let mask = hmac(&digest(&client_key), transcript.as_bytes());
        let proof: Vec<u8> = client_key.iter().zip(&*mask).map(|(a, b)| a ^ b).collect();

        let message = format!("{response},p={}", BASE64_STANDARD.encode(proof));
        Ok((message, hmac(&server_key, transcript.as_bytes())))
    }

    fn salted_password(&self, salting: Salting) -> Key {
        let mut cached = self.salted_password.lock();
        cached.take_if(|(known, _)| *known != salting);
        let (_, key) = cached.get_or_insert_with(|| {
            let password = self.login.password.expose().as_bytes();
            let key = (self.hash.salt)(password, &salting.salt, salting.iterations);
            (salting, key)
        });
        key.clone()
    }
}

impl Exchange {
    pub fn step(&mut self, reply: &[u8]) -> Result<Option<String>, SecurityError> {
        let awaiting = mem::replace(&mut self.awaiting, Awaiting::Nothing);
        let reply = read_reply(reply)?;
        match awaiting {
            Awaiting::Challenge { nonce, greeting } => {
                let (message, signature) = self.scram.prove(&nonce, &greeting, reply)?;
                self.awaiting = Awaiting::Signature(signature);
                Ok(Some(message))
            }
            Awaiting::Signature(expected) => check_signature(reply, &expected).map(|()| None),
            Awaiting::Nothing => Err(malformed("came after the exchange had ended")),
        }
    }
}

fn read_reply(reply: &[u8]) -> Result<&str, SecurityError> {
    if reply.len() > MAX_MESSAGE_BYTES {
        return Err(malformed(&format!("is over {MAX_MESSAGE_BYTES} bytes")));
    }
    let reply = str::from_utf8(reply).map_err(|_| malformed("is not UTF-8"))?;
    match reply.strip_prefix("e=") {
        Some(reason) => Err(SecurityError::rejected(format!(
            "the server refused the SCRAM login: {}",
            excerpt(reason)
        ))),
        None => Ok(reply),
    }
}

fn parse_challenge<'a>(
    challenge: &'a str,
    our_nonce: &str,
) -> Result<(&'a str, Salting), SecurityError> {
    let mut fields = challenge.split(',');
    let mut field = |prefix| fields.next().and_then(|field| field.strip_prefix(prefix));
    let nonce = field("r=")
        .filter(|nonce| nonce.starts_with(our_nonce) && nonce.len() > our_nonce.len())
        .ok_or_else(|| malformed("does not extend the client's nonce"))?;
    let salt = field("s=")
        .and_then(|salt| BASE64_STANDARD.decode(salt).ok())
        .filter(|salt| !salt.is_empty())
        .ok_or_else(|| malformed("has no valid salt"))?;
    let iterations = field("i=")
        .and_then(|count| count.parse().ok())
        .ok_or_else(|| malformed("has no valid iteration count"))?;
    if !ITERATIONS.contains(&iterations) {
        let (min, max) = ITERATIONS.into_inner();
        return Err(SecurityError::rejected(format!(
            "the server asks for {iterations} SCRAM iterations, and only {min} to {max} are accepted"
        )));
    }
    Ok((nonce, Salting { salt, iterations }))
}

fn check_signature(reply: &str, expected: &[u8]) -> Result<(), SecurityError> {
    let signature = (reply.split(',').next())
        .and_then(|field| field.strip_prefix("v="))
        .and_then(|signature| BASE64_STANDARD.decode(signature).ok())
        .ok_or_else(|| malformed("has no valid signature"))?;
    let constant_time = |bytes| CtOutput::<Sha256>::new(Sha256::digest(bytes));
    if constant_time(&*signature) != constant_time(expected) {
        return Err(SecurityError::rejected(
            "the server accepted the SCRAM login but its signature is wrong: \
             it does not know the password, and may not be the real broker",
        ));
    }
    Ok(())
}

fn malformed(fault: &str) -> SecurityError {
    SecurityError::rejected(format!("the server's SCRAM message {fault}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Secret;

    // The example in RFC 7677, section 3.
    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
    const JOINT_NONCE: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const SALT: &str = "W22ZaJ0SNY7soEsUEjb6gQ==";
    const PROOF: &str = "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
    const SIGNATURE: &str = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";

    fn scram(user: &str, extensions: &[(String, String)]) -> Arc<Scram> {
        let (user, password) = (user.to_owned(), Secret::new("pencil"));
        Arc::new(Scram::new(Hash::SHA_256, Login { user, password }, extensions).unwrap())
    }

    fn challenged(scram: &Arc<Scram>, salt: &str) -> (Exchange, String) {
        let (mut exchange, _) = scram.start(NONCE.into());
        let challenge = format!("r={JOINT_NONCE},s={salt},i=4096");
        let response = exchange.step(challenge.as_bytes()).unwrap().unwrap();
        (exchange, response)
    }

    #[test]
    fn follows_the_rfc_even_after_the_salt_changes() {
        let scram = scram("user", &[]);
        challenged(&scram, "b2xk");
        for _ in 0..2 {
            let (mut exchange, response) = challenged(&scram, SALT);
            assert_eq!(response, format!("c=biws,r={JOINT_NONCE},p={PROOF}"));
            assert_eq!(exchange.step(SIGNATURE.as_bytes()), Ok(None));
        }
    }

    #[test]
    fn the_greeting_escapes_the_user_and_carries_extensions() {
        let scram = scram("a=b,c", &[("tokenauth".into(), "true".into())]);
        let (_, greeting) = scram.start("N".into());
        assert_eq!(greeting, "n,,n=a=3Db=2Cc,r=N,tokenauth=true");
    }

    #[test]
    fn only_the_right_signature_ends_the_login() {
        let scram = scram("user", &[]);
        for (reply, expected) in [
            (&*SIGNATURE.replace("6rr", "7rr"), "signature is wrong"),
            (&SIGNATURE[..10], "signature is wrong"),
            ("v=", "signature is wrong"),
            ("", "no valid signature"),
            ("e=invalid-proof\n", r"SCRAM login: invalid-proof\n"),
        ] {
            let (mut exchange, _) = challenged(&scram, SALT);
            let error = exchange.step(reply.as_bytes()).unwrap_err();
            assert!(error.to_string().contains(expected), "{reply}: {error}");
            assert!(exchange.step(SIGNATURE.as_bytes()).is_err());
        }
    }

    #[test]
    fn a_bad_challenge_gets_no_proof() {
        for (challenge, expected) in [
            ("r=other,s=c2FsdA==,i=4096", "nonce"),
            ("r=N,s=c2FsdA==,i=4096", "nonce"),
            ("m=required,r=N1,s=c2FsdA==,i=4096", "nonce"),
            ("r=N1,s=,i=4096", "salt"),
            ("r=N1,s=!,i=4096", "salt"),
            ("r=N1,s=c2FsdA==", "iteration count"),
            ("r=N1,s=c2FsdA==,i=-1", "iteration count"),
            ("r=N1,s=c2FsdA==,i=4095", "asks for 4095"),
            ("r=N1,s=c2FsdA==,i=100001", "only 4096 to 100000"),
            (&"r".repeat(4097), "over 4096 bytes"),
            (SIGNATURE, "nonce"),
        ] {
            let (mut exchange, _) = scram("user", &[]).start("N".into());
            let error = exchange.step(challenge.as_bytes()).unwrap_err();
            assert_eq!(error.kind(), SecurityErrorKind::Rejected);
            assert!(error.to_string().contains(expected), "{challenge}: {error}");
        }
    }
}
