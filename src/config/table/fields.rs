//! Connects a setting's text to the fields of a [`Config`].

use super::kinds::{Flag, Kind, commas, one_of};
use crate::config::address_map::MAX_MAPPINGS;
use crate::config::endpoint::{MAX_SERVERS, ServerList, check_host};
use crate::config::secret::MASK;
use crate::config::text::{unquote, without_file_scheme};
use crate::config::{AddressMap, Config, ProxyUrl, SaslMechanism, TokenEndpoint, jaas, proxy_url};

/// How a token begins that gets pasted in place of a path, and must not be shown as one.
const JWT_START: &str = "eyJ";

/// The part of a [`Config`] that one setting controls. Errors are text to follow its name.
pub trait Field: Sync {
    fn accepts(&self) -> String;

    /// An error leaves `config` as it was.
    fn set(&self, config: &mut Config, text: &str) -> Result<(), String>;

    /// The value as text, with secrets masked.
    fn show(&self, config: &Config) -> String;

    fn check(&self, _config: &Config) -> Result<(), String> {
        Ok(())
    }

    fn is_secret(&self) -> bool {
        false
    }

    /// The other settings that this one usually gives values to.
    fn also_sets(&self) -> &'static [&'static str] {
        &[]
    }
}

/// One struct field that holds a value of kind `K`.
pub struct Typed<K: Kind> {
    pub kind: K,
    pub get: fn(&Config) -> &K::Value,
    pub get_mut: fn(&mut Config) -> &mut K::Value,
}

impl<K: Kind> Field for Typed<K> {
    fn accepts(&self) -> String {
        self.kind.accepts()
    }

    fn set(&self, config: &mut Config, text: &str) -> Result<(), String> {
        let value = self
            .kind
            .parse(text)
            .filter(|value| self.kind.allows(value));
        let value = value.ok_or_else(|| self.kind.complaint(text))?;
        self.kind.store(value, (self.get_mut)(config));
        Ok(())
    }

    fn show(&self, config: &Config) -> String {
        self.kind.show((self.get)(config))
    }

    fn check(&self, config: &Config) -> Result<(), String> {
        if self.kind.allows((self.get)(config)) {
            Ok(())
        } else {
            Err(self.kind.complaint(&self.show(config)))
        }
    }

    fn is_secret(&self) -> bool {
        K::SECRET
    }
}

/// `bootstrap.servers`, whose schemes are kept to compare with `security.protocol`.
pub struct BootstrapServers;

impl Field for BootstrapServers {
    fn accepts(&self) -> String {
        format!("a list of up to {MAX_SERVERS} `host:port`")
    }

    fn set(&self, config: &mut Config, text: &str) -> Result<(), String> {
        let list = ServerList::parse(text)?;
        config.bootstrap_servers = list.endpoints;
        config.provenance.schemes = list.schemes;
        Ok(())
    }

    fn show(&self, config: &Config) -> String {
        commas(&config.bootstrap_servers)
    }

    fn check(&self, config: &Config) -> Result<(), String> {
        if config.bootstrap_servers.len() > MAX_SERVERS {
            return Err(format!("expected {}", self.accepts()));
        }
        config.bootstrap_servers.iter().try_for_each(|server| {
            check_host(&server.host).map_err(|why| format!("`{server}` is not host:port: {why}"))
        })
    }
}

/// `broker.address.map`.
pub struct BrokerAddressMap;

impl Field for BrokerAddressMap {
    fn accepts(&self) -> String {
        format!("a list of up to {MAX_MAPPINGS} `FROM=TO`, each side `host:port` or `host`")
    }

    fn set(&self, config: &mut Config, text: &str) -> Result<(), String> {
        config.broker_address_map = AddressMap::parse(text)?;
        Ok(())
    }

    fn show(&self, config: &Config) -> String {
        config.broker_address_map.to_string()
    }
}

/// `proxy.url`.
pub struct Proxy;

impl Field for Proxy {
    fn accepts(&self) -> String {
        proxy_url::FORM.into()
    }

    fn set(&self, config: &mut Config, text: &str) -> Result<(), String> {
        let text = Some(unquote(text)).filter(|text| !text.is_empty());
        config.proxy_url = text.map(ProxyUrl::parse).transpose()?;
        Ok(())
    }

    fn show(&self, config: &Config) -> String {
        commas(&config.proxy_url)
    }

    fn is_secret(&self) -> bool {
        true
    }
}

/// `sasl.mechanism`, which shows what is in force even when it is unset.
pub struct Mechanism;

impl Field for Mechanism {
    fn accepts(&self) -> String {
        one_of::<SaslMechanism>().accepts()
    }

    fn set(&self, config: &mut Config, text: &str) -> Result<(), String> {
        let kind = one_of();
        config.security.sasl_mechanism = kind.parse(text).ok_or_else(|| kind.complaint(text))?;
        config.provenance.has_mechanism = true;
        Ok(())
    }

    fn show(&self, config: &Config) -> String {
        config.sasl_mechanism().to_string()
    }
}

/// Where tokens come from: an endpoint, or a path, which Java writes as a `file:` URL.
pub struct TokenSource;

impl Field for TokenSource {
    fn accepts(&self) -> String {
        "a path, or a `file:`, `https:` or `http:` URL".into()
    }

    fn set(&self, config: &mut Config, text: &str) -> Result<(), String> {
        let security = &mut config.security;
        (
            security.sasl_oauthbearer_token_file,
            security.oauth.token_endpoint,
        ) = match unquote(text) {
            "" => (None, None),
            text => match without_file_scheme(text) {
                path if path.starts_with(JWT_START) => {
                    return Err(format!("expected {}", self.accepts()));
                }
                path if path.contains("://") => (None, Some(TokenEndpoint::parse(text)?)),
                path => (Some(path.into()), None),
            },
        };
        Ok(())
    }

    fn show(&self, config: &Config) -> String {
        let security = &config.security;
        match &security.oauth.token_endpoint {
            Some(endpoint) => endpoint.to_string(),
            None => commas(
                security
                    .sasl_oauthbearer_token_file
                    .iter()
                    .map(|it| it.display()),
            ),
        }
    }

    fn is_secret(&self) -> bool {
        true
    }
}

/// `sasl.jaas.config`, which fills several fields.
pub struct JaasLine;

impl Field for JaasLine {
    fn accepts(&self) -> String {
        "one JAAS login module".into()
    }

    fn set(&self, config: &mut Config, text: &str) -> Result<(), String> {
        config.provenance.login_module = match unquote(text) {
            "" => None,
            _ => Some(jaas::apply(text, config)?),
        };
        Ok(())
    }

    fn show(&self, config: &Config) -> String {
        config.provenance.login_module.map_or("", |_| MASK).into()
    }

    fn is_secret(&self) -> bool {
        true
    }

    fn also_sets(&self) -> &'static [&'static str] {
        &["sasl.username", "sasl.password", "sasl.extensions"]
    }
}

/// `enable.idempotence`, which shows what is in force even when it is unset.
pub struct Idempotence;

impl Field for Idempotence {
    fn accepts(&self) -> String {
        Flag.accepts()
    }

    fn set(&self, config: &mut Config, text: &str) -> Result<(), String> {
        let enabled = Flag.parse(text).ok_or_else(|| Flag.complaint(text))?;
        config.producer.enable_idempotence = Some(enabled);
        Ok(())
    }

    fn show(&self, config: &Config) -> String {
        Flag.show(&config.producer.idempotent())
    }
}
