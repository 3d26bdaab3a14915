//! Key stores and trust stores: JKS, PKCS#12, PEM and DER.
//!
//! An input is a byte that picks the role and the password, and then the file.

use std::io::Write;

use redial::config::{Material, Secret, SecurityProtocol};
use redial::{Client, Config};
use tempfile::NamedTempFile;

use super::memory::{MIB, within};

const AS_KEY_STORE: u8 = 1;
/// Without it a JKS file's digest is not checked, so a mutant gets as far as its key.
const WITH_STORE_PASSWORD: u8 = 2;
const CA: &str = include_str!("../../tests/security/stores/ca.pem");

/// A store opens or is refused, within a bound on memory and without showing a password.
pub fn check(input: &[u8]) {
    let Some((&mode, store)) = input.split_first() else {
        return;
    };
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(store).unwrap();
    let material = Some(Material::File(file.path().into()));

    let mut config = Config::new("127.0.0.1:9093").unwrap();
    let security = &mut config.security;
    security.protocol = SecurityProtocol::Ssl;
    let password = (mode & WITH_STORE_PASSWORD != 0).then(|| Secret::new("store-secret"));
    if mode & AS_KEY_STORE != 0 {
        security.ssl_truststore = Some(Material::Inline(Secret::new(CA)));
        (security.ssl_keystore, security.ssl_keystore_password) = (material, password);
        security.ssl_key_password = Some(Secret::new("key-secret"));
    } else {
        (security.ssl_truststore, security.ssl_truststore_password) = (material, password);
    }

    if let Err(error) = within(MIB + 256 * store.len(), || Client::new(config)) {
        let message = error.to_string();
        assert!(
            !message.contains("-secret") || contains_secret(store),
            "{message}"
        );
        assert!(!message.contains(char::is_control), "{message:?}");
    }
}

/// An error may quote a file, into which the fuzzer may have copied the word.
fn contains_secret(store: &[u8]) -> bool {
    store.escape_ascii().to_string().contains("-secret")
}

pub fn seeds() -> Vec<Vec<u8>> {
    macro_rules! seed {
        ($mode:expr, $($name:literal),+) => {
            [&[$mode][..], $(include_bytes!(concat!("../../tests/security/stores/", $name))),+].concat()
        };
    }
    vec![
        seed!(0, "ca.der"),
        seed!(0, "chain.pem"),
        seed!(0, "keytool-trust.jks"),
        seed!(WITH_STORE_PASSWORD, "keytool-trust.jks"),
        seed!(WITH_STORE_PASSWORD, "openssl-trust.p12"),
        seed!(AS_KEY_STORE, "key.der"),
        seed!(AS_KEY_STORE, "broker.pem"),
        seed!(AS_KEY_STORE, "chain.pem", "key-3des.pem"),
        seed!(AS_KEY_STORE, "chain.pem", "key-aes.pem"),
        seed!(AS_KEY_STORE, "chain.pem", "key-sec1.pem"),
        seed!(AS_KEY_STORE, "chain.pem", "key-traditional.pem"),
        seed!(AS_KEY_STORE, "keytool-client.jks"),
        seed!(AS_KEY_STORE | WITH_STORE_PASSWORD, "openssl-client.p12"),
        seed!(AS_KEY_STORE | WITH_STORE_PASSWORD, "openssl-legacy.p12"),
        seed!(AS_KEY_STORE | WITH_STORE_PASSWORD, "openssl-unchecked.p12"),
    ]
}
