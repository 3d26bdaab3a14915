//! Names what a file is when it is not a store, so that the error can say how to get one.

use base64::prelude::{BASE64_STANDARD, Engine};
use zeroize::Zeroizing;

use super::{DER_SEQUENCE, Fault};

/// The object identifier of PKCS#7's `signedData`, with its tag and length.
const SIGNED_DATA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02";
/// What a byte that is not UTF-8 becomes when it is read as text.
const REPLACEMENT: &[u8] = "\u{fffd}".as_bytes();

/// PEM labels that hold certificates, and the way to plain ones. OpenSSL's trust settings can say
/// that a certificate is not to be trusted, so such a section is never read as a plain one.
const UNREAD: [(&str, &str); 2] = [
    (
        "-----BEGIN PKCS7-----",
        "it has a PKCS7 section: convert it with `openssl pkcs7 -print_certs -in FILE`",
    ),
    (
        "-----BEGIN TRUSTED CERTIFICATE-----",
        "it has a TRUSTED CERTIFICATE section, with OpenSSL's own trust settings: \
         drop them with `openssl x509 -in FILE`, one section at a time",
    ),
];

pub(super) fn unread_sections(text: &str) -> impl Iterator<Item = &'static str> {
    (UNREAD.into_iter()).filter_map(|(begin, advice)| text.contains(begin).then_some(advice))
}

/// Says what is wrong with a file in which no certificate or key was found, if that can be told.
pub(super) fn recognise(bytes: &[u8], text: &str) -> Option<Fault> {
    let opens_with = |part: &[u8]| bytes.windows(part.len()).take(7).any(|it| it == part);
    let advice = if let Some(advice) = unread_sections(text).next() {
        advice
    } else if opens_with(SIGNED_DATA) {
        "it is PKCS#7: convert it with `openssl pkcs7 -print_certs -inform der -in FILE`"
    } else if opens_with(REPLACEMENT) {
        "it was damaged by being copied as text, as Maven's resource filtering does"
    } else if text.starts_with("version https://git-lfs") {
        "it is a Git LFS pointer: fetch the file with `git lfs pull`"
    } else if is_encoded_store(text) {
        "it is still in base64: decode it with `base64 -d`"
    } else {
        return None;
    };
    Some(Fault::Unsupported(advice))
}

/// As a Kubernetes secret shows it.
fn is_encoded_store(text: &str) -> bool {
    let digits = text.bytes().filter(|byte| !byte.is_ascii_whitespace());
    let start = Zeroizing::new(Vec::from_iter(digits.take(32)));
    let decoded = BASE64_STANDARD.decode(&*start).unwrap_or_default();
    matches!(
        decoded[..],
        [DER_SEQUENCE, 0x80..=0x83, ..] | [0xfe, 0xed, ..] | [b'-', b'-', ..]
    )
}
