//! Says why a private key can't be used.

use pkcs8::der::asn1::{AnyRef, UintRef};
use pkcs8::der::{Decode, Reader, SliceReader};
use pkcs8::{ObjectIdentifier, PrivateKeyInfoRef};
use rustls::pki_types::PrivateKeyDer;

const SAFE_CHOICES: &str = "RSA of 2048 to 4096 bits, P-256, P-384 and Ed25519 are safe choices";

const RSA: &str = "1.2.840.113549.1.1.1";
const EC: &str = "1.2.840.10045.2.1";
const ED25519: &str = "1.3.101.112";
const P256: &str = "1.2.840.10045.3.1.7";
const P384: &str = "1.3.132.0.34";

/// Algorithms and curves that keytool and OpenSSL offer, and a provider may lack.
const NAMES: [(&str, &str); 10] = [
    ("1.2.840.10040.4.1", "DSA"),
    ("1.2.840.113549.1.1.10", "RSA-PSS"),
    ("1.3.101.113", "Ed448"),
    ("1.2.840.10045.3.1.1", "P-192"),
    ("1.3.132.0.33", "P-224"),
    ("1.3.132.0.35", "P-521"),
    ("1.3.132.0.10", "secp256k1"),
    ("1.3.36.3.3.2.8.1.1.7", "brainpoolP256r1"),
    ("1.3.36.3.3.2.8.1.1.11", "brainpoolP384r1"),
    ("1.3.36.3.3.2.8.1.1.13", "brainpoolP512r1"),
];

/// Why the crypto provider refused `key`.
pub(super) fn explain(key: &PrivateKeyDer<'_>) -> String {
    match unusual_kind(key) {
        Some(kind) => {
            format!("its key is {kind}, which the crypto provider lacks ({SAFE_CHOICES})")
        }
        None => "its key is damaged, or fits no certificate".into(),
    }
}

/// `None` for one of the safe choices, or a key that can't be read.
fn unusual_kind(key: &PrivateKeyDer<'_>) -> Option<String> {
    match key {
        PrivateKeyDer::Pkcs1(key) => unusual_size(key.secret_pkcs1_der()),
        PrivateKeyDer::Sec1(key) => {
            let parameters = field(key.secret_sec1_der(), 2)?;
            unusual_curve(AnyRef::from_der(parameters.value()).ok()?)
        }
        key => {
            let info = PrivateKeyInfoRef::try_from(key.secret_der()).ok()?;
            match info.algorithm.oid.to_string().as_str() {
                RSA => unusual_size(info.private_key.as_bytes()),
                EC => unusual_curve(info.algorithm.parameters?),
                ED25519 => None,
                oid => Some(name(oid).map_or_else(|| format!("of type {oid}"), Into::into)),
            }
        }
    }
}

/// `key` is an `RSAPrivateKey` (RFC 8017).
fn unusual_size(key: &[u8]) -> Option<String> {
    let modulus = field(key, 1)?.decode_as::<UintRef<'_>>().ok()?.as_bytes();
    let bits = 8 * modulus.len() - modulus.first()?.leading_zeros() as usize;
    (!(2048..=4096).contains(&bits)).then(|| format!("RSA of {bits} bits"))
}

fn unusual_curve(parameters: AnyRef<'_>) -> Option<String> {
    let Ok(oid) = parameters.decode_as::<ObjectIdentifier>() else {
        return Some("EC on a curve that it spells out".into());
    };
    match oid.to_string().as_str() {
        P256 | P384 => None,
        oid => Some(format!("EC on the curve {}", name(oid).unwrap_or(oid))),
    }
}

fn name(oid: &str) -> Option<&'static str> {
    NAMES.iter().find(|it| it.0 == oid).map(|it| it.1)
}

fn field(sequence: &[u8], index: usize) -> Option<AnyRef<'_>> {
    let mut fields = SliceReader::new(AnyRef::from_der(sequence).ok()?.value()).ok()?;
    (0..=index).try_fold(AnyRef::NULL, |_, _| fields.decode().ok())
}
