//! Connects a setting's text to the fields of a [`Config`].

use super::kinds::{Flag, Kind, commas};
use crate::config::endpoint::{MAX_SERVERS, ServerList, check_host};
use crate::config::secret::MASK;
use crate::config::text::unquote;
use crate::config::{Config, jaas};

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

    /// The other settings that this one gives values to.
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

/// `sasl.jaas.config`, which fills several fields.
pub struct JaasLine;

impl Field for JaasLine {
    fn accepts(&self) -> String {
        "one JAAS login module".into()
    }

    fn set(&self, config: &mut Config, text: &str) -> Result<(), String> {
        config.provenance.login_module = match unquote(text) {
            "" => None,
            _ => Some(jaas::apply(text, &mut config.security)?),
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
