//! EC keys as keytool writes them: without their public half, which ring insists on.

use pkcs8::PrivateKeyInfoRef;
use pkcs8::der::asn1::{AnyRef, BitStringRef, OctetStringRef};
use pkcs8::der::{self, Decode, Encode, Reader, SliceReader, Tag, TagNumber};
use rustls::pki_types::PrivateKeyDer;
use zeroize::Zeroizing;

use super::certificate;

/// Joins `key` to the public key of a certificate. The provider checks that they belong together.
pub(super) fn complete(key: &PrivateKeyDer<'_>, cert: &[u8]) -> Option<PrivateKeyDer<'static>> {
    let bare = match key {
        PrivateKeyDer::Pkcs8(key) => {
            let info = PrivateKeyInfoRef::try_from(key.secret_pkcs8_der()).ok()?;
            info.private_key.as_bytes()
        }
        other => other.secret_der(),
    };
    let certificate = certificate::parse(cert)?;
    let public = &certificate.public_key().subject_public_key.data;
    Some(PrivateKeyDer::Sec1(join(bare, public).ok()?.into()))
}

/// Writes an `ECPrivateKey` (RFC 5915) again, with `public` in place of its optional fields.
fn join(bare: &[u8], public: &[u8]) -> der::Result<Vec<u8>> {
    let mut fields = SliceReader::new(AnyRef::from_der(bare)?.value())?;
    let version: u8 = fields.decode()?;
    let secret: &OctetStringRef = fields.decode()?;

    let secret = Zeroizing::new(secret.to_der()?);
    let public = BitStringRef::from_bytes(public)?.to_der()?;
    let public = AnyRef::new(TagNumber(1).context_specific(true), &public)?.to_der()?;
    let content = Zeroizing::new([&version.to_der()?[..], &secret, &public].concat());
    AnyRef::new(Tag::Sequence, &content)?.to_der()
}
