//! JKS, the key store of Java 8 and before.
//!
//! The `jks` crate allocates from lengths that it has not checked, and gets passwords outside
//! ASCII wrong. Here every length only ever splits the input.

use bytes::{Buf, TryGetError};
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};
use sha1::{Digest, Sha1};

use super::{Contents, Fault, Password, StoredKey};

const DIGEST_BYTES: usize = 20;
/// Part of the format: Java hashes it between the password and the content.
const INTEGRITY_PHRASE: &[u8] = b"Mighty Aphrodite";
const KEY_ENTRY: u32 = 1;
const CERTIFICATE_ENTRY: u32 = 2;

/// As in Java, no password means no integrity check, which is usual for a trust store.
pub(super) fn parse(bytes: &[u8], password: Password<'_>) -> Result<Contents, Fault> {
    let mut reader = Reader(bytes);
    let contents = reader.entries()?;
    let body = &bytes[..bytes.len() - reader.0.len()];
    let (digest, rest) = (reader.0.split_first_chunk::<DIGEST_BYTES>()).ok_or_else(cut)?;
    if !rest.trim_ascii().is_empty() {
        return Err(Fault::Damaged("JKS: data after the last entry".into()));
    }
    if let Some(value) = password.value {
        let expected = keyed(value).chain_update(INTEGRITY_PHRASE);
        if expected.chain_update(body).finalize() != *digest {
            return Err(password.refused());
        }
    }
    Ok(contents)
}

/// Undoes Sun's key protector: a salt, the key XORed with a chain of digests, and a check.
pub(super) fn decrypt_key(
    protected: &[u8],
    password: Password<'_>,
) -> Result<PrivateKeyDer<'static>, Fault> {
    let (&salt, rest) = (protected.split_first_chunk::<DIGEST_BYTES>()).ok_or_else(cut)?;
    let (ciphertext, check) = rest.split_last_chunk::<DIGEST_BYTES>().ok_or_else(cut)?;
    let keyed = keyed(password.value.unwrap_or_default());

    let mut key = ciphertext.to_vec();
    let mut pad = salt;
    for block in key.chunks_mut(DIGEST_BYTES) {
        pad = keyed.clone().chain_update(pad).finalize().into();
        block
            .iter_mut()
            .zip(pad)
            .for_each(|(byte, pad)| *byte ^= pad);
    }
    if keyed.chain_update(&key).finalize() != *check {
        return Err(password.refused());
    }
    Ok(PrivatePkcs8KeyDer::from(key).into())
}

/// A hash that has taken in the password as Java's `char`s.
fn keyed(password: &str) -> Sha1 {
    let units = password.encode_utf16().map(u16::to_be_bytes);
    units.fold(Sha1::new(), Digest::chain_update)
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn entries(&mut self) -> Result<Contents, Fault> {
        let _magic = self.0.try_get_u32()?;
        if self.0.try_get_u32()? != 2 {
            return Err(Fault::Unsupported("only version 2 of JKS is supported"));
        }
        let mut contents = Contents::default();
        for _ in 0..self.0.try_get_u32()? {
            self.entry(&mut contents)?;
        }
        Ok(contents)
    }

    fn entry(&mut self, contents: &mut Contents) -> Result<(), Fault> {
        let kind = self.0.try_get_u32()?;
        let _alias = self.string()?;
        let _created = self.0.try_get_u64()?;
        let certificates = match kind {
            KEY_ENTRY => {
                contents.keys.push(StoredKey::Pkcs8(self.blob()?.to_vec()));
                self.0.try_get_u32()?
            }
            CERTIFICATE_ENTRY => 1,
            _ => return Err(Fault::Damaged(format!("JKS: an entry of type {kind}"))),
        };
        for place in 0..certificates {
            let _encoding = self.string()?;
            let list = match place {
                0 => &mut contents.certificates,
                _ => &mut contents.key_issuers,
            };
            list.push(self.blob()?.to_vec().into());
        }
        Ok(())
    }

    fn string(&mut self) -> Result<&'a [u8], Fault> {
        let length = self.0.try_get_u16()?;
        self.0.split_off(..usize::from(length)).ok_or_else(cut)
    }

    fn blob(&mut self) -> Result<&'a [u8], Fault> {
        let length = self.0.try_get_u32()?;
        self.0.split_off(..length as usize).ok_or_else(cut)
    }
}

fn cut() -> Fault {
    Fault::Damaged("JKS: an entry runs past the end".into())
}

impl From<TryGetError> for Fault {
    fn from(_: TryGetError) -> Self {
        cut()
    }
}
