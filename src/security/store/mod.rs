//! Certificates and keys from stores of any format, which is told by content.

#[cfg(feature = "keystores")]
mod jks;
mod key;
mod mistakes;
mod pem;
#[cfg(feature = "keystores")]
mod pkcs12;

use pkcs8::der::{Reader, SliceReader};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::parse_x509_certificate;

use super::file;
pub(super) use key::StoredKey;

/// All that a store holds, in its own order.
#[derive(Default)]
pub(super) struct Contents {
    pub certificates: Vec<CertificateDer<'static>>,
    /// The rest of each key entry's chain. As in Java, a trust store does not vouch for these.
    pub key_issuers: Vec<CertificateDer<'static>>,
    pub keys: Vec<StoredKey>,
    /// How to convert each kind of PEM section that holds certificates and is not read.
    pub skipped: Vec<&'static str>,
}

/// A password, if one is set, and the setting to name when it is missing or wrong.
#[derive(Clone, Copy)]
pub(super) struct Password<'a> {
    pub setting: &'static str,
    pub value: Option<&'a str>,
}

/// What is wrong with a store, worded to follow "cannot use the key store: ".
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Fault {
    #[error("it is empty")]
    Empty,
    #[error("it is not PEM, DER, PKCS#12 or JKS")]
    UnknownFormat,
    #[error("it is cut short or damaged ({0})")]
    Damaged(String),
    #[error("it is encrypted, and {0} is not set")]
    NoPassword(&'static str),
    #[error("{0} is wrong")]
    WrongPassword(&'static str),
    #[error("its password hashing is over the limit of 1,000,000 iterations or 1 GiB of memory")]
    TooCostly,
    #[error("{0}")]
    Unsupported(&'static str),
}

impl Password<'_> {
    /// The fault when this password does not open something.
    fn refused(self) -> Fault {
        match self.value {
            Some(_) => Fault::WrongPassword(self.setting),
            None => Fault::NoPassword(self.setting),
        }
    }
}

const DER_SEQUENCE: u8 = 0x30;

pub(super) fn parse(bytes: &[u8], password: Password<'_>) -> Result<Contents, Fault> {
    let bytes = without_final_newline(bytes);
    match bytes {
        [0xfe, 0xed, 0xfe, 0xed, ..] => jks::parse(bytes, password),
        [0xce, 0xce, 0xce, 0xce, ..] => Err(Fault::Unsupported(
            "JCEKS is not supported: convert it with \
             `keytool -importkeystore -srcstoretype jceks -deststoretype pkcs12`",
        )),
        // A PKCS#12 file is a sequence, with a length of some size, that opens with version 3.
        [DER_SEQUENCE, 0x00..=0x80, 2, 1, 3, ..]
        | [DER_SEQUENCE, 0x81, _, 2, 1, 3, ..]
        | [DER_SEQUENCE, 0x82, _, _, 2, 1, 3, ..]
        | [DER_SEQUENCE, 0x83, _, _, _, 2, 1, 3, ..] => pkcs12::parse(bytes, password),
        _ => parse_der(bytes).map_or_else(|| parse_text(bytes), Ok),
    }
}

/// Drops the white space that a script or an editor left after DER, as Java and OpenSSL do.
fn without_final_newline(bytes: &[u8]) -> &[u8] {
    match SliceReader::new(bytes).and_then(|mut reader| reader.tlv_bytes()) {
        Ok(der @ [DER_SEQUENCE, ..]) if bytes[der.len()..].trim_ascii().is_empty() => der,
        _ => bytes,
    }
}

fn parse_text(bytes: &[u8]) -> Result<Contents, Fault> {
    let text = file::text(bytes);
    match pem::parse(&text) {
        Ok(found) if !found.certificates.is_empty() || !found.keys.is_empty() => Ok(Contents {
            skipped: mistakes::unread_sections(&text).collect(),
            ..found
        }),
        nothing => mistakes::recognise(bytes, &text).map_or(nothing, Err),
    }
}

/// Reads a lone certificate or key, as `keytool -exportcert` and `openssl -outform der` write.
fn parse_der(der: &[u8]) -> Option<Contents> {
    let mut contents = Contents::default();
    if let Ok(([], _)) = parse_x509_certificate(der) {
        contents.certificates.push(der.to_vec().into());
    } else if pkcs8::EncryptedPrivateKeyInfoRef::try_from(der).is_ok() {
        contents.keys.push(StoredKey::Pkcs8(der.to_vec()));
    } else {
        let key = PrivateKeyDer::try_from(der).ok()?;
        contents.keys.push(StoredKey::Plain(key.clone_key()));
    }
    Some(contents)
}

#[cfg(not(feature = "keystores"))]
use {without_keystores as jks, without_keystores as pkcs12};

#[cfg(not(feature = "keystores"))]
mod without_keystores {
    use super::{Contents, Fault, Password, PrivateKeyDer};

    const MISSING: Fault = Fault::Unsupported(
        "JKS, PKCS#12 and keys encrypted in their ways need redial's `keystores` feature",
    );

    pub fn parse(_: &[u8], _: Password<'_>) -> Result<Contents, Fault> {
        Err(MISSING)
    }

    pub fn decrypt_key(_: &[u8], _: Password<'_>) -> Result<PrivateKeyDer<'static>, Fault> {
        Err(MISSING)
    }
}
