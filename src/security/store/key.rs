//! Private keys, which stay encrypted until one is needed.

use pkcs8::der::asn1::{AnyRef, OctetStringRef};
use pkcs8::der::{Decode, Reader};
use pkcs8::pkcs5::pbes2::Kdf;
use pkcs8::{AlgorithmIdentifierRef, EncryptedPrivateKeyInfoRef, ObjectIdentifier};
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};

use super::{Fault, Password, jks, pkcs12};

// The same limits as p12-keystore applies, so that one sentence covers every format.
const MAX_ITERATIONS: u32 = 1_000_000;
const MAX_SCRYPT_BYTES: u128 = 1 << 30;

const PBES2: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.5.13");
const PKCS12_3DES: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.1.3");
const JKS_PROTECTOR: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.42.2.17.1.1");

const UNSUPPORTED: Fault = Fault::Unsupported(
    "its key is encrypted in a way that is not supported: \
     convert it with `openssl pkcs8 -topk8 -v2 aes256 -in KEY`",
);

pub(in crate::security) enum StoredKey {
    Plain(PrivateKeyDer<'static>),
    /// An `EncryptedPrivateKeyInfo`.
    Pkcs8(Vec<u8>),
    /// OpenSSL's `Proc-Type: 4,ENCRYPTED`, which predates PKCS#8.
    Traditional,
}

impl StoredKey {
    pub fn unlock(self, password: Password<'_>) -> Result<PrivateKeyDer<'static>, Fault> {
        let der = match self {
            Self::Plain(key) => return Ok(key),
            Self::Pkcs8(der) => der,
            Self::Traditional => return Err(UNSUPPORTED),
        };
        let (scheme, ciphertext) =
            split(&der).map_err(|_| Fault::Damaged("in its encrypted key".into()))?;
        match scheme {
            PBES2 => decrypt_pbes2(&der, password),
            PKCS12_3DES => pkcs12::decrypt_key(&der, password),
            JKS_PROTECTOR => jks::decrypt_key(ciphertext, password),
            _ => Err(UNSUPPORTED),
        }
    }
}

/// The `pkcs8` crate's own type refuses the schemes that it cannot decrypt.
fn split(der: &[u8]) -> pkcs8::der::Result<(ObjectIdentifier, &[u8])> {
    AnyRef::from_der(der)?.sequence(|fields| {
        let scheme: AlgorithmIdentifierRef<'_> = fields.decode()?;
        let ciphertext: &OctetStringRef = fields.decode()?;
        Ok((scheme.oid, ciphertext.as_bytes()))
    })
}

fn decrypt_pbes2(der: &[u8], password: Password<'_>) -> Result<PrivateKeyDer<'static>, Fault> {
    let info = EncryptedPrivateKeyInfoRef::try_from(der).map_err(|_| UNSUPPORTED)?;
    let parameters = info.encryption_algorithm.pbes2().ok_or(UNSUPPORTED)?;
    if !is_affordable(&parameters.kdf) {
        return Err(Fault::TooCostly);
    }
    let key = (info.decrypt(password.value.unwrap_or_default())).map_err(|_| password.refused())?;
    Ok(PrivatePkcs8KeyDer::from(key.as_bytes().to_vec()).into())
}

fn is_affordable(kdf: &Kdf) -> bool {
    match kdf {
        Kdf::Pbkdf2(pbkdf2) => pbkdf2.iteration_count <= MAX_ITERATIONS,
        Kdf::Scrypt(scrypt) => {
            let blocks = u128::from(scrypt.block_size) * u128::from(scrypt.parallelization);
            128 * blocks * u128::from(scrypt.cost_parameter) <= MAX_SCRYPT_BYTES
        }
        _ => false,
    }
}
