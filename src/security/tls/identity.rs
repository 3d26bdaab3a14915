//! The client's own certificates, for mutual TLS.

use std::iter;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey};

use super::source::{Source, password};
use super::{certificate, ec, key_kind};
use crate::config::{Secret, SecurityConfig};
use crate::security::SecurityError;
use crate::security::file::{FileBytes, Rotating};
use crate::security::store::{Contents, Password};

const MAX_CHAIN: usize = 10;
/// Each key costs a password hash, and a search through the certificates.
const MAX_KEYS: usize = 100;

/// Each key of a store with its chain. There is at least one.
pub(super) type Identities = Arc<[Arc<CertifiedKey>]>;

/// The key store, and the private key where that is separate.
type Files = (FileBytes, Option<FileBytes>);

pub(super) struct KeyStore {
    loader: Loader,
    identities: Rotating<Files, Identities>,
}

struct Loader {
    store: Source,
    key: Option<Source>,
    store_password: Option<Secret>,
    key_password: Option<Secret>,
    provider: Arc<CryptoProvider>,
}

impl KeyStore {
    pub fn open(
        config: &SecurityConfig,
        provider: Arc<CryptoProvider>,
    ) -> Result<Option<Self>, SecurityError> {
        let key = Source::new("private key", config.ssl_key.as_ref());
        let Some(store) = Source::new("key store", config.ssl_keystore.as_ref()) else {
            return key.map_or(Ok(None), |key| {
                Err(key.unusable("no certificate goes with it: set ssl.keystore.location"))
            });
        };
        let loader = Loader {
            store,
            key,
            store_password: config.ssl_keystore_password.clone(),
            key_password: config.ssl_key_password.clone(),
            provider,
        };
        let identities = Rotating::new(loader.read()?, |files| loader.parse(files))?;
        Ok(Some(Self { loader, identities }))
    }

    pub fn current(&mut self) -> Identities {
        let Self { loader, identities } = self;
        if loader.store.can_reread() && loader.key.as_ref().is_none_or(Source::can_reread) {
            identities.update(loader.read(), |files| loader.parse(files));
        }
        Arc::clone(identities.value())
    }
}

impl Loader {
    fn read(&self) -> Result<Files, SecurityError> {
        let key = self.key.as_ref().map(Source::read).transpose()?;
        Ok((self.store.read()?, key))
    }

    fn parse(&self, (store, key): &Files) -> Result<Identities, SecurityError> {
        let (store_password, key_password) = self.passwords();
        let key_source = self.key.as_ref().unwrap_or(&self.store);
        let Contents {
            mut certificates,
            key_issuers,
            mut keys,
            ..
        } = self.store.parse(store, store_password)?;
        certificates.extend(key_issuers);
        if let Some(key) = key {
            keys = key_source.parse(key, key_password)?.keys;
        }
        if certificates.is_empty() {
            return Err(self.store.unusable("it holds no certificate"));
        }
        if keys.is_empty() {
            return Err(key_source.unusable(match self.key {
                Some(_) => "it holds no private key",
                None => "it holds no private key: if that is another file, set ssl.key.location",
            }));
        }
        if keys.len() > MAX_KEYS {
            return Err(key_source.unusable(format!("it is over the limit of {MAX_KEYS} keys")));
        }
        let identities = keys.into_iter().map(|key| {
            let key = (key.unlock(key_password)).map_err(|fault| key_source.unusable(fault))?;
            let loaded = self.load(&key, &certificates);
            let key = loaded.ok_or_else(|| key_source.unusable(key_kind::explain(&key)))?;
            self.certify(key, &certificates)
        });
        identities.collect()
    }

    fn load(
        &self,
        key: &PrivateKeyDer<'_>,
        certificates: &[CertificateDer<'_>],
    ) -> Option<Arc<dyn SigningKey>> {
        let completed = certificates.iter().filter_map(|it| ec::complete(key, it));
        let mut forms = iter::once(key.clone_key()).chain(completed);
        forms.find_map(|form| self.provider.key_provider.load_private_key(form).ok())
    }

    /// The store's password and the key's.
    fn passwords(&self) -> (Password<'_>, Password<'_>) {
        let store = password("ssl.keystore.password", self.store_password.as_ref());
        let key = password("ssl.key.password", self.key_password.as_ref());
        match (store.value, key.value) {
            (Some(_), None) => {
                let setting = "ssl.key.password (which defaults to ssl.keystore.password)";
                (store, Password { setting, ..store })
            }
            _ => (store, key),
        }
    }

    /// rustls's own pairing would refuse an X.509 v1 certificate, which Java brokers accept.
    fn certify(
        &self,
        key: Arc<dyn SigningKey>,
        certificates: &[CertificateDer<'static>],
    ) -> Result<Arc<CertifiedKey>, SecurityError> {
        let public_key = key.public_key();
        let is_for_key = |der: &&CertificateDer<'_>| {
            certificate::parse(der).is_some_and(|certificate| {
                (public_key.as_ref()).is_none_or(|key| **key == *certificate.public_key().raw)
            })
        };
        let leaf = certificates.iter().find(is_for_key).ok_or_else(|| {
            self.store.unusable(match &self.key {
                Some(key) => format!("none of its certificates is for {key}"),
                None => "none of its certificates is for its private key".to_owned(),
            })
        })?;
        let chain = chain_from(leaf, certificates);
        Ok(Arc::new(CertifiedKey::new(chain, key)))
    }
}

/// Follows issuers from `leaf`, since a store need not be in order.
fn chain_from(
    leaf: &CertificateDer<'static>,
    pool: &[CertificateDer<'static>],
) -> Vec<CertificateDer<'static>> {
    let mut chain = vec![leaf.clone()];
    while chain.len() < MAX_CHAIN
        && let Some(last) = chain.last()
        && let Some(issuer) = pool.iter().find(|der| certificate::issued(der, last))
        && !chain.contains(issuer)
    {
        chain.push(issuer.clone());
    }
    chain
}
