//! PKCS#12, which keytool writes by default, whatever the file's name.

use p12_keystore::Pkcs12Archive;
use p12_keystore::error::Error;
use pkcs8::ObjectIdentifier;
use pkcs8::der::asn1::AnyRef;
use pkcs8::der::{self, Encode, Tag, TagNumber};
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};

use super::{Contents, DER_SEQUENCE, Fault, Password, StoredKey};

const DATA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.7.1");
const SHROUDED_KEY: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.10.1.2");

const UNSUPPORTED: Fault = Fault::Unsupported(
    "it uses a PKCS#12 cipher or encoding that is not supported: \
     copy it with `keytool -importkeystore -deststoretype pkcs12`",
);

pub(super) fn parse(bytes: &[u8], password: Password<'_>) -> Result<Contents, Fault> {
    // Bouncy Castle and NSS leave lengths open, which is BER and not DER.
    if bytes.starts_with(&[DER_SEQUENCE, 0x80]) {
        return Err(UNSUPPORTED);
    }
    let archive = open(bytes, password)?;
    let mut contents = Contents {
        keys: keys(&archive).map(StoredKey::Plain).collect(),
        ..Contents::default()
    };
    // A key's own certificate carries its id, or else comes first.
    let has_ids = archive.certs.iter().any(|bag| bag.local_key_id.is_some());
    for (place, bag) in archive.certs.iter().enumerate() {
        let is_own = bag.local_key_id.is_some() || (!has_ids && place == 0);
        // OpenSSL marks nothing as trusted, so a store without keys trusts all that it holds.
        let list = if is_own || bag.trusted || archive.keys.is_empty() {
            &mut contents.certificates
        } else {
            &mut contents.key_issuers
        };
        list.push(bag.cert.as_der().to_vec().into());
    }
    Ok(contents)
}

/// Decrypts a lone key under PBE-SHA1-3DES, the scheme that Java reads from PEM.
///
/// p12-keystore has that cipher but only opens archives, so the key goes into one.
pub(super) fn decrypt_key(
    encrypted: &[u8],
    password: Password<'_>,
) -> Result<PrivateKeyDer<'static>, Fault> {
    let archive = archive_of(encrypted).map_err(|error| Fault::Damaged(error.to_string()))?;
    let archive = open(&archive, password)?;
    keys(&archive).next().ok_or(UNSUPPORTED)
}

fn open(bytes: &[u8], password: Password<'_>) -> Result<Pkcs12Archive, Fault> {
    let opened = Pkcs12Archive::from_pkcs12(bytes, password.value.unwrap_or_default());
    opened.map_err(|error| match error {
        Error::MacError(_)
        | Error::UnpadError
        | Error::Pkcs5Error(_)
        | Error::InvalidPrivateKey => password.refused(),
        Error::InvalidParameters => Fault::TooCostly,
        Error::UnsupportedContentType
        | Error::UnsupportedCertificateType
        | Error::UnsupportedEncryptionScheme
        | Error::UnsupportedMacAlgorithm => UNSUPPORTED,
        other => Fault::Damaged(format!("PKCS#12: {other}")),
    })
}

fn keys(archive: &Pkcs12Archive) -> impl Iterator<Item = PrivateKeyDer<'static>> {
    (archive.keys.iter()).map(|bag| PrivatePkcs8KeyDer::from(bag.key.as_der().to_vec()).into())
}

/// The smallest `PFX` (RFC 7292, section 4) that holds one encrypted key.
fn archive_of(encrypted_key: &[u8]) -> der::Result<Vec<u8>> {
    let explicit_0 = TagNumber(0).context_specific(true);
    let wrap = |tag, content: &[u8]| AnyRef::new(tag, content)?.to_der();
    let sequence = |fields: &[Vec<u8>]| wrap(Tag::Sequence, &fields.concat());
    let typed = |oid: ObjectIdentifier, content: &[u8]| {
        sequence(&[oid.to_der()?, wrap(explicit_0, content)?])
    };
    let data_of_one = |item| typed(DATA, &wrap(Tag::OctetString, &sequence(&[item])?)?);

    let bag = typed(SHROUDED_KEY, encrypted_key)?;
    let safe = data_of_one(bag)?;
    sequence(&[3u8.to_der()?, data_of_one(safe)?])
}
